"""The futures of async calls, which the engine runs in order without the GIL."""

import asyncio
import collections
import concurrent.futures
import threading
from collections.abc import Callable, Generator
from typing import Any, TypeVar

from . import _native
from ._errors import SilvicError
from ._staging import Staged

_T = TypeVar("_T")


class Future(concurrent.futures.Future[_T]):
    """The result of an async call. It can be awaited, and cannot be cancelled."""

    def __await__(self) -> Generator[Any, None, _T]:
        return asyncio.wrap_future(self).__await__()


class Pending:
    """A group's unfinished async calls. A thread settles them, and ends when there are none."""

    def __init__(self, handle: int) -> None:
        self._handle = handle
        self._lock = threading.RLock()
        self._calls: collections.deque[tuple[Future[Any], Staged]] = collections.deque()
        self._thread: threading.Thread | None = None

    def add(
        self, staged: Staged, submit: Callable[[], None], explain: Callable[[int], Exception]
    ) -> Future[Any]:
        """Submits a call, and holds its buffers until it is over. `explain` redeems a ticket."""
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()
        with self._lock:
            if self._thread is None:
                thread = threading.Thread(target=self._settle, args=(explain,), daemon=True)
                thread.start()
                self._thread = thread
            try:
                self._calls.append((future, staged))
                submit()
            except BaseException as error:
                # After anything but a refusal, the engine may or may not have the call.
                if not isinstance(error, SilvicError | TypeError):
                    _native.abort(self._handle, f"it was interrupted by {type(error).__name__}")
                self._calls.pop()
                raise
        # A callback may wait for a call that it makes, which no other thread would settle.
        while self._thread is threading.current_thread() and not future.done():
            self._settle_oldest(explain)
        return future

    def _settle(self, explain: Callable[[int], Exception]) -> None:
        while True:
            with self._lock:
                if not self._calls:
                    self._thread = None
                    return
            self._settle_oldest(explain)

    def _settle_oldest(self, explain: Callable[[int], Exception]) -> None:
        while (status := _native.core.bridge_Collect(self._handle)) > _native.DONE:
            if status == _native.NEWS:
                _native.forward_logs()
        future, staged = self._calls.popleft()
        try:
            if status:
                raise explain(status)
            result = staged.finish()
        except Exception as error:
            future.set_exception(error)
        else:
            future.set_result(result)

    def join(self) -> None:
        """Waits until all are settled, which is soon once the group has ended."""
        thread = self._thread
        if thread and thread is not threading.current_thread():
            thread.join(5)  # a callback of the user's may be holding it
