"""The rules that say whether a stored entry may be served. A floor on confidence adds its own, in `scope/floor.py`.

There is no I/O and no clock here: the caller brings the facts. A rule that depends only on the time belongs in
`fresh_span` as well as in `check_entry`, because the fast path serves by that span alone.
"""

import math
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from useby.core.contract.options import Contract
from useby.core.contract.tags import OwnTag
from useby.core.model.entry import Decay, Entry
from useby.core.model.lifetimes import MAX_JITTER, doubt

# A clock may be set back by this much before the entries that it dated are distrusted.
CLOCK_SLACK = 1.0


class Verdict(Struct, frozen=True, gc=False):
    """What to do with a call, and why.

    "serve" returns the entry. "confirm" asks its inputs again and stores nothing. "renew" asks them again, and
    stores the entry with their new deadlines. "run" runs the body.
    """

    step: Literal["serve", "confirm", "renew", "run"]
    cause: str = ""  # one of a few words, for the statistics
    detail: str = ""
    remedy: str = ""  # how to get the hit, where a safety rule caused the miss. It is logged once

    def __str__(self) -> str:
        return f"{self.cause}: {self.detail}" if self.detail else self.cause


class Lookup(Struct, frozen=True, gc=False):
    """What a store held under one key, and the verdict on it as of `now`."""

    verdict: Verdict
    now: float
    entry: Entry | None = None
    stamp: int = 0  # the store's number for the entry, or zero if there is none
    lapsed: Sequence[str] = ()
    change_count: int | None = None  # the store's change counter from before the read, if it has one
    feeds_until: float = math.inf  # until when the entry's feeds are known to be alive


SERVE = Verdict("serve")
COLD = Verdict("run", "cold", "no entry for these arguments, scope and versions")
DAMAGED = Verdict(
    "run", "unreadable", "the stored entry is damaged or under another encryption key, or its classes have changed"
)
_CONFIRM = Verdict("confirm", "real-time input", "it read a real-time tool, which is asked on every read")
_EXPIRED = Verdict("run", "expired", "its lifetime has ended")
HELD_OFF = Verdict(
    "run",
    "hold-off",
    "its entry was read just after a write that might not have been committed, and so was kept only briefly",
)
TOO_OLD = Verdict("run", "too old", "its entry is older than the caller takes")
FEED_DOWN = "feed down"
_FUTURE = Verdict("run", "expired", "it is dated in the future, so its age is unknown")
_INPUT_EXPIRED = Verdict("renew", "input expired", "the lifetime of something that it read has ended")
_CALLEE_CHANGED = Verdict("renew", "input changed", "a cached function that it called has changed, or is not defined")


def fresh_span(entry: Entry) -> tuple[float, float]:
    """From when, and until just before when, the time alone lets the entry be served."""
    return entry.stored_at - CLOCK_SLACK, entry.expires_at


def check_entry(entry: Entry, lapsed: Sequence[str], callees_changed: bool, now: float) -> Verdict:
    """The verdict on a stored entry.

    `lapsed` is the store's list of its tags that were invalidated, and of its inputs' keys that hold other bytes.
    The rules that force the body to run come first, since no renewal could clear them.
    """
    for mark in lapsed:
        if mark.startswith(OwnTag.VALUE):
            return Verdict("run", "rejected", f"{mark.removeprefix(OwnTag.VALUE)} was rejected")
        if mark in entry.direct_tags:
            return Verdict("run", "invalidated", _describe_lapse(entry, mark))
    since, until = fresh_span(entry)
    if now >= entry.own_until:
        return HELD_OFF if entry.is_held_off else _EXPIRED
    if now < since:
        return _FUTURE
    if lapsed:
        return Verdict("renew", "input invalidated", _describe_lapse(entry, lapsed[0]))
    if callees_changed:
        return _CALLEE_CHANGED
    if now >= until:
        return _INPUT_EXPIRED
    return _CONFIRM if entry.real_time else SERVE


def within_max_age(verdict: Verdict, entry: Entry, max_age: float, now: float) -> Verdict:
    """The verdict for a caller that takes nothing older than `max_age`. The entry may still serve others."""
    if verdict.step != "run" and now - entry.as_of > max_age:
        return TOO_OLD
    return verdict


def with_feed_down(verdict: Verdict, name: str) -> Verdict:
    """The same step, for the reason that a change feed is down."""
    return Verdict(
        verdict.step,
        FEED_DOWN,
        f"the feed {name!r} is not running, or has not caught up",
        f"Run `useby watch {name} ...` or beat cache.feed({name!r}) on this store. `useby doctor` shows its state.",
    )


def may_serve_stale(entry: Entry, contract: Contract, lapsed: Sequence[str], callees_changed: bool, now: float) -> bool:
    """Whether `stale-ok` may fall back on the entry when its source fails.

    Age is all that it forgives. An entry that is known to be wrong, that must be checked on every read, or that was
    read while a write might still be rolled back, stays out.
    """
    if lapsed or callees_changed or entry.real_time or entry.is_held_off:
        return False
    since, _ = fresh_span(entry)
    return since <= now <= stale_until(entry, contract)


def stale_until(entry: Entry, contract: Contract) -> float:
    """Until when `stale-ok` may fall back on the entry: for `max_stale`, or else for one more lifetime."""
    if contract.max_stale is not None:
        return entry.expires_at + contract.max_stale
    # An answer's inputs may live less long than its contract allows, and then theirs is the lifetime that counts.
    lifetime_before_jitter = max(entry.expires_at - entry.as_of, 0.0) / (1 - MAX_JITTER)
    return entry.expires_at + min(contract.lifetime, lifetime_before_jitter)


def survival(decay: Decay, now: float) -> float:
    """The chance that one fetched value is still right.

    Changes come at random at some rate. With no `spread` that rate is known, and survival is exponential. Otherwise
    it is drawn from a gamma distribution, which gives the Lomax curve.
    """
    return decay.chance * math.exp(-doubt(decay, now))


def confidence(entry: Entry, now: float) -> float:
    """The chance that nothing behind the entry has changed."""
    return math.prod(survival(decay, now) for decay in entry.decays.values())


def _describe_lapse(entry: Entry, mark: str) -> str:
    if entry.input_digests and mark in entry.input_digests:
        return "a value that it read has been replaced or evicted"
    if mark == OwnTag.ANY_TOOL:
        return "an agent ran a tool that is not in the contract, which may have changed anything"
    if mark.startswith(OwnTag.FEED):
        return f"the feed {mark.removeprefix(OwnTag.FEED)!r} was interrupted or reset"
    if mark.startswith(OwnTag.FEED_CHANGE):
        return f"the feed {mark.removeprefix(OwnTag.FEED_CHANGE)!r} reported a change, and it names no tags in `reads`"
    if mark.startswith(OwnTag.RECALL):
        return "its source has begun to change far more often than its lifetime assumed"
    if mark.startswith(OwnTag.CALL):
        return "the call was invalidated" if mark in entry.direct_tags else "a call that it made was invalidated"
    return f"the tag {mark!r} was invalidated"
