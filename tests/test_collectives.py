import asyncio
import concurrent.futures
import ctypes
import dataclasses
import gc
import importlib.metadata
import json
import logging
import random
import subprocess
import sys
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest
import reference
from calls import Call, draw
from ranks import DEADLINE, Ranks, Threads, listen, run, tell
from recovering import wait_for
from wirings import wired

import silvic_net_py as sn


@wired("world", shm=[1, 2, 5], tcp=[3, 8], ring=[2, 4])
def test_any_call_gives_what_numpy_does(world, mode):
    with Threads(world, **mode) as threads:
        dice = random.Random(f"{world} {mode}")
        for _ in range(60):
            drawn = draw(dice, world, mode)
            threads.each(lambda group, call=drawn: call.prepare(group)())
        for collective in (
            *("broadcast", "allgather", "reduce_scatter", "reduce", "gather", "scatter"),
            *("alltoallv", "allreduce_dict", "broadcast_list", "scatter_object", "sendrecv"),
        ):
            large = Call(collective, (1_400_003 // world,), root=world - 1)
            threads.each(lambda group, call=large: call.prepare(group)())


@pytest.mark.parametrize("dtype", reference.DTYPES)
def test_every_dtype_and_operator_gives_what_numpy_does(dtype):
    with Threads(3) as threads:
        for op in reference.operators(dtype):
            for collective in ("allreduce", "reduce_scatter"):
                call = Call(collective, (5001,), dtype, op)
                threads.each(lambda group, call=call: call.prepare(group)())


@pytest.mark.parametrize(
    "dtype",
    ["clongdouble", "M8[s]", "U3", "S5", ">i4", "i1,f8", "longdouble", "float8_e4m3b11fnuz"],
)
def test_data_of_any_fixed_size_dtype_moves(dtype):
    inputs = [(np.arange(12) + rank).astype(dtype).reshape(3, 4).T for rank in range(3)]
    inputs[1].flags.writeable = False

    def work(group):
        own = inputs[group.rank]
        assert np.array_equal(group.allgather(own.copy())[group.rank], own)
        return group.allgather(own), group.broadcast(own if group.rank == 1 else own.copy(), 1)

    with Threads(3) as threads:
        for gathered, broadcast in threads.each(work):
            assert np.array_equal(gathered, np.stack(inputs))
            assert np.array_equal(broadcast, inputs[1])


def test_scalars_give_new_scalars_of_their_own_type():
    def work(group):
        r = group.rank
        return [
            group.allreduce(r),
            group.allreduce(float(r), "mean"),
            group.allreduce(r == 1, "max"),
            group.allreduce(np.float32(2), "prod"),
            group.broadcast(r, root=2),
        ], group.allgather(r).tolist()

    with Threads(3) as threads:
        for scalars, gathered in threads.each(work):
            assert (scalars, gathered) == ([3, 1, True, 8, 2], [0, 1, 2])
            assert [type(s) for s in scalars] == [int, float, bool, np.float32, int]


def test_an_object_that_cannot_be_pickled_does_not_leave_the_others_waiting():
    def work(group):
        group.allgather_object(threading.Lock() if group.rank == 1 else None)

    with Ranks(work, 3) as ranks:
        ranks.blame(sn.AbortedError, 1, "could not pickle", but=1)
        assert type(ranks.hear(1).error) is TypeError


def test_async_and_blocking_calls_keep_their_order(mode):
    ops = ["max", "sum", "prod", "sum"]  # on views that overlap, so any other order shows
    inputs = [np.random.default_rng(rank).integers(2, 99, 50_004) for rank in range(3)]
    expected = [a.copy() for a in inputs]
    for start, op in enumerate(ops):
        result = reference.allreduce([a[start : start + 50_000] for a in expected], op)
        for a in expected:
            a[start : start + 50_000] = result

    def work(group):
        a, futures = inputs[group.rank], []
        views = [a[start : start + 50_000] for start in range(4)]
        if group.rank == 0:  # one rank's blocking calls pair with the others' queued ones
            listen()
        for view, op in zip(views[:3], ops, strict=False):
            if group.rank == 0:
                group.allreduce(view, op)
            else:
                futures.append(group.allreduce_async(view, op))
        with pytest.raises(TypeError):
            group.allreduce_async("refused")
        if group.rank:
            tell()
        group.allreduce(views[3], ops[3])
        assert all(f.result(DEADLINE) is view for f, view in zip(futures, views, strict=False))
        return a

    with Ranks(work, 3, **mode) as ranks:
        ranks.hear_all(but=0)
        ranks.say(0)
        assert np.array_equal(ranks.values(), expected)


def test_a_future_can_be_awaited():
    async def add(group):
        a = np.ones(4)
        await group.allreduce_async(a[::2])
        return a.tolist()

    with Threads(2) as threads:
        assert threads.each(lambda group: asyncio.run(add(group))) == [[2, 1, 2, 1]] * 2


def test_a_callback_may_wait_for_an_async_call_of_its_own():
    def work(group):
        a, done = np.ones(1), threading.Event()

        def again(_):
            group.allreduce_async(a).result()
            done.set()

        threading.Event().wait(0.2 * group.rank)  # so that rank 0's callback is not run at once
        group.allreduce_async(a).add_done_callback(again)
        return done.wait(DEADLINE / 2), a[0]

    assert run(work, 2) == [(True, 4)] * 2


@pytest.mark.parametrize("does", ["exits", "waits for a later call"])
def test_a_callback_does_not_hold_up_later_futures(does):
    def work(group):
        if group.rank:
            listen()
        first, second = (group.allreduce_async(np.ones(1)) for _ in range(2))
        if group.rank == 0:
            first.add_done_callback(lambda _: sys.exit() if does == "exits" else second.result())
            tell()
        return second.result(DEADLINE / 2)[0]

    with Ranks(work, 2) as ranks:
        ranks.say(1, ranks.hear(0))
        assert ranks.values() == [2, 2]


def test_a_callbacks_wait_keeps_its_timeout():
    def work(group):
        if group.rank:
            listen()
            group.allreduce(np.ones(1))
            return listen()
        first, second = (group.allreduce_async(np.ones(1)) for _ in range(2))
        timed_out = threading.Event()

        def impatient(_):
            with pytest.raises(TimeoutError):
                second.result(0.1)
            timed_out.set()

        first.add_done_callback(impatient)
        tell()
        return timed_out.wait(DEADLINE / 2)

    with Ranks(work, 2) as ranks:
        ranks.say(1, ranks.hear(0))
        assert ranks.hear(0).value is True


@pytest.mark.parametrize("call", ["allreduce", "allreduce_async", "broadcast", "allgather"])
@pytest.mark.parametrize("steps", [(2, 2), (1, 2), (2, 1)])
def test_a_call_whose_copy_would_miss_an_unfinished_result_is_refused(call, steps):
    with Threads(2) as threads:
        a, (group, peer) = np.ones(4), threads.groups
        future = group.allreduce_async(a[:: steps[0]])
        with pytest.raises(sn.UsageError, match="wait for that call's future first"):
            getattr(group, call)(a[:: steps[1]])
        peer.allreduce(np.ones(4 // steps[0]))
        assert set(future.result(DEADLINE)) == {2}


def test_unfinished_calls_may_share_an_input_or_use_other_columns():
    def start(group):
        m = np.ones((3, 4))
        futures = [group.allreduce_async(m[:, 0], out=np.empty(3)) for _ in range(2)]
        return futures + [group.allreduce_async(m[:, column]) for column in (1, 2)]

    with Threads(2) as threads:
        futures = [future for group in threads.groups for future in start(group)]
        assert [future.result(DEADLINE).tolist() for future in futures] == [[2, 2, 2]] * 8


def test_a_failed_future_that_nothing_read_is_logged(caplog):
    def work(group):
        future = group.allreduce_async(np.ones(1 + group.rank))
        concurrent.futures.wait([future])
        if group.rank:
            assert type(future.exception()) is sn.MismatchError

    gc.collect()  # the futures of earlier tests
    caplog.clear()
    with Threads(2) as threads:
        threads.each(work)
    assert caplog.text.count("nothing read its future") == 1
    assert "rank 0: call 1 failed: the ranks made different calls" in caplog.text


def test_a_broadcast_of_some_fields_leaves_the_others():
    def work(group):
        records = np.full(2, group.rank, [("x", "f8"), ("own", "f8"), ("z", "f8")])
        group.broadcast(records[["x", "z"]])
        return records.tolist()

    assert run(work, 2)[1] == [(0, 1, 0)] * 2


def test_an_async_call_runs_while_python_holds_the_gil():
    def work(group):
        a = np.ones(1 << 20)
        sys.setswitchinterval(100)
        future = group.allreduce_async(a)
        last = ctypes.c_double.from_buffer(a, a.nbytes - 8)
        for _ in range(1000 * DEADLINE):
            if last.value == 2:
                break
            ctypes.PyDLL(None).usleep(1000)
        seen = last.value, future.done()
        future.result()
        return seen

    assert run(work, 2) == [(2, False)] * 2


@pytest.mark.parametrize(("end", "kind"), [("close", sn.UsageError), ("abort", sn.AbortedError)])
def test_futures_hold_their_buffers_and_are_settled_when_the_group_ends(end, kind):
    def work(group):
        if group.rank:
            listen()
        a = np.ones(10)
        held, futures = weakref.ref(a), [group.allreduce_async(a) for _ in range(3)]
        del a
        assert held() is not None
        assert isinstance(futures[0], concurrent.futures.Future)
        assert not futures[2].cancel()
        with pytest.raises(TimeoutError):
            futures[0].result(0)  # which gives it up
        group.close() if end == "close" else group.abort("enough")
        with pytest.raises(kind):
            group.allreduce_async(np.ones(1))
        threads = {thread.name for thread in threading.enumerate()}
        return [type(future.exception(0)) for future in futures], threads

    with Ranks(work, 2) as ranks:
        outcome = ranks.hear(0)
        assert (outcome.error, outcome.value) == (
            None,
            ([kind] * 3, {"MainThread", "silvic-net answers"}),
        )


def test_stats_repr_and_logs_show_what_happened(caplog):
    caplog.set_level(logging.INFO, "silvic_net_py")

    def work(group):
        if group.rank == 1:
            wait_for(lambda: any(call.seconds_waiting for call in threads.groups[0].history()))
        group.allreduce(np.ones(1000))
        group.barrier()

    with Threads(2, transport="tcp") as threads:
        threads.each(work)
    group = threads.groups[0]
    stats = group.stats()
    assert (stats.calls, stats.bytes_sent, stats.bytes_received) == (2, 8000, 8000)
    assert 0 < stats.seconds_waiting <= stats.seconds_in_calls
    assert stats.transports == {1: "tcp"}
    with pytest.raises(dataclasses.FrozenInstanceError):
        stats.calls = 0
    assert "rank 0 of 2" in repr(group)
    assert "tcp, closed" in repr(group)
    assert [sum(word in m for m in caplog.messages) for word in ("connected", "closed")] == [2, 2]


@pytest.mark.slow
def test_the_bench_command_prints_tables_or_json():
    command = [Path(sys.executable).with_name("silvic-net"), "bench", "--sizes", "8", "64KiB"]
    done = subprocess.run([*command, "--ranks=3"], capture_output=True, text=True, check=True)
    assert "[9/9] barrier" in done.stderr
    assert all(text in done.stdout for text in ("0:shm 1:shm", "reduce_scatter", "64 KiB"))
    flags = ["--json", "--transport=tcp", "--collectives=allreduce"]
    report = json.loads(subprocess.check_output([*command, *flags]))
    assert report["ranks"][1]["transports"] == {"0": "tcp"}
    assert [row["bytes"] for row in report["results"]] == [8, 65536]
    refused = subprocess.run([*command, "--ranks=0"], capture_output=True, text=True)
    assert "--ranks must be between 1 and" in refused.stderr
    version = subprocess.check_output([command[0], "--version"], text=True)
    assert version.strip() == importlib.metadata.version("silvic-net-py")
