"""The extension module: what gopy generates from pybind/bridge, and pybind/shim.c.

An int result below zero is a ticket for bridge_TakeError. gopy gives each function without a result
a last argument that would run it in the background.
"""

from collections.abc import Callable

def call(
    handle: int,
    kind: int,
    op: int,
    format: int,
    root: int,
    counts: int,
    source: object,
    target: object,
    attend: Callable[[int, int], object],
    /,
) -> int:
    """Runs a collective to its end, and returns its status.

    With a format of 0 it checks the buffers itself, and returns UNUSUAL, having done nothing,
    unless they are contiguous and alike. Any other format says that the caller has checked them.
    `counts` is the address of an int64 for each rank, or 0.
    """

def accelerate(
    cls: type,
    allreduce: Callable[..., object],
    attend: Callable[[int, int], object],
    allreduce_doc: str,
    barrier_doc: str,
    /,
) -> tuple[object, object]:
    """Returns allreduce and barrier methods in C. The first leaves all but plain sums to Python."""

def lightgbm_begin(
    handle: int, rank: int, throw: int, attend: Callable[[int, int], object], /
) -> tuple[int, int]:
    """Ties this thread to a group, and returns the addresses of LightGBM's two callbacks."""

def lightgbm_end() -> int:
    """Unties it. Returns the status of the callback that failed, or raises what interrupted it."""

def bridge_Abort(handle: int, reason: str, background: bool) -> None: ...
def bridge_Address(handle: int) -> str: ...
def bridge_AwaitConnect(handle: int) -> int: ...
def bridge_Bind(request: str) -> int: ...
def bridge_Close(handle: int, background: bool) -> None: ...
def bridge_Collect(handle: int) -> int: ...
def bridge_Connect(listener: int, request: str) -> int: ...
def bridge_Descriptors(handle: int) -> str: ...
def bridge_SetTimeout(handle: int, nanoseconds: int, background: bool) -> None: ...
def bridge_Skip(handle: int) -> int: ...
def bridge_Stats(handle: int) -> str: ...
def bridge_TakeError(ticket: int) -> str: ...
def bridge_TakeLogs() -> str: ...
