"""The check for an optional dependency."""

import importlib


def require(module: str, extra: str) -> None:
    """Imports a module, or says which extra would provide it."""
    try:
        importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this part of silvic-net needs {module}, which cannot be imported ({error}): "
            f"install silvic-net-py with its [{extra}] extra",
            name=module,
        ) from error
