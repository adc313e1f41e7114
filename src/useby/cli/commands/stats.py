"""Show hits, misses and savings by layer and by function, summed over processes."""

from collections.abc import Callable, Mapping
from typing import Any

from useby.cli.options import AsJson, Url, existing_cache, print_json
from useby.cli.periods import Last, counts, hours_of
from useby.cli.tables import print_table
from useby.core.errors import StoreUnavailable
from useby.core.ext import summarise, units
from useby.risk.staleness import describe, percent, with_staleness


def _count(amount: float) -> str:
    if isinstance(amount, int):
        return f"{amount:,}"
    return f"{amount:,.2f}" if amount >= 1 else f"{amount:.3g}"


def _seconds(amount: float) -> str:
    steps = ((units.DAY, "d"), (units.HOUR, "h"), (units.MINUTE, "min"), (1.0, "s"))
    size, unit = next((step for step in steps if amount >= step[0]), (0.001, "ms"))
    return f"{amount / size:.1f} {unit}" if amount else "0"


def _stale_share(figure: Mapping[str, Any]) -> str:
    return "-" if figure["rate"] is None else percent(figure["rate"])


# By the field of a report's row: its heading, and how its figure is written.
_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "calls": ("calls", _count),
    "reads": ("reads", _count),
    "hits": ("hits", _count),
    "renewals": ("renewed", _count),
    "stale": ("fallbacks", _count),
    "misses": ("misses", _count),
    "hit_rate": ("hit rate", percent),
    "staleness": ("stale", _stale_share),
    "mean_age_at_hit": ("mean age", _seconds),
    "seconds_saved": ("time saved", _seconds),
    "usd_saved": ("saved", units.dollars),
}
_PRINTED_SECTIONS = ("total", "layers", "functions", "advice")
_GROUPS_OF_NAMES = ("made_from", "misses_by_difference")  # their keys are the user's, and are shown as they are
_SHOWN_APART = ("layer", "tokens_spent", "tokens_saved", "usd_spent", "usd_per_question")


def command(last: Last = None, url: Url = None, as_json: AsJson = False) -> None:
    period = "All time"
    with existing_cache(url) as cache:
        report = cache.stats()
        if not report["store"]["available"]:
            raise StoreUnavailable("The store cannot be read, so there are no statistics to show.")
        if last is not None:
            report |= with_staleness(summarise(counts(cache.engine, last)))
            period = f"Since {units.utc(hours_of(cache.engine, last).start * units.HOUR):%Y-%m-%d %H:%M} UTC"
    if as_json:
        print_json(report)
    else:
        print(f"{period}.\n")
        print_report(report)


def print_report(report: Mapping[str, Any]) -> None:
    """Print a report from `cache.stats()`.

    Counters and sections that have no column are shown by their names, so a new one needs no change here.
    """
    providers = {name: row for name, row in report["functions"].items() if row["layer"] == "provider"}
    functions = {name: row for name, row in report["functions"].items() if name not in providers}
    layers = {name: row for name, row in report["layers"].items() if name != "provider"}
    if functions:
        _print_rows("layer", [*layers.items(), ("total", report["total"])])
        _print_total_staleness(report["total"]["staleness"])
        _print_rows("function", list(functions.items()))
        _print_costs(functions, report["total"])
    else:
        print("No calls have been counted yet.\n")
    # The gateway keeps its bill in this layer too, even for a model that has no prompt cache.
    if measured := {name: row for name, row in providers.items() if row.get("provider_requests")}:
        _print_providers(measured)
    for name, row in functions.items():
        _print_details(name, row)
    if functions:
        print()
    sections = {name: content for name, content in report.items() if name not in _PRINTED_SECTIONS}
    sections["store"] = {key: value for key, value in report["store"].items() if key != "available"}
    for section, content in sections.items():
        if content:
            print(f"{_words(section)}: {_describe(section, content)}")
    for line in report["advice"]:
        print(f"advice: {line}")


def _print_details(name: str, row: Mapping[str, Any]) -> None:
    """What the tables leave out of a function's row, such as why it missed and why its values were not stored."""
    details = {key: value for key, value in row.items() if value and key not in (*_COLUMNS, *_SHOWN_APART)}
    print(name if name.endswith(f"({row['layer']})") else f"{name} ({row['layer']})")
    _print_staleness(row.get("staleness") or {})
    if amounts := {key: value for key, value in details.items() if not isinstance(value, Mapping)}:
        print(f"  {_describe('', amounts)}")
    for group in sorted(details.keys() - amounts.keys()):
        print(f"  {_words(group)}: {_describe(group, details[group])}")


def _print_total_staleness(figure: Mapping[str, Any]) -> None:
    measured = f", measured on {percent(figure['measured'])} of reads" if figure["measured"] else ""
    print(f"Stale reads: {describe(figure)}{measured}.\n")


def _print_staleness(figure: Mapping[str, Any]) -> None:
    if figure.get("looks"):
        print(
            f"  stale reads, estimated: {describe(figure)}; {figure['changes']:,} of {figure['looks']:,} looks changed"
        )
    elif figure.get("rate") is not None:
        print(f"  stale reads, estimated from its inputs: {describe(figure)}")
    if figure.get("audited"):
        print(f"  stale reads, audited: {describe(figure['audited'])}")


def _print_providers(providers: Mapping[str, Mapping[str, Any]]) -> None:
    """The provider's own cache counts tokens, not calls, and what it saves is not useby's."""
    rows = []
    for model, row in providers.items():
        tokens = row.get("provider_tokens", {})
        amounts = (row.get("provider_usd_saved"), row.get("prefix_usd_lost"))
        sent, cached, written = (tokens.get(kind, 0) for kind in ("input", "cached", "written"))
        lost = sum(row.get("prefix_tokens_lost", {}).values())
        counts = map(_count, (row.get("provider_requests", 0), sent, cached, written, lost))
        money = ["-" if amount is None else units.dollars(amount) for amount in amounts]
        breaks = _describe("", row.get("prefix_breaks", {})) or "none"
        rows.append([model, *counts, f"{cached / max(1, sent):.1%}", *money, breaks])
    header = ["provider's cache", "requests", "input tokens", "cached", "written", "lost", "share cached", "saved"]
    print_table([*header, "cost of breaks", "breaks"], rows)
    print()


def _print_rows(title: str, rows: list[tuple[str, Mapping[str, Any]]]) -> None:
    print_table(
        [title, *(heading for heading, _ in _COLUMNS.values())],
        [
            [name, *("-" if row[key] is None else show(row[key]) for key, (_, show) in _COLUMNS.items())]
            for name, row in rows
        ],
    )
    print()


def _print_costs(functions: Mapping[str, Mapping[str, Any]], total: Mapping[str, Any]) -> None:
    def cells(row: Mapping[str, Any]) -> list[str]:
        tokens = [row.get(group) for group in ("tokens_spent", "tokens_saved")]
        each = row.get("usd_per_question", {})
        amounts = (row["usd_spent"], row["usd_saved"], each.get("cold"), each.get("repeated"))
        return [
            *(f"{pair.get('input', 0):,}/{pair.get('output', 0):,}" if pair else "-" for pair in tokens),
            *("-" if amount is None else units.dollars(amount) for amount in amounts),
        ]

    costs = ("tokens_spent", "tokens_saved", "usd_spent", "usd_per_question")
    if rows := [(name, row) for name, row in functions.items() if any(map(row.get, costs))]:
        print_table(
            ["cost", "tokens in/out", "tokens saved", "spent", "saved", "cold question", "repeated"],
            [[name, *cells(row)] for name, row in (*rows, ("total", total))],
        )
        print()


def _describe(name: str, value: object) -> str:
    """Any part of a report as text. A number's name says whether it is money, time or a count."""
    if isinstance(value, Mapping):
        label = str if name in _GROUPS_OF_NAMES else _words
        return ", ".join(f"{label(key)} {_describe(key, item)}" for key, item in value.items())
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    if "usd" in name:
        return units.dollars(value)
    if "seconds" in name:
        return _seconds(value)
    return _count(value)


def _words(name: str) -> str:
    return name.replace("_", " ")
