"""Checks for what Go's runtime needs as it loads. It ends the process if it finds too little."""

import contextlib
import mmap
import os

from ._errors import RendezvousError

_DESCRIPTORS = 4
# Most of the address space is only reserved. The threads' stacks count as data.
_ADDRESS_SPACE_MIB = 1536
_DATA_MIB = 128


def check() -> None:
    """Raises an error that names the limit, if one is too low."""
    with contextlib.ExitStack() as stack:
        try:
            for _ in range(_DESCRIPTORS):
                stack.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        except OSError as error:
            raise RendezvousError(
                f"cannot load the engine: {error.strerror}; raise the limit (ulimit -n)"
            ) from error
    _reserve(_ADDRESS_SPACE_MIB, mmap.PROT_READ, "address space", "ulimit -v")
    _reserve(_DATA_MIB, mmap.PROT_READ | mmap.PROT_WRITE, "memory", "ulimit -d")


def _reserve(mebibytes: int, protection: int, what: str, limit: str) -> None:
    try:
        mmap.mmap(-1, mebibytes << 20, mmap.MAP_PRIVATE, protection).close()
    except OSError as error:
        raise RendezvousError(
            f"cannot load the engine, which needs {mebibytes} MiB more {what}, little of which it "
            f"uses: raise the limit ({limit})"
        ) from error
