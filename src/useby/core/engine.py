"""The parts that serve one store. A Cache has one engine, and `override` lends it another."""

import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Literal

from useby.core.codec import canonical
from useby.core.errors import StoreUnavailable
from useby.core.finder import MakeFinder
from useby.core.io import BLOCKING, complete
from useby.core.keeper import Keeper
from useby.core.lifetime import LifetimePolicy
from useby.core.link import Link
from useby.core.registry import Registry
from useby.core.scope import Context, innermost
from useby.core.slots import Slots
from useby.core.stats import Hook, Statistics
from useby.core.store import Store

if TYPE_CHECKING:
    from useby.core.begin import Witness

Mode = Literal["on", "shadow", "off"]
Clock = Callable[[], float]

SWEEP_SECONDS = 2.0


class Engine:
    witness: "Witness"  # set by whoever makes the engine

    def __init__(
        self,
        store: Store,
        registry: Registry,
        *,
        make_policy: Callable[[Keeper], LifetimePolicy],
        clock: Clock,
        deploy: str | None,
        mode: Mode,
        require_tenant: bool,
        hooks: Sequence[Hook],
    ) -> None:
        self.store, self.registry, self.clock = store, registry, clock
        self.deploy, self.mode, self.require_tenant, self.hooks = deploy, mode, require_tenant, tuple(hooks)
        self.serving_salt = canonical([deploy])
        # Shadow entries are kept even once they are known to be wrong, so nothing may ever serve them.
        self.salt = canonical([deploy, "shadow"]) if mode == "shadow" else self.serving_salt
        # A clock that is moved by hand says nothing about how another host's is set.
        self.has_real_clock = not hasattr(clock, "advance")
        self.keeper = Keeper()
        self.link = Link(store, self.keeper)
        self.statistics = Statistics(self.link, self.keeper, clock)
        self.policy = make_policy(self.keeper)
        self.slots = Slots()
        self.make_finder: MakeFinder | None = None
        self.walls: dict[str, int] = {}  # by function: whether it has had a tenant (1) or a principal (2)
        self.warned: set[str] = set()
        self.keeper.every(SWEEP_SECONDS, _sweeper(self.link, clock))
        # Without its slots, the next call takes the long way, which starts the keeper.
        self.keeper.after_fork(self.slots.clear)
        self.keeper.at_end(self.slots.clear)
        weakref.finalize(self, self.keeper.stop).atexit = False

    def acting_in(self, context: Context) -> "Engine":
        """This engine, or the one that overrides it there."""
        override = innermost(context.override)
        while override is not None and override.replaced is not self:
            override = innermost(override.parent)
        return self if override is None else override.engine

    def close(self) -> None:
        self.keeper.finish()


def _sweeper(link: Link, clock: Clock) -> Callable[[], None]:
    """Chores must not hold the engine, or it would never be collected."""

    def sweep() -> None:
        with suppress(StoreUnavailable):
            complete(link.ask(BLOCKING, link.store.sweep, clock()))

    return sweep
