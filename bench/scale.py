"""How long a large group takes to form, and how much memory a large call adds."""

import statistics
import time

import numpy as np

import silvic_net_py as sn

RANKS = 64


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


def _resident(field: str) -> int:
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(field))


def _extra_mebibytes(group: sn.TcpCollective, mebibytes: int) -> float:
    a = np.ones(mebibytes << 17)
    before = _resident("VmRSS")
    group.allreduce(a)
    return (_resident("VmHWM") - before) / 1024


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
    return "\n".join([*lines, ""])
