"""Names the trainings' checkpoints, and bounds how many a job keeps."""

import collections
import weakref

from .._checkpoint import checkpoint, forget, restore
from .._group.collectives import TcpCollective

# The number changes with the form of the states, so that a stored one is never misread.
_PREFIX = "silvic/lightgbm-1"
# This checkpoint maps the others' names to their sizes, from the oldest to the newest.
_INDEX = f"{_PREFIX}/index"
_MOST_BYTES = 256 << 20
_MOST_TRAININGS = 256

_begun: weakref.WeakKeyDictionary[TcpCollective, collections.Counter[str]]
_begun = weakref.WeakKeyDictionary()


def next_name(group: TcpCollective, identity: str) -> str:
    """A training that a function asks for twice has two names, so its callbacks run twice."""
    begun = _begun.setdefault(group, collections.Counter())
    begun[identity] += 1
    return f"{_PREFIX}/{identity[:32]}-{begun[identity]}"


def note(group: TcpCollective, name: str, size: int) -> None:
    """A collective. Notes the newest training's size, and forgets the oldest to make room."""
    sizes: dict[str, int] = restore(group, {}, _INDEX)
    sizes.pop(name, None)
    while sizes and (len(sizes) >= _MOST_TRAININGS or sum(sizes.values()) + size > _MOST_BYTES):
        del sizes[oldest := next(iter(sizes))]
        forget(group, oldest)
    checkpoint(group, sizes | {name: size}, _INDEX, grows=False)
