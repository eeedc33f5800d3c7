"""The process group. Each method hands its call to the group, as an async one if torch asks so."""

import collections
import contextlib
import datetime
import functools
import types
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist

from .. import _gloo, _options, _shim
from .._group import many, prepare
from .._group.collectives import TcpCollective
from .._group.member import collective
from ._work import Work, untraced

_OPS = ("SUM", "AVG", "PRODUCT", "MAX", "MIN", "BAND", "BOR", "BXOR")
# What a direct call on a process group may give in place of its options.
_SHORT_FORMS = {"op": "reduceOp", "root": "rootRank", "timeout": "timeout"}
_DEFAULTS = {"reduceOp": dist.ReduceOp.SUM, "rootRank": 0}


def _op(options: Any, tensor: Any) -> str:
    op = getattr(options, "reduceOp", dist.ReduceOp.SUM if options is None else options)
    for name in _OPS:
        if op == getattr(dist.ReduceOp, name):
            return _gloo.op_name(name, tensor)
    raise NotImplementedError(f"the silvic backend supports only the operators {', '.join(_OPS)}")


def _root(options: Any) -> int:
    return int(getattr(options, "rootRank", options or 0))


def _only(tensors: Any) -> Any:
    if not isinstance(tensors, list):
        return tensors
    if len(tensors) != 1:
        raise NotImplementedError("the silvic backend supports one tensor a call")
    return tensors[0]


def _profiled(method: Callable[..., Work]) -> Callable[..., Work]:
    """Shows a call to torch's profiler, and hides it from its compiler."""
    title = "silvic:" + method.__name__.replace("allreduce", "all_reduce").replace(
        "allgather", "all_gather"
    )

    @functools.wraps(method)
    @untraced
    def profiled(*args: Any, **kwargs: Any) -> Work:
        if named := {new: kwargs.pop(old) for old, new in _SHORT_FORMS.items() if old in kwargs}:
            kwargs["opts"] = types.SimpleNamespace(**_DEFAULTS | named)
        watched = torch.autograd._profiler_enabled()
        with torch.profiler.record_function(title) if watched else contextlib.nullcontext():
            return method(*args, **kwargs)

    return profiled


class ProcessGroup(dist.ProcessGroup):  # type: ignore[misc]
    """A torch process group over one of ours."""

    _device_types = (torch.device("cpu"),)

    def __init__(self, group: TcpCollective) -> None:
        super().__init__(group.rank, group.world_size)
        self._group = group
        self._name = ""
        # DDP's join leaves the work of a one-element allreduce with C++ alone, which does not keep
        # its Python half alive.
        self._kept: collections.deque[Work] = collections.deque(maxlen=1024)

    def _call(self, options: Any, results: Sequence[Any], *calls: tuple[Any, ...]) -> Work:
        """Makes calls, each of which is a function that prepares it, and that one's arguments.

        Without torch's options, only an allreduce is async.
        """
        timeout = getattr(options, "timeout", None)
        if timeout and (seconds := timeout.total_seconds()) > 0:
            _shim.set_timeout(_options.nanoseconds(_options.seconds("timeout", seconds)))
        if calls and calls[0][0] in (_gloo.gather, _gloo.reduce_scatter):  # as in Gloo
            torch.autograd.graph.increment_version(results)
        try:
            if getattr(options, "asyncOp", bool(calls) and calls[0][0] is prepare.allreduce):
                return Work(list(results), [_gloo.queue(self._group, *call) for call in calls])
            for call in calls:
                _gloo.run(self._group, *call)
            self._group._pending.await_collectives()  # whose results may still be on their way
            return Work(list(results))
        finally:
            _shim.set_timeout(0)

    @_profiled
    @collective
    def allreduce(self, tensors: Any, opts: Any = None) -> Work:
        tensor = _only(tensors)
        if tensor.is_sparse:
            return self._allreduce_sparse(tensor, _op(opts, tensor))
        work = self._call(opts, [tensor], (prepare.allreduce, tensor, _op(opts, tensor), None))
        if tensor.numel() == 1:
            self._kept.append(work)
        return work

    def _allreduce_sparse(self, tensor: Any, op: str) -> Work:
        """Adds the ranks' entries in rank order. It is over when it returns."""
        if op != "sum":
            raise NotImplementedError("the silvic backend can only sum sparse tensors")
        own = tensor.detach().coalesce()
        parts = self._group.allgather_object(
            (own.indices(), own.values().clone(), tuple(own.shape))
        )
        if len(shapes := {(shape, values.dtype) for _, values, shape in parts}) > 1:
            raise ValueError(f"the ranks' sparse tensors differ in shape or dtype: {shapes}")
        addends = [
            torch.sparse_coo_tensor(*part, check_invariants=True, is_coalesced=True)
            for part in parts
        ]
        with torch.no_grad():
            tensor.copy_(functools.reduce(torch.add, addends).coalesce())
        return Work([tensor])

    @_profiled
    @collective
    def allreduce_coalesced(self, tensors: Any, opts: Any = None) -> Work:
        return self._call(
            opts, tensors, (many.allreduce, list(tensors), _op(opts, tensors[0]), None)
        )

    @_profiled
    @collective
    def reduce(self, tensors: Any, opts: Any = None, op: Any = None) -> Work:
        tensor, place = _only(tensors), (self.rank(), self.size())
        name = _op(op if isinstance(opts, int) else opts, tensor)
        return self._call(opts, [tensor], (prepare.reduce, tensor, name, _root(opts), None, *place))

    @_profiled
    @collective
    def broadcast(self, tensors: Any, opts: Any = 0) -> Work:
        tensor = _only(tensors)
        return self._call(
            opts, [tensor], (prepare.broadcast, tensor, _root(opts), self.rank(), self.size())
        )

    def _one_for_each_rank(self, tensors: Any) -> list[Any]:
        tensors = tensors[0] if len(tensors) == 1 and isinstance(tensors[0], list) else tensors
        if len(tensors) != self.size():
            raise ValueError(f"there are {len(tensors)} tensors for {self.size()} ranks")
        return list(tensors)

    @_profiled
    @collective
    def allgather(self, outputs: Any, tensors: Any, opts: Any = None) -> Work:
        outputs = self._one_for_each_rank(outputs)
        return self._call(opts, outputs, (_gloo.gather, outputs, _only(tensors), None, self._group))

    @_profiled
    @collective
    def allgather_coalesced(self, output_lists: Any, tensors: Any, opts: Any = None) -> Work:
        by_tensor = zip(
            zip(*self._one_for_each_rank([output_lists]), strict=True), tensors, strict=True
        )
        calls = [
            (_gloo.gather, outputs, tensor, None, self._group) for outputs, tensor in by_tensor
        ]
        return self._call(opts, [output for outputs in output_lists for output in outputs], *calls)

    @_profiled
    @collective
    def all_gather_single(self, output: Any, tensor: Any, opts: Any = None) -> Work:
        return self._call(opts, [output], (_gloo.gather, [output], tensor, None, self._group))

    @_profiled
    @collective
    def all_gather_single_coalesced(self, outputs: Any, tensors: Any, opts: Any = None) -> Work:
        pairs = zip(outputs, tensors, strict=True)
        return self._call(
            opts, outputs, *((_gloo.gather, [out], a, None, self._group) for out, a in pairs)
        )

    @_profiled
    @collective
    def gather(self, outputs: Any, tensors: Any, opts: Any = 0) -> Work:
        outputs = self._one_for_each_rank(outputs) if _root(opts) == self.rank() else []
        return self._call(
            opts, outputs, (_gloo.gather, outputs, _only(tensors), _root(opts), self._group)
        )

    @_profiled
    @collective
    def scatter(self, outputs: Any, inputs: Any, opts: Any = 0) -> Work:
        inputs = self._one_for_each_rank(inputs) if _root(opts) == self.rank() else []
        return self._call(
            opts,
            [_only(outputs)],
            (_gloo.scatter, _only(outputs), inputs, _root(opts), self._group),
        )

    def _reduce_scatter(self, output: Any, inputs: list[Any], opts: Any) -> tuple[Any, ...]:
        return _gloo.reduce_scatter, output, inputs, _op(opts, output), self._group

    @_profiled
    @collective
    def reduce_scatter(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        output = _only(outputs)
        return self._call(
            opts, [output], self._reduce_scatter(output, self._one_for_each_rank(inputs), opts)
        )

    @_profiled
    @collective
    def reduce_scatter_single(self, output: Any, tensor: Any, opts: Any = None) -> Work:
        return self._call(opts, [output], self._reduce_scatter(output, [tensor], opts))

    @_profiled
    @collective
    def reduce_scatter_single_coalesced(self, outputs: Any, tensors: Any, opts: Any = None) -> Work:
        pairs = zip(outputs, tensors, strict=True)
        return self._call(
            opts, outputs, *(self._reduce_scatter(out, [a], opts) for out, a in pairs)
        )

    @_profiled
    @collective
    def alltoall(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        return self._call(opts, outputs, (_gloo.alltoallv, outputs, inputs, self._group))

    @_profiled
    @collective
    def all_to_all_single(
        self, output: Any, tensor: Any, output_sizes: Any, input_sizes: Any, opts: Any = None
    ) -> Work:
        # One rank may give sizes where another leaves even ones out, so the lengths always travel.
        def cut(whole: Any, sizes: Sequence[int]) -> list[Any]:
            if not sizes and len(whole) % self.size():
                raise ValueError(f"{len(whole)} rows cannot be cut into {self.size()} equal parts")
            return list(
                whole.detach().split(list(sizes) or [len(whole) // self.size()] * self.size())
            )

        return self._call(
            opts,
            [output],
            (_gloo.alltoallv, cut(output, output_sizes), cut(tensor, input_sizes), self._group),
        )

    # The names that earlier versions of torch call.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    @_profiled
    @collective
    def barrier(self, opts: Any = None) -> Work:
        return self._call(opts, [], (prepare.barrier,))

    def monitored_barrier(
        self, timeout: datetime.timedelta | None = None, wait_all_ranks: bool = False
    ) -> None:
        self.barrier(types.SimpleNamespace(timeout=timeout, asyncOp=False))

    def _message(self, tensors: Any, peer: int | None, tag: int, *, sends: bool) -> Work:
        call = _gloo.message(self._group, _only(tensors), peer, tag, sends=sends)
        future = self._group._add_pending(call, for_good=False)
        return Work(tensors, [future], -1 if peer is None else peer)

    @_profiled
    def send(self, tensors: Any, dest: int, tag: int = 0) -> Work:
        return self._message(tensors, dest, tag, sends=True)

    @_profiled
    def recv(self, tensors: Any, source: int, tag: int = 0) -> Work:
        return self._message(tensors, source, tag, sends=False)

    @_profiled
    def recv_anysource(self, tensors: Any, tag: int = 0) -> Work:
        return self._message(tensors, None, tag, sends=False)

    def set_timeout(self, timeout: datetime.timedelta) -> None:
        self._group.timeout = timeout

    def _get_sequence_number_for_group(self) -> int:
        return self._group.stats().calls

    def shutdown(self) -> None:
        self._group.close()

    def abort(self) -> None:
        self._group.abort("torch.distributed aborted it")

    def getBackendName(self) -> str:
        return "silvic"

    def _set_group_name(self, name: str) -> None:
        self._name = name

    def getGroupName(self) -> str:
        return self._name

    group_name = property(getGroupName)
