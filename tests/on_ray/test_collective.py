"""The backend of ray.util.collective, where torch is not installed."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import ray
from actors import Worker
from collective_calls import every_call
from ray.experimental import internal_kv
from ray.util import collective
from ray.util.collective.types import ReduceOp
from recovering import wait_for

import silvic_net_py as sn


@pytest.fixture
def three(actors):
    sn.ray.register_collective(actors)
    return actors[:3]


def by_rank(actors, fn):
    return [actor.run.remote(fn, rank) for rank, actor in enumerate(actors)]


def expected(rank):
    own = [rank + 1, 2 * rank + 2]
    return {
        "SUM": [6, 12],
        "PRODUCT": [6, 48],
        "MIN": [1, 2],
        "MAX": [3, 6],
        "broadcast": [2, 4],
    } | {
        "reduce": [6, 12] if rank == 1 else own,
        "block": [6 * 10**rank, 12 * 10**rank],
        "message": [1, 2] if rank < 2 else own,
        "gathered": [[1, 2], [2, 4], [3, 6]],
    }


def test_every_call_works_however_the_group_is_made_and_its_name_is_free_afterwards(three):
    for backend in ("silvic", None, "SILVIC"):
        if backend is None:
            collective.create_collective_group(three, 3, [0, 1, 2], "silvic")
        results = ray.get(by_rank(three, lambda rank, b=backend: every_call(b, rank, 3)))
        assert results == [expected(rank) for rank in range(3)]


def test_two_ranks_may_exchange_messages_before_the_third_makes_any_call(three):
    def pass_on(rank):
        a = np.full(2, rank + 5)
        (collective.recv if rank else collective.send)(a, 1 - rank, "pair")
        return a.tolist()

    collective.create_collective_group(three, 3, [0, 1, 2], "silvic", "pair")
    assert ray.get(by_rank(three[:2], pass_on), timeout=60) == [[5, 5]] * 2
    results = ray.get(by_rank(three, lambda rank: every_call(None, rank, 3, name="pair")))
    assert results == [expected(rank) for rank in range(3)]


def test_a_dead_actor_is_named_by_its_own_rank_before_the_first_collective(three):
    sn.ray.register_collective([doomed := Worker.remote()])
    collective.create_collective_group([*three, doomed], 4, [0, 1, 2, 3], "silvic", "early")

    def survive(rank):
        collective.send(np.ones(1), 3, "early")
        for call, *args in [(collective.recv, np.ones(1), 3), (collective.barrier,)]:
            with pytest.raises(sn.PeerLostError, match="rank 3") as caught:
                call(*args, "early")
            assert (caught.value.rank, caught.value.peer) == (2, 3)
        collective.destroy_collective_group("early")

    doomed.run.remote(lambda: (collective.recv(np.ones(1), 2, "early"), os._exit(1)))
    ray.get(three[2].run.remote(survive, 2), timeout=60)


def test_several_groups_at_once(three):
    def work(rank):
        collective.init_collective_group(3, 2 - rank, "silvic", "reversed")
        collective.barrier("reversed")
        return every_call("silvic", rank, 3), every_call(None, 2 - rank, 3, name="reversed")

    assert ray.get(by_rank(three, work)) == [(expected(r), expected(2 - r)) for r in range(3)]


@pytest.mark.slow
def test_a_name_works_again_after_a_crash_during_the_rendezvous_or_in_a_call(three):
    def start(rank):
        collective.init_collective_group(3, rank, "silvic", "crash")
        collective.barrier("crash")

    def go_on(rank):
        if rank == 2:
            os._exit(1)
        with pytest.raises(sn.PeerLostError, match="rank 2"):
            collective.barrier("crash")
        collective.destroy_collective_group("crash")

    sn.ray.register_collective(doomed := [Worker.remote(), Worker.remote()])
    before = set(keys_in_rays_store())
    doomed[0].run.remote(start, 2)
    wait_for(lambda: set(keys_in_rays_store()) - before)
    ray.kill(doomed[0])
    ray.get(by_rank([*three[:2], doomed[1]], start))
    ray.get(by_rank([*three[:2], doomed[1]], go_on)[:2])
    assert ray.get(by_rank(three, lambda rank: every_call("silvic", rank, 3, name="crash")))[
        2
    ] == expected(2)


def test_a_ray_that_is_too_old_gets_a_plain_message(monkeypatch):
    monkeypatch.setattr(ray, "__version__", "2.54.0")
    monkeypatch.setitem(sys.modules, "ray.util.collective", None)  # which needs torch there
    with pytest.raises(sn.UsageError, match=r"from Ray 2\.56 on, and this is Ray 2\.54"):
        sn.ray.register_collective()


def keys_in_rays_store():
    return internal_kv._internal_kv_list(b"", namespace=b"silvic-net")


def test_two_teams_that_use_one_name_in_turn_stay_apart_and_leave_no_keys(actors):
    def total(value):
        collective.allreduce(a := np.array([value]), "teams")
        collective.destroy_collective_group("teams")
        return a[0]

    sn.ray.register_collective(actors)
    before = keys_in_rays_store()
    for team in (actors[:2], actors[2:]):
        ray.get(by_rank(team, lambda r: collective.init_collective_group(2, r, "silvic", "teams")))
    assert keys_in_rays_store() == before
    totals = {i: actors[i].run.remote(total, value) for i, value in [(0, 1), (3, 200)]}
    assert ray.wait(list(totals.values()), timeout=0.5)[0] == []
    totals |= {i: actors[i].run.remote(total, value) for i, value in [(1, 2), (2, 100)]}
    assert ray.get([totals[i] for i in range(4)]) == [3, 3, 300, 300]


@pytest.mark.slow
def test_threads_that_share_rays_options_each_get_their_own_operator(three):
    def reduce_often(name, op, rank):
        results = set()
        for _ in range(3000):
            collective.allreduce(a := np.array([rank + 2.0]), name, op)
            results.add(a[0])
        return results

    def work(rank):
        interval = sys.getswitchinterval()
        sys.setswitchinterval(1e-6)
        with ThreadPoolExecutor(2) as threads:
            results = list(
                threads.map(reduce_often, names, (ReduceOp.SUM, ReduceOp.MAX), [rank] * 2)
            )
        sys.setswitchinterval(interval)
        for name in names:
            collective.destroy_collective_group(name)
        return results

    for name in (names := ("sums", "maxima")):
        collective.create_collective_group(three[:2], 2, [0, 1], "silvic", name)
    assert ray.get(by_rank(three[:2], work)) == [[{5}, {3}]] * 2
