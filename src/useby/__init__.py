"""A cache for LLM agents that knows when it is wrong."""

from useby.cache import Cache
from useby.core.errors import (
    ContractError,
    Error,
    OutcomeUnknown,
    ReplayMiss,
    SnapshotNotFound,
    StaleRead,
    StoreUnavailable,
)
from useby.core.frame import cite, cost, depends_on, do_not_store, valid_until
from useby.core.result import Result
from useby.core.stats import Event
from useby.core.threads import bind

__all__ = [
    "Cache",
    "ContractError",
    "Error",
    "Event",
    "OutcomeUnknown",
    "ReplayMiss",
    "Result",
    "SnapshotNotFound",
    "StaleRead",
    "StoreUnavailable",
    "bind",
    "cite",
    "cost",
    "depends_on",
    "do_not_store",
    "valid_until",
]
