"""A job on a cluster that loses a node and gains one."""

import logging
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import local_ray
import pytest
import ray
from ray._private import ray_constants
from ray.cluster_utils import Cluster
from recovering import expected, once, train

import silvic_net_py as sn


@pytest.fixture(scope="module")
def cluster():
    variables = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_health_check_period_ms": "1000",
        "RAY_health_check_initial_delay_ms": "1000",
        "PYTHONPATH": str(Path(__file__).parents[1]),
    }
    with (
        mock.patch.dict(os.environ, local_ray.quiet_environment() | variables),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
    ):
        cluster = Cluster(True, head_node_args={"num_cpus": 2, "include_dashboard": False})
        try:
            ray.init(cluster.address, logging_level=logging.WARNING)
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def nothing_is_left():
    actors = {actor["State"] for actor in ray._private.state.actors().values()}
    groups = {group["state"] for group in ray.util.placement_group_table().values()}
    return actors <= {"DEAD"} and groups <= {"REMOVED"}


def start(threads, folder, **options):
    """The job leaves a file for each size that it has had, and goes on until it is told."""

    def meanwhile(group, state):
        once(folder, f"size {group.world_size} in process {os.getpid()}")
        once(folder, f"size {group.world_size}")
        time.sleep(0 if (folder / "enough").exists() else 0.1)

    job = threads.submit(sn.ray.run, train, 4, args=(900, meanwhile), max_failures=1, **options)
    wait_for((folder / "size 4").exists)
    time.sleep(0.5)
    return job


@pytest.mark.parametrize("min_workers", [2, None], ids=["shrinks", "waits"])
def test_a_job_outlives_a_node(cluster, tmp_path, min_workers):
    node = cluster.add_node(num_cpus=2)
    with ThreadPoolExecutor(1) as threads:
        job = start(threads, tmp_path, min_workers=min_workers)
        cluster.remove_node(node, allow_graceful=False)
        if min_workers:
            wait_for((tmp_path / "size 2").exists)
        node = cluster.add_node(num_cpus=2)
        wait_for(lambda: job.done() or len(list(tmp_path.glob("size 4 in*"))) == 6)
        (tmp_path / "enough").touch()
        results = job.result()
    steps, sizes = zip(*results[0]["steps"], strict=True)
    assert steps == tuple(range(900)) and set(sizes) == {4, min_workers or 4} and sizes[-1] == 4
    assert (results[3]["weights"] == expected(results[0]["steps"])).all()
    wait_for(nothing_is_left)
    cluster.remove_node(node)


def test_a_job_that_cannot_go_on_raises_the_root_cause_and_leaves_nothing(cluster, tmp_path):
    node = cluster.add_node(num_cpus=2)
    with ThreadPoolExecutor(1) as threads:
        job = start(threads, tmp_path, min_workers=3, connect_timeout=12)
        cluster.remove_node(node, allow_graceful=False)
        with pytest.raises(sn.PeerLostError, match="could not go on: 3 workers"):
            job.result()
    wait_for(nothing_is_left)
