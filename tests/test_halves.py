"""float16 and bfloat16 are folded in float32, and rounded once."""

import ml_dtypes
import numpy as np
import pytest
from ranks import Threads


@pytest.mark.parametrize("n", [4, 100_000])
def test_a_float16_mean_survives_a_sum_that_float16_cannot_hold(n, mode):
    def work(group):
        def own():
            return np.full(n, 30_000, np.float16)

        results = [group.allreduce(own(), "mean"), group.reduce_scatter(own(), "mean")]
        results += group.allreduce([own(), own()[:3], own()[:50]], "mean")
        on_root = group.reduce(own(), op="mean", root=1)
        return np.concatenate(results + [on_root] * (group.rank == 1))

    with Threads(4, **mode) as threads:
        for result in threads.each(work):
            assert result.dtype == np.float16
            assert set(result.tolist()) == {30_000}


def test_a_bfloat16_sum_on_32_ranks_has_the_error_of_one_rounding(mode):
    # float32 holds every sum of these multiples of 2**-12, so the only rounding is the last.
    normal = np.random.default_rng(0).standard_normal((32, 20_000))
    inputs = (np.round(normal * 2**12) / 2**12).astype(ml_dtypes.bfloat16)
    expected = inputs.astype(np.float64).sum(axis=0).astype(ml_dtypes.bfloat16)

    def work(group):
        return [group.allreduce(inputs[group.rank, :n].copy()) for n in (31, 20_000)]

    with Threads(32, **mode) as threads:
        for short, long in threads.each(work):
            assert np.array_equal(short, expected[:31])
            assert np.array_equal(long, expected)
