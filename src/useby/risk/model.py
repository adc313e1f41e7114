"""The change model. It has no I/O and no clock, so the engine and the simulator run the same code.

A key changes at an unknown pace. Each look at its source says only whether it has changed since the last one.
"""

import math
from collections.abc import Callable

from msgspec import Struct, field
from msgspec.structs import replace

HISTORY = 48  # looks that a key keeps for `useby train`

# These are in changes.
_SHAPE = 0.5  # what a key's starting pace is worth, unless its function's keys have proved alike
_HIGHEST_SHAPE = 20.0
_UNLIKE = 4.0  # what the assumption that keys differ is worth
_EVEN = 16.0  # what a correction starts with, as if they had been predicted
_KEY_MEMORY = 12.0
_POOL_MEMORY = 300.0
_RECENT = 0.7  # what a look leaves of the recent ones' weight, and a change of the trust in the starting pace
_SURPRISE = 5.0  # the log-likelihood ratio at which a key's recent looks replace all earlier ones
_WAITS = 32  # that a key's read rate goes by
_POOL_WAITS = 2000  # ... and a function's
_EULER = 0.5772156649  # how far the mean logarithm of an exponential wait falls short
_WAIT_VARIANCE = math.pi**2 / 6  # of that logarithm
_LULL = 3.0  # mean waits without a read
_WAIT_STEP = 2.5  # the most that the logarithm of a wait counts above the mean
_LULL_STEP = 0.3  # ... and in a lull
_FEW_WAITS = 4  # waits, which say too little of what is usual
_LOST = 3  # after so many changed looks in a row, a key may be far faster than it seems
_RESTLESS = 0.8  # the share of looks that find a change, once a source has turned restless
_STEPS = 12  # of a correction
_LIFETIMES = 4.0  # the least that a budget remembers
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
    rate: float  # the key's changes a second
    born_stale: float = 0.0  # the chance that the read which made the value got it from an input already stale


class Pace(Struct, array_like=True, gc=False):
    """A gamma estimate of a rate, which forgets."""

    changes: float = 0.0
    exposure: float = 0.0
    trust: float = 1.0  # in the starting rate
    recent_changes: float = 0.0
    recent_exposure: float = 0.0

    def rate(self, start: float, shape: float = _SHAPE) -> float:
        shape *= self.trust
        return (shape + self.changes) / (shape / start + self.exposure)

    def add(self, changes: float, exposure: float, rate: float, memory: float, surprise: float) -> None:
        keep = math.exp(-min(max(changes, rate * exposure), 3.0) / memory)
        self.changes, self.exposure = self.changes * keep + changes, self.exposure * keep + exposure
        self.trust = max(self.trust * (keep * _RECENT if changes else keep), 1e-6)
        seen = self.recent_changes = self.recent_changes * _RECENT + changes
        self.recent_exposure = self.recent_exposure * _RECENT + exposure
        expected = rate * self.recent_exposure
        if seen > max(1.5, expected) and seen * math.log(seen / expected) - seen + expected > surprise:
            self.changes, self.exposure, self.trust = seen, self.recent_exposure, 1e-6


class Habit(Struct, array_like=True):
    """What is known of one key."""

    quiet_since: float  # about when it last changed, or else its first look
    pace: Pace = field(default_factory=Pace)
    changes: int = 0
    streak: int = _LOST - 1  # the looks in a row that found a change. A first look is enough.
    log_wait: float = 0.0
    waits: int = 0
    # What was expected when its present lifetime was picked.
    plain_rate: float = 0.0
    rate: float = 0.0
    rank: int = 0
    spell: int = 0
    history: list[tuple[float, float, bool]] = []  # since, at, changed
    last_wait: float = 0.0

    def read_rate(self, likeness: "Likeness | None" = None) -> float | None:
        """Reads a second, by every process: the busier a key, the sooner after it expires it is read."""
        if not self.waits:
            return None
        if likeness is None:
            return math.exp(-self.log_wait - _EULER * (1 - 1 / self.waits))
        between = likeness.wait_variance()
        own = between / (between + _WAIT_VARIANCE / self.waits)
        return math.exp(-own * self.log_wait - (1 - own) * likeness.log_wait - _EULER + between * (1 - own) / 2)

    def weight(self, look: Look, likeness: "Likeness | None") -> float:
        """What a look is worth to the pace. A source may rest when its readers do, and no read is stale in a lull."""
        if look.wait is None or self.waits < _FEW_WAITS or not (reads := self.read_rate(likeness)):
            return 1.0
        return max(1 - max(look.wait - _LULL / reads, 0.0) / (look.at - look.since), 1e-3)

    def spread(self) -> float:
        return 1 / (1 + self.pace.changes)

    def observe(self, look: Look, start: float, likeness: "Likeness | None" = None) -> tuple[Finding, float]:
        """Learn from a look. Also returns the number of changes that it stands for."""
        shape = _SHAPE if likeness is None else likeness.shape()
        gap, rate = look.at - look.since, self.pace.rate(start, shape)
        served, weight = max(look.served_until - look.served_from, 0.0), self.weight(look, likeness)
        reads = self.read_rate(likeness) if look.wait is None else self._add_wait(look.wait, served, likeness)
        reads = reads or 1 / gap
        hits = reads * served
        ages = hits * max(look.served_from + served / 2 - look.as_of, 0.0)
        # A look shows one change where there may have been several.
        changes = _changes_given_one(rate * gap) if look.changed else 0.0
        self.pace.add(weight * changes, weight * gap, rate, _KEY_MEMORY, _SURPRISE)
        self.streak = self.streak + 1 if look.changed else 0
        if not look.changed:
            return Finding(hits, ages, 0.0, 0.0, 0.0, rate), 0.0
        self.changes += 1
        self.quiet_since = look.at - gap / (1 + changes)
        span = max(look.served_until - look.since, 0.0)
        likely = self.pace.rate(start, shape) * gap
        # Where nearly every look shows a change, the looks set no upper limit on the pace.
        highest = likely * (1 + 2 * self.spread() ** 0.5) * (1 + likely**2)
        if self.streak >= _LOST:
            likely, highest = max(likely, 3.0), max(highest, 30.0)
        stale, fewest, most = (reads * span * _stale_share(each, span / gap) for each in (likely, 0.0, highest))
        early = min(max(look.served_from - look.since, 0.0) / gap, 1.0)
        born_stale = math.expm1(-likely * early) / math.expm1(-likely) if likely else early
        return Finding(hits, ages, stale, fewest, most, rate, born_stale), changes

    def _add_wait(self, wait: float, served: float, likeness: "Likeness | None") -> float | None:
        """Returns the reads a second during the lifetime that came before the wait."""
        shorter, self.last_wait = min(wait, self.last_wait), wait
        # Between two long waits there was a lull, such as a night. Its looks must not dilute the busy ones.
        is_lull = shorter * (self.read_rate(likeness) or 0.0) > _LULL
        log_wait = math.log(max(wait, served / 1e4, 1e-6))
        if self.waits >= _FEW_WAITS:
            log_wait = min(log_wait, self.log_wait + (_LULL_STEP if is_lull else _WAIT_STEP))
        if likeness is not None:
            likeness.add_wait(self, log_wait)
        self.waits = min(self.waits + 1, _WAITS)
        self.log_wait += (log_wait - self.log_wait) / self.waits
        return 1 / shorter if is_lull else self.read_rate(likeness)


class Likeness(Struct, array_like=True, gc=False):
    """How far a function's keys differ, in pace and in traffic: as far as a key's past foretells its next look.

    Where they are alike, a key's few looks are mostly chance, and lifetimes that followed them would waste calls.
    """

    pace_products: float = 0.0
    pace_weight: float = 0.0
    log_wait: float = 0.0
    waits: int = 0
    wait_products: float = 0.0
    wait_pairs: int = 0

    def shape(self) -> float:
        variance = (self.pace_products + _UNLIKE / _SHAPE) / (self.pace_weight + _UNLIKE)
        return 1 / min(max(variance, 1 / _HIGHEST_SHAPE), 1 / _SHAPE)

    def wait_variance(self) -> float:
        """Between keys, of the mean logarithm of a wait. It starts at 1."""
        return max((self.wait_products + 20.0) / (self.wait_pairs + 20), 0.02)

    def add_look(self, pace: Pace, start: float, gap: float, changed: bool) -> None:
        past, chance = start * pace.exposure, -math.expm1(-start * gap)
        weight = chance * (1 - chance) * past / (1 + past)
        keep = 1 - weight / _POOL_MEMORY
        product = (changed - chance) * (pace.changes - past) / (1 + past)
        self.pace_products, self.pace_weight = self.pace_products * keep + product, self.pace_weight * keep + weight

    def add_wait(self, habit: Habit, log_wait: float) -> None:
        self.waits = min(self.waits + 1, _POOL_WAITS)
        self.log_wait += (log_wait - self.log_wait) / self.waits
        if habit.waits:
            keep = 1 - (self.wait_pairs == _POOL_WAITS) / _POOL_WAITS
            product = (log_wait - self.log_wait) * (habit.log_wait - self.log_wait)
            self.wait_products = self.wait_products * keep + product
            self.wait_pairs = min(self.wait_pairs + 1, _POOL_WAITS)


class Correction(Struct, array_like=True):
    """For each kind of key, the changes that were seen against those that were predicted."""

    seen: list[float] = field(default_factory=lambda: [0.0] * (2 * _STEPS))
    predicted: list[float] = field(default_factory=lambda: [0.0] * (2 * _STEPS))

    def factor(self, kind: int) -> float:
        return (self.seen[kind] + _EVEN) / (self.predicted[kind] + _EVEN)

    def add(self, kind: int, changes: float, predicted: float) -> None:
        keep = 1 - min(max(changes, predicted), 1.0) / _POOL_MEMORY
        self.seen[kind] = self.seen[kind] * keep + changes
        self.predicted[kind] = self.predicted[kind] * keep + predicted


class Budget(Struct, array_like=True):
    """Steers a function's stale reads. Its sums fade over many changes and several lifetimes."""

    at: float = 0.0
    looks: float = 0.0
    reads: float = 0.0
    read_seconds: float = 0.0  # each read's gap between looks
    stale: float = 0.0
    debt: float = 0.0  # stale reads beyond the aim
    traffic: dict[int, float] = {}  # reads, by the rounded logarithm of their key's reads per change
    worth: float = 0.0  # the stale reads that one call to the source is worth
    planned: float = 0.0  # what `stale` would be, if each key changed at the pace that its lifetime assumed

    def add(self, look: Look, finding: Finding, risk: float, rate: float | None = None) -> None:
        reads, keep = finding.hits + 1, 1 - min(2 * risk, 0.5) / _POOL_MEMORY
        if self.read_seconds:
            keep = max(keep, math.exp(-max(look.at - self.at, 0.0) * self.reads / self.read_seconds / _LIFETIMES))
        self.at = max(look.at, self.at)
        self.looks = self.looks * keep + 1
        self.reads = self.reads * keep + reads
        self.read_seconds = self.read_seconds * keep + reads * (look.at - look.since)
        stale = finding.stale + finding.born_stale
        self.stale = self.stale * keep + stale
        planned = stale if rate is None else rate * finding.ages
        self.planned = self.planned * keep + planned
        self.traffic = {step: count * keep for step, count in self.traffic.items() if count > self.reads * 1e-5}
        # Little can be saved up: a quiet month must not pay for a wrong day.
        self.debt = max(self.debt + stale - _MARGIN * risk * reads, -0.1 * risk * self.reads)

    def aim(self, risk: float) -> float:
        """The share of stale reads to plan for, if the measured share is to come out within `risk`."""
        if not self.looks:
            return _MARGIN * risk / 4
        one_change = self.reads / self.looks / 2
        # Until changes have been seen, take the model to be hopeful.
        caution = 1 + 10 * one_change / (self.stale + 3 * one_change)
        owed = self.debt / (0.5 * risk * self.reads + 4 * one_change)
        # Paces lag behind a source that speeds up. This corrects most of that, and the debt the rest.
        excess = max((self.stale + 8 * one_change) / (self.planned + 8 * one_change), 1.0)
        return _MARGIN * risk / caution / math.pow(excess, 0.75) / (1 + max(owed, -0.2))

    def price(self, risk: float, reads: float, reads_per_change: float) -> None:
        """Count a key's reads, and take one step towards the worth at which all of them meet the aim."""
        step = round(math.log(reads_per_change))
        self.traffic[step] = self.traffic.get(step, 0.0) + reads
        aim, stale = self.aim(risk), 0.0
        worth = self.worth or aim * self.reads / self.looks
        for step, count in self.traffic.items():
            per_change = math.exp(step)
            hits = min(_hits_per_call(per_change, worth), _WORST_READ * per_change)
            stale += count * hits * hits / (2 * per_change * (hits + 1))
        # What restless keys cannot spend must not all be staked on a few long lifetimes.
        highest = 1 + 3 * aim * self.reads / self.looks
        self.worth = min(max(worth * math.sqrt(aim * sum(self.traffic.values()) / stale), 1e-9), highest)


class Pool(Struct, array_like=True):
    """What is known of one function."""

    began: float
    pace: Pace = field(default_factory=Pace)  # as a multiple of its keys' priors
    by_pace: Correction = field(default_factory=Correction)  # a key that seems unusual may only have been lucky
    by_spell: Correction = field(default_factory=Correction)  # hazards fall or rise with the time since a change
    budget: Budget = field(default_factory=Budget)
    likeness: Likeness = field(default_factory=Likeness)
    alarm: float = 0.0  # the log-likelihood ratio that the whole source has turned restless
    calm_at: float = 0.0  # when it was last zero
    turned_at: float = 0.0  # ... as of the last recall
    recalled_at: float = 0.0  # when the alarm last ended every entry
    refiner: str = ""  # which one it uses, if any

    def expect(self, habit: Habit, prior: float, now: float, refiner: Refiner | None = None) -> float:
        """The key's present hazard, in changes a second. It is noted in `habit`, for the next look to check."""
        start = prior * self.pace.rate(1.0)
        habit.plain_rate = rate = habit.pace.rate(start, self.likeness.shape())
        never_changed = _STEPS * (habit.changes == 0)
        habit.rank = _step(2 * math.asinh(math.log(rate / start) * 2) + _STEPS / 2) + never_changed
        habit.spell = _step(math.log2(max((now - habit.quiet_since) * rate, 1e-9)) + 8) + never_changed
        factor = self.by_pace.factor(habit.rank) * self.by_spell.factor(habit.spell)
        habit.rate = rate * factor * (refiner(habit, rate, now) if refiner else 1.0)
        return habit.rate

    def observe(self, habit: Habit, look: Look, prior: float, risk: float | None) -> Finding:
        gap, pace, weight = look.at - look.since, self.pace.rate(1.0), habit.weight(look, self.likeness)
        if look.since < self.recalled_at < look.served_until:
            look = replace(look, served_until=self.recalled_at, wait=None)
        chance = -math.expm1(-habit.rate * gap)
        if 0 < chance < _RESTLESS:
            # No one look counts for much: steady keys often change a few at a time.
            evidence = _RESTLESS / max(chance, 0.05) if look.changed else (1 - _RESTLESS) / (1 - chance)
            was_calm = self.alarm <= 2 * _SURPRISE
            self.alarm = min(max(self.alarm + math.log(evidence), 0.0), 3 * _SURPRISE)
            if self.alarm > 2 * _SURPRISE:  # no key need find that out for itself
                habit.streak = max(habit.streak, _LOST - 1)
                if risk and was_calm and look.since > self.recalled_at:
                    self.turned_at, self.recalled_at = self.calm_at, look.at
        if not self.alarm:
            self.calm_at = look.at
        self.likeness.add_look(habit.pace, prior * pace, gap, look.changed)
        finding, changes = habit.observe(look, prior * pace, self.likeness)
        self.pace.add(weight * changes, weight * prior * gap, pace, _POOL_MEMORY, 2 * _SURPRISE)
        habit.history = [*habit.history[1 - HISTORY :], (look.since, look.at, look.changed)]
        if habit.plain_rate:
            by_pace, by_spell = self.by_pace.factor(habit.rank), self.by_spell.factor(habit.spell)
            self.by_pace.add(habit.rank, weight * look.changed, weight * chance / by_pace)
            self.by_spell.add(habit.spell, weight * look.changed, weight * chance / by_spell)
        if risk:
            self.budget.add(look, finding, risk, habit.rate)
            if habit.rate and (reads := habit.read_rate(self.likeness)):
                self.budget.price(risk, finding.hits + 1, reads / habit.rate)
        # The budget has gone by the higher figure, since the source may do this again.
        is_recalled = look.changed and look.since < self.recalled_at
        return self._dated_by_recall(look, finding, chance) if is_recalled else finding

    def _dated_by_recall(self, look: Look, finding: Finding, chance: float) -> Finding:
        """Unless it was to be expected anyway, this change came with the others, which were soon noticed."""
        served, expected = look.served_until - look.served_from, min(chance / _RESTLESS, 1.0)
        late = finding.hits * min(max(look.served_until - self.turned_at, 0.0) / served, 1.0) if served > 0 else 0.0
        stale = expected * finding.stale + (1 - expected) * min(late, finding.stale)
        return replace(finding, stale=stale, fewest=0.0)

    def lifetime(self, habit: Habit, risk: float, usual: float, now: float) -> float:
        """The lifetime at which one more call saves the same number of stale reads for every key."""
        rate, reads, budget = habit.rate, habit.read_rate(self.likeness), self.budget
        if reads is None or not budget.worth:
            length = 2 * budget.aim(risk) / rate
        else:
            length = _hits_per_call(reads / rate, budget.worth) / reads
        if habit.streak >= _LOST:
            since, at, _ = habit.history[-1]
            length = min(length, (at - since) / 8)
        # Little is known of spans much longer than the function has been watched. Many looks say more than few.
        warming = max(usual * min(2.5 * risk, 1 / 16), (now - self.began) * (1 + risk * min(10 + budget.looks / 4, 40)))
        return min(length, _WORST_READ / rate, warming)


def _step(position: float) -> int:
    return min(max(math.floor(position), 0), _STEPS - 1)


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
