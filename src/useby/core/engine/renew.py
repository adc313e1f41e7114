"""Renewal: ask an entry's recorded calls again, and keep the entry if each gives the same bytes.

The calls are asked in the order that the body made them, and a difference stops the rest, since the body might not
have made them on other facts. Renewal never extends an entry's own lifetime, and never calls a model.
"""

import time
from typing import Any

from msgspec.structs import replace

from useby.core.base.codec import Undecodable
from useby.core.base.io import IO
from useby.core.contract.tags import OwnTag
from useby.core.engine.call import Call
from useby.core.engine.injection import NotRestorable
from useby.core.engine.lookup import look_up
from useby.core.engine.recheck import first_difference, questions_of
from useby.core.engine.save import NOT_STORED, make_entry, settle
from useby.core.engine.surroundings import Surroundings
from useby.core.model.entry import Entry
from useby.core.model.freshness import DAMAGED, Lookup, Verdict
from useby.core.model.result import Result
from useby.core.runtime.store_client import Lease
from useby.core.scope.floor import Floor
from useby.core.scope.frame import Frame

REAL_TIME_INPUT_CHANGED = Verdict(
    "run", "input changed", "a real-time tool that it read no longer gives the same value"
)

_HOW_TO_RENEW = (
    "To have it renewed, pass the answer what its tools need as arguments, under ignore= or key=, or keep that in a "
    "global. Define its tools outside it, and before its first call."
)


async def confirm(io: IO, call: Call, lookup: Lookup) -> Result[Any] | None:
    """Re-check an entry that is within its deadlines but read a real-time tool. It needs no lease."""
    assert lookup.entry is not None
    outcome = await _recheck(io, call, lookup.entry, None)
    if isinstance(outcome, Verdict):
        return None
    return _counted(call, outcome)


async def renew(io: IO, call: Call, lease: Lease) -> tuple[Result[Any] | Verdict, bool]:
    """The renewed result, or why the body must run; and whether the lease has ended."""
    # The new entry takes the lease's stamp, so what was invalidated before the lease must be seen now.
    lookup = await look_up(io, call, call.key)
    if lookup.entry is None or lookup.verdict.step == "run":
        return lookup.verdict, False
    result = await _recheck(io, call, lookup.entry, lease)
    if isinstance(result, Verdict):
        return result, False
    lifetime = await call.engine.policy.renewed(io, call, lookup, result.entry)
    result.entry = lifetime.applied_to(result.entry)
    outcome = await settle(io, call, lease, result.entry, store=True)
    if outcome in ("stored", "superseded"):
        return _counted(call, result), True
    return Verdict("run", "input invalidated", NOT_STORED[outcome]), True


async def _recheck(io: IO, call: Call, entry: Entry, lease: Lease | None) -> Result[Any] | Verdict:
    """The entry's value on its inputs as they are now, or why the body must run."""
    engine = call.engine
    frame = _frame_without_inputs(call, entry)
    try:
        questions = questions_of(io, frame, entry)
    except NotRestorable as error:
        if entry.kind == "answer":
            engine.advise(call.function, "not renewable", str(error), _HOW_TO_RENEW)
        return Verdict("run", "not renewable", str(error))
    # A stale value renews nothing, and the model has seen none of these reads.
    context = replace(call.context, frame=frame, read_set=None, is_plain=False, freshness="best-effort", lender=None)
    if lease is not None:
        lease.frame = frame
        if call.function.has_floor_or_risk and (least := engine.policy.floor(call)):
            floor = Floor(frame, context.floor, least)
            floor.make_room(entry, call.key, engine.clock())
            context = replace(context, floor=floor)

    timer = time.perf_counter()
    try:
        difference = await first_difference(io, context, questions)
    finally:
        frame.close()
    now = engine.clock()
    if difference is not None:
        return Verdict("run", "input changed", difference)
    if frame.uncacheable_reason:
        return Verdict("run", "not renewable", frame.uncacheable_reason)
    if now >= entry.own_until:
        return Verdict("run", "expired", "its lifetime ended while its inputs were asked again")
    try:
        data = call.function.values.decode(entry.value)
    except Undecodable:
        return DAMAGED
    renewed = _renewed_entry(call, frame, entry, now)
    if now >= renewed.expires_at:
        return Verdict("run", "input expired", "something that it read is unchanged, but past its end")

    inherited = frame.inherit()
    seconds_spent = time.perf_counter() - timer + inherited.seconds_saved
    saved = (max(entry.seconds - seconds_spent, 0.0), max(entry.usd - inherited.usd, 0.0))
    reason = "the call that it made gave the same value"
    if len(questions) > 1:
        reason = f"the {len(questions)} calls that it made gave the same values"
    return Result(data, "renewed", reason, renewed, now, saved=saved)


def _frame_without_inputs(call: Call, entry: Entry) -> Frame:
    """What the body itself declared, and what its model calls brought. The re-checks add the rest."""
    frame = Frame(call, list(entry.direct_tags))
    frame.cited = entry.cited
    if entry.kind == "answer":
        frame.surroundings = Surroundings(call)
    outer = call.parent.rechecks if call.is_recheck and call.parent is not None else None
    frame.rechecks = {} if outer is None else outer
    inherited = frame.inherit()
    inherited.models = dict.fromkeys(entry.models)
    digests = entry.input_digests or {}
    inherited.input_digests = {key: digests[key] for key in entry.direct_tags if key in digests}
    inherited.inputs = {(each.key, each.digest): each for each in entry.inputs if each.kind == "model"}
    return frame


def _renewed_entry(call: Call, frame: Frame, old: Entry, now: float) -> Entry:
    """The old value, with the deadlines and tags of its inputs as they are now."""
    # What a tool with tags of its own fetched for itself was not asked again, and is as old as ever.
    fetches_for_itself = old.kind == "tool" and any(tag != OwnTag.ANY_TOOL for tag in old.direct_tags[1:])
    entry = make_entry(
        call,
        frame,
        value=old.value,
        digest=old.digest,
        cache_id=old.cache_id,
        window=old.window,
        made_at=old.made_at,
        read_at=old.made_at if fetches_for_itself else now,
        own_until=old.own_until,
        decay=old.decays.get(call.key),
        seconds=old.seconds,
        usd=old.usd,
        now=now,
    )
    # Calls that overlapped still do, even if this time one was a hit that ended before the next began.
    groups = {(each.name, each.arguments): each.concurrency_group for each in old.inputs}
    inputs = [
        replace(each, concurrency_group=groups.get((each.name, each.arguments), each.concurrency_group))
        for each in entry.inputs
    ]
    inputs.sort(key=lambda each: each.concurrency_group)
    return replace(entry, inputs=tuple(inputs))


def _counted(call: Call, result: Result[Any]) -> Result[Any]:
    seconds_saved, usd_saved = result.saved
    counts = call.tally.counts
    counts["renewals"] += 1
    counts["seconds_saved"] += seconds_saved
    counts["usd_saved"] += usd_saved
    counts["usd_rechecked"] += result.entry.usd - usd_saved
    return result
