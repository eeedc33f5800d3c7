"""Which tensors a group takes, and what may happen to them during a call."""

import numpy as np
import pytest
import torch
import torch.distributed as dist
from ranks import DEADLINE, Threads, on_another_thread, raised_by
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Replicate, Shard

import silvic_net_py as sn

pytestmark = pytest.mark.filterwarnings("ignore:.*prototype stage")

CALLS = {
    "allreduce": lambda group, tensor: group.allreduce(tensor),
    "allreduce_async": lambda group, tensor: group.allreduce_async(tensor),
    "out": lambda group, tensor: group.allreduce(torch.ones(4), out=tensor),
    "broadcast": lambda group, tensor: group.broadcast(tensor),
    "allgather": lambda group, tensor: group.allgather(tensor),
    "reduce_scatter": lambda group, tensor: group.reduce_scatter(tensor),
    "allgather_bytes": lambda group, tensor: group.allgather_bytes(tensor),
}


def not_refusing(tensor, text=""):
    """The calls that raise no TypeError with this text, and what each raises instead."""
    with Threads(1) as threads:
        (group,) = threads.groups
        errors = {name: raised_by(call, group, tensor) for name, call in CALLS.items()}
        assert group.allreduce(1) == 1
    return {n: repr(e) for n, e in errors.items() if type(e) is not TypeError or text not in str(e)}


def with_storage_of(size, view=lambda tensor: tensor, length=4):
    tensor = view(torch.ones(length))
    tensor.untyped_storage().resize_(size)
    return tensor


WITHOUT_VALUES = {
    "masked": lambda: torch.masked.masked_tensor(torch.ones(4), torch.arange(4) > 1),
    "fake": lambda: FakeTensorMode().from_tensor(torch.ones(4)),
    "nested": lambda: torch.nested.nested_tensor([torch.ones(1), torch.ones(3)]),
    "jagged": lambda: torch.nested.nested_tensor(
        [torch.ones(1), torch.ones(3)], layout=torch.jagged
    ),
    "freed": lambda: with_storage_of(0),
    "shrunk": lambda: with_storage_of(15),
    "shrunk under an offset": lambda: with_storage_of(16, lambda t: t[4:], 8),
    "shrunk under a stride": lambda: with_storage_of(16, lambda t: t[::2], 8),
}


@pytest.mark.parametrize("kind", WITHOUT_VALUES)
def test_a_tensor_whose_pointer_does_not_lead_to_its_values_is_refused(kind):
    calls = not_refusing(WITHOUT_VALUES[kind]())  # pytest would crash if it printed the tensor
    assert calls == {}


@pytest.mark.parametrize("placement", [Shard(0), Replicate()], ids=str)
def test_a_dtensor_is_refused_and_its_local_part_is_not(placement, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        tensor = DTensor.from_local(torch.ones(4), DeviceMesh("cpu", [0]), [placement])
        assert not_refusing(tensor, "to_local") == {}
        assert not_refusing(torch.nn.Parameter(tensor), "to_local") == {}
        with Threads(1) as threads:
            assert threads.groups[0].allgather(tensor.to_local()).tolist() == [[1] * 4]
    finally:
        dist.destroy_process_group()


def test_a_tensor_inside_vmap_is_refused():
    def on_each_row(row):
        assert not_refusing(row) == {}
        return row

    torch.vmap(on_each_row)(torch.ones(3, 4))


class Subclass(torch.Tensor):
    pass


WITH_VALUES = {
    "tail": lambda: torch.arange(8.0)[4:],
    "column": lambda: torch.arange(8.0).view(4, 2)[:, 1],
    "parameter": lambda: torch.nn.Parameter(torch.arange(4.0)),
    "subclass": lambda: torch.arange(4.0).as_subclass(Subclass),
    "from_numpy": lambda: torch.from_numpy(np.arange(4.0)),
    "view of from_numpy": lambda: torch.from_numpy(np.arange(8.0)[2:])[2:],
    "shared": lambda: torch.arange(4.0).share_memory_(),
    "empty": lambda: torch.ones(0),
    "empty at an offset": lambda: torch.ones(4)[4:],
}


@pytest.mark.parametrize("kind", WITH_VALUES)
def test_views_parameters_and_borrowed_memory_are_reduced_in_place(kind):
    def work(group):
        tensor = WITH_VALUES[kind]()
        assert group.allreduce(tensor) is tensor
        assert group.allreduce_async(tensor).result(DEADLINE) is tensor
        return tensor.tolist()

    with Threads(2) as threads:
        assert threads.each(work) == [(4 * WITH_VALUES[kind]()).tolist()] * 2


@pytest.mark.parametrize("through", ["itself", "its base"])
@pytest.mark.parametrize("blocking", [True, False], ids=["blocking", "async"])
def test_a_tensor_moves_to_shared_memory_only_after_its_call(blocking, through):
    with Threads(2) as threads:
        (group, peer), base = threads.groups, torch.ones(6)
        tensor = base[2:]
        moved = tensor if through == "itself" else base
        future = (
            on_another_thread(group.allreduce, tensor)
            if blocking
            else group.allreduce_async(tensor)
        )
        with pytest.raises(sn.UsageError):
            moved.share_memory_()
        assert torch.ones(4).share_memory_().is_shared()
        peer.allreduce(torch.ones(4))
        future.result(DEADLINE)
        assert moved.share_memory_().is_shared()
        assert base.tolist() == [1, 1, 2, 2, 2, 2]


@pytest.mark.parametrize("call", ["allgather_object", "broadcast_object"])
@pytest.mark.parametrize("part", [slice(None), slice(1, 3), slice(None, None, 2)], ids=str)
def test_a_tensor_is_not_pickled_while_an_async_call_writes_to_it(call, part):
    with Threads(2, timeout=5) as threads:
        (group, peer), tensor = threads.groups, torch.ones(4)
        future = group.allreduce_async(tensor)
        with pytest.raises(sn.UsageError, match="wait for that call's future first"):
            getattr(group, call)({"state": [torch.nn.Parameter(tensor[part])]})
        peer.allreduce(torch.ones(4))
        assert future.result(DEADLINE).tolist() == [2] * 4


def test_tensors_inside_objects_arrive_whole():
    def state(rank):
        return {"small": torch.full((3,), rank), "large": torch.arange(100_000.0).add(rank)[::2]}

    with Threads(2) as threads:
        for gathered in threads.each(lambda group: group.allgather_object(state(group.rank))):
            torch.testing.assert_close(gathered, [state(0), state(1)], rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.int16])
def test_tensors_are_reduced_where_they_lie(dtype):
    inputs = [(100 * torch.randn(40, 30, generator=torch.manual_seed(r))).to(dtype) for r in (0, 1)]

    def work(group):
        own = inputs[group.rank].clone()
        plain, strided = own.clone().requires_grad_(dtype.is_floating_point), own.clone().T
        assert group.allreduce(plain) is plain
        assert torch.equal(plain, inputs[0] + inputs[1])
        assert torch.equal(group.allreduce(strided).T, plain)
        assert torch.equal(group.allgather(own), torch.stack(inputs))
        assert torch.equal(group.reduce_scatter(own), plain.flatten().chunk(2)[group.rank])
        assert own.resize_(10_000).numel() == 10_000

    with Threads(2) as threads:
        threads.each(work)


def test_a_tensor_cannot_be_moved_from_under_an_async_call():
    with Threads(2) as threads:
        future = threads.groups[0].allreduce_async(tensor := torch.ones(4, dtype=torch.bfloat16))
        with pytest.raises(RuntimeError, match="not resizable"):
            tensor.resize_(10_000)
        threads.groups[1].allreduce(torch.ones(4, dtype=torch.bfloat16))
        assert future.result(60) is tensor


def test_a_tensor_off_the_cpu_is_refused():
    with Threads(1) as threads, pytest.raises(TypeError, match="on meta, and silvic-net takes CPU"):
        threads.groups[0].allreduce(torch.ones(2, device="meta"))
