"""Tells the other ranks where this one's code is, when they find it late.

One thread does that for the whole process. It sleeps in the engine until a rank asks.
"""

import functools
import sys
import threading
import traceback
import weakref

from .. import _native, _shim

_FRAMES = 8

_groups: weakref.WeakValueDictionary[int, _shim.Group] = weakref.WeakValueDictionary()  # by handle


def answer_for(group: _shim.Group) -> None:
    """Has questions about a new group answered."""
    group._caller, _groups[group._number] = threading.get_ident(), group
    _start()


@functools.cache
def _start() -> None:
    threading.Thread(target=_serve, name="silvic-net answers", daemon=True).start()


def _serve() -> None:
    while True:
        handle = _native.core.bridge_AwaitQuestion()
        _native.core.bridge_Answer(handle, _native.c_string(_where(handle)), False)


def _where(handle: int) -> str:
    """The innermost frames of the thread that last used the group, or else of the main one."""
    frames, group = sys._current_frames(), _groups.get(handle)
    frame = frames.get(group._caller if group else 0) or frames.get(
        threading.main_thread().ident or 0
    )
    if frame is None:
        return ""
    stack = list(traceback.walk_stack(frame))[:_FRAMES]
    return "in " + ", called from ".join(
        f"{f.f_code.co_name} ({f.f_code.co_filename}:{line})" for f, line in stack
    )
