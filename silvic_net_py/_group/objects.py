"""Turns objects into blocks and back, without copying the large arrays inside them.

A block is a pickle, unless the object has large arrays. Then it opens with a zero, the number of
its sections and their lengths. The sections follow, each aligned: the pickle, and then each of its
out-of-band buffers.
"""

import contextlib
import io
import pickle
import struct
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .. import _shim
from .._buffers.arrays import as_array, is_scalar
from .._buffers.holds import Hold
from .._errors import SilvicError, UsageError, summarize
from .member import Member
from .overlap import Unfinished

# A smaller buffer is copied into the pickle, so that it cannot keep a large result in memory.
_OUT_OF_BAND_FROM = 64 << 10
_ALIGNMENT = 64
_OPENING = struct.Struct("2Q")


class _LargeBuffers(list[pickle.PickleBuffer]):
    def stays_in_band(self, buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _OUT_OF_BAND_FROM:
            return True
        self.append(buffer)
        return False


class Pickled(NamedTuple):
    """An object as a block."""

    parts: list[Any]
    buffers: _LargeBuffers  # which are among the parts, and still the caller's memory


def send(group: Member, kind: int, root: int, obj: object, wanted: int) -> list[Any]:
    """Makes a collective in which this rank has one object for all, and returns the blocks."""
    pickled = _dump_or_abort(group, obj)
    if not pickled.buffers:
        return group._gather(kind, root, pickled.parts, wanted)
    with hold([pickled]):
        return group._gather(kind, root, pickled.parts, wanted)


def deal(group: Member, kind: int, root: int, objects: list[Any]) -> list[Any]:
    """Makes a collective in which each object is for one rank, and returns the blocks."""
    pickles = [_dump_or_abort(group, obj) for obj in objects]
    counts = np.array([sum(map(len, pickled.parts)) for pickled in pickles], np.int64)
    parts = [part for pickled in pickles for part in pickled.parts]
    with hold(pickles):
        return group._gather(kind, root, parts, _shim.VIEWS_IF_LARGE, counts.tobytes())


def hold(pickles: list[Pickled]) -> Hold:
    """Keeps the objects' large arrays where they are."""
    return Hold((memoryview(buffer) for pickled in pickles for buffer in pickled.buffers), ())


def load(group: Member, blocks: list[Any]) -> list[Any]:
    """Unpickles blocks."""
    try:
        return [pickle.loads(block) if block[0] else _load_sections(block) for block in blocks]
    except MemoryError:
        blocks.clear()
        group._abort_for_memory()


def _load_sections(block: Any) -> Any:
    view, (_, count) = memoryview(block), _OPENING.unpack_from(block)
    sections, end = [], _OPENING.size + 8 * count
    for length in struct.unpack_from(f"{count}Q", block, _OPENING.size):
        start = end + -end % _ALIGNMENT
        sections.append(view[start : (end := start + length)])
    buffers = map(bytearray, sections[1:]) if view.readonly else sections[1:]
    return pickle.loads(sections[0], buffers=buffers)


def dump(group: Member, obj: object) -> Pickled:
    """Pickles an object, unless it holds memory that an unfinished call writes to."""
    pickled, refusal = _dump(group, obj)
    if refusal:
        raise refusal
    return pickled


def _dump_or_abort(group: Member, obj: object) -> Pickled:
    """The same for a collective. If pickle fails, the other ranks may be waiting already."""
    try:
        pickled, refusal = _dump(group, obj)
    except MemoryError:
        group._abort_for_memory()
    except Exception as error:
        group.abort(f"it could not pickle its object: {summarize(error)}")
        with contextlib.suppress(SilvicError):  # the caller needs the pickler's own error
            group._count_refusal(error)
        raise
    if refusal:
        group._count_refusal(refusal)
        raise refusal
    return pickled


def _dump(group: Member, obj: object) -> tuple[Pickled, UsageError | None]:
    unfinished = group._unfinished()
    check = _OverlapCheck(unfinished) if unfinished else None
    stream, buffers = _pickle(obj, check.visiting if check else _as_it_is)
    parts = _lay_out([stream, *(buffer.raw() for buffer in buffers)]) if buffers else [stream]
    return Pickled(parts, buffers), check.refusal if check else None


def _as_it_is(pickler: type) -> type:
    return pickler


def _pickle(obj: object, adapt: Callable[[type], type]) -> tuple[bytes, _LargeBuffers]:
    try:
        pickled = _pickle_with(adapt(pickle.Pickler), obj)
    except (pickle.PicklingError, AttributeError):
        # An actor cannot import the classes of a driver's script. Ray sends them by value.
        if not (ray := _running_ray()):
            raise
    else:
        # Plain pickle drops the owner of an ObjectRef, which nobody could then get.
        if b"ObjectRef" not in pickled[0] or not (ray := _running_ray()):
            return pickled
    return _pickle_with(adapt(ray.cloudpickle.CloudPickler), obj)


def _running_ray() -> Any:
    return ray if (ray := sys.modules.get("ray")) and ray.is_initialized() else None


def _lay_out(sections: list[Any]) -> list[Any]:
    header = struct.pack(f"{len(sections) + 2}Q", 0, len(sections), *map(len, sections))
    parts, end = [header], len(header)
    for section in sections:
        parts += [bytes(-end % _ALIGNMENT), section]
        end += -end % _ALIGNMENT + len(section)
    return parts


def _pickle_with(pickler: type, obj: object) -> tuple[bytes, _LargeBuffers]:
    buffers = _LargeBuffers()
    if pickler is pickle.Pickler:  # the quickest way, for a small object
        return pickle.dumps(obj, -1, buffer_callback=buffers.stays_in_band), buffers
    file = io.BytesIO()
    pickler(file, pickle.HIGHEST_PROTOCOL, buffer_callback=buffers.stays_in_band).dump(obj)
    return file.getvalue(), buffers


class _OverlapCheck:
    """Looks inside an object for memory that an unfinished async call writes to."""

    def __init__(self, unfinished: Unfinished) -> None:
        self._unfinished = unfinished
        self.refusal: UsageError | None = None

    def visiting(self, pickler: type) -> type:
        """A pickler that offers this check every object that it meets."""
        return type("Visitor", (pickler,), {"persistent_id": staticmethod(self)})

    def __call__(self, value: object) -> None:
        if is_scalar(value):
            return
        try:
            array = np.asarray(value) if isinstance(value, np.ndarray) else as_array(value, "")
        except (TypeError, ValueError):  # it is no buffer
            return
        try:
            self._unfinished.check_read(array, at_once=True)
        except UsageError as refusal:
            self.refusal = refusal
