"""The store's hourly counters as periods of a chart. Periods that have ended are remembered."""

import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from msgspec import Struct

from useby.core.engine import Engine
from useby.core.io import BLOCKING, complete
from useby.core.stats import summarise
from useby.core.store import ALL_TIME
from useby.core.units import HOUR, MINUTE
from useby.risk.staleness import with_staleness

Span = Literal["24h", "7d", "31d"]
# The hours in each period, and the number of periods.
SPANS: dict[Span, tuple[int, int]] = {"24h": (1, 24), "7d": (6, 28), "31d": (24, 31)}
_SETTLED_AFTER = 2 * MINUTE
# Counts can come late, from a host whose clock is wrong. Each request spends this long reading ended periods again.
_SPARE_SECONDS = 0.02


class Point(Struct, frozen=True, gc=False):
    reads: int
    hit_rate: float | None
    usd_saved: float
    stale_rate: float | None


class Points(Struct, frozen=True):
    total: Point
    layers: dict[str, Point]
    functions: dict[str, Point]


class Period(Struct, frozen=True):
    start: float
    end: float
    counters: dict[str, float]
    points: Points
    read_at: float
    seconds_to_read: float


def reads_of(row: Mapping[str, Any]) -> int:
    return int(row["hits"] + row["renewals"] + row["stale"] + row["misses"])


def points_of(report: Mapping[str, Any]) -> Points:
    """Of a report with staleness. What made no reads, such as an action, has no point."""
    functions = {name: row for name, row in report["functions"].items() if reads_of(row)}
    layers = {
        layer: _point(row, [each for each in functions.values() if each["layer"] == layer])
        for layer, row in report["layers"].items()
        if reads_of(row)
    }
    by_function = {name: _point(row, [row]) for name, row in functions.items()}
    return Points(_point(report["total"], functions.values()), layers, by_function)


def _point(row: Mapping[str, Any], functions: Iterable[Mapping[str, Any]]) -> Point:
    """Its staleness is the mean over the reads of the functions that have been measured."""
    measured = [(rate, reads_of(each)) for each in functions if (rate := each["staleness"]["rate"]) is not None]
    stale = sum(rate * reads for rate, reads in measured) / sum(reads for _, reads in measured) if measured else None
    return Point(reads_of(row), row["hit_rate"], row["usd_saved"], stale)


def _summed(parts: Iterable[Mapping[str, float]]) -> dict[str, float]:
    sums: defaultdict[str, float] = defaultdict(float)
    for part in parts:
        for counter, amount in part.items():
            sums[counter] += amount
    return sums


def report_of(periods: Iterable[Period]) -> dict[str, Any]:
    return with_staleness(summarise(_summed(period.counters for period in periods)))


class History:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._known: dict[range, Period] = {}

    def all_time(self) -> dict[str, float]:
        return self._counts(False, range(0)).get(ALL_TIME, {})

    def periods(self, span: Span) -> list[Period]:
        """Oldest first. The last one is still going on."""
        wanted, spare = self._hours_of(span), _SPARE_SECONDS
        periods = {hours: self._known.get(hours) for hours in wanted}
        for hours, known in sorted(periods.items(), key=lambda item: item[1].read_at if item[1] else 0.0):
            if known is None or known.read_at < known.end + _SETTLED_AFTER:
                periods[hours] = self._read(hours)
            elif known.seconds_to_read < spare:
                periods[hours] = fresh = self._read(hours)
                spare -= fresh.seconds_to_read
        return [period for period in periods.values() if period is not None]

    def refresh(self) -> None:
        """Read every period, so that no request has to, and forget those that no chart shows any more."""
        self._known = {hours: self._read(hours) for span in SPANS for hours in self._hours_of(span)}

    def _hours_of(self, span: Span) -> list[range]:
        length, count = SPANS[span]
        last = int(self._engine.clock() // HOUR) // length
        return [range(each * length, (each + 1) * length) for each in range(max(last + 1 - count, 0), last + 1)]

    def _read(self, hours: range) -> Period:
        now, began = self._engine.clock(), time.perf_counter()
        counters = {sys.intern(name): sum_ for name, sum_ in _summed(self._counts(True, hours).values()).items()}
        points = points_of(with_staleness(summarise(counters)))
        period = Period(hours.start * HOUR, hours.stop * HOUR, counters, points, now, time.perf_counter() - began)
        self._known[hours] = period
        return period

    def _counts(self, hourly: bool, hours: range) -> dict[int, dict[str, float]]:
        link = self._engine.link
        return complete(link.insist(BLOCKING, link.store.counts, hourly, hours))
