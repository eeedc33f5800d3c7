"""Adds the "silvic" backend to ray.util.collective."""

import importlib
from collections.abc import Iterable

import ray

from .. import _options
from .._errors import UsageError
from . import _job


def register_collective(actors: Iterable[_job.Actor] = ()) -> None:
    """Makes "silvic" a backend of `ray.util.collective`, in this process and in those actors.

    It may be called again.
    """
    actors = _options.listed("actors", actors, 1 << 20)
    for actor in actors:
        _job.check_actors([actor])
    _register()
    if actors:
        ray.get([actor.__ray_call__.remote(_register) for actor in actors])


def _register(_actor: object = None) -> None:
    collective = importlib.import_module("ray.util.collective")
    if not hasattr(collective, "register_collective_backend"):
        raise UsageError(
            f"ray.util.collective takes other backends from Ray 2.56 on, and this is Ray "
            f"{ray.__version__}: upgrade it, or use sn.ray.connect"
        )
    from ._backend import Backend

    if not collective.is_backend_available("silvic"):
        collective.register_collective_backend("silvic", Backend)
