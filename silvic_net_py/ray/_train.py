"""A backend for Ray Train."""

from typing import Any

from .. import _options
from .._extras import require
from . import _job

require("ray.train", "examples")

from ray.train.backend import Backend, BackendConfig  # noqa: E402


class TrainConfig(BackendConfig):
    """Gives a DataParallelTrainer's workers a group, which `get_group` returns.

    Ranks are Ray Train's, and workers that it restarts get a new group. The arguments are those
    of `connect`.
    """

    def __init__(
        self, *, interface: str | None = None, ports: _options.Ports = None, **options: Any
    ) -> None:
        self._plan = _job.plan("default", interface, ports, options)

    @property
    def backend_cls(self) -> type[Backend]:
        """What Ray Train runs as it starts the workers."""
        return _Backend


class _Backend(Backend):
    """It has nothing to do at shutdown, since Ray Train then ends the workers' processes."""

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        # The first version of Ray Train has an attribute for this, and the second a method.
        workers = getattr(worker_group, "workers", None) or worker_group.get_workers()
        _job.Job(backend_config._plan)._form([worker.actor for worker in workers], replaces=None)
