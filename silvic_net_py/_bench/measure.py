"""One rank's part of a measurement, for this library or any other with the same calls."""

import dataclasses
import functools
import statistics
import time
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from .._buffers import Array
from .._collective import TcpCollective

# 408,000 bytes is one histogram of 100 features by 255 bins.
SIZES = (8, 1 << 10, 4 << 10, 64 << 10, 408_000, 1 << 20, 16 << 20, 128 << 20)

COLLECTIVES = ("allreduce", "broadcast", "allgather", "reduce_scatter", "barrier")

# A call to repeat, and what turns its return value into an array to check.
Prepared = tuple[Callable[[], Any], Callable[[Any], Any]]


@dataclasses.dataclass(frozen=True)
class Case:
    """What to measure."""

    collective: str
    size: int  # bytes in the whole result; for reduce_scatter, in the input
    dtype: str = "float64"
    gap: float = 0  # seconds of computing between calls


class Library(Protocol):
    """A library under measurement."""

    rank: int
    world_size: int

    def prepare(self, collective: str, a: Array) -> Prepared:
        """Binds a collective to this rank's input."""


class Silvic:
    """This library."""

    def __init__(self, group: TcpCollective) -> None:
        self.group, self.rank, self.world_size = group, group.rank, group.world_size

    def prepare(self, collective: str, a: Array) -> Prepared:
        """Binds a collective to this rank's input."""
        if collective == "allgather_bytes":
            call = functools.partial(self.group.allgather_bytes, a.tobytes())
            return call, lambda blocks: np.frombuffer(b"".join(blocks), a.dtype)
        if collective == "barrier":
            return self.group.barrier, np.asarray
        if collective == "allgather":
            out = np.empty((self.world_size, len(a)), a.dtype)
            return functools.partial(self.group.allgather, a, out=out), np.asarray
        return functools.partial(getattr(self.group, collective), a), np.asarray


def _length(library: Library, case: Case) -> int:
    elements = max(case.size // np.dtype(case.dtype).itemsize, 1)
    block = max(elements // library.world_size, 1)
    if case.collective == "reduce_scatter":
        return block * library.world_size
    return block if case.collective.startswith("allgather") else elements


def check(library: Library, case: Case) -> None:
    """Raises unless the collective gives the right result. Small integers sum exactly."""
    world = library.world_size
    pattern = np.resize(np.arange(251, dtype=case.dtype), _length(library, case))
    call, as_array = library.prepare(case.collective, pattern + library.rank)
    if case.collective == "barrier":
        call()
        return
    if case.collective == "broadcast":
        expected = pattern
    elif case.collective.startswith("allgather"):
        expected = np.concatenate([pattern + rank for rank in range(world)])
    else:
        expected = pattern * world + sum(range(world))
    if case.collective == "reduce_scatter":
        expected = np.split(expected, world)[library.rank]
    if not np.array_equal(as_array(call()).reshape(-1), expected):
        raise AssertionError(f"rank {library.rank} got a wrong result for {case}")


def measure(library: Library, case: Case, calls: int) -> float:
    """Seconds a call on this rank: the mean of a hot loop, or with gaps, the median."""
    zeros = np.full(_length(library, case), 0, case.dtype)  # whose sums never overflow
    call, _ = library.prepare(case.collective, zeros)
    for _ in range(1 + calls // 10):
        call()
    library.prepare("allreduce", np.zeros(1))[0]()
    clock = time.perf_counter
    if not case.gap:
        start = clock()
        for _ in range(calls):
            call()
        return (clock() - start) / calls
    times = []
    for _ in range(calls):
        until = clock() + case.gap
        while (start := clock()) < until:
            pass
        call()
        times.append(clock() - start)
    return statistics.median(times)


def calls_within(seconds: float, case: Case, one_call: float) -> int:
    """How many calls make a measurement of about that length."""
    return max(2, min(int(seconds / (one_call + case.gap)), 100_000))


def format_size(size: int) -> str:
    """A size as a table shows it."""
    for unit, name in ((1 << 20, "MiB"), (1 << 10, "KiB"), (1000, "KB")):
        if size and size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"
