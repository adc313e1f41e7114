"""A process's way to its store: the circuit breaker, and the leases and holds that it keeps alive.

While the store fails, or is owed an invalidation, nothing is read from it. Only the background worker tries it then,
and it delivers all that is owed before callers are let back.
"""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar, TypeVarTuple

from useby.core.base.encryption import Keyring
from useby.core.base.interrupts import is_interrupt, pass_on_interrupt
from useby.core.base.io import BLOCKING, IO, complete
from useby.core.errors import StoreUnavailable
from useby.core.runtime.debts import Debts, Tags
from useby.core.runtime.worker import BackgroundWorker, log
from useby.core.scope.frame import Frame
from useby.core.scope.loose_writes import Keeper
from useby.core.store import Fault, Store

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

_PROBE_KEY = "0" * 32
# They are sent before the cache is used again. Past this, an entry lives out its lifetime.
_MOST_UNREPORTED = 1_000
# A lease outlasts this many renewals, so a few may be late.
_RENEWALS_PER_LEASE = 5
_PAUSE_AT_EXIT = 0.05


class Lease:
    """The right to fill one key."""

    __slots__ = ("key", "ticket", "worker", "frame", "idle_since", "was_uncacheable", "has_ended")

    def __init__(self, key: str, ticket: int, worker: object) -> None:
        self.key = key
        self.ticket = ticket  # zero until the store's answer has been heard
        self.worker = worker  # the thread or task that holds it
        self.frame: Frame | None = None
        self.idle_since: float | None = None  # a stream whose reader is not asking for more
        self.was_uncacheable = False
        self.has_ended = False


class Hold:
    """Tags that are pending because something is writing."""

    def __init__(self, tags: Sequence[str], keeper: Keeper) -> None:
        self.owner = os.urandom(16).hex()
        self.keeper = keeper
        self.is_ending = False
        self.tags = tags


class StoreClient:
    """Every use of the store goes through here, so that one failure is seen by all callers."""

    def __init__(self, store: Store, worker: BackgroundWorker, clock: Callable[[], float]) -> None:
        self.store = store
        self.clock = clock
        self.keyring = Keyring.from_environment()
        self.is_up = True  # False while the store fails, or an invalidation is owed to it
        self.leases: dict[str, Lease] = {}
        self.has_logged = False
        self._worker = worker
        self._timings = worker.timings
        self._lock = threading.Lock()
        self._holds: set[Hold] = set()
        self._hold_offs: deque[tuple[float, Sequence[str]]] = deque(maxlen=10_000)  # each one's end, and its tags
        self._abandoned: deque[Lease] = deque(maxlen=10_000)
        self._debts = Debts(store)
        self._has_looked_for_debts = False
        self._waits_at_exit = False
        self._ended_holds: deque[str] = deque(maxlen=1_000)  # their owners. One that is forgotten here still lapses
        self._unreported: dict[str, str] = {}  # by key, the digest of what a fetch saw while the store was down
        self._setbacks = 0  # a recovery counts only if this did not change meanwhile
        self._fault: Fault = "down"  # the kind of the latest failure
        self._takes_writes = True  # as far as is known. It is true again some time before `is_up` is
        worker.every(0, self._tend)
        worker.every(self._timings.lease / _RENEWALS_PER_LEASE, self._renew)
        worker.at_end(store.close)
        worker.at_end(self._finish)
        worker.after_fork(self._forked)

    # Calls

    async def call(self, io: IO, method: Callable[[*Ts], T], *args: *Ts) -> T:
        """Run a method of the store. While it is down, raise `StoreUnavailable` at once."""
        if not self._has_looked_for_debts:
            await self._pay_earlier_debts(io)
        if not self.is_up:
            raise StoreUnavailable(f"The store {self.store} is unavailable.")
        try:
            return await io.perform(self.store, method, *args) if io.is_async else method(*args)
        except Exception as error:
            pass_on_interrupt(error)
            raise self.failed(error) from error

    async def call_even_if_down(self, io: IO, method: Callable[[*Ts], T], *args: *Ts) -> T:
        """Run a method of the store, even if it was down a moment ago."""
        try:
            return await io.perform(self.store, method, *args)
        except Exception as error:
            pass_on_interrupt(error)
            raise self.failed(error) from error

    def failed(self, error: BaseException) -> StoreUnavailable:
        """Take the store to be down. Returns the error to raise."""
        self._fault = self.store.diagnose(error)
        self._takes_writes = False
        self._mark_down()
        with self._lock:
            is_news = not self.has_logged
            self.has_logged = True
        if is_news:
            log.warning("The store %s failed (%s). Calls go to their sources until it is back.", self.store, error)
        return StoreUnavailable(f"The store {self.store} is unavailable: {error}")

    def _mark_down(self) -> None:
        with self._lock:
            self.is_up = False
            self._setbacks += 1
        self._worker.start()

    # Invalidations and holds

    async def invalidate(
        self, io: IO, tags: Sequence[str], owner: str | None = None, *, hold_off: bool = False
    ) -> None:
        """Invalidate `tags`, and end the hold of `owner`. If this raises, the invalidation is owed.

        `hold_off` is for a write that may not have been committed yet.
        """
        try:
            # First, so that every fill which the invalidation lets in finds it.
            if hold_off and self._timings.hold_off:
                now = self.clock()
                until = now + self._timings.hold_off
                self._hold_offs.append((until, tags))
                await self.call_even_if_down(io, self.store.hold_off, tags, now, until)
            await self.call_even_if_down(io, self.store.invalidate, tags, owner)
        except BaseException as error:
            self._owe(tags, owner)
            if isinstance(error, StoreUnavailable):
                self._save_debts()
            raise

    async def bump(self, io: IO) -> None:
        """End every entry. If this raises, the bump is owed."""
        try:
            await self.call_even_if_down(io, self.store.bump)
        except BaseException as error:
            self._owe(None, None)
            if isinstance(error, StoreUnavailable):
                self._save_debts()
            raise

    async def hold(self, io: IO, tags: Sequence[str], keeper: Keeper) -> Hold:
        """Keep `tags` pending until `release`. If the store is down, the hold is placed as soon as it is back.

        Raises `StoreUnavailable` only if this user may not write the store, so that no invalidation could follow.
        """
        hold = Hold(tags, keeper)
        self._holds.add(hold)
        self._worker.start()
        # A hold that is not placed sets a recovery back, so steady writes would keep the cache off for good.
        is_recovering = self._takes_writes and not self.is_up
        # A refusal is quick, and nobody should be refused on the word of an earlier one.
        call = self.call_even_if_down if is_recovering or self._fault == "forbidden" else self.call
        try:
            await call(io, self.store.hold, hold.owner, tags, self._timings.hold)
        except StoreUnavailable as error:
            if self._fault == "forbidden":
                self._holds.discard(hold)
                raise StoreUnavailable(
                    f"The write was not run: this user may not write the store {self.store}, so its other users "
                    f"would go on serving the old values ({error.__cause__ or error}). Give this user the right to "
                    "write it, or name another store with USEBY_URL if nobody else reads this one."
                ) from error
            # The store knows of no hold that could lapse, should this process be killed while it writes.
            self._owe(tags, None)
            self._save_debts()
        except BaseException:
            self.release_later(hold)
            raise
        return hold

    async def release(self, io: IO, hold: Hold) -> None:
        """End a hold, and start the hold-off on its tags. If the store is down, that is owed."""
        hold.is_ending = True
        with suppress(StoreUnavailable):
            await self.invalidate(io, hold.tags, hold.owner, hold_off=True)
        self._holds.discard(hold)  # last, so that a release which is interrupted can be finished

    def is_holding(self, tags: Sequence[str]) -> bool:
        """Whether this process is keeping any of `tags` pending."""
        return any(not set(hold.tags).isdisjoint(tags) for hold in list(self._holds))

    def release_later(self, hold: Hold) -> None:
        """`release`, without waiting."""
        hold.is_ending = True
        self._owe(hold.tags, hold.owner)
        self._holds.discard(hold)

    def _release_orphaned_holds(self) -> None:
        for hold in list(self._holds):
            if hold.keeper.was_abandoned():
                complete(self.release(BLOCKING, hold))

    # Leases

    def forget(self, lease: Lease) -> None:
        """Stop renewing a lease that has ended."""
        if self.leases.get(lease.key) is lease:
            self.leases.pop(lease.key, None)
        lease.frame = None
        lease.has_ended = True

    async def give_up(self, io: IO, lease: Lease | None) -> None:
        """End a lease that has nothing to store."""
        if lease is None:
            return
        try:
            await self.call(io, self.store.settle, lease.key, lease.ticket, None, None)
            self.forget(lease)
        except BaseException as error:
            self.abandon(lease)
            if not isinstance(error, StoreUnavailable):
                raise

    def abandon(self, lease: Lease) -> None:
        """Give a lease up without waiting."""
        self._abandoned.append(lease)
        self.forget(lease)

    def abandon_if_held(self, lease: Lease, error: BaseException) -> None:
        """The call that asked for the lease has ended in `error`, which may have come at any point."""
        if not lease.has_ended and (lease.ticket or is_interrupt(error)):
            self.abandon(lease)

    def _release_abandoned(self) -> None:
        while self._abandoned and self.is_up:
            lease = self._abandoned.popleft()
            try:
                self._release(lease)
            except Exception:
                self._abandoned.append(lease)  # for when the store is back
                raise

    def _release(self, lease: Lease) -> None:
        if not lease.ticket:
            if lease.key in self.leases:
                return
            # Its claim may have been granted. At worst, taking over costs another process one stored value.
            lease.ticket = self.store.claim(lease.key, (), 0, True, self._timings.lease).ticket
        self.store.settle(lease.key, lease.ticket, None, None)

    # What fetches saw without a lease

    async def report(self, io: IO, key: str, digest: str) -> None:
        """A fetch that held no lease saw these bytes: end an entry that holds others."""
        try:
            await self.call(io, self.store.report, {key: digest})
        except StoreUnavailable:
            self.report_later(key, digest)

    def report_later(self, key: str, digest: str) -> None:
        """`report`, without waiting."""
        with self._lock:
            self._unreported.pop(key, None)
            self._unreported[key] = digest
            if len(self._unreported) > _MOST_UNREPORTED:
                del self._unreported[next(iter(self._unreported))]

    def _send_reports(self) -> None:
        if not (reports := self._unreported.copy()):
            return
        self.store.report(reports)
        with self._lock:
            for key, digest in reports.items():
                if self._unreported.get(key) == digest:
                    del self._unreported[key]

    # Debts

    def _owe(self, tags: Sequence[str] | None, owner: str | None) -> None:
        self._debts.add(tags)
        if owner is not None:
            self._ended_holds.append(owner)
        self._waits_at_exit = True
        self._mark_down()

    def _save_debts(self) -> None:
        if self._fault != "absent":  # a store that does not exist holds nothing stale
            self._debts.save()

    async def _pay_earlier_debts(self, io: IO) -> None:
        """Before this process reads anything: another may have ended with an invalidation still owed."""
        has_debts = self._debts.are_on_disk()
        if has_debts:
            self._mark_down()
        self._has_looked_for_debts = True
        if has_debts:
            await io.block(self._tend)

    def _pay_debts(self) -> None:
        self._debts.pay(self._deliver)
        with suppress(IndexError):
            while True:
                self.store.invalidate((), self._ended_holds.popleft())

    def _deliver(self, tags: Tags) -> None:
        if tags is None:
            self.store.bump()
            return
        if self._timings.hold_off:
            now = self.clock()
            self.store.hold_off(sorted(tags), now, now + self._timings.hold_off)
        self.store.invalidate(sorted(tags))

    # The background worker's tasks

    def _tend(self) -> None:
        try:
            self._forget_ended_hold_offs()
            self._release_orphaned_holds()
            if self.store.check():
                self._restore_writes()
            if not self.is_up:
                self._recover()
            elif self._debts.are_on_disk():
                self._pay_debts()
            self._send_reports()
            self._release_abandoned()
        except Exception as error:
            self.failed(error)
            self._save_debts()

    def _forget_ended_hold_offs(self) -> None:
        with suppress(IndexError):
            while self._hold_offs[0][0] <= self.clock():
                self._hold_offs.popleft()

    def _restore_writes(self) -> None:
        """The store has lost its history, and with it this process's holds and hold-offs."""
        for _, tags in list(self._hold_offs):
            self._debts.add(tags)
        self._pay_debts()
        self._renew_holds()

    def _recover(self) -> None:
        self._pay_debts()
        self._renew_holds()
        # To read is not enough: a full or read-only store would pass.
        probe = self.store.claim(_PROBE_KEY, (), 0, True, self._timings.lease)
        self.store.settle(_PROBE_KEY, probe.ticket, None, None)
        self._takes_writes = True
        # Callers now place their own holds. What they left undone until this moment is caught up with.
        setbacks = self._setbacks
        self._pay_debts()
        self._renew_holds()
        self._send_reports()
        with self._lock:
            if self._setbacks == setbacks:
                self.is_up = True
                self._fault = "down"

    def _renew(self) -> None:
        if not self.is_up:
            return
        longest_idle = self._timings.lease / _RENEWALS_PER_LEASE
        try:
            self._renew_holds()
            for lease in list(self.leases.values()):
                if lease.idle_since is None or time.monotonic() - lease.idle_since < longest_idle:
                    self.store.extend(lease.key, lease.ticket, self._timings.lease)
        except Exception as error:
            self.failed(error)

    def _renew_holds(self) -> None:
        for hold in list(self._holds):
            if hold.is_ending or self.store.extend_hold(hold.owner, self._timings.hold):
                continue
            if self._is_wanted(hold):
                self.store.hold(hold.owner, hold.tags, self._timings.hold)
                if not self._is_wanted(hold):  # it ended meanwhile
                    complete(self.release(BLOCKING, hold))

    def _is_wanted(self, hold: Hold) -> bool:
        return hold in self._holds and not hold.is_ending

    def _finish(self) -> None:
        """At `close` and at exit: wait a while for the store to take what is owed."""
        with suppress(Exception):
            self._release_orphaned_holds()
            self._release_abandoned()
            self._send_reports()
        self._has_looked_for_debts = False
        give_up_at = time.monotonic() + self._timings.exit_wait
        while self._debts.owes:
            try:
                self.store.check()
                self._pay_debts()
            except Exception as error:
                self._fault = self.store.diagnose(error)
                self._save_debts()
                if self._fault != "down" or not self._waits_at_exit or time.monotonic() >= give_up_at:
                    self._leave_debts(error)
                    return
                time.sleep(_PAUSE_AT_EXIT)

    def _leave_debts(self, error: Exception) -> None:
        if self._waits_at_exit and self._fault != "absent":
            if self._debts.are_saved:
                remedy = "It is kept on disk, and this user's next process on this host will deliver it."
            else:
                remedy = "It could not be kept on disk either. Run `useby bump`."
            log.error("An invalidation never reached the store %s (%s). %s", self.store, error, remedy)
        self._waits_at_exit = False

    def _forked(self) -> None:
        """What the parent holds stays the parent's to renew and to end."""
        self._lock = threading.Lock()
        self.leases = {}
        self._holds = set()
        self._abandoned.clear()
        self._has_looked_for_debts = False
        self._waits_at_exit = False
