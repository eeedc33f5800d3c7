"""Hands LightGBM the native callbacks of pybind/shim/lightgbm.c."""

import contextlib
import ctypes
from collections.abc import Iterator

from .. import _native, _shim
from .._group.collectives import TcpCollective
from .._names import Kind
from . import _compat


@contextlib.contextmanager
def over(group: TcpCollective, start: float | None = None) -> Iterator[None]:
    """Has LightGBM use the group, on this thread. A collective that fails raises its own error.

    No code of the user's may run inside, since a model that it trained would use the group too.
    `start` takes the place of the mean of the ranks' starting scores.
    """
    _native.load()  # which refuses a forked child
    kinds = Kind.REDUCE_SCATTER, Kind.ALLGATHER
    callbacks = _shim.lightgbm_begin(
        group._number, group.rank, _compat.thrower(), *kinds, start is not None, start or 0
    )
    try:
        with _compat.unlogged():
            pointers = map(ctypes.c_void_p, callbacks)
            _compat.call("NetworkInitWithFunctions", group.world_size, group.rank, *pointers)
        yield
    finally:
        _compat.call("NetworkFree")
        if ticket := _shim.lightgbm_end():
            group._raise(ticket)
