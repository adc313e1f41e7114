"""The change model. It has no I/O and no clock, so the engine and the simulator run the same code.

A key changes at an unknown pace. Each look at its source says only whether it has changed since the last one.
"""

import math
from collections.abc import Callable

from msgspec import Struct, field

HISTORY = 48  # looks that a key keeps for `useby train`

_SHAPE = 0.5  # what a key's starting pace is worth, in changes
_KEY_MEMORY = 12.0  # in changes
_POOL_MEMORY = 60.0
_RECENT = 0.7  # what each look leaves of the recent ones' weight
_SURPRISE = 3.5  # the log-likelihood ratio at which the recent looks replace all earlier ones
_WAITS = 12
_EULER = 0.5772156649
_SPELLS = 12  # steps of a quiet spell, each twice as long as the last
_MARGIN = 0.75  # of the budget: the rest absorbs chance
_WORST_READ = 0.6  # the most changes that a key is expected to have within one lifetime

# The factor on a key's pace, given its habit, its pace and the time.
Refiner = Callable[["Habit", float, float], float]


class Look(Struct, frozen=True, gc=False):
    """One comparison of a served value with its source."""

    since: float  # when the value was last known to be right
    at: float
    changed: bool
    served_from: float
    served_until: float
    wait: float | None  # from the value's expiry to the next read
    as_of: float  # what the ages of its hits counted from


class Finding(Struct, frozen=True, gc=False):
    """What a look says of the hits before it. Hits are not counted by key: these follow from the key's waits."""

    hits: float
    ages: float  # their sum
    stale: float
    fewest: float  # stale, if there was only one change
    most: float  # ... and if there were as many as the looks allow


class Pace(Struct, array_like=True, gc=False):
    """A gamma estimate of a rate, which forgets."""

    changes: float = 0.0
    exposure: float = 0.0
    trust: float = 1.0  # in the starting rate
    recent_changes: float = 0.0
    recent_exposure: float = 0.0

    def rate(self, start: float) -> float:
        shape = _SHAPE * self.trust
        return (shape + self.changes) / (shape / start + self.exposure)

    def add(self, changes: float, exposure: float, rate: float, memory: float) -> None:
        keep = math.exp(-min(max(changes, rate * exposure), 3.0) / memory)
        self.changes, self.exposure = self.changes * keep + changes, self.exposure * keep + exposure
        self.trust = max(self.trust * (keep * 0.7 if changes else keep), 1e-6)
        seen = self.recent_changes = self.recent_changes * _RECENT + changes
        self.recent_exposure = self.recent_exposure * _RECENT + exposure
        expected = rate * self.recent_exposure
        if seen > max(1.5, expected) and seen * math.log(seen / expected) - seen + expected > _SURPRISE:
            self.changes, self.exposure, self.trust = seen, self.recent_exposure, 1e-6


class Habit(Struct, array_like=True):
    """What is known of one key."""

    quiet_since: float  # about when it last changed, or else its first look
    pace: Pace = field(default_factory=Pace)
    changes: int = 0
    log_wait: float = 0.0
    waits: int = 0
    # What was expected when its present lifetime was picked.
    plain_rate: float = 0.0
    rate: float = 0.0
    spell: int = 0
    history: list[tuple[float, float, bool]] = []  # since, at, changed

    def read_rate(self) -> float | None:
        """Reads a second, by every process: the busier a key, the sooner after it expires it is read."""
        return math.exp(-self.log_wait - _EULER * (1 - 1 / self.waits)) if self.waits else None

    def spread(self) -> float:
        return 1 / (1 + self.pace.changes)

    def observe(self, look: Look, start: float) -> tuple[Finding, float]:
        """Learn from a look. Also returns the number of changes that it stands for."""
        gap, rate = look.at - look.since, self.pace.rate(start)
        served = max(look.served_until - look.served_from, 0.0)
        if look.wait is not None:
            self.waits = min(self.waits + 1, _WAITS)
            self.log_wait += (math.log(max(look.wait, served / 1e4, 1e-6)) - self.log_wait) / self.waits
        reads = self.read_rate() or 1 / gap
        hits = reads * served
        ages = hits * max(look.served_from + served / 2 - look.as_of, 0.0)
        # A look shows one change where there may have been several.
        changes = _changes_given_one(rate * gap) if look.changed else 0.0
        self.pace.add(changes, gap, rate, _KEY_MEMORY)
        if not look.changed:
            return Finding(hits, ages, 0.0, 0.0, 0.0), 0.0
        self.changes += 1
        self.quiet_since = look.at - gap / (1 + changes)
        span = max(look.served_until - look.since, 0.0)
        likely = self.pace.rate(start) * gap
        # Where nearly every look shows a change, the looks set no upper limit on the pace.
        highest = likely * (1 + 2 * self.spread() ** 0.5) * (1 + likely**2)
        stale, fewest, most = (reads * span * _stale_share(each, span / gap) for each in (likely, 0.0, highest))
        return Finding(hits, ages, stale, fewest, most), changes


class Pool(Struct, array_like=True):
    """What is known of one function, and the state of its budget."""

    began: float
    pace: Pace = field(default_factory=Pace)  # as a multiple of its keys' priors
    # By the length of a key's quiet spell: the changes seen, and those that its pace alone predicted.
    seen: list[float] = field(default_factory=lambda: [0.0] * (2 * _SPELLS))
    predicted: list[float] = field(default_factory=lambda: [0.0] * (2 * _SPELLS))
    # Reads, by the rounded logarithm of their key's reads per change.
    traffic: dict[int, float] = {}
    reads: float = 0.0
    stale: float = 0.0
    expected_stale: float = 0.0
    looks: float = 0.0
    debt: float = 0.0  # stale reads beyond the aim
    worth: float = 0.0  # the stale reads that one call to the source is worth
    refiner: str = ""  # which one it uses, if any

    def start(self, prior: float) -> float:
        """The pace to expect of a key that has no history."""
        return prior * self.pace.rate(1.0)

    def expect(self, habit: Habit, prior: float, now: float, refiner: Refiner | None = None) -> float:
        """The key's present hazard, in changes a second. It is noted in `habit`, for the next look to check."""
        habit.plain_rate = rate = habit.pace.rate(self.start(prior))
        # Hazards may fall or rise with the time since a change, and differ for keys that have never changed.
        step = math.floor(math.log2(max((now - habit.quiet_since) * rate, 1e-9))) + 8
        spell = habit.spell = min(max(step, 0), _SPELLS - 1) + _SPELLS * (habit.changes == 0)
        factor = refiner(habit, rate, now) if refiner else (self.seen[spell] + 4) / (self.predicted[spell] + 4)
        habit.rate = rate * factor
        return habit.rate

    def observe(self, habit: Habit, look: Look, prior: float, risk: float | None) -> Finding:
        gap = look.at - look.since
        finding, changes = habit.observe(look, self.start(prior))
        self.pace.add(changes, prior * gap, self.pace.rate(1.0), _POOL_MEMORY)
        habit.history = [*habit.history[1 - HISTORY :], (look.since, look.at, look.changed)]
        if habit.plain_rate:
            chance = -math.expm1(-habit.plain_rate * gap)
            keep = 1 - max(chance, look.changed) / (4 * _POOL_MEMORY)
            self.seen[habit.spell] = self.seen[habit.spell] * keep + look.changed
            self.predicted[habit.spell] = self.predicted[habit.spell] * keep + chance
        if risk:
            self.steer(finding, risk, habit.rate * max(look.served_until - look.since, 0.0) / 2)
            if habit.rate and (reads := habit.read_rate()):
                step = round(math.log(reads / habit.rate))
                self.traffic[step] = self.traffic.get(step, 0.0) + finding.hits + 1
            self._set_worth(risk)
        return finding

    def steer(self, finding: Finding, risk: float, expected_share: float) -> None:
        """Set what was measured against what was expected, and against the budget."""
        reads, keep = finding.hits + 1, 1 - min(2 * risk, 0.5) / _POOL_MEMORY
        self.looks = self.looks * keep + 1
        self.reads = self.reads * keep + reads
        self.stale = self.stale * keep + finding.stale
        self.expected_stale = self.expected_stale * keep + finding.hits * min(expected_share, 1.0)
        self.traffic = {step: count * keep for step, count in self.traffic.items() if count > self.reads * 1e-5}
        # Little can be saved up: a quiet month must not pay for a wrong day.
        self.debt = max(self.debt + finding.stale - _MARGIN * risk * reads, -0.1 * risk * self.reads)

    def aim(self, risk: float) -> float:
        """The share of stale reads to plan for, if the measured share is to come out within `risk`."""
        if not self.looks:
            return _MARGIN * risk / 2
        one_change = self.reads / self.looks / 2
        # Until changes have been seen, take the model to be hopeful.
        bias = (self.stale + 6 * one_change) / (self.expected_stale + 3 * one_change)
        owed = self.debt / (0.5 * risk * self.reads + one_change)
        return _MARGIN * risk / max(bias, 0.25) / (1 + max(owed, -0.2))

    def lifetime(self, habit: Habit, risk: float, usual: float, now: float) -> float:
        """The lifetime at which one more call saves the same number of stale reads for every key."""
        rate, reads = habit.rate, habit.read_rate()
        if reads is None or not self.worth:
            length = 2 * self.aim(risk) / rate
        else:
            length = _hits_per_call(reads / rate, self.worth) / reads
        # Nothing is known of spans longer than the function has been watched.
        return min(length, _WORST_READ / rate, max(usual / 16, now - self.began))

    def _set_worth(self, risk: float) -> None:
        """One step towards the worth at which the function's traffic has the stale share aimed at."""
        if not (total := sum(self.traffic.values())):
            return
        aim, share = self.aim(risk), 0.0
        worth = self.worth or aim * self.reads / self.looks
        for step, count in self.traffic.items():
            per_change = math.exp(step)
            hits = min(_hits_per_call(per_change, worth), _WORST_READ * per_change)
            share += count * hits * hits / (2 * per_change * (hits + 1))
        self.worth = min(max(worth * (aim * total / share) ** 0.5, 1e-9), 1e9)


def _hits_per_call(reads_per_change: float, worth: float) -> float:
    """The x that minimises (worth + x^2 / 2u) / (x + 1): the cost of a call and its stale hits, for each read."""
    twice = 2 * reads_per_change * worth
    return twice / (math.sqrt(1 + twice) + 1)


def _changes_given_one(expected: float) -> float:
    return expected / -math.expm1(-expected) if expected > 1e-9 else 1.0


def _stale_share(expected: float, part: float) -> float:
    """Of the first `part` of a gap that held a change, the share that came after the first one."""
    if expected * part < 1e-4:
        return part / 2 * _changes_given_one(expected)
    return (1 + math.expm1(-expected * part) / (expected * part)) / -math.expm1(-expected)
