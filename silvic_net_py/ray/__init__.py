"""Groups of Ray actors, set up from the driver."""

from .._extras import require as _require

_require("ray", "ray")

from ._job import Job, connect  # noqa: E402
from ._run import run  # noqa: E402

__all__ = ["Job", "connect", "run"]
