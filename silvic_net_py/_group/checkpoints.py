"""What a rank keeps of a job's state, in its own memory."""

import collections
import hashlib
import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._buffers import Array

_ALIGNMENT = 64


class Regroup(BaseException):
    """Leaves the user's function at a checkpoint, so that the group can grow."""


class Copy(NamedTuple):
    """A pickle, with its large buffers beside it."""

    stream: bytes
    buffers: Sequence[Array] = ()
    memory: Array | None = None  # which they lie in, if a later copy can use it

    def digest(self) -> bytes:
        """Tells it from any other."""
        digest = hashlib.sha256(self.stream)
        for buffer in self.buffers:
            digest.update(buffer.data)
        return digest.digest()

    def load(self) -> Any:
        """The state, which shares no memory with this."""
        return pickle.loads(self.stream, buffers=[buffer.copy() for buffer in self.buffers])


class Checkpoints:
    """The latest checkpoint, and the memory for the next."""

    def __init__(self, *, outlasts_failures: bool = False) -> None:
        self.number = 0  # of the latest, from 1
        self.latest: Copy | None = None
        self._spare: Array | None = None
        # What the ranks reduce at each. No array of the user's is likely to be taken for its shape.
        self.votes = np.zeros((1, 1, 3), np.uint64).data
        self.may_grow = False  # any thread may set it
        # What trainers keep by themselves. It is of no use once the user's state has moved on.
        self.outlasts_failures = outlasts_failures
        self.progress: dict[object, Any] = {}
        self.begun: collections.Counter[object] = collections.Counter()  # trainings, in this group

    def holds_any(self) -> bool:
        """Whether the job would lose anything with this process."""
        return bool(self.latest or self.progress)

    def copy(self, stream: bytes, buffers: Sequence[pickle.PickleBuffer]) -> Copy:
        """Copies a pickle's buffers, into the memory of the checkpoint before last if they fit."""
        if not buffers:
            self._spare = None
            return Copy(stream)
        sources = [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers]
        starts = np.cumsum([0, *(len(each) + -len(each) % _ALIGNMENT for each in sources)])
        if self._spare is None or not starts[-1] <= len(self._spare) <= starts[-1] * 5 // 4:
            self._spare = None
            self._spare = np.empty(starts[-1], np.uint8)
        copies = [self._spare[at:][: len(each)] for at, each in zip(starts, sources, strict=False)]
        for copy, source in zip(copies, sources, strict=True):
            copy[:] = source
        return Copy(stream, copies, self._spare)

    def commit(self, number: int, copy: Copy) -> None:
        """Makes a copy the latest."""
        self._spare = self.latest.memory if self.latest else None
        self.number, self.latest = number, copy

    def move_on(self) -> None:
        """Follows a checkpoint of the user's."""
        if self.begun or self.progress:
            self.progress.clear()
            self.begun.clear()
