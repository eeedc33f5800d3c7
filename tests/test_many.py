"""Dicts and lists of arrays, and the shapes of the calls between pairs of ranks."""

import numpy as np
import pytest
import reference
from ranks import Threads, memory, run

import silvic_net_py as sn


def test_members_of_any_dtype_and_size_get_their_own_bits_in_one_call(mode):
    specs = [(30_000, "f8")] * 10 + [
        ((), "f4"),
        (0, "f4"),
        ((7, 3), "f4"),
        (90_001, "f4"),
        (5, "i2"),
    ]

    def members(rank):
        return [reference.sample(i, rank, shape, dtype) for i, (shape, dtype) in enumerate(specs)]

    def work(group):
        own = members(group.rank)
        own[12] = np.asfortranarray(own[12])
        assert group.allreduce(own) is own
        return own, group.stats().calls

    expected = [
        reference.allreduce(list(each)) for each in zip(*map(members, range(3)), strict=True)
    ]
    with Threads(3, **mode) as threads:
        for result, calls in threads.each(work):
            assert reference.same_bits(result, expected)
            assert calls == 1


def test_large_members_are_not_copied():
    def work(group):
        state = {name: np.ones(1 << 23) for name in "ab"}
        before = memory("VmHWM")
        group.broadcast(group.allreduce(state))
        return state["b"][-1], (memory("VmHWM") - before) >> 20 < 24

    assert run(work, 2) == [(2, True)] * 2


def test_nested_containers_and_the_numbers_in_dicts_are_reduced_in_place():
    def work(group):
        r = group.rank
        state = {"layers": [{"w": np.full(2, r + 1.0)}, (np.full(1, r),)], "loss": r + 0.5, "n": 1}
        state = dict(reversed(state.items())) if r else state
        assert group.allreduce_async(state).result() is state
        layers = state["layers"]
        summed = layers[0]["w"].tolist(), layers[1][0].tolist(), state["loss"], state["n"]
        return summed, group.broadcast({"a": {"step": 7 * r, "lr": np.float32(r)}}, 1)

    with Threads(2) as threads:
        for summed, copied in threads.each(work):
            assert repr(summed) == "([3.0, 3.0], [1], 2.0, 2)"
            assert copied == {"a": {"step": 7, "lr": 1}}
            assert type(copied["a"]["lr"]) is np.float32


@pytest.mark.parametrize("wrap", [list, lambda arrays: {"k": dict(enumerate(arrays))}])
def test_a_rank_with_plain_arrays_matches_one_with_strided_ones(wrap):
    def work(group):
        arrays = [np.full((i, 2 + 2 * group.rank), i)[:, :2] for i in range(12)]
        group.allreduce(wrap(arrays))
        return [a.sum() for a in arrays]

    with Threads(2) as threads:
        assert threads.each(work) == [[4 * i * i for i in range(12)]] * 2


def test_the_same_arrays_in_another_structure_are_a_mismatch():
    with Threads(2) as threads:
        errors = threads.errors(lambda g: g.allreduce([[np.ones(1)]] if g.rank else [np.ones(1)]))
        assert [type(error) for error in errors] == [sn.MismatchError] * 2


def test_too_deep_or_too_large_a_container_is_refused():
    deep, wide, loop = np.ones(1), [], []
    loop.append(loop)
    for _ in range(32):
        deep = [deep]
    for _ in range(4):
        wide = [wide] * 1000
    with Threads(1) as threads:
        (group,) = threads.groups
        assert group.allreduce(deep) is deep
        for a, text in [([deep], "32 deep"), (loop, "holds itself"), (wide, "1,000,000 members")]:
            with pytest.raises(sn.UsageError, match=text):
                group.allreduce(a)


def test_tied_members_are_reduced_once():
    def work(group):
        a = np.ones((2, 2))
        group.allreduce({"embedding": a[:, 0], "head": a[:, 0], "other": a[:, 1]})
        return a.tolist(), group.allreduce({}), group.allreduce((np.ones(1),), " AVG ")[0][0]

    with Threads(2) as threads:
        assert threads.each(work) == [([[2, 2], [2, 2]], {}, 1)] * 2


@pytest.mark.parametrize(
    "other", [{"b": np.ones((2, 3))}, {"a": np.ones((3, 2))}, {"a": np.ones((2, 3), int)}, {}]
)
def test_other_keys_shapes_or_dtypes_are_a_mismatch(other):
    with Threads(2) as threads:
        for error in threads.errors(
            lambda g: g.broadcast(other if g.rank else {"a": np.ones((2, 3))})
        ):
            assert type(error) is sn.MismatchError
            assert "keys, shapes and dtypes" in str(error)


def test_a_member_that_is_refused_is_named():
    a = np.ones(4)
    with Threads(1) as threads:
        for kind, text, members in [
            (TypeError, r"a\[0\] is a plain float", [1.0, 2.0]),
            (
                TypeError,
                r"a\['steps'\]: cannot take the mean of int64",
                {"w": a, "steps": np.array(1)},
            ),
            (TypeError, r"a\['inner'\]\[1\] is a plain int", {"inner": (a, 1)}),
            (TypeError, r"a\['inner'\]\['w'\]: .* not str", {"inner": {"w": "text"}}),
            (sn.UsageError, r"a\[0\] and a\[1\] overlap", [a[:3], a[2:]]),
        ]:
            with pytest.raises(kind, match=text):
                threads.groups[0].allreduce(members, "mean")


def test_members_that_would_lose_their_result_are_refused(tmp_path):
    np.savez(tmp_path / "saved.npz", w=np.ones(2))
    with Threads(2) as threads, np.load(tmp_path / "saved.npz") as saved:
        with pytest.raises(TypeError, match="copies"):
            threads.groups[0].allreduce(saved)
        with pytest.raises(TypeError, match="copies"):
            threads.groups[1].broadcast(saved)
        a = np.ones(2)
        errors = threads.errors(
            lambda g: g.broadcast([a, a] if g.rank else [np.ones(2), np.zeros(2)])
        )
        assert [type(error) for error in errors] == [sn.MismatchError] * 2


def test_alltoallv_keeps_trailing_shapes_and_gives_writable_arrays():
    def work(group):
        for row in [(2, 3), (0,)]:
            blocks = group.alltoallv(
                [np.full((to + group.rank, *row), group.rank) for to in range(3)]
            )
            for source, block in enumerate(blocks):
                block += 1
                assert np.array_equal(block, np.full((source + group.rank, *row), source + 1))
        a = np.arange(3) + 10 * group.rank
        return group.alltoall(a, out=a).tolist()

    with Threads(3) as threads:
        assert threads.each(work) == [[0, 10, 20], [1, 11, 21], [2, 12, 22]]


def test_alltoallv_of_other_rows_or_too_many_bytes_fails_on_every_rank():
    with Threads(2) as threads:
        for error in threads.errors(lambda g: g.alltoallv([np.ones((1, 2 + g.rank))] * 2)):
            assert type(error) is sn.MismatchError
            assert "alltoallv(rows of float64[3])" in str(error)
    with Threads(2, max_gather_bytes=1000) as threads:
        for error in threads.errors(lambda g: g.alltoallv([np.ones(0), np.ones(70)])):
            assert "rank 1 would receive 1120 bytes" in str(error)


def test_a_shuffle_sends_each_byte_once():
    def work(group):
        group.alltoall(np.ones((4, 1000)))
        group.gather(np.ones(1000))
        return group.stats().bytes_sent

    with Threads(4) as threads:
        assert threads.each(work) == [24_000, 32_000, 32_000, 32_000]
