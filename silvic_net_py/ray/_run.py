"""One call that places workers, runs a function on them, and cleans up."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import ray
from ray.exceptions import RayTaskError

from .. import _options
from .._errors import RendezvousError, summarize
from .._native import log
from . import _job, _placement
from ._attempt import Attempt, Outcome
from ._budget import Budget
from ._compat import Ref
from ._pool import Pool

_T = TypeVar("_T")


def run(
    fn: Callable[..., _T],
    num_workers: int,
    *,
    args: Sequence[Any] = (),
    resources_per_worker: Mapping[str, float] | None = None,
    max_failures: int = 0,
    min_workers: int | None = None,
    interface: str | None = None,
    ports: _options.Ports = None,
    **options: Any,
) -> list[_T]:
    """Runs `fn(group, *args)` on new actors, and returns the results by rank.

    Each actor takes one CPU, unless `resources_per_worker` says otherwise. Those of one node get
    consecutive ranks. After a lost worker or a broken link it calls `fn` again, up to
    `max_failures` times, and the group's checkpoints are still there. A new worker takes the lost
    one's rank; or with `min_workers`, the survivors go on at once and the group grows back later.
    Any other failure is raised as by `Job.get`.
    """
    _options.task(fn, args)
    num_workers = _options.integer("num_workers", num_workers, 1, _options.MAX_WORLD)
    max_failures = _options.integer("max_failures", max_failures, 0, 2**63)
    least = num_workers if min_workers is None else min_workers
    least = _options.integer("min_workers", least, 1, num_workers)
    bundle = _placement.bundle_of(resources_per_worker or {})
    plan = _job.plan("default", interface, ports, options)
    if not ray.is_initialized():
        ray.init()
    # Stored once, however many ranks and attempts read them.
    arguments = [arg if isinstance(arg, ray.ObjectRef) else ray.put(arg) for arg in (fn, *args)]
    with contextlib.ExitStack() as cleanup:
        timeout, heartbeat = plan.options.connect_timeout, plan.options.heartbeat_timeout
        placement = _placement.Placement(bundle, least, num_workers, timeout, cleanup)
        pool = Pool(placement, least, num_workers, arguments, heartbeat)
        cleanup.callback(pool.close)
        job = _job.Job(dataclasses.replace(plan, recovers=max_failures > 0))
        return _Retries(job, pool, Budget(max_failures)).run(arguments)


class _Retries:
    """Makes attempts until one has results."""

    def __init__(self, job: _job.Job, pool: Pool, budget: Budget) -> None:
        self._job, self._pool, self._budget = job, pool, budget

    def run(self, arguments: list[Ref]) -> list[Any]:
        outcome, size = Outcome(), 0
        while outcome.results is None:
            try:
                actors = self._pool.fill(self._job._attempt.options.connect_timeout, self._may_lose)
            except RendezvousError as error:
                if outcome.failure is None:
                    raise
                outcome.failure.add_note(f"The job could not go on: {error}")
                raise outcome.failure from outcome.failure.__cause__
            if outcome.failure:
                self._report(outcome, len(actors))
            elif 0 < size < len(actors):
                log.info("the group grows from %d workers to %d", size, len(actors))
            size, outcome = (
                len(actors),
                Attempt(self._job, self._pool, self._budget).make(actors, arguments),
            )
            if outcome.failure:
                self._budget.spend(self._pool.nodes_of(outcome.lost))
            for rank in outcome.lost:
                self._pool.drop(rank)
            if outcome.failure and not outcome.holds_state:
                self._pool.drop_members()
        return outcome.results

    def _may_lose(self, error: Exception) -> bool:
        if not self._budget.allows(set()):
            return False
        self._budget.spend(set())
        log.warning(
            "a worker was lost as it started, and another takes its place: %s", summarize(error)
        )
        return True

    def _report(self, outcome: Outcome, size: int) -> None:
        failure = outcome.failure
        log.warning(
            "failure %d of %d: lost %s; %s with %d workers; the cause: %s",
            min(self._budget.spent(), self._budget.most),
            self._budget.most,
            ", ".join(f"rank {rank}" for rank in outcome.lost) or "a link",
            "going on" if outcome.holds_state else "starting afresh",
            size,
            failure.cause if isinstance(failure, RayTaskError) else failure,
        )
