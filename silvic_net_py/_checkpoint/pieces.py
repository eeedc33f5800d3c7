"""A state as a list of pieces, each of which is known by its contents."""

import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from .. import _native
from .._buffers import Array
from . import pickling

LARGEST = 4 << 20  # of a piece, and of a message
_WIDTH = 24

Piece = bytes  # its size in 8 bytes, and then the 16 of its digest
Layout = tuple[tuple[Piece, ...], ...]  # the pieces of the pickle, and then of each of its buffers


def size_of(piece: Piece) -> int:
    """In bytes, and never 0."""
    return int.from_bytes(piece[:8], "little")


def cut(memory: Any) -> list[Array]:
    """Views of a buffer, each small enough for a piece."""
    whole = np.frombuffer(memory, np.uint8)
    if 0 < len(whole) <= LARGEST:
        return [whole]
    return [whole[start : start + LARGEST] for start in range(0, len(whole), LARGEST)]


def identify(sources: Sequence[Array], targets: Sequence[Array] = ()) -> list[Piece]:
    """Digests some arrays, and in the same pass copies the first of them to the targets."""
    rows = itertools.zip_longest(sources, targets)
    table = np.array(
        [(s.ctypes.data, 0 if t is None else t.ctypes.data, len(s), 0, 0) for s, t in rows], "<u8"
    ).reshape(-1, 5)
    _native.core.bridge_Digest(table.ctypes.data, len(table), False)
    return unpack(table[:, 2:].tobytes())


def pack(pieces: Iterable[Piece]) -> bytes:
    """A list of pieces as bytes."""
    return b"".join(pieces)


def unpack(packed: bytes) -> list[Piece]:
    """The reverse of `pack`."""
    return [packed[start : start + _WIDTH] for start in range(0, len(packed), _WIDTH)]


def packed_size(count: int) -> int:
    """The bytes of a list of so many pieces."""
    return count * _WIDTH


def encode(layout: Layout) -> bytes:
    """The number of sections, the number of pieces in each, and then all pieces."""
    counts = np.array([len(layout), *map(len, layout)], "<u8")
    return counts.tobytes() + pack(itertools.chain(*layout))


def decode(encoded: bytes) -> Layout:
    """The reverse of `encode`."""
    counts = np.frombuffer(encoded, "<u8", int.from_bytes(encoded[:8], "little"), 8).tolist()
    pieces = iter(unpack(encoded[8 + 8 * len(counts) :]))
    return tuple(tuple(itertools.islice(pieces, count)) for count in counts)


def distinct(layout: Layout) -> list[Piece]:
    """Each piece once, in order."""
    return list(dict.fromkeys(itertools.chain(*layout)))


def short_hash(data: bytes) -> bytes:
    """16 bytes that stand for some data."""
    return hashlib.sha256(data).digest()[:16]


def parcels(pieces: Iterable[Piece], most: int) -> Iterator[list[Piece]]:
    """Groups neighbours, up to so many bytes, so that small pieces travel together."""
    parcel: list[Piece] = []
    room = most
    for piece in pieces:
        if parcel and size_of(piece) > room:
            yield parcel
            parcel, room = [], most
        parcel.append(piece)
        room -= size_of(piece)
    if parcel:
        yield parcel


@dataclasses.dataclass(frozen=True)
class Copy:
    """One rank's state. Other copies may share its arrays, and nothing changes them."""

    layout: Layout
    arrays: dict[Piece, Array]

    @functools.cached_property
    def digest(self) -> bytes:
        """What tells this state from any other."""
        return short_hash(encode(self.layout))

    def load(self) -> Any:
        """The state, which shares no memory with this."""
        stream, *buffers = ([self.arrays[piece] for piece in section] for section in self.layout)
        return pickling.load(b"".join(each.data for each in stream), map(np.concatenate, buffers))
