"""Puts a request through the engine, under the scope, run and freshness that its headers ask for.

What is cached, and for how long, is decided by `ModelCache`, as it is for a wrapped client.
"""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

from msgspec.structs import replace

from useby import Cache
from useby.core.ext import AWAITING, Context, ContextBlock, Freshness, log
from useby.gateway.bill import Bill, model_name
from useby.gateway.directives import Directives
from useby.gateway.meter import Meter
from useby.gateway.recordings import Tape
from useby.gateway.refusal import Refusal
from useby.gateway.settings import Settings
from useby.gateway.steering import Steering
from useby.gateway.trip import Trip
from useby.integrations.llm import credentials
from useby.integrations.llm.http import Header, Request, Response, Send
from useby.integrations.llm.model_cache import ModelCache
from useby.integrations.llm.reply_ids import original_body
from useby.semantic.judges import judge_named

_MOST_CREDENTIALS = 100_000


class Caching:
    """The engine's part in a gateway."""

    def __init__(self, cache: Cache, settings: Settings, meter: Meter, tape: Tape | None) -> None:
        self._cache = cache
        self._meter = meter
        self._tape = tape
        self._always_sent = ModelCache(cache, {"volatility": "real-time"}, is_shared=True)
        self._stored: ModelCache | None = None
        if settings.volatility and tape is None:
            self._stored = ModelCache(cache, _contract(settings), is_shared=True)
        self._named: set[tuple[str, str]] = set()  # each credential that has named a tenant, or a principal

    def reason_not_to_cache(self, trip: Trip, directives: Directives) -> str | None:
        """Why the store has no part in this request, or None if it has. It is empty where that needs no saying."""
        if self._stored is None or trip.route.api is None:
            return ""
        if directives.no_store:
            return "no-store"
        request = Request(trip.method, trip.route.url, trip.headers, b"")
        if credentials.is_signed(request):
            return "a signature cannot be checked here"  # anyone could name its key's id
        if self._has_lost_scope(request, directives):
            return "other requests with this credential named a tenant or principal"
        return None

    async def with_real_ids(self, trip: Trip) -> bytes | None:
        """The body for a request that passes the engine by, if it quotes an id that a hit made up."""
        if self._stored is None or trip.route.api is None:
            return None
        return original_body(await trip.plain_body())

    def records(self, trip: Trip, directives: Directives) -> bool:
        """Whether the request belongs to a run, a recording or a replay."""
        return self._tape is not None or (directives.run is not None and trip.route.api is not None)

    async def respond(
        self, trip: Trip, directives: Directives, send: Send, blocks: AsyncExitStack, *, is_cached: bool
    ) -> Response:
        """The response, with its Cache-Status. `blocks` must stay open until its body has been closed."""
        request = Request(trip.method, trip.route.url, _keyed(trip.headers, directives), await trip.plain_body())
        steering = Steering(directives)
        blocks.enter_context(self._cache.scope(**directives.owners, freshness=_freshness(directives)))
        if self._tape is not None:
            request = self._tape.portable(request, trip.route.name)
            blocks.enter_context(self._tape.block())
        elif directives.run is not None:
            await blocks.enter_async_context(self._cache.run(directives.run))
        blocks.enter_context(ContextBlock(partial(_steered, steering, directives.max_age)))

        model_cache = self._stored if self._stored and is_cached else self._always_sent
        if directives.only_if_cached:
            send = refuse_to_send
        response = await model_cache.respond(AWAITING, request, send, partial(_add_header, trip))
        self._count_hits(trip, steering)
        is_finished = isinstance(response.body, bytes) and response.status < 300
        source = response.header("x-useby-source") or "live"
        response.headers += steering.headers(source, response.header("x-useby-age"), is_finished=is_finished)
        return response

    def _count_hits(self, trip: Trip, steering: Steering) -> None:
        if steering.hits and trip.route.api is not None:
            call = steering.hits[0][0]
            model = trip.route.api.model_asked_for(trip.route.url, call.bound["request"])
            usd = sum(result.saved[1] for _, result in steering.hits)
            self._meter.count(model_name(model), Bill(hits=1, usd_hits=usd))

    def _has_lost_scope(self, request: Request, directives: Directives) -> bool:
        """Once a credential has named a tenant or a principal, its requests that name none may be anyone's."""
        owners = {"tenant": directives.tenant, "principal": directives.principal}
        if not self._named and not any(owners.values()):
            return False
        account = credentials.digest_of([*credentials.in_headers(request.headers), *credentials.in_url(request.url)])
        if len(self._named) < _MOST_CREDENTIALS:
            self._named.update((account, kind) for kind, name in owners.items() if name)
        lost = [kind for kind, name in owners.items() if not name and (account, kind) in self._named]
        if lost and (account, "warned") not in self._named:
            self._named.add((account, "warned"))
            log.warning("A request was not cached: it has no x-useby-%s, unlike others. Send it with all.", lost[0])
        return bool(lost)


async def refuse_to_send(body: bytes | None) -> Response:
    """Stands for the provider under `only-if-cached` (RFC 9111, 5.2.1.7)."""
    raise Refusal(504, "The request says only-if-cached, and no stored reply may be given.")


def _add_header(trip: Trip, name: str, value: str) -> None:
    trip.headers.append((name.encode(), value.encode("latin-1")))


def _contract(settings: Settings) -> dict[str, Any]:
    options: dict[str, Any] = {"volatility": settings.volatility}
    if settings.ttl is not None:
        options["ttl"] = settings.ttl
    if settings.semantic:
        options["semantic"] = True
    if settings.verify:
        options["verify"] = judge_named(settings.verify)
        options["verify_later"] = settings.verify_later
    # A reply to a rewritten prompt must not answer a gateway that sends prompts whole.
    options["versions"] = {"stable_prefix": settings.stable_prefix, "compact": settings.compact}
    return options


def _keyed(headers: Sequence[Header], directives: Directives) -> list[Header]:
    """The tags join the key: of two requests that shared an entry, one would miss its invalidation."""
    keyed = [header for header in headers if header[0].lower() not in (b"cache-control", b"pragma")]
    if directives.reads:
        keyed.append((b"x-useby-reads", ",".join(directives.reads).encode()))
    return keyed


def _freshness(directives: Directives) -> Freshness | None:
    if directives.no_cache:
        return "strict"
    if directives.stale_if_error is not None and not directives.only_if_cached:
        return "stale-ok"
    return None


def _steered(steering: Steering, max_age: int | None, outer: Context) -> Context:
    return replace(outer.intercepted_by((*outer.interceptors, steering)), max_age=max_age)
