"""One group of the regrouping core, from its forming until its workers are out of it."""

import dataclasses
import math
from collections.abc import Collection

from .._checkpoint import Wish, WrongSize
from .._errors import CollectiveError, PeerLostError
from .._launch.root_cause import Failures
from ._events import Disband, Left, Probe, Raised, Returned, Standing, Step

# How long news of one fault may take to come in from all workers.
NEWS_WITHIN = 2.0


@dataclasses.dataclass(eq=False)
class WorkerState:
    """What the core knows of a worker."""

    number: int
    node: str = ""  # until it is placed
    started_at: float | None = None
    is_overdue: bool = False
    standing: Standing = dataclasses.field(default_factory=Standing)
    may_hold: bool = False  # it has run the function, or was in a group that had checkpoints
    is_informed: bool = False  # it was in the last group that formed, and knows every checkpoint
    was_called: bool = False
    is_busy: bool = False  # it has yet to come out of a group
    is_stuck: bool = False  # it never came out, and only its second thread is of use
    frozen_at: float | None = None
    probed_at: float | None = None  # since it became busy
    has_answered: bool = False  # that probe
    is_counted: bool = False  # a failure has been counted for it already

    @property
    def is_silent(self) -> bool:
        """Whether it may be dead, for all that the driver has heard."""
        return self.frozen_at is not None or (self.is_busy and not self.has_answered)

    @property
    def is_ready(self) -> bool:
        """Whether it can take a rank now."""
        return self.started_at is not None and not (self.is_busy or self.is_stuck or self.is_silent)


class Attempt:
    """Collects what becomes of the workers of one group."""

    def __init__(self, workers: list[WorkerState], leavers: list[WorkerState] | None) -> None:
        self.workers = workers  # by rank
        self.leavers = leavers  # None unless the group is a hand-over
        self.is_formed = self.is_disbanded = False
        self.wish = Wish.STAY
        self.results: dict[WorkerState, object] = {}
        self.dead: set[WorkerState] = set()
        self.suspects: set[WorkerState] = set()  # that others have seen die, or that are frozen
        self.failures = Failures()
        self.wrong_size: tuple[int, BaseException] | None = None
        self.has_left = self.link_broke = False
        self.stopping_since = math.inf  # when it became clear that not all ranks will return

    @property
    def is_stopping(self) -> bool:
        """Whether it is clear that not all ranks will return."""
        return self.stopping_since != math.inf

    @property
    def is_running(self) -> bool:
        """Whether the user's function runs, and nothing has gone wrong."""
        return self.is_formed and not self.is_stopping

    def stop(self, now: float) -> None:
        """Notes that not all ranks will return."""
        self.stopping_since = min(self.stopping_since, now)

    def note_out(self, worker: WorkerState, event: Returned | Raised | Left, now: float) -> None:
        """Notes that a worker has come out of the group."""
        if (rank := event.standing.saw_die) is not None:
            self.suspects.add(self.workers[rank])
        if isinstance(event, Returned):
            self.results[worker] = event.result
        elif isinstance(event, Raised):
            self._note_error(event.error, event.cause)
        else:
            self.has_left = True
        if rank is not None or not isinstance(event, Returned):
            self.stop(now)

    def _note_error(self, error: BaseException, cause: BaseException) -> None:
        if isinstance(cause, WrongSize):
            self.wrong_size, self.has_left = (cause.size, error), True
        else:
            self.failures.raised(error)
            self.link_broke |= isinstance(cause, PeerLostError) and cause.peer is None

    def note_not_formed(self, error: BaseException) -> None:
        """Notes why the group did not form."""
        self.failures.raised(error)
        self.link_broke |= isinstance(error, CollectiveError)

    def note_death(self, worker: WorkerState, cause: BaseException | None) -> None:
        """Notes that a worker is dead."""
        self.dead.add(worker)
        if worker not in self.results:
            self.failures.died(self.workers.index(worker), "its actor died", cause)

    def suspect_the_frozen(self, now: float, longest_pause: float) -> None:
        """If all workers are frozen, the job is only paused, and loses nothing by waiting."""
        living = [each for each in self.workers if each not in self.dead]
        is_pause = all(each.frozen_at is not None for each in living)
        patience = max(longest_pause * is_pause, NEWS_WITHIN)
        for each in living:
            if each.frozen_at is None:
                continue
            if self.is_stopping or (each not in self.results and now >= each.frozen_at + patience):
                self.suspects.add(each)
                self.stop(now)

    def recall(self, now: float, stuck_after: float) -> list[Step]:
        """The steps that bring the workers out of a group that is stopping, or find out why not."""
        steps: list[Step] = []
        if not self.is_disbanded and not (self.is_formed and self.leavers is None):
            self.is_disbanded = True
            steps.append(Disband())
        is_late = now >= self.stopping_since + stuck_after
        for each in self.workers:
            is_doubted = (is_late or each in self.suspects) and each not in self.dead
            if each.is_busy and is_doubted and each.probed_at is None:
                each.probed_at = now
                steps.append(Probe(each.number))
        return steps

    def is_over(self, now: float, stuck_after: float) -> bool:
        """Whether every worker is out, seems to be lost, or has had its time to come out."""
        busy = (each for each in self.workers if each.is_busy and each not in self.dead)
        is_late = now >= self.stopping_since + stuck_after + NEWS_WITHIN
        return is_late or all(each.is_silent and each in self.suspects for each in busy)

    def has_all_news(self, now: float) -> bool:
        """Whether it is too late for the user's own exception, which would explain the others."""
        busy = (each for each in self.workers if each.is_busy and each not in self.dead)
        is_late = now >= self.stopping_since + NEWS_WITHIN
        return is_late or all(each.frozen_at is not None for each in busy)

    def nodes_to_pay_for(self, draining: Collection[str]) -> set[str] | None:
        """Where workers were lost, or no nodes for a link. None if no failure is to be counted."""
        nodes = {each.node for each in self.missing()}
        if not self.is_loss() or (nodes and nodes <= set(draining)):
            return None
        return nodes - set(draining)

    def is_loss(self) -> bool:
        """Whether a worker or a link is at fault, so that another attempt could succeed."""
        return bool(self.dead or self.suspects or self.link_broke)

    def missing(self) -> list[WorkerState]:
        """The workers that are dead, or seem to be, in rank order."""
        return [
            each
            for each in self.workers
            if each in self.dead
            or (each.is_silent and (each in self.suspects or each.probed_at is not None))
        ]

    def root_cause(self) -> BaseException:
        """The error that explains the others."""
        for rank, each in enumerate(self.workers):
            if each.frozen_at is not None and each not in self.dead:
                self.failures.died(rank, "its process was frozen for heartbeat_timeout")
        if not self.failures:
            rank = min(map(self.workers.index, self.suspects))
            self.failures.died(rank, "the others saw it fail, and returned")
        return self.failures.root_cause()
