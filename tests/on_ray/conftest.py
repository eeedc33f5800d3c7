import os
import time

import local_ray
import pytest
import ray
from actors import AsyncWorker, Worker


@pytest.fixture(scope="package", autouse=True)
def cluster():
    # Workers import the tests' modules by name.
    here = os.path.dirname(__file__)
    path = os.pathsep.join([os.path.dirname(here), os.path.dirname(local_ray.__file__)])
    with local_ray.cluster(num_cpus=3, runtime_env={"env_vars": {"PYTHONPATH": path}}):
        yield


KINDS = {
    "sync": lambda: Worker.remote(),
    "threaded": lambda: Worker.options(max_concurrency=3).remote(),
    "async": lambda: AsyncWorker.remote(),
}


@pytest.fixture(scope="package")
def pools(cluster):
    """Actors that outlive a test, which also shows that a job leaves nothing behind in them."""
    return {}


@pytest.fixture
def actors(request, pools):
    kind = getattr(request, "param", "sync")
    if kind not in pools:
        pools[kind] = [KINDS[kind]() for _ in range(4)]
    ray.get([actor.run.remote(lambda: None) for actor in pools[kind]])
    return pools[kind]


@pytest.fixture
def nothing_is_left_behind():
    yield
    deadline = time.monotonic() + 30
    while ray.available_resources().get("CPU") != 3:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert {group["state"] for group in ray.util.placement_group_table().values()} <= {"REMOVED"}
