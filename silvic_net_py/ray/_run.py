"""One call that places workers, runs a function on them, and cleans up."""

import contextlib
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import ray

from .. import _options
from .._errors import CollectiveError, PeerLostError
from .._launch import registry
from .._native import log
from . import _job, _placement

_T = TypeVar("_T")


class Worker:
    """The actor of one rank."""

    def run(self, fn: Callable[..., _T], *args: Any) -> _T:
        """Runs the function."""
        return registry.call(fn, registry.get_group(), *args)


def run(
    fn: Callable[..., _T],
    num_workers: int,
    *,
    args: Sequence[Any] = (),
    resources_per_worker: Mapping[str, float] | None = None,
    max_failures: int = 0,
    interface: str | None = None,
    ports: _options.Ports = None,
    **options: Any,
) -> list[_T]:
    """Runs `fn(group, *args)` on new actors, and returns the results by rank.

    Each actor takes one CPU, unless `resources_per_worker` says otherwise. Those of one node get
    consecutive ranks. After a lost worker it starts over, up to `max_failures` times; any other
    failure is raised as by `Job.get`.
    """
    _options.task(fn, args)
    num_workers = _options.integer("num_workers", num_workers, 1, _options.MAX_WORLD)
    max_failures = _options.integer("max_failures", max_failures, 0, 2**63)
    bundle = _placement.bundle_of(resources_per_worker or {})
    plan = _job.plan("default", interface, ports, options)
    if not ray.is_initialized():
        ray.init()
    # Stored once, however many ranks and attempts read them.
    arguments = [arg if isinstance(arg, ray.ObjectRef) else ray.put(arg) for arg in (fn, *args)]
    for failures in itertools.count(1):
        try:
            with contextlib.ExitStack() as cleanup:
                actors = _placement.place(
                    Worker, bundle, num_workers, plan.options.connect_timeout, cleanup
                )
                job = _job.Job(plan)
                job._form(actors, replaces=None)
                return job.get([actor.run.remote(*arguments) for actor in actors])
        except CollectiveError as error:
            lost = isinstance(error, PeerLostError) or _job.is_death(error.__cause__)
            if not lost or failures > max_failures:
                raise
            log.warning("starting over after failure %d of %d: %s", failures, max_failures, error)
    raise AssertionError("the loop never ends")
