"""What the regrouping core tells the user about the time between two calls of the function."""

import math
from logging import INFO, WARNING

from .._checkpoint import Outlook
from .._errors import RendezvousError
from ._budget import Budget
from ._crew import Limits
from ._events import Fail, Log


def named(ranks: list[int]) -> str:
    """Some ranks, for a message."""
    return ", ".join(f"rank {rank}" for rank in sorted(set(ranks)))


def too_slow(count: int, timeout: float) -> RendezvousError:
    """The error for workers that have not started in time."""
    return RendezvousError(
        f"{count} workers were not placed within connect_timeout, {timeout:g} s: see in "
        "`ray status` what holds the cluster's resources, and whether it can grow"
    )


class Report:
    """Collects the failures since the function was last called.

    Attributes:
        failure: The first of them.
    """

    def __init__(self, limits: Limits, budget: Budget) -> None:
        self._limits, self._budget = limits, budget
        self.failure: BaseException | None = None
        self._lost_ranks: list[int] = []
        self._is_counted = self._has_explained_size = False
        self._size = 0  # at the last call

    def note_failure(self, error: BaseException, ranks: list[int], *, is_counted: bool) -> None:
        """Notes a failure, and the ranks that it has cost."""
        self.failure = self.failure or error
        self._lost_ranks += ranks
        self._is_counted |= is_counted

    def waiting(self, ready: int, least: int, left: float) -> list[Log]:
        """Says that the job waits for new workers, for `left` more seconds."""
        lines = []
        if least > self._limits.least and not self._has_explained_size:
            self._has_explained_size = True
            lines.append(
                f"the checkpoint suits only {least} workers, although min_workers allows fewer: "
                "its state differs between the ranks, and restore was given no resize"
            )
        lost = f"lost {named(self._lost_ranks)}; " if self._lost_ranks else ""
        lines.append(
            f"{lost}waiting for new workers: {ready} of {least} are ready, and connect_timeout "
            f"ends the job in {left:.0f} s"
        )
        return [Log(WARNING, line) for line in lines]

    def giving_up(self, reason: BaseException) -> Fail:
        """Ends the job with the failure that it could not get over, or else with `reason`."""
        if self.failure:
            self.failure.add_note(f"The job could not go on: {reason}")
        return Fail(self.failure or reason)

    def calling(self, size: int, held: Outlook) -> list[Log]:
        """Says why the function is called again, and starts a new report."""
        before, self._size = self._size, size
        if self.failure:
            line = Log(WARNING, self._describe(self.failure, size, held))
            self.failure, self._lost_ranks, self._is_counted = None, [], False
            return [line]
        if size == before:
            return [Log(INFO, f"the group of {size} workers has moved")]
        verb = "grows" if size > before else "shrinks"
        return [Log(INFO, f"the group {verb} from {before} workers to {size}")] if before else []

    def _describe(self, failure: BaseException, size: int, held: Outlook) -> str:
        budget, what = self._budget, "a preemption, which counts as no failure"
        if self._is_counted:
            what = f"failure {min(budget.spent(), budget.most)}"
            what += f" of {budget.most}" if budget.most < math.inf else ""
        how = "going on" if held.holds_state else "starting afresh"
        if not held.holds_state and self._limits.has_storage:
            how = "going back to the stored checkpoint, if there is one,"
        cause = getattr(failure, "cause", failure)  # without Ray's traceback
        lost = named(self._lost_ranks) or "a link"
        return f"{what}: lost {lost}; {how} with {size} workers; the cause: {cause}"
