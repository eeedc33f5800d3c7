"""Checks a call's arguments, and lays its buffers out as the engine takes them."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from . import _options, _shim
from ._buffers import Array, DType, as_array, contiguous, for_engine, is_scalar, like, name_of
from ._errors import UsageError
from ._holds import Hold
from ._names import OPS, OPS_OF, Kind

# How hard NumPy tries to show that two strided arrays have no element in common.
_OVERLAP_WORK: Any = 10_000


class Write(NamedTuple):
    """Where the result of an unfinished call will go."""

    written: Array | None
    copies_back: bool


@dataclasses.dataclass(slots=True)
class Prepared:
    """A call on arrays that is ready for the engine."""

    kind: int
    arguments: tuple[object, ...]  # the caller's buffers
    given: tuple[Array, ...]  # views of those, of which source and target may be copies
    source: Array
    target: Array
    finish: Callable[[], Any]  # turns the target into the result
    written: Array | None = None  # the one of `given` that gets the result
    op: int = 0
    root: int = 0
    counts: Array | None = None

    @property
    def copies_back(self) -> bool:
        """Whether the result reaches the caller's buffer only when the call is finished."""
        return self.written is not None and self.written is not self.target

    def write(self) -> Write:
        """What later calls must know of this one."""
        return Write(self.written, self.copies_back)

    def check_after(self, unfinished: list[Write]) -> None:
        """Refuses to run after a call whose result a copy would miss or overwrite."""
        for array in self.given:
            check_use(array, unfinished, array is not self.source and array is not self.target)

    def hold(self, *, for_good: bool = False) -> Hold:
        """Keeps the caller's memory where it is."""
        return Hold(self.given, self.arguments, for_good=for_good)

    def submit(self, group: _shim.Group, call_id: int = 0) -> None:
        """Runs the call, or with an id, queues it."""
        dtype, layout = for_engine(self.source.dtype)
        numbers = call_id, self.kind, self.op, dtype, layout, self.root
        group._submit(*numbers, self.source, self.target, self.counts)


def check_use(array: Array, unfinished: list[Write], copied: bool) -> None:
    """Refuses an array that an unfinished call writes to, if either side works on a copy."""
    for earlier in unfinished:
        if (copied or earlier.copies_back) and np.may_share_memory(
            array, earlier.written, _OVERLAP_WORK
        ):
            raise UsageError(
                "an unfinished call writes to this buffer, and one of the two calls works on "
                "a copy, as for a strided array or a pickle: wait for that call's future first"
            )


def require_dtype(a: object, dtype: str) -> None:
    """Refuses any dtype but one."""
    if (found := name_of(as_array(a, "a").dtype)) != dtype:
        raise TypeError(f"this call takes {dtype}, not {found}; allreduce takes other dtypes")


def _op_code(op: object, array: Array) -> int:
    name, dtype = _options.text("op", op).strip().lower(), name_of(array.dtype)
    if name not in OPS:
        raise UsageError(f"unknown op {op!r}; the operators are {', '.join(OPS)}")
    if dtype not in OPS_OF:
        raise TypeError(f"cannot reduce {dtype}; the dtypes are {', '.join(OPS_OF)}")
    if name not in OPS_OF[dtype]:
        remedy = "convert to floats, or sum and divide"
        if dtype == "bool":
            remedy = "use max for any, and min for all"
        raise TypeError(f"cannot take the {name} of {dtype}: {remedy}")
    return OPS[name]


def _writable(value: object, name: str, array: Array) -> Array:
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
    return _writing_to(kind, (out, a), (destination, source))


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


def broadcast(a: object, root: object, rank: int, world_size: int) -> Prepared:
    """Prepares a broadcast."""
    root, array = _options.integer("root", root, 0, world_size - 1), as_array(a, "a")
    if root == rank:
        call = Prepared(Kind.BROADCAST, (a,), (array,), contiguous(array), np.empty(0), lambda: a)
    else:
        call = _writing_to(Kind.BROADCAST, (a,), (_writable(a, "a", array),))
    call.root = root
    return call


def barrier() -> Prepared:
    """Prepares a barrier."""
    return Prepared(Kind.BARRIER, (), (), np.empty(0), np.empty(0), lambda: None)


def allgather(a: object, out: object, world_size: int) -> Prepared:
    """Prepares an allgather."""
    source = as_array(a, "a")
    return _into(Kind.ALLGATHER, a, source, out, (world_size, *source.shape))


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
