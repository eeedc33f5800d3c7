"""Gives a DDP model that is made again in mid-training the bits of one that never was.

DDP lays its gradients out in one order for its first step, and in another from then on. The order
in which an element is added up depends on its place in its array. So each gradient is reduced as an
array of its own, in one call for each bucket.
"""

import contextlib
import functools
from typing import Any

import torch
import torch.distributed as dist

from . import _compat
from ._backend import Backend


@functools.cache
def keep_bits_across_restarts() -> None:
    """Holds for every DDP model that is made on a group of the user's from now on."""
    torch.nn.modules.module.register_module_module_registration_hook(_on_submodule)


def _on_submodule(parent: Any, name: str, _: object) -> None:
    def before_first_step(model: Any, _: object) -> None:
        handle.remove()
        backend = _compat.backend_of(model.process_group)
        # Two ranks add in either order to the same bits, and a join has its own divisor.
        is_ours = isinstance(backend, Backend) and not backend._owns and backend.size() > 2
        if is_ours and not _compat.is_joined(model):
            with contextlib.suppress(RuntimeError):  # the user has set a hook
                model.register_comm_hook(model.process_group, _average)

    if isinstance(parent, torch.nn.parallel.DistributedDataParallel) and name == "module":
        handle = parent.register_forward_pre_hook(before_first_step)


def _average(process_group: Any, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
    whole = bucket.buffer().div_(process_group.size())
    if whole.is_sparse:
        work = process_group.allreduce([whole])
    else:
        parts = whole.split([gradient.numel() for gradient in bucket.gradients()])
        work = process_group.allreduce_coalesced(list(parts), _compat.async_coalesced())
    return work.get_future().then(lambda over: (over.value(), whole)[1])
