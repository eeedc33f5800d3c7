"""Turns objects into blocks and back, without copying the large arrays inside them.

A block opens with the number of its sections and their lengths. The sections follow, each aligned:
the pickle, and then each of its out-of-band buffers.
"""

import contextlib
import io
import pickle
import struct
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from . import _prepare
from ._buffers import as_array, is_scalar
from ._errors import SilvicError, summarize
from ._gather import Block
from ._member import Member

# A smaller buffer is copied into the pickle, so that it cannot keep a large result in memory.
_OUT_OF_BAND_FROM = 64 << 10
_ALIGNMENT = 64
_COUNT = struct.Struct("Q")


def dump(group: Member, obj: object) -> Block:
    """Pickles an object. A failure aborts the group, since the other ranks may be waiting."""
    unfinished, refusals = group._pending.unfinished(), []

    def check_part(value: object) -> None:
        try:
            if not is_scalar(value):
                array = np.asarray(value) if isinstance(value, np.ndarray) else as_array(value, "")
                _prepare.check_use(array, unfinished, copied=True)
        except SilvicError as refusal:
            refusals.append(refusal)
        except (TypeError, ValueError):
            pass  # it is no buffer

    try:
        stream, buffers = _pickle(obj, check_part if unfinished else None)
    except MemoryError:
        raise
    except Exception as error:
        group.abort(f"it could not pickle its object: {summarize(error)}")
        with contextlib.suppress(SilvicError):  # the caller needs the pickler's own error
            group._on_error(error, "", counted=False)
        raise
    if refusals:
        raise refusals[0]
    sections = [stream, *(buffer.raw() for buffer in buffers)]
    header = struct.pack(f"{len(sections) + 1}Q", len(sections), *map(len, sections))
    parts, end = [header], len(header)
    for section in sections:
        parts += [bytes(-end % _ALIGNMENT), section]
        end += -end % _ALIGNMENT + len(section)
    owners = (memoryview(buffer).obj for buffer in buffers)
    return Block(parts, [owner for owner in owners if isinstance(owner, np.ndarray)])


def _pickle(obj: object, visit: Callable[[object], None] | None) -> tuple[Any, list[Any]]:
    try:
        return _pickle_with(pickle.Pickler, obj, visit)
    except (pickle.PicklingError, AttributeError):
        # The classes of a driver's script cannot be imported in an actor. Ray sends them by value.
        if (ray := sys.modules.get("ray")) and ray.is_initialized():
            return _pickle_with(ray.cloudpickle.CloudPickler, obj, visit)
        raise


def _pickle_with(
    pickler: Any, obj: object, visit: Callable[[object], None] | None
) -> tuple[Any, list[Any]]:
    file, buffers = io.BytesIO(), []

    def stays_in_band(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _OUT_OF_BAND_FROM:
            return True
        buffers.append(buffer)
        return False

    if visit:  # pickle offers every object that it meets to this hook
        pickler = type("Visitor", (pickler,), {"persistent_id": staticmethod(visit)})
    pickler(file, pickle.HIGHEST_PROTOCOL, buffer_callback=stays_in_band).dump(obj)
    return file.getvalue(), buffers


def load(block: memoryview, lasting: bool) -> Any:
    """Unpickles a block. Its large arrays are views of the block, if that lasts."""
    if not block:  # of a rank that is not the root
        return None
    (count,) = _COUNT.unpack_from(block)
    sections, end = [], _COUNT.size * (count + 1)
    for length in struct.unpack_from(f"{count}Q", block, _COUNT.size):
        start = end + -end % _ALIGNMENT
        sections.append(block[start : (end := start + length)])
    buffers = sections[1:] if lasting else map(bytearray, sections[1:])
    return pickle.loads(sections[0], buffers=buffers)
