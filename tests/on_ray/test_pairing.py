"""Actors that start tasks as their arguments become ready."""

import pytest
import ray
from actors import on_all
from recovering import wait_for

import silvic_net_py as sn
from silvic_net_py.ray import _actor, _compat


def step(value):
    return sn.get_group().allreduce(value)


@pytest.mark.parametrize("actors", ["async", "threaded"], indirect=True)
def test_steps_that_are_paired_crosswise_are_a_mismatch(actors, tmp_path):
    def once_told(value):
        wait_for((tmp_path / "go").exists)
        return value

    with sn.ray.connect(actors[:2]) as job:
        for _ in range(3):
            assert job.get(on_all(job.actors, step, 1)) == [2, 2]
        late = actors[2].run.remote(once_told, 1), actors[3].run.remote(once_told, 100)
        first = [actors[0].run.remote(step, 1), actors[1].run.remote(step, late[0])]
        second = [actors[0].run.remote(step, late[1]), actors[1].run.remote(step, 100)]
        assert ray.get([first[0], second[1]]) == [101, 101]
        (tmp_path / "go").touch()
        with pytest.raises(sn.MismatchError, match="ranks 0 and 1 ran this step in different"):
            job.get(first)


def test_those_who_wait_for_a_late_member_get_the_roster_once(actors, monkeypatch, tmp_path):
    def note(actor, task, *args):
        if task is _actor.join:
            joins.append(args[1:])
            if args[1] == 1 and args[2]:
                actor.run.remote(wait_for, (tmp_path / "go").exists)
            if sum(rank == 0 for rank, _ in joins) > 2:
                (tmp_path / "go").touch()
        return call(actor, task, *args)

    joins, call = [], _compat.call
    monkeypatch.setattr(_compat, "call", note)
    sn.ray.connect(actors[:2]).close()
    sent = [roster is not None for rank, roster in joins if rank == 0]
    assert len(sent) > 2 and sent.count(True) == 1
