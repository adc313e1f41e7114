"""`refresh_ahead`: fetches or renews an entry that is being read, late in its life and after an invalidation.

Each refresh is paid for by a hit since the last one, so an idle key dies. No entry is ever served for longer because of
it. Every process that reads a key watches it, and the key's lease lets only one of them fetch.
"""

from collections import OrderedDict
from contextlib import suppress
from copy import deepcopy
from threading import Lock

from useby.core.base.io import BLOCKING, complete
from useby.core.contract.tags import OwnTag
from useby.core.engine.ahead.dispatch import Order, Planner
from useby.core.engine.ahead.errand import DirectErrand, Errand, RelayedErrand, relay_of
from useby.core.engine.call import Call
from useby.core.errors import StoreUnavailable
from useby.core.model.entry import Entry
from useby.core.model.freshness import Lookup
from useby.core.scope.background import has_fixed_end

MOST_WATCHED = 10_000  # past this, the key that was read longest ago is dropped
_LOOKS_AT_A_TIME = 100  # so that the store is not pressed, however many keys are watched
_LATE_SHARE = 0.15  # of an entry's life
_FIRST_RETRY = 0.5  # seconds. It doubles with each further try


class _Watch:
    """A key that has been read lately, with its entry as last seen."""

    def __init__(self, call: Call, errand: Errand) -> None:
        self.key = call.key
        self.errand = errand
        self.errand_stamp = 0  # of the entry that the errand was last found fit for
        self.tally = call.tally
        self.is_answer = call.function.kind == "answer"
        self.lifetime = call.function.contract.lifetime
        self.stamp = 0
        self.tags: list[str] = []
        self.ends_at = 0.0
        self.lead = 0.0  # how long before its end it is refreshed
        self.wanted_until = 0.0  # it is idle after this, unless it is read again
        self.unread_entries = 0  # that have come since the last hit
        self.refreshed_for = 0.0  # the end that the last early refresh was to put off
        self.is_refreshing = False
        self.tries = 0
        self.retry_at = 0.0
        self.change_count: int | None = None  # the store's, at the last look

    def saw(self, entry: Entry, stamp: int) -> None:
        """This entry is the key's."""
        if stamp == self.stamp and entry.expires_at == self.ends_at:
            return
        if stamp != self.stamp:
            self.tries = 0
            self.retry_at = 0.0
        self.stamp = stamp
        self.tags = entry.tags
        self.ends_at = entry.expires_at
        life = entry.expires_at - entry.stored_at
        self.lead = max(_LATE_SHARE * life, min(1.25 * entry.seconds, life / 2))
        # The last early refresh may have gained nothing, as under `valid_until`.
        has_not_moved = not self.tries and self.ends_at == self.refreshed_for
        if has_not_moved or (has_fixed_end(entry) and entry.expires_at == entry.own_until):
            self.lead = 0.0

    def refresh_ended(self, has_asked_source: bool) -> None:
        """The next look, or the next hit, finds the new entry."""
        self.change_count = None
        self.is_refreshing = False

    @property
    def due_at(self) -> float:
        """When it is late in its life."""
        return self.ends_at - self.lead


class Refresher(Planner):
    """One engine's watched keys."""

    def forget_all(self) -> None:
        """Watch nothing, as after a fork."""
        self._lock = Lock()
        self._watches: OrderedDict[str, _Watch] = OrderedDict()
        self._to_look_at: list[_Watch] = []

    def count_hit(self, call: Call, lookup: Lookup, entry: Entry) -> float:
        """A reader was served `entry`. Returns when the next hit must be counted, at the latest."""
        if (errand := self._errand_for(call, entry, lookup.stamp)) is None:
            return entry.expires_at
        now = lookup.now
        with self._lock:
            watch = self._watches.get(call.key) or _Watch(call, errand)
            self._watches[call.key] = watch
            self._watches.move_to_end(call.key)
            if len(self._watches) > MOST_WATCHED:
                self._watches.popitem(last=False)
            watch.errand = errand
            watch.errand_stamp = lookup.stamp
            watch.saw(entry, lookup.stamp)
            life = watch.lifetime if entry.is_held_off else entry.expires_at - entry.stored_at
            watch.wanted_until = now + life / 2
            watch.unread_entries = 0
        if now < watch.due_at:
            return min(watch.due_at, now + life / 8)
        try:
            self._refresh(watch, now, is_early=True)
        except BaseException:  # an interrupt. If the refresh was never sent, nothing would say that it has ended
            watch.is_refreshing = False
            raise
        return now + watch.lead / 8

    def tend(self, now: float) -> None:
        """Refresh what has come due or been invalidated, and forget what has ended unwanted."""
        with self._lock:
            watches = list(self._watches.values())
        wanted = []
        for watch in watches:
            if now < watch.wanted_until:
                wanted.append(watch)
            elif now >= watch.ends_at:
                self._forget(watch)
        # A round that is too long for one turn goes on at the next.
        round_ = self._to_look_at or wanted
        self._to_look_at = round_[_LOOKS_AT_A_TIME:]
        with suppress(StoreUnavailable):
            for watch in round_[:_LOOKS_AT_A_TIME]:
                if now < watch.wanted_until and not watch.is_refreshing:
                    self._look(watch, now)
        for watch in wanted:
            if watch.due_at <= now < watch.wanted_until:
                self._refresh(watch, now, is_early=now < watch.ends_at)

    def _errand_for(self, call: Call, entry: Entry, stamp: int) -> Errand | None:
        # A tool's body may ask a model too, and only an answer's `refresh_ahead` agrees to pay for that.
        if entry.kind != "answer" and entry.models:
            return None
        if (relay := relay_of(call)) is not None:
            return RelayedErrand(relay, call.function.name, call.context, deepcopy(relay.arguments))
        watch = self._watches.get(call.key)
        if watch is not None and watch.errand_stamp == stamp:
            loop = watch.errand.loop
            if loop is None or loop.is_running:
                return watch.errand
        if not self._catalogue.can_call(call.function, entry):
            return None
        return DirectErrand(call.function, call.context, call.arguments_as_given)

    def _look(self, watch: _Watch, now: float) -> None:
        """Ask the store whether the entry has been invalidated or replaced."""
        engine = self._engine
        change_counter = engine.store.signal
        change_count = None if change_counter is None else change_counter[0]
        if change_count is not None and change_count == watch.change_count:
            return
        found = complete(engine.client.call(BLOCKING, engine.store.get_again, watch.key, watch.stamp))
        if found is None or any(mark.startswith(OwnTag.VALUE) for mark in found.lapsed):
            self._forget(watch)
        elif found.stamp != watch.stamp:
            self._replaced(watch, Entry.unpack(watch.key, found.blob, engine.client.keyring), found.stamp)
        elif not found.lapsed:
            watch.change_count = change_count
        elif not engine.client.is_holding(watch.tags):  # nothing can be stored until the write has ended
            self._refresh(watch, now, is_early=False)

    def _replaced(self, watch: _Watch, entry: Entry | None, stamp: int) -> None:
        """The new entry has to earn its own refresh. The first one is excused if a hold-off cuts it short."""
        if entry is None:
            self._forget(watch)
            return
        with self._lock:
            watch.saw(entry, stamp)
            watch.unread_entries += 1
            if not entry.is_held_off or watch.unread_entries > 1:
                watch.wanted_until = min(watch.wanted_until, entry.stored_at)

    def _refresh(self, watch: _Watch, now: float, *, is_early: bool) -> None:
        with self._lock:
            if watch.is_refreshing or now < watch.retry_at:
                return
            watch.is_refreshing = True
            watch.retry_at = now + _FIRST_RETRY * 2 ** min(watch.tries, 32)
            watch.tries += 1
            if is_early:
                watch.refreshed_for = watch.ends_at
        order = Order(
            purpose="refresh_ahead",
            tally=watch.tally,
            # A little past its end, so that inputs which end together are fetched together.
            horizon=watch.ends_at + watch.lead if is_early else 0.0,
            needed_from=watch.ends_at if is_early else 0.0,
            may_call_models=watch.is_answer,
            done=watch.refresh_ended,
        )
        if not self._dispatcher.send(watch.errand, order):
            watch.is_refreshing = False

    def _forget(self, watch: _Watch) -> None:
        with self._lock:
            watch.wanted_until = 0.0
            if self._watches.get(watch.key) is watch:
                del self._watches[watch.key]
