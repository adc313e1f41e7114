"""The lifetime policy of every Cache: it measures each refetch, and picks lifetimes for `risk` and `min_confidence`.

It only ever brings a deadline forward. All of its work is done when a value is stored, so a hit does no arithmetic.
"""

import math
import os

from useby.core.errors import ContractError
from useby.core.ext import IO, MAX_FUNCTIONS, Audit, Call, Entry, Lookup, lifetimes, open_frame, units
from useby.risk.budget import Budget
from useby.risk.learning import Refiners, StoredLearning, learn_in_entry
from useby.risk.refetch import is_derived, observation_of

_LOWEST_FLOOR = 0.5  # whatever its budget, an answer is not served once it is more likely wrong than right


def expect_change(*, half_life: units.Duration) -> None:
    """Inside a cached function: start this key's estimate from `half_life`, and not from its class.

    Args:
        half_life: The time within which the value has an even chance of changing, such as "6h".
    """
    if not (length := units.seconds(half_life, "half_life")):
        raise ContractError('A half_life of zero is a value that is never reused: use volatility = "real-time".')
    if frame := open_frame():
        frame.prior = math.log(2) / length


def _shows_changes(call: Call, entry: Entry, *, is_learned: bool) -> bool:
    """Whether making the value again tells if `entry` had gone out of date. A model's new wording does not."""
    contract = call.function.contract
    if contract.kind == "tool" or contract.compare is not None:
        return True
    if contract.kind == "model":
        return False
    # An answer with a source of its own shows only its words. Where a lifetime rests on them, new ones are a change.
    return is_learned or is_derived(entry, call.key)


class LearnedPolicy:
    """The engine's `LifetimePolicy`, which documents each method."""

    def __init__(self) -> None:
        self._aims: dict[str, float] = {}  # by answer, as of this process's last refetch of it
        self._refiners = Refiners()

    def floor(self, call: Call) -> float:
        contract = call.function.contract
        least = contract.min_confidence or 0.0
        if contract.risk and contract.kind == "answer":
            # An answer keeps its budget by asking its tools again. Its last read is twice as doubtful as its mean.
            aim = self._aims.get(contract.name) or Budget().aim(contract.risk)
            least = max(least, 1 - 2 * aim, _LOWEST_FLOOR)
        return least

    def audit(self, call: Call, entry: Entry) -> None:
        # From the system, so that the user's seeded generator is left alone and forked processes differ.
        chance = int.from_bytes(os.urandom(4)) / 2**32
        if chance < (call.function.contract.audit or 0.0):
            Audit(call, entry).start()

    async def fetched(
        self, io: IO, call: Call, previous: Lookup | None, entry: Entry, prior: float | None
    ) -> lifetimes.Lifetime:
        if call.engine.mode == "shadow" and previous is not None and previous.verdict.step == "serve":
            return lifetimes.Lifetime.of(entry)  # the old entry stays, and is observed when it ends
        return await self._learn(io, call, previous, entry, prior)

    async def renewed(self, io: IO, call: Call, previous: Lookup, entry: Entry) -> lifetimes.Lifetime:
        if previous.entry is None or is_derived(entry, call.key):
            return await self._learn(io, call, previous, entry, None)
        # A renewal asks only the inputs again, and says nothing of what the body fetched for itself.
        lifetime = lifetimes.Lifetime.of(entry)
        lifetime.key_stats = previous.entry.key_stats
        self._apply_floors(call, entry, lifetime)
        return lifetime

    async def _learn(
        self, io: IO, call: Call, previous: Lookup | None, entry: Entry, prior: float | None
    ) -> lifetimes.Lifetime:
        lifetime = lifetimes.Lifetime.of(entry)
        contract = call.function.contract
        old = None if previous is None else previous.entry
        is_learned = call.function.has_floor_or_risk or bool(prior)
        is_comparable = _shows_changes(call, old or entry, is_learned=is_learned)
        observation = None
        if previous is not None and is_comparable:
            observation = observation_of(previous, entry, call.key)
        start = prior or lifetimes.CLASS_RATES[contract.volatility]

        if not is_learned:
            assert old is not None
            learn_in_entry(call, old, entry, lifetime, observation, start)
            return lifetime

        learning = StoredLearning(io, call, entry, start)
        await learning.observe(observation, may_use_note=is_comparable and old is None)
        if not is_derived(entry, call.key):
            await learning.shorten(lifetime, self._refiners)
        has_room = contract.name in self._aims or len(self._aims) < MAX_FUNCTIONS
        if contract.risk and contract.kind == "answer" and has_room:
            self._aims[contract.name] = learning.function.budget.aim(contract.risk)
        self._apply_floors(call, entry, lifetime)
        await learning.save_key(lifetime.expires_at)
        return lifetime

    def _apply_floors(self, call: Call, entry: Entry, lifetime: lifetimes.Lifetime) -> None:
        """End the entry when its confidence will reach the floor.

        As deadlines, floors cost a hit nothing, and pass on to whatever is made from the entry.
        """
        own_decay = lifetime.decays.get(call.key)
        least = self.floor(call) if own_decay is None else call.function.contract.min_confidence
        if not least:
            return
        if own_decay is not None:  # past this, the body must run again
            lifetime.own_until = lifetimes.moment_below([own_decay], least, own_decay.since, lifetime.own_until)
            lifetime.expires_at = min(lifetime.expires_at, lifetime.own_until)
        if any(each.kind != "model" for each in entry.inputs):  # past this, a renewal may be enough
            newest = max((decay.since for decay in lifetime.decays.values()), default=entry.as_of)
            earliest = min(newest, lifetime.expires_at)
            lifetime.expires_at = lifetimes.moment_below(lifetime.decays.values(), least, earliest, lifetime.expires_at)
