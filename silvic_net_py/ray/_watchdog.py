"""Finds workers whose process is frozen while no group is there to notice.

That is before their group has formed, after it has failed, and after the others have returned. Ray
notices a node that stops, but not a process. So a task on each node looks whether any thread of a
worker still gets to run, as those of Ray do all the time, whoever holds the GIL.
"""

import contextlib
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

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


def _pinned(node: str) -> Any:
    strategy: Any = NodeAffinitySchedulingStrategy(node, soft=False)
    return ray.remote(num_cpus=0, max_retries=0, scheduling_strategy=strategy)(_frozen_among)


def is_up(node: str) -> bool:
    """Whether a node still runs tasks. Ray itself takes longer to give one up."""
    try:
        ray.get(_pinned(node).remote([], 0), timeout=_NODE_ANSWERS_WITHIN)
    except ray.exceptions.RayError:
        return False
    return True


class Watchdog:
    """A thread of the driver."""

    def __init__(
        self,
        seconds: float,
        processes: Callable[[], list[Process]],
        on_frozen: Callable[[Process], object],
    ) -> None:
        self._seconds = max(seconds, _LEAST_PATIENCE)
        self._processes, self._on_frozen = processes, on_frozen
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Returns once the thread has ended."""
        self._stopped.set()
        self._thread.join()

    def _watch(self) -> None:
        while not self._stopped.wait(min(self._seconds, threading.TIMEOUT_MAX)):
            by_node: dict[str, list[int]] = {}
            for node, process in self._processes():
                by_node.setdefault(node, []).append(process)
            asked = {
                _pinned(node).remote(some, self._seconds): node for node, some in by_node.items()
            }
            while asked and not self._stopped.is_set():
                for ref in ray.wait(list(asked), timeout=_LOOK_EVERY)[0]:
                    node = asked.pop(ref)
                    with contextlib.suppress(ray.exceptions.RayError):  # the node is gone
                        for process in ray.get(ref):
                            self._on_frozen((node, process))
            for ref in asked:
                ray.cancel(ref)
