"""A job of two ranks on threads, for a wheel that runs under emulation, without pytest."""

import platform
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import silvic_net_py as sn

assert platform.machine() == sys.argv[1]
listeners = [sn.TcpCollective.bind("127.0.0.1") for _ in range(2)]


def work(rank):
    with sn.TcpCollective.connect(
        listeners[rank], rank, [each.address for each in listeners], "token"
    ) as group:
        total = group.allreduce(np.arange(100_000.0) * (rank + 1))
        received = group.sendrecv(np.full(3, rank), 1 - rank, np.empty(3, int), 1 - rank)
        return (
            (total == 3 * np.arange(100_000)).all(),
            received.tolist(),
            group.allgather_object(rank),
        )


with ThreadPoolExecutor(2) as pool:
    assert list(pool.map(work, range(2))) == [(True, [1] * 3, [0, 1]), (True, [0] * 3, [0, 1])]
print(f"two ranks ran on {platform.machine()}")
