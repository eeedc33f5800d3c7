"""This process's groups, by name."""

from ._collective import TcpCollective
from ._errors import UsageError

groups: dict[str, TcpCollective] = {}


def get_group(name: str = "default") -> TcpCollective:
    """Returns this process's group of that name, from any thread."""
    try:
        return groups[name]
    except KeyError:
        others = f"; it has {', '.join(map(repr, list(groups)))}" if groups else ""
        raise UsageError(
            f"this process has no group named {name!r}{others}: call get_group inside an actor, "
            "after the driver has passed that actor to sn.ray.connect"
        ) from None
