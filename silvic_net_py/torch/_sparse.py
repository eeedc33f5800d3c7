"""The sum of sparse tensors, for which every rank gets all ranks' entries."""

import functools
from typing import Any

import torch

from .._buffers import Array, tensors

Entries = tuple[Array, Array, tuple[int, ...]]  # indices, values and the whole tensor's shape


def entries(tensor: Any) -> Entries:
    """A copy of a sparse tensor's entries."""
    own = tensor.detach().coalesce()
    indices, values = (tensors.as_array(t, "a tensor") for t in (own.indices(), own.values()))
    return indices.copy(), values.copy(), tuple(own.shape)


def add_up(tensor: Any, parts: list[Entries]) -> None:
    """Adds the ranks' entries into a tensor, in rank order."""
    if len(shapes := {(shape, values.dtype) for _, values, shape in parts}) > 1:
        raise ValueError(f"the ranks' sparse tensors differ in shape or dtype: {shapes}")
    addends = [
        torch.sparse_coo_tensor(
            torch.from_numpy(indices),
            tensors.from_array(values, tensor.dtype),
            shape,
            check_invariants=True,
            is_coalesced=True,
        )
        for indices, values, shape in parts
    ]
    with torch.inference_mode(tensor.is_inference()), torch.no_grad():
        tensor.copy_(functools.reduce(torch.add, addends).coalesce())
