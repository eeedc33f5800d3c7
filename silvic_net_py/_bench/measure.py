"""One rank's part of a measurement, for this library or any other with the same calls."""

import dataclasses
import functools
import math
import statistics
import time
from collections.abc import Callable
from typing import Any, Literal, Protocol

import numpy as np

from .._buffers import Array
from .._group.collectives import TcpCollective

# 408,000 bytes is one histogram of 100 features by 255 bins.
SIZES = (8, 1 << 10, 4 << 10, 64 << 10, 408_000, 1 << 20, 16 << 20, 128 << 20)

COLLECTIVES = ("allreduce", "broadcast", "allgather", "reduce_scatter", "barrier")

# Inputs repeat after this many elements, so that a rank can work out a large result cheaply.
# It is prime, so that a block that lands in the wrong place does not look right.
_PERIOD = 8191

_UNITS = {"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "kb": 1000, "mb": 10**6, "b": 1, "": 1}

# A call to repeat, and what turns its return value into an array to check.
Prepared = tuple[Callable[[], Any], Callable[[Any], Any]]


@dataclasses.dataclass(frozen=True)
class Case:
    """What to measure."""

    collective: str
    size: int  # bytes in the whole result; for reduce_scatter, in the input
    dtype: str = "float64"
    gap: float = 0  # seconds of computing between calls
    # Random values; integers within ±2,000; or 80% zeros, in the same places on every rank.
    data: Literal["dense", "integers", "sparse"] = "dense"


class Library(Protocol):
    """A library under measurement."""

    rank: int
    world_size: int

    def prepare(self, collective: str, a: Array) -> Prepared:
        """Binds a collective to this rank's input."""


def ping_pong(rank: int, send: Callable[..., Any], recv: Callable[..., Any], a: Array) -> Prepared:
    """Binds a round trip of rank 0's input, through rank 1."""
    out = np.empty_like(a)

    def serve() -> None:
        send(a, 1)
        recv(out, 1)

    def answer() -> None:
        recv(out, 0)
        send(out, 0)

    return answer if rank else serve, lambda _: out


class Silvic:
    """This library."""

    def __init__(self, group: TcpCollective) -> None:
        self.group, self.rank, self.world_size = group, group.rank, group.world_size

    def prepare(self, collective: str, a: Array) -> Prepared:
        """Binds a collective to this rank's input."""
        if collective == "barrier":
            return self.group.barrier, np.asarray
        if collective == "ping_pong":
            return ping_pong(self.rank, self.group.send, self.group.recv, a)
        if collective == "alltoall":
            return functools.partial(self.group.alltoall, a, out=np.empty_like(a)), np.asarray
        if collective == "allgather":
            out = np.empty((self.world_size, len(a)), a.dtype)
            return functools.partial(self.group.allgather, a, out=out), np.asarray
        return functools.partial(getattr(self.group, collective), a), np.asarray


def _length(library: Library, case: Case) -> int:
    elements = max(case.size // np.dtype(case.dtype).itemsize, 1)
    block = max(elements // library.world_size, 1)
    if case.collective in ("reduce_scatter", "alltoall"):
        return block * library.world_size
    return block if case.collective.startswith("allgather") else elements


def _period(case: Case, rank: int) -> Array:
    """The values that a rank's input repeats."""
    random = np.random.default_rng([1, rank])
    if case.data == "integers":
        return random.integers(-2000, 2000, _PERIOD, endpoint=True).astype(case.dtype)
    values = random.uniform(-1, 1, _PERIOD) * math.pi  # the product fills the lowest bits too
    if case.data == "sparse":
        values[np.random.default_rng(0).random(_PERIOD) < 0.8] = 0
    return values.astype(case.dtype)


def _fill(a: Array, period: Array) -> Array:
    whole = len(a) - len(a) % _PERIOD
    a[:whole].reshape(-1, _PERIOD)[:] = period
    a[whole:] = period[: len(a) - whole]
    return a


def _input(library: Library, case: Case, period: Array) -> Array:
    return _fill(np.empty(_length(library, case), case.dtype), period)


def _placed(library: Library, a: Array) -> Array:
    """A copy of an input: in ordinary memory, unless the library has a `place` for it."""
    placed: Array = getattr(library, "place", np.copy)(a)
    return placed


def _expected(library: Library, case: Case) -> tuple[Array, float]:
    """This rank's result, and how far rounding may move it: each library sums in its own order."""
    world = library.world_size
    periods = np.array([_period(case, rank) for rank in range(world)])
    if case.collective in ("broadcast", "ping_pong"):
        return _input(library, case, periods[0]), 0
    if case.collective == "alltoall":
        parts = [np.split(_input(library, case, p), world)[library.rank] for p in periods]
        return np.concatenate(parts), 0
    if case.collective.startswith("allgather"):
        return np.concatenate([_input(library, case, period) for period in periods]), 0
    total = _input(library, case, periods.sum(axis=0))
    if case.collective == "reduce_scatter":
        total = np.split(total, world)[library.rank]
    return total, float(world * np.finfo(case.dtype).eps * np.abs(periods).sum(axis=0).max())


def check(library: Library, case: Case) -> None:
    """Raises unless the collective gives the right result, on the data that `measure` uses."""
    a = _placed(library, _input(library, case, _period(case, library.rank)))
    call, as_array = library.prepare(case.collective, a)
    returned = call()
    if case.collective == "barrier":
        return
    result = as_array(returned).reshape(-1)
    expected, tolerance = _expected(library, case)
    if result.shape != expected.shape or not np.abs(result - expected).max() <= tolerance:
        raise AssertionError(f"rank {library.rank} got a wrong result for {case}")


def _time_after_gap(call: Callable[[], Any], gap: float) -> float:
    clock = time.perf_counter
    until = clock() + gap
    while (start := clock()) < until:
        pass
    call()
    return clock() - start


def measure(
    library: Library, case: Case, calls: int, await_start: Callable[[], None] | None = None
) -> float:
    """Seconds a call on this rank: the mean of a loop, or with gaps, the median.

    As in training, the input is written before each call, and the result is read after it. A loop
    without the calls shows how long that takes, which is subtracted. The clock starts after a
    warm-up and `await_start`.
    """
    source = _input(library, case, _period(case, library.rank))
    a = _placed(library, source)
    call, as_array = library.prepare(case.collective, a)
    synchronize = library.prepare("allreduce", np.zeros(1))[0]
    returned = call()
    result = a if case.collective == "barrier" else as_array(returned)
    makes_its_result = case.collective != "barrier" and not np.shares_memory(
        result, as_array(call())
    )
    written, original = a.data, source.data
    read, sink = result.reshape(-1).data, result.flatten().data
    delayed = await_start is not None  # by a network, beside which the writing counts for nothing

    def loop(count: int, *, calling: bool) -> float:
        start = time.perf_counter()
        for _ in range(count):
            written[:] = original
            if calling and makes_its_result:
                sink[:] = call().data
                continue
            if calling:
                call()
            sink[:] = read
        if not delayed:
            synchronize()  # or a rank that shares its core would miss the other's part
        return time.perf_counter() - start

    loop(1 + calls // 10, calling=True)
    synchronize()
    if await_start:
        await_start()
    if case.gap:
        times = []
        for _ in range(calls):
            written[:] = original
            times.append(_time_after_gap(call, case.gap))
        return statistics.median(times)
    whole = loop(calls, calling=True)
    return max(whole - loop(calls, calling=False), whole / 20) / calls


def calls_within(seconds: float, case: Case, one_call: float) -> int:
    """How many calls make a measurement of about that length."""
    return max(2, min(int(seconds / (one_call + case.gap)), 100_000))


def format_size(size: int) -> str:
    """A size as a table shows it."""
    for unit, name in ((1 << 20, "MiB"), (1 << 10, "KiB"), (1000, "KB")):
        if size and size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"


def parse_size(text: str) -> int:
    """The bytes in a size as a table shows it, or as a user types it."""
    unit = text.lstrip("0123456789")
    number = text.removesuffix(unit)
    if not number or unit.strip().lower() not in _UNITS:
        raise ValueError(f"{text!r} is not a size such as 8, 408KB or 16MiB")
    return int(number) * _UNITS[unit.strip().lower()]
