"""Finds workers whose process is frozen while no group is there to notice.

That is before their group has formed, after it has failed, and after the others have returned. Ray
notices a node that stops, but not a process. So a task on each node looks whether any thread of a
worker still gets to run, as those of Ray do all the time, whoever holds the GIL.
"""

import contextlib
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from . import _compat
from ._compat import Ref

_LOOK_EVERY = 0.1
_NODE_ANSWERS_WITHIN = 10.0
_LEAST_PATIENCE = 1.0  # Ray's threads may rest for less

Process = tuple[str, int]  # a node's id, and a process's on it


def _activity(process: int) -> list[str]:
    try:
        return [path.read_text() for path in Path(f"/proc/{process}/task").glob("*/schedstat")]
    except OSError:  # a thread has just ended
        return []


def _frozen_among(processes: list[int], seconds: float) -> list[int]:
    # Looks are counted and not timed, since this process may be stopped together with those.
    still = {process: seen for process in processes if (seen := _activity(process))}
    for _ in range(round(seconds / _LOOK_EVERY)):
        if not still:
            break
        time.sleep(_LOOK_EVERY)
        still = {process: seen for process, seen in still.items() if _activity(process) == seen}
    return list(still)


def _await_exits(processes: list[int], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while any(map(_is_running, processes)) and time.monotonic() < deadline:
        time.sleep(_LOOK_EVERY / 10)


def _is_running(process: int) -> bool:
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def _by_node(processes: Iterable[Process]) -> dict[str, list[int]]:
    by_node: dict[str, list[int]] = {}
    for node, process in processes:
        by_node.setdefault(node, []).append(process)
    return by_node


def await_exits(processes: Iterable[Process], seconds: float) -> None:
    """Waits until processes have ended. Ray calls an actor dead before its `atexit` has run."""
    by_node, deadline = _by_node(processes), time.monotonic() + seconds
    local = [] if _compat.is_client() else by_node.pop(_compat.driver_node(), [])
    refs = [_pinned(node, _await_exits).remote(some, seconds) for node, some in by_node.items()]
    _await_exits(local, seconds)
    if refs:
        left = max(deadline - time.monotonic(), 0)
        for ref in ray.wait(refs, num_returns=len(refs), timeout=left)[1]:
            ray.cancel(ref)


def _pinned(node: str, task: Callable[..., object] = _frozen_among) -> Any:
    strategy: Any = NodeAffinitySchedulingStrategy(node, soft=False)
    return ray.remote(num_cpus=0, max_retries=0, scheduling_strategy=strategy)(task)


def is_up(node: str) -> bool:
    """Whether a node still runs tasks. Ray itself takes longer to give one up."""
    try:
        ray.get(_pinned(node).remote([], 0), timeout=_NODE_ANSWERS_WITHIN)
    except ray.exceptions.RayError:
        return False
    return True


class Watchdog:
    """Knows which processes are frozen, as long as it is polled."""

    def __init__(self, seconds: float) -> None:
        self.frozen: set[Process] = set()
        self._seconds = max(seconds, _LEAST_PATIENCE)
        self._next_round = time.monotonic() + self._seconds
        self._asked: dict[Ref, tuple[str, list[int]]] = {}

    def poll(self, processes: list[Process]) -> None:
        """Takes the answers that have come, and asks about `processes` if it is time."""
        if self._asked:
            for ref in ray.wait(list(self._asked), num_returns=len(self._asked), timeout=0)[0]:
                node, asked = self._asked.pop(ref)
                with contextlib.suppress(ray.exceptions.RayError):  # the node is gone
                    still = ray.get(ref)
                    self.frozen -= {(node, process) for process in asked}
                    self.frozen |= {(node, process) for process in still}
        self.frozen &= set(processes)
        watched = {(node, each) for node, some in self._asked.values() for each in some}
        self._ask(self.frozen - watched, _LEAST_PATIENCE)
        if time.monotonic() >= self._next_round:
            self._next_round = time.monotonic() + self._seconds
            self._ask(set(processes) - self.frozen - watched, self._seconds)

    def _ask(self, processes: set[Process], seconds: float) -> None:
        for node, some in _by_node(processes).items():
            self._asked[_pinned(node).remote(some, seconds)] = node, some

    def stop(self) -> None:
        """Cancels the questions that are still open."""
        for ref in self._asked:
            ray.cancel(ref)
