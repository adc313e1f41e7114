"""Seeded sources that change at known paces, and a reader that knows the truth."""

import random
from collections import Counter

from useby.core.runtime.counters import under_present_terms
from useby.core.store import ALL_TIME
from useby.risk.history import history_of
from useby.risk.suggest import suggest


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


def answer_over(cache, body, name="ask"):
    return cache.answer(name=name, volatility="static", model="m", prompt="p", versions={})(body)


def suggestions(cache, budget=0.01):
    cache.stats()
    store = cache.engine.store
    hours = store.counts(True)
    return suggest(under_present_terms(store.counts(False)[ALL_TIME], [hours[each] for each in sorted(hours)]), budget)
