"""Sees whatever a caller passes as a NumPy array of a known type, or says why it cannot."""

import functools
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import UsageError
from .._names import DTYPES, OPS_OF
from .._options import shown
from . import tensors

Array = NDArray[Any]
DType = np.dtype[Any]


def is_scalar(value: object) -> bool:
    """Whether a value is a Python or NumPy number, which cannot be written to."""
    return isinstance(value, int | float | complex | np.generic)


def as_array(value: object, name: str) -> Array:
    """A view of a caller's buffer, never a copy; or a new array that holds a scalar."""
    if type(value) is np.ndarray:
        return value
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array, whose mask would be ignored: fill it first")
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise UsageError(f"{name} is {shown(value)}, which does not fit int64")
    if is_scalar(value):
        return np.array(value)
    if tensors.is_tensor(value):
        return tensors.as_array(value, name)
    try:
        return np.asarray(memoryview(value))  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(
            f"{name} must be a NumPy array, a tensor or another buffer, not {type(value).__name__}"
        ) from None


def like(original: Any, array: Array) -> Any:
    """A new result in the caller's own kind: a tensor for a tensor, and a scalar for a scalar."""
    if tensors.is_tensor(original):
        return tensors.from_array(array, original.dtype)
    if array.ndim or not is_scalar(original):
        return array
    return array[()] if isinstance(original, np.generic) else array.item()


@functools.lru_cache(256)
def name_of(dtype: DType) -> str:
    """A dtype's name, which is the same whatever its byte order or library."""
    if dtype.names and dtype.names[0].startswith(tensors.TORCH_ONLY):
        return dtype.names[0].removeprefix(tensors.TORCH_ONLY)
    return dtype.name if dtype.name in OPS_OF else str(dtype.newbyteorder("="))


@functools.lru_cache(256)
def for_engine(dtype: DType) -> tuple[int, int]:
    """A dtype's number, and a checksum of its name if the engine knows it only as bytes."""
    if dtype.hasobject or not dtype.itemsize:
        raise TypeError(f"cannot send dtype {dtype}, which has no fixed size: use allgather_object")
    if (name := name_of(dtype)) in OPS_OF:
        return DTYPES[name], 0
    return DTYPES["bytes"], 1 + zlib.crc32(name.encode())


def contiguous(array: Array) -> Array:
    """The array itself if the engine can read it, or else a copy that it can."""
    if array.flags.c_contiguous and array.dtype.isnative:
        return array
    return array.astype(array.dtype.newbyteorder("="), order="C")
