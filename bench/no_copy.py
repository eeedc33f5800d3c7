"""Drives no_copy.c as if it were a library."""

import ctypes
import functools
import os
import subprocess
from pathlib import Path

import numpy as np

from silvic_net_py._bench import measure
from silvic_net_py._buffers import Array

_COUNTERS, _ROOM = 512, max(measure.SIZES) // 8 + 512  # in elements


class NoCopy:
    """One of two ranks, which keep their buffers in one file."""

    def __init__(self, rank: int, path: str) -> None:
        self.rank, self.world_size = rank, 2
        os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[rank]])
        source, library = Path(__file__).with_suffix(".c"), f"{path}.{rank}.so"
        flags = ["-O3", "-march=native", "-shared", "-fPIC"]
        subprocess.run(["cc", *flags, "-o", library, source], check=True)
        self._allreduce = ctypes.CDLL(library).allreduce
        with open(path, "ab") as file:
            file.truncate(8 * (_COUNTERS + 2 * _ROOM))
        self._memory = np.memmap(path, np.float64).view(np.ndarray)

    def place(self, a: Array) -> Array:
        """A copy of an input, in shared memory."""
        placed = self._memory[_COUNTERS + self.rank * _ROOM :][: len(a)]
        placed[:] = a
        return placed

    def prepare(self, collective: str, a: Array) -> measure.Prepared:
        """Binds an allreduce. Of an input that was not placed, it only waits for the other rank."""
        starts = (0, _COUNTERS, _COUNTERS + _ROOM)
        counters, *buffers = (ctypes.c_void_p(self._memory[s:].ctypes.data) for s in starts)
        length = ctypes.c_long(len(a) * np.shares_memory(a, self._memory))
        arguments = counters, ctypes.c_int(self.rank), *buffers, length
        return functools.partial(self._allreduce, *arguments), lambda _: a
