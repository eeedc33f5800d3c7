"""Sees torch tensors as NumPy arrays, without ever importing torch."""

import contextlib
import sys
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from .._errors import UsageError

TORCH_ONLY = "torch."  # opens the field name of a dtype that stands in for one that NumPy lacks

_REMEDIES = {
    "DTensor": "pass its to_local()",
    "MaskedTensor": "pass its get_data() or to_tensor(value)",
    "AsyncCollectiveTensor": "pass what its wait() returns",
}
# The methods through which Python code moves a storage's memory.
_MOVERS = ("_share_fd_cpu_", "_share_filename_cpu_", "resize_")


def is_tensor(value: object) -> bool:
    """Whether a value is a torch tensor."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _check_memory(tensor: Any, name: str) -> None:
    """Refuses a tensor whose data pointer does not lead to its values."""
    torch, kind = sys.modules["torch"], type(tensor).__name__
    if tensor.device.type != "cpu":
        raise TypeError(
            f"{name} is on {tensor.device}, and silvic-net takes CPU tensors: use .cpu()"
        )
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        remedy = _REMEDIES.get(kind, "pass the plain tensor that holds its values")
        raise TypeError(f"{name} is a {kind}, which keeps its values elsewhere: {remedy}")
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor) or torch._is_functional_tensor(
        tensor
    ):
        raise TypeError(f"{name} belongs to a transform such as vmap or grad: call outside it")
    if isinstance(tensor, torch.nn.parameter.UninitializedTensorMixin):
        raise TypeError(f"{name} has no values yet: run its lazy module once first")
    if (
        tensor.layout != torch.strided
        or tensor.is_nested
        or tensor.is_quantized
        or tensor.is_conj()
        or tensor.is_neg()
        or tensor._is_zerotensor()
    ):
        raise TypeError(
            f"{name} is a sparse, nested, quantized or lazy tensor: make it a plain dense one"
        )
    if count := tensor.numel():
        if not tensor.is_contiguous():
            count = 1 + sum((n - 1) * s for n, s in zip(tensor.shape, tensor.stride(), strict=True))
        needed = (tensor.storage_offset() + count) * tensor.element_size()
        if (held := tensor.untyped_storage().nbytes()) < needed or not tensor.data_ptr():
            raise TypeError(
                f"{name} needs {needed} bytes, but its storage was freed or shrunk to {held}: "
                "resize the storage and fill it first"
            )


def as_array(tensor: Any, name: str) -> NDArray[Any]:
    """A view of a tensor's values."""
    _check_memory(tensor, name)
    tensor = tensor.detach()
    try:
        return _view(tensor)
    except TypeError:
        size = tensor.element_size()
        bits = _view(tensor.view(getattr(sys.modules["torch"], f"int{8 * size}")))
        return bits.view([(str(tensor.dtype), f"i{size}")])


def _view(tensor: Any) -> NDArray[Any]:
    # .numpy() leaves a tensor unable to grow, for good. Older NumPy's DLPack views are read-only.
    with contextlib.suppress(BufferError, RuntimeError):
        if (array := np.from_dlpack(tensor)).flags.writeable:
            return array
    return np.asarray(tensor.numpy())


def from_array(array: NDArray[Any], dtype: Any) -> Any:
    """The reverse of `as_array`."""
    plain = array[array.dtype.names[0]] if array.dtype.names else array
    return sys.modules["torch"].from_numpy(plain).view(dtype)


def reduced(value: Any) -> tuple[Any, ...] | None:
    """How to pickle a plain tensor as a view of its memory. torch's own way copies it twice."""
    torch = sys.modules["torch"]
    kind = type(value)
    if kind not in (torch.Tensor, torch.nn.Parameter) or vars(value) or value.grad_fn:
        return None
    try:
        array = as_array(value, "")
    except TypeError:
        return None
    if not array.flags.c_contiguous:
        return None
    return _rebuilt, (array, value.dtype, kind, value.requires_grad)


def _rebuilt(array: NDArray[Any], dtype: Any, kind: Any, requires_grad: bool) -> Any:
    tensor = from_array(array, dtype).clone()  # torch cannot resize memory that is not its own
    if kind is type(tensor):
        return tensor.requires_grad_(requires_grad)
    return kind(tensor, requires_grad)


def _refuse_to_move(*_: object, **__: object) -> NoReturn:
    raise UsageError(
        "cannot share or resize a tensor's memory while a collective is using it: wait for the call"
    )


def hold(tensor: Any, holder: object, *, for_good: bool) -> Any:
    """Has a tensor's storage refuse to move until `release`, and returns it.

    Only `for_good` stops the tensor's own `resize_`, since torch has no way to undo that.
    """
    storage = tensor.untyped_storage()
    if for_good:
        torch = sys.modules["torch"]
        torch.empty(0, dtype=torch.uint8).set_(storage).numpy()
    vars(storage).setdefault("_silvic_holders", set()).add(id(holder))
    if not storage.is_shared():
        vars(storage).update(dict.fromkeys(_MOVERS, _refuse_to_move))
    return storage


def release(storage: Any, holder: object) -> None:
    """Undoes `hold`."""
    attributes = vars(storage)
    holders = attributes.get("_silvic_holders", set())
    holders.discard(id(holder))
    if not holders:
        for name in (*_MOVERS, "_silvic_holders"):
            attributes.pop(name, None)
