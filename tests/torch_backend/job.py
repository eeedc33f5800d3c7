"""What each rank runs, under torchrun or in an actor."""

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

import silvic_net_py.torch


def train(group, steps=5):
    torch.manual_seed(dist.get_rank())  # DDP must broadcast rank 0's weights
    layers = [torch.nn.Linear(20, 300), torch.nn.BatchNorm1d(300), torch.nn.Linear(300, 1)]
    model = torch.nn.parallel.DistributedDataParallel(
        torch.nn.Sequential(*layers), process_group=group, find_unused_parameters=True
    )
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.randn(16, 20)).square().mean().backward()
        optimizer.step()
    return torch.cat([p.detach().flatten() for p in model.parameters()])


def backward(group, store, before):
    dist.init_process_group("silvic", f"file://{store}", rank=group.rank, world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
    loss = model(torch.ones(4, 8)).sum()
    before()
    loss.backward()


def collectives():
    rank = dist.get_rank()
    own = torch.tensor([1.0, 2.0]) + rank
    for op, expected in {
        "SUM": [3, 5],
        "AVG": [1.5, 2.5],
        "PRODUCT": [2, 6],
        "MIN": [1, 2],
    }.items():
        for asynchronous in (False, True):
            result = own.clone()
            if work := dist.all_reduce(result, getattr(dist.ReduceOp, op), async_op=asynchronous):
                assert work.wait()
                assert work.get_future().wait()[0] is result
            assert result.tolist() == expected
    dist.broadcast(result := own.clone(), 1)
    assert result.tolist() == [2, 3]
    dist.all_gather(parts := [torch.empty(2), torch.empty(2)], own)
    dist.all_gather_into_tensor(whole := torch.empty(4), own)
    assert torch.cat(parts).tolist() == whole.tolist() == [1, 2, 2, 3]
    dist.all_gather_object(objects := [None, None], "x" * rank)
    assert objects == ["", "x"]
    dist.reduce_scatter(first := torch.empty(1), list(own.split(1)))
    dist.reduce_scatter_tensor(second := torch.empty(1), own)
    assert first.item() == second.item() == [3, 5][rank]
    dist.barrier()
    assert DeviceMesh("cpu", [0, 1]).get_group().group_name == dist.group.WORLD.group_name


def main(**init):
    dist.init_process_group("silvic", **init)
    collectives()
    assert torch.equal(train(None), train(dist.new_group(backend="gloo")))
    work = dist.all_reduce(torch.ones(1 + dist.get_rank()), async_op=True)
    with pytest.raises(silvic_net_py.MismatchError):
        work.wait()
    assert work.is_completed()
    with pytest.raises(RuntimeError, match="different calls"):
        failing = dist.new_group()
        dist.all_reduce(
            torch.ones(1 + dist.get_rank()), group=failing, async_op=True
        ).get_future().wait()
    dist.destroy_process_group()
    print("passed")
    return "passed"


if __name__ == "__main__":
    main()
