"""How the ranks find each other through torch's store."""

import collections
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch.distributed as dist
from ranks import run

import silvic_net_py as sn
from silvic_net_py.torch import _store


class Counting:
    def __init__(self, store):
        self.store, self.calls = store, collections.Counter()

    def __getattr__(self, name):
        self.calls[name] += 1
        return getattr(self.store, name)


def meet(store, world):
    with ThreadPoolExecutor(world) as threads:
        leader = threads.submit(_store.lead, store, world, "host0", 60)
        rosters = list(threads.map(lambda r: _store.follow(store, r, f"host{r}"), range(1, world)))
    assert {(tuple(addresses), token) for addresses, token, _ in [leader.result(), *rosters]} == {
        (tuple(f"host{rank}" for rank in range(world)), leader.result()[1])
    }
    return leader.result()[1]


def test_what_an_earlier_attempt_left_in_the_store_is_passed_over():
    store = dist.HashStore()
    assert meet(store, 4) != meet(store, 4)


def test_the_reads_grow_with_the_ranks_and_not_with_their_square():
    meet(store := Counting(dist.HashStore()), 100)
    assert store.calls["get"] < 10 * 100


def test_a_rank_that_never_comes_is_named():
    with pytest.raises(sn.RendezvousError, match="rank 1 did not make") as caught:
        _store.lead(dist.HashStore(), 2, "host0", 0.05)
    assert caught.value.peer == 1


def test_nodes_whose_restart_counts_differ_meet(tmp_path, monkeypatch):
    def work(group):
        os.environ["TORCHELASTIC_RESTART_COUNT"] = str(group.rank)
        dist.init_process_group("silvic", f"file://{tmp_path}/store", rank=group.rank, world_size=2)
        return sn.torch.get_group().allreduce(1)

    monkeypatch.setenv("SILVIC_SOCKET_IFNAME", "lo")
    assert run(work, 2) == [2, 2]
