"""Starts a Ray that stays on loopback, for the examples, the tests and the benchmark.

Left to its defaults, `ray.init()` looks for a route to a public DNS server to pick the node's
address, and queries the cloud metadata addresses even when usage statistics are off.
"""

import contextlib
import functools
import logging
import os
import site
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import ray
from ray._private import ray_constants

_OBJECT_STORE = 1 << 29


@functools.cache
def _home() -> tempfile.TemporaryDirectory[str]:
    """Ray saves its token there once, and this process's later clusters need it too."""
    home = tempfile.TemporaryDirectory(prefix="silvic-ray-")
    # Ray skips the query if the home folder holds the file of a cluster that it launched.
    Path(home.name, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    return home


def quiet_environment() -> dict[str, str]:
    """The variables that keep Ray's processes from asking which cloud they are in."""
    base = site.getuserbase()
    return {"HOME": _home().name, "PYTHONUSERBASE": base, "RAY_USAGE_STATS_ENABLED": "0"}


@contextlib.contextmanager
def _on_loopback(**more: str) -> Iterator[None]:
    # Despite its name, this makes 127.0.0.1 the node's address on Linux too. This process read it
    # when it imported Ray, so the constant needs changing as well.
    variables = quiet_environment() | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"} | more
    with (
        mock.patch.dict(os.environ, variables),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
    ):
        yield


@contextlib.contextmanager
def cluster(address: str | None = None, **options: Any) -> Iterator[None]:
    """Runs the block on the cluster at `address`, or else on a new one on loopback."""
    with contextlib.ExitStack() as stack:
        if address is None:
            stack.enter_context(_on_loopback())
            options = {"include_dashboard": False, "object_store_memory": _OBJECT_STORE} | options
        stack.callback(ray.shutdown)
        ray.init(address or "local", logging_level=logging.WARNING, **options)
        yield


@contextlib.contextmanager
def nodes(cpus: Iterable[int]) -> Iterator[Any]:
    """Runs the block on a head without CPUs and further nodes, and yields Ray's `Cluster`."""
    from ray.cluster_utils import Cluster

    checks = {"RAY_health_check_period_ms": "1000", "RAY_health_check_initial_delay_ms": "1000"}
    head = {"num_cpus": 0, "include_dashboard": False, "object_store_memory": _OBJECT_STORE}
    with _on_loopback(**checks), contextlib.ExitStack() as stack:
        local: Any = Cluster(True, head_node_args=head)
        stack.callback(local.shutdown)
        for count in cpus:
            add_node(local, count)
        stack.enter_context(cluster(local.address))
        yield local


def add_node(local: Any, cpus: int) -> Any:
    """Adds a node to a cluster that `nodes` has started."""
    return local.add_node(num_cpus=cpus, object_store_memory=_OBJECT_STORE)
