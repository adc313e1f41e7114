"""What a running cached function has read so far, and the calls that it makes to describe its own value."""

import math
import threading
from datetime import datetime
from typing import TYPE_CHECKING, Any

from useby.core.codec import valid_text
from useby.core.entry import Decay, Entry, Input, Source
from useby.core.errors import ContractError
from useby.core.scope import Block, current, innermost
from useby.core.tags import CALL, MAX_TAGS, VALUE, clean_tag
from useby.core.units import epoch

if TYPE_CHECKING:
    from useby.core.call import Call

MAX_INPUTS = 10_000
MAX_SOURCES = 1_000


class Inherited:
    """What a value takes from the cached calls that its body made."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.running = 0
        self.wave = 0
        self.inputs: dict[tuple[str, str], Input] = {}
        self.as_of = math.inf
        self.expires_at = math.inf
        self.tags: dict[str, None] = {}
        self.pins: dict[str, str] = {}
        self.callees: dict[str, str] = {}
        self.decays: dict[str, Decay] = {}
        self.sources: dict[Source, None] = {}
        self.models: dict[str, None] = {}
        self.real_time = False
        self.is_stale = False
        self.seconds_saved = 0.0
        self.usd = 0.0


_making_inherited = threading.Lock()


class Frame(Block):
    __slots__ = ("call", "own", "until", "prior", "cited", "usd", "unfit", "is_rejected", "inherited")
    parent: "Frame | None"

    def __init__(self, call: "Call", own: list[str]) -> None:
        self.parent = call.parent
        self.is_open = True
        self.call = call
        self.own = own  # tags and pinned keys whose lapse means that the body must run
        self.until = math.inf
        self.prior: float | None = None  # changes per second to expect of its value, in place of its class's
        self.cited: tuple[Source, ...] = ()
        self.usd = 0.0
        self.unfit: str | None = None  # why the value may not be stored
        self.is_rejected = False  # the value itself is bad, and so are the model calls inside it
        self.inherited: Inherited | None = None  # most tools call nothing

    def spoil(self, reason: str) -> None:
        """Keep this value, and so its callers' too, out of the store."""
        self.unfit = self.unfit or reason

    def reject(self, reason: str) -> None:
        self.spoil(reason)
        self.is_rejected = True

    def tags(self) -> list[str]:
        if self.inherited is None:
            return self.own
        pins = self.inherited.pins
        return list({tag: None for tag in list(self.own) if tag not in pins} | self.inherited.tags)

    def inherit(self) -> Inherited:
        if self.inherited is None:
            with _making_inherited:
                self.inherited = self.inherited or Inherited()
        return self.inherited

    def enter(self) -> int:
        """A call starts. Calls that overlap get the same wave."""
        inherited = self.inherit()
        with inherited.lock:
            inherited.wave += inherited.running == 0
            inherited.running += 1
            return inherited.wave

    def leave(self) -> None:
        inherited = self.inherit()
        with inherited.lock:
            inherited.running -= 1

    def close(self) -> None:
        if len(self.own) > MAX_TAGS:
            self.spoil(f"it read more than {MAX_TAGS:,} tags")
        if (inherited := self.inherited) is None:
            self.is_open = False
            return
        with inherited.lock:
            self.is_open = False
        if inherited.running:
            self.spoil("a cached call inside it had not finished")
        if len(inherited.inputs) > MAX_INPUTS or len(inherited.tags) + len(self.own) > MAX_TAGS:
            self.spoil(f"it read more than {MAX_INPUTS:,} values or {MAX_TAGS:,} tags")

    def absorb(self, child: "Call", entry: Entry, *, was_made: bool, is_stale: bool) -> None:
        """Take on the deadline, tags and versions of a value that the body has read."""
        function = child.function
        inherited = self.inherit()
        arguments = self._arguments_to_ask_again(child)
        self._check_walls(child)
        with inherited.lock:
            if not self.is_open:
                return
            inherited.as_of = min(inherited.as_of, entry.as_of)
            inherited.is_stale |= is_stale
            inherited.seconds_saved += 0.0 if was_made else entry.seconds
            inherited.usd += entry.usd
            if len(inherited.inputs) > MAX_INPUTS:
                return
            inherited.tags |= dict.fromkeys(entry.tags)
            inherited.decays |= entry.decays
            inherited.callees |= entry.callees or {}
            inherited.real_time |= entry.real_time
            if len(inherited.sources) < MAX_SOURCES:
                inherited.sources |= dict.fromkeys(entry.sources)
            if entry.kind != "tool":
                inherited.models |= dict.fromkeys((entry.cache_id, *entry.models))
            pins = dict(entry.pins or {})
            if function.is_real_time:
                inherited.real_time = True
                if entry.kind != "tool" or arguments is None:
                    self.spoil(f"it read {entry.name}, which is real-time and cannot be asked again")
            else:
                inherited.expires_at = min(inherited.expires_at, entry.expires_at)
                pins[child.key] = entry.digest
            for key, pinned in pins.items():
                if inherited.pins.setdefault(key, pinned) != pinned:
                    self.spoil(f"{entry.name} gave two different values while it ran")
            if entry.kind == "model":  # part of the body: it is never asked again just to renew
                self.own += [*entry.tags, *pins]
                self.until = min(self.until, entry.expires_at)
                self.cited += entry.sources
                if entry.real_time:
                    self.spoil(f"{entry.name} read a real-time tool")
            else:
                inherited.callees[child.version.identity] = child.version.digest
            tags = [tag for tag in entry.tags if not tag.startswith((CALL, VALUE))]
            inherited.inputs.setdefault(
                (child.key, entry.digest),
                Input(
                    name=entry.name,
                    kind=entry.kind,
                    identity=child.version.identity,
                    key=child.key,
                    arguments=arguments,
                    digest=entry.digest,
                    cache_id=entry.cache_id,
                    as_of=entry.as_of,
                    tags=tags,
                    wave=child.wave,
                    on_loop=child.is_on_loop(),
                ),
            )

    def _arguments_to_ask_again(self, child: "Call") -> bytes | None:
        function = child.function
        same_scope = child.lane.whole == self.call.context.lanes[function.sharing].whole
        if not (function.can_be_asked_again and same_scope and child.engine is self.call.engine):
            return None
        return None if child.engine.registry.is_replaced(function, child.version.identity) else child.arguments

    def _check_walls(self, child: "Call") -> None:
        own, read = self.call.lane, child.lane
        if read.walls == own.walls or (read.tenant is None and read.principal is None):
            return
        same_tenant = own.tenant is not None and read.walls == self.call.context.lanes[1].walls
        if not same_tenant:
            self.spoil(f"it read {child.function.name} under a tenant or principal that is not in its own key")


def open_frame() -> Frame | None:
    """The innermost cached function that is running here."""
    return innermost(current.get().frame)


def tenant() -> Any:
    """The tenant of the scope, or None. A value that depends on one that is not in its key is not stored."""
    return _wall("tenant", left_out_by=("all",))


def principal() -> Any:
    """The principal of the scope, or None. A value that depends on one that is not in its key is not stored."""
    return _wall("principal", left_out_by=("all", "tenant"))


def _wall(name: str, left_out_by: tuple[str, ...]) -> object:
    wall = getattr(current.get(), name)
    if frame := open_frame():
        if frame.call.function.contract.shared in left_out_by or getattr(frame.call.lane, name) != wall:
            frame.spoil(f"it asked for a {name} that is not in its own key")
    return wall


def depends_on(*tags: str) -> None:
    """Inside a cached function: its value lapses when any of these tags is invalidated."""
    cleaned = [clean_tag(tag) for tag in tags]
    if frame := open_frame():
        frame.own += cleaned


def valid_until(moment: datetime | float) -> None:
    """Inside a cached function: its value, and what is made from it, ends at this moment at the latest."""
    until = epoch(moment, "valid_until")
    if frame := open_frame():
        frame.until = min(frame.until, until)


def do_not_store(reason: str = "do_not_store was called") -> None:
    """Inside a cached function: return its value, but keep neither it nor the model calls inside it."""
    if frame := open_frame():
        frame.reject(str(reason) or "do_not_store was called")


def cost(*, usd: float) -> None:
    """Inside a cached function: add to what making its value cost, for the statistics."""
    try:
        amount = float(usd)
    except (TypeError, ValueError):
        amount = math.nan
    if not 0 <= amount < math.inf:
        raise ContractError(f"cost takes an amount of zero or more, not {usd!r}.")
    if frame := open_frame():
        frame.usd += amount


def cite(
    publisher: str | None = None,
    url: str | None = None,
    *,
    fetched_at: datetime | float | None = None,
    field: str | None = None,
) -> None:
    """Inside a cached function: name a source of its value, or of one `field` of it."""
    if publisher is None and url is None:
        raise ContractError("cite needs a publisher, a url or both.")
    at = None if fetched_at is None else epoch(fetched_at, "cite")
    if (frame := open_frame()) and len(frame.cited) < MAX_SOURCES:
        publisher, url, field = (None if text is None else valid_text(str(text)) for text in (publisher, url, field))
        frame.cited += (Source(publisher, url, frame.call.started if at is None else at, field),)
