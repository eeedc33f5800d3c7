"""Calls that gather blocks whose lengths only the peers know."""

import mmap
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from . import _native, _prepare
from ._buffers import Array, as_array
from ._holds import Hold
from ._member import Member

# A group keeps a buffer of this size for results, since new memory is slow at first touch. The
# engine maps memory for any larger result.
_BUFFER_SIZE = 4 << 20
_INDEX_ENTRY = struct.Struct("2Q")  # a block's offset and length


class Block(NamedTuple):
    """What one rank contributes."""

    parts: list[Any]  # contiguous buffers, sent one after another
    arrays: list[Array]  # the caller's, which those are views of
    arguments: tuple[object, ...] = ()


NOTHING = Block([], [])


def of_bytes(group: Member, data: object) -> Block:
    """A buffer's bytes, in the order of its logical elements."""
    if type(data) is bytes:
        return Block([data], [])
    if isinstance(data, int | float | str):
        raise TypeError(f"data must be bytes or another buffer, not {type(data).__name__}")
    array = as_array(data, "data")
    if array.dtype.hasobject:
        raise TypeError("data is an array of objects, which are only addresses: pickle them")
    _prepare.check_use(array, group._pending.unfinished(), not array.flags.c_contiguous)
    return Block([np.ascontiguousarray(array)], [array], (data,))


def copy(block: memoryview, _lasting: bool) -> bytes:
    """Reads a block as bytes."""
    return bytes(block)


def run(
    group: Member, kind: int, root: int, own: Block, read: Callable[[memoryview, bool], Any] | None
) -> list[Any]:
    """Gathers the blocks, and returns what `read(block, lasting)` makes of each.

    Only a lasting block may be referred to after `read` has returned.
    """
    _native.load()  # which refuses a forked child
    try:
        buffer = group._gather_buffers.pop()
    except IndexError:
        buffer = _new_buffer()
    hold = Hold(own.arrays, own.arguments) if own.arrays else None
    try:
        mapped = group._submit(0, kind, 0, 0, 0, root, None, buffer, None, own.parts)
    finally:
        if hold:
            hold.release()
    results = []
    if read:
        memory, lasting = (buffer, False) if mapped is None else (memoryview(mapped), True)
        index = memory[: _INDEX_ENTRY.size * group._world_size]
        for offset, length in _INDEX_ENTRY.iter_unpack(index):
            results.append(read(memory[offset : offset + length], lasting))
    group._gather_buffers.append(buffer)
    return results


def _new_buffer() -> memoryview:
    try:
        return memoryview(mmap.mmap(-1, _BUFFER_SIZE, flags=mmap.MAP_PRIVATE))
    except OSError as error:
        raise MemoryError from error
