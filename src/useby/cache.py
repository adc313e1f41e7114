"""`Cache`: wires the parts together, and holds no logic of its own."""

import os
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self, Unpack, cast, get_args, overload

from msgspec.structs import replace

from useby.core.api.define import decorator
from useby.core.api.feed import Feed
from useby.core.api.override import Overriding
from useby.core.api.transaction import Transaction
from useby.core.base.io import AWAITING, BLOCKING, complete
from useby.core.base.project import CONTRACT_FILE
from useby.core.base.timings import Timings
from useby.core.contract.code.modules import note_application
from useby.core.contract.code.objects import Transparent
from useby.core.contract.file import load_contract_file
from useby.core.contract.options import ActionOptions, AnswerOptions, ToolOptions, one_of
from useby.core.contract.tags import clean_tag
from useby.core.engine import invalidation
from useby.core.engine.drivers import ask_again
from useby.core.engine.engine import Clock, Engine, Mode, Parts, Settings
from useby.core.errors import ContractError
from useby.core.model.result import Result
from useby.core.runtime.events import Hook
from useby.core.scope.context import Freshness, current
from useby.core.scope.key_scope import owners_of
from useby.core.scope.pools import follow_workers
from useby.core.scope.scopes import ContextBlock, scope
from useby.core.store import Store
from useby.ledger import BESIDE_THE_STORE, LedgerSetting, named_ledger
from useby.stores import open_store

if TYPE_CHECKING:
    from useby.core.api.typed import Cached, Decorator, P, T
    from useby.core.contract.options import Contract
    from useby.core.engine.finder import Finder
    from useby.core.engine.protocols import LifetimePolicy, WorkAhead
    from useby.ledger.client import LedgerClient
    from useby.ledger.recording import Recording, RetryMode
    from useby.ledger.replay import Model, OnMiss, Replay


class Cache(Transparent):
    """A store, and the functions that are cached in it. Nothing is opened or created until the first call.

    Args:
        url: The store: "memory://", "sqlite:///folder", "redis://host", or a `Store` of your own. It defaults to
            $USEBY_URL, and else to SQLite in `.useby/` at the project's root.
        ledger: Where snapshots, runs and idempotency keys are kept: a URL, a path, a `Ledger`, or None for nowhere.
            It defaults to $USEBY_LEDGER, and else lies beside a memory or SQLite store.
        deploy: Joins every key, so that a new release starts cold. It defaults to $USEBY_DEPLOY.
        contract: A TOML file whose options win over the decorators', or None for none.
        require_tenant: Raise for a read that has no tenant, unless its function has `shared="all"`.
        mode: "on"; "shadow", which always asks the source and counts what caching would have done; or "off". It
            defaults to $USEBY_MODE.
        hooks: Functions that are given an `Event` after each call.
        clock: Gives the time in seconds since the epoch. Tests pass a `useby.testing.FakeClock`.
        timings: The lengths of leases and of background intervals. Tests may shorten them.
    """

    def __init__(
        self,
        url: str | Store | None = None,
        *,
        ledger: LedgerSetting = BESIDE_THE_STORE,
        deploy: str | None = None,
        contract: str | os.PathLike[str] | None = CONTRACT_FILE,
        require_tenant: bool = False,
        mode: Mode | None = None,
        hooks: Sequence[Hook] = (),
        clock: Clock | None = None,
        timings: Timings | None = None,
    ) -> None:
        follow_workers()
        if deploy is None:
            deploy = os.environ.get("USEBY_DEPLOY")
        settings = Settings(
            clock=clock or time.time,
            deploy=None if deploy in (None, "") else str(deploy),
            mode=_mode(mode or os.environ.get("USEBY_MODE") or "on"),
            require_tenant=require_tenant,
            hooks=tuple(hooks),
            timings=timings or Timings(),
        )
        ledger = named_ledger(ledger)
        is_named = bool(url or os.environ.get("USEBY_URL")) or ledger is not BESIDE_THE_STORE
        note_application()
        self.contract_file = load_contract_file(contract)
        self.home = Engine(open_store(url), settings, _parts(ledger, is_named=is_named))
        if any(options.get("prefetch") for options in self.contract_file.values()):
            self.home.work_ahead().expect_prefetch()  # adapters define a tool only when they first meet it

    @property
    def engine(self) -> Engine:
        """The engine in force here: `home`, unless it is overridden."""
        return self.home.acting_in(current.get())

    @property
    def archive(self) -> "LedgerClient":
        """The way to the ledger in force here."""
        return cast("LedgerClient", self.engine.snapshots)

    @overload
    def tool(self, /, **options: Unpack[ToolOptions]) -> "Decorator": ...
    @overload
    def tool(self, body: "Callable[P, T]", /, **options: Unpack[ToolOptions]) -> "Cached[P, T, Any, Any]": ...
    def tool(self, body: object = None, /, **options: Unpack[ToolOptions]) -> Any:
        """Cache a function that only reads. It may be sync or async, a method or a generator.

        It needs a `volatility`, here or in the contract file. `ToolOptions` documents every option. The function
        that comes back also has `result`, `labelled`, `invalidate` and `explain`.
        """
        return decorator(self.home, self.contract_file, "tool", body, options)

    @overload
    def answer(self, /, **options: Unpack[AnswerOptions]) -> "Decorator": ...
    @overload
    def answer(self, body: "Callable[P, T]", /, **options: Unpack[AnswerOptions]) -> "Cached[P, T, Any, Any]": ...
    def answer(self, body: object = None, /, **options: Unpack[AnswerOptions]) -> Any:
        """Cache a function that asks a model. Its value is never fresher than the stalest thing that it read.

        When one of those things lapses, useby asks its tools again, and runs it only if a result has changed. It
        needs `volatility`, `model` and `prompt`. `AnswerOptions` documents every option.
        """
        return decorator(self.home, self.contract_file, "answer", body, options)

    @overload
    def action(self, /, **options: Unpack[ActionOptions]) -> "Decorator": ...
    @overload
    def action(self, body: "Callable[P, T]", /, **options: Unpack[ActionOptions]) -> "Cached[P, T, Any, Any]": ...
    def action(self, body: object = None, /, **options: Unpack[ActionOptions]) -> Any:
        """Mark a function that has side effects. It is never cached, and it invalidates the tags that it `writes`.

        `ActionOptions` documents every option.
        """
        return decorator(self.home, self.contract_file, "action", body, options)

    def scope(
        self,
        *,
        tenant: object = None,
        principal: object = None,
        freshness: Freshness | None = None,
        sample: object = None,
    ) -> ContextBlock:
        """Say whose work this is, and how fresh it must be. Scopes nest, and inner values override.

        Use it with `with` or `async with`. Once a cache has had a scope with a tenant or a principal, a call that has
        none runs uncached, unless its function's `shared` covers that.

        Args:
            tenant: The organisation whose data is read. It is in every key, but those of `shared="all"`.
            principal: The user within it. It is in the key of every function that is not `shared`.
            freshness: "best-effort" serves what is within its contract. "strict" always asks the source. "stale-ok"
                also falls back on an expired value if the source fails.
            sample: Tells repeated samples of one prompt apart. It is in every key.
        """
        self.home.expect_owner(owners_of(tenant, principal))
        return scope(tenant, principal, freshness, sample)

    def transaction(self) -> ContextBlock:
        """Wrap your database's transaction: the tags of the actions inside stay pending until it ends.

        Use it with `with` or `async with`, outside the database's own block. Reads inside it ask their sources and are
        not stored. At its end it also invalidates what this process wrote meanwhile outside any transaction, since a
        web framework may have run the handler in another thread.
        """
        return Transaction()

    def override(
        self,
        url: str | Store = "memory://",
        *,
        ledger: LedgerSetting = BESIDE_THE_STORE,
        clock: Clock | None = None,
        deploy: str | None = None,
        mode: Mode | None = None,
    ) -> ContextBlock:
        """Run the same functions on another store and ledger, for tests and evals. Other work is not affected.

        Use it with `with` or `async with`. A `clock`, `deploy` or `mode` that is not given stays the cache's own.
        """
        home = self.home

        def make_engine() -> Engine:
            settings = replace(
                home.settings, clock=clock or home.clock, deploy=deploy or home.deploy, mode=_mode(mode or home.mode)
            )
            return Engine(open_store(url), settings, _parts(ledger, is_named=True), overrides=home)

        return Overriding(home, make_engine)

    def run(self, id: object, *, retry: "RetryMode | None" = None, hold: bool = False) -> "Recording":
        """Record every call made inside, in the ledger. Use it with `with` or `async with`.

        Args:
            id: The run's name, within its tenant.
            retry: Start a new attempt, in which completed actions do not run again. "reuse" also gives it the last
                attempt's tool outputs, and "refresh" reads them again.
            hold: Keep the run past the ledger's retention.
        """
        from useby.ledger.recording import Recording

        return Recording(self.archive, self.engine.clock, id, retry=retry, hold=hold)

    def replay(
        self, id: object, *, model: "Model" = "recorded", on_miss: "OnMiss" = "error", attempt: int | None = None
    ) -> "Replay":
        """Answer every call made inside from a recorded run. No source is reached, and no action runs.

        Args:
            id: The run's name.
            model: "live" runs answers and model calls afresh, on the recorded tool outputs.
            on_miss: For a read that was not recorded, "error" raises ReplayMiss, and "live" asks its source.
            attempt: Which attempt to replay, from 1. It defaults to the last.
        """
        from useby.ledger.replay import Replay, from_ledger

        return Replay(id, from_ledger(self.archive.ledger, attempt), model=model, on_miss=on_miss)

    def note(self, note: object = None, /, **fields: object) -> None:
        """Add plain data, such as the model's reasoning, to the run that is open here, if one is."""
        from useby.ledger.recording import add_note

        add_note(note, fields)

    def snapshot(self, cache_id: str) -> Result[Any]:
        """The exact value behind a cache_id of this scope, whatever has become of its entry."""
        return self.archive.snapshot(cache_id)

    def resolve(self, action: str | Callable[..., Any], key: object, *, ran: bool, result: object = None) -> None:
        """Settle an "outcome unknown": the action `ran`, and returns `result` from now on, or it may run again."""
        self.archive.resolve(action, key, ran=ran, result=result)

    def invalidate(self, *tags: str) -> None:
        """End every entry under these tags, in every process, tenant and version.

        If the store is down, this raises StoreUnavailable, and the invalidation is delivered once it is back.
        """
        complete(invalidation.invalidate(BLOCKING, self.engine, [clean_tag(tag) for tag in tags]))

    async def ainvalidate(self, *tags: str) -> None:
        """`invalidate`, without blocking the event loop."""
        await invalidation.invalidate(AWAITING, self.engine, [clean_tag(tag) for tag in tags])

    def feed(self, name: str) -> Feed:
        """A change feed of your own, such as a Kafka consumer. Use it with `with` or `async with`.

        Call its `invalidate` for each change, and its `beat` about once a second while you are caught up. Functions
        with `feed=name` are cached only while the beats go on, and nothing from before a gap is served after it.
        """
        return Feed(self.engine, name)

    def reject(self, cache_id: str) -> None:
        """Drop a bad value, the model calls inside it, and what was made from it."""
        if not isinstance(cache_id, str):
            raise ContractError(f"reject takes a cache_id, such as result.cache_id, not a {type(cache_id).__name__}.")
        complete(invalidation.reject(BLOCKING, self.engine, cache_id))

    def bump(self) -> None:
        """A deploy event: every earlier entry becomes unreachable."""
        client = self.engine.client
        complete(client.call_even_if_down(BLOCKING, client.store.bump))

    def clear(self) -> int:
        """Remove every entry and all that was learned, and return how many. Statistics stay."""
        client = self.engine.client
        return complete(client.call_even_if_down(BLOCKING, client.store.erase, ""))

    def stats(self) -> dict[str, Any]:
        """Counts in total, per layer and per function, summed over every process that shares the store."""
        from useby.risk.staleness import with_staleness

        return with_staleness(self.engine.statistics.report())

    def close(self) -> None:
        """Write out what is pending and let go of the store. A later call opens it again."""
        self.home.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _mode(name: str) -> Mode:
    mode: Mode = one_of(name, get_args(Mode), "The mode")
    return mode


def _make_policy() -> "LifetimePolicy[Any]":
    from useby.risk.policy import LearnedPolicy

    return LearnedPolicy()


def _make_ahead(engine: Engine, overridden: "WorkAhead[Any] | None") -> "WorkAhead[Any]":
    from useby.core.engine.ahead.coordinator import Coordinator

    return Coordinator(engine, overridden)


def _make_finder(contract: "Contract") -> "Finder[Any]":
    from useby.semantic import make_finder

    return make_finder(contract)


def _parts(ledger: LedgerSetting, *, is_named: bool) -> Parts:
    """`is_named`: the user chose where the ledger is, so it will be the same one after a deploy."""
    from useby.ledger.client import LedgerClient

    return Parts(
        make_policy=_make_policy,
        make_ahead=_make_ahead,
        make_snapshots=lambda engine: LedgerClient(engine, ledger, is_named=is_named),
        make_finder=_make_finder,
        ask_again=ask_again,
    )
