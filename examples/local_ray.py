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
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import ray
from ray._private import ray_constants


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
def cluster(address: str | None = None, **options: Any) -> Iterator[None]:
    """Runs the block on the cluster at `address`, or else on a new one on loopback."""
    with contextlib.ExitStack() as stack:
        if address is None:
            variables = quiet_environment()
            # Despite its name, this makes 127.0.0.1 the node's address on Linux too. This process
            # read it when it imported Ray, so the constant needs changing as well.
            variables["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
            stack.enter_context(mock.patch.dict(os.environ, variables))
            stack.enter_context(mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
            options = {"include_dashboard": False, "object_store_memory": 1 << 29} | options
        stack.callback(ray.shutdown)
        ray.init(address or "local", logging_level=logging.WARNING, **options)
        yield
