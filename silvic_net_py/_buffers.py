"""Sees whatever a caller passes as a NumPy array of a known type, or says why it cannot."""

import contextlib
import functools
import sys
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import UsageError

Array = NDArray[Any]
DType = np.dtype[Any]

# The struct module's character for each dtype that can be reduced; "E" is the bridge's own.
FORMATS = {
    "float16": "e", "bfloat16": "E", "float32": "f", "float64": "d", "bool": "?",
    "int8": "b", "int16": "h", "int32": "i", "int64": "q",
    "uint8": "B", "uint16": "H", "uint32": "I", "uint64": "Q",
}  # fmt: skip
_OPAQUE = 256  # a format from here on is that of bytes, plus a checksum of their dtype
_TORCH_ONLY = "torch."  # opens the field name of a dtype that stands in for one that NumPy lacks


def is_scalar(value: object) -> bool:
    """Whether a value is a Python or NumPy number, which cannot be written to."""
    return isinstance(value, int | float | complex | np.generic)


def _is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _tensor_as_array(tensor: Any, name: str) -> Array:
    if tensor.device.type != "cpu":
        raise TypeError(
            f"{name} is on {tensor.device}, and silvic-net takes CPU tensors: use .cpu()"
        )
    torch, tensor = sys.modules["torch"], tensor.detach()
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_conj() or tensor.is_neg():
        raise TypeError(f"{name} is a sparse, quantized or lazy tensor: make it a plain dense one")
    try:
        return _view(tensor)
    except TypeError:
        size = tensor.element_size()
        bits = _view(tensor.view(getattr(torch, f"int{8 * size}")))
        return bits.view([(str(tensor.dtype), f"i{size}")])


def _view(tensor: Any) -> Array:
    # .numpy() leaves a tensor unable to grow, for good. Older NumPy's DLPack views are read-only.
    with contextlib.suppress(BufferError, RuntimeError):
        if (array := np.from_dlpack(tensor)).flags.writeable:
            return array
    return np.asarray(tensor.numpy())


def pin(*values: Any) -> None:
    """Has torch refuse, for good, to move these tensors' memory while the engine may be in it."""
    for tensor in filter(_is_tensor, values):
        torch = sys.modules["torch"]
        torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).numpy()


def as_array(value: object, name: str) -> Array:
    """A view of a caller's buffer, never a copy; or a new array that holds a scalar."""
    if type(value) is np.ndarray:
        return value
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array, whose mask would be ignored: fill it first")
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise UsageError(f"{name} is {value}, which does not fit int64")
    if is_scalar(value):
        return np.array(value)
    if _is_tensor(value):
        return _tensor_as_array(value, name)
    try:
        return np.asarray(memoryview(value))  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(
            f"{name} must be a NumPy array, a tensor or another buffer, not {type(value).__name__}"
        ) from None


def like(original: Any, array: Array) -> Any:
    """A new result in the caller's own kind: a tensor for a tensor, and a scalar for a scalar."""
    if _is_tensor(original):
        plain = array[array.dtype.names[0]] if array.dtype.names else array
        return sys.modules["torch"].from_numpy(plain).view(original.dtype)
    if array.ndim or not is_scalar(original):
        return array
    return array[()] if isinstance(original, np.generic) else array.item()


@functools.lru_cache(256)
def name_of(dtype: DType) -> str:
    """A dtype's name, which is the same whatever its byte order or library."""
    if dtype.names and dtype.names[0].startswith(_TORCH_ONLY):
        return dtype.names[0].removeprefix(_TORCH_ONLY)
    return dtype.name if dtype.name in FORMATS else str(dtype.newbyteorder("="))


def format_of(dtype: DType) -> int:
    """How the engine knows a dtype."""
    if dtype.hasobject or not dtype.itemsize:
        raise TypeError(f"cannot send dtype {dtype}, which has no fixed size: use allgather_object")
    name = name_of(dtype)
    return ord(FORMATS[name]) if name in FORMATS else _OPAQUE + zlib.crc32(name.encode())


def contiguous(array: Array) -> Array:
    """The array itself if the engine can read it, or else a copy that it can."""
    if array.flags.c_contiguous and array.dtype.isnative:
        return array
    return array.astype(array.dtype.newbyteorder("="), order="C")


def exported(array: Array) -> Array:
    """A view that the buffer protocol can describe, whatever the dtype."""
    return array if array.dtype.char in "?bBhHiIlLqQefd" else array.view(f"V{array.itemsize}")


def raw_bytes(data: object) -> Array:
    """A buffer's bytes, in the order of its logical elements."""
    if isinstance(data, int | float | str):
        raise TypeError(f"data must be bytes or another buffer, not {type(data).__name__}")
    array = as_array(data, "data")
    if array.dtype.hasobject:
        raise TypeError("data is an array of objects, which are only addresses: pickle them")
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
