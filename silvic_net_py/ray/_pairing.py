"""Finds steps that the ranks ran in different orders, and whose collectives were paired crosswise.

An async or threaded actor starts a task when its arguments are ready. So each rank notes which task
made which of its calls, and the driver compares the tasks that it knows to be one step.
"""

import collections
from typing import NamedTuple

import ray

from .. import _shim
from .._errors import MismatchError
from .._group.collectives import TcpCollective

_MAX_TASKS = 1 << 16


class Calls(NamedTuple):
    """The collectives of one task."""

    many: int
    first: int  # counted from when the group formed
    digest: int  # of all their numbers


class _Log:
    def __init__(self) -> None:
        self.made = 0
        self.tasks: collections.OrderedDict[str | None, Calls] = collections.OrderedDict()


_logs: dict[int, _Log] = {}  # by the group's handle


def start(group: TcpCollective) -> None:
    """Notes a group's calls from now on."""
    _logs[group._number] = _Log()
    _shim.observe(_note)


def stop(group: TcpCollective) -> None:
    """Undoes `start`, if it was called."""
    if _logs.pop(group._number, None) and not _logs:
        _shim.observe(None)


def _note(handle: int) -> None:
    if log := _logs.get(handle):
        task, log.made = ray.get_runtime_context().get_task_id(), log.made + 1
        many, first, digest = log.tasks.get(task, (0, log.made, 0))
        log.tasks[task] = Calls(many + 1, first, hash((digest, log.made)))
        if len(log.tasks) > _MAX_TASKS:
            log.tasks.popitem(last=False)


def calls_of(group: TcpCollective, task: str) -> Calls | None:
    """Those of a task, if it made any."""
    return log.tasks.get(task) if (log := _logs.get(group._number)) else None


def mismatch(by_rank: dict[int, Calls]) -> MismatchError | None:
    """Tasks that made as many calls must have made the same ones."""
    firsts: dict[int, tuple[int, Calls]] = {}
    for rank, calls in sorted(by_rank.items()):
        other, theirs = firsts.setdefault(calls.many, (rank, calls))
        if theirs != calls:
            return MismatchError(
                f"ranks {other} and {rank} ran this step in different orders among their other "
                f"tasks (from their collectives {theirs.first} and {calls.first} on), so its calls "
                "were paired with another step's and the results are wrong: an async or threaded "
                "actor starts a task once its arguments are ready, so submit one step at a time"
            )
    return None
