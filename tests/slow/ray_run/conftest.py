"""Tests that start Ray workers of their own, at a second or more of CPU time each."""

from on_ray.conftest import cluster, nothing_is_left_behind, pytest_itemcollected

__all__ = ["cluster", "nothing_is_left_behind", "pytest_itemcollected"]
