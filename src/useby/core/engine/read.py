"""The general read path: serve an entry, renew it, wait for whoever is making it, or have the body run.

Every read that the fast path in `hot.py` does not serve comes here. If the store fails at any step, the body runs.
"""

import time
from typing import Any

from msgspec.structs import replace

from useby.core.base.codec import Undecodable
from useby.core.base.io import IO
from useby.core.engine.bypass import REAL_TIME, STORE_DOWN, WRITING, reason_to_ask_source, reason_to_bypass
from useby.core.engine.call import Call
from useby.core.engine.follow import Following, PendingFollower
from useby.core.engine.hot import remember
from useby.core.engine.lease import force_lease, wait_for_lease
from useby.core.engine.lookup import look_up
from useby.core.engine.match import find_match
from useby.core.engine.renew import REAL_TIME_INPUT_CHANGED, confirm, renew
from useby.core.engine.report import deliver
from useby.core.engine.run import PendingRead
from useby.core.engine.shadow import begin_in_shadow
from useby.core.errors import StoreUnavailable
from useby.core.model.freshness import COLD, DAMAGED, FEED_DOWN, SERVE, Lookup, Verdict
from useby.core.model.result import Result
from useby.core.runtime.store_client import Lease

# So many times, a waiter may find that another caller has stored something that it still cannot use.
_MOST_ROUNDS = 4


class BodyNeeded(Exception):
    """A re-check, a refresh or a prefetch reached a body that may not be run on its behalf."""


class _MadeForAnotherCall(Exception):
    """The entry that a call shares with others like it holds a value that is right for only one of them."""


async def read(io: IO, call: Call) -> Result[Any] | PendingRead:
    """The result of a read, or the pending read whose body the driver must run."""
    call.identify()
    engine = call.engine
    if not engine.worker.is_running:
        engine.worker.start()
    if (bypass := reason_to_bypass(call)) is not None:
        # What is made from a real-time value may be stored, since it asks again on every read.
        return _pending(call, bypass, None, None, is_bypass=bypass is not REAL_TIME)
    try:
        if not call.context.is_plain and (why := reason_to_ask_source(call.context)) is not None:
            return await _ask_source(io, call, why)
        if engine.mode == "shadow":
            return await begin_in_shadow(io, call)
        lookup = await look_up(io, call, call.key)
        if lookup.verdict is SERVE and (hit := _serve(call, lookup)) is not None:
            return deliver(call, hit)
        if lookup.verdict is COLD and (search := call.search()) is not None:
            match = await find_match(io, call, search, _refresh_without_body)
            if isinstance(match, Result):
                return deliver(call, match)
            lookup = replace(lookup, verdict=match)
        outcome = await _refresh(io, call, lookup)
    except StoreUnavailable:
        return _pending(call, STORE_DOWN, None, None, is_bypass=True)
    except _MadeForAnotherCall:
        call.forget_likeness()
        return await read(io, call)
    return deliver(call, outcome) if isinstance(outcome, Result) else outcome


def _serve(call: Call, lookup: Lookup) -> Result[Any] | None:
    """A hit on an entry that was judged fit to serve, or None if its value cannot be decoded."""
    entry = lookup.entry
    assert entry is not None
    try:
        data = call.function.values.decode(entry.value)
    except Undecodable:
        return None
    if not call.accepts(data):
        raise _MadeForAnotherCall
    hits = call.tally.count_hit(lookup.now - entry.as_of, entry)
    if call.function.contract.audit and call.background is None:
        call.engine.policy.audit(call, entry)
    remember(call, lookup, entry, hits)
    return Result(data, "cached", None, entry, lookup.now, False, (entry.seconds, entry.usd))


async def _refresh(io: IO, call: Call, lookup: Lookup) -> Result[Any] | PendingRead:
    """Get the value by the cheapest step that its verdict allows, with one caller doing so for all."""
    give_up_at = time.monotonic() + call.function.contract.max_wait
    refuted_stamp = 0  # of an entry whose inputs are known to have changed
    rounds = 0
    while True:
        verdict = lookup.verdict
        if verdict.step == "serve":
            if (result := _serve(call, lookup)) is not None:
                return result
            verdict = DAMAGED
        elif verdict.step == "confirm":
            if lookup.stamp != refuted_stamp and (result := await confirm(io, call, lookup)) is not None:
                return result
            verdict = REAL_TIME_INPUT_CHANGED
            refuted_stamp = lookup.stamp
        if verdict.step == "run" and not _may_run_body(call, verdict):
            raise BodyNeeded(verdict.cause)
        tags = call.declared_tags()
        rounds += 1
        # While a feed is down, what another caller stores could not be served either.
        may_wait = rounds <= _MOST_ROUNDS and verdict.cause != FEED_DOWN
        lease = await wait_for_lease(io, call, tags, lookup.stamp, give_up_at=give_up_at if may_wait else None)
        if isinstance(lease, Following):
            return PendingFollower(call, verdict, lease)
        if lease is not None:
            break
        lookup = await look_up(io, call, call.key)  # another caller has filled the key

    if call.background is not None and call.parent is None:
        call.background.has_lease(call)
    if verdict.step == "renew":
        try:
            outcome, has_lease_ended = await renew(io, call, lease)
        except BaseException:
            call.engine.client.abandon(lease)
            raise
        if isinstance(outcome, Result):
            return outcome
        verdict = outcome
        if has_lease_ended:
            lease = await force_lease(io, call, lookup.stamp)
    if not _may_run_body(call, verdict):
        await call.engine.client.give_up(io, lease)
        raise BodyNeeded(verdict.cause)
    return PendingRead(call, verdict, lease, lookup, tags)


async def _refresh_without_body(io: IO, call: Call, lookup: Lookup) -> Result[Any] | None:
    """`_refresh` for the entry of a like question: None if only its body could make it again."""
    try:
        outcome = await _refresh(io, call, lookup)
    except BodyNeeded:
        return None
    if isinstance(outcome, Result):
        return outcome
    await call.engine.client.give_up(io, outcome.lease)
    return None


async def _ask_source(io: IO, call: Call, why: Verdict) -> PendingRead:
    """Join no earlier call. The lease is still taken, so that new bytes put an end to the old ones."""
    lookup = await look_up(io, call, call.key)
    lease = await force_lease(io, call, lookup.stamp)
    return _pending(call, why, lease, lookup, is_bypass=why is WRITING)


def _pending(call: Call, why: Verdict, lease: Lease | None, previous: Lookup | None, *, is_bypass: bool) -> PendingRead:
    if not _may_run_body(call, None):
        if lease is not None:
            call.engine.client.abandon(lease)
        raise BodyNeeded(why.cause)
    return PendingRead(call, why, lease, previous, is_bypass=is_bypass)


def _may_run_body(call: Call, verdict: Verdict | None) -> bool:
    """A re-check may ask a tool, but it never pays for a model. There is no `verdict` if the store was not asked."""
    if call.background is not None and not call.background.may_run_body(call, verdict):
        return False
    return not call.is_recheck or call.function.kind == "tool"
