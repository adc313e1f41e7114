"""Puts a `ModelCache` around LiteLLM's functions.

LiteLLM speaks to a hundred providers through many HTTP clients, and gives every reply in OpenAI's format. So it is
cached from above: each call stands for an OpenAI request, and LiteLLM itself for the server that answers it.
"""

import inspect
import json
import sys
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache, wraps
from types import ModuleType
from typing import Any, Self

from useby.core.ext import AWAITING, BLOCKING, IO, complete
from useby.integrations.llm._compat import hidden_params_of, new_litellm_log, unknown_version
from useby.integrations.llm.http import Body, Header, ReplayedBreak, Response
from useby.integrations.llm.litellm_requests import request_of
from useby.integrations.llm.model_cache import FALLBACKS_HEADER, ModelCache
from useby.providers import Json
from useby.providers.streams import DONE

_CHAT = "/chat/completions"
_PATHS = {"completion": _CHAT, "acompletion": _CHAT, "embedding": "/embeddings", "aembedding": "/embeddings"}
_NEEDED = ("CustomStreamWrapper", "ModelResponse", "ModelResponseStream", "EmbeddingResponse", "provider_list")
_ORIGINAL = "useby_original"

# LiteLLM calls its own functions again to retry. Those calls are part of the one that is already pending.
_is_inside: ContextVar[bool] = ContextVar("useby_litellm", default=False)


def is_module(client: object) -> bool:
    """Whether this is the litellm module."""
    return isinstance(client, ModuleType) and client.__name__ == "litellm"


def is_function(client: object) -> bool:
    """Whether this is one of the functions of LiteLLM's that can be wrapped."""
    return inspect.isfunction(client) and client.__module__.startswith("litellm.") and client.__name__ in _PATHS


def wrap_module(litellm: ModuleType, model_cache: ModelCache) -> None:
    """Replace each of those functions in the module."""
    for name in _PATHS:
        setattr(litellm, name, wrap_function(getattr(litellm, name), model_cache))


def wrap_function(function: Callable[..., Any], model_cache: ModelCache) -> Callable[..., Any]:
    """A function that does the same, through the cache."""
    litellm = sys.modules["litellm"]
    if not all(hasattr(litellm, name) for name in _NEEDED):
        raise unknown_version(litellm)
    original: Callable[..., Any] = getattr(function, _ORIGINAL, function)
    is_async = original.__name__.startswith("a")
    path = _PATHS[original.__name__]
    # `aembedding` names no parameters, and takes those of `embedding`.
    positions = list(inspect.signature(original if path == _CHAT else litellm.embedding).parameters)

    async def answer(io: IO, args: tuple[Any, ...], kwargs: Json) -> Any:
        arguments = dict(zip(positions, args, strict=False), **kwargs)
        return await _Exchange(litellm, io, original, path, arguments).answer(model_cache)

    async def cached_async(*args: Any, **kwargs: Any) -> Any:
        return await (original(*args, **kwargs) if _is_inside.get() else answer(AWAITING, args, kwargs))

    def cached(*args: Any, **kwargs: Any) -> Any:
        if _is_inside.get() or kwargs.get("acompletion") or kwargs.get("aembedding"):  # these return a coroutine
            return original(*args, **kwargs)
        return complete(answer(BLOCKING, args, kwargs))

    wrapper = wraps(original)(cached_async if is_async else cached)
    setattr(wrapper, _ORIGINAL, original)
    return wrapper


class _Exchange:
    """One call of a wrapped function."""

    def __init__(self, litellm: ModuleType, io: IO, function: Callable[..., Any], path: str, arguments: Json) -> None:
        self._litellm = litellm
        self._io = io
        self._function = function
        self._path = path
        self._arguments = arguments
        self._request = request_of(litellm, path, arguments)
        self._live: Any = None  # what LiteLLM returned, if it was asked

    async def answer(self, model_cache: ModelCache) -> Any:
        """What the application is given."""
        response = await model_cache.respond(self._io, self._request, self._send, self._set_header)
        headers = {name.decode(): value.decode() for name, value in response.headers if name.startswith(b"x-useby-")}
        if response.status != 200:
            raise self._litellm.APIError(
                response.status, (await response.read()).decode(), "", self._arguments["model"]
            )
        if response.header("content-type") == "text/event-stream":
            reply = _stream_class(self._litellm)(self._litellm, response.body, self._live, self._arguments)
        elif self._path != _CHAT:  # it may join cached vectors to new ones
            fields = json.loads(await response.read())
            reply = self._litellm.EmbeddingResponse(**fields | {"usage": self._litellm.Usage(**fields["usage"])})
        else:
            reply = self._live or self._litellm.ModelResponse(**json.loads(await response.read()))
        hidden = hidden_params_of(reply)
        if self._live is None:
            hidden.update(cache_hit=True, response_cost=0.0)
        elif reply is not self._live:
            hidden.update(hidden_params_of(self._live))
        hidden["additional_headers"] = {**(hidden.get("additional_headers") or {}), **headers}
        return reply

    def _set_header(self, name: str, value: str) -> None:
        headers = {**(self._arguments.get("extra_headers") or {}), name: value}
        self._arguments = self._arguments | {"extra_headers": headers}

    async def _send(self, body: bytes | None) -> Response:
        arguments = self._arguments if body is None else self._arguments_for(body)
        token = _is_inside.set(True)
        try:
            live = await self._function(**arguments) if self._io.is_async else self._function(**arguments)
        finally:
            _is_inside.reset(token)
        self._live = live
        received = hidden_params_of(live).get("additional_headers") or {}
        headers: list[Header] = [
            (FALLBACKS_HEADER.encode(), str(received.get(FALLBACKS_HEADER, 0)).encode()),
            (b"x-useby-source", str(received.get("llm_provider-x-useby-source", "")).encode()),
        ]
        if self._path == _CHAT and not isinstance(live, self._litellm.ModelResponse):
            return Response(200, [(b"content-type", b"text/event-stream"), *headers], _LiveChunks(self._io, live))
        return Response(200, [(b"content-type", b"application/json"), *headers], _encoded(live))

    def _arguments_for(self, body: bytes) -> Json:
        """The call's arguments, with what has been changed in its request."""
        before = json.loads(self._request.body)
        after = json.loads(body)
        kept = {name: value for name, value in self._arguments.items() if name in after or name not in before}
        return kept | {name: value for name, value in after.items() if value != before.get(name)}


class _LiveChunks:
    """LiteLLM's stream as a `Body` of server-sent events, one to a chunk."""

    def __init__(self, io: IO, stream: Any) -> None:
        self._io = io
        self._stream = stream
        self._chunks = aiter(stream) if io.is_async else iter(stream)
        self._has_ended = False

    async def read_chunk(self) -> bytes | None:
        if self._has_ended:
            return None
        chunks: Any = self._chunks
        chunk = await anext(chunks, None) if self._io.is_async else next(chunks, None)
        self._has_ended = chunk is None
        return b"data: %b\n\n" % (DONE.encode() if chunk is None else _encoded(chunk))

    async def close(self) -> None:
        if self._io.is_async and not self._has_ended:
            await self._stream.aclose()


class _Stream:
    """A `Body` of server-sent events as LiteLLM's stream of chunks. It may be read in a sync or an async loop."""

    # These are the base class's.
    chunks: list[Any]
    model: str
    custom_llm_provider: str

    def __init__(self, litellm: ModuleType, body: bytes | Body, live: Any, arguments: Json) -> None:
        model = getattr(live, "model", arguments.get("model"))
        provider = getattr(live, "custom_llm_provider", "cached_response")  # as LiteLLM's own cache has it
        # The router builds a stream of its own around this one, from what the base class holds.
        log = getattr(live, "logging_obj", None) or new_litellm_log(model, arguments.get("messages") or [])
        litellm.CustomStreamWrapper.__init__(self, iter(()), model, log, provider, arguments.get("stream_options"))
        self._litellm = litellm
        self._body = None if isinstance(body, bytes) else body
        self._events = deque(body.split(b"\n\n") if isinstance(body, bytes) else ())
        self._unfinished = b""

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if (chunk := complete(self._next())) is None:
            raise StopIteration
        return chunk

    async def __anext__(self) -> Any:
        if (chunk := await self._next()) is None:
            raise StopAsyncIteration
        return chunk

    def close(self) -> None:
        complete(self.aclose())

    async def aclose(self) -> None:
        self._events.clear()
        if self._body is not None:
            await self._body.close()

    async def _next(self) -> Any:
        while True:
            while self._events:
                data = self._events.popleft().removeprefix(b"data: ")
                if data and data != DONE.encode():
                    self.chunks.append(self._litellm.ModelResponseStream(**json.loads(data)))
                    return self.chunks[-1]
            try:
                if self._body is None or (more := await self._body.read_chunk()) is None:
                    return None
            except ReplayedBreak as error:
                raise self._litellm.APIConnectionError(str(error), self.custom_llm_provider, self.model) from None
            *whole, self._unfinished = (self._unfinished + more).split(b"\n\n")
            self._events += whole


@cache
def _stream_class(litellm: ModuleType) -> Any:
    """Frameworks tell a stream from a reply by its class."""
    return type("Stream", (_Stream, litellm.CustomStreamWrapper), {})


def _encoded(reply: Any) -> bytes:
    return json.dumps(reply.model_dump(mode="json", warnings=False)).encode()
