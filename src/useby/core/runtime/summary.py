"""Turns a store's counters into the report that `cache.stats()` returns."""

import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from useby.core.model.freshness import FEED_DOWN
from useby.core.runtime.counters import WRITES, WRITTEN_AT, parse
from useby.core.runtime.tally import AGE_BUCKETS

# So many stores without one hit suggest a key that never repeats.
NEVER_HITS_AFTER = 20
# So many misses, and this share of all, on calls that repeated an earlier one but for one thing, are worth advice.
NEAR_REPEATS_AFTER = 3
NEAR_REPEATS_SHARE = 0.1

_COUNTS = ("calls", "hits", "renewals", "stale", "misses", "stored", "errors")
_AMOUNTS = ("seconds_saved", "usd_saved", "usd_spent")
_GROUPS = ("misses_by_reason", "not_stored_by_reason", "hits_by_age", "shadow")

_Sums = defaultdict[str, float]


def summarise(counters: Mapping[str, float]) -> dict[str, Any]:
    """The report: in total, by layer and by function, with advice."""
    total: _Sums = defaultdict(float)
    layers: defaultdict[str, _Sums] = defaultdict(lambda: defaultdict(float))
    functions: defaultdict[str, _Sums] = defaultdict(lambda: defaultdict(float))
    layer_of: dict[str, str] = {}
    for counter_name, amount in sorted(counters.items()):
        (layer, name, _), counter = parse(counter_name)
        if counter in (WRITES, WRITTEN_AT):
            continue
        if layer_of.setdefault(name, layer) != layer:  # a tool and an answer may share a name
            name = f"{name} ({layer})"
            layer_of[name] = layer
        for sums in (total, layers[layer], functions[name]):
            sums[counter] += amount
    rows = {name: {"layer": layer_of[name], **_row(sums), **_cost(sums)} for name, sums in functions.items()}
    return {
        "total": _row(total),
        "layers": {layer: _row(sums) for layer, sums in layers.items()},
        "functions": rows,
        "advice": [line for name, row in rows.items() for line in _advice(name, row)],
    }


def _never_hits(row: dict[str, Any]) -> bool:
    repeats = row["hits"] + row["renewals"] + row["shadow"].get("hits", 0)
    return bool(row["stored"] >= NEVER_HITS_AFTER and not repeats)


def _advice(name: str, row: dict[str, Any]) -> list[str]:
    least = max(NEAR_REPEATS_AFTER, NEAR_REPEATS_SHARE * row["misses"])
    differences = row.get("misses_by_difference", {})
    lines = [_about_difference(name, what, count) for what, count in differences.items() if count >= least]
    if (feed_down := row["misses_by_reason"].get(FEED_DOWN, 0)) >= max(least, NEVER_HITS_AFTER):
        lines.append(f"{name} missed {feed_down:,} times because a change feed was down. `useby doctor` says which.")
    if not lines and _never_hits(row):
        lines.append(_about_no_hits(name, row))
    return lines


def _about_difference(name: str, difference: str, count: int) -> str:
    """`difference` is "clock", or "field" or "header" and its name, as a wrapped client counts them."""
    start = f"{name} missed {count:,} times on a conversation that it had just seen"
    if difference == "clock":
        return f'{start}, with another time in the system prompt. To round that down, give wrap round_clock="1h".'
    kind, _, culprit = difference.partition(" ")
    return (
        f"{start}, with another value of the {kind} {culprit}. "
        f"If that cannot change the reply, leave it out of the key: give wrap ignore={json.dumps([culprit])}."
    )


def _about_no_hits(name: str, row: dict[str, Any]) -> str:
    start = f"{name} stored {row['stored']:,} values and never hit."
    if row["layer"] == "model":  # a wrapped client takes no key=, and has no function to explain
        return (
            f"{start} Only a request that repeats within its lifetime can hit. If none does, cache its tools instead."
        )
    return (
        f"{start} An argument may differ on every call (see ignore= and key=), or its lifetime may be too short. "
        "The function's explain method, given a call's arguments, says which."
    )


def _cost(sums: Mapping[str, float]) -> dict[str, Any]:
    """What one call costs with the calls inside it, which is why functions cannot be added up."""
    misses = sum(amount for counter, amount in sums.items() if counter.startswith("misses_by_reason:"))
    if not (misses and sums.get("usd_made")):
        return {}
    repeats = sums.get("hits", 0) + sums.get("renewals", 0)
    repeated = sums.get("usd_rechecked", 0.0) / repeats if repeats else None
    return {"usd_per_question": {"cold": sums["usd_made"] / misses, "repeated": repeated}}


def _row(sums: Mapping[str, float]) -> dict[str, Any]:
    row: dict[str, Any] = dict.fromkeys(_COUNTS, 0)
    row |= dict.fromkeys(_AMOUNTS, 0.0)
    row |= {group: {} for group in _GROUPS}
    for counter, amount in sums.items():
        group, colon, name = counter.partition(":")
        place = row.setdefault(group, {}) if colon else row
        name = name or counter
        place[name] = round(amount) if _is_count(name, amount) else amount
    by_age = row["hits_by_age"]
    row["hits_by_age"] = {label: by_age[label] for label in AGE_BUCKETS if label in by_age}
    row["misses"] = sum(row["misses_by_reason"].values())
    reads = row["hits"] + row["renewals"] + row["stale"] + row["misses"]
    row["reads"] = reads
    row["calls"] = reads + row["errors"] + row.get("actions", 0)
    row["hit_rate"] = (row["hits"] + row["renewals"]) / reads if reads else None
    row["usd_saved"] -= row.get("semantic", {}).get("judge_usd", 0.0)
    row.pop("usd_made", None)
    row.pop("usd_rechecked", None)
    age = row.pop("age_seconds", 0.0)
    row["mean_age_at_hit"] = age / row["hits"] if row["hits"] else None
    return row


def _is_count(name: str, amount: float) -> bool:
    """Stores keep every counter as a float. Whole counts are reported as integers."""
    return "seconds" not in name and "usd" not in name and abs(amount - round(amount)) < 1e-6
