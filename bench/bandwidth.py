"""A large allreduce, and a run of messages, against one plain TCP stream. One rank a host."""

import itertools
import socket
import statistics
import time
from collections.abc import Callable

import network
import numpy as np
import tables

import silvic_net_py as sn
from silvic_net_py._bench import measure
from silvic_net_py._buffers import Array

CASE = measure.Case("allreduce", 64 << 20)
PORT = 9000


def _stream_socket(group: sn.TcpCollective) -> socket.socket:
    """A connection between ranks 0 and 1. The other ranks' sockets stay unconnected."""
    with socket.create_server((network.address(group.rank), PORT)) as server:
        group.barrier()
        if group.rank == 0:
            return socket.create_connection((network.address(1), PORT))
        return server.accept()[0] if group.rank == 1 else socket.socket()


def compare(group: sn.TcpCollective, rounds: int) -> str:
    """Measures, and returns Markdown."""
    measure.check(measure.Silvic(group), CASE)
    a = np.random.default_rng(group.rank).normal(size=CASE.size // 8)

    def stream() -> None:
        if group.rank == 0:
            plain.sendall(a.data)
        elif group.rank == 1:
            assert plain.recv_into(a.data, CASE.size, socket.MSG_WAITALL) == CASE.size

    def megabytes_a_second(size: float, transfer: Callable[[], object]) -> float:
        group.barrier()
        start = time.perf_counter()
        transfer()
        return size / 1e6 / group.allreduce(time.perf_counter() - start, "max")

    through_each_link = 2 * (group.world_size - 1) / group.world_size * CASE.size
    ours, streams = [], []
    with _stream_socket(group) as plain:
        for _ in range(rounds):
            streams.append(megabytes_a_second(CASE.size, stream))
            ours.append(megabytes_a_second(through_each_link, lambda: group.allreduce(a)))
    return tables.markdown(
        ["MB/s", measure.format_size(CASE.size)],
        ["silvic-net, bus bandwidth", f"{statistics.median(ours):.1f}"],
        ["One TCP stream", f"{statistics.median(streams):.1f}"],
        ["ours / one stream", f"{tables.ratio(ours, streams):.1%}"],
    )


def compare_messages(group: sn.TcpCollective, rounds: int) -> str:
    """Times blocking sends from rank 0 to rank 1, and returns Markdown."""
    sent = np.random.default_rng(0).normal(size=2 << 20)
    received, sizes = np.empty_like(sent), (32 << 10, 128 << 10, 1 << 20)

    def seconds(
        send: Callable[[Array], object], receive: Callable[[Array], object], size: int
    ) -> float:
        received[:] = 0
        group.barrier()
        start = time.perf_counter()
        for piece in (received if group.rank else sent).reshape(-1, size // 8):
            (receive if group.rank else send)(piece)
        took = group.allreduce(time.perf_counter() - start, "max")
        if group.rank and not np.array_equal(received, sent):
            raise AssertionError("rank 1 got wrong data")
        return took

    with _stream_socket(group) as plain:
        ways = {
            "silvic-net": (lambda a: group.send(a, 1), lambda a: group.recv(a, 0)),
            "One TCP stream": (
                lambda a: plain.sendall(a.data),
                lambda a: plain.recv_into(a.data, a.nbytes, socket.MSG_WAITALL),
            ),
        }
        samples: tables.Samples = {name: [[] for _ in sizes] for name in ways}
        for _, (i, size), name in itertools.product(range(rounds), enumerate(sizes), ways):
            samples[name][i].append(seconds(*ways[name], size))
    return tables.comparison(list(sizes), samples, "ms", ()).replace("a call", "in sends of")
