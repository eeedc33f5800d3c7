"""Carries the driver's requests to a worker whose main thread is in the user's function.

Ray gives an actor a second thread only by taking all of its tasks off the main one, where the
user's function belongs. So each worker has a thread of its own, which fetches requests from here.
"""

import asyncio
import collections
import contextlib
import itertools
import threading
import time
from collections.abc import Callable
from typing import Any

import ray

from ._compat import Actor

Request = tuple[Callable[..., object], tuple[Any, ...]]  # as for `__ray_call__`

_TRY_AGAIN_AFTER = 0.5


class Relay:
    """An async actor, one for each job."""

    def __init__(self) -> None:
        self._requests: dict[int, asyncio.Queue[tuple[int, Request]]]
        self._requests = collections.defaultdict(asyncio.Queue)
        self._replies: dict[int, asyncio.Future[Any]] = {}
        self._tickets = itertools.count()

    async def ask(self, worker: int, request: Request) -> Any:
        """Returns what a function has returned in a worker, or raises what it has raised."""
        ticket = next(self._tickets)
        reply = self._replies[ticket] = asyncio.get_running_loop().create_future()
        self._requests[worker].put_nowait((ticket, request))
        return await reply

    async def fetch(self, worker: int) -> tuple[int, Request]:
        """Waits for a worker's next request."""
        return await self._requests[worker].get()

    async def reply(self, ticket: int, value: object, error: Exception | None) -> None:
        """Takes a worker's reply."""
        if reply := self._replies.pop(ticket, None):
            reply.set_exception(error) if error else reply.set_result(value)


def serve(worker: object, relay: Actor, number: int) -> None:
    """Starts the thread that answers a worker's requests, in order, until the relay ends."""

    def answer(ticket: int, task: Callable[..., object], args: tuple[Any, ...]) -> None:
        try:
            relay.reply.remote(ticket, task(worker, *args), None)
        except Exception as error:
            relay.reply.remote(ticket, None, error)

    def loop() -> None:
        with contextlib.suppress(ray.exceptions.RayError):
            while True:
                try:
                    # Unlike ray.get, a future waits outside Ray, which may shut down meanwhile.
                    ticket, (task, args) = relay.fetch.remote(number).future().result()
                except ray.exceptions.ActorUnavailableError:
                    time.sleep(_TRY_AGAIN_AFTER)
                else:
                    answer(ticket, task, args)

    threading.Thread(target=loop, name="silvic-net relay", daemon=True).start()
