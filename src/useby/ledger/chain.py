"""The hash chain of a run: each step's hash covers the run's name and every step up to it.

What is hashed is part of the ledger's format, as docs/ledger.md gives it, and must never change.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from hashlib import sha256
from typing import Any

import msgspec

from useby.core.errors import LedgerUnavailable
from useby.core.ledger import ChainedStep, Ledger, Run, RunKey, Step
from useby.ledger.paging import bytes_in, paged
from useby.ledger.shelf import Shelf

_LISTS_OF_RECORDS = frozenset({"sources", "inputs", "members"})
_encode = msgspec.msgpack.Encoder().encode


def first_hash(key: RunKey) -> str:
    """What stands before a run's first step. It ties the chain to the run's tenant and id."""
    return sha256(_encode(["useby run", *key])).hexdigest()


def digest_of(step: Step) -> str:
    """The hash of one step's own fields."""
    return sha256(_encode(_as_map(step))).hexdigest()


def _as_map(record: Any) -> dict[str, Any]:
    """Its fields in order of name, without their defaults. How msgspec omits and orders them is its own to change."""
    fields = {
        name: value for name, default in _defaults(record.__class__) if (value := getattr(record, name)) != default
    }
    for name in _LISTS_OF_RECORDS.intersection(fields):
        fields[name] = [_as_map(each) for each in fields[name]]
    if "raised" in fields:
        fields["raised"] = _as_map(fields["raised"])
    return fields


@cache
def _defaults(cls: Any) -> list[tuple[str, object]]:
    return sorted((field.name, field.default) for field in msgspec.structs.fields(cls))


def next_hash(previous: str, digest: str) -> str:
    """The hash of the chain once the step with this digest is added."""
    return sha256((previous + digest).encode()).hexdigest()


def all_steps(ledger: Ledger, run: Run) -> Iterator[ChainedStep]:
    """The steps that the run had when it was looked up."""

    def page_after(last: ChainedStep | None, limit: int) -> list[ChainedStep]:
        position = 0 if last is None else last.position
        return ledger.steps(run.key, position, min(limit, run.steps - position)) if position < run.steps else []

    return paged(page_after, lambda chained: bytes_in(chained.step))


class Checker:
    """Takes a run's steps in order, and keeps the first thing that is wrong with them."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self._position = 0
        self._hash = first_hash(run.key)
        self._unexplained: set[int] = set()  # blanked steps that no erasure has listed yet
        self._fault: str | None = None

    def add(self, chained: ChainedStep) -> None:
        """Check the next step."""
        self._position += 1
        self._fault = self._fault or self._check(chained)
        self._hash = chained.hash

    def fault(self) -> str | None:
        """What is wrong with the run, if anything. Call it after the last step."""
        if self._fault is not None:
            return self._fault
        if self._position != self.run.steps:
            return f"it has {self._position} steps, but {self.run.steps} were recorded"
        if self._hash != self.run.head:
            return "its last hash is not the one recorded"
        if self._unexplained:
            return f"step {min(self._unexplained)} was blanked, and no erasure lists it"
        return None

    def _check(self, chained: ChainedStep) -> str | None:
        position = self._position
        step = chained.step
        if chained.position != position:
            return f"step {position} was removed or moved: step {chained.position} is in its place"
        if step.kind == "erased" and step == erased(step):
            self._unexplained.add(position)
        elif digest_of(step) != chained.digest:
            return f"step {position} ({step.name or step.kind}) was changed"
        if next_hash(self._hash, chained.digest) != chained.hash:
            return f"step {position} ({step.name or step.kind}) does not follow from what is before it"
        if step.kind == "erasure":
            self._unexplained -= set(msgspec.msgpack.decode(step.value))
        return None


def erased(step: Step) -> Step:
    """What is left of a step when its tenant is erased."""
    return Step(kind="erased", at=step.at, attempt=step.attempt, opening=step.opening, number=step.number)


def shelved_attempt(ledger: Ledger, run: Run, attempt: int) -> list[Step]:
    """One attempt's steps, on a `Shelf` and checked: a replay or a comparison must not rest on a changed run."""
    shelf = Shelf()
    return [shelf.put(step) for step in checked_steps(ledger, run) if step.attempt == attempt]


def checked_steps(ledger: Ledger, run: Run) -> Iterator[Step]:
    """A run's steps. It raises at the end if the run was changed, so use none before that."""
    checker = Checker(run)
    for chained in all_steps(ledger, run):
        checker.add(chained)
        yield chained.step
    _refuse_damage(ledger, run, checker.fault())


def check(ledger: Ledger, run: Run, steps: Iterable[ChainedStep]) -> None:
    """Raise LedgerUnavailable unless these are all of the run's steps, unchanged."""
    _refuse_damage(ledger, run, _fault_among(run, steps))


def _refuse_damage(ledger: Ledger, run: Run, fault: str | None) -> None:
    if fault:
        raise LedgerUnavailable(f"The run {run.id!r} in the ledger {ledger.where} is damaged: {fault}.")


def fault_in(ledger: Ledger, run: Run) -> str | None:
    """What is wrong with a run in the ledger, if anything."""
    return _fault_among(run, all_steps(ledger, run))


def _fault_among(run: Run, steps: Iterable[ChainedStep]) -> str | None:
    checker = Checker(run)
    for chained in steps:
        checker.add(chained)
    return checker.fault()
