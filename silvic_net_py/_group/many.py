"""Prepares an allreduce or a broadcast of one array, or of a dict, list or tuple of them."""

import hashlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .. import _options, _shim
from .._buffers.arrays import Array, as_array, for_engine, is_scalar, name_of
from .._errors import MismatchError, UsageError
from .._names import OPS, Kind
from . import prepare
from .call import Combined, Prepared, Ready, overlap

_CONTAINERS = (Mapping, list, tuple)


def allreduce(a: object, op: object, out: object) -> Ready:
    """Prepares an allreduce."""
    if not isinstance(a, _CONTAINERS):
        return prepare.allreduce(a, op, out)
    code = OPS[prepare.op_name(op)]
    members = _prepare_each(a, lambda member: prepare.allreduce(member, op, None))
    if out is not None and out is not a:
        raise UsageError(f"a {type(a).__name__} of arrays is reduced in place, and takes no out=")
    return _combine(Kind.ALLREDUCE_MANY, a, members, op=code)


def broadcast(a: object, root: object, rank: int, world_size: int) -> Ready:
    """Prepares a broadcast."""
    if not isinstance(a, _CONTAINERS):
        return prepare.broadcast(a, root, rank, world_size)
    root = _options.integer("root", root, 0, world_size - 1)
    members = _prepare_each(a, lambda member: prepare.broadcast(member, root, rank, world_size))
    return _combine(Kind.BROADCAST_MANY, a, members, root=root)


def _prepare_each(a: Any, prepare_one: Callable[[object], Prepared]) -> dict[str, Prepared]:
    """Prepares the members, under names such as a['bias'], in an order that all ranks share."""
    members = {}
    for key, member in a.items() if isinstance(a, Mapping) else enumerate(a):
        name = f"a[{(key.item() if isinstance(key, np.generic) else key)!r}]"
        if is_scalar(member):
            raise TypeError(
                f"a is a {type(a).__name__}, so it must hold arrays or tensors, but {name} is a "
                f"plain {type(member).__name__}: put the numbers in a NumPy array"
            )
        if name in members:
            raise UsageError(f"two keys are both shown as {name}, so the ranks cannot match them")
        try:
            members[name] = prepare_one(member)
            for_engine(members[name].source.dtype)
        except (TypeError, UsageError) as error:
            raise type(error)(f"{name}: {error}") from None
        if (
            not isinstance(a, dict | list | tuple)
            and members[name].source.size
            and not overlap(members[name].given[0], as_array(a[key], name))
        ):
            raise TypeError(
                f"a {type(a).__name__} hands out copies of its arrays, "
                "which would take the result: pass dict(a)"
            )
    return dict(sorted(members.items()))


def _bounds(array: Array) -> tuple[int, int]:
    first = array.__array_interface__["data"][0]
    spans = [(length - 1) * step for length, step in zip(array.shape, array.strides, strict=True)]
    below, above = sum(s for s in spans if s < 0), sum(s for s in spans if s > 0)
    return first + below, first + above + array.itemsize


def _find_ties(members: dict[str, Prepared]) -> dict[str, str]:
    """Maps each member that is an earlier one again, as tied weights are, to that one."""
    arrays = {name: member.given[0] for name, member in members.items() if member.given[0].size}
    ties: dict[str, str] = {}
    open_ends: list[tuple[int, str]] = []
    for (start, end), name in sorted((_bounds(array), name) for name, array in arrays.items()):
        open_ends = [(other_end, other) for other_end, other in open_ends if other_end > start]
        for _, other in open_ends:
            if arrays[name].__array_interface__ == arrays[other].__array_interface__:
                ties[name] = other
                break
            if overlap(arrays[name], arrays[other]):
                raise UsageError(f"{other} and {name} overlap, so one would overwrite the other")
        else:
            open_ends.append((end, name))
    return ties


def _combine(
    kind: int,
    a: object,
    members: dict[str, Prepared],
    op: int = 0,
    root: int = 0,
) -> Combined:
    ties = _find_ties(members)
    described = [
        (name, m.source.shape, name_of(m.source.dtype), ties.get(name))
        for name, m in members.items()
    ]
    layout = int.from_bytes(hashlib.blake2b(repr(described).encode(), digest_size=7).digest())
    parts = [member for name, member in members.items() if name not in ties]
    arrays = [part.source for part in parts]  # which is the target too, where there is one
    dtypes = bytes(for_engine(array.dtype)[0] for array in arrays)

    def submit(group: _shim.Group, call_id: int) -> None:
        try:
            group._submit_many(call_id, kind, op, layout, root, arrays, dtypes)
        except MismatchError as error:
            error.add_note(f"This rank's keys, shapes, dtypes and ties: {described}")
            raise

    return Combined(parts, submit, lambda _: a)
