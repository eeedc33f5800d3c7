"""The last write of a job that has `storage`."""

import time
from collections.abc import Callable, Sequence

import ray
from ray.exceptions import RayTaskError

from .._errors import SilvicError
from .._native import log
from . import _actor
from ._compat import Ref

Sender = Callable[..., Ref]  # runs a function of `_actor` in one actor

_LOOK_EVERY = 0.5


def store_and_leave(
    senders: Sequence[Sender],
    timeout: float,
    *,
    raises: bool,
    frozen: Callable[[], set[int]] = set,
) -> None:
    """Has all actors store the newest checkpoints, and then give up the folder.

    A failed write is raised, or logged if the job is ending with an error of its own. `frozen`
    returns the indexes of the actors that are not worth waiting for.
    """
    deadline = time.monotonic() + timeout
    # One actor's part may complete the checkpoint, so none gives up the folder before all are done.
    _await([send(_actor.store) for send in senders], deadline, frozen)
    error = _await([send(_actor.leave, False, True) for send in senders], deadline, frozen)
    if error and raises:
        raise error
    if error:
        log.warning("the newest checkpoint was not stored: %s", error)


def _await(
    refs: list[Ref], deadline: float, frozen: Callable[[], set[int]]
) -> BaseException | None:
    """Returns the first error of a write. A dead actor has none: its partner holds its part."""
    waiting, errors = dict(zip(refs, range(len(refs)), strict=True)), list[BaseException]()
    while set(waiting.values()) - frozen():
        if time.monotonic() >= deadline:
            return SilvicError("the last write to storage did not end within timeout")
        for ref in ray.wait(list(waiting), num_returns=len(waiting), timeout=_LOOK_EVERY)[0]:
            del waiting[ref]
            try:
                ray.get(ref)
            except RayTaskError as error:
                errors.append(error.cause)
            except ray.exceptions.RayError:
                continue
    return errors[0] if errors else None
