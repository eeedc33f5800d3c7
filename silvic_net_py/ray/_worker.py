"""The actor that `run` starts for each rank."""

import copy
import gc
import importlib
import io
import os
import pickle
import signal
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import ray

from .._buffers import Array
from .._checkpoint import Regroup
from .._errors import CollectiveError, PeerLostError, summarize
from .._launch import registry
from . import _actor
from ._compat import Ref

EXIT_WITHIN = 10  # the seconds that a worker has for its `atexit` handlers
# A collection takes longer than the rest of a recovery, so it is made only for this many bytes.
_WORTH_COLLECTING = 64 << 20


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

    def __init__(self) -> None:
        self._called_for = ""  # the key of a formation
        self._outcome: Result | Exception | None = None
        self._memory: int | None = None  # the least that it has held at the start of a call

    def where(self) -> tuple[str, int]:
        """Returns its node and its process."""
        return ray.get_runtime_context().get_node_id(), os.getpid()

    def load(self, *_: object) -> None:
        """Takes the function and its arguments, which imports what they need."""

    def run(
        self, formation: _actor.Formation, fn: Callable[..., object], *args: Any
    ) -> Result | None:
        """Calls the function. It returns None if that was left at a checkpoint, to regroup.

        The driver asks again if it has lost touch meanwhile, and gets the outcome of the same call.
        """
        if self._called_for != formation.key:
            self._called_for, self._outcome = formation.key, None
            self._collect_earlier_calls()
            try:
                self._outcome = self._call(formation, fn, *args)
            except Regroup as left:
                _drop_locals(left)
            except Exception as error:
                _drop_locals(error)
                self._outcome = error
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome

    def _call(self, formation: _actor.Formation, fn: Callable[..., object], *args: Any) -> Result:
        group = registry.get_group()
        os.environ.update(
            RANK=str(group.rank),
            WORLD_SIZE=str(group.world_size),
            LOCAL_RANK=str(group.local_rank),
            LOCAL_WORLD_SIZE=str(group.local_world_size),
        )
        try:
            return _packed(registry.call(fn, group, *args))
        except CollectiveError as error:  # which may be another group's, that not all ranks are in
            _actor.abort(self, formation, f"it raised {summarize(error)}")
            raise
        except Exception as error:
            if formation.recovers and isinstance(error.__cause__, PeerLostError):  # it wraps that
                _actor.abort(self, formation, f"it raised {summarize(error.__cause__)}")
                raise copy.copy(error.__cause__) from error
            raise

    def _collect_earlier_calls(self) -> None:
        """Frees what earlier calls have left in cycles, such as a model and its optimizer."""
        if self._memory is not None:
            if _resident_bytes() < self._memory + _WORTH_COLLECTING:
                return
            gc.collect()
        # Memory that is still in use may be garbage by the next call, so the mark never rises.
        self._memory = min(_resident_bytes(), self._memory or 2**63)

    def exit(self, formation: _actor.Formation | None) -> None:
        """Ends the process as a normal exit does. The kernel ends one that takes too long."""
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(EXIT_WITHIN)
        try:
            if formation:
                _actor.leave(self, formation)
        finally:
            ray.actor.exit_actor()


def _resident_bytes() -> int:
    return int(importlib.import_module("psutil").Process().memory_info().rss)  # Ray ships it


def _drop_locals(error: BaseException) -> None:
    """Keeps an exception from holding on to the variables of the functions that it has left."""
    errors, seen = list[BaseException | None]([error]), set()
    while errors:
        if (each := errors.pop()) is not None and id(each) not in seen:
            seen.add(id(each))
            traceback.clear_frames(each.__traceback__)
            errors += [each.__cause__, each.__context__]
