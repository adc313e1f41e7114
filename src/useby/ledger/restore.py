"""Turns the ledger's records back into values and results. Nothing is ever imported for them."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, TypeVar

from useby.core.ext import Call, Decay, Entry, Function, OwnTag, Result, Source, codec, deliver, units
from useby.core.ledger import KeptSnapshot, Snapshot, Step
from useby.ledger.classes import GrownClasses, LoadedClasses
from useby.ledger.shelf import whole_step

T_co = TypeVar("T_co", covariant=True)


def value_of(data: bytes, functions: Iterable[Function], *, may_add_fields: bool = True) -> Any:
    """A recorded value, with the classes that these functions return, or else with any that are loaded.

    Actions and real-time tools need no return annotation, and a class may have changed since. One that cannot be
    restored comes back as a dict of its fields.
    """
    own = [function.values for function in functions]
    for decoder in own:
        try:
            return decoder.decode(data)
        except codec.Undecodable:
            pass
    try:
        return (GrownClasses(own) if may_add_fields else LoadedClasses()).decode(data)
    except codec.Undecodable:
        return codec.ANY.decode(data)


def entry_of(record: Snapshot, tags: list[str]) -> Entry:
    """An entry that is never stored, for a `Result` to describe a record by."""
    sources = tuple([Source(each.publisher, each.url, each.fetched_at, each.field) for each in record.sources])
    return Entry(
        name=record.name,
        kind=record.kind,  # type: ignore[arg-type]
        cache_id=record.cache_id,
        digest=codec.digest(record.value) if tags else record.cache_id,  # one without tags is never checked again
        value=record.value,
        arguments=record.arguments,
        versions=b"",
        window=record.window,
        made_at=record.as_of,
        as_of=record.as_of,
        stored_at=record.as_of,
        own_until=record.expires_at,
        expires_at=record.expires_at,
        seconds=0.0,
        usd=0.0,
        decays={f"{record.cache_id}{number}": _decay_of(decay) for number, decay in enumerate(record.decays)},
        direct_tags=[],
        tags=tags,
        sources=sources,
    )


class Replayed(Result[T_co]):
    """A step again, with the age and confidence that it had."""

    __slots__ = ("step",)

    def __init__(self, step: Step, data: T_co) -> None:
        step = whole_step(step)
        super().__init__(data, "replay", step.reason, entry_of(step, []), step.at, step.is_stale)
        self.step = step
        self.matched = step.matched

    @property
    def confidence(self) -> float:
        """As it was when the step was recorded."""
        return self.step.confidence


class SnapshotResult(Result[T_co]):
    """A value as it was first seen. Its age and confidence are those of now."""

    __slots__ = ("snapshot", "first_seen", "last_seen")

    def __init__(self, kept: KeptSnapshot, data: T_co, now: float) -> None:
        super().__init__(data, "replay", "a snapshot from the ledger", entry_of(kept.snapshot, []), now)
        self.snapshot = kept.snapshot
        self.first_seen: datetime = units.utc(kept.first_seen)
        self.last_seen: datetime = units.utc(kept.last_seen)


def deliver_again(call: Call, step: Step, reason: str) -> Result[Any]:
    """Deliver an earlier step as this call's result, with its true age. Nothing made from it is stored."""
    entry = entry_of(step, [OwnTag.CALL, OwnTag.ANY_TOOL, *step.tags, OwnTag.VALUE + step.cache_id])
    data = value_of(step.value, [call.function])
    result = Result(data, "replay", reason, entry, call.engine.clock(), step.is_stale)
    return deliver(call, result, uncacheable_reason=reason)


def _decay_of(fields: tuple[float, ...]) -> Decay:
    """A record leaves out a chance of 1."""
    since, rate, spread, chance = (*fields, 1.0)[:4]
    return Decay(since, rate, spread, chance)
