"""The statistics in Prometheus's text format. They are the store's, so they cover every process."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from useby.core.ext import AGE_BUCKETS
from useby.feeds.health import Health

MEDIA_TYPE = "text/plain; version=0.0.4"

_LABELS = ["layer", "function"]
_OUTCOMES = {"hits": "hit", "renewals": "renewed", "stale": "stale", "misses": "miss"}
# By the field of a report's row: the metric, and what it counts.
_COUNTERS = {
    "errors": ("errors", "Calls that raised."),
    "actions": ("actions", "Actions that ran."),
    "stored": ("stored", "Values stored."),
    "seconds_saved": ("saved_seconds", "What the served values had taken to make."),
    "usd_saved": ("saved_usd", "What the served values had cost to make."),
    "usd_spent": ("spent_usd", "What calls to sources cost."),
    "prefix_usd_lost": ("prefix_lost_usd", "What breaks in the provider's cache cost."),
}
# The same for a field that holds a count for each of several things, with the label that tells them apart.
_GROUPS = {
    "misses_by_reason": ("misses", "reason", "Reads that went to the source."),
    "not_stored_by_reason": ("not_stored", "reason", "Values that were fetched and not stored."),
    "shadow": ("shadow", "count", "What shadow mode would have done."),
    "refresh_ahead": ("refresh_ahead", "count", "What refreshing ahead made, used, wasted and saved."),
    "semantic": ("semantic", "count", "Semantic hits, their checks, and the calls and cost of judges."),
    "prefetch": ("prefetch", "count", "What prefetching made, used, wasted and saved."),
    "provider_tokens": ("provider_tokens", "kind", "Input tokens, and those that the provider's cache held."),
    "prefix_breaks": ("prefix_breaks", "cause", "Requests that lost the provider's cache."),
}


def exposition(report: Mapping[str, Any], feeds: Sequence[Health]) -> bytes:
    """A report from `cache.stats()` and the state of the change feeds, as the body of `/metrics`."""
    return generate_latest(_Report(report, feeds))


class _Report(Collector):
    def __init__(self, report: Mapping[str, Any], feeds: Sequence[Health]) -> None:
        self._feeds = feeds
        self._store = report["store"]
        self._rows = [([row["layer"], name], row) for name, row in report["functions"].items()]
        self._readers = [(labels, row) for labels, row in self._rows if row["reads"]]

    def collect(self) -> Iterator[Metric]:
        yield from self._counters()
        yield from self._readings()
        for name in ("entries", "bytes"):
            if name in self._store:
                yield GaugeMetricFamily(f"useby_store_{name}", f"The {name} that the store holds.", self._store[name])
        alive = GaugeMetricFamily("useby_feed_up", "1 while a change feed is alive and has caught up.", labels=["feed"])
        for feed in self._feeds:
            alive.add_metric([feed.name], feed.is_alive)
        yield alive

    def _counters(self) -> Iterator[Metric]:
        for field, (name, meaning) in _COUNTERS.items():
            family = CounterMetricFamily(f"useby_{name}", meaning, labels=_LABELS)
            for labels, row in self._rows:
                if field in row:
                    # A counter must never fall, so what a judge cost is not taken off it.
                    judged = row.get("semantic", {}).get("judge_usd", 0.0) if field == "usd_saved" else 0.0
                    family.add_metric(labels, row[field] + judged)
            yield family
        for field, (name, by, meaning) in _GROUPS.items():
            family = CounterMetricFamily(f"useby_{name}", meaning, labels=[*_LABELS, by])
            for labels, row in self._rows:
                for part, amount in row.get(field, {}).items():
                    family.add_metric([*labels, part], amount)
            yield family

    def _readings(self) -> Iterator[Metric]:
        reads = CounterMetricFamily("useby_reads", "Reads, by how they ended.", labels=[*_LABELS, "outcome"])
        ages = HistogramMetricFamily("useby_hit_age_seconds", "How old the served values were.", labels=_LABELS)
        stale = GaugeMetricFamily("useby_stale_ratio", "The measured share of stale reads.", labels=_LABELS)
        for labels, row in self._readers:
            for field, outcome in _OUTCOMES.items():
                reads.add_metric([*labels, outcome], row[field])
            so_far = 0  # a bucket counts all that is under its limit
            buckets = []
            for label, limit in AGE_BUCKETS.items():
                so_far += row["hits_by_age"].get(label, 0)
                buckets.append((floatToGoString(limit), so_far))  # type: ignore[no-untyped-call]
            ages.add_metric(labels, buckets, (row["mean_age_at_hit"] or 0.0) * row["hits"])
            if (rate := row["staleness"]["rate"]) is not None:
                stale.add_metric(labels, rate)
        return iter((reads, ages, stale))
