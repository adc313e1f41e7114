"""Seeded sources that change at known paces, and a reader that knows the truth."""

import random
from collections import Counter

from useby.risk.history import history_of


def changing(gaps, span, start=0.0, seed=0):
    """`gaps` gives each key's mean time between changes: a number, or a function of the time since the start."""
    chance, rows = random.Random(seed), []
    for key, gap in gaps.items():
        moment, step = 0.0, span / 1000
        rows.append((key, start, 0))
        while moment < span:
            wait = chance.expovariate(1 / (gap(moment) if callable(gap) else gap))
            moment += min(wait, step)
            if wait < step:
                rows.append((key, start + moment, len(rows)))
    history = history_of([*rows, (key, start + 2 * span, None)])
    return history.until(start + span)


def tool_over(history, cache, clock, **options):
    calls = Counter()

    @cache.tool(name="read", versions={}, **options)
    def read(key: str) -> int:
        calls[key] += 1
        return history.keys[key].at(clock())

    return read, calls


def stale_share(history, reads, clock, read):
    stream = sorted((moment, key) for key, moments in reads.items() for moment in moments)
    stale = 0
    for moment, key in stream:
        clock.now = moment
        stale += read(key) != history.keys[key].at(moment)
    return stale / len(stream)
