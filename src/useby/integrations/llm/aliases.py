"""Notices when a model's name has come to mean another model, and ends the old one's entries."""

from useby.core.codec import canonical, digest
from useby.core.engine import Engine
from useby.core.io import IO
from useby.core.scope import NO_TENANT
from useby.core.units import DAY

SPACE = NO_TENANT + "aliases"
_KEPT_BEYOND_ENTRIES = 90 * DAY
_MOST_ATTEMPTS = 4


def model_tag(server: str, asked_for: str, answered_by: str) -> str:
    return f"@model:{digest(canonical([server, asked_for]))}:{digest(canonical(answered_by))}"


async def note_model(io: IO, engine: Engine, tag: str, lifetime: float) -> bool:
    """Whether this model is now on record for its alias. Raises StoreUnavailable."""
    link, store = engine.link, engine.store
    alias, now = tag.rpartition(":")[0], engine.clock()
    for _ in range(_MOST_ATTEMPTS):
        known = await link.ask(io, store.note, SPACE, alias) or b""
        if known and known != tag.encode():
            await link.invalidate(io, [known.decode(errors="replace")])
        # Written even if it is the same, so that it is evicted after the entries that it guards.
        keep_until = now + lifetime + _KEPT_BEYOND_ENTRIES
        if await link.ask(io, store.set_note, SPACE, alias, tag.encode(), now, keep_until, known):
            return True
    return False
