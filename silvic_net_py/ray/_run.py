"""One call that places workers, runs a function on them, and cleans up."""

import contextlib
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from .. import _options, _registry
from .._errors import CollectiveError, PeerLostError, RendezvousError, UsageError
from .._native import log
from . import _job

_T = TypeVar("_T")


class Worker:
    """The actor of one rank."""

    def run(self, fn: Callable[..., _T], *args: Any) -> _T:
        """Runs the function."""
        return _registry.call(fn, _registry.get_group(), *args)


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
    bundle = _bundle(resources_per_worker or {})
    plan = _job.plan("default", interface, ports, options)
    if not ray.is_initialized():
        ray.init()
    _check_room(bundle, num_workers)
    # Stored once, however many ranks and attempts read them.
    arguments = [arg if isinstance(arg, ray.ObjectRef) else ray.put(arg) for arg in (fn, *args)]
    for failures in itertools.count(1):
        try:
            with contextlib.ExitStack() as cleanup:
                actors = _place(bundle, num_workers, plan.options.connect_timeout, cleanup)
                job = _job.Job(plan)
                job._form(actors, replaces=None)
                return job.get([actor.run.remote(*arguments) for actor in actors])
        except CollectiveError as error:
            lost = isinstance(error, PeerLostError) or _job.is_death(error.__cause__)
            if not lost or failures > max_failures:
                raise
            log.warning("starting over after failure %d of %d: %s", failures, max_failures, error)
    raise AssertionError("the loop never ends")


def _bundle(resources: Mapping[str, float]) -> dict[str, float]:
    if not isinstance(resources, Mapping):
        raise TypeError(
            f'resources_per_worker must be a dict such as {{"CPU": 2}}, not {resources!r}'
        )
    if any(not 0 <= amount < math.inf for amount in resources.values()):
        raise UsageError(f"resources_per_worker has an impossible amount: {resources}")
    if not (bundle := {k: float(v) for k, v in {"CPU": 1, **resources}.items() if v}):
        raise UsageError("resources_per_worker must ask for something, such as 0.1 CPU")
    return bundle


def _check_room(bundle: dict[str, float], num_workers: int) -> None:
    room = sum(
        min(int(node["Resources"].get(name, 0) / amount + 1e-6) for name, amount in bundle.items())
        for node in ray.nodes()
        if node["Alive"]
    )
    if room < num_workers and not _may_grow_to(bundle, num_workers):
        raise UsageError(
            f"the cluster can hold {room} workers of {bundle}, not {num_workers}: lower "
            "num_workers or resources_per_worker, or add nodes"
        )


def _may_grow_to(bundle: dict[str, float], num_workers: int) -> bool:
    """Whether an autoscaler could add enough. Ray has no public way to ask."""
    try:
        limits = ray._private.state.state.get_max_resources_from_cluster_config()
    except AttributeError:
        return True
    return all((limits or {}).get(name, 0) >= each * num_workers for name, each in bundle.items())


def _place(
    bundle: dict[str, float], num_workers: int, timeout: float, cleanup: contextlib.ExitStack
) -> list[Any]:
    placement = ray.util.placement_group([bundle] * num_workers, strategy="PACK")
    cleanup.callback(ray.util.remove_placement_group, placement)
    if not ray.wait([placement.ready()], timeout=timeout)[0]:
        raise RendezvousError(
            f"{num_workers} workers of {bundle} were not placed within connect_timeout, "
            f"{timeout:g} s: see in `ray status` what holds the cluster's resources"
        )
    nodes = ray.util.placement_group_table(placement)["bundles_to_node_id"]
    custom = dict(bundle)
    worker: Any = ray.remote(
        num_cpus=custom.pop("CPU", 0),
        num_gpus=custom.pop("GPU", 0),
        memory=custom.pop("memory", 0),
        resources=custom,
    )(Worker)
    actors = []
    for index in sorted(nodes, key=nodes.get):
        strategy = PlacementGroupSchedulingStrategy(placement, index)
        actors.append(worker.options(scheduling_strategy=strategy).remote())
        cleanup.callback(ray.kill, actors[-1])
    return actors
