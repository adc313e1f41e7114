"""What the engine asks of the parts that plug into it: the lifetime policy, work ahead and the ledger.

`C` stands for the engine's `Call`. It is a type variable because a call knows its engine, which holds these parts.
"""

from typing import Any, Protocol, TypeVar

from useby.core.base.io import IO
from useby.core.ledger import Sharing
from useby.core.model.entry import Entry
from useby.core.model.freshness import Lookup
from useby.core.model.lifetimes import Lifetime
from useby.core.model.result import Result
from useby.core.scope.context import Context
from useby.core.scope.key_scope import KeyScope

C = TypeVar("C", contravariant=True)


class PendingCall(Protocol):
    """A call whose body must run. The driver runs it under `context`, and then reports how it ended."""

    context: Context

    async def finish(self, io: IO, value: Any, encoded: bytes | None = None) -> Result[Any]:
        """The body returned. A stream passes its items, and their encoding as they were when each was passed on."""

    async def fail(self, io: IO, error: BaseException, *, may_fall_back: bool = True) -> Result[Any] | None:
        """The body raised. Returns the result to give in place of the error, if there is one."""

    def mark_uncacheable(self, reason: str) -> None:
        """Keep the value out of the store."""

    def idle(self, is_idle: bool) -> None:
        """A stream is waiting for its reader, or is running again."""


class LifetimePolicy(Protocol[C]):
    """Learns how values change. It may bring a new entry's deadlines forward, and cannot put them back."""

    def floor(self, call: C) -> float:
        """The confidence that the call's value, and so its inputs together, must have. Zero for none."""

    async def fetched(self, io: IO, call: C, previous: Lookup | None, entry: Entry, prior: float | None) -> Lifetime:
        """The lifetime of an entry that a body has just made. It is not asked where there is nothing to learn.

        `prior` is the rate of change that the body said to expect, if it did.
        """

    async def renewed(self, io: IO, call: C, previous: Lookup, entry: Entry) -> Lifetime:
        """The lifetime of an entry whose inputs were asked again, and were unchanged."""

    def audit(self, call: C, entry: Entry) -> None:
        """A function that has `audit` was served `entry`. This must not wait."""


class WorkAhead(Protocol[C]):
    """Makes reads in the background, before anyone has to wait for them. None of its methods waits for a source."""

    def add(self, function: Any) -> None:
        """A function with `refresh_ahead` or `prefetch` has been defined."""

    def expect_prefetch(self) -> None:
        """Start following conversations, although no function with `prefetch` may have been defined yet."""

    def served(self, call: C, lookup: Lookup, entry: Entry) -> float:
        """A reader has had a hit. Returns until when the fast path may serve the entry without telling of it."""

    def delivered(self, call: C, result: Result[Any], is_cacheable: bool) -> None:
        """A call has its result, from whatever source."""

    def tend(self) -> None:
        """Start what has come due. The background worker calls this."""


class SnapshotWriter(Protocol[C]):
    """An engine's side of its ledger."""

    @property
    def is_behind(self) -> bool:
        """Whether so many snapshots are waiting that callers must help to write them."""

    def record(self, call: C, entry: Entry, read_at: float, is_hit: bool) -> None:
        """Take a snapshot, to be written later. It neither waits nor fails."""

    def links(
        self, arguments: bytes, key_scope: KeyScope, sharing: Sharing, result: Result[Any], /
    ) -> dict[str, str | None]:
        """An envelope's `evidence_url` and `replay_endpoint`, or nothing if evidence links are off."""

    def catch_up(self) -> None:
        """Write what is waiting. It never fails."""

    async def act_once(self, io: IO, call: C) -> Result[Any] | PendingCall:
        """Begin an action that has an idempotency key."""
