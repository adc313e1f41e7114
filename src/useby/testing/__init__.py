"""Helpers for testing code that uses useby, and stores that are written for it."""

from useby.testing.background import adrain, drain
from useby.testing.clock import FakeClock
from useby.testing.store_contract import StoreContract

__all__ = ["FakeClock", "StoreContract", "adrain", "drain"]
