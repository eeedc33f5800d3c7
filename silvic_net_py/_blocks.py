"""Gathers the bytes of any buffer."""

import numpy as np

from . import _prepare, _shim
from ._buffers import as_array
from ._holds import Hold
from ._member import Member
from ._names import Kind


def gather_buffer(group: Member, data: object) -> list[bytes]:
    """Each rank contributes its buffer's bytes, in the order of its logical elements."""
    if isinstance(data, int | float | str):
        raise TypeError(f"data must be bytes or another buffer, not {type(data).__name__}")
    array = as_array(data, "data")
    if array.dtype.hasobject:
        raise TypeError("data is an array of objects, which are only addresses: pickle them")
    _prepare.check_use(array, group._pending.unfinished(), not array.flags.c_contiguous)
    with Hold([array], [data]):
        return group._gather(Kind.ALLGATHER_BYTES, 0, [np.ascontiguousarray(array)], _shim.COPIES)
