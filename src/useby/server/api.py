"""The JSON API.

A handler's docstring is its summary in the OpenAPI document. A change is reported as done only once the store has
it.
"""

from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

import msgspec
from starlette.responses import Response

from useby.core.errors import StoreUnavailable
from useby.core.ext import BLOCKING, complete, units
from useby.ledger.reports import model_call_report, run_report, step_report
from useby.server import schemas, visible
from useby.server.formats import BYTES, as_bytes, replay_report
from useby.server.metrics import MEDIA_TYPE, exposition
from useby.server.routing import Endpoint, as_json
from useby.server.site import Refusal, RequestContext, Site
from useby.server.steps import StepReader

# Longer arguments and values are left out of a page of steps, so that its size is bounded.
LONGEST_IN_A_STEP = 2**14


def replay(context: RequestContext[schemas.ReplayQuery]) -> Response:
    """The value behind a cache_id, as JSON or as its exact bytes."""
    kept = visible.find_snapshot(context.site.ledger, context.viewer, context.request.path_params["cache_id"])
    if kept is None:
        raise visible.no_snapshot()
    if context.query.format == "bytes":
        return as_bytes(kept.snapshot.value)
    return as_json(replay_report(kept.snapshot))


def list_runs(context: RequestContext[schemas.RunsQuery]) -> Response:
    """A page of runs, last started first."""
    runs, newer, older = visible.list_runs(context.site.ledger, context.viewer, context.query)
    pages = {"next": older and f"?{urlencode(older)}", "previous": newer and f"?{urlencode(newer)}"}
    return as_json({"runs": [run_report(run) for run in runs]} | pages)


def get_run(context: RequestContext[schemas.StepsQuery]) -> Response:
    """A run, and a page of its steps in the order that they ended."""
    ledger = context.site.ledger
    query = context.query
    run = visible.named_run(ledger, context.viewer, context.request.path_params["id"], query.tenant)
    reader = StepReader(context, run)
    steps = reader.page(query.after, query.limit, LONGEST_IN_A_STEP)
    reports = [step_report(each) for each in steps]
    for report, each, whole in zip(reports, steps, reader.with_whole_model_calls(steps), strict=True):
        if whole is not each:
            report["model_call"] = model_call_report(whole.step)
    following = None
    if steps and steps[-1].position < run.steps:
        following = "?" + urlencode({"tenant": run.tenant, "after": steps[-1].position, "limit": query.limit})
    return as_json({"run": run_report(run), "steps": reports, "next": following})


def _statistics(site: Site) -> dict[str, Any]:
    if not (report := site.cache.stats())["store"]["available"]:
        raise StoreUnavailable("The store cannot be read, so there are no statistics to show.")
    return report


def get_statistics(context: RequestContext[schemas.StatisticsQuery]) -> Response:
    """Counts of all time, or of a span: in total, by layer and by function."""
    report = _statistics(context.site)
    if (span := context.query.span) != "all":
        report |= context.site.history.trend(span).report
    return as_json(report)


def get_history(context: RequestContext[schemas.HistoryQuery]) -> Response:
    """Hit rate, money saved and measured staleness over time."""
    trend = context.site.history.trend(context.query.span)
    periods = [
        {"start": units.iso(period.start), "end": units.iso(period.end)} | msgspec.structs.asdict(points)
        for period, points in zip(trend.periods, trend.points, strict=True)
    ]
    return as_json({"periods": periods})


def get_metrics(context: RequestContext[None]) -> Response:
    """The statistics, for Prometheus."""
    return Response(exposition(_statistics(context.site), context.site.feeds()), media_type=MEDIA_TYPE)


def invalidate(context: RequestContext[None]) -> Response:
    """End every entry under these tags, in every process, tenant and version."""
    try:
        tags = set(msgspec.json.decode(context.body.decode("utf-8-sig"), type=schemas.Invalidation).tags)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        wanted = f'{{"tags": ["stock:A-1"]}}, in UTF-8, with at most {schemas.MAX_TAGS:,} tags'
        raise Refusal(400, f"{str(error)[:200]}. Nothing was invalidated. Send {wanted}.") from None
    if tags:
        context.site.cache.invalidate(*tags)
    return as_json({"invalidated": len(tags)})


def bump(context: RequestContext[None]) -> Response:
    """A deploy event: every earlier entry becomes unreachable."""
    context.site.cache.bump()
    return as_json({"bumped": True})


def check_health(context: RequestContext[None]) -> Response:
    """Whether the store and the ledger answer. If one does not, the status is 503."""
    site = context.site
    client = site.cache.home.client
    health = schemas.Health(store=False, ledger=False if site.has_ledger else None)
    # Each is asked for something that it does not hold, which costs least.
    with suppress(StoreUnavailable):
        complete(client.call_even_if_down(BLOCKING, client.store.get, "0" * 32))
        health.store = True
    if site.has_ledger:
        with suppress(StoreUnavailable):
            site.ledger.lacks([""])
            health.ledger = True
    if health.store and health.ledger is not False:
        return as_json(health)
    problem = f"The {'ledger' if health.store else 'store'} is unavailable."
    return as_json({"error": problem} | msgspec.structs.asdict(health), 503)


ENDPOINTS = [
    Endpoint(
        "GET",
        "/api/replay/{cache_id:path}",
        "tenants",
        replay,
        schemas.ReplayQuery,
        answer=schemas.Replay,
        other_media=(BYTES,),
    ),
    Endpoint("GET", "/api/runs", "tenants", list_runs, schemas.RunsQuery, answer=schemas.Runs),
    Endpoint("GET", "/api/runs/{id:path}", "tenants", get_run, schemas.StepsQuery, answer=schemas.Steps),
    Endpoint("GET", "/api/stats", "operator", get_statistics, schemas.StatisticsQuery, answer=schemas.Statistics),
    Endpoint("GET", "/api/stats/history", "operator", get_history, schemas.HistoryQuery, answer=schemas.Periods),
    Endpoint("POST", "/api/invalidate", "operator", invalidate, body=schemas.Invalidation, answer=schemas.Invalidated),
    Endpoint("POST", "/api/bump", "operator", bump, answer=schemas.Bumped),
    Endpoint("GET", "/metrics", "operator", get_metrics, other_media=("text/plain",)),
    Endpoint("GET", "/health", "anyone", check_health, answer=schemas.Health),
]
