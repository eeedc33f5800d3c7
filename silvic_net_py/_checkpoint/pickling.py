"""Pickles a state so that equal states give equal bytes, and leaves its large buffers in place.

Plain pickle's bytes also depend on which equal values are one object, on the order of a set, which
differs between processes, and on a tensor's address. Stored checkpoints refer to `_rebuilt_storage`
and `tensors._rebuilt` by name, so those must stay where they are.
"""

import contextlib
import dataclasses
import datetime
import enum
import functools
import io
import pathlib
import pickle
import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from .._buffers import Array, tensors

# A buffer of this size is a piece of its own, and so is not sent along with what differs.
_OUT_OF_BAND_FROM = 1 << 10
_ATOMS = frozenset({int, float, bool, str, bytes, type(None)})
_PLAIN = enum.Enum, np.generic, pathlib.PurePath, datetime.date
_LONGEST_SHARED_TUPLE = 16
# What a pickle only refers to, and what ends with the process or the host that made it.
_MORTAL = {
    ("ray", "ObjectRef"): "an ObjectRef",
    ("ray", "ObjectRefGenerator"): "an ObjectRefGenerator",
    ("ray", "ActorHandle"): "an actor's handle",
    ("multiprocessing", "SharedMemory"): "a SharedMemory",
    ("multiprocessing", "ShareableList"): "a ShareableList",
    ("multiprocessing", "BaseProxy"): "a proxy of a multiprocessing manager",
}

Outlives = Callable[[object], bool]


class Pickled(NamedTuple):
    """A state whose buffers are still the caller's memory."""

    stream: list[Any]  # as the pickler wrote it, with each large bytes object as a part of its own
    buffers: list[memoryview]


def dump(state: object, outlives: Outlives | None) -> Pickled:
    """Pickles a state. `outlives` may vouch for one of Ray's references in it."""
    try:
        return _Run(outlives).dump(pickle.Pickler, state)
    except (pickle.PicklingError, AttributeError):
        # An actor cannot import the classes of a driver's script. Ray sends them by value.
        if not ((ray := sys.modules.get("ray")) and ray.is_initialized()):
            raise
        return _Run(outlives).dump(ray.cloudpickle.CloudPickler, state)


def load(stream: bytes, buffers: Iterable[Array]) -> Any:
    """The reverse of `dump`. The state takes the buffers over."""
    return _Unpickler(io.BytesIO(stream), buffers=buffers).load()


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, value: object) -> object:
        return value


class _SortedSet:
    def __init__(self, members: set[object] | frozenset[object]) -> None:
        self._members, self._sorted = members, sorted(members, key=_sort_key)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self._members), (self._sorted,)


class _NoOrder(Exception):
    """A set has a member that is no plain value, and may even refer back to the set."""


def _sort_key(value: Any) -> str:
    if type(value) in _ATOMS or isinstance(value, _PLAIN):
        return repr(value)
    if isinstance(value, frozenset):
        return repr(sorted(map(_sort_key, value)))
    if isinstance(value, tuple):
        return repr([*map(_sort_key, value)])
    if dataclasses.is_dataclass(value) and vars(type(value)).get("__hash__"):
        return _sort_key(tuple(getattr(value, field.name) for field in dataclasses.fields(value)))
    raise _NoOrder


class _Run:
    """One pickling. It is also the file that the pickler writes to."""

    def __init__(self, outlives: Outlives | None) -> None:
        self._outlives = outlives
        self._pickled = Pickled([], [])
        self._stand_ins: dict[object, object] = {}
        self.write = self._pickled.stream.append

    def dump(self, pickler: type, state: object) -> Pickled:
        _with_hooks(pickler)(self).dump(state)
        return self._pickled

    def stays_in_band(self, buffer: pickle.PickleBuffer) -> bool:
        if (raw := buffer.raw()).nbytes < _OUT_OF_BAND_FROM:
            return True
        self._pickled.buffers.append(raw)
        return False

    def stand_in(self, value: Any) -> object:
        """The one object that is pickled for all that are equal to a value, or else None."""
        kind = type(value)
        if kind is str or (kind is bytes and len(value) < _OUT_OF_BAND_FROM):
            return self._stand_ins.setdefault((kind, value), value)
        if kind in _ATOMS:
            return None
        if kind is tuple:
            if 0 < len(value) <= _LONGEST_SHARED_TUPLE and all(type(v) in _ATOMS for v in value):
                # (1,) equals (1.0,), and 0.0 equals -0.0.
                signs = [np.signbit(v) if type(v) is float and not v else type(v) for v in value]
                return self._stand_ins.setdefault((kind, value, *signs), value)
        elif kind is set or kind is frozenset:
            with contextlib.suppress(_NoOrder):
                return self._stand_ins.setdefault((kind, id(value)), _SortedSet(value))
        elif isinstance(value, np.number | np.bool_):
            return self._stand_ins.setdefault((value.dtype, value.tobytes()), value)
        elif isinstance(value, np.dtype) and value.kind in "biufc" and not value.metadata:
            return self._stand_ins.setdefault((np.dtype, value.str), value)
        return None

    def reduce(self, value: object) -> object:
        """How to pickle what needs a way of ours, or else None."""
        if what := _mortal(type(value)):  # type: ignore[arg-type]
            is_rays = not type(value).__module__.startswith("multiprocessing.")
            if not (is_rays and self._outlives and self._outlives(value)):
                raise TypeError(f"it holds {what}, which may end with its process: keep the value")
            usual = sys.modules["ray"].cloudpickle.CloudPickler.dispatch_table.get(type(value))
            return usual and usual(value)
        if torch := sys.modules.get("torch"):
            return tensors.reduced(value) or _reduced_storage(torch, value)
        return None


@functools.lru_cache(1024)
def _mortal(kind: type) -> str | None:
    names = ((base.__module__.partition(".")[0], base.__name__) for base in kind.__mro__)
    return next((_MORTAL[name] for name in names if name in _MORTAL), None)


def _reduced_storage(torch: Any, value: Any) -> tuple[Any, ...] | None:
    """The memory behind a tensor that is strided, or is of a subclass."""
    if type(value) is torch.UntypedStorage:
        memory, dtype = value, None
    elif type(value) is torch.TypedStorage:
        memory, dtype = value._untyped_storage, value.dtype
    else:
        return None
    if memory.device.type != "cpu":
        return None
    return _rebuilt_storage, (torch.empty(0, dtype=torch.uint8).set_(memory), dtype)


def _rebuilt_storage(memory: Any, dtype: Any) -> Any:
    storage = memory.untyped_storage()
    if dtype is None:
        return storage
    return sys.modules["torch"].TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)


@functools.cache
def _with_hooks(base: Any) -> Any:
    usual = getattr(base, "reducer_override", lambda *_: NotImplemented)

    class Pickler(base):  # type: ignore[misc]
        def __init__(self, run: _Run) -> None:
            self._run = run
            super().__init__(run, 5, buffer_callback=run.stays_in_band)

        def persistent_id(self, value: object) -> object:
            return self._run.stand_in(value)

        def reducer_override(self, value: object) -> object:
            return self._run.reduce(value) or usual(self, value)

    return Pickler
