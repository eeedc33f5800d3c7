"""Registers the "silvic" backend while torch is imported. The package itself loads on first use."""

import contextlib
from typing import Any


def _create(*arguments: Any) -> Any:
    from silvic_net_py.torch._connect import create

    return create(*arguments)


def register() -> None:
    """Adds the backend. The default one for CPUs stays as it is."""
    import torch.distributed as dist

    dist.Backend.register_backend("silvic", _create, devices=["cpu"])


def autoload() -> None:
    """The entry point. An error here would break `import torch`, as in a build without c10d."""
    with contextlib.suppress(Exception):
        register()
