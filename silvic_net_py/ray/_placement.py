"""Finds room on the cluster for the workers of `run`."""

import collections
import contextlib
import dataclasses
import time
from collections.abc import Iterable, Mapping
from typing import Any

import ray
from ray.util.scheduling_strategies import (
    NodeAffinitySchedulingStrategy,
    PlacementGroupSchedulingStrategy,
)

from .._errors import UsageError
from . import _compat
from ._events import Surveyed
from ._report import too_slow
from ._spread import spread

Bundle = dict[str, float]

_CHECK_EVERY = 2.0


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


@dataclasses.dataclass(frozen=True)
class Spot:
    """The place of one worker. With neither field, Ray chooses."""

    node: str | None = None
    bundle: int | None = None  # its index in the placement group, or -1 for any


class Placement:
    """Where a job's workers may start.

    A job of a fixed size reserves all of its places at once, so that two jobs never hold half each.
    One that can shrink reserves nothing: a placement group would wait for all of its bundles. The
    worker that replaces one on a lost or draining node stands outside the placement group.
    """

    def __init__(self, bundle: Bundle, least: int, timeout: float, *, spreads: bool) -> None:
        self._bundle, self._least, self._timeout, self._spreads = bundle, least, timeout, spreads
        self._group = _reserved_by_caller(bundle, least)
        self._is_callers = bool(self._group)
        self._vacant: list[Spot] = []
        self._usable: set[str] = set()  # the nodes that are alive, and not draining
        self._draining: dict[str, float] = {}
        self.check_room()

    def reserve(self, cleanup: contextlib.ExitStack) -> None:
        """Waits until the places of all workers are the job's."""
        if self._is_callers:
            return
        cleanup.callback(self._unreserve)
        deadline, count = time.monotonic() + self._timeout, self._least
        while True:
            self.survey()
            nodes = spread(count, self._free_room(), {}) if self._spreads else []
            if len(nodes) < count or len(self._usable) == 1:
                # This waits in line with other jobs, and tells an autoscaler what is needed.
                self._request([], deadline)
                self.survey()
                if not self._spreads or len(self._usable) == 1:
                    self._vacant = [Spot(None, index) for index in range(count)]
                    return
                room = collections.Counter(_nodes_of(self._group)) + self._free_room()
                nodes = spread(count, room, {})
                self._unreserve()
            # Ray never moves a bundle that is tied to its node. It would else reserve a lost node's
            # bundles anew, beside the workers that have moved off that node.
            if self._request(nodes, min(deadline, time.monotonic() + _CHECK_EVERY)):
                self._vacant = [Spot(node, index) for index, node in enumerate(nodes)]
                return
            self._unreserve()
            if time.monotonic() >= deadline:
                raise too_slow(count, self._timeout)

    def _request(self, nodes: list[str], deadline: float) -> bool:
        """Waits for a placement group. One that may stand anywhere raises at the deadline."""
        self._group = ray.util.placement_group(
            [self._bundle] * self._least,
            strategy="PACK",
            bundle_label_selector=[{"ray.io/node-id": node} for node in nodes] or None,
        )
        ready = self._group.ready()
        while True:
            left = max(deadline - time.monotonic(), 0)
            if ray.wait([ready], timeout=min(left, _CHECK_EVERY))[0]:
                return True
            _check_room(self._bundle, self._least)  # a new cluster may not have known its limits
            if time.monotonic() >= deadline:
                if nodes:
                    return False
                raise too_slow(self._least, self._timeout)

    def _unreserve(self) -> None:
        if self._group:
            ray.util.remove_placement_group(self._group)
            self._group = None

    def survey(self) -> Surveyed:
        """Looks at the cluster."""
        self._draining = _compat.on_cluster(_compat.draining_nodes)
        living = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
        self._usable = living.keys() - self._draining.keys()
        places = self._group.bundle_specs if self._is_callers else [living[n] for n in self._usable]
        return Surveyed(_room(places, self._bundle), self._draining)

    def _free_room(self) -> collections.Counter[str]:
        free = _compat.on_cluster(_compat.free_resources)
        return collections.Counter(
            {node: _room([free.get(node, {})], self._bundle) for node in sorted(self._usable)}
        )

    def has_room(self) -> bool:
        """Whether one more worker could start now."""
        return not self._is_callers and self._free_room().total() > 0

    def is_usable(self, spot: Spot) -> bool:
        """Whether a worker could still start there, as of the last survey."""
        return spot.node is None or spot.node in self._usable

    def has_better(self, spot: Spot) -> bool:
        """Whether a worker waits for room outside the placement group, which has a place free."""
        return spot == Spot() and any(each.bundle is not None for each in self._vacancies())

    def _vacancies(self) -> list[Spot]:
        vacant = self._vacant = [spot for spot in self._vacant if self.is_usable(spot)]
        if self._draining and any(spot.node is None for spot in vacant):
            where = _nodes_of(self._group)
            return [s for s in vacant if s.node or where[s.bundle or 0] not in self._draining]
        return vacant

    def take(self, count: int, running: list[str], promised: list[str]) -> list[Spot]:
        """Places for new workers, given the nodes of the job's running and of its awaited ones."""
        if self._is_callers:
            return [Spot(None, -1)] * count
        self.survey()
        spots = self._vacancies()[:count]
        self._vacant = [spot for spot in self._vacant if not any(spot is each for each in spots)]
        if len(spots) < count and self._spreads and len(self._usable) > 1:
            promised = [*promised, *(spot.node for spot in spots if spot.node)]
            room = self._free_room() - collections.Counter(promised)
            used = collections.Counter(n for n in [*running, *promised] if n in self._usable)
            spots += map(Spot, spread(count - len(spots), room, used))
        return spots + [Spot()] * (count - len(spots))

    def give_back(self, spot: Spot, node: str | None) -> None:
        """Keeps an ended worker's place for the next: Ray takes a while to report it as free."""
        if spot.bundle is not None and not self._is_callers:
            self._vacant.insert(0, spot)
        elif spot.bundle is None and node and len(self._usable) > 1:
            self._vacant.append(Spot(node))

    def options(self, spot: Spot) -> dict[str, Any]:
        """Ray's options for the worker in a place."""
        custom = dict(self._bundle)
        strategy: object = "DEFAULT"
        if spot.bundle is not None:
            strategy = PlacementGroupSchedulingStrategy(self._group, spot.bundle)
        elif spot.node:
            strategy = NodeAffinitySchedulingStrategy(spot.node, soft=False)
        return {
            "num_cpus": custom.pop("CPU", 0),
            "num_gpus": custom.pop("GPU", 0),
            "memory": custom.pop("memory", 0),
            "resources": custom,
            "scheduling_strategy": strategy,
        }

    def check_room(self) -> None:
        """Raises if too few can ever fit."""
        if not self._group:
            _check_room(self._bundle, self._least)


def _nodes() -> list[Mapping[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _room(places: Iterable[Mapping[str, float]], bundle: Bundle) -> int:
    return sum(
        min(int(place.get(name, 0) / each + 1e-6) for name, each in bundle.items())
        for place in places
    )


def _reserved_by_caller(bundle: Bundle, count: int) -> Any:
    """The placement group of a task or trial that captures its children, if they fit in it."""
    if _compat.is_client():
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


def _nodes_of(group: Any) -> list[str]:
    """Where each bundle of a placement group is. One that has no place now has no node."""
    table = _compat.on_cluster(ray.util.placement_group_table, group)
    return [node for _, node in sorted(table["bundles_to_node_id"].items())]


def _check_room(bundle: Bundle, count: int) -> None:
    room = _room(_nodes(), bundle)
    if room >= count:
        return
    if not _compat.on_cluster(_compat.may_grow_to, bundle, count):
        raise UsageError(
            f"the cluster can hold {room} workers of {bundle}, not {count}: lower "
            "num_workers or resources_per_worker, or add nodes"
        )
