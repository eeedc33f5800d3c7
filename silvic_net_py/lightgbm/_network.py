"""Hands LightGBM the native callbacks of pybind/shim/lightgbm.c."""

import contextlib
import ctypes
from collections.abc import Iterator

from lightgbm.basic import _LIB, _safe_call  # type: ignore[attr-defined]

from .. import _native, _shim
from .._errors import UsageError
from .._group.collectives import TcpCollective
from .._names import Kind

# std::__throw_runtime_error, as libstdc++ and libc++ name it.
_THROWERS = ("_ZSt21__throw_runtime_errorPKc", "_ZNSt3__121__throw_runtime_errorEPKc")


def _thrower() -> int:
    for name in _THROWERS:
        if function := getattr(_LIB, name, None):
            return ctypes.cast(function, ctypes.c_void_p).value or 0
    raise UsageError("this build of LightGBM hides its C++ runtime: install one from PyPI")


@contextlib.contextmanager
def over(group: TcpCollective, start: float | None = None) -> Iterator[None]:
    """Has LightGBM use the group, on this thread. A collective that fails raises its own error.

    `start` takes the place of the mean of the ranks' starting scores.
    """
    _native.load()  # which refuses a forked child
    kinds = Kind.REDUCE_SCATTER, Kind.ALLGATHER
    callbacks = _shim.lightgbm_begin(
        group._number, group.rank, _thrower(), *kinds, start is not None, start or 0
    )
    try:
        pointers = map(ctypes.c_void_p, callbacks)
        _safe_call(_LIB.LGBM_NetworkInitWithFunctions(group.world_size, group.rank, *pointers))
        yield
    finally:
        _LIB.LGBM_NetworkFree()
        if ticket := _shim.lightgbm_end():
            group._raise(ticket)
