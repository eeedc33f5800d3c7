"""Checks a call's arguments, and lays its buffers out as the engine takes them.

The shim deals with plain contiguous buffers by itself. All other calls come through here.
"""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from . import _options
from ._buffers import (
    FORMATS,
    Array,
    DType,
    as_array,
    contiguous,
    format_of,
    is_scalar,
    like,
    name_of,
)
from ._errors import UsageError

# As engine.Op numbers them.
OPS = {"sum": 1, "max": 2, "min": 3, "prod": 4, "mean": 5}
# How hard NumPy tries to show that two strided arrays have no element in common.
_OVERLAP_WORK: Any = 10_000


@dataclasses.dataclass
class Staged:
    """A call's buffers, and what turns its target into the result."""

    given: tuple[Array, ...]  # the caller's, of which source and target may be copies
    source: Array
    target: Array
    finish: Callable[[], Any]
    written: Array | None = None  # the one of `given` that gets the result
    op: int = 0
    root: int = 0
    counts: Array | None = None

    def __post_init__(self) -> None:
        self.format = format_of(self.source.dtype)
        self.copied = [a for a in self.given if a is not self.source and a is not self.target]
        self.copies_back = self.written is not None and self.written is not self.target

    def follow(self, earlier: "Staged") -> None:
        """Refuses to run after an unfinished call whose result a copy would miss or overwrite."""
        for array in self.given if earlier.copies_back else self.copied:
            if np.may_share_memory(array, earlier.written, _OVERLAP_WORK):
                raise UsageError(
                    "an unfinished async call writes to this buffer, and one of the two calls "
                    "works on a copy, as for a strided array: wait for that call's future first"
                )


def insist(a: object, dtype: str) -> None:
    """Refuses any dtype but one."""
    if (found := name_of(as_array(a, "a").dtype)) != dtype:
        raise TypeError(f"this call takes {dtype}, not {found}; allreduce takes other dtypes")


def _op_code(op: object, array: Array) -> int:
    name, dtype = _options.text("op", op).lower(), name_of(array.dtype)
    if name not in OPS:
        raise UsageError(f"unknown op {op!r}; the operators are {', '.join(OPS)}")
    if dtype not in FORMATS:
        raise TypeError(f"cannot reduce {dtype}; the dtypes are {', '.join(FORMATS)}")
    if dtype == "bool" and name not in ("max", "min"):
        raise TypeError(f"cannot take the {name} of bool: use max for any, and min for all")
    if name == "mean" and "float" not in dtype:
        raise TypeError(f"cannot take the mean of {dtype}: convert to floats, or sum and divide")
    return OPS[name]


def _writable(value: object, name: str) -> Array:
    array = as_array(value, name)
    if name == "out" and (is_scalar(value) or not array.flags.writeable):
        raise UsageError("out is read-only")
    if not array.flags.writeable:
        raise UsageError(
            "cannot write to a read-only array in place (arrays that come through Ray are "
            "read-only): pass out= or a copy; only allreduce and allreduce_async have out="
        )
    if not array.flags.c_contiguous and any(
        stride == 0 and length > 1
        for stride, length in zip(array.strides, array.shape, strict=True)
    ):
        raise UsageError(f"{name} is expanded, so its elements share memory: pass a copy")
    return array


def _has_gaps(dtype: DType) -> bool:
    """Whether a record has bytes outside its fields. In a view, those belong to other fields."""
    return bool(dtype.names) and dtype.itemsize > sum(dtype[n].itemsize for n in dtype.names or ())


def _writing_to(result: object, destination: Array, source: Array | None = None) -> Staged:
    """Stages a call that writes to a caller's buffer: in place, unless it has a source."""
    given = (destination,) if source is None else (destination, source)
    target = contiguous(destination.copy() if _has_gaps(destination.dtype) else destination)
    if source is not None:
        source = contiguous(source.copy() if np.may_share_memory(source, target) else source)

    def finish() -> object:
        if target is not destination:
            destination[...] = target
        return like(result, target) if is_scalar(result) else result

    return Staged(given, target if source is None else source, target, finish, destination)


def _writing_to_out(out: object, source: Array, shape: tuple[int, ...]) -> Staged:
    destination = _writable(out, "out")
    if (found := name_of(destination.dtype)) != name_of(source.dtype):
        raise TypeError(f"out is {found}, but the input is {name_of(source.dtype)}")
    if destination.shape != shape:
        raise UsageError(f"out has shape {destination.shape}, but the result has {shape}")
    return _writing_to(out, destination, source)


def _creating(a: object, source: Array, shape: tuple[int, ...]) -> Staged:
    readable = contiguous(source)
    target = np.empty(shape, readable.dtype)
    return Staged((source,), readable, target, lambda: like(a, target))


def allreduce(a: object, op: object, out: object) -> Staged:
    """Stages an allreduce."""
    source = as_array(a, "a")
    code = _op_code(op, source)
    if out is None or out is a:
        staged = _writing_to(a, _writable(a, "a"))
    else:
        staged = _writing_to_out(out, source, source.shape)
    staged.op = code
    return staged


def broadcast(a: object, root: object, rank: int, world_size: int) -> Staged:
    """Stages a broadcast."""
    root = _options.integer("root", root, 0, world_size - 1)
    if root == rank:
        source = as_array(a, "a")
        staged = Staged((source,), contiguous(source), np.empty(0), lambda: a)
    else:
        staged = _writing_to(a, _writable(a, "a"))
    staged.root = root
    return staged


def allgather(a: object, out: object, world_size: int) -> Staged:
    """Stages an allgather."""
    source = as_array(a, "a")
    shape = (world_size, *source.shape)
    return _creating(a, source, shape) if out is None else _writing_to_out(out, source, shape)


def reduce_scatter(
    a: object, op: object, counts: Iterable[int] | None, rank: int, world_size: int
) -> Staged:
    """Stages a reduce-scatter."""
    source = as_array(a, "a")
    code, size = _op_code(op, source), source.size
    lengths = chunks = [(size + world_size - 1 - r) // world_size for r in range(world_size)]
    if counts is not None:
        lengths = [
            _options.integer("a count", c, 0, size) for c in _options.listed("counts", counts)
        ]
        if len(lengths) != world_size or sum(lengths) != size:
            raise UsageError(
                f"counts must have {world_size} entries that add up to {size}, "
                f"but has {len(lengths)} that add up to {sum(lengths)}"
            )
    staged = _creating(a, source, (lengths[rank],))
    staged.op = code
    if lengths != chunks:
        staged.counts = np.array(lengths, np.int64)
    return staged
