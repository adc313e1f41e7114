"""The httpx transport that puts a `ModelCache` under an OpenAI, Anthropic or Gemini client.

It only translates, for sync and async clients and for httpx and httpx2. A request that must be sent goes through the
client's own transport, so its proxy, timeout and TLS settings stay as they were.
"""

from collections.abc import AsyncIterator, Iterator
from functools import cache, partial
from types import ModuleType
from typing import Any, Self

from useby.core.errors import Error
from useby.core.ext import AWAITING, BLOCKING, IO, complete
from useby.integrations.llm._compat import Internals
from useby.integrations.llm.http import Body, ReplayedBreak, Request, Response, without_framing
from useby.integrations.llm.model_cache import ModelCache
from useby.integrations.llm.reply_ids import original_url

MAX_HASHED_UPLOAD = 32 * 2**20


class Transport:
    """Both a `BaseTransport` and an `AsyncBaseTransport`, of either library."""

    def __init__(self, model_cache: ModelCache, internals: Internals) -> None:
        self._model_cache = model_cache
        self._internals = internals
        self._http = internals.http

    def handle_request(self, request: Any) -> Any:
        return complete(self._handle(BLOCKING, request))

    async def handle_async_request(self, request: Any) -> Any:
        return await self._handle(AWAITING, request)

    async def _handle(self, io: IO, request: Any) -> Any:
        try:
            body = request.content
        except self._http.RequestNotRead:
            body = await _stand_in_for_upload(io, request)
        url = str(request.url)
        if (original := original_url(url)) != url:
            url = original
            request.url = self._http.URL(url)
        extensions: dict[str, Any] = {}  # those of the provider's response, if it is asked
        send = partial(self._send, io, request, extensions)
        try:
            response = await self._model_cache.respond(
                io, Request(request.method, url, request.headers.raw, body), send, request.headers.__setitem__
            )
        except Error as error:
            if self._internals.sdk_error is None:
                raise
            raise _as_sdk_error(error, self._internals.sdk_error) from error.__cause__
        if isinstance(response.body, bytes):
            stream = self._http.ByteStream(response.body)
            return self._http.Response(response.status, headers=response.headers, stream=stream, extensions=extensions)
        stream = _stream_class(self._http)(self._http, response, response.body)
        made = self._http.Response(response.status, headers=response.headers, stream=stream, extensions=extensions)
        stream.headers = made.headers
        return made

    async def _send(self, io: IO, request: Any, extensions: dict[str, Any], body: bytes | None) -> Response:
        if body is not None:
            original = request
            headers = without_framing(original.headers.raw)
            request = self._http.Request(original.method, original.url, headers=headers, content=body)
            request.extensions = original.extensions  # shared, since the SDK may yet change the timeout in there
        transport = self._internals.transport_for(request.url)
        if io.is_async:
            response = await transport.handle_async_request(request)
        else:
            response = transport.handle_request(request)
        response.request = request
        extensions.update(response.extensions)
        reader = _AsyncBody(response) if io.is_async else _BlockingBody(response)
        return Response(response.status_code, response.headers.raw, reader)

    def close(self) -> None:
        self._internals.http_client.close()

    async def aclose(self) -> None:
        await self._internals.http_client.aclose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


class _BlockingBody:
    """A sync client's response as a `Body`."""

    def __init__(self, response: Any) -> None:
        self._response = response
        self._chunks: Iterator[bytes] = response.iter_bytes()

    async def read_chunk(self) -> bytes | None:
        return next(self._chunks, None)

    async def close(self) -> None:
        self._response.close()


class _AsyncBody:
    """An async client's response as a `Body`."""

    def __init__(self, response: Any) -> None:
        self._response = response
        self._chunks = response.aiter_bytes()

    async def read_chunk(self) -> bytes | None:
        chunk: bytes | None = await anext(self._chunks, None)
        return chunk

    async def close(self) -> None:
        if not self._chunks.ag_running:  # another task may be waiting in it
            await self._chunks.aclose()
        await self._response.aclose()


class _Stream:
    """A `Body` as the stream of an httpx response."""

    headers: Any  # that response's

    def __init__(self, http: ModuleType, response: Response, body: Body) -> None:
        self._http = http
        self._response = response
        self._body = body

    def __iter__(self) -> Iterator[bytes]:
        while (chunk := complete(self._read_chunk())) is not None:
            yield chunk

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while (chunk := await self._read_chunk()) is not None:
            yield chunk

    def close(self) -> None:
        complete(self.aclose())

    async def aclose(self) -> None:
        await self._body.close()
        if cache_id := self._response.header("x-useby-cache-id"):  # a live stream has one only now
            self.headers["x-useby-cache-id"] = cache_id

    async def _read_chunk(self) -> bytes | None:
        try:
            return await self._body.read_chunk()
        except ReplayedBreak as error:
            raise getattr(self._http, error.kind, self._http.ReadError)(str(error)) from None


@cache
def _stream_class(http: ModuleType) -> Any:
    """Each HTTP library insists on its own base classes."""
    return type("Stream", (_Stream, http.SyncByteStream, http.AsyncByteStream), {})


async def _stand_in_for_upload(io: IO, request: Any) -> bytes:
    """What identifies a streamed body in a recorded run. Its multipart boundary is random, so that is left out."""
    length = request.headers.get("content-length")
    if length is None or int(length) > MAX_HASHED_UPLOAD:
        return f"{length} bytes".encode()
    body: bytes = await request.aread() if io.is_async else request.read()
    boundary = request.headers.get("content-type", "").partition("boundary=")[2]
    return body.replace(boundary.encode(), b"")


def _as_sdk_error(error: Error, sdk_error: type) -> Exception:
    """A copy that is also one of the SDK's errors. It takes any other for a lost connection, and retries it."""
    ours: type = type(error)
    both = _joined(ours, sdk_error)
    copy = both.__new__(both, *error.args)
    vars(copy).update(vars(error))
    return copy.with_traceback(error.__traceback__)


@cache
def _joined(ours: type, theirs: type) -> type[Exception]:
    return type(ours.__name__, (ours, theirs), {"__module__": ours.__module__})
