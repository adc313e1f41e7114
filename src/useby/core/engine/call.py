"""One call of a cached function: who made it, with what, and under which key.

Only the engine changes a call. Its key is fixed once, by one of the `identify` methods, before its body runs.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256
from time import perf_counter
from typing import Any, Protocol, TypeVar

from useby.core.base.codec import canonical, digest
from useby.core.base.io import IO
from useby.core.contract.definition import EncodedCall
from useby.core.contract.tags import OwnTag
from useby.core.contract.versions import Version
from useby.core.engine.engine import Function
from useby.core.engine.finder import Search
from useby.core.engine.protocols import PendingCall
from useby.core.engine.shared_stream import FirstReader, OnlyReader, Reader, SharedStream, Source, share
from useby.core.errors import ContractError
from useby.core.loops import is_on_loop
from useby.core.model.key import FixedKey
from useby.core.runtime.hot_entries import HotEntry, HotKey, alias_of, is_exact_alias
from useby.core.runtime.tally import Tally
from useby.core.scope.background import Background
from useby.core.scope.blocks import innermost
from useby.core.scope.context import Context
from useby.core.scope.key_scope import tenant_prefix
from useby.core.scope.threads import run_in

# Past this, the key takes the call's hash in place of its arguments, so that a miss hashes them only once.
_LONG_ARGUMENTS = 4096
_UNCHANGEABLE = frozenset({str, int, float, bool, type(None), bytes})

Check = TypeVar("Check", bound=Callable[[bytes], None])


class Likeness(Protocol):
    """Lets calls whose arguments differ share an entry, unless its value turns out to depend on the difference."""

    @property
    def digest(self) -> bytes:
        """What such calls have in common. It stands for the arguments in the key, and in nothing that is recorded."""

    @property
    def exact(self) -> str:
        """What tells them apart."""

    def accepts(self, value: Any) -> bool:
        """Whether a value that one of them made is right for this call."""


class Call:
    """A call on its way through the engine."""

    fixed_key: FixedKey  # set when the call is identified

    # Most calls leave the rest at these values.
    hot_key: HotKey | None = None  # where this process would remember its entry
    hot: HotEntry | None = None  # what it remembers there
    is_streamed = False  # its caller reads the value as it comes
    stream: SharedStream | None = None  # what other calls may follow
    follows: Reader | None = None  # its place in another call's stream, which it reads instead of running its body
    unstorable_reason: str | None = None  # why a tool's value, which may be good, has no bytes to store
    background: Background | None = None  # the refresh or prefetch that it is made for
    concurrency_group = 0
    leaves_snapshot = True
    item_watchers: tuple[Callable[[Any], None], ...] = ()
    _cleanups: tuple[Callable[[BaseException], None], ...] = ()
    _bound: dict[str, Any] | None = None
    _call_hash: str | None = None
    _search: Search | None = None

    def __init__(
        self,
        function: Function,
        context: Context,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        *,
        alias: str | None = None,
        likeness: Likeness | None = None,
        is_recheck: bool = False,
        wants_only_data: bool = False,
        tally: Tally | None = None,
    ) -> None:
        """Take the facts of a call. Nothing is read or encoded yet.

        Args:
            alias: An adapter's own name for exactly these arguments, which saves encoding them again.
            likeness: Which other calls may share its entry. It needs an `alias`.
            is_recheck: The call is made on an entry's behalf, so an answer's body must not run for it.
            wants_only_data: The caller drops the `Result`, and so never learns the cache_id.
            tally: Where to count the call, in place of its function's statistics.
        """
        engine = function.engine
        if context.override is not None:
            engine = engine.acting_in(context)
        self.function = function
        self.context = context
        self.args = args
        self.kwargs = kwargs
        self.alias = alias
        self.likeness = likeness
        self.is_recheck = is_recheck
        self.wants_only_data = wants_only_data
        self.engine = engine
        self.parent = None if context.frame is None else innermost(context.frame)
        self.key_scope = context.key_scopes[function.sharing]
        if context.background is not None:
            if context.frame is None:
                self.background = context.background
                tally = tally or context.background.tally
            elif self.parent is not None:  # otherwise it is in a thread or task that has outlived that work
                self.background = context.background
        self.tally = tally or engine.statistics.tally(*function.counted)
        self.started = engine.clock()
        self.timer = perf_counter()
        self.value_checks: dict[object, Any] = {}

    @property
    def key(self) -> str:
        """The entry's key in the store."""
        return self.fixed_key.key

    @property
    def arguments(self) -> bytes:
        """The keyed arguments, with every dict sorted. The ledger and a cache_id take these."""
        return self.fixed_key.encoded.arguments

    @property
    def arguments_as_given(self) -> bytes:
        """The same with each dict in its own order, from which the call can be asked again."""
        return self.fixed_key.encoded.as_given

    @property
    def version(self) -> Version:
        """The function's version as the key saw it."""
        return self.fixed_key.version

    @property
    def bound(self) -> dict[str, Any]:
        """The live arguments by name, defaults included. A call that does not fit raises Python's own TypeError."""
        if self._bound is None:
            try:
                self._bound = self.function.arguments.bind(*self.args, **self.kwargs)
            except TypeError as error:
                if hasattr(self.function.body, "__wrapped__"):
                    error.add_note("A decorator that adds or removes arguments must go above useby's, not below it.")
                raise
        return self._bound

    @property
    def call_hash(self) -> str:
        """A hash of the function's name and the arguments. It is the same under every scope and version."""
        if self._call_hash is None:
            self._call_hash = digest(self.function.call_prefix + self.arguments)
        return self._call_hash

    def identify(self) -> None:
        """Fix a read's key, and find what this process remembers of its entry."""
        function = self.function
        table = self.engine.hot.table
        version = function.version()
        alias: bytes | str | None = self.alias
        if alias is None and function.arguments.are_whole:
            alias = alias_of(self.args, self.kwargs)
        if alias is not None:
            self.hot_key = (version.local, self.key_scope.whole, alias)
            self.hot = table.get(self.hot_key)
            if self.hot is not None:
                self.fixed_key = self.hot.fixed_key
                return
        encoded = function.encode_call(self.bound)
        if encoded.classes:  # their code may name context variables that the version did not yet have
            version = function.version()
        self.fixed_key = FixedKey(self._derive_key(self.engine.salt, version, encoded), encoded, version)
        if alias is None or (self.alias is None and not is_exact_alias(self.args, self.kwargs)):
            self.hot_key = (version.local, self.key_scope.whole, self.fixed_key.key)
            self.hot = table.get(self.hot_key)

    def accepts(self, value: Any) -> bool:
        """Whether the value under this call's key is right for it. Only one that a like call made may not be."""
        return self.likeness is None or self.likeness.accepts(value)

    def forget_likeness(self) -> None:
        """Have `identify` give the key of exactly these arguments, which no other call shares."""
        self.likeness = None
        self.alias = f"{self.alias} exactly"

    def identify_action(self) -> None:
        """An action has no entry, so arguments that have no encoding only make its cache_id unique."""
        function = self.function
        try:
            arguments = function.encode_call(self.bound).arguments
        except ContractError:
            arguments = b""
        call_hash = digest(function.call_prefix + (arguments or os.urandom(16)))
        self.identify_as(call_hash, arguments, call_hash)

    def identify_as(self, key: str, arguments: bytes, call_hash: str | None = None) -> None:
        """Fix a key that is known already, as in a replay. No callable version is asked: it may reach a source."""
        self.fixed_key = FixedKey(key, EncodedCall(arguments, arguments), self.function.fixed_version())
        self._call_hash = call_hash
        self.hot_key = None
        self.hot = None

    def key_under(self, salt: bytes) -> str:
        """The key that this call would have on an engine with another salt."""
        return self._derive_key(salt, self.version, self.fixed_key.encoded)

    def _derive_key(self, salt: bytes, version: Version, encoded: EncodedCall) -> str:
        function = self.function
        arguments = encoded.as_given
        if self.likeness is not None:
            arguments = self.likeness.digest
        elif len(arguments) >= _LONG_ARGUMENTS and arguments == encoded.arguments:
            self._call_hash = self._call_hash or digest(function.call_prefix + arguments)
            arguments = self._call_hash.encode()
        arguments += encoded.classes
        if function.reads.sees_past_key:
            # Calls that differ in a tag must not share an entry, or one of them would miss its invalidation.
            tags = function.reads.render(self.bound, self.context.tenant)
            arguments += canonical(sorted(set(tags)))
        return sha256(salt + self.key_scope.whole + version.digest.encode() + arguments).hexdigest()[:32]

    def have_arguments_changed(self) -> bool:
        """Whether the keyed arguments differ from what they were when the key was fixed. An adapter's are its own."""
        if self.alias is not None or _UNCHANGEABLE.issuperset(map(type, self.bound.values())):
            return False
        try:
            return self.function.encode_call(self.bound) != self.fixed_key.encoded
        except Exception:  # they could be encoded before
            return True

    def has_version_changed(self) -> bool:
        """Whether the body may have read the next version's corpus, prompt or constants."""
        try:
            return run_in(self.context, self.function.version, True).digest != self.version.digest
        except Exception:  # it could be read before
            return True

    def key_prefix(self) -> str:
        """What this function's entries in this scope share, whatever their version. It begins with the tenant's."""
        tenant = self.key_scope.tenant
        return _key_prefix(self.function.call_prefix, self.key_scope.whole, None if tenant is None else str(tenant))

    def cache_id(self, window: str | None, value_digest: str) -> str:
        """The id of one value of this call. Ledgers keep these, so the same facts must always give the same id."""
        name = self.function.name
        facts = digest(self.key_scope.owner + f"{self.call_hash}{value_digest}{window}".encode())
        return f"{name}_{window}_{facts}" if window else f"{name}_{facts}"

    def declared_tags(self) -> list[str]:
        """The tag of this very call, the one that all tools share, its feeds', and then those that it `reads`."""
        reads = self.function.reads
        tenant = self.context.tenant
        tags = [OwnTag.CALL + self.call_hash]
        if self.function.kind == "tool":
            tags.append(OwnTag.ANY_TOOL)
        if self.function.contract.feed:
            tags += [OwnTag.FEED + name for name in self.function.contract.feed]
        if self.function.contract.reads:
            tags += reads.render(self.bound, tenant)
            if reads.names_tenant and tenant is not None:
                # An action that has lost its tenant then invalidates every tenant's entry, not nobody's.
                with suppress(Exception):  # tags that need a tenant make such an action raise
                    tags += reads.render(self.bound, None)
        return tags

    def search(self) -> Search | None:
        """The call's search for like questions, if its function has a finder and the call has a question."""
        finder = self.function.finder
        if self._search is None and finder is not None:
            self._search = finder.search(self)
        return self._search

    def is_on_loop(self) -> bool:
        """Whether this is a sync call on an event loop's own thread."""
        return not self.function.is_async and is_on_loop()

    def on_error(self, cleanup: Callable[[BaseException], None]) -> None:
        """Register how to give back something that the call is about to take.

        `cleanup` must not wait, and must do nothing if the thing was never taken or has been given back.
        """
        self._cleanups += (cleanup,)

    def let_go(self, error: BaseException) -> None:
        """The driver's last step when the call ends in `error`, which a signal may have raised at any point."""
        for cleanup in self._cleanups:
            cleanup(error)

    def enter(self) -> None:
        """Tell the enclosing cached function that this call has begun. `deliver` or `report_error` must follow."""
        if self.parent is not None:
            self.concurrency_group = self.parent.enter()

    def expect_stream(self) -> None:
        """Say, before `begin`, that the value is read as it comes. The driver must then look at `follows`."""
        self.is_streamed = True

    def first_reader(self, io: IO, pending: PendingCall, source: Source, head: object = None) -> FirstReader:
        """How to read the stream that this call's body has begun. Equal calls may follow it, if it may be stored."""
        frame = pending.context.frame
        is_private = frame is None or frame.uncacheable_reason or self.function.is_real_time
        if is_private or not self.is_streamed or self.function.kind == "action" or self.engine.mode != "on":
            return OnlyReader(source)
        reader = share(io, source, head)
        self.stream = reader.stream
        return reader

    def watch_items(self, watcher: Callable[[Any], None]) -> None:
        """Have `watcher` told of each item that a stream passes on."""
        self.item_watchers += (watcher,)

    def value_check(self, kind: Callable[..., Check], *arguments: Any) -> Check:
        """This call's one check of that kind, made from `arguments` when an adapter first asks for it.

        Once the body has returned, the check is called with the encoded value, and may mark the frame uncacheable.
        """
        check: Check = self.value_checks.setdefault(kind, kind(*arguments))
        return check

    def forbid_snapshot(self) -> None:
        """The value's source forbids keeping it, so it goes into no ledger outside a run."""
        self.leaves_snapshot = False


@lru_cache(maxsize=1024)
def _key_prefix(name: bytes, key_scope: bytes, tenant: str | None) -> str:
    return tenant_prefix(tenant) + digest(name + key_scope)[:12]
