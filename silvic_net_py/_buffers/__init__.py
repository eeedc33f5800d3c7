"""Turns a Python object into memory that the engine may use. It knows nothing of groups."""

from .arrays import Array

__all__ = ["Array"]
