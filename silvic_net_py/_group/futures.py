"""The futures of async calls, which the engine runs without the GIL."""

import asyncio
import concurrent.futures
import itertools
import math
import threading
import time
from collections.abc import Generator
from typing import Any, NamedTuple, TypeVar

from .. import _native, _shim
from .._buffers.holds import Hold
from .._errors import SilvicError
from .call import Combined, Ready, Use

_T = TypeVar("_T")

_PAUSE_EVERY = 0.1


class Future(concurrent.futures.Future[_T]):
    """The result of an async call. It can be awaited, and cannot be cancelled."""

    def __init__(
        self, pending: "Pending", call_id: int, message: tuple[int, int, bool] | None
    ) -> None:
        super().__init__()
        self._pending, self._id, self._message = pending, call_id, message
        self._was_read = False
        self.set_running_or_notify_cancel()

    def __await__(self) -> Generator[Any, None, _T]:
        return asyncio.wrap_future(self).__await__()

    def result(self, timeout: float | None = None) -> _T:
        """Waits for the call, and returns its result or raises its error."""
        self.exception(timeout)
        return super().result(0)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        """Waits for the call, and returns its error, if any."""
        self._wait(math.inf if timeout is None else time.monotonic() + timeout)
        error = super().exception(0)
        self._was_read = True
        return error

    def _wait(self, deadline: float) -> None:
        self._pending.settle_from_callback(self, deadline)
        if self.done():
            return
        self._note_waiter(True)
        try:
            while not self.done() and (left := deadline - time.monotonic()) > 0:
                try:
                    super().exception(min(left, _PAUSE_EVERY))
                except TimeoutError:
                    _native.on_pause(self._pending.handle)
        finally:
            self._note_waiter(False)

    def _note_waiter(self, waiting: bool) -> None:
        """A receive's timeout runs only while somebody waits for it."""
        if self._message:
            _native.core.bridge_Await(self._pending.handle, self._id, waiting, False)

    def __del__(self) -> None:
        if not self._was_read and self.done() and (error := super().exception()):
            _native.log.warning("an async call failed, and nothing read its future: %s", error)


class _Unfinished(NamedTuple):
    group: _shim.Group
    call: Ready
    uses: list[Use]
    hold: Hold
    future: Future[Any]

    def add_to_counts(self, change: int) -> None:
        """Keeps the fast path from the calls that must be checked against this one."""
        self.group._async_pending += change
        if any(use.copies_back or use.is_message for use in self.uses):
            self.group._checks_pending += change


class Pending:
    """A group's unfinished async calls. A thread settles them, and ends when there are none."""

    def __init__(self, handle: int) -> None:
        self.handle = handle
        self._ids = itertools.count(1)
        self._lock = threading.RLock()
        self._calls: dict[int, _Unfinished] = {}  # by id
        self._thread: threading.Thread | None = None

    def unfinished(self) -> list[Use]:
        """What the calls that are not over yet do with their buffers."""
        return (
            [u for entry in self._calls.copy().values() for u in entry.uses] if self._calls else []
        )

    def await_collectives(self) -> None:
        """Waits until the async collectives so far are over, with their results in place."""
        for entry in self._calls.copy().values() if self._calls else ():
            if not entry.future._message:
                entry.future._wait(math.inf)

    def add(self, group: _shim.Group, call: Ready) -> Future[Any]:
        """Submits a call, and holds its buffers until it is over."""
        message = call.message if isinstance(call, Combined) else None
        with self._lock:
            call_id = next(self._ids)
            future: Future[Any] = Future(self, call_id, message)
            entry = _Unfinished(
                group, call, call.uses(), call.hold(for_good=not group._like_gloo), future
            )
            self._calls[call_id] = entry
            entry.add_to_counts(1)
            try:
                call.submit(group, call_id)
                if self._thread is None:
                    thread = threading.Thread(target=self._settle, daemon=True)
                    thread.start()
                    self._thread = thread
            except BaseException as error:
                # After anything but a refusal, the engine may or may not have the call.
                if not isinstance(error, SilvicError):
                    _native.abort(self.handle, f"it was interrupted by {type(error).__name__}")
                self._forget(call_id)
                raise
        if not message:
            self.settle_from_callback(future)  # now, since torch's callbacks wait for it inside C++
        return future

    def _forget(self, call_id: int) -> None:
        with self._lock:
            entry = self._calls.pop(call_id)
            entry.add_to_counts(-1)
        entry.hold.release()

    def settle_from_callback(self, future: Future[Any], deadline: float = math.inf) -> None:
        """A callback holds up the one thread that settles futures, so it must do that work."""
        while self._thread is threading.current_thread() and not future.done():
            if time.monotonic() >= deadline:
                return
            self._settle_next()

    def _settle(self) -> None:
        while True:
            with self._lock:
                if not self._calls:
                    self._thread = None
                    return
            self._settle_next()

    def _settle_next(self) -> None:
        """Waits a moment for a call to end, and settles its future."""
        call_id, ticket, sender, logs_pending = _shim.collect(self.handle)
        if logs_pending:
            _native.forward_logs()
        with self._lock:
            if ticket and not call_id:  # the group is closed, so every call that is left has failed
                call_id = min(self._calls, default=0)
            if call_id not in self._calls:
                return
            group, call, _, _, future = self._calls[call_id]
        try:
            outcome = group._explain(ticket) if ticket else call.result(sender)
        except Exception as error:
            outcome = error
        self._forget(call_id)  # only now, since it was unfinished while its result was copied back
        settle = future.set_exception if isinstance(outcome, Exception) else future.set_result
        try:
            settle(outcome)
        except BaseException:  # such as SystemExit, which a future lets through
            _native.log.exception("a callback of an async call raised")

    def join(self) -> None:
        """Waits until all are settled, which is soon once the group has ended."""
        thread = self._thread
        if thread and thread is not threading.current_thread():
            thread.join(5)  # a callback of the user's may be holding it
