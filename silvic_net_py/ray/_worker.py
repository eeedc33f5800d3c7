"""The actor that `run` starts for each rank."""

import copy
import io
import os
import pickle
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import ray

from .._buffers import Array
from .._errors import CollectiveError, PeerLostError, summarize
from .._group.checkpoints import Checkpoints, Regroup
from .._launch import registry
from . import _actor
from ._compat import Ref

# How long the first new worker waits for the others, so that the group grows once and not for each.
_GATHER_FOR = 1.0


class Result(NamedTuple):
    """What the user's function returned."""

    stream: bytes
    buffers: list[Array]

    def load(self) -> Any:
        """Unpickles it, on the driver."""
        return pickle.loads(self.stream, buffers=self.buffers)


_CloudPickler: Any = ray.cloudpickle.CloudPickler


class _Pickler(_CloudPickler):  # type: ignore[misc]
    """An ObjectRef dies with the worker that made it, so the driver puts its value anew."""

    def reducer_override(self, value: object) -> object:
        """Pickle's hook."""
        if isinstance(value, ray.ObjectRef):
            return _put, (ray.get(value),)
        return super().reducer_override(value)


def _put(value: object) -> Ref:
    return ray.put(value)


def _packed(value: object) -> Result:
    file, buffers = io.BytesIO(), list[pickle.PickleBuffer]()
    _Pickler(file, pickle.HIGHEST_PROTOCOL, buffer_callback=buffers.append).dump(value)
    return Result(file.getvalue(), [np.frombuffer(each.raw(), np.uint8) for each in buffers])


class Worker:
    """It runs one task at a time, on its main thread."""

    def where(self) -> tuple[str, int]:
        """Its node and its process."""
        return ray.get_runtime_context().get_node_id(), os.getpid()

    def load(self, *_: object) -> None:
        """Takes the function and its arguments, which imports what they need."""

    def run(
        self, attempt: _actor.Attempt, joining: list[Ref], fn: Callable[..., object], *args: Any
    ) -> Result | None:
        """Calls the function. It returns None if that was left so that the group can grow."""
        group, over = registry.get_group(), threading.Event()
        if joining:
            watched = joining, group._checkpoints, over
            threading.Thread(target=_await_more, args=watched, daemon=True).start()
        try:
            return _packed(registry.call(fn, group, *args))
        except Regroup:
            return None
        except CollectiveError as error:  # which may be another group's, that not all ranks are in
            _actor.abort(self, attempt, f"it raised {summarize(error)}")
            raise
        except Exception as error:
            if attempt.recovers and isinstance(
                error.__cause__, PeerLostError
            ):  # it only wraps that
                _actor.abort(self, attempt, f"it raised {summarize(error.__cause__)}")
                raise copy.copy(error.__cause__) from error
            raise
        finally:
            over.set()


def _await_more(joining: list[Ref], checkpoints: Checkpoints, over: threading.Event) -> None:
    while not ray.wait(joining, timeout=1, fetch_local=False)[0]:
        if over.is_set():
            return
    ray.wait(joining, num_returns=len(joining), timeout=_GATHER_FOR, fetch_local=False)
    if not over.is_set():
        checkpoints.may_grow = True
