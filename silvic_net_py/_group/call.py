"""Calls that are ready for the engine."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from .. import _shim
from .._buffers.arrays import Array, for_engine
from .._buffers.holds import Hold
from .._names import Kind
from .overlap import Unfinished, Use


class Line(NamedTuple):
    """Messages that take turns."""

    peer: int
    tag: int
    sends: bool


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
        uses = [Use(self.source, _shim.MESSAGE_READS if self.is_message else _shim.READS)]
        if self.written is not None:
            late = self.is_message or self.written is not self.target
            uses.append(Use(self.written, _shim.WRITES_LATE if late else _shim.WRITES))
        return uses

    def check_after(self, unfinished: Unfinished) -> None:
        """Refuses to race with a call, or to run after one whose result a copy would miss."""
        for array in self.given:
            copied = array is not self.source and array is not self.target
            unfinished.check_read(array, at_once=copied or self.is_message)
        if self.written is not None:
            unfinished.check_write(self.written, at_once=self.is_message)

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
    line: Line | None = None  # of a message

    def uses(self) -> list[Use]:
        """Those of all its parts."""
        return [use for part in self.parts for use in part.uses()]

    def check_after(self, unfinished: Unfinished) -> None:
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
