"""A benchmark, not a test: four hosts on 1 Gbit/s links, against one plain TCP stream."""

import socket
import statistics
import time

import hosts
import numpy as np
from ranks import run

SIZE, WORLD = 64 << 20, 4


def work(group):
    server = socket.create_server((hosts.address(group.rank), 9000))
    a = np.ones(SIZE // 8)
    assert (group.allreduce(a) == WORLD).all()
    if group.rank == 0:
        plain = socket.create_connection((hosts.address(1), 9000))
    elif group.rank == 1:
        plain = server.accept()[0]

    def stream():
        if group.rank == 0:
            plain.sendall(a)
        elif group.rank == 1:
            assert plain.recv_into(a, SIZE, socket.MSG_WAITALL) == SIZE

    def timed(transfer):
        group.allreduce(np.zeros(1))
        start = time.perf_counter()
        transfer()
        return group.allreduce(np.array([time.perf_counter() - start]), "max")[0]

    rounds = [(timed(stream), timed(lambda: group.allreduce(a))) for _ in range(7)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


if __name__ == "__main__":
    with hosts.network(WORLD):
        for host in range(WORLD):
            shape = "root tbf rate 1gbit burst 256kb latency 20ms"
            hosts.on(host, f"tc qdisc add dev eth0 {shape}")
            hosts.shell(f"tc qdisc add dev port{host} {shape}")
        stream, allreduce = run(work, WORLD, bind=hosts.bind)[0]
    plain, bus = SIZE / stream / 1e6, 2 * (WORLD - 1) / WORLD * SIZE / allreduce / 1e6
    print(
        f"one stream {plain:.1f} MB/s, allreduce's bus bandwidth {bus:.1f} MB/s: {bus / plain:.1%}"
    )
