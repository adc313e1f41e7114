"""Answers an embeddings request input by input, and sends only the inputs that missed."""

import json
from typing import Any

import msgspec
from msgspec.structs import replace

from useby.core.ext import IO, Call, PendingCall, Result, begin, codec, interrupts
from useby.integrations.llm.functions import Functions
from useby.integrations.llm.http import Response
from useby.integrations.llm.requests import ParsedRequest
from useby.integrations.llm.review import Reviewer, count_saved
from useby.integrations.llm.upstream import Upstream
from useby.integrations.llm.values import labels, value_of
from useby.providers import MALFORMED, Json
from useby.providers.embeddings import EMBEDDINGS

# An input's canonical bytes, since a list of token ids cannot be a dict's key.
InputId = bytes


class EmbeddingsExchange:
    """One request, whose distinct inputs are each a call of their own."""

    def __init__(
        self, io: IO, upstream: Upstream, parsed: ParsedRequest, account: str, functions: Functions, reviewer: Reviewer
    ) -> None:
        self._io = io
        self._upstream = upstream
        self._parsed = parsed
        self._account = account
        self._functions = functions
        self._reviewer = reviewer
        inputs = EMBEDDINGS.inputs(parsed.fields)
        self._order = [codec.canonical(each) for each in inputs]
        self._inputs = dict(zip(self._order, inputs, strict=True))
        self._calls: list[Call] = []  # each is listed before it begins, since an interrupt may come at any point
        self._results: dict[InputId, Result[Any]] = {}
        self._pending: dict[InputId, tuple[Call, PendingCall]] = {}
        self._live: Response | None = None

    async def respond(self) -> Response:
        """The response, with an embedding for each input."""
        try:
            await self._resolve()
            if len({result.data["model"] for result in self._results.values()}) > 1:
                # The model's name has moved, which has ended the old entries. Two models' vectors must not be mixed.
                await self._resolve()
        except BaseException as error:
            for call in self._calls:
                call.let_go(error)
            raise
        results = [self._results[input_id] for input_id in self._order]
        items = [result.data["item"] for result in results]
        tokens = sum(result.data["tokens"][0] for result in results)
        body = msgspec.json.encode(EMBEDDINGS.reply_of(items, results[0].data["model"], tokens))

        sources = {result.source for result in results}
        source = next((worst for worst in ("stale", "live") if worst in sources), results[0].source)
        age = max(result.age for result in results)
        headers = labels(source, age, ", ".join(result.cache_id for result in results))
        if self._live is not None:
            return self._live.passed_on(body, headers)
        return Response(200, [(b"content-type", b"application/json"), *headers], body)

    async def _resolve(self) -> None:
        """Get a result for every input, or raise. No call is left pending."""
        self._results = {}
        try:
            await self._begin_each()
            if self._pending:
                await self._fetch()
        except BaseException as error:
            for input_id, (_, pending) in self._pending.items():
                if (stale := await pending.fail(self._io, error)) is not None:
                    self._results[input_id] = stale
            self._pending = {}
            if len(self._results) < len(self._inputs):
                raise

    async def _begin_each(self) -> None:
        failure = None
        # In one order everywhere, so that two batches never each wait for an input that the other is fetching.
        for input_id in sorted(self._inputs):
            part = self._parsed.key_fields | {"input": self._inputs[input_id]}
            call = self._functions.call(self._parsed, self._account, part)
            self._calls.append(call)
            try:
                outcome = await begin(self._io, call)
            except Exception as error:  # a replayed failure was recorded for every input, and each must be used up
                interrupts.pass_on_interrupt(error)
                failure = failure or error
                continue
            if isinstance(outcome, Result):
                count_saved(call, outcome)
                self._results[input_id] = outcome
            else:
                self._pending[input_id] = (call, outcome)
        if failure is not None:
            raise failure

    async def _fetch(self) -> None:
        missed = [input_id for input_id in self._inputs if input_id in self._pending]
        call = self._pending[missed[0]][0]
        if missed == self._order or call.engine.mode != "on" or not self._upstream.takes_another_body:
            sent = self._order
            response = await self._upstream.send()
        else:
            sent = missed
            request = json.loads(self._parsed.body) | {"input": [self._inputs[input_id] for input_id in missed]}
            response = await self._upstream.send(json.dumps(request).encode())
        text = value_of(response, await response.read())["body"]
        review = await self._reviewer.review(self._io, call, self._parsed, text, is_stream=False)
        items = dict(zip(sent, self._items_in(response, text, len(sent)), strict=True))
        self._live = response

        # The provider counts tokens for the batch, so each input takes a share by its length.
        tokens_left = review.usage.input
        length_left = total_length = sum(map(len, missed))
        model = review.reply and review.reply.get("model")
        for input_id in missed:
            tokens = tokens_left * len(input_id) // length_left
            tokens_left -= tokens
            length_left -= len(input_id)
            _, pending = self._pending.pop(input_id)
            review.report(pending, share=len(input_id) / total_length)
            if not EMBEDDINGS.is_usable(items[input_id]):
                pending.mark_uncacheable("the embedding is empty, all zeros or not a number")
            value = {"item": items[input_id], "model": model, "tokens": [tokens, 0]}
            self._results[input_id] = await pending.finish(self._io, value)

    def _items_in(self, response: Response, text: str | bytes, expected: int) -> list[Json]:
        """The reply's items, without their indexes. Raises SourceFailed unless each input has one."""
        try:
            items = EMBEDDINGS.items(json.loads(text), expected)
            return [{name: value for name, value in item.items() if name != "index"} for item in items]
        except MALFORMED:
            error = {"error": {"message": f"The reply does not hold {expected} embeddings: {text!s:.200}"}}
            raise self._upstream.failure(replace(response, status=502), json.dumps(error).encode()) from None
