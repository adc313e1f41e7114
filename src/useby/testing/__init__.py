"""Helpers for testing code that uses useby, and stores that are written for it."""

from useby.testing.clock import FakeClock

__all__ = ["FakeClock"]
