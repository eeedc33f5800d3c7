"""The memory of a gather whose size only the peers know."""

import mmap
import struct

from . import _native

_FIRST = 64 << 10
_LARGEST_KEPT = 4 << 20
_length_at = struct.Struct("<Q").unpack_from


def _map(size: int) -> mmap.mmap:
    return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)


class Room:
    """Where the engine puts the blocks. It grows when the engine asks."""

    def __init__(self) -> None:
        self.memory = _map(_FIRST)

    def attend(self, handle: int, status: int) -> mmap.mmap | None:
        """Serves a paused gather."""
        _native.attend(handle, status)
        if status <= _native.UNUSUAL:
            return None
        try:
            self.memory = _map(status)
        except (OSError, MemoryError):
            _native.abort(handle, f"it has no memory for a gather of {status} bytes")
            return None
        return self.memory

    def split(self, rank: int, world_size: int) -> list[bytes]:
        """The blocks by rank. They arrive backwards round the ring, each after its length."""
        memory, blocks, end = self.memory, [b""] * world_size, 0
        for owner in range(rank, rank - world_size, -1):
            start = end + 8
            end = start + _length_at(memory, end)[0]
            blocks[owner] = memory[start:end]
        return blocks

    def worth_keeping(self) -> bool:
        """Whether it is small enough to hold on to between calls."""
        return len(self.memory) <= _LARGEST_KEPT
