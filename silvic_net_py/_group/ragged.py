"""Collectives on buffers of any lengths."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .. import _options, _shim
from .._buffers.arrays import as_array, contiguous, for_engine, like, name_of
from .._buffers.holds import Hold
from .._errors import UsageError
from .._names import Kind
from .member import Member


def gather_buffer(group: Member, data: object) -> list[bytes]:
    """Each rank contributes its buffer's bytes, in the order of its logical elements."""
    if isinstance(data, int | float | str):
        raise TypeError(f"data must be bytes or another buffer, not {type(data).__name__}")
    array = as_array(data, "data")
    if array.dtype.hasobject:
        raise TypeError("data is an array of objects, which are only addresses: pickle them")
    if unfinished := group._unfinished():
        unfinished.check_read(array, at_once=not array.flags.c_contiguous)
    with Hold([array], [data]):
        return group._gather(Kind.ALLGATHER_BYTES, 0, [np.ascontiguousarray(array)], _shim.COPIES)


def one_for_each_rank(name: str, values: object, world_size: int) -> list[Any]:
    """Checks a list that is indexed by rank."""
    if isinstance(values, Mapping | set | frozenset | str | bytes):
        raise TypeError(f"{name} must be a list in rank order, not {type(values).__name__}")
    if len(listed := _options.listed(name, values)) != world_size:
        raise UsageError(
            f"{name} must have an entry for each of the {world_size} ranks, not {len(listed)}"
        )
    return listed


def alltoallv(group: Member, blocks: object) -> list[Any]:
    """Sends each rank its array, and returns those that came."""
    given = one_for_each_rank("blocks", blocks, group._world_size)
    arrays = [as_array(block, f"blocks[{rank}]") for rank, block in enumerate(given)]
    unfinished, parts, first = group._unfinished(), [], arrays[0]
    for rank, array in enumerate(arrays):
        if not array.ndim:
            raise UsageError(f"blocks[{rank}] is one number, but must be an array of any length")
        if (found := name_of(array.dtype)) != name_of(first.dtype):
            raise TypeError(f"blocks[{rank}] is {found}, but blocks[0] is {name_of(first.dtype)}")
        if array.shape[1:] != first.shape[1:]:
            raise UsageError(
                f"blocks[{rank}] has shape {array.shape} and blocks[0] {first.shape}: "
                "only the first axis may differ"
            )
        parts.append(contiguous(array))
        if unfinished:
            unfinished.check_read(array, at_once=parts[-1] is not array)
    dtype, row = parts[0].dtype, first.shape[1:]
    numbers = for_engine(dtype)
    if not (row_bytes := math.prod(row) * dtype.itemsize):  # a byte stands in for each empty row
        row_bytes, parts = 1, [np.zeros(len(part), np.uint8) for part in parts]
    counts, shape = (
        np.array(n, np.int64).tobytes() for n in ([part.nbytes for part in parts], row)
    )
    with Hold(arrays, given):
        received = group._gather(Kind.ALLTOALLV, 0, parts, _shim.WRITABLE, counts, *numbers, shape)
    return [
        like(given[0], np.ndarray((len(block) // row_bytes, *row), dtype, block))
        for block in received
    ]
