"""Runs errands in the background pool, and counts what came of each: used, wasted, skipped or failed.

An errand is an ordinary read under a `Background`, which says whose bodies may run for it. Its errors go no further.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Literal

from msgspec import Struct

from useby.core.engine.ahead.catalogue import Catalogue
from useby.core.engine.ahead.errand import Errand
from useby.core.engine.call import Call
from useby.core.engine.engine import Engine
from useby.core.engine.read import BodyNeeded
from useby.core.model.entry import Entry
from useby.core.model.freshness import FEED_DOWN, Verdict
from useby.core.runtime.pool import Budget, Ending, Job
from useby.core.runtime.tally import Tally
from useby.core.runtime.worker import log
from useby.core.scope.background import Background

Purpose = Literal["refresh_ahead", "prefetch"]  # each is an option, and a group in the statistics

BUDGETS: dict[Purpose, Budget] = {
    "refresh_ahead": Budget("refresh_ahead", most_running=16, most_jobs=256),
    "prefetch": Budget("prefetch", most_running=8, most_jobs=64),
}
MOST_UNUSED = 10_000  # past this, the oldest is counted as wasted
# A refresh makes no entry where there is none: it may have been erased, or its function may have changed.
_NOT_FOR_A_REFRESH = frozenset({"cold", "unreadable", "rejected"})
_LOST_A_RACE = ("not_stored_by_reason:invalidated", "not_stored_by_reason:superseded")


class Order(Struct, frozen=True, kw_only=True):
    """Why and how an errand is to be run."""

    purpose: Purpose
    tally: Tally  # its function's
    horizon: float = 0.0
    needed_from: float = 0.0  # until then, a reader would have had a hit without it
    may_call_models: bool = False
    done: Callable[[bool], object]  # is told whether the errand went to the source


class _Unused(Struct, frozen=True):
    """A value that was fetched ahead, and that no reader in this process has needed yet."""

    order: Order
    began: float
    ends_at: float


class Dispatcher:
    """One engine's errands."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.unused: dict[str, _Unused] = {}

    def send(self, errand: Errand, order: Order) -> bool:
        """Hand the errand to the pool. If that takes it, `order.done` will be called."""
        work = partial(self._run, errand, order)
        job = Job(errand.label, BUDGETS[order.purpose], work, errand.loop, partial(order.done, False))
        if not (is_taken := self._engine.pool.submit(job)):
            _count(order, "skipped")
        return is_taken

    def count_read(self, key: str, entry: Entry, now: float) -> None:
        """A reader was served `entry`."""
        unused = self.unused.get(key)
        if unused is None or now < unused.order.needed_from or entry.stored_at < unused.began:
            return
        if self.unused.pop(key, None) is not None:
            _count(unused.order, "used")
            _count(unused.order, "seconds_saved", entry.seconds)

    def _write_off(self, key: str) -> None:
        if (unused := self.unused.pop(key, None)) is not None:
            _count(unused.order, "wasted")

    def write_off_replaced(self, key: str) -> None:
        """A reader has had to fetch the key for itself. An errand that is still under way counts its own loss."""
        if (unused := self.unused.get(key)) is not None and unused.ends_at != math.inf:
            self._write_off(key)

    def write_off_ended(self, now: float) -> None:
        """Count as wasted all that has ended unread."""
        for key, unused in list(self.unused.items()):
            if now >= unused.ends_at:
                self._write_off(key)

    async def _run(self, errand: Errand, order: Order) -> Ending:
        spent = Tally()
        began = self._engine.clock()
        key: str | None = None

        def may_run_body(call: Call, verdict: Verdict | None) -> bool:
            if call.parent is not None:
                return call.function.kind == "tool" or order.may_call_models
            if verdict is None or not getattr(call.function.contract, order.purpose):
                return False
            if verdict.cause == FEED_DOWN:  # nobody could be served what it fetched
                return False
            return order.purpose == "prefetch" or verdict.cause not in _NOT_FOR_A_REFRESH

        def has_lease(call: Call) -> None:
            # Now, since a reader that waits for the lease may be served before the errand has ended.
            nonlocal key
            key = call.key
            self._expect(key, _Unused(order, began, math.inf))

        background = Background(
            began=began, horizon=order.horizon, tally=spent, may_run_body=may_run_body, has_lease=has_lease
        )
        result = None
        is_kept = False
        try:
            result = await errand.run(background)
            is_kept = bool(spent.counts["stored"] or spent.counts["renewals"])
        except BodyNeeded:
            pass
        except Exception as error:
            log.debug("%s raised %s in the background.", errand.label, type(error).__name__)
        finally:
            if key is not None and not is_kept:
                self.unused.pop(key, None)
            if usd := sum(background.costs):
                order.tally.counts["usd_spent"] += spent.counts["usd_spent"]  # inner calls have counted their own
                _count(order, "usd_spent", usd)
        order.done(key is not None)
        if key is None:  # it was fresh already, or another process has seen to it
            return "skipped"
        if result is not None and is_kept:
            _count(order, "made")
            if key in self.unused:
                self.unused[key] = _Unused(order, began, result.entry.expires_at)
            return "succeeded"
        if any(spent.counts[cause] for cause in _LOST_A_RACE):
            _count(order, "made")
            _count(order, "wasted")
            return "skipped"
        _count(order, "failed")
        return "failed"

    def _expect(self, key: str, unused: _Unused) -> None:
        self._write_off(key)
        self.unused[key] = unused
        if len(self.unused) > MOST_UNUSED:
            with suppress(RuntimeError):  # another thread has changed it
                self._write_off(next(iter(self.unused)))


class Planner(ABC):
    """Decides, from the reads that it is shown, which errands to send."""

    def __init__(self, engine: Engine, catalogue: Catalogue, dispatcher: Dispatcher) -> None:
        self._engine = engine
        self._catalogue = catalogue
        self._dispatcher = dispatcher
        self.forget_all()

    @abstractmethod
    def forget_all(self) -> None:
        """Start with no memory of any read, and with new locks, as a forked process must."""


def _count(order: Order, name: str, amount: float = 1.0) -> None:
    order.tally.counts[f"{order.purpose}:{name}"] += amount
