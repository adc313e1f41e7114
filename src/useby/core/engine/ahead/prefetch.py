"""`prefetch`: makes the reads that a conversation is likely to ask for next, while its model is thinking.

A guess is fetched under the scope that prompted it, and becomes an ordinary entry. Wrong guesses are paid for from an
allowance that the tenant's own reads earn, so they add only a bounded share to its sources' load.
"""

import threading
from collections import OrderedDict
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

from useby.core.base.io import AWAITING, BLOCKING, complete
from useby.core.base.units import MINUTE
from useby.core.engine.ahead.conversation import Conversation, Guesses, Read, Step
from useby.core.engine.ahead.dispatch import Order, Planner
from useby.core.engine.ahead.errand import DirectErrand, Errand, Relay, RelayedErrand, relay_of
from useby.core.engine.ahead.patterns import Patterns, Rows
from useby.core.engine.ahead.steps import encoded_arguments, step_of
from useby.core.engine.bypass import reason_to_ask_source
from useby.core.engine.call import Call
from useby.core.errors import StoreUnavailable
from useby.core.loops import Loop, is_on_loop
from useby.core.model.result import Result
from useby.core.runtime.pool import Budget, Ending, Job
from useby.core.scope.context import Context, detached
from useby.core.scope.key_scope import tenant_prefix

K = TypeVar("K")
V = TypeVar("V")

MOST_TENANTS = 256
MOST_CONVERSATIONS = 1_024
FORGOTTEN_AFTER = 10 * MINUTE  # without a read

_EARNED_BY_A_READ = 0.3  # wasted calls
_MOST_SAVED = 60.0
_OVERDRAFT = 30.0  # for good guesses, most of which are soon refunded
_GOOD = 0.3  # worth
_FAIR = 0.2
_LEAST = 0.1
_MOST_SENT = 256  # remembered for one conversation
_SHARED_AT_A_TIME = 20  # tenants
_LOADING = Budget("load patterns", most_running=4, most_jobs=64)


class _Tenant:
    """A tenant's patterns, and its allowance in this process."""

    def __init__(self, patterns: Patterns) -> None:
        self.patterns = patterns
        self.allowance = 0.0

    def can_afford(self, worth: float) -> bool:
        """The poorer a guess, the more must have been saved up, so that the allowance goes to the best."""
        if worth >= _GOOD:
            return self.allowance >= -_OVERDRAFT
        reserve = 2 + 15 * max(_FAIR - worth, 0.0) / (_FAIR - _LEAST)
        return worth >= _LEAST and self.allowance >= reserve


class _Followed:
    """A conversation, and the guesses that have been sent for it."""

    def __init__(self, tenant: _Tenant) -> None:
        self.tenant = tenant
        self.conversation = Conversation(tenant.patterns)
        self.sent: dict[Read, float] = {}  # and when. Each has been paid for
        self.last_read_at = 0.0

    def refund(self, read: Read | None) -> bool:
        """The guess has cost no extra call. False if it was not paid for."""
        if read is None or self.sent.pop(read, None) is None:
            return False
        self.tenant.allowance += 1
        return True


class Prefetcher(Planner):
    """One engine's conversations. All the reads under one tenant, principal and sample are taken for one."""

    def forget_all(self) -> None:
        """Start afresh, as after a fork."""
        self._lock = threading.RLock()
        self._tenants: OrderedDict[str, _Tenant] = OrderedDict()
        self._active: dict[_Tenant, None] = {}  # since their patterns were last shared
        self._followed: OrderedDict[tuple[bytes, str | None], _Followed] = OrderedDict()

    def saw(self, call: Call, result: Result[Any]) -> None:
        """A call has had a result that could be stored."""
        if not _is_step(call, result):
            return
        relay = relay_of(call)
        prefix = tenant_prefix(call.context.tenant)
        with self._lock:
            is_new = prefix not in self._tenants
            if is_new:
                self._tenants[prefix] = _Tenant(Patterns(self._engine.notes(prefix + "prefetch", Rows)))
            tenant = _touched(self._tenants, prefix, MOST_TENANTS)
            self._active[tenant] = None
        step = step_of(call, result, relay)
        follow = partial(self._follow, tenant, step, detached(call.context), relay, call.function.is_async)
        if not is_new or not self._load_and_then(tenant, follow):
            follow()

    def share(self, most: int = _SHARED_AT_A_TIME) -> None:
        """Exchange what has been learned with other processes, and forget the conversations that have ended."""
        now = self._engine.clock()
        with self._lock:
            for name, followed in list(self._followed.items()):
                if now - followed.last_read_at > FORGOTTEN_AFTER:
                    del self._followed[name]
            tenants = list(self._active)[:most]
            for tenant in tenants:
                del self._active[tenant]
        with suppress(StoreUnavailable):
            for tenant in tenants:
                complete(tenant.patterns.share(BLOCKING))

    def _load_and_then(self, tenant: _Tenant, follow: partial[None]) -> bool:
        """Other processes may know this tenant's patterns already, and the caller must not wait to hear."""
        variables = copy_context()
        loop = Loop() if is_on_loop() else None

        async def work() -> Ending:
            with suppress(StoreUnavailable):
                await tenant.patterns.share(BLOCKING if loop is None else AWAITING)
            variables.run(follow)
            return "skipped"

        return self._engine.pool.submit(Job("useby", _LOADING, work, loop))

    def _follow(self, tenant: _Tenant, step: Step, context: Context, relay: Relay | None, is_async: bool) -> None:
        now = self._engine.clock()
        name = (context.key_scopes[0].whole, relay.session if relay else None)
        with self._lock:
            if name not in self._followed or self._followed[name].tenant is not tenant:
                self._followed[name] = _Followed(tenant)
            followed = _touched(self._followed, name, MOST_CONVERSATIONS)
            followed.last_read_at = now
            if not step.was_hit and step.read is not None:
                followed.sent.pop(step.read, None)
            if followed.refund(step.read) or not step.was_hit:
                tenant.allowance = min(tenant.allowance + _EARNED_BY_A_READ, _MOST_SAVED)
            chosen = _choose(followed, followed.conversation.follow(step, now), now)
        for read in chosen:
            errand = self._errand_for(read, context, relay, is_async)
            if errand is None or not self._send(errand, followed, read):
                self._ended(followed, read, False)

    def _errand_for(self, read: Read, context: Context, relay: Relay | None, is_async: bool) -> Errand | None:
        if relay is not None:
            return RelayedErrand(relay, read.target, context, dict(zip(read.names, read.values, strict=True)))
        function = self._catalogue.find(read.target, prefers_async=is_async)
        if function is None or (function.is_async and not is_on_loop()):
            return None
        arguments = encoded_arguments(function, read)
        return None if arguments is None else DirectErrand(function, context, arguments)

    def _send(self, errand: Errand, followed: _Followed, read: Read) -> bool:
        tally = self._engine.statistics.tally("tool", errand.name)
        order = Order(purpose="prefetch", tally=tally, done=partial(self._ended, followed, read))
        return self._dispatcher.send(errand, order)

    def _ended(self, followed: _Followed, read: Read, has_asked_source: bool) -> None:
        if not has_asked_source:
            with self._lock:
                followed.refund(read)


def _is_step(call: Call, result: Result[Any]) -> bool:
    """Whether it is a read that a model may be shown, in a scope whose later reads could be hits."""
    if call.function.kind != "tool" or call.is_recheck or result.source not in ("live", "cached", "renewed"):
        return False
    if call.parent is not None and call.parent.call.function.kind == "tool":
        return False
    return call.engine.mode == "on" and reason_to_ask_source(call.context) is None


def _choose(followed: _Followed, guesses: Guesses, now: float) -> list[Read]:
    """Pay for the best guesses that the allowance covers."""
    chosen = []
    for read in sorted(guesses, key=guesses.__getitem__, reverse=True):
        # One that was sent a while ago may have expired. If it has not, it is found in the store and refunded.
        is_sent = read in followed.sent and now - followed.sent[read] < MINUTE
        if not is_sent and followed.tenant.can_afford(guesses[read]):
            followed.tenant.allowance -= 1
            followed.sent[read] = now
            chosen.append(read)
    for read in list(followed.sent)[:-_MOST_SENT]:
        del followed.sent[read]
    return chosen


def _touched(table: OrderedDict[K, V], key: K, most: int) -> V:
    """The item under `key`, now the last to be dropped."""
    table.move_to_end(key)
    if len(table) > most:
        table.popitem(last=False)
    return table[key]
