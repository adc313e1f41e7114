"""Answers a call from the entry of a like question, once that has faced every check of an ordinary read."""

from collections.abc import Awaitable, Callable
from typing import Any

from msgspec.structs import replace

from useby.core.base.io import IO
from useby.core.contract.tags import OwnTag
from useby.core.engine.call import Call
from useby.core.engine.finder import MATCHED, Candidate, Referral, Search
from useby.core.engine.lookup import look_up
from useby.core.engine.referral import consult, is_judging
from useby.core.model.entry import Decay, Entry
from useby.core.model.freshness import COLD, TOO_OLD, Lookup, Verdict, confidence
from useby.core.model.key import FixedKey
from useby.core.model.result import Result
from useby.core.runtime.tally import Tally

MOST_JUDGED = 5

Refresh = Callable[[IO, Call, Lookup], Awaitable[Result[Any] | None]]
"""Serves or renews the entry that was looked up, without running a body."""


async def find_match(io: IO, call: Call, search: Search, refresh: Refresh) -> Result[Any] | Verdict:
    """The result from the best candidate that may answer the call, or why the call must run."""
    if is_judging.get():
        return COLD
    if (result := await _serve_best(io, call, search, refresh)) is not None:
        return result
    if call.function.contract.verify is None:
        return COLD
    if (referral := await _refer(io, call, search)) is not None:
        if (trouble := await consult(io, call, referral)) is not None:
            return trouble
        if not referral.seconds:
            return Verdict("run", "cold", "no entry; the judge is being asked about like questions")
        if (result := await _serve_best(io, call, search, refresh)) is not None:
            return result
    return Verdict("run", "cold", f"no entry. {search.refusals[0]}") if search.refusals else COLD


async def _refer(io: IO, call: Call, search: Search) -> Referral | None:
    """A judge costs money, so it is asked only about entries that could be served."""
    fit = []
    for candidate in await io.block(search.undecided):
        if await _look_up_fit(io, call, search, candidate) is not None:
            fit.append(candidate)
            if len(fit) == MOST_JUDGED:
                break
    return search.referral(fit) if fit else None


async def _look_up_fit(io: IO, call: Call, search: Search, candidate: Candidate) -> Lookup | None:
    lookup = await look_up(io, call, candidate.key)
    if lookup.verdict is TOO_OLD:
        return None
    if lookup.entry is None or lookup.verdict.step == "run":
        await io.block(search.is_gone, candidate)
    return lookup if may_answer(search, candidate, lookup) else None


async def _serve_best(io: IO, call: Call, search: Search, refresh: Refresh) -> Result[Any] | None:
    for candidate in await io.block(search.candidates):
        lookup = await _look_up_fit(io, call, search, candidate)
        if lookup is None or lookup.entry is None:
            continue
        behind = _call_behind(call, candidate, lookup.entry)
        call.on_error(behind.let_go)
        found = await refresh(io, behind, lookup)
        if found is None:
            await io.block(search.is_outdated, candidate)
        elif candidate.chance * found.confidence >= search.floor:
            await io.block(search.served, candidate, found.entry)
            return _as_match(call, search, candidate, found)
    return None


def may_answer(search: Search, candidate: Candidate, lookup: Lookup) -> bool:
    """Whether the entry suits the question that was asked."""
    entry = lookup.entry
    if entry is None or lookup.verdict.step == "run" or lookup.now >= _deadline(search, entry):
        return False
    if lookup.verdict.step != "serve":
        return True  # a renewal may raise its confidence
    return candidate.chance * confidence(entry, lookup.now) >= search.floor


def _deadline(search: Search, entry: Entry) -> float:
    return search.deadline(entry.made_at, has_read_tool=any(each.kind == "tool" for each in entry.inputs))


def _call_behind(call: Call, candidate: Candidate, entry: Entry) -> Call:
    """The call that the candidate's entry was made for. It runs no body, and is counted nowhere."""
    other = Call(call.function, call.context, call.args, call.kwargs, is_recheck=True, tally=Tally())
    other.identify_as(candidate.key, entry.arguments, call_hash=entry.direct_tags[0].removeprefix(OwnTag.CALL))
    other.fixed_key = FixedKey(candidate.key, other.fixed_key.encoded, call.version)
    return other


def _as_match(call: Call, search: Search, candidate: Candidate, found: Result[Any]) -> Result[Any]:
    entry = _as_answer_to(call, search, candidate, found.entry)
    seconds_saved, usd_saved = found.saved
    call.tally.count_hit(found.read_at - entry.as_of, replace(entry, seconds=seconds_saved, usd=usd_saved))
    call.tally.counts["semantic:hits"] += 1
    reason = str(candidate)
    if found.source == "renewed":
        reason += f"; renewed: {found.reason}"
    # An enclosing entry must lapse with the key that holds the value, but asks this call again to renew.
    call.fixed_key = replace(call.fixed_key, key=candidate.key)
    result = Result(found.data, "semantic", reason, entry, found.read_at, saved=found.saved)
    result.matched = candidate.question
    return result


def _as_answer_to(call: Call, search: Search, candidate: Candidate, entry: Entry) -> Entry:
    """Whatever is made from it inherits the doubt of the match, and lapses with this call too."""
    until = _deadline(search, entry)
    doubt = {f"{MATCHED}{entry.kind}:{call.key}": Decay(entry.made_at, 0.0, chance=candidate.chance)}
    return replace(
        entry,
        own_until=min(entry.own_until, until),
        expires_at=min(entry.expires_at, until),
        decays=entry.decays | doubt,
        tags=[OwnTag.CALL + call.call_hash, *entry.tags],
    )
