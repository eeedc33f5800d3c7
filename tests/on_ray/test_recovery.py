"""`run` and `reconnect` carry a job's checkpoints past the loss of workers."""

import ctypes
import json
import os
import signal
import time

import pytest
import ray
from actors import Worker, on_all
from recovering import expected, is_gone, once, strike, train

import silvic_net_py as sn

pytestmark = pytest.mark.usefixtures("nothing_is_left_behind")


def recoveries(caplog):
    return [record.message for record in caplog.records if record.message.startswith("failure ")]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_new_worker_takes_the_lost_rank_and_the_bits_are_the_same(tmp_path, caplog, number):
    def meanwhile(group, state):
        once(tmp_path, f"{group.rank}-{os.getpid()}")
        if (group.rank, len(state["steps"])) == (1, 5):
            strike(tmp_path, "struck", number)

    results = sn.ray.run(train, 3, args=(9, meanwhile), max_failures=1, heartbeat_timeout=1)
    for result in results:
        assert result["steps"] == [(step, 3) for step in range(9)]
        assert (result["weights"] == expected(result["steps"])).all()
    processes = [[path.name[2:] for path in tmp_path.glob(f"{rank}-*")] for rank in range(3)]
    assert list(map(len, processes)) == [1, 2, 1] and all(map(is_gone, processes[1]))
    assert "lost rank 1; waiting for new workers: 2 of 3 are ready" in caplog.text
    (line,) = recoveries(caplog)
    assert "lost rank 1; going on with 3 workers" in line


def test_the_survivors_go_on_at_once_and_the_group_grows_back(tmp_path, caplog):
    def meanwhile(group, state):
        if (group.rank, len(state["steps"])) == (0, 2):
            strike(tmp_path, "struck")
        if group.world_size < 3:
            once(tmp_path, f"{os.getpid()} was {group.rank}")
            time.sleep(0.2)

    results = sn.ray.run(train, 3, args=(150, meanwhile), max_failures=1, min_workers=2)
    steps, sizes = zip(*results[0]["steps"], strict=True)
    assert steps == tuple(range(150)) and (sizes[1], sizes[2], sizes[-1]) == (3, 2, 3)
    assert all((result["weights"] == expected(result["steps"])).all() for result in results)
    assert all((tmp_path / f"{results[rank]['process']} was {rank}").exists() for rank in (0, 1))
    (line,) = recoveries(caplog)
    assert "lost rank 0; going on with 2 workers" in line


def test_a_job_may_start_with_as_few_as_min_workers():
    assert sn.ray.run(lambda group: group.world_size, 5, max_failures=-1, min_workers=2) == [3] * 3
    with pytest.raises(sn.UsageError, match="the cluster can hold 3"):
        sn.ray.run(print, 5, max_failures=1, min_workers=4)
    with pytest.raises(sn.UsageError, match="min_workers must be between 1 and 2"):
        sn.ray.run(print, 2, min_workers=3)
    with pytest.raises(sn.UsageError, match="min_workers needs max_failures"):
        sn.ray.run(print, 2, min_workers=1)


def test_a_worker_that_freezes_after_the_others_have_returned_is_replaced(tmp_path):
    def work(group):
        state = train(group, 2)
        if group.rank == 1:
            time.sleep(0.3)
            strike(tmp_path, "struck", signal.SIGSTOP)
        return state["steps"]

    assert sn.ray.run(work, 2, max_failures=1, heartbeat_timeout=1) == [[(0, 2), (1, 2)]] * 2


def test_a_worker_that_is_only_busy_after_the_others_have_returned_is_left_alone():
    def work(group):
        return group.rank and ctypes.PyDLL(None).sleep(4)  # which keeps the GIL

    assert sn.ray.run(work, 2, heartbeat_timeout=1) == [0, 0]


def test_a_users_error_after_a_close_is_not_taken_for_a_loss(tmp_path):
    def work(group):
        group.checkpoint(once(tmp_path, f"{group.rank}-{time.monotonic()}"))
        if group.rank:
            group.close()
            time.sleep(0.5)
            raise KeyError("shard")
        group.barrier()

    with pytest.raises(KeyError, match="shard"):
        sn.ray.run(work, 2, max_failures=3)
    assert len(list(tmp_path.iterdir())) == 2


def test_a_job_that_runs_out_of_failures_raises_the_root_cause():
    def meanwhile(group, state):
        if (group.rank, len(state["steps"])) == (1, 1):
            os._exit(1)

    with pytest.raises(sn.PeerLostError, match="rank 1 was lost"):
        sn.ray.run(train, 2, args=(3, meanwhile), max_failures=1)


def test_own_actors_keep_their_checkpoints_and_figures_when_two_die_at_once(actors, tmp_path):
    def meanwhile(group, state):
        if len(state["steps"]) == 3 and group.world_size == 4 and group.rank in (0, 2):
            os._exit(1)

    def work(steps):
        return train(sn.get_group(), steps, meanwhile)["steps"]

    with sn.ray.connect([Worker.remote(), actors[0], Worker.remote(), actors[1]]) as job:
        with pytest.raises(sn.PeerLostError):
            job.get(on_all(job.actors, work, 5))
        stats = job.stats()
        assert [each and each.calls > 5 for each in stats.ranks] == [None, True, None, True]
        assert str(stats).count("lost") == 2
        job.timeline(tmp_path / "trace")
        assert {
            event["pid"] for event in json.loads((tmp_path / "trace").read_text()) if "ts" in event
        } == {1, 3}
        assert job.survivors() == actors[:2]
        job.reconnect([actors[2], *job.survivors()])
        assert (
            job.get(on_all(job.actors, work, 5)) == [[(0, 4), (1, 4), (2, 4), (3, 3), (4, 3)]] * 3
        )
    with sn.ray.connect(actors[:3]) as job:
        assert job.get(on_all(job.actors, lambda: sn.get_group().restore("none"))) == ["none"] * 3


def test_a_frozen_actor_is_no_survivor(actors):
    def work():
        if sn.get_group().rank == 1:
            os.kill(os.getpid(), signal.SIGSTOP)
        sn.get_group().barrier()

    with sn.ray.connect([actors[0], frozen := Worker.remote()], heartbeat_timeout=1) as job:
        with pytest.raises(sn.PeerLostError):
            job.get(on_all(job.actors, work))
        assert (job.survivors(), job.stats().ranks[1]) == (actors[:1], None)
        ray.kill(frozen)


def test_an_error_that_only_wraps_a_loss_is_retried(tmp_path):
    def work(group):
        try:
            return train(group, 2, lambda *_: group.rank and strike(tmp_path, "struck"))["steps"]
        except sn.CollectiveError as error:
            raise ValueError("the step failed") from error

    assert sn.ray.run(work, 2, max_failures=1) == [[(0, 2), (1, 2)]] * 2
