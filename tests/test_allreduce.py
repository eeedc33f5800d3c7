import array
import ctypes
import tracemalloc

import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from ranks import Threads, run
from wirings import wired

import silvic_net_py as sn

pairs = [(dtype, op) for dtype in reference.DTYPES for op in reference.operators(dtype)]
shapes = st.lists(st.integers(0, 12), max_size=3).map(tuple) | st.tuples(st.integers(0, 20_000))


@pytest.fixture(scope="module")
def three():
    with Threads(3) as threads:
        yield threads


@wired("world", shm=[1, 2, 3, 4, 7, 9], tcp=[2, 5, 6, 8], ring=[2, 3, 8])
def test_any_allreduce_has_the_stated_bits(world, mode):
    with Threads(world, **mode) as threads:

        @settings(max_examples=40)
        @given(st.sampled_from(pairs), shapes)
        def check(pair, shape):
            dtype, op = pair
            inputs = [reference.sample(world, rank, shape, dtype) for rank in range(world)]
            expected = reference.allreduce(inputs, op)
            for result in threads.each(lambda group: group.allreduce(inputs[group.rank], op)):
                assert reference.same_bits(result, expected)

        check()


def test_named_collectives_across_processes(mode):
    def work(group):
        r = group.rank
        return (
            group.allreduce_sum_f64(np.array([0.5, r])).tolist(),
            group.allreduce_sum_i64(np.array([2**62, r])).tolist(),
            group.allreduce_max_f64(np.array([-1.0 - r, r])).tolist(),
            group.allgather_bytes(bytes([r]) * r * 700_000),
        )

    blocks = [bytes([r]) * r * 700_000 for r in range(4)]
    assert run(work, 4, **mode) == [([2, 6], [0, 6], [-1, 3], blocks)] * 4


@pytest.mark.parametrize("n", [1, 511, 512, 513, 100_000])
def test_nan_on_any_rank_wins_a_max(n, mode):
    with Threads(4, **mode) as threads:
        for holder in range(4):
            inputs = [np.full(n, np.nan if rank == holder else np.inf) for rank in range(4)]
            results = threads.each(lambda group, x=inputs: group.allreduce_max_f64(x[group.rank]))
            assert np.isnan(results).all()


LAYOUTS = {
    "plain": lambda: np.zeros((20, 30)),
    "strided": lambda: np.zeros((40, 60))[::2, ::2],
    "reversed": lambda: np.zeros((20, 30))[::-1],
    "fortran": lambda: np.zeros((20, 30), order="F"),
    "unaligned": lambda: np.zeros(4801, np.uint8)[1:].view(float).reshape(20, 30),
    "byte-swapped": lambda: np.zeros((20, 30), ">f8"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("into", [None, *LAYOUTS])
def test_any_layout_reduces_by_logical_element(three, layout, into):
    inputs = [reference.sample(0, rank, (20, 30)) for rank in range(3)]

    def work(group):
        a = LAYOUTS[layout if group.rank else "plain"]()
        a[...] = inputs[group.rank]
        out = into and LAYOUTS[into]()
        result = group.allreduce(a, out=out)
        assert result is (out if into else a)
        assert not into or reference.same_bits(a.astype(float), inputs[group.rank])
        return result.astype(float)

    assert all(reference.same_bits(r, reference.allreduce(inputs)) for r in three.each(work))


def test_nothing_outside_a_view_is_written(three):
    def work(group):
        whole = np.ones(8)
        group.allreduce(whole[::2])
        return whole.tolist()

    assert three.each(work) == [[3, 1] * 4] * 3


def test_out_may_overlap_the_input(three):
    def work(group):
        whole = np.arange(5000.0)
        return group.allreduce(whole[:-1], out=whole[1:])

    assert all((result == 3 * np.arange(4999)).all() for result in three.each(work))


@pytest.mark.parametrize(
    "make",
    [
        lambda: array.array("d", [1, 2]),
        lambda: array.array("q", [1, 2]),
        lambda: (ctypes.c_int32 * 2)(1, 2),
        lambda: memoryview(array.array("f", [1, 9, 2]))[::2],
    ],
)
def test_other_buffers_reduce_in_place(three, make):
    assert three.each(lambda group: list(group.allreduce(make(), "SuM"))) == [[3, 6]] * 3


def test_allgather_bytes_takes_any_buffer(three):
    blocks = [bytearray(b"ab"), np.arange(6, dtype=np.uint8).reshape(2, 3).T, np.empty((0, 2))]
    expected = [b"ab", bytes([0, 3, 1, 4, 2, 5]), b""]
    assert three.each(lambda group: group.allgather_bytes(blocks[group.rank])) == [expected] * 3


def read_only():
    a = np.ones(3)
    a.flags.writeable = False
    return a


@pytest.mark.parametrize(
    ("call", "kind", "text"),
    [
        (lambda g: g.allreduce(read_only()), sn.UsageError, "pass out= or a copy"),
        (lambda g: g.allreduce(np.ones(3), out=read_only()), sn.UsageError, "out is read-only"),
        (lambda g: g.allreduce(np.ones(3), out=np.ones(4)), sn.UsageError, "shape"),
        (lambda g: g.allreduce(np.ones(3), out=np.ones(3, int)), TypeError, "int64"),
        (lambda g: g.allreduce(np.ones(3), "median"), sn.UsageError, "median"),
        (lambda g: g.allreduce(np.ones(3), ["sum"]), TypeError, "op must be a str"),
        (lambda g: g.allreduce([1.0]), TypeError, "plain float"),
        (lambda g: g.allreduce(np.ones(3, complex), "max"), TypeError, "max of complex128"),
        (lambda g: g.allreduce(np.ones(3, object)), TypeError, "object"),
        (lambda g: g.allreduce(np.ones(3, "M8[s]")), TypeError, "datetime64"),
        (lambda g: g.allreduce_sum_f64(np.ones(3, np.float32)), TypeError, "float32"),
        (lambda g: g.allreduce_sum_i64(np.ones(3)), TypeError, "int64"),
        (lambda g: g.allreduce_max_f64(np.ones(3, int)), TypeError, "float64"),
        (lambda g: g.allreduce(np.ones(3, int), "mean"), TypeError, "mean of int64"),
        (lambda g: g.allreduce(np.ones(3, bool)), TypeError, "sum of bool"),
        (lambda g: g.allreduce(np.ma.array([1.0, 9.0], mask=[0, 1])), TypeError, "masked"),
        (lambda g: g.allreduce(2**63), sn.UsageError, "does not fit int64"),
        (lambda g: g.allreduce_async(read_only()), sn.UsageError, "read-only"),
        (lambda g: g.broadcast(np.ones(3), 3), sn.UsageError, "root must be between 0 and 2"),
        (lambda g: g.broadcast(np.ones(3, object)), TypeError, "object"),
        (lambda g: g.allgather(np.ones(3, object)), TypeError, "object"),
        (lambda g: g.allgather(np.ones(3), out=np.ones(9)), sn.UsageError, "(3, 3)"),
        (lambda g: g.reduce_scatter(np.ones(3), counts=[1, 1, 2]), sn.UsageError, "add up to 3"),
        (lambda g: g.allgather_bytes("text"), TypeError, "not str"),
        (lambda g: g.allgather_bytes(np.ones(3, object)), TypeError, "objects"),
    ],
)
def test_a_refusal_says_why_and_leaves_the_group_usable(three, call, kind, text):
    for error in three.errors(call):
        assert type(error) is kind
        assert text in str(error)
    results = three.each(lambda group: group.allreduce(read_only(), out=np.empty(3)).tolist())
    assert results == [[3, 3, 3]] * 3


def memory(field):
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) << 10 for line in status if line.startswith(field))


def test_a_large_buffer_is_not_copied_and_needs_little_scratch(mode):
    def work(group):
        a = np.ones(8 << 20)
        tracemalloc.start()
        before = memory("VmRSS")
        group.allreduce(a)
        return memory("VmHWM") - before, tracemalloc.get_traced_memory()[1], a.min(), a.max()

    for growth, traced, low, high in run(work, 3, **mode):
        assert growth < 16 << 20
        assert traced < 1 << 20
        assert low == high == 3


@pytest.mark.parametrize(("world", "calls"), [(1, 400_000), (2, 50_000)])
def test_memory_does_not_grow_with_calls(world, calls):
    def work(group):
        a = np.zeros(4)

        def repeat(times):
            for _ in range(times):
                group.allreduce(a)
            for _ in range(times // 10):
                group.allgather_bytes(b"x")
            return memory("VmRSS")

        before = repeat(1000)
        return repeat(calls) - before

    assert max(run(work, world)) < 1 << 20
