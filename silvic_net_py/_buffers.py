"""Turns whatever a caller passes into contiguous memory of a known type, or says why it cannot.

The shim deals with plain contiguous buffers by itself. All others come through here.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import UsageError

Array = NDArray[Any]

# The struct module's character for each dtype that can be reduced.
_FORMATS = {"float32": "f", "float64": "d", "int32": "i", "int64": "q"}


def as_array(value: object, name: str) -> Array:
    """A view of a caller's buffer, never a copy."""
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array, whose mask would be ignored: fill it first")
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    try:
        return np.asarray(memoryview(value))  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(
            f"{name} must be a NumPy array or another buffer, not {type(value).__name__}"
        ) from None


def reducible_format(dtype: np.dtype[Any]) -> int:
    """How the engine knows a dtype that is to be reduced."""
    if dtype.name not in _FORMATS:
        raise TypeError(f"cannot reduce {dtype}; the dtypes are {', '.join(_FORMATS)}")
    return ord(_FORMATS[dtype.name])


def contiguous(array: Array) -> Array:
    """The array itself if the engine can read it, or else a copy that it can."""
    if array.flags.c_contiguous and array.dtype.isnative:
        return array
    return array.astype(array.dtype.newbyteorder("="), order="C")


def raw_bytes(data: object) -> Array:
    """A buffer's bytes, in the order of its logical elements."""
    array = as_array(data, "data")
    if array.dtype.hasobject:
        raise TypeError("data is an array of objects, which are only addresses: pickle them")
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def writable(value: object, name: str) -> Array:
    """A view of a buffer that a call will write to."""
    array = as_array(value, name)
    if not array.flags.writeable:
        raise UsageError(
            "out is read-only"
            if name == "out"
            else "cannot write to a read-only array in place (arrays that come through Ray are "
            "read-only): pass out= or a copy"
        )
    return array


@dataclasses.dataclass
class Staged:
    """A call's buffers as the engine takes them, and what turns its target into the result."""

    format: int
    source: Array
    target: Array
    finish: Callable[[], Any]


def stage_reduction(a: object, out: object) -> Staged:
    """Prepares an allreduce."""
    source = as_array(a, "a")
    code = reducible_format(source.dtype)
    result = a if out is None else out
    destination = writable(result, "a" if out is None else "out")
    if destination.dtype.name != source.dtype.name:
        raise TypeError(f"out is {destination.dtype}, but the input is {source.dtype}")
    if destination.shape != source.shape:
        raise UsageError(f"out has shape {destination.shape}, but the input {source.shape}")
    target = contiguous(destination)
    if result is a:
        source = target
    else:
        source = contiguous(source.copy() if np.may_share_memory(source, target) else source)

    def finish() -> object:
        if target is not destination:
            destination[...] = target
        return result

    return Staged(code, source, target, finish)
