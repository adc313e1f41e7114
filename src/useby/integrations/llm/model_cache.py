"""`ModelCache`: answers one HTTP request to a model API, from the engine or from the provider.

It knows nothing of any SDK or HTTP library. It is given a `Request` and a way to send it, and returns a `Response`.
`transport.py`, `bedrock.py` and `litellm.py` do that for the SDKs.
"""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from msgspec.structs import replace

from useby.context import Rewriter
from useby.core.errors import ContractError, missing_extra
from useby.core.ext import IO, Call, PendingCall, Result, begin, log, units
from useby.integrations.failure import SourceFailed
from useby.integrations.llm import clock, credentials
from useby.integrations.llm.dates import end_of_stated_day
from useby.integrations.llm.embeddings import EmbeddingsExchange
from useby.integrations.llm.functions import Functions
from useby.integrations.llm.http import Request, Response, Send, SetHeader
from useby.integrations.llm.inert import Inert
from useby.integrations.llm.near_repeats import NearRepeats
from useby.integrations.llm.reply_ids import original_body
from useby.integrations.llm.requests import ParsedRequest, RequestParser
from useby.integrations.llm.review import HOSTED_TOOL_REMEDY, Observer, Reviewer, count_saved
from useby.integrations.llm.stable import send_stable
from useby.integrations.llm.streams import followed, passed_on_live
from useby.integrations.llm.tool_calls import ToolCallCheck
from useby.integrations.llm.upstream import Upstream
from useby.integrations.llm.values import labels, reply_in, response_from, value_of
from useby.providers import MALFORMED, MESSAGE_APIS, Json, ModelApi, Reply, api_at, api_for_body
from useby.providers.embeddings import EMBEDDINGS
from useby.providers.replies import FROM_FALLBACK

if TYPE_CHECKING:
    from useby.cache import Cache

# Takes the API's name and a request's body, and returns the body to send.
Rewrite = Callable[[str, Json], Json]

# LiteLLM, and its proxy, say here how many other models it tried.
FALLBACKS_HEADER = "x-litellm-attempted-fallbacks"

_LAST_EVENT_BYTES = 64
_STREAM_TYPES = ("text/event-stream", "application/vnd.amazon.eventstream")


class ModelCache:
    """The caching of one client's requests. `wrap` documents the arguments; `options` are those of the contract."""

    def __init__(
        self,
        cache: "Cache",
        options: Mapping[str, Any],
        *,
        account: str | None = None,
        pure_tools: Iterable[str] = (),
        round_clock: units.Duration | None = None,
        rewrite: Rewrite | None = None,
        stable_prefix: bool = False,
        observers: Sequence[Observer] = (),
        is_shared: bool = False,
    ) -> None:
        """`is_shared`: it serves many callers, as in a gateway, so a new credential is nothing to warn of."""
        _check(options, account)
        self._cache = cache
        self._inert = Inert(options.get("ignore") or ())
        contract = {name: value for name, value in options.items() if name != "ignore"}
        if stable_prefix:  # it changes what the model reads
            contract["versions"] = {**(contract.get("versions") or {}), "stable_prefix": "1"}
        self._functions = Functions(cache, contract, rewrite, self._inert)
        self._clock_step = None if round_clock is None else clock.read_step(round_clock)
        self._near_repeats = NearRepeats()
        self._reviewer = Reviewer(options.get("store_if"), observers)
        self._parser = RequestParser(self._inert)
        self._rewrite = rewrite
        self._rewriter = Rewriter(cache) if stable_prefix else None
        self._pure_tools = frozenset([pure_tools] if isinstance(pure_tools, str) else pure_tools)
        self._named_account = None if account is None else f"account {account}"
        self._first_account: str | None = None
        self._is_shared = is_shared
        self._is_behind_gateway = False  # one that has answered from its own store
        self._logged: set[str] = set()

    async def respond(self, io: IO, request: Request, send: Send, set_header: SetHeader | None = None) -> Response:
        """The response to give the application. `send` is called only if the provider must be asked.

        An error status is a response like any other. An exception from `send` passes through, unless a stale reply
        may stand in. If the response's body is a `Body`, the caller must close it. `set_header` is needed
        wherever `send` may lead to a gateway.
        """
        upstream = Upstream(request, send, set_header, self._note_gateway)
        if self._is_behind_gateway:
            upstream.forbid_caches()
        parsed = self._prepare(upstream)
        upstream.credentials = [*credentials.in_headers(request.headers), *parsed.credentials]
        keyed = [each for each in upstream.credentials if each[0] not in self._inert.headers]
        account = self._named_account or credentials.digest_of(keyed)
        if account != self._first_account and not (parsed.is_always_sent or self._is_shared):
            self._note_account(account)
        try:
            if parsed.api is EMBEDDINGS and not parsed.is_always_sent:
                return await EmbeddingsExchange(
                    io, upstream, parsed, account, self._functions, self._reviewer
                ).respond()
            call = self._functions.call(parsed, account)
            try:
                return await self._exchange(io, upstream, parsed, call, account)
            except BaseException as error:
                call.let_go(error)
                raise
        except SourceFailed as failure:
            return upstream.response_for(failure)

    def with_rounded_clock(self, request: Request) -> bytes | None:
        """The body that `round_clock` makes of this request's, or None if it changes nothing."""
        engine = self._cache.engine
        if self._clock_step is None or engine.mode != "on" or (api := api_at(urlsplit(request.url).path)) is None:
            return None
        with suppress(*MALFORMED):
            fields = json.loads(request.body)
            if clock.round_clock(api_for_body(api, request.url, fields), fields, self._clock_step, engine.clock()):
                return _encoded(fields)
        return None

    def _prepare(self, upstream: Upstream) -> ParsedRequest:
        """Parse the request, after the changes that are made both to its key and to what is sent."""
        if (body := original_body(upstream.request.body)) is not None and upstream.takes_another_body:
            upstream.replace_body(body)
        if (body := self.with_rounded_clock(upstream.request)) is not None:
            if upstream.takes_another_body:
                upstream.replace_body(body)
            else:
                self._log_once("round_clock does not apply to a request that its client has already signed for AWS.")
        return self._parser.parse(upstream.request)

    async def _exchange(self, io: IO, upstream: Upstream, parsed: ParsedRequest, call: Call, account: str) -> Response:
        if parsed.api is not None and parsed.asks_for_stream:
            call.expect_stream()
        pending = await begin(io, call)
        if isinstance(pending, Result):
            count_saved(call, pending)
            return self._serve(call, parsed, pending)
        if parsed.api is not None and call.follows is not None:
            return followed(io, call, parsed.api, pending, partial(self._note_reused, call, parsed))
        try:
            self._limit_lifetime(call, parsed, pending)
            if parsed.api is not None and not parsed.is_always_sent and call.engine.mode != "off":
                self._near_repeats.count(call, parsed.api, parsed)
            response, body = await self._send(io, upstream, parsed, call, account)
            sent = parsed if body is None else self._parser.parse(replace(upstream.request, body=body))
            is_stream = _is_stream(sent, response)
            finish = partial(self._finish, io, call, parsed, sent, pending, response, is_stream)
            # Another endpoint may give a large file, which must not be held back until it has all arrived.
            if (is_stream or sent.api is None) and not isinstance(response.body, bytes):
                return passed_on_live(io, call, sent.api, response, response.body, pending, finish)
            whole = await response.read()
        except BaseException as error:
            if (stale := await pending.fail(io, error)) is None:
                raise
            return self._serve(call, parsed, stale)
        result = await finish(whole, None, True)
        return response.passed_on(whole, labels(result.source, result.age, result.cache_id))

    def _serve(self, call: Call, parsed: ParsedRequest, result: Result[Any]) -> Response:
        self._note_reused(call, parsed, result.data)
        return response_from(call, result)

    def _note_reused(self, call: Call, parsed: ParsedRequest, value: Json) -> None:
        if call.parent is not None and parsed.api is not None and parsed.api.history_key:
            self._note_tool_calls(call, parsed, reply_in(parsed.api, value))

    async def _finish(
        self,
        io: IO,
        call: Call,
        asked: ParsedRequest,
        sent: ParsedRequest,
        pending: PendingCall,
        response: Response,
        is_stream: bool,
        body: bytes,
        broke: list[str] | None,
        has_reached_end: bool,
    ) -> Result[Any]:
        """End a call that the provider answered. `sent` is the request that was `asked`, after any rewrite."""
        value = value_of(response, body)
        if sent.deals_in_credentials:
            value["body"] = credentials.redacted(body)
        if broke:
            # It is a value all the same, so that a replay gives the same bytes and then the same error.
            value["broke"] = broke
            pending.mark_uncacheable("the reply broke off")
        if response.header(FALLBACKS_HEADER) not in ("", "0"):
            pending.mark_uncacheable(FROM_FALLBACK)
        if sent.api is not None:
            if not has_reached_end and sent.api.end_mark not in body[-_LAST_EVENT_BYTES:]:
                pending.mark_uncacheable("the stream did not reach its end")
            try:
                review = await self._reviewer.review(io, call, sent, value["body"], is_stream)
            except BaseException as error:
                await pending.fail(io, error, may_fall_back=False)
                raise
            review.report(pending)
            value["tokens"] = [review.usage.input, review.usage.output]
            if review.reply is not None and not review.flaw and not asked.is_always_sent:
                value |= _fields_for_reuse(sent.api, asked, review.reply)
            self._note_tool_calls(call, sent, review.reply)
        return await pending.finish(io, value)

    async def _send(
        self, io: IO, upstream: Upstream, parsed: ParsedRequest, call: Call, account: str
    ) -> tuple[Response, bytes | None]:
        """The provider's response, and the body sent if it is not the caller's own. Under "off" and "shadow" it is."""
        api = parsed.api
        body = None
        if api and api.history_key and parsed.is_readable and call.engine.mode == "on" and upstream.takes_another_body:
            if self._rewrite is not None:
                body = _encoded(self._rewrite(api.name, json.loads(parsed.body)))
            if self._rewriter is not None and api.name in MESSAGE_APIS:
                return await send_stable(io, self._rewriter, upstream, api.name, body, account)
        return await upstream.send(body), body

    def _limit_lifetime(self, call: Call, parsed: ParsedRequest, pending: PendingCall) -> None:
        """Apply what the request alone says of how long its reply, and any answer made from it, may be kept."""
        frame = pending.context.frame
        if parsed.api is None or frame is None or call.engine.mode == "off":
            return
        if parsed.is_always_sent:
            if call.parent is not None and parsed.is_readable and parsed.api.uses_server(parsed.fields):
                reason = f"its request to {parsed.api.name} uses a hosted tool, or state that the provider holds"
                call.parent.mark_uncacheable(reason, cause="hosted tool", remedy=HOSTED_TOOL_REMEDY)
            return
        with suppress(*MALFORMED):
            end = end_of_stated_day(parsed.api, parsed.fields, call.started)
            if end is not None and end < call.started + call.function.contract.lifetime:
                self._log_once(
                    "A prompt gives today's date, so its reply, and any answer made from it, ends at midnight. "
                    "To keep them longer, leave the date out of the prompts that do not need it."
                )
            if end is not None:
                frame.until = min(frame.until, end)

    def _note_tool_calls(self, call: Call, parsed: ParsedRequest, reply: Reply | None) -> None:
        """Have the cached function that made this request, if any, account for the tools that the reply asks for."""
        frame = call.parent
        if frame is None or parsed.api is None or reply is None:
            return
        check = frame.call.value_check(ToolCallCheck, call)
        try:
            check.note_request(parsed.api, parsed.fields)
            check.note_reply(parsed.api, parsed.fields, reply, self._pure_tools)
        except MALFORMED:
            frame.mark_uncacheable("the tool calls in its model's reply could not be read")

    def _note_account(self, account: str) -> None:
        if self._first_account is None:
            self._first_account = account
        else:
            self._log_once(
                "A wrapped client's credential has changed, so the replies to the earlier one are not reused. "
                'If both belong to one account, as a rotating token does, give wrap account="a name for it".'
            )

    def _note_gateway(self) -> None:
        self._is_behind_gateway = True

    def _log_once(self, message: str) -> None:
        if message not in self._logged:
            self._logged.add(message)
            log.warning(message)


def require_llm_extra() -> None:
    """Raise unless replies can be priced, and checked against a schema. Only the demo's script can do without."""
    for package in ("genai_prices", "jsonschema"):
        if find_spec(package) is None:  # not imported here: they are slow to load, and a hit needs neither
            raise missing_extra("llm", ImportError(name=package))


def _check(options: Mapping[str, Any], account: object) -> None:
    if "volatility" not in options:
        raise ContractError('wrap needs a volatility, such as volatility="hours-fresh".')
    if unusable := {"key", "question"} & options.keys():
        raise ContractError(f"wrap does not take {min(unusable)}=: the whole request is the key.")
    if account is not None and not (isinstance(account, str) and account.strip()):
        raise ContractError(
            f'account is a name for whoever the credential belongs to, such as "acme", not {account!r}.'
        )


def _encoded(fields: Json) -> bytes:
    return json.dumps(fields, separators=(",", ":")).encode()


def _fields_for_reuse(api: ModelApi, asked: ParsedRequest, reply: Reply) -> Json:
    """What a hit on this reply will need to know of it."""
    fields: Json = {}
    if api.history_key and isinstance(reply_id := reply.get(api.reply_id_key), str) and reply_id:
        fields["id"] = reply_id
    if asked.likeness is not None:
        fields |= asked.likeness.fields_for_value(api, asked.fields, reply)
    return fields


def _is_stream(sent: ParsedRequest, response: Response) -> bool:
    """Some servers label a stream as JSON, so the request has a say too."""
    return sent.asks_for_stream or response.header("content-type").lower().startswith(_STREAM_TYPES)
