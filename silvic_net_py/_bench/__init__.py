"""Checks and times collectives."""
