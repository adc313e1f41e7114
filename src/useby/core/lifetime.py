"""How long a new value may be served under its contract."""

import math
from datetime import datetime

from useby.core.contract import CLASSES, Contract
from useby.core.units import DAY, MINUTE, WEEK, utc

MAX_JITTER = 0.1
_FIRST_MONDAY = 4 * DAY

# A value that has lived its class's default lifetime is taken to be right 19 times in 20.
CLASS_RATES = {name: -math.log(0.95) / c.lifetime if c.lifetime else 0.0 for name, c in CLASSES.items()}


def jitter(key: str) -> float:
    """A factor from 0.9 to 1, so that entries made together do not expire together."""
    return 1 - MAX_JITTER * int(key[:4], 16) / 0x10000


def deadline(contract: Contract, key: str, started: float) -> tuple[float, str | None]:
    """When a value fetched at `started` ends, and the label of its window if it has one."""
    if (length := contract.window) is None:
        return started + contract.lifetime * jitter(key), None
    start = started - (started - _FIRST_MONDAY) % length
    start = round(start)
    return start + length, _label(utc(start), length)


def _label(start: datetime, length: float) -> str:
    if length == WEEK:
        return start.strftime("%G-W%V")
    if length == DAY:
        return start.strftime("%Y-%m-%d")
    return start.strftime("%Y-%m-%dT%H%M%SZ" if length % MINUTE else "%Y-%m-%dT%H%MZ")
