"""Checks a call's arguments, and lays its buffers out as the engine takes them."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .. import _options
from .._buffers.arrays import Array, DType, as_array, contiguous, is_scalar, like, name_of
from .._errors import UsageError
from .._names import OPS, OPS_OF, Kind
from .call import Prepared

_OTHER_SPELLINGS = {"avg": "mean", "product": "prod"}


def require_dtype(a: object, dtype: str) -> None:
    """Refuses any dtype but one."""
    if (found := name_of(as_array(a, "a").dtype)) != dtype:
        raise TypeError(f"this call takes {dtype}, not {found}; allreduce takes other dtypes")


def op_name(op: object) -> str:
    """An operator's name, however it is spelled."""
    name = _options.text("op", op).strip().lower()
    if (name := _OTHER_SPELLINGS.get(name, name)) not in OPS:
        raise UsageError(f"unknown op {op!r}; the operators are {', '.join(OPS)}")
    return name


def _op_code(op: object, array: Array) -> int:
    name, dtype = op_name(op), name_of(array.dtype)
    if dtype not in OPS_OF:
        raise TypeError(f"cannot reduce {dtype}; the dtypes are {', '.join(OPS_OF)}")
    if name not in OPS_OF[dtype]:
        remedy = f"its operators are {', '.join(OPS_OF[dtype])}"
        if dtype == "bool":
            remedy = "use max for any, and min for all"
        elif name == "mean":
            remedy = "convert to floats, or sum and divide"
        raise TypeError(f"cannot take the {name} of {dtype}: {remedy}")
    return OPS[name]


def _writable(value: object, name: str, array: Array) -> Array:
    if name == "out" and (is_scalar(value) or not array.flags.writeable):
        raise UsageError("out is read-only")
    if not array.flags.writeable:
        raise UsageError(
            "cannot write to a read-only array in place (arrays that come through Ray are "
            "read-only): pass out= or a copy; a broadcast or a receive has no out="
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


def _writing_to(kind: int, arguments: tuple[object, ...], given: tuple[Array, ...]) -> Prepared:
    """Prepares a call that writes to the first of the caller's buffers, and reads the last."""
    result, destination = arguments[0], given[0]
    source = target = contiguous(
        destination.copy() if _has_gaps(destination.dtype) else destination
    )
    if len(given) > 1:
        source = contiguous(given[1].copy() if np.may_share_memory(given[1], target) else given[1])

    def finish() -> object:
        if target is not destination:
            destination[...] = target
        return like(result, target) if is_scalar(result) else result

    return Prepared(kind, arguments, given, source, target, finish, destination)


def reading(kind: int, a: object, result: Callable[[], Any] = lambda: None) -> Prepared:
    """Prepares a call that only reads `a` on this rank."""
    array = as_array(a, "a")
    return Prepared(kind, (a,), (array,), contiguous(array), np.empty(0), result)


def filling(kind: int, a: object, name: str) -> Prepared:
    """Prepares a call that overwrites a buffer."""
    return _writing_to(kind, (a,), (_writable(a, name, as_array(a, name)),))


def _into(kind: int, a: object, source: Array, out: object, shape: tuple[int, ...]) -> Prepared:
    """Prepares a call whose result goes to `out`, or if that is None, to a new array."""
    if out is None:
        readable = contiguous(source)
        target = np.empty(shape, readable.dtype)
        return Prepared(kind, (a,), (source,), readable, target, lambda: like(a, target), target)
    destination = _writable(out, "out", as_array(out, "out"))
    if (found := name_of(destination.dtype)) != name_of(source.dtype):
        raise TypeError(f"out is {found}, but the input is {name_of(source.dtype)}")
    if destination.shape != shape:
        raise UsageError(f"out has shape {destination.shape}, but the result has {shape}")
    # The view tells the two apart if they are one array, whose input is then a copy.
    return _writing_to(kind, (out, a), (destination, source.view() if out is a else source))


def allreduce(a: object, op: object, out: object) -> Prepared:
    """Prepares an allreduce."""
    source = as_array(a, "a")
    code = _op_code(op, source)
    if out is None or out is a:
        call = _writing_to(Kind.ALLREDUCE, (a,), (_writable(a, "a", source),))
    else:
        call = _into(Kind.ALLREDUCE, a, source, out, source.shape)
    call.op = code
    return call


def reduce(
    a: object, op: object, root: object, out: object, rank: int, world_size: int
) -> Prepared:
    """Prepares a reduce."""
    root = _options.integer("root", root, 0, world_size - 1)
    call = allreduce(a, op, out) if root == rank else reading(Kind.REDUCE, a)
    call.kind, call.op, call.root = Kind.REDUCE, _op_code(op, call.source), root
    return call


def broadcast(a: object, root: object, rank: int, world_size: int) -> Prepared:
    """Prepares a broadcast."""
    root = _options.integer("root", root, 0, world_size - 1)
    call = (
        reading(Kind.BROADCAST, a, lambda: a) if root == rank else filling(Kind.BROADCAST, a, "a")
    )
    call.root = root
    return call


def barrier() -> Prepared:
    """Prepares a barrier."""
    return Prepared(Kind.BARRIER, (), (), np.empty(0), np.empty(0), lambda: None)


def allgather(a: object, out: object, world_size: int) -> Prepared:
    """Prepares an allgather."""
    source = as_array(a, "a")
    return _into(Kind.ALLGATHER, a, source, out, (world_size, *source.shape))


def gather(a: object, root: object, out: object, rank: int, world_size: int) -> Prepared:
    """Prepares a gather."""
    root = _options.integer("root", root, 0, world_size - 1)
    call = allgather(a, out, world_size) if root == rank else reading(Kind.GATHER, a)
    call.kind, call.root = Kind.GATHER, root
    return call


def scatter(a: object, root: object, out: object, rank: int, world_size: int) -> Prepared:
    """Prepares a scatter."""
    root = _options.integer("root", root, 0, world_size - 1)
    call = filling(Kind.SCATTER, out, "out")
    if root == rank:
        if isinstance(a, list | tuple):
            raise TypeError(
                "a must be one array, with an entry for each rank: stack the list first"
            )
        source, shape = as_array(a, "a"), (world_size, *call.target.shape)
        if source.shape != shape:
            raise UsageError(
                f"a has shape {source.shape}, but {world_size} ranks with this out need {shape}"
            )
        call = _into(Kind.SCATTER, a, source, out, shape[1:])
    call.root = root
    return call


def alltoall(a: object, out: object, world_size: int) -> Prepared:
    """Prepares an all-to-all."""
    source = as_array(a, "a")
    if not source.ndim or len(source) % world_size:
        raise UsageError(
            f"a has shape {source.shape}, whose first axis cannot be cut into {world_size} equal "
            "parts: use alltoallv for uneven ones"
        )
    return _into(Kind.ALLTOALL, a, source, out, source.shape)


def chunk_length(size: int, rank: int, world_size: int) -> int:
    """The length of a rank's part, when the longer parts come first."""
    return (size + world_size - 1 - rank) // world_size


def reduce_scatter(
    a: object, op: object, counts: Iterable[int] | None, rank: int, world_size: int
) -> Prepared:
    """Prepares a reduce-scatter."""
    source = as_array(a, "a")
    code, size = _op_code(op, source), source.size
    lengths = chunks = [chunk_length(size, r, world_size) for r in range(world_size)]
    if counts is not None:
        lengths = [
            _options.integer("a count", c, 0, size) for c in _options.listed("counts", counts)
        ]
        if len(lengths) != world_size or sum(lengths) != size:
            raise UsageError(
                f"counts must have {world_size} entries that add up to {size}, "
                f"but has {len(lengths)} that add up to {sum(lengths)}"
            )
    call = _into(Kind.REDUCE_SCATTER, a, source, None, (lengths[rank],))
    call.op = code
    if lengths != chunks:
        call.counts = np.array(lengths, np.int64)
    return call
