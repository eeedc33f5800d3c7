"""The collectives and messages with which ranks agree on checkpoints, and pass states on."""

import contextlib
import itertools
import pickle
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from .._buffers import Array
from .._buffers.arrays import for_engine
from .._errors import summarize
from . import pieces
from .pieces import Copy, Piece
from .plan import Digest, Move
from .shelf import Shelf

_TAG = -1  # which users cannot give
_BYTES = for_engine(np.dtype(np.uint8))
_NOTHING = (None, 0, 0, 0)

_Pairs = list[tuple[int, int]]  # each a source and a destination


class Courier:
    """Every method is a collective. None is subject to `max_gather_bytes`."""

    def __init__(self, group: Any, kind: int) -> None:
        self._group, self._kind = group, kind
        self._rank: int = group.rank
        self._size: int = group.world_size

    @contextlib.contextmanager
    def in_step(self) -> Iterator[None]:
        """Ends the group if this rank drops out of an exchange, in which the others would wait."""
        try:
            yield
        except BaseException as error:
            if self._group._state == "open":
                self._group.abort(f"it could not keep or pass on a checkpoint: {summarize(error)}")
            raise

    def gather(self, own: bytes) -> bytes:
        """All ranks' bytes, one after another. They must be equally long."""
        gathered = bytearray(len(own) * self._size)
        self._group._submit(0, self._kind, 0, *_BYTES, 0, own, gathered, None, False)
        return bytes(gathered)

    def share(self, own: object) -> list[Any]:
        """Every rank's small object."""
        pickled = pickle.dumps(own)
        longest = int(np.frombuffer(self.gather(len(pickled).to_bytes(8, "little")), "<u8").max())
        gathered = memoryview(self.gather(pickled.ljust(longest)))
        return [pickle.loads(gathered[rank * longest :]) for rank in range(self._size)]

    def common(self, copy: Copy, count_on_first: int) -> tuple[Piece, ...]:
        """The pieces that every rank's copy has, in the order of rank 0's."""
        listed = bytearray(pieces.packed_size(count_on_first))
        if self._rank == 0:
            listed[:] = pieces.pack(copy.arrays)
        candidates = pieces.unpack(bytes(self._group.broadcast(listed)))
        everywhere = self._group.allreduce(np.array([p in copy.arrays for p in candidates]), "min")
        return tuple(itertools.compress(candidates, everywhere))

    def deliver(self, rounds: list[list[Move]], copies: dict[Digest, Copy], shelf: Shelf) -> None:
        """Adds to `copies` the states that are moved here. Only pieces that are lacking travel."""
        for moves in rounds:
            sent = next((copies[move.state] for move in moves if move.source == self._rank), None)
            awaited = next((move.state for move in moves if move.dest == self._rank), None)
            pairs = [(move.source, move.dest) for move in moves]
            layout = self._swap_layouts(pairs, sent, awaited is not None)
            known = shelf.arrays()
            needed = pieces.distinct(layout)
            lacks = np.array([piece not in known for piece in needed], np.uint8)
            lacking = list(itertools.compress(needed, lacks))
            known |= zip(lacking, shelf.take([*map(pieces.size_of, lacking)]), strict=True)
            offered = pieces.distinct(sent.layout) if sent else []
            asked = np.empty(len(offered), np.uint8)
            self._swap([pair[::-1] for pair in pairs], [lacks], [asked])
            outgoing = _packed(itertools.compress(offered, asked), sent.arrays if sent else {})
            self._swap(pairs, outgoing, _unpacked(lacking, known))
            if awaited:
                copies[awaited] = Copy(layout, {piece: known[piece] for piece in needed})

    def _swap_layouts(self, pairs: _Pairs, sent: Copy | None, receives: bool) -> pieces.Layout:
        encoded = np.frombuffer(pieces.encode(sent.layout if sent else ()), np.uint8)
        length = np.zeros(1, "<u8")
        self._swap(pairs, [np.array([len(encoded)], "<u8").view(np.uint8)], [length.view(np.uint8)])
        self._swap(pairs, [encoded], [arrived := np.empty(length[0], np.uint8)])
        return pieces.decode(arrived.tobytes()) if receives else ()

    def _swap(self, pairs: _Pairs, sent: Iterable[Array], filled: Iterable[Array]) -> None:
        """Sends some arrays if this rank is a source, and fills others if it is a destination."""
        if self._group._options.algorithm == "ring" and any(
            1 < abs(source - dest) < self._size - 1 for source, dest in pairs
        ):
            for source, dest in pairs:
                self._relay(source, dest, sent, filled)
            return
        to = next((dest for source, dest in pairs if source == self._rank), None)
        of = next((source for source, dest in pairs if dest == self._rank), None)
        for out, into in itertools.zip_longest(
            () if to is None else sent, () if of is None else filled
        ):
            self._exchange(out, to, into, of)

    def _relay(
        self, source: int, dest: int, sent: Iterable[Array], filled: Iterable[Array]
    ) -> None:
        """Passes arrays from neighbour to neighbour. Each follows its length, and 0 is the end."""
        step = 1 if (dest - source) % self._size <= self._size // 2 else -1
        here, end = ((rank - source) * step % self._size for rank in (self._rank, dest))
        before, after = (self._rank - step) % self._size, (self._rank + step) % self._size

        def arriving(into: Iterator[Array]) -> Iterator[Array]:
            length = np.zeros(1, "<u8")
            while True:
                self._exchange(None, None, length.view(np.uint8), before)
                array = next(into, None)
                if not length[0]:
                    return
                array = np.empty(length[0], np.uint8) if array is None else array
                self._exchange(None, None, array, before)
                yield array

        if here == end:
            for _ in arriving(iter(filled)):
                pass
        elif here < end:
            for array in arriving(iter(())) if here else sent:
                self._exchange(np.array([len(array)], "<u8").view(np.uint8), after, None, None)
                self._exchange(array, after, None, None)
            self._exchange(np.zeros(8, np.uint8), after, None, None)

    def _exchange(
        self, out: Array | None, to: int | None, into: Array | None, of: int | None
    ) -> None:
        send: Any = _NOTHING if out is None else (out, to, *_BYTES)
        receive: Any = _NOTHING if into is None else (into, of, *_BYTES)
        self._group._exchange(0, _TAG, send, receive)


def _parcels(listed: Iterable[Piece]) -> Iterator[list[Piece]]:
    # A message costs a round trip, and a piece that shares one costs two copies.
    return pieces.parcels(listed, pieces.LARGEST // 4)


def _packed(listed: Iterable[Piece], arrays: dict[Piece, Array]) -> Iterator[Array]:
    for parcel in _parcels(listed):
        yield np.concatenate([arrays[p] for p in parcel]) if parcel[1:] else arrays[parcel[0]]


def _unpacked(listed: Iterable[Piece], arrays: dict[Piece, Array]) -> Iterator[Array]:
    """Yields the arrays to receive into, and empties each shared one before the next."""
    for parcel in _parcels(listed):
        if not parcel[1:]:
            yield arrays[parcel[0]]
            continue
        yield (rest := np.empty(sum(map(pieces.size_of, parcel)), np.uint8))
        for array in map(arrays.__getitem__, parcel):
            array[:], rest = rest[: len(array)], rest[len(array) :]
