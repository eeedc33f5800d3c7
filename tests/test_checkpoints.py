"""A group's checkpoints, within its own life."""

import collections
import contextlib
import dataclasses
import subprocess
import sys
import threading
import tracemalloc
from multiprocessing import shared_memory

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ranks import Threads, run

import silvic_net_py as sn
from silvic_net_py._checkpoint import settle

ARRAYS = st.builds(
    np.arange, st.sampled_from([0, 5, 8191, 8192, 100_001, 600_000]), dtype=st.just(float)
)
STATES = st.recursive(
    ARRAYS | ARRAYS.map(lambda a: a[::2]) | st.integers() | st.none() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=3)
    ),
    max_leaves=6,
)


@pytest.fixture(scope="module", params=["auto", "ring"])
def three(request):
    with Threads(3, algorithm=request.param) as threads:
        yield threads


def forget(group):
    """As if a new worker had taken the rank's place."""
    group._checkpoints.shelves.clear()


def regrouped(old, ranks, hosts=None, **options):
    """A new group, each of whose ranks has the checkpoints of an old rank, or with None, none."""
    new = Threads(len(ranks), **options)
    for group, rank in zip(new.groups, ranks, strict=True):
        kept = group._checkpoints if rank is None else old.groups[rank]._checkpoints
        group._adopt(kept, hosts or [0] * len(ranks))
    return new


def sent_by(call):
    def work(group):
        before = group.stats().bytes_sent
        call(group)
        return group.stats().bytes_sent - before

    return work


@settings(max_examples=15)
@given(st.lists(STATES, min_size=1, max_size=3), st.sets(st.integers(0, 2), max_size=2))
def test_every_rank_gets_the_last_state_though_some_have_lost_theirs(three, states, forgetful):
    def work(group):
        for state in states:
            group.checkpoint(state)
        if group.rank in forgetful:
            forget(group)
        return group.restore("default")

    np.testing.assert_equal(three.each(work), [states[-1]] * 3)


def test_without_a_checkpoint_each_rank_gets_its_own_default(three):
    assert three.each(lambda group: forget(group) or group.restore(group.rank)) == [0, 1, 2]


def test_neither_the_state_nor_what_is_restored_shares_memory_with_the_checkpoint(three):
    def work(group):
        group.checkpoint(state := np.ones(50_000))
        state += 1
        group.restore()[:] = 7
        return set(group.restore())

    assert three.each(work) == [{1}] * 3


@settings(max_examples=15)
@given(
    st.lists(st.tuples(STATES, STATES, STATES), min_size=1, max_size=3), st.permutations(range(3))
)
def test_each_rank_gets_its_own_state_after_one_loss_and_then_another(three, steps, lost):
    def work(group):
        for states in steps:
            group.checkpoint(states[group.rank])
        restored = []
        for rank in lost:
            if group.rank == rank:
                forget(group)
            restored.append(group.restore("default"))
        return restored

    np.testing.assert_equal(three.each(work), [[state] * 3 for state in steps[-1]])


@pytest.mark.parametrize(
    ("hosts", "algorithm"), [("aaabbb", "ring"), ("aaaab", "auto"), ("abcab", "auto")]
)
def test_a_checkpoint_outlives_each_host_in_turn(hosts, algorithm):
    def state(rank):
        return [rank, np.full(700_000, rank), np.ones(300), np.full(300, -rank)]

    def work(group):
        group._adopt(group._checkpoints, hosts)
        group.checkpoint(state(group.rank))
        for host in sorted(set(hosts)):
            if hosts[group.rank] == host:
                forget(group)
            np.testing.assert_equal(group.restore(), state(group.rank))
        return group.local_rank, group.local_world_size

    with Threads(len(hosts), algorithm=algorithm, max_gather_bytes=100) as threads:
        places = threads.each(work)
    assert places == [(hosts[:r].count(host), hosts.count(host)) for r, host in enumerate(hosts)]


def test_ranks_of_one_machine_share_a_host_and_a_split_group_knows_its_ranks_hosts():
    def work(group):
        first = group.local_rank, group.local_world_size
        group._adopt(group._checkpoints, "aab")
        with group.split(0, -group.rank) as child:
            return *first, child.local_rank, child.local_world_size

    with Threads(3) as threads:
        assert threads.each(work) == [(0, 3, 1, 2), (1, 3, 0, 2), (2, 3, 0, 1)]


def test_with_a_state_and_its_second_copy_lost_every_rank_gets_its_default(three, caplog):
    def work(group):
        group.checkpoint(group.rank)
        if group.rank < 2:
            forget(group)
        return group.restore("default")

    assert three.each(work) == ["default"] * 3
    assert caplog.text.count("starting afresh") == 1


def test_names_have_nothing_to_do_with_each_other_and_one_restore_secures_them_all(three):
    def work(group):
        group.checkpoint(("first", group.rank), name="a")
        group.checkpoint(("second", group.rank), name="A ")
        restored = []
        for lost, name in enumerate(["a", "b", "A "]):
            if group.rank == lost:
                forget(group)
            group._has_settled = False  # as in the new group that follows a loss
            restored.append(group.restore("none", name=name))
        return restored

    assert three.each(work) == [[("first", r), "none", ("second", r)] for r in range(3)]


@pytest.mark.parametrize(
    ("call", "kind", "text"),
    [
        (lambda g: g.checkpoint(1, name=7), TypeError, "name must be a str"),
        (lambda g: g.checkpoint(1, name=""), sn.UsageError, "1 to 200 characters"),
        (lambda g: g.restore(name="silvic/x"), sn.UsageError, "this library's"),
        (lambda g: g.restore(resize=2), TypeError, "resize must be a function"),
        (lambda g: g.checkpoint(1, name=f"r{g.rank}"), sn.UsageError, "'r0' and rank 1 'r1'"),
        (lambda g: g.restore(name=f"r{g.rank}"), sn.UsageError, "rank 1 with name='r1'"),
        (lambda g: g.restore(resize=(g.rank and len) or None), sn.UsageError, "and a resize"),
    ],
)
def test_a_bad_call_is_refused_and_loses_nothing(three, call, kind, text):
    def work(group):
        group.checkpoint(group.rank)
        with pytest.raises(kind, match=text):
            call(group)
        return group.restore()

    assert three.each(work) == [0, 1, 2]


@pytest.mark.parametrize("algorithm", ["auto", "ring"])
@pytest.mark.parametrize("survivors", [[0, 1, 3], [0, 2], [0, 1, None, 3, None, None]])
def test_resize_gets_the_old_ranks_states_and_loads_only_those_asked_for(survivors, algorithm):
    def work(group):
        def resize(states):
            assert len(states) == 4 and states[-1][0] == 3
            return [int(each[0]) for each in states[group.rank :: group.world_size]]

        return group.restore(resize=resize)

    with Threads(4) as old:
        old.each(lambda group: group.checkpoint(np.full(100_000, group.rank)))
        with regrouped(old, survivors, algorithm=algorithm) as new:
            size = len(survivors)
            assert new.each(work) == [list(range(4))[rank::size] for rank in range(size)]
            assert max(new.each(sent_by(lambda group: group.restore(resize=len)))) < 100_000


def test_states_that_differ_meet_another_size_only_through_resize_and_stay_as_they_were():
    def work(group):
        with pytest.raises(sn.UsageError, match="for 3 ranks, and this group has 2"):
            group.restore()
        with pytest.raises(ZeroDivisionError) if group.rank else contextlib.nullcontext():
            group.restore(resize=lambda states: 1 / (1 - group.rank) and list(states))
        with pytest.raises(sn.UsageError, match="only until resize returns"):
            group.restore(resize=lambda states: states)[0]

    with Threads(3) as old:
        old.each(lambda group: group.checkpoint(group.rank))
        with regrouped(old, [0, 2]) as new:
            new.each(work)
            with regrouped(new, [None, 1, None]) as last:
                assert last.each(lambda group: group.restore()) == [0, 1, 2]


def test_one_survivor_gives_an_equal_state_to_a_group_of_any_size():
    with Threads(2) as old:
        old.each(lambda group: group.checkpoint(np.arange(50_000)))
        with regrouped(old, [None, None, None, 1, None]) as new:
            assert new.each(lambda group: group.restore().sum()) == [49_999 * 25_000] * 5


def test_after_a_hand_over_the_new_ranks_need_none_that_left():
    with Threads(2) as old:
        old.each(lambda group: [group.checkpoint((n, group.rank), name=n) for n in "ab"])
        with regrouped(old, [0, 1, None, None], "xxyz") as both:
            both.each(lambda group: settle(group, [None, None, 1, 0]))
            with regrouped(both, [3, None]) as new:
                restored = new.each(lambda group: [group.restore(name=n) for n in "ab"])
    assert restored == [[("a", rank), ("b", rank)] for rank in range(2)]


def test_only_what_differs_between_the_ranks_and_has_changed_is_sent():
    shared = [np.arange(size, dtype=float) for size in [*range(500, 600), 1_000_000]]

    def save(own):
        return sent_by(lambda g: g.checkpoint(["x" * g.rank, *own(g.rank), *shared, bytes(99_999)]))

    with Threads(3) as threads:
        first = threads.each(save(lambda rank: [np.full(1 << 20, rank + 0.5)] * (rank + 1)))
        second = threads.each(
            save(lambda rank: [np.full(1 << 20, rank + 0.5), np.ones(200) * rank])
        )
    assert all(4 << 20 < sent < (4 << 20) + 20_000 for sent in first)  # its two halves are equal
    assert max(second) < 20_000


EQUAL_STATES = """
import pickle, sys, numpy as np
from silvic_net_py._checkpoint import pickling
copied = (lambda value: pickle.loads(pickle.dumps(value))) if sys.argv[1] == "2" else lambda v: v
words, pair = {"loss", "step", "rate", "epoch"}, (0.9, "b")
nested = {frozenset({"a", "b", "c"}), frozenset({"b", "d"}), ("x", frozenset({"y", "z"}))}
state = [words, nested, "loss", copied("loss"), pair, copied(pair), np.ones(2), copied(np.ones(2))]
state += [loss := np.float64(0.5), copied(loss)]
print(b"".join(pickling.dump(state, None).stream).hex())
"""


def test_equal_states_are_equal_whatever_the_hash_seed_and_the_identity_of_their_parts():
    printed = {
        subprocess.check_output([sys.executable, "-c", EQUAL_STATES, n], env={"PYTHONHASHSEED": n})
        for n in "12"
    }
    assert len(printed) == 1


class Node:
    pass


def test_a_state_keeps_its_types_its_shared_parts_and_its_cycles(three):
    def work(group):
        node, words, array = Node(), {"a", "b"}, np.zeros((40, 40), order="F")
        node.set = {node, 1}
        atoms = [(1,), (1.0,), (True,), (0.0,), (-0.0,), "1", b"1", np.dtype(">f8"), np.dtype("f8")]
        large = [bytearray(70_000), bytes(70_000), "é" * 70_000, collections.deque([1], 5)]
        group.checkpoint([node.set, words, words, array, array, atoms, large])
        cycle, first, second, one, other, *rest = group.restore()
        assert (cycle - {1}).pop().set is cycle and first is second == words
        assert one is other and one.flags.f_contiguous and one.flags.writeable
        return repr(rest) == repr([atoms, large])

    assert all(three.each(work))


@dataclasses.dataclass(eq=False)
class Linked:
    number: int
    others: set

    def __hash__(self):
        return self.number


def test_a_set_whose_members_refer_to_it_comes_back(three):
    def work(group):
        graph = set()
        graph.update(Linked(number, graph) for number in range(50))
        group.checkpoint(graph)
        graph = group.restore()
        return sorted(each.number for each in graph if each.others is graph)

    assert three.each(work) == [list(range(50))] * 3


def test_a_restore_sends_no_more_for_other_names_that_the_group_has():
    def work(group):
        sent = []
        for name in range(100, 140):
            sent.append(sent_by(lambda g, name=name: g.restore(name=str(name)))(group))
            group.checkpoint(group.rank, name=str(name))
        return len(set(sent))

    with Threads(2) as threads:
        assert threads.each(work) == [1, 1]


def test_a_state_that_refers_to_memory_of_its_process_is_refused_by_name(three):
    memory = shared_memory.SharedMemory(create=True, size=8)
    try:
        errors = three.errors(lambda group: group.checkpoint({"memory": memory}))
    finally:
        memory.close()
        memory.unlink()
    assert all(type(e) is sn.UsageError and "holds a SharedMemory" in str(e) for e in errors)


def test_a_split_group_keeps_checkpoints_only_if_its_job_cannot_recover(tmp_path):
    def work(group):
        with group.split(0) as child, child.split(0) as grandchild:
            grandchild.checkpoint(group.rank)
            return grandchild.restore()

    with Threads(2) as plain, Threads(2, storage=tmp_path) as stored:
        assert plain.each(work) == [0, 1]
        assert all("comes from split cannot keep" in str(error) for error in stored.errors(work))


def test_a_checkpoint_leaves_the_users_messages_alone(three):
    def work(group):
        standing = [group.recv_any_async(np.zeros(8, np.uint8), tag=t) for t in (0, 2**31 - 1)]
        group.checkpoint(group.rank)
        for tag in (0, 2**31 - 1):
            group.send(np.ones(8, np.uint8), group.rank, tag=tag)
        return [future.result() for future in standing]

    assert three.each(work) == [[rank] * 2 for rank in range(3)]


@pytest.mark.parametrize("growth", [0, 1], ids=["steady", "growing"])
def test_a_rank_holds_two_copies_of_its_own_state_and_two_of_its_partners(growth):
    def work(group):
        whole = np.random.default_rng(group.rank).random((40, 50_000))
        tracemalloc.start()
        for step in range(6):
            whole += 1
            group.checkpoint(list(whole[:, : 49_000 + growth * step]))
        return tracemalloc.get_traced_memory()[1] - 4 * whole[:, :49_000].nbytes

    for beyond_four_copies in run(work, 2):
        assert 0 < beyond_four_copies < 4 << 20  # for the messages on their way


def test_a_state_that_one_rank_cannot_pickle_leaves_the_previous_checkpoint_on_all(three):
    def work(group):
        for value in (1, 2):
            group.checkpoint([np.full(50_000, value)])
        with pytest.raises(sn.UsageError, match=r"rank 1 cannot pickle its state.* '_thread.lock'"):
            group.checkpoint([np.full(50_000, 3), group.rank == 1 and threading.Lock()])
        return set(group.restore()[0])

    assert three.each(work) == [{2}] * 3


def test_a_checkpoint_sends_no_payload_and_holds_two_copies_at_most():
    def work(group):
        state, sent = [np.arange(1 << 20), -np.arange(1 << 20)], group.stats().bytes_sent
        tracemalloc.start()
        for _ in range(5):
            group.checkpoint(state)
        peak = tracemalloc.get_traced_memory()[1]
        group.restore()
        return group.stats().bytes_sent - sent, peak / (16 << 20)

    for sent, copies in run(work, 2):
        assert sent < 1000 and 2 <= copies < 2.05


def test_a_checkpoint_waits_for_the_async_calls_before_it(three):
    def work(group):
        group.allreduce_async(total := np.ones(1_000_000))
        group.checkpoint(total)
        return set(group.restore())

    assert three.each(work) == [{3}] * 3


def test_a_checkpoint_on_one_rank_alone_is_a_mismatch():
    with Threads(2) as threads:
        errors = threads.errors(lambda g: g.checkpoint(1) if g.rank else g.allreduce(np.ones(3)))
    assert [type(error) for error in errors] == [sn.MismatchError] * 2
    assert all("checkpoint()" in str(error) for error in errors)
