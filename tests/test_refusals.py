"""A call that raises before it starts counts as exactly one call."""

import lightgbm as lgb
import numpy as np
import pytest
from ranks import Threads, raised_by

import silvic_net_py as sn

A = np.ones(2)
HUGE = np.broadcast_to(1.0, 1 << 56)  # which takes no memory until it is copied

# The most positional arguments that each collective takes.
ARGUMENTS = {
    "allreduce": (A, "sum"),
    "allreduce_async": (A, "sum"),
    "allreduce_sum_f64": (A,),
    "allreduce_sum_i64": (A.astype(np.int64),),
    "allreduce_max_f64": (A,),
    "broadcast": (A, 0),
    "barrier": (),
    "allgather": (A,),
    "reduce_scatter": (A, "sum"),
    "allgather_bytes": (b"x",),
    "allgather_object": ("x",),
    "broadcast_object": ("x", 0),
    "gather_object": ("x", 0),
    "reduce": (A, "sum", 0),
    "gather": (A, 0),
    "gather_async": (A, 0),
    "alltoall": (A,),
    "split": (0, 0),
}


class Faulty:
    """An argument whose own code raises."""

    def __index__(self):
        raise ZeroDivisionError

    def __iter__(self):
        raise ZeroDivisionError


def calling(name, *args, **kwargs):
    return lambda group: getattr(group, name)(*args, **kwargs)


def refusals():
    for name, args in ARGUMENTS.items():
        yield f"{name}, unknown keyword", TypeError, calling(name, *args, operator="sum")
        yield f"{name}, too many", TypeError, calling(name, *args, None)
        if args:
            yield f"{name}, too few", TypeError, calling(name)
        if args and "object" not in name:
            yield f"{name}, no buffer", TypeError, calling(name, [1.0])
    yield "scatter, no out", TypeError, calling("scatter", A)
    yield "scatter, wrong shape", sn.UsageError, calling("scatter", A, out=np.frombuffer(bytes(8)))
    yield "alltoall, uneven", sn.UsageError, calling("alltoall", np.ones(7))
    yield "alltoallv, too few", sn.UsageError, calling("alltoallv", [A])
    yield "alltoallv, dtypes", TypeError, calling("alltoallv", [A, A.astype(int)])
    yield "alltoallv, shapes", sn.UsageError, calling("alltoallv", [A, A[None]])
    for name in ("allreduce", "allreduce_async", "reduce_scatter"):
        yield f"{name}, op twice", TypeError, calling(name, A, "sum", op="sum")
        yield f"{name}, unknown op", sn.UsageError, calling(name, A, "median")
        yield f"{name}, unhashable op", TypeError, calling(name, A, ["sum"])
        yield f"{name}, wrong dtype", TypeError, calling(name, A.astype(int), "mean")
    for name in ("allreduce", "allreduce_async", "allgather"):
        yield f"{name}, wrong out", sn.UsageError, calling(name, A, out=np.ones(3))
    for name in ("allreduce", "allreduce_async", "allreduce_sum_f64", "allreduce_max_f64"):
        yield f"{name}, read-only", sn.UsageError, calling(name, np.frombuffer(bytes(8)))
    for name in ("allreduce_sum_f64", "allreduce_sum_i64", "allreduce_max_f64"):
        yield f"{name}, wrong dtype", TypeError, calling(name, A.astype(np.float32))
    for name in ("broadcast", "broadcast_object"):
        yield f"{name}, no such root", sn.UsageError, calling(name, A, 2)
        yield f"{name}, faulty root", ZeroDivisionError, calling(name, A, Faulty())
    for name in ("allgather", "reduce_scatter", "allgather_bytes"):
        yield f"{name}, no memory", MemoryError, calling(name, HUGE)
    yield "wrong counts", sn.UsageError, calling("reduce_scatter", A, counts=[1, 2])
    yield "faulty counts", ZeroDivisionError, calling("reduce_scatter", A, counts=Faulty())
    shard = lgb.Dataset(np.ones((4, 1)), np.ones(4))
    yield "train, unknown keyword", TypeError, lambda g: sn.lightgbm.train(g, {}, shard, rounds=1)
    yield "train, too few", TypeError, lambda g: sn.lightgbm.train(g, {})
    yield "train, group by name", TypeError, lambda g: sn.lightgbm.train(group=g, parameters={})


REFUSALS = {name: (kind, call) for name, kind, call in refusals()}


@pytest.mark.parametrize("name", REFUSALS)
def test_a_rank_that_goes_on_after_a_refusal_is_one_call_ahead(name):
    kind, refused = REFUSALS[name]
    with Threads(2) as threads:
        with pytest.raises(kind):
            refused(threads.groups[0])
        for error in threads.errors(lambda group: group.allreduce(np.ones(2))):
            assert type(error) is sn.MismatchError
            assert "as call 1" in str(error)
            assert "as call 2" in str(error)


@pytest.mark.parametrize("queued", [False, True], ids=["idle", "behind an async call"])
def test_ranks_that_are_refused_for_different_reasons_stay_in_step(queued):
    with Threads(2) as threads:
        group, peer = threads.groups
        for name, (kind, refused) in REFUSALS.items():
            if queued:
                group.allreduce_async(np.ones(1))
            assert isinstance(raised_by(refused, group), kind), name
            if queued:
                peer.allreduce(np.ones(1))
            assert type(raised_by(peer.allreduce, "refused")) is TypeError
            assert threads.each(lambda member: member.allreduce(1)) == [2, 2], name


def test_mistakes_outside_collectives_do_not_count():
    with Threads(2) as threads:
        group = threads.groups[0]
        assert type(raised_by(group.stats, "extra")) is TypeError
        assert type(raised_by(setattr, group, "timeout", -1)) is sn.UsageError
        assert threads.each(lambda member: member.allreduce(1)) == [2, 2]


def test_an_enormous_argument_is_refused_at_once():
    with Threads(1) as threads:
        (group,) = threads.groups
        for call in [
            lambda: group.reduce_scatter(np.ones(2), counts=range(10**12)),
            lambda: group.alltoallv(range(10**400)),
            lambda: group.broadcast(np.ones(2), 10**5000),
            lambda: group.allreduce(10**5000),
            lambda: setattr(group, "timeout", 10**400),
            lambda: sn.spawn(print, 1, args=range(10**12)),
        ]:
            with pytest.raises(sn.UsageError):
                call()
        assert group.barrier_async().result(10**400) is None
