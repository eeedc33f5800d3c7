"""A call that the backend refuses counts as exactly one call."""

import datetime
import os
import re

import pytest
import torch
import torch.distributed as dist
from ranks import raised_by, run

import silvic_net_py as sn
import silvic_net_py.torch

BAND = dist.ReduceOp.BAND  # of floats


def ones(length=2):
    return torch.ones(length)


REFUSALS = {
    "all_reduce, operator": lambda g: dist.all_reduce(ones(), BAND, g),
    "async all_reduce, operator": lambda g: dist.all_reduce(ones(), BAND, g, async_op=True),
    "reduce_scatter, operator": lambda g: dist.reduce_scatter(ones(), [ones(), ones()], BAND, g),
    "reduce_scatter_tensor, operator": lambda g: dist.reduce_scatter_tensor(
        ones(1), ones(), BAND, g
    ),
    "all_gather, output size": lambda g: dist.all_gather([ones(), ones(3)], ones(), g),
    "all_gather, outputs": lambda g: dist.all_gather([ones()], ones(), g),
    "all_gather_into_tensor, output size": lambda g: dist.all_gather_into_tensor(
        ones(3), ones(), g
    ),
    "reduce_scatter, output size": lambda g: dist.reduce_scatter(ones(3), [ones()] * 2, group=g),
    "reduce_scatter_tensor, output size": lambda g: dist.reduce_scatter_tensor(
        ones(3), ones(), group=g
    ),
    "all_reduce, two tensors": lambda g: g.allreduce([ones(), ones()]),
    "gather, outputs": lambda g: dist.gather(ones(), [ones(), ones(3)], 0, group=g),
    "all_to_all_single": lambda g: dist.all_to_all_single(ones(3), ones(3), group=g),
}


def try_each(group, store):
    """Refuses each call on rank 0 alone. Returns that error, and the error of the next call."""
    os.environ["SILVIC_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("silvic", f"file://{store}", rank=group.rank, world_size=2)
    errors = {}
    for name, refused in REFUSALS.items():
        ours = dist.new_group(timeout=datetime.timedelta(seconds=20))
        refusal = raised_by(refused, ours) if group.rank == 0 else None
        errors[name] = refusal, raised_by(dist.all_reduce, ones(), group=ours)
    return errors


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    store = tmp_path_factory.mktemp("refusals") / "store"
    return run(lambda group: try_each(group, store), 2)


@pytest.mark.parametrize("name", REFUSALS)
def test_a_rank_that_goes_on_after_a_refusal_is_one_call_ahead(name, errors):
    assert isinstance(errors[0][name][0], NotImplementedError | ValueError | TypeError)
    for _, error in (rank[name] for rank in errors):
        assert type(error) is sn.MismatchError
        behind, ahead = sorted(map(int, re.findall(r"as call (\d+)", str(error))))
        assert ahead == behind + 1
