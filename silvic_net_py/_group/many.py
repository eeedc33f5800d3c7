"""An allreduce or a broadcast of one array, or of nested dicts, lists and tuples of them."""

import contextlib
import hashlib
from collections.abc import Callable, Iterator, MutableMapping
from typing import Any

from .. import _options, _shim
from .._buffers.arrays import Array, as_array, for_engine, is_scalar, name_of
from .._buffers.containers import CONTAINERS, MAX_MEMBERS, Leaf, leaves
from .._errors import MismatchError, UsageError
from .._names import OPS, Kind
from . import prepare
from .call import Combined, Prepared, Ready
from .overlap import overlap


def run_if_plain(group: _shim.Group, kind: int, a: Any, op: int, root: int, writes: bool) -> bool:
    """Makes a blocking call in C, if the members are plain arrays. Tells whether it did."""

    def run(layout: int, arrays: tuple[Any, ...]) -> bool:
        with _describing(a):
            return group._run_plain_many(kind, op, layout, root, arrays, writes)

    if isinstance(a, list | tuple) and len(a) <= MAX_MEMBERS and run(0, tuple(a)):
        return True
    found = leaves(a)
    return all(isinstance(leaf.parent, dict | list | tuple) for leaf in found) and run(
        _structure(a, found), tuple(leaf.value for leaf in found)
    )


def allreduce(a: object, op: object, out: object) -> Ready:
    """Prepares an allreduce."""
    if not isinstance(a, CONTAINERS):
        return prepare.allreduce(a, op, out)
    code = OPS[prepare.op_name(op)]
    call = _combine(Kind.ALLREDUCE_MANY, a, lambda each: prepare.allreduce(each, op, None), op=code)
    if out is not None and out is not a:
        raise UsageError(f"a {type(a).__name__} of arrays is reduced in place, and takes no out=")
    return call


def broadcast(a: object, root: object, rank: int, world_size: int) -> Ready:
    """Prepares a broadcast."""
    if not isinstance(a, CONTAINERS):
        return prepare.broadcast(a, root, rank, world_size)
    root = _options.integer("root", root, 0, world_size - 1)
    return _combine(
        Kind.BROADCAST_MANY,
        a,
        lambda each: prepare.broadcast(each, root, rank, world_size),
        root=root,
    )


def _digest(value: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(value).encode(), digest_size=7).digest())


def _structure(a: object, found: list[Leaf]) -> int:
    """A digest of the members' names. It is 0 for a flat list, which need not be walked."""
    flat = isinstance(a, list | tuple) and all(leaf.parent is a for leaf in found)
    return 0 if flat else _digest([leaf.name for leaf in found])


@contextlib.contextmanager
def _describing(a: object) -> Iterator[None]:
    try:
        yield
    except MismatchError as error:
        arrays = {leaf.name: as_array(leaf.value, leaf.name) for leaf in leaves(a)}
        described = [(name, each.shape, name_of(each.dtype)) for name, each in arrays.items()]
        error.add_note(f"This rank's keys, shapes and dtypes: {described}")
        raise


def _prepare_leaf(leaf: Leaf, prepare_one: Callable[[object], Prepared]) -> Prepared:
    name, value, parent, key = leaf
    holder = type(parent).__name__
    if (is_number := is_scalar(value)) and not isinstance(parent, MutableMapping):
        raise TypeError(
            f"{name} is a plain {type(value).__name__}, which cannot be replaced in a {holder}: "
            "put the numbers in a NumPy array, or in a dict"
        )
    try:
        member = prepare_one(value)
        for_engine(member.source.dtype)
    except (TypeError, UsageError) as error:
        raise type(error)(f"{name}: {error}") from None
    if is_number:
        result = member.finish
        member.finish = lambda: parent.__setitem__(key, result())
    elif (
        not isinstance(parent, dict | list | tuple)
        and member.source.size
        and not overlap(member.given[0], as_array(parent[key], name))
    ):
        raise TypeError(
            f"a {holder} hands out copies of its arrays, which would take the result: pass a dict"
        )
    return member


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
    kind: int, a: object, prepare_one: Callable[[object], Prepared], op: int = 0, root: int = 0
) -> Combined:
    found = leaves(a)
    members = {leaf.name: _prepare_leaf(leaf, prepare_one) for leaf in found}
    ties = _find_ties(members)
    parts = [member for name, member in members.items() if name not in ties]
    arrays = [part.source for part in parts]  # which is the target too, where there is one
    types = [for_engine(array.dtype) for array in arrays]
    dtypes, layout = bytes(dtype for dtype, _ in types), _structure(a, found)
    if ties or any(opaque for _, opaque in types):  # the engine compares all else
        layout ^= _digest((sorted(ties.items()), types))

    def submit(group: _shim.Group, call_id: int) -> None:
        with _describing(a):
            group._submit_many(call_id, kind, op, layout, root, arrays, dtypes)

    return Combined(parts, submit, lambda _: a)
