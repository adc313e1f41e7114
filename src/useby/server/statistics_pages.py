"""The pages that are made from the store's counters: the overview, the contract and prefix breaks.

Counters are summed over tenants, so only the operator sees these pages.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypeVar

from msgspec import Meta, Struct
from starlette.responses import RedirectResponse, Response

from useby.core.ext import AGE_BUCKETS, summarise, units
from useby.integrations.llm.prefix import LAYER as PROVIDER
from useby.risk.staleness import describe, with_staleness
from useby.risk.suggest import FEWEST_LOOKS, suggest
from useby.server.charts import Chart, count_tick, dollar_tick, line_chart, sparkline
from useby.server.history import SPANS, Span
from useby.server.render import page, percent
from useby.server.routing import Endpoint
from useby.server.site import RequestContext
from useby.server.trend import Period, Point

T = TypeVar("T")
ROWS = 50
PageNumber = Annotated[int, Meta(ge=1, le=10**6)]


class OverviewQuery(Struct, frozen=True):
    span: Span = "24h"
    layer: str | None = None
    function: str | None = None
    page: PageNumber = 1


class ContractQuery(Struct, frozen=True):
    budget: Annotated[float, Meta(ge=0.0001, lt=100)] = 1.0  # a percentage
    page: PageNumber = 1


def overview(context: RequestContext[OverviewQuery]) -> Response:
    """Figures and charts for one function, one layer, or everything."""
    if context.viewer.tenant is not None:  # counters are summed over tenants
        return RedirectResponse("./runs", 303)
    query = context.query
    trend = context.site.history.trend(query.span)
    report = trend.report
    sums = trend.whole
    if query.function is not None:
        point = sums.functions.get(query.function)
        row = report["functions"].get(query.function)
        layers = []
    elif query.layer:
        point = sums.layers.get(query.layer)
        row = report["layers"].get(query.layer)
        layers = [query.layer]
    else:
        point = sums.total
        row = report["total"]
        layers = list(sums.layers)
    series: dict[str, Sequence[Point | None]] = {
        layer: [each.layers.get(layer) for each in trend.points] for layer in layers
    }
    if len(layers) > 1:
        series = {"all": [each.total for each in trend.points], **series}
    if query.function is not None:
        series[query.function] = [each.functions.get(query.function) for each in trend.points]
    listed = [name for name in sums.functions if report["functions"][name]["layer"] in layers]
    listed.sort(key=lambda name: -sums.functions[name].reads)
    sparklines = {
        name: sparkline(_figures([each.functions.get(name) for each in trend.points], "hit_rate"))
        for name in _page_of(listed, query.page)
    }
    return page(
        "overview",
        context.viewer,
        query=query,
        spans=SPANS,
        since=trend.periods[0].start,
        report=report,
        sums=sums,
        point=point,
        row=row,
        charts=_charts(trend.periods, series),
        ages=list(AGE_BUCKETS),
        sparklines=sparklines,
        has_more=len(listed) > query.page * ROWS,
        describe=describe,
        feeds=context.site.feeds(),
    )


def _figures(points: Sequence[Point | None], field: str) -> list[float | None]:
    return [None if point is None else getattr(point, field) for point in points]


def _share_tick(share: float) -> str:
    return f"{share * 100:.3g}%"


def _charts(periods: Sequence[Period], series: Mapping[str, Sequence[Point | None]]) -> list[Chart]:
    def lines_of(field: str) -> dict[str, list[float | None]]:
        return {name: _figures(points, field) for name, points in series.items()}

    return [
        line_chart("Hit rate", periods, lines_of("hit_rate"), percent, _share_tick, least_top=1.0),
        line_chart("Money saved", periods, lines_of("usd_saved"), units.dollars, dollar_tick, least_top=0.02),
        line_chart("Stale reads, as measured", periods, lines_of("stale_rate"), percent, _share_tick, least_top=0.01),
    ]


def _page_of(items: Sequence[T], number: int) -> Sequence[T]:
    return items[(number - 1) * ROWS : number * ROWS]


def contract(context: RequestContext[ContractQuery]) -> Response:
    """Each function's terms beside its measured staleness, and what `useby suggest` would change."""
    declared = context.site.contract
    counters = context.site.history.under_present_terms()
    number = context.query.page
    counted = with_staleness(summarise(counters))["functions"]
    # A function that the store has counted is listed even if its terms are not known here.
    readers: dict[str, Mapping[str, Any] | None] = {
        name: None for name, row in counted.items() if row["layer"] not in ("action", PROVIDER)
    }
    readers |= {row["name"]: row for section in ("answers", "tools") for row in declared.get(section, ())}
    actions = declared.get("actions", ())
    suggestions = suggest(counters, context.query.budget / 100)
    return page(
        "contract",
        context.viewer,
        query=context.query,
        is_declared=any(declared.values()),
        readers=_page_of(sorted(readers.items()), number),
        actions=_page_of(actions, number),
        suggestions=_page_of(suggestions, number),
        has_more=max(len(readers), len(actions), len(suggestions)) > number * ROWS,
        counted=counted,
        describe=describe,
        fewest_looks=FEWEST_LOOKS,
    )


def prefix_breaks(context: RequestContext[OverviewQuery]) -> Response:
    """What the providers' prompt caches held and lost, by model and by cause."""
    trend = context.site.history.trend(context.query.span)
    report = trend.report
    periods = trend.periods
    models = [(name, row) for name, row in report["functions"].items() if row.get("provider_requests")]
    models.sort(key=lambda model: -model[1]["provider_requests"])
    total = report["layers"].get(PROVIDER)
    rows = [_providers_row(period) for period in periods]
    tokens = [row.get("provider_tokens", {}) for row in rows]
    cached = {"cached": [each.get("cached", 0) / each["input"] if each.get("input") else None for each in tokens]}
    breaks = {
        cause: [row.get("prefix_breaks", {}).get(cause, 0) if row else None for row in rows]
        for cause in (total or {}).get("prefix_breaks", ())
    }
    charts = [
        line_chart("Input read from the provider's cache", periods, cached, percent, _share_tick, 1.0),
        line_chart("Breaks", periods, breaks, "{:,.0f}".format, count_tick, 2),
    ]
    return page(
        "prefix", context.viewer, query=context.query, spans=SPANS, total=total, models=models[:ROWS], charts=charts
    )


def _providers_row(period: Period) -> Mapping[str, Any]:
    own = {name: amount for name, amount in period.counters.items() if name.startswith(f"{PROVIDER}\t")}
    row: Mapping[str, Any] = summarise(own)["layers"].get(PROVIDER, {})
    return row


ENDPOINTS = [
    Endpoint("GET", "/", "tenants", overview, OverviewQuery, is_page=True),
    Endpoint("GET", "/contract", "operator", contract, ContractQuery, is_page=True),
    Endpoint("GET", "/prefix", "operator", prefix_breaks, OverviewQuery, is_page=True),
]
