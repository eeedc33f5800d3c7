"""The module in pybind/shim, which takes collectives into the engine."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

# What a gather returns.
NO_BLOCKS: int
COPIES: int  # as bytes
VIEWS_IF_LARGE: int  # writable views of memory that lasts as long as they do; else copies

class Group:
    """What the fast path needs of a group. It raises through the subclass's `_raise(ticket)`."""

    _number: int  # the engine's handle
    _world_size: int
    _copies_pending: int  # while this is not 0, every call takes the general path
    _writing: Any  # the array, or the general path's record, that the blocking call writes to

    def _submit(
        self,
        call_id: int,
        kind: int,
        op: int,
        dtype: int,
        layout: int,
        root: int,
        source: object,
        target: object,
        counts: object,
        /,
    ) -> None:
        """Runs a checked call to its end, or queues it if it has an id."""

    def _gather(self, kind: int, root: int, parts: list[Any], wanted: int, /) -> list[Any]:
        """Gathers blocks, of which this rank's is `parts`, one after another."""

    def _skip(self) -> int:
        """Counts a refused call. Returns a ticket if the group has ended, and otherwise 0."""

def attach(
    start: int | None,
    resume: int | None,
    skip: int | None,
    collect: int | None,
    abort: int | None,
    on_pause: Callable[[int, bool], None],
    refuse_fork: Callable[[], NoReturn],
    /,
) -> None:
    """Takes the addresses of the bridge's functions, and what to run at a pause or after a fork."""

def calls_made() -> int:
    """How many calls this thread has submitted or skipped."""

def collect(handle: int, /) -> tuple[int, int, bool]:
    """Waits a moment for an async call to end. Returns its id, a ticket, and whether logs wait.

    The id and the ticket are 0 where there is none.
    """

def describe_arrays(
    ndarray: type, operators: dict[str, int], elements: list[tuple[int, int, int, int]], /
) -> None:
    """Tells the fast path, for each of NumPy's dtype numbers, ours, the size and the operators."""

def hold_owner(array: object, /) -> memoryview | None:
    """A view of the object that owns an array's memory, which cannot be closed while that lasts."""

def with_fast_path(
    owner: type[Group],
    function: Callable[..., Any],
    name: str,
    doc: str,
    parameters: Sequence[str],
    positional: int,
    kind: int,
    default_op: int,
    new_out: Callable[[Any, Any], Any] | None,
    stacks: bool,
    /,
) -> Any:
    """Returns a method that runs plain calls in C, and passes the others to `function`."""

def lightgbm_begin(
    handle: int, rank: int, throw: int, reduce_scatter: int, allgather: int, /
) -> tuple[int, int]:
    """Ties this thread to a group, and returns the addresses of LightGBM's two callbacks."""

def lightgbm_end() -> int:
    """Unties it. Returns the ticket of a callback that failed, or raises what interrupted it."""
