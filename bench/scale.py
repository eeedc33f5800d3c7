"""How long a large group takes to form, and how much memory a large call adds."""

import itertools
import os
import resource
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import network
import numpy as np
import tables

import silvic_net_py as sn

RANKS = 64
HOSTS = 16
PROCESSES, THREADS = 4, 256  # one process could not open the descriptors of all


def _form(base: sn.TcpCollective, transport: str) -> float:
    times = []
    for _ in range(3):
        listener = sn.TcpCollective.bind("127.0.0.1")
        addresses = [a.decode() for a in base.allgather_bytes(listener.address.encode())]
        start = time.perf_counter()
        with sn.TcpCollective.connect(listener, base.rank, addresses, "bench", transport=transport):
            times.append(base.allreduce(np.array([time.perf_counter() - start]), "max")[0])
        base.allreduce(np.zeros(1))
    return float(statistics.median(times))


def compare_cpu(base: sn.TcpCollective, rounds: int) -> str:
    """The CPU time that a rank takes to connect, where each one's neighbours are on other hosts."""
    each_host = base.world_size // HOSTS
    host, rank = base.rank // each_host, base.rank % each_host * HOSTS + base.rank // each_host
    samples: dict[int, list[float]] = {32: [], base.world_size: []}
    for _, size in itertools.product(range(rounds), samples):
        with sn.TcpCollective.bind(network.address(host)) as listener:
            addresses = [a for _, a in sorted(base.allgather_object((rank, listener.address)))]
            seconds, group = -time.process_time(), None
            if rank < size:
                group = sn.TcpCollective.connect(listener, rank, addresses[:size], "bench")
            seconds += time.process_time()
        samples[size].append(base.allreduce(seconds * (rank < size)) / size)
        if group:
            group.close()
    few, many = samples.values()
    cells = [tables.duration(statistics.median(each), "ms") for each in (few, many)]
    return tables.markdown(
        ["", *(f"{size} ranks" for size in samples), "ratio"],
        ["ms of CPU for each rank", *cells, f"{tables.ratio(many, few):.2f}"],
    )


def resident(field: str) -> int:
    """A figure of this process's memory, in KiB."""
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(field))


def _extra_mebibytes(group: sn.TcpCollective, mebibytes: int) -> float:
    a = np.ones(mebibytes << 17)
    before = resident("VmRSS")
    group.allreduce(a)
    return (resident("VmHWM") - before) / 1024


def _as_threads(base: sn.TcpCollective) -> str:
    """Forms a group whose ranks are threads, and reduces on it."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    before, listeners = (
        resident("VmRSS"),
        [sn.TcpCollective.bind("127.0.0.1") for _ in range(THREADS)],
    )
    addresses = [
        a for own in base.allgather_object([each.address for each in listeners]) for a in own
    ]
    count, times = len(addresses), [time.perf_counter()]

    def join(i: int) -> sn.TcpCollective:
        rank = base.rank * THREADS + i
        return sn.TcpCollective.connect(listeners[i], rank, addresses, "bench", transport="tcp")

    with ThreadPoolExecutor(THREADS) as pool:
        groups = list(pool.map(join, range(THREADS)))
        base.barrier()
        times.append(time.perf_counter())
        sums = set(pool.map(lambda group: group.allreduce(group.rank), groups))
        base.barrier()
        times.append(time.perf_counter())
    if sums != {count * (count - 1) // 2}:
        raise AssertionError(f"the sums are {sums}")
    connecting, reducing = np.diff(times)
    return (
        f"{count:,} ranks, as threads of {PROCESSES} processes over TCP, connect in "
        f"{connecting:.1f} s, and reduce one number in {reducing:.2f} s.\n"
        f"Each takes {len(os.listdir('/proc/self/fd')) / THREADS:.0f} descriptors and "
        f"{(resident('VmHWM') - before) / 1024 / THREADS:.2f} MiB."
    )


def table() -> str:
    """Measures, and returns Markdown."""
    lines = ["| | Shared memory | TCP |", "|---|--:|--:|"]
    transports = ("auto", "tcp")
    base = {"transport": "tcp", "algorithm": "ring", "connect_timeout": 300}
    times = (sn.spawn(_form, RANKS, args=(t,), **base)[0] for t in transports)
    lines.append(
        f"| Seconds to connect {RANKS} processes | {' | '.join(f'{t:.2f}' for t in times)} |"
    )
    for size in (16, 160):
        extra = (max(sn.spawn(_extra_mebibytes, 4, args=(size,), transport=t)) for t in transports)
        cells = " | ".join(f"{mebibytes:.1f}" for mebibytes in extra)
        lines.append(f"| MiB that an allreduce of {size} MiB adds to one of 4 ranks | {cells} |")
    return "\n".join([*lines, "", sn.spawn(_as_threads, PROCESSES)[0], ""])
