"""Looks at the change feeds: those in the contract file, and those that have left a note in the store."""

from collections.abc import Iterator

from useby.cache import Cache
from useby.cli.checkup import Finding, judged
from useby.core.errors import ContractError, StoreUnavailable
from useby.core.store import Store
from useby.feeds.config import load_feeds
from useby.feeds.health import health_of_feeds
from useby.feeds.status import BOUND_THE_SLOT, MUCH_LOG_BYTES, Status


def examine(store: Store) -> Iterator[Finding]:
    """Each feed's lag, and the state of its slot."""
    try:
        names = set(load_feeds())
    except ContractError as error:
        names = set()
        yield Finding("contract", "fail", str(error), "Correct the file.")
    with Cache(store, contract=None, ledger=None) as cache:
        try:
            feeds = health_of_feeds(cache.engine, names)
        except StoreUnavailable as error:
            yield Finding("beats", "fail", str(error), "Correct the store first.")
            return
        now = cache.engine.clock()
    for feed in feeds:
        yield judged(feed.name, feed.detail, feed.remedy, "warn" if feed.is_alive else "fail")
        if feed.status is not None:
            yield _of_slot(feed.name, feed.status, None if feed.is_watched else now - feed.status.seen_at)


def _of_slot(name: str, status: Status, unwatched_for: float | None) -> Finding:
    slot = f"the slot {status.slot} on {status.database}"
    held = f"{status.held_bytes / 2**20:,.1f} MiB of log"
    if unwatched_for is not None:
        detail = f"{slot} has had no watcher for {unwatched_for:,.0f} s. It held {held} then, and keeps all since"
        fix = f"Start the watcher, or remove the slot with `useby watch {name} postgresql://... --drop`."
        return Finding(name, "warn" if status.is_bounded else "fail", detail, fix)
    if status.held_bytes >= MUCH_LOG_BYTES:
        return Finding(
            name, "warn", f"{slot} holds {held}", "Look for a long transaction, or a watcher that is behind."
        )
    if not status.is_bounded:
        return Finding(name, "warn", f"{slot} holds {held}, and could fill the disk", BOUND_THE_SLOT)
    return Finding(name, "ok", f"{slot} holds {held}")
