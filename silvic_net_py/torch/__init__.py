"""The "silvic" backend of torch.distributed. An installed package registers it by itself."""

import typing as _typing

import _silvic_net_torch

from .._errors import UsageError as _UsageError
from .._extras import require as _require
from .._group.collectives import TcpCollective as _TcpCollective

_require("torch.distributed", "torch")

import torch.distributed as _dist  # noqa: E402

from ._backend import ProcessGroup as _ProcessGroup  # noqa: E402

__all__ = ["get_group"]

_silvic_net_torch.register()


def get_group(process_group: _typing.Any = None) -> _TcpCollective:
    """Returns the group behind a torch process group, or behind the default one."""
    if process_group is None and (process_group := _dist.group.WORLD) is None:
        raise _UsageError('torch has no process group yet: call init_process_group("silvic") first')
    if not isinstance(process_group, _ProcessGroup):
        raise _UsageError(
            'that is no process group of the "silvic" backend, or this rank is not in it: '
            f"{process_group!r}"
        )
    return process_group._group
