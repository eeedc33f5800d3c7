import _thread
import atexit
import os
import threading
import time

import numpy as np
import pytest
import ray
from recovering import is_gone

import silvic_net_py as sn

pytestmark = pytest.mark.usefixtures("nothing_is_left_behind")


def test_run_starts_over_after_a_lost_worker(tmp_path):
    def work(group, data, marker):
        if group.rank == 1 and not marker.exists():
            marker.touch()
            os._exit(1)
        try:
            return group.rank, group.allreduce(data.copy()).tolist()
        except sn.PeerLostError as error:  # as torch does inside backward()
            raise RuntimeError(f"in a callback: {error}") from None

    with pytest.raises(sn.PeerLostError, match="rank 1"):
        sn.ray.run(work, 2, args=(np.ones(1), tmp_path / "first"))
    args, half = (np.ones(1), tmp_path / "second"), {"CPU": 0.5}
    results = sn.ray.run(work, 4, args=args, resources_per_worker=half, max_failures=1)
    assert results == [(rank, [4]) for rank in range(4)]


def test_a_users_error_is_not_retried(tmp_path):
    def work(group):
        if group.rank == 1:
            (tmp_path / str(os.getpid())).touch()
            raise KeyError("shard")
        group.barrier()

    with pytest.raises(KeyError, match="shard"):
        sn.ray.run(work, 2, max_failures=3)
    assert len(list(tmp_path.iterdir())) == 1


def test_workers_get_their_environment_and_exit_as_a_normal_process_does(tmp_path):
    def work(group):
        file = (tmp_path / str(group.rank)).open("w")
        file.write("whole")
        atexit.register(file.close)
        atexit.register(time.sleep, 1)
        names = "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "COLOUR"
        return *map(os.environ.get, names), threading.current_thread() is threading.main_thread()

    results = sn.ray.run(work, 2, runtime_env={"env_vars": {"COLOUR": "green"}})
    assert results == [(rank, "2", rank, "2", "green", True) for rank in "01"]
    assert [path.read_text() for path in tmp_path.iterdir()] == ["whole"] * 2


def test_ctrl_c_ends_the_workers(tmp_path):
    def work(group):
        (tmp_path / "running").touch()
        time.sleep(1000)

    def interrupt():
        while not (tmp_path / "running").exists():
            time.sleep(0.05)
        _thread.interrupt_main()

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        sn.ray.run(work, 2)


def test_run_uses_the_bundles_that_its_task_has_reserved():
    def task():
        return sn.ray.run(lambda group: group.allreduce(1), 2, connect_timeout=30)

    reserved = ray.util.placement_group([{"CPU": 1}] * 3)
    strategy = ray.util.scheduling_strategies.PlacementGroupSchedulingStrategy(reserved, 0, True)
    assert ray.get(ray.remote(scheduling_strategy=strategy)(task).remote()) == [2, 2]
    ray.util.remove_placement_group(reserved)


def test_a_ref_that_a_worker_returns_outlives_it():
    def work(group):
        return {"deep": ray.put([ray.put(np.full(100_000, group.rank))])}, os.getpid()

    results = sn.ray.run(work, 2)
    assert all(is_gone(process) for _, process in results)
    assert [ray.get(ray.get(result["deep"])[0])[-1] for result, _ in results] == [0, 1]
