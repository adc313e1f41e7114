"""Whether each change feed is alive, in the words that `useby doctor` and the dashboard both use."""

from collections.abc import Iterable

from msgspec import Struct

from useby.core.ext import Engine
from useby.feeds.status import Status, statuses

_MOST_FEEDS = 1_000
_MUCH_LAG = 1.0  # seconds


class Health(Struct, frozen=True, kw_only=True):
    """One feed, as the store shows it now."""

    name: str
    is_alive: bool
    detail: str
    remedy: str | None  # None if all is well
    status: Status | None  # None if it has had no watcher, as with a feed of the user's own
    is_watched: bool  # its watcher has been heard from lately


def health_of_feeds(engine: Engine, expected: Iterable[str]) -> list[Health]:
    """The feeds that are `expected`, and those that have left a note in the store. Raises StoreUnavailable."""
    watched = {name: status for _, name, status in statuses(engine).after(0, _MOST_FEEDS) if status}
    beating = {name for _, name, _ in engine.feeds.beats.after(0, _MOST_FEEDS)}
    return [_health_of(engine, name, watched.get(name)) for name in sorted({*expected, *beating, *watched})]


def _health_of(engine: Engine, name: str, status: Status | None) -> Health:
    beat = engine.feeds.beats.get(name)
    now = engine.clock()
    is_alive = engine.feeds.span_of(beat, now) is not None
    is_watched = status is not None and now - status.seen_at < 3 * engine.timings.feed_beat
    if beat is not None and is_alive:
        lag = beat.sent_at - beat.as_of
        detail = f"alive, with a lag of {lag:.3f} s at its last beat, {max(now - beat.sent_at, 0):.1f} s ago"
        remedy = "Run its watcher nearer, or give it more CPU." if lag > _MUCH_LAG else None
    elif beat is not None:
        detail = f"down: its last beat is dated {beat.as_of - now:+,.1f} s from this host's time"
        remedy = "Start its watcher. If that is running, run NTP on both hosts."
    elif status is not None and is_watched and status.lag >= engine.timings.feed_beat:
        detail = f"down, with a lag of {status.lag:,.0f} s"
        remedy = "It is cached again once its watcher has caught up. If it never does, give the watcher more CPU."
    else:
        detail = "down, so its tools are not cached"
        remedy = f"Run `useby watch {name} postgresql://...`, or your own feed, on this store."
    return Health(name=name, is_alive=is_alive, detail=detail, remedy=remedy, status=status, is_watched=is_watched)
