"""Keeps a caller's memory from being freed or moved while the engine is in it."""

from collections.abc import Iterable

from .. import _shim
from . import tensors


class Hold:
    """Until `release`, the owners of these arrays and tensors refuse to close, move or resize."""

    __slots__ = ("_owners", "_storages")

    def __init__(
        self, arrays: Iterable[object], arguments: Iterable[object], *, for_good: bool = False
    ) -> None:
        self._owners = list(map(_shim.hold_owner, arrays))
        self._storages = []
        for tensor in filter(tensors.is_tensor, arguments):
            self._storages.append(tensors.hold(tensor, self, for_good=for_good))

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self.release()

    def release(self) -> None:
        """Lets go now, where the collector might wait for a traceback that refers to this."""
        self._owners.clear()
        while self._storages:
            tensors.release(self._storages.pop(), self)
