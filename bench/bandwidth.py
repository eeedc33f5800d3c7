"""The bus bandwidth of a large allreduce, against one plain TCP stream. One rank on each host."""

import socket
import statistics
import time
from collections.abc import Callable

import network
import numpy as np
import tables

import silvic_net_py as sn
from silvic_net_py._bench import measure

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
        ["ours / one stream", f"{tables.paired_ratio(ours, streams):.1%}"],
    )
