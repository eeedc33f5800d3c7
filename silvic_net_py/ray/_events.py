"""What the regrouping core is told (events), and what it answers (steps).

A worker is known by a number that is never used again. It keeps that number when its rank changes.
"""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

from .._checkpoint import Inventory, Wish


class Standing(NamedTuple):
    """What a worker holds, and what it has seen of a failure."""

    inventory: Inventory | None = None
    saw_die: int | None = None  # a rank of the last group that it was asked to join


@dataclasses.dataclass(frozen=True)
class Placed:
    """A new worker's process runs on a node."""

    worker: int
    node: str


@dataclasses.dataclass(frozen=True)
class Started:
    """A new worker has imported the user's function."""

    worker: int


@dataclasses.dataclass(frozen=True)
class Overdue:
    """A new worker is taking long to start, though the cluster has room for another."""

    worker: int


@dataclasses.dataclass(frozen=True)
class Lost:
    """A worker is dead."""

    worker: int
    cause: BaseException | None = None
    preempted: bool = False


@dataclasses.dataclass(frozen=True)
class Frozen:
    """No thread of a worker has run for `heartbeat_timeout`."""

    worker: int


@dataclasses.dataclass(frozen=True)
class Thawed:
    """A frozen worker runs again."""

    worker: int


@dataclasses.dataclass(frozen=True)
class Surveyed:
    """The state of the cluster."""

    room: int  # how many workers would fit, if nothing else ran
    draining: Mapping[str, float]  # the seconds that each node has left, which may be infinite


@dataclasses.dataclass(frozen=True)
class Formed:
    """All workers have joined the group, and hold the copies of checkpoints that they should."""


@dataclasses.dataclass(frozen=True)
class NotFormed:
    """The group did not form."""

    error: BaseException


@dataclasses.dataclass(frozen=True)
class Returned:
    """The user's function has returned, and the driver has the result."""

    worker: int
    standing: Standing
    result: object


@dataclasses.dataclass(frozen=True)
class Raised:
    """The user's function has raised. `cause` is the exception without Ray's wrapping."""

    worker: int
    standing: Standing
    error: BaseException
    cause: BaseException


@dataclasses.dataclass(frozen=True)
class Left:
    """A worker has left the function at a checkpoint, or a group that never called it."""

    worker: int
    standing: Standing


@dataclasses.dataclass(frozen=True)
class Answered:
    """A worker has answered a probe. It may still be in the user's function."""

    worker: int
    standing: Standing


@dataclasses.dataclass(frozen=True)
class TimePassed:
    """Nothing has happened."""


Event = (
    Placed
    | Started
    | Overdue
    | Lost
    | Frozen
    | Thawed
    | Surveyed
    | Formed
    | NotFormed
    | Returned
    | Raised
    | Left
    | Answered
    | TimePassed
)


@dataclasses.dataclass(frozen=True)
class Start:
    """Ask Ray for a new worker."""

    worker: int


@dataclasses.dataclass(frozen=True)
class End:
    """End a worker: by a normal exit if it can make one, and else by a kill."""

    worker: int
    kill: bool


@dataclasses.dataclass(frozen=True)
class Form:
    """Form a group of workers, in rank order.

    With `places` the group is a hand-over: it only copies the checkpoints to the workers that stay,
    and `places` has each one's future rank, or None for one that leaves. The workers in `stuck`
    are still in the user's function, and take part from another thread.
    """

    workers: tuple[int, ...]
    places: tuple[int | None, ...] | None = None
    stuck: frozenset[int] = frozenset()


@dataclasses.dataclass(frozen=True)
class Call:
    """Call the user's function on the group that has formed."""


@dataclasses.dataclass(frozen=True)
class Disband:
    """Give up a group that has not called the function. Each of its workers answers `Left`."""


@dataclasses.dataclass(frozen=True)
class Probe:
    """Ask a worker's second thread for its standing, and have it end the worker's group."""

    worker: int


@dataclasses.dataclass(frozen=True)
class SetWish:
    """Tell the group, through one worker, whether to leave the function at the next checkpoint."""

    worker: int
    wish: Wish


@dataclasses.dataclass(frozen=True)
class Hurry:
    """Have the workers store their newest checkpoint soon."""


@dataclasses.dataclass(frozen=True)
class Log:
    """Tell the user."""

    level: int
    text: str


@dataclasses.dataclass(frozen=True)
class Succeed:
    """The job is over, with these results by rank."""

    results: list[object]


@dataclasses.dataclass(frozen=True)
class Fail:
    """The job is over, with this error."""

    error: BaseException


Step = Start | End | Form | Call | Disband | Probe | SetWish | Hurry | Log | Succeed | Fail
