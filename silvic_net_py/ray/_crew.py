"""The regrouping core's choice of workers: who takes which rank, and who can be done without."""

import dataclasses
import math

from .._checkpoint import Outlook, Wish, outlook
from ._attempt import NEWS_WITHIN, Attempt, WorkerState

# How long the first new worker waits for the others, so that the group grows once and not for each.
_GATHER_FOR = 1.0


@dataclasses.dataclass(frozen=True)
class Limits:
    """The arguments of `run` that regrouping depends on."""

    least: int
    most: int
    timeout: float
    connect_timeout: float
    heartbeat_timeout: float
    has_storage: bool = False

    @property
    def stuck_after(self) -> float:
        """How long a survivor may stay in the user's function after its group has ended."""
        return max(self.heartbeat_timeout, 5.0)


class Crew:
    """The workers of a job, whether they have a rank, are spare, or are still starting."""

    def __init__(self) -> None:
        self.workers: dict[int, WorkerState] = {}  # by number
        self.ranked: list[WorkerState] = []  # the last ranks given out, the lost workers included
        # For each draining node, when to stop waiting for a full set of new workers.
        self.draining: dict[str, float] = {}

    def all(self) -> list[WorkerState]:
        """Every living worker, oldest first."""
        return list(self.workers.values())

    def spares(self) -> list[WorkerState]:
        """The workers without a rank that could take one for good."""
        ranked = set(self.ranked)
        return [
            each
            for each in self.all()
            if each.is_ready and each not in ranked and each.node not in self.draining
        ]

    def starting(self) -> list[WorkerState]:
        """The workers that have yet to import the user's function."""
        return [each for each in self.all() if each.started_at is None]

    def stuck(self) -> list[WorkerState]:
        """Between two groups, the workers that answer but are still in the user's function."""
        return [e for e in self.all() if (e.is_stuck or e.is_busy) and not e.is_silent]

    def must_leave(self, worker: WorkerState, now: float) -> bool:
        """Whether a worker's node is so near its end that a smaller group is the better choice."""
        return now >= self.draining.get(worker.node, math.inf)

    def outlook(self) -> Outlook:
        """What the workers that answer hold between them."""
        held = [each.standing.inventory for each in self.all() if not each.is_silent]
        return outlook([each for each in held if each is not None])

    def last_holders(self) -> list[WorkerState]:
        """The silent workers, if one of them may hold the last copy of a state."""
        silent = [each for each in self.all() if each.is_silent and each.may_hold]
        is_known = any(each.is_informed and not each.is_silent for each in self.all())
        return silent if silent and (not is_known or self.outlook().lost) else []

    def choose(self, least: int, most: int, now: float) -> list[WorkerState]:
        """The next group, in rank order. It has fewer than `least` if no more are ready.

        Workers keep their ranks if the size stays, and else their order.
        """
        ready = [each for each in self.ranked if each.number in self.workers and each.is_ready]
        stayers = [each for each in ready if each.node not in self.draining]
        chosen = [*stayers, *self.spares()][:most]
        for each in self.all():
            if each.is_ready and each.node in self.draining:
                is_wanted = len(chosen) < (least if self.must_leave(each, now) else most)
                chosen += [each] * is_wanted
        ranked, taken = set(self.ranked), set(chosen)
        new = sorted((each for each in chosen if each not in ranked), key=lambda each: each.node)
        if len(chosen) == len(self.ranked):
            return [each if each in taken else new.pop(0) for each in self.ranked]
        return [*(each for each in self.ranked if each in taken), *new]

    def wish(self, group: list[WorkerState], least: int, most: int, now: float) -> Wish:
        """Whether a running group should leave the function at its next checkpoint."""
        spares = self.spares()
        leavers = [each for each in group if each.node in self.draining]
        is_urgent = any(self.must_leave(each, now) for each in leavers)
        if leavers and (len(spares) >= len(leavers) or (is_urgent and spares)):
            return Wish.MOVE
        if is_urgent and len(group) > least:
            return Wish.GROW  # which is heeded only if the checkpoints suit a smaller group too
        if spares and not leavers and len(group) < most:
            first = min(each.started_at or 0 for each in spares)
            if not self.starting() or now >= first + _GATHER_FOR:
                return Wish.GROW
        return Wish.STAY

    def useless(self, attempt: Attempt | None, limits: Limits, now: float) -> list[WorkerState]:
        """The workers outside the group that can neither take a rank nor hold a last copy."""
        inside = set(attempt.workers if attempt else ())
        needed = set(() if attempt else self.last_holders())

        def is_useless(worker: WorkerState) -> bool:
            if worker.may_hold and attempt and not attempt.is_running:
                return False  # the group may yet fail to take over what it holds
            if worker.frozen_at is None and not worker.is_busy:
                is_doomed = worker.is_stuck or worker.node in self.draining
                return is_doomed and (bool(attempt) or not worker.may_hold)
            if worker in needed:
                patience = limits.timeout
            elif worker.is_silent:
                patience = NEWS_WITHIN
            else:
                patience = limits.stuck_after if attempt else math.inf
            return now >= max(worker.frozen_at or 0, worker.probed_at or 0) + patience

        return [each for each in self.all() if each not in inside and is_useless(each)]

    def balance(self, wanted: int, group: list[WorkerState]) -> tuple[int, list[WorkerState]]:
        """How many workers to ask for, and which new ones are too many."""
        inside = set(group)
        useful = [
            each
            for each in self.all()
            if each.node not in self.draining
            and not (each.is_stuck or (each.is_overdue and each.started_at is None))
            and not (each.is_busy and each.has_answered and each not in inside)
        ]
        started = [each for each in useful if each.is_ready or each in inside]
        if len(started) < wanted:
            return max(wanted - len(useful), 0), []
        spare = [each for each in started if not each.may_hold]
        return 0, [*self.starting(), *spare[: len(started) - wanted]]
