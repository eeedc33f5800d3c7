"""Trains stock LightGBM over a group."""

from .._extras import require as _require

_require("lightgbm", "lightgbm")

from ._cv import cv  # noqa: E402
from ._fit import fit  # noqa: E402
from ._train import train  # noqa: E402

__all__ = ["cv", "fit", "train"]
