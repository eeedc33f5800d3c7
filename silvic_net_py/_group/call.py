"""Calls that are ready for the engine, and which of them may be under way together."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .. import _shim
from .._buffers.arrays import Array, for_engine
from .._buffers.holds import Hold
from .._errors import UsageError
from .._names import Kind

# How hard NumPy tries to show that two strided arrays have no element in common.
_OVERLAP_WORK: Any = 10_000


class Use(NamedTuple):
    """What an unfinished call does with the caller's buffers."""

    written: Array | None
    copies_back: bool = False
    read: Array | None = None
    is_message: bool = False


@dataclasses.dataclass(slots=True)
class Prepared:
    """A collective on one array, or a part of a combined call."""

    kind: int
    arguments: tuple[object, ...]  # the caller's buffers
    given: tuple[Array, ...]  # views of those, of which source and target may be copies
    source: Array
    target: Array
    finish: Callable[[], Any]  # turns the target into the result
    written: Array | None = None  # the one of `given` that gets the result
    op: int = 0
    root: int = 0
    counts: Array | None = None
    is_message: bool = False

    def uses(self) -> list[Use]:
        """What later calls must know of this one."""
        copies_back = self.written is not None and self.written is not self.target
        return [Use(self.written, copies_back, self.source, self.is_message)]

    def check_after(self, unfinished: list[Use]) -> None:
        """Refuses to race with a call, or to run after one whose result a copy would miss."""
        for array in self.given:
            copied = array is not self.source and array is not self.target
            check_use(array, unfinished, copied or self.is_message)
        for earlier in unfinished if self.written is not None else ():
            if (self.is_message or earlier.is_message) and overlap(self.written, earlier.read):
                raise UsageError(
                    "an unfinished call reads this buffer, and messages do not wait their turn: "
                    "wait for that call's future first"
                )

    def hold(self, *, for_good: bool = False) -> Hold:
        """Keeps the caller's memory where it is."""
        return Hold(self.given, self.arguments, for_good=for_good)

    def submit(self, group: _shim.Group, call_id: int) -> int | None:
        """Runs the call, or with an id that is not 0, queues it."""
        scatters = self.kind == Kind.SCATTER  # whose ranks all have a target, and not a source
        dtype, layout = for_engine((self.target if scatters else self.source).dtype)
        numbers = call_id, self.kind, self.op, dtype, layout, self.root
        group._submit(*numbers, self.source, self.target, self.counts, scatters)
        return None

    def result(self, sender: int | None) -> Any:
        """What the call returns, once the engine is done with it."""
        return self.finish()


@dataclasses.dataclass(slots=True)
class Combined:
    """A collective on many arrays, or a send, a receive or both. Its methods are `Prepared`'s."""

    parts: list[Prepared]
    submit: Callable[[_shim.Group, int], int | None]  # which may return the rank that sent
    outcome: Callable[[int | None], Any]
    message: tuple[int, int, bool] | None = None  # its peer, its tag, and whether it sends

    def uses(self) -> list[Use]:
        """Those of all its parts."""
        return [use for part in self.parts for use in part.uses()]

    def check_after(self, unfinished: list[Use]) -> None:
        """Checks each part."""
        for part in self.parts:
            part.check_after(unfinished)

    def hold(self, *, for_good: bool = False) -> Hold:
        """Holds all parts."""
        arrays = (array for part in self.parts for array in part.given)
        return Hold(arrays, (a for part in self.parts for a in part.arguments), for_good=for_good)

    def result(self, sender: int | None) -> Any:
        """Finishes each part."""
        for part in self.parts:
            part.finish()
        return self.outcome(sender)


Ready = Prepared | Combined


def overlap(a: Array | None, b: Array | None) -> bool:
    """Whether two arrays may have an element in common."""
    return a is not None and b is not None and np.may_share_memory(a, b, _OVERLAP_WORK)


def check_use(array: Array, unfinished: list[Use], copied: bool) -> None:
    """Refuses an array that an unfinished call writes to, unless the new call would see that."""
    for earlier in unfinished:
        if (copied or earlier.copies_back or earlier.is_message) and overlap(
            array, earlier.written
        ):
            raise UsageError(
                "an unfinished call writes to this buffer, and one of the two calls is a message, "
                "or works on a copy as for a strided array or a pickle: "
                "wait for that call's future first"
            )
