"""Calls run in the order made, whichever thread makes them."""

import contextlib

import numpy as np
import pytest
from ranks import DEADLINE, Threads, on_another_thread, raised_by

import silvic_net_py as sn

BLOCKING = {
    "allreduce": (lambda group: group.allreduce(np.array([10]))[0], 20),
    "strided": (lambda group: group.allreduce(np.full(4, 10)[::2])[0], 20),
    "scalar": (lambda group: group.allreduce(10), 20),
    "broadcast": (lambda group: group.broadcast(np.array([group.rank]), 1)[0], 1),
    "barrier": (lambda group: group.barrier(), None),
    "allgather": (lambda group: group.allgather(group.rank).tolist(), [0, 1]),
    "reduce_scatter": (lambda group: group.reduce_scatter(np.full(2, 10))[0], 20),
    "allgather_bytes": (lambda group: group.allgather_bytes(b"x"), [b"x", b"x"]),
    "allgather_object": (lambda group: group.allgather_object(group.rank), [0, 1]),
    "broadcast_object": (lambda group: group.broadcast_object(group.rank, 1), 1),
}


@pytest.mark.parametrize("name", BLOCKING)
def test_another_threads_blocking_call_keeps_its_place_between_async_calls(name, mode):
    call, expected = BLOCKING[name]
    with Threads(2, **mode) as threads:
        group, late = threads.groups
        first = group.allreduce_async(np.array([1]))
        second = on_another_thread(call, group)
        third = group.allreduce_async(np.array([100]))
        theirs = [late.allreduce(np.array([1]))[0], call(late), late.allreduce(np.array([100]))[0]]
        ours = [first.result(DEADLINE)[0], second.result(DEADLINE), third.result(DEADLINE)[0]]
    assert ours == theirs == [2, expected, 200]


@pytest.mark.parametrize("name", BLOCKING)
def test_an_async_call_queues_behind_another_threads_blocking_call(name):
    call, expected = BLOCKING[name]
    with Threads(2) as threads:
        group, late = threads.groups
        first = on_another_thread(call, group)
        second = group.allreduce_async(np.array([100]))
        assert call(late) == first.result(DEADLINE) == expected
        assert late.allreduce(np.array([100]))[0] == second.result(DEADLINE)[0] == 200


def test_async_calls_of_many_threads_run_in_the_order_made():
    with Threads(2) as threads:
        group, late = threads.groups
        futures = [
            on_another_thread(group.allreduce_async, np.array([n])).result(DEADLINE)
            for n in range(20)
        ]
        theirs = [late.allreduce(np.array([100 * n]))[0] for n in range(20)]
        ours = [future.result(DEADLINE)[0] for future in futures]
    assert ours == theirs == [101 * n for n in range(20)]


def test_a_refusal_keeps_its_place_behind_another_threads_blocking_call():
    with Threads(2) as threads:
        group, late = threads.groups
        first = on_another_thread(group.allreduce, 1)
        assert type(raised_by(group.allreduce_async, "refused")) is TypeError
        third = group.allreduce_async(np.array([100]))
        assert late.allreduce(1) == first.result(DEADLINE) == 2
        assert type(raised_by(late.allreduce, "refused")) is TypeError
        assert late.allreduce(np.array([100]))[0] == third.result(DEADLINE)[0] == 200


def test_two_blocking_calls_at_once_are_an_error_behind_an_async_call_too():
    with Threads(2) as threads:
        group = threads.groups[0]
        queued = group.allreduce_async(np.ones(1))
        first = on_another_thread(group.barrier)
        with pytest.raises(sn.UsageError, match="at once"):
            group.barrier()
        assert {type(call.exception(DEADLINE)) for call in (queued, first)} == {sn.AbortedError}


@pytest.mark.parametrize(("end", "kind"), [("close", sn.UsageError), ("abort", sn.AbortedError)])
def test_the_end_of_the_group_releases_every_queued_call(end, kind):
    with Threads(2) as threads:
        group = threads.groups[0]
        calls = [
            group.allreduce_async(np.ones(1)),
            on_another_thread(group.allgather_object, "waits"),
            group.allreduce_async(np.ones(1)),
        ]
        with pytest.raises(TimeoutError):
            calls[0].result(0)  # which gives it up
        group.close() if end == "close" else group.abort("enough")
        assert [type(call.exception(DEADLINE)) for call in calls] == [kind] * 3


@pytest.mark.parametrize("steps", [(1, 2), (2, 1)])
def test_an_async_copy_of_what_another_threads_blocking_call_writes_is_refused(steps):
    with Threads(2) as threads:
        (group, peer), a = threads.groups, np.ones(4)
        blocking = on_another_thread(group.allreduce, a[:: steps[0]])
        with pytest.raises(sn.UsageError, match="an unfinished call writes"):
            group.allreduce_async(a[:: steps[1]], out=np.empty(4 // steps[1]))
        peer.allreduce(np.ones(4 // steps[0]))
        assert set(blocking.result(DEADLINE)) == {2}


def test_a_refusal_counts_though_its_arguments_made_a_call():
    def work(group):
        def counts():
            group.barrier()
            yield from [1, 1][: 1 + group.rank]

        with contextlib.suppress(sn.UsageError):
            group.reduce_scatter(np.ones(2), counts=counts())
        group.reduce_scatter(np.ones(2))

    with Threads(2) as threads:
        assert [type(error) for error in threads.errors(work)] == [sn.MismatchError] * 2
