"""One call of the user's function on all ranks, and what became of it."""

import dataclasses
from typing import Any

import ray
from ray.exceptions import RayTaskError

from .._errors import CollectiveError, PeerLostError
from .._launch.root_cause import Failures
from . import _actor, _compat, _job
from ._budget import Budget
from ._compat import Actor, Ref
from ._pool import Pool
from ._worker import Result


@dataclasses.dataclass
class Outcome:
    """With neither results nor a failure, the ranks have stopped so that the group can grow."""

    results: list[Any] | None = None
    failure: BaseException | None = None  # that another attempt could get over
    lost: list[int] = dataclasses.field(default_factory=list)
    holds_state: bool = False


class Attempt:
    """It raises whatever another attempt could not get over."""

    def __init__(self, job: _job.Job, pool: Pool, budget: Budget) -> None:
        self._job, self._pool, self._budget = job, pool, budget
        self._failures = Failures()
        self._results: dict[int, Result | None] = {}
        self._lost: set[int] = set()
        self._link_broke = self._holds_state = False

    def make(self, actors: list[Actor], arguments: list[Ref]) -> Outcome:
        """Forms a group, and waits until every rank that is left is out of the function."""
        job, calls, timeout = self._job, {}, None
        try:
            job._form(actors, replaces=job._attempt)
        except CollectiveError as error:
            self._failures.raised(error)
            timeout = job._attempt.options.heartbeat_timeout
        else:
            joining = self._pool.start_more()
            for rank, actor in enumerate(actors):
                calls[actor.run.remote(job._attempt, [] if rank else joining, *arguments)] = rank
        # Each actor answers this as soon as its call is over.
        standings = {job._tell(actor, _actor.standing): rank for rank, actor in enumerate(actors)}
        self._wait(calls, standings, timeout)
        if not self._failures and (missing := self._lost - self._results.keys()):
            self._failures.died(min(missing), "the others saw it fail, and returned")
        if not self._failures or (None in self._results.values() and self._is_only_left()):
            values = [self._results[rank] for rank in sorted(self._results)]
            if None not in values:
                return Outcome([each.load() for each in values if each])
            return Outcome(holds_state=True)
        if not self._can_recover():
            raise self._failures.root_cause()
        return Outcome(None, self._failures.root_cause(), sorted(self._lost), self._holds_state)

    def _is_only_left(self) -> bool:
        """Whether the errors are just those of ranks that others have left behind to regroup."""
        return not (self._lost or self._link_broke or self._failures.has_own())

    def _can_recover(self) -> bool:
        is_loss = bool(self._lost or self._link_broke) and not self._failures.has_own()
        return is_loss and self._budget.allows(self._pool.nodes_of(self._lost))

    def _wait(
        self, calls: dict[Ref, int], standings: dict[Ref, int], timeout: float | None
    ) -> None:
        while calls or self._failures:
            # Ray may take long to notice a node that is gone, and never notices a frozen process.
            recovers = self._can_recover()
            waiting = [
                ref for ref, r in (calls | standings).items() if not (recovers and r in self._lost)
            ]
            regroups = None in self._results.values() and not self._failures.has_own()
            patience = None if recovers or regroups else timeout or self._failures.patience()
            if (
                not waiting
                or patience == 0
                or not (ready := ray.wait(waiting, timeout=patience)[0])
            ):
                return
            rank = calls.get(ready[0], standings.get(ready[0], -1))
            try:
                value: Any = ray.get(ready[0])
            except Exception as error:
                self._note_error(rank, error)
            else:
                if ready[0] in calls:
                    self._results[rank] = value
                else:
                    self._holds_state |= value.holds_state
                    self._lost |= {value.lost} - {None}
            calls.pop(ready[0], None)
            standings.pop(ready[0], None)

    def _note_error(self, rank: int, error: Exception) -> None:
        if _compat.is_death(error):
            if self._results.get(rank) is None:
                self._failures.died(rank, self._pool.how_lost(rank), error)
            self._lost.add(rank)
            return
        error.add_note(f"On rank {rank}.")
        self._failures.raised(error)
        cause = error.cause if isinstance(error, RayTaskError) else error
        self._link_broke |= isinstance(cause, PeerLostError) and cause.peer is None
