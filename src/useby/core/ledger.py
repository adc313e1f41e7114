"""What a ledger keeps, and the protocol that every ledger implements. `useby.testing.ledger_contract` tests it.

These records are the ledger's format, which every later release must open. They are stored and hashed by field
name, without their defaults: never rename a field or change a default. A new field needs a default, and a new
FORMAT, since an older release would drop it and take the step for a changed one.

A tenant is named by `label(tenant)`, and no tenant by "". Any method may raise `LedgerUnavailable`.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import IntEnum
from typing import Literal

from msgspec import Struct

FORMAT = 2
DEFAULT_RETENTION = 90 * 86_400.0  # seconds
FOR_EVER = 1e15  # as a moment or a duration. JSON has no infinity.

# Controls, surrogates, and what hides or reorders text. Not `str.isprintable`, which changes with Python's Unicode.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f\ud800-\udfff\ufeff]")


def label(value: object) -> str:
    """A tenant, principal or id as text that any database and terminal can hold. Records are found by it."""
    if isinstance(value, set | frozenset):  # their own text is in another order in each process
        return "{" + ", ".join(sorted(map(label, value))) + "}"
    text = "" if value is None else str(value)
    return ascii(text) if _UNPRINTABLE.search(text) else text


class Sharing(IntEnum):
    """Who shares a function's entries. The numbers are stored in ledgers, and index a context's key scopes."""

    PRIVATE = 0
    TENANT = 1
    ALL = 2

    @classmethod
    def of(cls, shared: Literal["tenant", "all"] | None) -> "Sharing":
        """What the `shared` option means."""
        return cls.PRIVATE if shared is None else cls[shared.upper()]


class Citation(Struct, frozen=True, omit_defaults=True, gc=False):
    """Where a value came from, as `useby.cite` was told."""

    fetched_at: float
    publisher: str | None = None
    url: str | None = None
    field: str | None = None


class Ingredient(Struct, frozen=True, gc=False):
    """One value that another was made from."""

    name: str
    cache_id: str
    as_of: float


class Snapshot(Struct, kw_only=True, omit_defaults=True, gc=False):
    """One call and its value. `arguments` and `value` are in the codec's encoding."""

    kind: str
    name: str = ""
    arguments: bytes = b""
    value: bytes = b""
    cache_id: str = ""
    tenant: str = ""
    principal: str = ""
    walls: str = ""  # its owner: a hash of the tenant and principal, with their types
    sharing: int = 0  # a `Sharing`
    window: str | None = None
    as_of: float = 0.0
    expires_at: float = 0.0
    # Of each fetch behind it: since, rate, spread and, unless it is 1, chance.
    decays: tuple[tuple[float, ...], ...] = ()
    sources: tuple[Citation, ...] = ()
    inputs: tuple[Ingredient, ...] = ()


class Raised(Struct, frozen=True, omit_defaults=True, gc=False):
    """An exception that a call ended in."""

    classes: tuple[str, ...]  # its own, then its bases
    message: str
    state: bytes = b""  # its arguments and attributes, where they have an encoding
    members: "tuple[Raised, ...]" = ()  # of an exception group


class Step(Snapshot, kw_only=True, omit_defaults=True, gc=False):
    """A call in a run. Its kind may also be "note", "erased", or "erasure", whose value lists what was erased."""

    at: float  # when the caller got it: its age is counted to here
    attempt: int = 1
    opening: int = 1  # which `with` block of the run
    number: int = 0  # in the order that the calls of that block began
    parent: int = 0  # the number of the call that it was made inside
    role: Literal["call", "recheck", "input"] = "call"  # an input is what a hit had been made from
    retry: str = ""
    sample: str = ""
    source: str = ""
    reason: str | None = None
    matched: str | None = None  # on a semantic hit, the question whose answer it got
    confidence: float = 1.0
    is_stale: bool = False
    seconds: float = 0.0
    tags: tuple[str, ...] = ()
    is_stream: bool = False  # its value then lists the items passed on, however it ended
    raised: Raised | None = None
    interrupted: str = ""  # what stopped it: a cancellation, or a reader who left
    missing: str = ""  # why its value is not here

    @property
    def age(self) -> float:
        """How many seconds old the value was when the caller got it."""
        return max(self.at - self.as_of, 0.0) if self.cache_id else 0.0

    @property
    def has_returned(self) -> bool:
        """Whether the call ended in a value, and not in an exception or an interruption."""
        return self.raised is None and not self.interrupted


class ChainedStep(Struct, gc=False):
    """A step in its place in its run's hash chain."""

    position: int  # from 1, in the order that the steps ended
    digest: str  # of the step as it was recorded
    hash: str  # of that and the hash before it
    step: Step


class KeptSnapshot(Struct, gc=False):
    """A snapshot, with when it was seen and how long it must be kept."""

    snapshot: Snapshot
    first_seen: float  # when a caller first got it. The snapshot's `as_of` is that of its oldest input.
    last_seen: float
    promised_until: float = 0.0  # see `Ledger.keep`


class Run(Struct, frozen=True, kw_only=True):
    """A run's summary. An attempt is a try at it, and an opening is one `with` block."""

    id: str
    tenant: str
    started_at: float
    updated_at: float
    steps: int
    head: str  # the last step's hash
    attempts: int
    openings: int
    is_held: bool

    @property
    def key(self) -> "RunKey":
        """What the ledger finds it by."""
        return self.tenant, self.id


RunKey = tuple[str, str]  # tenant and id: two tenants may each have a "ticket-17"


class Action(Struct, frozen=True, kw_only=True):
    """What became of one idempotency key."""

    id: str  # a hash of the tenant, the action's name and the key
    key: str
    state: Literal["running", "failed", "done", "erased"]
    owner: str  # the attempt that claimed it
    alive_until: float  # real time. One that is still "running" after this has died.
    step: Step


class Ledger(ABC):
    """Durable storage for snapshots, runs and idempotency keys. Threads share one, and every method may block.

    Moments are seconds since the epoch, on the cache's clock unless they are said to be real time.
    """

    where: str
    """Its path or address, for messages. It holds no password."""

    @abstractmethod
    def put_snapshots(self, snapshots: Sequence[KeptSnapshot]) -> None:
        """Add these, or widen when each was seen; the earliest sighting gives the details.

        It need not be durable, gives up quickly on a busy database, and keeps the ledger within its size cap.
        """

    @abstractmethod
    def lacks(self, cache_ids: Sequence[str]) -> set[str]:
        """Those of up to 2,000 cache_ids that have no snapshot. It too gives up quickly."""

    @abstractmethod
    def snapshot(self, cache_id: str) -> KeptSnapshot | None:
        """In any scope: the caller checks who owns it."""

    @abstractmethod
    def snapshots(self, after: str = "", limit: int = 1000, *, tenant: str | None = None) -> list[KeptSnapshot]:
        """A page of all snapshots, by cache_id. With `tenant`, only its own and those that have none."""

    @abstractmethod
    def keep(self, cache_id: str, until: float) -> bool:
        """Durably keep a snapshot at least this long, whatever the retention and cap. False if there is none."""

    def promised_until(self, cache_id: str) -> float | None:
        """The latest moment given to `keep`, or zero. None if there is no such snapshot."""
        return None if (kept := self.snapshot(cache_id)) is None else kept.promised_until

    @abstractmethod
    def open_run(self, key: RunKey, now: float, *, is_retry: bool = False) -> Run:
        """Create the run, or count one more opening of it and, for a retry, one more attempt.

        Like `claim_action`, a retry must raise if the ledger has lost records since it was first used.
        """

    @abstractmethod
    def append(self, steps: Sequence[tuple[RunKey, Step]]) -> set[RunKey]:
        """Chain steps on to their runs, with their snapshots, in one durable commit. Returns the runs that are gone."""

    @abstractmethod
    def run(self, key: RunKey) -> Run | None:
        """The run with this tenant and id, if there is one."""

    @abstractmethod
    def runs(
        self,
        *,
        id: str | None = None,
        tenant: str | None = None,
        saw: str | None = None,
        since: float | None = None,
        until: float | None = None,
        containing: str | None = None,
        after: tuple[float, RunKey] | None = None,
        before: tuple[float, RunKey] | None = None,
        limit: int = 50,
    ) -> list[Run]:
        """A page of runs, last started first. `saw` is a cache_id, and `containing` is a part of an id, in any case.

        `after` and `before` are a run's `started_at` and `key`. They give the page that follows it, or precedes it.
        """

    @abstractmethod
    def steps(self, key: RunKey, after: int = 0, limit: int = 1000, *, longest: int | None = None) -> list[ChainedStep]:
        """A page of a run's steps, past position `after`.

        Arguments and values that take more than `longest` bytes, as they are stored, may be left empty.
        """

    @abstractmethod
    def hold(self, key: RunKey, is_held: bool = True) -> bool:
        """Keep a run and what it saw for ever, or stop doing so. False if there is no such run."""

    @abstractmethod
    def restore(self, run: Run, steps: Sequence[ChainedStep], now: float) -> None:
        """Add a page of another ledger's run, hashes and all. Steps that are already here are skipped."""

    @abstractmethod
    def claim_action(self, action: Action) -> Action | None:
        """Durably record `action`, unless its id is taken: then return what is there.

        None lets the action run. So a ledger that has lost records since it was first used must raise instead.
        """

    @abstractmethod
    def change_action(self, id: str, owner: str, to: Action | None, *, durable: bool = True) -> bool:
        """Replace or remove an action that `owner` claimed and that is not done."""

    @abstractmethod
    def extend_actions(self, owned: Sequence[tuple[str, str]], until: float) -> None:
        """Move `alive_until` of these running actions, each an id and its owner."""

    @abstractmethod
    def action(self, id: str) -> Action | None:
        """What became of the idempotency key with this id, if it was ever claimed."""

    @abstractmethod
    def actions(self, after: str = "", limit: int = 1000, *, unsettled: bool = False) -> list[Action]:
        """A page of actions by id: all, or those that are running or have failed."""

    @abstractmethod
    def collect(self, now: float) -> dict[str, int]:
        """Remove a bounded amount of what is past its retention or the cap. Counts "runs", "steps", "snapshots"."""

    def collect_all(self, now: float) -> dict[str, int]:
        """`collect` until nothing is left to remove, and return the sums."""
        total = self.collect(now)
        while any((removed := self.collect(now)).values()):
            total = {name: total[name] + count for name, count in removed.items()}
        return total

    @abstractmethod
    def erase(self, tenant: str, now: float) -> dict[str, int]:
        """Remove a tenant's "runs", "steps", "snapshots" and "actions". Its steps in other runs become "erased".

        From then on, `put_snapshots` should drop those of the tenant that were last seen before `now`.
        """

    @abstractmethod
    def close(self) -> None:
        """Let go of connections. A later call opens them again."""
