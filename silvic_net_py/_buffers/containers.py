"""Finds the members of nested dicts, lists and tuples, in an order that all ranks share."""

import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .._errors import UsageError

CONTAINERS = (list, tuple, Mapping)
MAX_DEPTH = 32
MAX_MEMBERS = 1_000_000


class Leaf(NamedTuple):
    """A member that is no container, and where it lies."""

    name: str  # such as a['layers'][0]
    value: Any
    parent: Any
    key: Any


def leaves(a: object) -> list[Leaf]:
    """Lists come in their own order, and dicts in that of their keys' text."""
    found: list[Leaf] = []
    _walk(a, "a", MAX_DEPTH, MAX_MEMBERS, found)
    return found


def _walk(parent: Any, path: str, depth: int, room: int, found: list[Leaf]) -> int:
    """Returns how many more members there is room for."""
    if depth == 0:
        raise UsageError(f"a is nested more than {MAX_DEPTH} deep, or holds itself, at {path}")
    if (room := room - len(parent)) < 0:
        raise UsageError(f"a has more than {MAX_MEMBERS:,} members: join small arrays first")
    if isinstance(parent, list | tuple):
        members = [(f"{path}[{index}]", index, value) for index, value in enumerate(parent)]
    else:
        members = _by_key(parent, path)
    for name, key, value in members:
        if type(value) is not np.ndarray and isinstance(value, CONTAINERS):
            room = _walk(value, name, depth - 1, room, found)
        else:
            found.append(Leaf(name, value, parent, key))
    return room


def _by_key(parent: Mapping[Any, Any], path: str) -> list[tuple[str, Any, Any]]:
    members = {}
    for key, value in parent.items():
        name = f"{path}[{(key.item() if isinstance(key, np.generic) else key)!r}]"
        if name in members:
            raise UsageError(f"two keys are both shown as {name}, so the ranks cannot match them")
        members[name] = name, key, value
    return sorted(members.values(), key=operator.itemgetter(0))
