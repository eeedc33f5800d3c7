"""Decides whether a new call may use a buffer beside the calls that are unfinished."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .. import _shim
from .._buffers.arrays import Array
from .._errors import UsageError

# How hard NumPy tries to show that two strided arrays have no element in common.
_OVERLAP_WORK: Any = 10_000


def overlap(a: Array | None, b: Array | None) -> bool:
    """Whether two arrays may have an element in common."""
    return a is not None and b is not None and np.may_share_memory(a, b, _OVERLAP_WORK)


class Use(NamedTuple):
    """What an unfinished call does with one buffer."""

    array: Array
    how: int  # such as _shim.WRITES


class Ended:
    """A link in the chain of a group's async calls, in the order in which they end.

    The last link is empty. The group holds only that one, so the rest last as long as a reader.
    """

    __slots__ = ("next", "uses")

    def __init__(self) -> None:
        self.uses: list[Use] = []
        self.next: Ended | None = None


class Unfinished:
    """The calls that were unfinished when this was made. Make it before copying any buffer."""

    __slots__ = ("_blocking", "_ended", "_group")

    def __init__(self, group: _shim.Group, ended: Ended) -> None:
        self._group, self._ended, blocking = group, ended, group._writing
        if not isinstance(blocking, list):
            arrays = blocking if isinstance(blocking, tuple) else [blocking]
            blocking = [Use(array, _shim.WRITES) for array in arrays if array is not None]
        self._blocking: list[Use] = blocking

    def _near(self, array: Array, how: int) -> Iterator[Array]:
        yield from self._group._occupants(array, how)
        yield from (use.array for use in self._blocking if use.how & how)
        ended = self._ended
        while ended.next:
            yield from (use.array for use in ended.uses if use.how & how)
            ended = ended.next

    def _meets(self, array: Array, how: int) -> bool:
        return any(overlap(array, other) for other in self._near(array, how))

    def check_read(self, array: Array, *, at_once: bool) -> None:
        """Refuses an array that is still being written, unless the new call would see that.

        A message or a copy reads `at_once`, and a collective in its turn.
        """
        if self._meets(array, _shim.WRITES_LATE | _shim.WRITES * at_once):
            raise UsageError(
                "an unfinished call writes to this buffer, and one of the two calls is a message, "
                "or works on a copy as for a strided array or a pickle: "
                "wait for that call's future first"
            )

    def check_write(self, array: Array, *, at_once: bool) -> None:
        """Refuses to write to an array that is still being read."""
        if self._meets(array, _shim.MESSAGE_READS | _shim.READS * at_once):
            raise UsageError(
                "an unfinished call reads this buffer, and messages do not wait their turn: "
                "wait for that call's future first"
            )
