"""Registers the "silvic" backend while torch is imported. The package loads on first use."""

import contextlib
import logging
import os
from typing import Any

_YES, _NO = ("1", "true", "yes", "on"), ("", "0", "false", "no", "off")


def _create(*arguments: Any) -> Any:
    from silvic_net_py.torch._connect import create

    return create(*arguments)


class _Unlisted(dict[str, Any]):
    """torch 2.13 names a "cpu:gloo" group "undefined" if `keys()` shows any backend of others."""

    def keys(self) -> Any:
        return [name for name in self if name != "SILVIC"]


def register() -> None:
    """Adds the backend. The default one for CPUs stays as it is."""
    import torch.distributed as dist

    dist.Backend.register_backend("silvic", _create, extended_api=True, devices=["cpu"])
    if not hasattr(dist.distributed_c10d, "_get_default_backend_type_for_backend_config"):
        dist.Backend._plugins = _Unlisted(dist.Backend._plugins)


def autoload() -> None:
    """The entry point. An error here would break `import torch`, as in a build without c10d."""
    with contextlib.suppress(Exception):
        register()
    replace = os.environ.get("SILVIC_REPLACE_GLOO", "").strip().lower()
    try:
        if replace in _YES:
            from silvic_net_py.torch._connect import replace_gloo

            replace_gloo()
        elif replace not in _NO:
            raise ValueError(f"it must be 1 or 0, not {replace!r}")
    except Exception as error:
        logging.getLogger("silvic_net_py").warning(
            "SILVIC_REPLACE_GLOO has no effect, and Gloo runs as usual: %s", error
        )
