"""A training's rounds, in a form that costs a checkpoint little however many there are."""

import io
import itertools
import pickle
from collections.abc import Iterator
from typing import NamedTuple

from . import _checks
from ._compat import Result

# A checkpoint neither copies nor hashes again a bytes object of this size that it has already.
_SEALED_BYTES = 64 << 10


class Round(NamedTuple):
    """What one round did."""

    trees: str  # empty if it found no split
    results: list[Result]
    resets_before: list[_checks.Params]  # what callbacks set before the trees were grown
    resets_after: list[_checks.Params]
    env_params: _checks.Params  # what callbacks have written into `env.params` so far
    gradients: int  # a digest of what a custom objective returned on all ranks
    world_size: int

    def packed(self) -> bytes:
        """What `append` takes."""
        return pickle.dumps(tuple(self))


def append(blocks: list[bytes], data: bytes) -> None:
    """Adds a packed round to the last block, or begins another if that one is sealed.

    Sealed blocks of like size are joined, so their number grows with the logarithm of the rounds.
    """
    if blocks and len(blocks[-1]) < _SEALED_BYTES:
        data = blocks.pop() + data
    while blocks and len(data) >= _SEALED_BYTES and len(blocks[-1]) < 2 * len(data):
        data = blocks.pop() + data
    blocks.append(data)


def _entries(blocks: list[bytes]) -> Iterator[tuple[Round, int, int]]:
    """Each round, with its block's place and where in that block it ends."""
    for place, block in enumerate(blocks):
        stream = io.BytesIO(block)
        while stream.tell() < len(block):
            yield Round(*pickle.load(stream)), place, stream.tell()


def read(blocks: list[bytes]) -> list[Round]:
    """The rounds, in order."""
    return [each for each, _, _ in _entries(blocks)]


def first(blocks: list[bytes], count: int) -> list[bytes]:
    """The blocks of the first rounds, of which there must be one at least."""
    _, place, end = next(itertools.islice(_entries(blocks), count - 1, None))
    return [*blocks[:place], blocks[place][:end]]
