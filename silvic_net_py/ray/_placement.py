"""Finds room on the cluster for the workers of `run`."""

import contextlib
import time
from collections.abc import Iterable, Mapping
from typing import Any

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from .._errors import RendezvousError, UsageError
from . import _compat

Bundle = dict[str, float]


def bundle_of(resources: Mapping[str, float]) -> Bundle:
    """Checks what each worker asks for."""
    if not isinstance(resources, Mapping):
        raise TypeError(
            f'resources_per_worker must be a dict such as {{"CPU": 2}}, not {resources!r}'
        )
    if any(not 0 <= amount < 1e18 for amount in resources.values()):
        raise UsageError(f"resources_per_worker has an impossible amount: {resources}")
    if not (bundle := {k: float(v) for k, v in {"CPU": 1, **resources}.items() if v}):
        raise UsageError("resources_per_worker must ask for something, such as 0.1 CPU")
    return bundle


class Placement:
    """Where a job's workers may start.

    One that can shrink reserves nothing: a placement group would wait for all of its bundles.
    """

    def __init__(
        self, bundle: Bundle, least: int, most: int, timeout: float, cleanup: contextlib.ExitStack
    ) -> None:
        self._bundle, self._least, self._timeout = bundle, least, timeout
        self._group = _reserved_by_caller(bundle, least)
        self._is_own = not self._group and least == most
        if self._is_own:
            self._group = _reserve(bundle, most, timeout, cleanup)
        self.check_room()

    def options(self, slot: int) -> dict[str, Any]:
        """Ray's options for the worker in one of the job's places."""
        custom = dict(self._bundle)
        strategy: object = "DEFAULT"
        if self._group:
            strategy = PlacementGroupSchedulingStrategy(self._group, slot if self._is_own else -1)
        return {
            "num_cpus": custom.pop("CPU", 0),
            "num_gpus": custom.pop("GPU", 0),
            "memory": custom.pop("memory", 0),
            "resources": custom,
            "scheduling_strategy": strategy,
        }

    def room(self) -> int:
        """How many workers would fit, if nothing else ran."""
        return _room(self._group.bundle_specs if self._group else _nodes(), self._bundle)

    def check_room(self) -> None:
        """Raises if too few can ever fit."""
        if not self._group:
            _check_room(self._bundle, self._least)

    def too_slow(self) -> RendezvousError:
        """The error for workers that have not started in time."""
        return _not_placed(self._bundle, self._least, self._timeout)


def _nodes() -> list[Mapping[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _room(places: Iterable[Mapping[str, float]], bundle: Bundle) -> int:
    return sum(
        min(int(place.get(name, 0) / each + 1e-6) for name, each in bundle.items())
        for place in places
    )


def _reserved_by_caller(bundle: Bundle, count: int) -> Any:
    """The placement group of a task or trial that captures its children, if they fit in it."""
    if ray.util.client.ray.is_connected():
        return None
    context, placement = ray.get_runtime_context(), ray.util.get_current_placement_group()
    if placement is None or not context.should_capture_child_tasks_in_placement_group:
        return None
    bundles = [dict(each) for each in placement.bundle_specs]
    # A task gives its CPU back while it waits, and an actor does not.
    own = {
        n: v
        for n, v in context.get_assigned_resources().items()
        if v and (n != "CPU" or context.get_actor_id())
    }
    for each in bundles:
        if own and _room([each], own):
            each.update({name: each[name] - amount for name, amount in own.items()})
            break
    return placement if _room(bundles, bundle) >= count else None


def _reserve(bundle: Bundle, count: int, timeout: float, cleanup: contextlib.ExitStack) -> Any:
    _check_room(bundle, count)
    placement = ray.util.placement_group([bundle] * count, strategy="PACK")
    cleanup.callback(ray.util.remove_placement_group, placement)
    ready, deadline = placement.ready(), time.monotonic() + timeout
    while not ray.wait([ready], timeout=min(max(deadline - time.monotonic(), 0), 2))[0]:
        _check_room(bundle, count)  # a new cluster may not have known its limits before
        if time.monotonic() >= deadline:
            raise _not_placed(bundle, count, timeout)
    return placement


def _not_placed(bundle: Bundle, count: int, timeout: float) -> RendezvousError:
    return RendezvousError(
        f"{count} workers of {bundle} were not placed within connect_timeout, {timeout:g} s: see "
        "in `ray status` what holds the cluster's resources, and whether it can grow"
    )


def _check_room(bundle: Bundle, count: int) -> None:
    room = _room(_nodes(), bundle)
    if room >= count:
        return
    if ray.util.client.ray.is_connected():  # only a process on the cluster can ask
        may_grow = ray.get(ray.remote(num_cpus=0)(_compat.may_grow_to).remote(bundle, count))
    else:
        may_grow = _compat.may_grow_to(bundle, count)
    if not may_grow:
        raise UsageError(
            f"the cluster can hold {room} workers of {bundle}, not {count}: lower "
            "num_workers or resources_per_worker, or add nodes"
        )
