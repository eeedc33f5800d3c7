"""The workers of `run`: those in the group, and those that are starting."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterable
from typing import Any

import ray

from .._errors import PeerLostError
from . import _compat
from ._compat import Actor, Ref
from ._placement import Placement
from ._watchdog import Process, Watchdog
from ._worker import Worker

# How long a job that has enough workers to start waits for more that the cluster has room for.
_REST_WITHIN = 10.0
_CHECK_EVERY = 2.0
_FREE_STARTS = 3  # for each worker, that fail before it runs and count as no failure


@dataclasses.dataclass(eq=False)
class _Started:
    actor: Actor
    slot: int
    where: Ref
    loaded: Ref
    is_frozen: bool = False

    def process(self) -> Process | None:
        """Where it runs, if it does."""
        with contextlib.suppress(ray.exceptions.RayError):
            if ray.wait([self.where], timeout=0)[0]:
                found: Any = ray.get(self.where)
                return found[0], found[1]
        return None


class Pool:
    """Keeps between `least` and `most` workers."""

    def __init__(
        self, placement: Placement, least: int, most: int, arguments: list[Ref], heartbeat: float
    ) -> None:
        self._placement, self._least, self._most = placement, least, most
        self._keeps_ranks, self._arguments = least == most, arguments
        self._kind: Any = ray.remote(Worker)
        self._members: list[_Started | None] = []  # by rank; None for one that was lost
        self._joining: list[_Started] = []
        self._false_starts = 0  # since a worker last joined
        self._watchdog = Watchdog(heartbeat, self._processes, self._end_frozen)

    def _all(self) -> list[_Started]:
        return [*filter(None, self._members), *self._joining]

    def _processes(self) -> list[Process]:
        return [process for each in self._all() if (process := each.process())]

    def _end_frozen(self, process: Process) -> None:
        for each in self._all():
            if each.process() == process:
                each.is_frozen = True
                ray.kill(each.actor)

    def nodes_of(self, ranks: Iterable[int]) -> set[str]:
        """Where some members run."""
        members = filter(None, (self._members[rank] for rank in ranks))
        return {process[0] for member in members if (process := member.process())}

    def how_lost(self, rank: int) -> str:
        """Why Ray has reported a member's death."""
        member = self._members[rank]
        frozen = member and member.is_frozen
        return "its process was frozen for heartbeat_timeout" if frozen else "its actor died"

    def drop(self, rank: int) -> None:
        """Ends a member, which may only be frozen or cut off."""
        if member := self._members[rank]:
            ray.kill(member.actor)
            self._members[rank] = None

    def drop_members(self) -> None:
        """Has the next group start afresh."""
        for rank in range(len(self._members)):
            self.drop(rank)

    def close(self) -> None:
        """Ends all workers."""
        self._watchdog.stop()
        for each in self._all():
            ray.kill(each.actor)

    def start_more(self) -> list[Ref]:
        """Asks Ray for the workers that are missing. Each ref is ready when its worker is."""
        free = sorted(set(range(self._most)) - {each.slot for each in self._all()})
        for slot in free[: max(self._most - len(self._all()), 0)]:
            actor = self._kind.options(**self._placement.options(slot)).remote()
            where, loaded = actor.where.remote(), actor.load.remote(*self._arguments)
            self._joining.append(_Started(actor, slot, where, loaded))
        return [each.loaded for each in self._joining]

    def fill(self, timeout: float, may_lose: Callable[[Exception], bool]) -> list[Actor]:
        """Waits for enough workers, and returns them by rank.

        `may_lose` hears of each that dies as it starts, and says whether to start another.
        """
        members, is_first = sum(map(bool, self._members)), not self._members
        deadline, needed = time.monotonic() + timeout, self._least - members
        while len(ready := self._ready(0, 0, may_lose)) < needed:
            if (left := deadline - time.monotonic()) <= 0:
                raise self._placement.too_slow()
            self.start_more()
            if len(self._ready(needed, min(left, _CHECK_EVERY), may_lose)) < needed and is_first:
                self._placement.check_room()  # a new cluster may not have known its limits before
        if not members and len(ready) < len(self._joining):
            ready = self._ready(self._placement.room(), _REST_WITHIN, may_lose)
            if len(ready) < needed:
                return self.fill(timeout, may_lose)
        self._joining = [each for each in self._joining if each not in ready]
        self._false_starts = 0 if ready else self._false_starts
        ready.sort(key=lambda each: (each.process() or ("",))[0])
        if self._keeps_ranks:
            self._members = [member or ready.pop(0) for member in self._members]
        self._members = [*filter(None, self._members), *ready]
        return [member.actor for member in self._members if member]

    def _ready(
        self, wanted: int, timeout: float, may_lose: Callable[[Exception], bool]
    ) -> list[_Started]:
        """Those of the starting workers that have loaded the function, after a wait for so many."""
        if not (refs := [each.loaded for each in self._joining]):
            return []
        if wanted:
            ray.wait(refs, num_returns=min(wanted, len(refs)), timeout=timeout)
        over = set(ray.wait(refs, num_returns=len(refs), timeout=0)[0])
        for each in [each for each in self._joining if each.loaded in over]:
            try:
                ray.get(each.loaded)
            except Exception as error:
                if not _compat.is_death(error):
                    raise
                self._joining.remove(each)
                # Ray may put it on a node that it does not yet know to be gone.
                self._false_starts += 1
                is_free = not each.process() and self._false_starts <= _FREE_STARTS * self._most
                if not is_free and not may_lose(error):
                    self._most -= 1
                if self._most < self._least:
                    raise PeerLostError(
                        "a worker was lost as it started: its actor died"
                    ) from error
        return [each for each in self._joining if each.loaded in over]
