"""The futures of async calls, which the engine runs in order without the GIL."""

import asyncio
import collections
import concurrent.futures
import math
import threading
import time
from collections.abc import Callable, Generator
from typing import Any, TypeVar

from . import _native
from ._errors import SilvicError
from ._staging import Staged

_T = TypeVar("_T")

_ATTEND_EVERY = 0.1


class Future(concurrent.futures.Future[_T]):
    """The result of an async call. It can be awaited, and cannot be cancelled."""

    def __init__(self, pending: "Pending") -> None:
        super().__init__()
        self._pending = pending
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
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        self._pending.settle_from_callback(self, deadline)
        while not self.done() and (left := deadline - time.monotonic()) > 0:
            try:
                super().exception(min(left, _ATTEND_EVERY))
            except TimeoutError:
                self._pending.attend()
        error = super().exception(0)
        self._was_read = True
        return error

    def __del__(self) -> None:
        if not self._was_read and self.done() and (error := super().exception()):
            _native.log.warning("an async call failed, and nothing read its future: %s", error)


Call = tuple[Future[Any], Staged, Callable[[int], Exception]]


class Pending:
    """A group's unfinished async calls. A thread settles them, and ends when there are none."""

    def __init__(self, handle: int) -> None:
        self._handle = handle
        self._lock = threading.RLock()
        self._calls: collections.deque[Call] = collections.deque()
        self._thread: threading.Thread | None = None

    def unfinished(self) -> collections.deque[Call]:
        """The calls whose results are not yet in the caller's buffers."""
        return self._calls.copy()

    def add(
        self, staged: Staged, submit: Callable[[], None], explain: Callable[[int], Exception]
    ) -> Future[Any]:
        """Submits a call, and holds its buffers until it is over. `explain` redeems a ticket."""
        future: Future[Any] = Future(self)
        with self._lock:
            if self._thread is None:
                thread = threading.Thread(target=self._settle, daemon=True)
                thread.start()
                self._thread = thread
            try:
                self._calls.append((future, staged, explain))
                submit()
            except BaseException as error:
                # After anything but a refusal, the engine may or may not have the call.
                if not isinstance(error, SilvicError | TypeError):
                    _native.abort(self._handle, f"it was interrupted by {type(error).__name__}")
                self._calls.pop()
                raise
        self.settle_from_callback(future)  # now, since torch's callbacks wait for it inside C++
        return future

    def attend(self) -> None:
        """Aborts the group if the calling thread's Ray task was cancelled."""
        _native.attend(self._handle, _native.AGAIN)

    def settle_from_callback(self, future: Future[Any], deadline: float = math.inf) -> None:
        """A callback holds up the one thread that settles futures, so it must do that work."""
        while self._thread is threading.current_thread() and not future.done():
            if time.monotonic() >= deadline:
                return
            self._try_oldest()

    def _settle(self) -> None:
        while True:
            with self._lock:
                if not self._calls:
                    self._thread = None
                    return
            self._try_oldest()

    def _try_oldest(self) -> None:
        """Waits a moment for the oldest call, and settles it if it is over."""
        if (status := _native.core.bridge_Collect(self._handle)) > _native.DONE:
            if status == _native.NEWS:
                _native.forward_logs()
            return
        future, staged, explain = self._calls[0]
        try:
            outcome = explain(status) if status else staged.finish()
        except Exception as error:
            outcome = error
        self._calls.popleft()  # only now, since it was unfinished while its result was copied back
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
