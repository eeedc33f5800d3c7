"""The time of an allreduce of a list of small arrays, against flattening the list by hand."""

import itertools
import statistics
import time
from collections.abc import Callable

import numpy as np
import numpy.typing as npt
import tables

import silvic_net_py as sn

ARRAYS = 500
LENGTHS = (1, 16, 256)
CALLS = 20  # few enough that sums in place stay finite

Arrays = list[npt.NDArray[np.float64]]


def _ways(group: sn.TcpCollective, arrays: Arrays) -> dict[str, Callable[[], object]]:
    ends = itertools.accumulate(map(len, arrays), initial=0)
    parts = [slice(start, end) for start, end in itertools.pairwise(ends)]

    def by_hand() -> None:
        flat = group.allreduce(np.concatenate(arrays))
        for a, part in zip(arrays, parts, strict=True):
            a[:] = flat[part]

    return {"A list": lambda: group.allreduce(arrays), "Flattened by hand": by_hand}


def _measure(group: sn.TcpCollective, length: int, rounds: int) -> dict[str, list[float]]:
    """Seconds a call on the slowest rank, by way and round."""
    values = np.arange(ARRAYS * length, dtype=np.float64).reshape(ARRAYS, length)
    arrays = [np.empty(length) for _ in range(ARRAYS)]
    ways = _ways(group, arrays)
    samples: dict[str, list[float]] = {name: [] for name in ways}
    for _, (name, call) in itertools.product(range(rounds), ways.items()):
        for a, row in zip(arrays, values, strict=True):
            a[:] = row + group.rank
        call()
        if not np.array_equal(arrays, sum(values + rank for rank in range(group.world_size))):
            raise AssertionError(f"{name}: rank {group.rank} got a wrong result")
        group.barrier()
        start = time.perf_counter()
        for _ in range(CALLS):
            call()
        samples[name].append(group.allreduce((time.perf_counter() - start) / CALLS, "max"))
    return samples


def compare(group: sn.TcpCollective, rounds: int) -> str:
    """Measures, and returns Markdown."""
    cases = [_measure(group, length, rounds) for length in LENGTHS]
    return tables.markdown(
        ["µs a call", *(f"{ARRAYS} of float64[{length}]" for length in LENGTHS)],
        *(
            [name, *(tables.duration(statistics.median(case[name]), "µs") for case in cases)]
            for name in cases[0]
        ),
        ["list / by hand", *(f"{tables.ratio(*case.values()):.2f}" for case in cases)],
    )
