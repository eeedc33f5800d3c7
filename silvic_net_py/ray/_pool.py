"""The actors of `run`: starting them, reaching them, and ending them."""

import dataclasses
import functools
import time
from collections.abc import Callable, Mapping
from typing import Any, Self

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from .. import _options
from . import _actor, _compat, _relay, _storing, _watchdog
from ._compat import Actor, Ref
from ._placement import Placement, Spot
from ._watchdog import Process, Watchdog
from ._worker import EXIT_WITHIN, Worker

# How long a worker has, at the end of a failed job, to come out of the user's function.
_COME_OUT_WITHIN = 2.0


@dataclasses.dataclass(eq=False)
class Handle:
    """The driver's hold on one worker."""

    number: int
    actor: Actor
    spot: Spot
    asked_at: float
    process: Process | None = None  # once it runs
    has_started: bool = False
    is_overdue: bool = False
    is_frozen: bool = False
    is_stuck: bool = False  # only its second thread takes tasks
    formation: _actor.Formation | None = None  # the last that it was asked to join


class Pool:
    """Leaves no actor behind when its block ends."""

    def __init__(
        self, placement: Placement, options: _options.Options, runtime_env: Mapping[str, Any] | None
    ) -> None:
        self.placement, self._options = placement, options
        self.handles: dict[int, Handle] = {}  # by number
        self._environment = {} if runtime_env is None else {"runtime_env": dict(runtime_env)}
        self._kind: Any = ray.remote(Worker)
        self._watchdog = Watchdog(options.heartbeat_timeout)
        self._relay: Actor = None
        self._exiting: list[tuple[Handle, Ref]] = []

    def start(self, numbers: list[int]) -> list[Handle]:
        """Asks Ray for new workers."""
        running = [each.process[0] for each in self.handles.values() if each.process]
        promised = [e.spot.node for e in self.handles.values() if e.spot.node and not e.process]
        spots = self.placement.take(len(numbers), running, promised)
        for number, spot in zip(numbers, spots, strict=True):
            options = self.placement.options(spot) | self._environment
            actor = self._kind.options(**options).remote()
            self.handles[number] = Handle(number, actor, spot, time.monotonic())
        return [self.handles[number] for number in numbers]

    def note_started(self, handle: Handle) -> None:
        """Notes that a worker has imported the user's function."""
        handle.has_started = True
        if self._relay is not None:
            _compat.call(handle.actor, _relay.serve, self._relay, handle.number)

    def open_relay(self) -> None:
        """Gives the workers their second thread. Until the first call, none has a use for it."""
        if self._relay is None:
            # With a soft affinity, Ray puts an actor that needs no resources on a random node.
            here: Any = NodeAffinitySchedulingStrategy(_compat.driver_node(), soft=False)
            # Each worker keeps one call waiting there, and the driver a few for each worker.
            kind: Any = ray.remote(_relay.Relay)
            options = {"num_cpus": 0, "max_concurrency": 16 * _options.MAX_WORLD}
            self._relay = kind.options(scheduling_strategy=here, **options).remote()
            for each in self.handles.values():
                if each.has_started:
                    self.note_started(each)

    def send(self, handle: Handle, task: Callable[..., object], *args: object) -> Ref:
        """Runs a function of `_actor` for a worker's formation, after the worker's other tasks."""
        if handle.is_stuck:
            return self.send_aside(handle, task, *args)
        return _compat.call(handle.actor, task, handle.formation, *args)

    def send_aside(self, handle: Handle, task: Callable[..., object], *args: object) -> Ref:
        """Runs such a function on a worker's second thread, beside the user's."""
        self.open_relay()
        return self._relay.ask.remote(handle.number, (task, (handle.formation, *args)))

    def frozen(self) -> set[Handle]:
        """The workers that are frozen. The answer is only as fresh as this is called often."""
        self._watchdog.poll([each.process for each in self.handles.values() if each.process])
        return {each for each in self.handles.values() if each.process in self._watchdog.frozen}

    def end(self, handle: Handle, *, kill: bool) -> None:
        """Ends a worker. Only one whose main thread is free can do without a kill."""
        del self.handles[handle.number]
        self.placement.give_back(handle.spot, handle.process[0] if handle.process else None)
        if kill:
            ray.kill(handle.actor)
        else:
            self._exiting.append((handle, handle.actor.exit.remote(handle.formation)))
            handle.asked_at = time.monotonic()

    def reap(self) -> None:
        """Kills the workers that should have exited by now."""
        while self._exiting and time.monotonic() > self._exiting[0][0].asked_at + EXIT_WITHIN:
            ray.kill(self._exiting.pop(0)[0].actor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        try:
            free = self._await_free()
            try:
                if self._options.storage is not None:
                    self._store(free, raises=kind is None)
            finally:
                for each in list(self.handles.values()):
                    self.end(each, kill=each not in free)
                exiting = [each.process for each, _ in self._exiting if each.process]
                _watchdog.await_exits(exiting, EXIT_WITHIN)
        finally:
            self._watchdog.stop()
            for each in [*self.handles.values(), *(handle for handle, _ in self._exiting)]:
                ray.kill(each.actor)
            if self._relay is not None:
                ray.kill(self._relay)

    def _living(self) -> list[Handle]:
        return [each for each in self.handles.values() if each.has_started and not each.is_frozen]

    def _await_free(self) -> set[Handle]:
        """Ends the workers' groups, and returns those workers that are out of the function."""
        for each in self._living():
            if each.formation and self._relay is not None:
                self.send_aside(each, _actor.abort, "the job has ended")
        asked = {
            self.send(each, _actor.abort, "the job has ended")
            if each.formation
            else _compat.ping(each.actor): each
            for each in self._living()
            if not each.is_stuck
        }
        return _answering(asked, _COME_OUT_WITHIN)

    def _store(self, free: set[Handle], *, raises: bool) -> None:
        holders = [each for each in self._living() if each.formation]
        busy = {self.send_aside(e, _actor.standing): e for e in holders if e not in free}
        reachable = free | _answering(busy, self._options.heartbeat_timeout)
        holders = [each for each in holders if each in reachable]
        senders = [
            functools.partial(self.send if each in free else self.send_aside, each)
            for each in holders
        ]

        def frozen() -> set[int]:
            still = self.frozen()
            return {index for index, each in enumerate(holders) if each in still}

        _storing.store_and_leave(senders, self._options.timeout, raises=raises, frozen=frozen)


def _answering(asked: dict[Ref, Handle], within: float) -> set[Handle]:
    """The workers whose task has ended in time, if only by their death."""
    ready = ray.wait(list(asked), num_returns=len(asked), timeout=within)[0] if asked else []
    return {asked[ref] for ref in ready}
