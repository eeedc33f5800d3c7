"""Importing this module registers the "silvic" backend of torch.distributed."""

import concurrent.futures as _futures
import datetime as _datetime
import os as _os
import socket as _socket
import sys as _sys
from collections.abc import Callable as _Callable
from typing import Any as _Any

from ._collective import TcpCollective as _TcpCollective
from ._extras import require as _require
from ._member import collective as _collective
from ._options import new_token as _new_token
from ._prepare import chunk_length as _chunk_length
from ._prepared import check_use as _check_use
from ._registry import of_torch as _of_torch
from ._rendezvous import Listener as _Listener
from ._tensors import as_array as _as_array

_require("torch.distributed", "torch")

import torch as _torch  # noqa: E402
import torch.distributed as _dist  # noqa: E402

__all__: list[str] = []

_NAME = "silvic"
_OPS = {"SUM": "sum", "AVG": "mean", "PRODUCT": "prod", "MAX": "max", "MIN": "min"}
_UNSUPPORTED = """
    reduce gather scatter alltoall alltoall_base all_to_all_single send recv recv_anysource
    allreduce_coalesced allgather_coalesced allgather_into_tensor_coalesced monitored_barrier
    all_gather_single_coalesced reduce_scatter_tensor_coalesced reduce_scatter_single_coalesced
"""


def _op(options: _Any, tensor: _Any) -> str:
    op = getattr(options, "reduceOp", _dist.ReduceOp.SUM if options is None else options)
    for name, ours in _OPS.items():
        if op == getattr(_dist.ReduceOp, name):
            if tensor.dtype == _torch.bool:  # as in Gloo, a sum is "or" and a product "and"
                return {"sum": "max", "prod": "min"}.get(ours, ours)
            return ours
    raise NotImplementedError(f"the silvic backend supports only the operators {', '.join(_OPS)}")


def _only(tensors: _Any) -> _Any:
    if not isinstance(tensors, list):
        return tensors
    if len(tensors) != 1:
        raise NotImplementedError("the silvic backend supports one tensor a call")
    return tensors[0]


class _Work(_dist.Work):  # type: ignore[misc]
    """A call that is over, or whose future will say when it is."""

    def __init__(self, tensors: list[_Any], future: _futures.Future[_Any] | None = None) -> None:
        super().__init__()
        if future is None:
            future = _futures.Future()
            future.set_result(None)
        self._tensors, self._future = tensors, future

    def wait(self, timeout: _datetime.timedelta | None = None) -> bool:
        self._future.result(timeout.total_seconds() if timeout else None)
        return True

    def is_completed(self) -> bool:
        return self._future.done()

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> BaseException | None:
        return self._future.exception() if self._future.done() else None

    def result(self) -> list[_Any]:
        self.wait()
        return self._tensors

    def get_future(self) -> _Any:
        over = _torch.futures.Future()
        # Only an exception raised in a callback is one that torch's C++ side sees.
        outcome = over.then(lambda _: self.result())
        self._future.add_done_callback(lambda _: over.set_result(None))
        return outcome


class _ProcessGroup(_dist.ProcessGroup):  # type: ignore[misc]
    """Only all_reduce overlaps with the caller. The others are complete when they return."""

    def __init__(self, group: _TcpCollective) -> None:
        super().__init__(group.rank, group.world_size)
        self._group = group
        self._name = ""

    @_collective
    def allreduce(self, tensors: _Any, opts: _Any = None) -> _Work:
        tensor = _only(tensors)
        if getattr(opts, "asyncOp", True):
            return _Work([tensor], self._group.allreduce_async(tensor, _op(opts, tensor)))
        return _Work([self._group.allreduce(tensor, _op(opts, tensor))])

    @_collective
    def broadcast(self, tensors: _Any, opts: _Any = 0) -> _Work:
        return _Work([self._group.broadcast(_only(tensors), getattr(opts, "rootRank", opts))])

    @_collective
    def allgather(self, outputs: _Any, tensors: _Any, opts: _Any = None) -> _Work:
        tensor = _only(tensors)
        if len(_only(outputs)) != self.size():
            raise ValueError(f"there are {len(_only(outputs))} outputs for {self.size()} ranks")
        for output in _only(outputs):
            _check_output(output, tensor.dtype, tensor.numel())
        for output, block in zip(_only(outputs), self._group.allgather(tensor), strict=True):
            _fill(output, block)
        return _Work(_only(outputs))

    @_collective
    def all_gather_single(self, output: _Any, tensor: _Any, opts: _Any = None) -> _Work:
        _check_output(output, tensor.dtype, self.size() * tensor.numel())
        if output.is_contiguous():
            self._group.allgather(tensor, out=output.detach().view(self.size(), *tensor.shape))
        else:
            _fill(output, self._group.allgather(tensor))
        return _Work([output])

    @_collective
    def reduce_scatter(self, outputs: _Any, inputs: _Any, opts: _Any = None) -> _Work:
        unfinished = self._group._unfinished()
        for block in _only(inputs):
            _check_use(_as_array(block, "an input"), unfinished, copied=True)
        output, blocks = _only(outputs), [block.reshape(-1) for block in _only(inputs)]
        counts = [len(block) for block in blocks]
        if len(counts) == self.size():  # or else the group refuses them
            _check_output(output, blocks[0].dtype, counts[self.rank()])
        _fill(
            output, self._group.reduce_scatter(_torch.cat(blocks), _op(opts, output), counts=counts)
        )
        return _Work([output])

    @_collective
    def reduce_scatter_single(self, output: _Any, tensor: _Any, opts: _Any = None) -> _Work:
        _check_output(output, tensor.dtype, _chunk_length(tensor.numel(), self.rank(), self.size()))
        _fill(output, self._group.reduce_scatter(tensor, _op(opts, tensor)))
        return _Work([output])

    # The names that earlier versions of torch call.
    _allgather_base = all_gather_single
    _reduce_scatter_base = reduce_scatter_single

    @_collective
    def barrier(self, opts: _Any = None) -> _Work:
        self._group.barrier()
        return _Work([])

    def shutdown(self) -> None:
        self._group.close()

    def abort(self) -> None:
        self._group.abort("torch.distributed aborted it")

    def getBackendName(self) -> str:
        return _NAME

    def _set_group_name(self, name: str) -> None:
        self._name = name

    def getGroupName(self) -> str:
        return self._name

    group_name = property(getGroupName)


def _check_output(output: _Any, dtype: _Any, length: int) -> None:
    _as_array(output, "an output")
    if (output.dtype, output.numel()) != (dtype, length):
        raise ValueError(
            f"an output has {output.numel()} elements of {output.dtype}, "
            f"but its result has {length} of {dtype}"
        )


def _fill(output: _Any, result: _Any) -> None:
    output.detach().copy_(result.view(output.shape))


def _refusal(name: str) -> _Callable[..., None]:
    def refuse(*_: object, **__: object) -> None:
        raise NotImplementedError(f"the silvic backend does not support {name}")

    return refuse if name.startswith(("send", "recv")) else _collective(refuse)


def _listen(store: _Any) -> _Listener:
    """Listens where the user says, else on Ray's address, else on the way to the store's host."""
    if interface := _os.environ.get("SILVIC_SOCKET_IFNAME"):
        return _Listener(interface, None, None, interface=True)
    if (ray := _sys.modules.get("ray")) and ray.is_initialized():
        return _Listener(ray.util.get_node_ip_address(), None, None)
    while isinstance(store, _dist.PrefixStore):
        store = store.underlying_store
    if not isinstance(store, _dist.TCPStore):
        return _Listener(_socket.gethostname(), None, None)
    family, kind, _, _, address = min(
        _socket.getaddrinfo(store.host, store.port, type=_socket.SOCK_DGRAM)
    )
    with _socket.socket(family, kind) as probe:
        probe.connect(address)  # which picks a route, and sends nothing
        return _Listener(probe.getsockname()[0], None, None)


def _create(store: _Any, rank: int, world_size: int, timeout: _datetime.timedelta) -> _ProcessGroup:
    # The store may outlive a group, or a whole attempt under torchrun.
    prefix = f"silvic/{_os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}"
    with _listen(store) as listener:
        store.set(f"{prefix}/{rank}", f"{listener.address} {_new_token()}")
        entries = [store.get(f"{prefix}/{r}").decode().split() for r in range(world_size)]
        addresses, token = [address for address, _ in entries], entries[0][1]
        group = _TcpCollective.connect(listener, rank, addresses, token, timeout=timeout)
    _of_torch.add(group)
    store.delete_key(f"{prefix}/{rank}")
    group.barrier()
    return _ProcessGroup(group)


for _method in _UNSUPPORTED.split():
    setattr(_ProcessGroup, _method, _refusal(_method))
_dist.Backend.register_backend(_NAME, _create, devices=["cpu"])
