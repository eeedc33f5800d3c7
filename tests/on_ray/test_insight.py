import json
import time

import numpy as np
import pytest
import ray
from actors import on_all

import silvic_net_py as sn
from silvic_net_py.ray import _job


def steps(slow):
    group = sn.get_group()
    for step in range(20):
        time.sleep(0.02 + 0.03 * (group.rank == slow) + 0.3 * (step == 0 and group.rank == 0))
        group.allreduce(np.ones(100))
        group.barrier()


@pytest.mark.parametrize("slow", [1, None])
def test_stats_name_a_straggler_only_if_there_is_one(actors, slow):
    with sn.ray.connect(actors[:3]) as job:
        job.get(on_all(job.actors, steps, slow))
        stats = job.stats()
    assert (stats.straggler, [rank.calls for rank in stats.ranks]) == (slow, [40] * 3)
    assert ["straggler" in line for line in str(stats).splitlines()[1:]] == [
        rank == slow for rank in range(3)
    ]


def test_a_timeline_shows_a_failure_and_the_odd_ranks_traceback_is_raised(actors, tmp_path):
    def the_odd_call(group):
        group.allreduce(np.ones(2))

    def work():
        group = sn.get_group()
        received = group.recv_async(np.ones(1), group.rank)
        group.send(np.ones(1), group.rank)
        received.result()
        the_odd_call(group) if group.rank == 1 else group.allreduce(np.ones(1))

    with sn.ray.connect(actors[:3]) as job:
        with pytest.raises(sn.MismatchError, match="in the_odd_call"):
            job.get(on_all(job.actors, work))
        job.timeline(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())
    own = [
        (e["name"], e["tid"], e["args"]["finished"])
        for e in events
        if e["ph"] == "X" and e["pid"] == 1
    ]
    assert own == [
        ("recv(float64[1], source 1, tag 0)", 1, True),
        ("send(float64[1], dest 1, tag 0)", 2, True),
        ("allreduce(sum, float64[2])", 0, False),
    ]


def test_a_busy_actor_is_named_and_the_group_stays_as_it_is(actors, monkeypatch):
    monkeypatch.setattr(_job, "_INSIGHT_WITHIN", 1.0)
    with sn.ray.connect(actors[:2]) as job:
        busy = actors[1].run.remote(time.sleep, 3)
        with pytest.raises(TimeoutError, match="rank 1 did not answer"):
            job.stats()
        ray.get(busy)
        assert job.get(on_all(job.actors, lambda: sn.get_group().allreduce(1))) == [2, 2]
