"""Picks, from the failures of a job's ranks, the one that explains the others."""

import math
import time

from .._errors import AbortedError, CollectiveError, MismatchError, PeerLostError

# How long the user's own exception may take to arrive, after the errors that it brought about.
_GRACE = 2.0


class Failures:
    """The ranks' failures, in order of arrival."""

    def __init__(self) -> None:
        self._own: list[BaseException] = []
        self._deaths: list[BaseException] = []
        self._collective: list[CollectiveError] = []
        self._deadline = math.inf

    def __bool__(self) -> bool:
        return self._deadline != math.inf

    def raised(self, error: BaseException) -> None:
        """Records that a rank raised."""
        if isinstance(error, CollectiveError):
            self._collective.append(error)
        else:
            self._own.append(error)
        self._start_grace()

    def died(self, rank: int, how: str, cause: BaseException | None = None) -> None:
        """Records that a rank's process is gone."""
        error = PeerLostError(f"rank {rank} was lost: {how}", peer=rank)
        error.__cause__ = cause
        self._deaths.append(error)
        self._start_grace()

    def _start_grace(self) -> None:
        self._deadline = min(self._deadline, time.monotonic() + _GRACE)

    def has_own(self) -> bool:
        """Whether the user's own code has raised."""
        return bool(self._own)

    def patience(self) -> float | None:
        """How much longer to wait for other ranks: None for ever, and 0 not at all."""
        if not self:
            return None
        return 0 if self._own else max(self._deadline - time.monotonic(), 0)

    def root_cause(self) -> BaseException:
        """The user's own exception, else a death, else the first collective error."""
        # The driver's response to a failure is itself an abort.
        # And after a mismatch, the odd rank's own traceback shows the call that differs.
        collective = sorted(
            self._collective,
            key=lambda e: (
                isinstance(e, AbortedError),
                not (isinstance(e, MismatchError) and e.rank == e.peer),
            ),
        )
        return [*self._own, *self._deaths, *collective][0]
