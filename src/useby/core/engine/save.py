"""Turns a finished frame into an entry, and offers that to the store.

The store has the last word: it refuses an entry if one of its tags was invalidated after its lease was taken.
"""

from collections import Counter

from msgspec.structs import replace

from useby.core.base.io import IO
from useby.core.contract.tags import OwnTag
from useby.core.engine.call import Call
from useby.core.errors import StoreUnavailable
from useby.core.model.entry import MAX_KEPT_ARGUMENTS, Decay, Entry
from useby.core.model.freshness import stale_until
from useby.core.runtime.store_client import Lease
from useby.core.scope.frame import MAX_SOURCES, Frame, Inherited
from useby.core.scope.key_scope import NO_TENANT
from useby.core.store import Record

# For each cache_id of a value with model calls inside it, a note of their cache_ids. `reject` reads these.
MODELS_SPACE = NO_TENANT + "models"

NOT_STORED: dict[str, str] = {
    "invalidated": "something that it read was invalidated, or was being written, while it ran",
    "superseded": "a later call has stored its own value",
    "too large": "it is too large for the store",
    "store unavailable": "the store is unavailable",
}
"""The reason to give for each outcome of `settle` but "stored"."""


def make_entry(
    call: Call,
    frame: Frame,
    *,
    value: bytes,
    digest: str,
    cache_id: str,
    window: str | None,
    made_at: float,
    read_at: float,
    own_until: float,
    decay: Decay | None,
    seconds: float,
    usd: float,
    now: float,
) -> Entry:
    """The entry of a value whose frame has closed. `read_at` is when the body, or the renewal in its place, began."""
    own_until = min(own_until, frame.until)
    feeds = call.function.contract.feed
    if feeds and not _names_what_it_reads(frame):
        frame.direct_tags += [OwnTag.FEED_CHANGE + name for name in feeds]
    direct_tags = list(dict.fromkeys(frame.direct_tags))
    cited = tuple(dict.fromkeys(frame.cited))
    entry = Entry(
        name=call.function.name,
        kind=call.function.kind,
        cache_id=cache_id,
        digest=digest,
        value=value,
        arguments=call.arguments if len(call.arguments) <= MAX_KEPT_ARGUMENTS else b"",
        versions=call.version.parts,
        window=window,
        made_at=made_at,
        as_of=read_at,
        stored_at=now,
        own_until=own_until,
        expires_at=own_until,
        seconds=seconds,
        usd=usd,
        decays={} if decay is None else {call.key: decay},
        direct_tags=direct_tags,
        tags=[*direct_tags, OwnTag.VALUE + cache_id],
        cited=cited,
        sources=cited,
        feeds=feeds,
    )
    if frame.inherited is None:
        return entry
    return _with_inputs(entry, frame, frame.inherited)


def _names_what_it_reads(frame: Frame) -> bool:
    """Whether the body has a tag of the user's. Those of its inputs say nothing of what it fetched for itself."""
    brought: set[str] = set()  # by model calls, whose keys and tags are among the body's direct tags
    if (inherited := frame.inherited) is not None:
        brought.update(inherited.input_digests)
        brought.update(tag for each in inherited.inputs.values() if each.kind == "model" for tag in each.tags)
    return any(not tag.startswith((OwnTag.CALL, OwnTag.VALUE)) and tag not in brought for tag in frame.direct_tags)


def _with_inputs(entry: Entry, frame: Frame, inherited: Inherited) -> Entry:
    """The entry, made no fresher than what its body read."""
    inputs = sorted(inherited.inputs.values(), key=lambda each: each.concurrency_group)
    tags = frame.tags()
    decays = dict(inherited.decays)
    if not _reads_only_through_tools(entry, frame, inherited):
        decays |= entry.decays
    made_from = Counter(decay.fetched_by for decay in decays.values() if decay.fetched_by)
    return replace(
        entry,
        as_of=min(entry.as_of, inherited.as_of),
        expires_at=min(entry.own_until, inherited.expires_at),
        decays=decays,
        tags=[*tags, OwnTag.VALUE + entry.cache_id],
        feeds=tuple(tag.removeprefix(OwnTag.FEED) for tag in tags if tag.startswith(OwnTag.FEED)),
        real_time=inherited.real_time,
        inputs=tuple(inputs),
        input_digests=inherited.input_digests,
        callees=inherited.callees,
        made_from=tuple(sorted(made_from.items())),
        models=tuple(inherited.models),
        sources=tuple(dict.fromkeys(entry.cited) | inherited.sources)[:MAX_SOURCES],
    )


def _reads_only_through_tools(entry: Entry, frame: Frame, inherited: Inherited) -> bool:
    """Such an answer is as likely to be right as its tools are, so it has no decay of its own."""
    if entry.kind == "tool" or all(each.kind == "model" for each in inherited.inputs.values()):
        return False
    return not _names_what_it_reads(frame)


async def settle(io: IO, call: Call, lease: Lease, entry: Entry, *, store: bool) -> str:
    """End the lease, and return the store's outcome or "store unavailable".

    Even without `store`, the store learns which bytes were seen, and drops an older entry that holds others.
    """
    client = call.engine.client
    record = _record_of(call, entry) if store else None
    try:
        if record is not None and entry.models:
            models = call.engine.notes(MODELS_SPACE, list[str])
            await models.write(io, entry.cache_id, list(entry.models), record.keep_until - record.now)
        outcome = await client.call(io, client.store.settle, lease.key, lease.ticket, entry.digest, record)
    except BaseException as error:
        client.abandon(lease)
        client.report_later(lease.key, entry.digest)
        if isinstance(error, StoreUnavailable):
            return "store unavailable"
        raise
    client.forget(lease)
    if outcome == "stored":
        client.has_logged = False  # the store works, so its next failure is news
    return outcome


def _record_of(call: Call, entry: Entry) -> Record:
    # An expired entry is still of use: to be renewed, or as a fallback for `stale-ok`.
    keep_until = max(entry.own_until, stale_until(entry, call.function.contract))
    blob = entry.pack(call.key, call.engine.client.keyring)
    return Record(blob, call.key_prefix(), entry.tags, entry.input_digests or {}, entry.stored_at, keep_until)
