"""Checks for what Go's runtime needs as it loads. It ends the process if it finds too little."""

import contextlib
import ctypes
import mmap
import os
import resource
import signal
import sys
from collections.abc import Iterator

from . import _shim
from ._errors import RendezvousError, UsageError

_DESCRIPTORS = 4
# Enough for a group at work on a few cores. To try for many more could starve another process.
_THREADS = 12
# Most of the address space is only reserved. The threads' stacks count as data.
_ADDRESS_SPACE_MIB = 960
_DATA_MIB = 128
# Go takes 512 MiB more if it can, and glibc 64 MiB for each new thread. With less than this, those
# could leave too little for what Go must have.
_AMPLE_ADDRESS_SPACE_MIB = 2048
_M_ARENA_MAX = -8
# A thread brings these on itself, and to block one would end the process without its handler.
_FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSYS}
_FIPS_MODES = ("", "off", "on", "only", "debug")


@contextlib.contextmanager
def room_to_load() -> Iterator[None]:
    """Surrounds the loading. Raises an error that names the limit, if one is too low."""
    with contextlib.ExitStack() as stack:
        try:
            for _ in range(_DESCRIPTORS):
                stack.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        except OSError as error:
            raise RendezvousError(
                f"cannot load the engine: {error.strerror}; raise the limit (ulimit -n)"
            ) from error
    for needed, protection, what, limit in (
        (_ADDRESS_SPACE_MIB, mmap.PROT_READ, "address space", "ulimit -v"),
        (_DATA_MIB, mmap.PROT_READ | mmap.PROT_WRITE, "memory", "ulimit -d"),
    ):
        if not _can_map(needed, protection):
            raise RendezvousError(
                f"cannot load the engine, which needs {needed} MiB more {what}, little of which it "
                f"uses: raise the limit ({limit})"
            )
    if not _shim.can_start_threads(_THREADS):
        raise RendezvousError(
            f"cannot load the engine, which needs to start {_THREADS} more threads: raise the "
            "limit (ulimit -u, or the container's pids.max)"
        )
    if sys.platform != "linux" or _can_map(_AMPLE_ADDRESS_SPACE_MIB, mmap.PROT_READ):
        yield
        return
    ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
    with contextlib.ExitStack() as hidden_from_go:
        while _can_map(_ADDRESS_SPACE_MIB + 32, mmap.PROT_READ):
            hidden_from_go.enter_context(mmap.mmap(-1, 32 << 20, mmap.MAP_PRIVATE, mmap.PROT_READ))
        yield


@contextlib.contextmanager
def descriptor_limit_kept() -> Iterator[None]:
    """Surrounds the loading too. Go's runtime raises the limit, which is the user's to set."""
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)


@contextlib.contextmanager
def signals_blocked() -> Iterator[None]:
    """Surrounds the loading too. Go's threads inherit the mask, and leave signals to the others."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - _FAULTS)
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def check_fips_mode() -> None:
    """Refuses a FIPS mode that Go does not know."""
    settings = dict(each.partition("=")[::2] for each in os.getenv("GODEBUG", "").split(","))
    if (mode := settings.get("fips140", "")) not in _FIPS_MODES:
        raise UsageError(
            f"cannot load the engine: GODEBUG has fips140={mode}, which is not a FIPS mode of "
            "Go's; use fips140=on or fips140=off"
        )


def _can_map(mebibytes: int, protection: int) -> bool:
    try:
        mmap.mmap(-1, mebibytes << 20, mmap.MAP_PRIVATE, protection).close()
    except OSError:
        return False
    return True
