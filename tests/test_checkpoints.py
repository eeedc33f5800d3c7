"""A group's checkpoints, within its own life."""

import threading
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ranks import Threads, run

import silvic_net_py as sn
from silvic_net_py._group.checkpoints import Checkpoints

ARRAYS = st.builds(np.arange, st.sampled_from([0, 5, 8191, 8192, 100_001]), dtype=st.just(float))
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
    group._checkpoints = Checkpoints()


@settings(max_examples=25)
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


def test_ranks_whose_states_differ_are_all_given_the_same(three):
    assert three.each(lambda group: group.checkpoint(group.rank + 5) or group.restore()) == [5] * 3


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
        state, sent = [np.ones(1 << 20), np.ones(1 << 20)], group.stats().bytes_sent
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
