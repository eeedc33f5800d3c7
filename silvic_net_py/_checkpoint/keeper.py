"""All of a job's checkpoints in one process. They outlive the job's groups."""

import enum
import threading

from .._options import Options
from .pickling import Outlives
from .plan import Inventory
from .saver import Saver
from .shelf import Shelf


class Wish(enum.IntEnum):
    """Why a launcher would have the ranks leave the user's function at the next checkpoint."""

    STAY = 0
    GROW = 1  # which is heeded only if the checkpoints suit another size
    MOVE = 2


class Checkpoints:
    """Any thread may use it.

    Attributes:
        is_durable: Whether a checkpoint can be of use after a failure.
        busy: Held during a checkpoint, a restore or a hand-over.
        saver: Writes to the job's storage, if it has one.
    """

    def __init__(
        self, options: Options, job: str, *, recovers: bool, outlives: Outlives | None = None
    ) -> None:
        self.recovers, self.is_durable = recovers, recovers or options.storage is not None
        self.outlives = None if options.storage else outlives
        self.wish = Wish.STAY
        self.has_declined_to_grow = False
        self.busy = threading.RLock()
        self.shelves: dict[str, Shelf] = {}  # by name
        self.saver = Saver(options, job, self.shelves) if options.storage else None

    def shelf(self, name: str) -> Shelf:
        """The checkpoints of one name."""
        return self.shelves.get(name) or self.shelves.setdefault(name, Shelf())

    def names(self) -> list[str]:
        """The names of which this process holds a checkpoint."""
        return [name for name, shelf in self.shelves.copy().items() if shelf.held]

    def inventory(self, only: str | None = None) -> Inventory:
        """What this process holds, of one name or of all."""
        shelves = {only: self.shelf(only)} if only else self.shelves.copy()
        return Inventory(
            {h.checkpoint: frozenset(h.copies.copy()) for s in shelves.values() for h in s.held},
            frozenset(name for name, shelf in shelves.items() if shelf.is_resizable),
        )

    def hurry(self) -> None:
        """Has the newest checkpoints stored soon, in the background."""
        if self.saver:
            self.saver.hurry()

    def store(self) -> None:
        """Writes all that this process holds of the newest checkpoints and the storage lacks."""
        if self.saver:
            self.saver.store()

    def finish(self) -> None:
        """Ends the job: stores the newest checkpoints, and gives up the storage and the memory."""
        try:
            if self.saver:
                self.saver.finish()
        finally:
            self.shelves.clear()

    def discard(self) -> None:
        """Leaves a job that goes on without this process."""
        if self.saver:
            self.saver.stop()
        self.shelves.clear()
