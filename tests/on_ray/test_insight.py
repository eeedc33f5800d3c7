import json
import time
from types import SimpleNamespace

import numpy as np
import pytest
import ray
from actors import on_all
from recovering import wait_for

import silvic_net_py as sn
from silvic_net_py.ray import _insight, _job


def test_stats_name_the_rank_that_the_others_wait_for(actors, tmp_path):
    def steps():
        group = sn.get_group()
        for step in range(8):
            if group.rank == 1:
                wait_for(lambda step=step: len(list(tmp_path.glob(f"{step}-*"))) == 2)
                time.sleep(0.1)
            (tmp_path / f"{step}-{group.rank}").touch()
            group.allreduce(np.ones(100))

    with sn.ray.connect(actors[:3]) as job:
        job.get(on_all(job.actors, steps))
        stats = job.stats()
    assert (stats.straggler, [rank.calls for rank in stats.ranks]) == (1, [8] * 3)
    assert ["straggler" in line for line in str(stats).splitlines()[1:]] == [False, True, False]


@pytest.mark.parametrize(
    ("lateness", "straggler"),
    [
        (lambda step, rank: 0.03 * (rank == 1) + 0.3 * (step == rank == 0), 1),
        (lambda step, rank: 0.3 * (step == rank == 0), None),
        (lambda step, rank: 0.03 * (rank == step % 3), None),
        (lambda step, rank: 0.001 * (rank == 1), None),
    ],
    ids=["always", "only at the start", "in turn", "hardly"],
)
def test_only_a_rank_that_is_late_again_and_again_is_a_straggler(lateness, straggler):
    histories, now = [[], [], []], 0
    for step in range(20):
        arrivals = [now + 0.02 + lateness(step, rank) for rank in range(3)]
        now = max(arrivals) + 0.0001
        for history, came in zip(histories, arrivals, strict=True):
            history.append(SimpleNamespace(number=step + 1, started=came, seconds=now - came))
    assert _insight.straggler(histories) == straggler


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


def test_a_busy_actor_is_named_and_the_group_stays_as_it_is(actors, monkeypatch, tmp_path):
    monkeypatch.setattr(_job, "_INSIGHT_WITHIN", 1.0)
    with sn.ray.connect(actors[:2]) as job:
        busy = actors[1].run.remote(wait_for, (tmp_path / "go").exists)
        with pytest.raises(TimeoutError, match="rank 1 did not answer"):
            job.stats()
        (tmp_path / "go").touch()
        ray.get(busy)
        assert job.get(on_all(job.actors, lambda: sn.get_group().allreduce(1))) == [2, 2]
