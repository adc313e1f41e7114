"""The botocore HTTP session that puts a `ModelCache` under boto3's Bedrock client.

It only translates. A request that must be sent goes through the client's own session, as it was signed, so the
client's proxy, timeout and retry settings stay as they were.
"""

import copy
import io
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from typing import Any

from useby.core.errors import ContractError
from useby.core.ext import BLOCKING, complete
from useby.integrations.llm import _compat
from useby.integrations.llm.http import Body, Header, ReplayedBreak, Request, Response
from useby.integrations.llm.model_cache import ModelCache

_BEFORE_SIGNING = "before-sign.bedrock-runtime"


def attach(client: Any, model_cache: ModelCache) -> None:
    """Send all of a boto3 client's requests to `model_cache`. Raises ContractError if it is of another kind."""
    service = client.meta.service_model.service_name
    if service != "bedrock-runtime":
        raise ContractError(f'wrap takes boto3.client("bedrock-runtime"), not a client for {service}.')
    if _compat.package_of(client, "aiobotocore") is not None:
        raise ContractError("wrap takes boto3's own client, not aiobotocore's. Call it through asyncio.to_thread.")
    session = _compat.replace_botocore_session(client, partial(_Session, model_cache))
    client.meta.events.unregister(_BEFORE_SIGNING, unique_id=__name__)
    client.meta.events.register(_BEFORE_SIGNING, session.before_signing, unique_id=__name__)


class _Session:
    """Stands where botocore expects a `URLLib3Session`."""

    def __init__(self, model_cache: ModelCache, original: Any) -> None:
        self._model_cache = model_cache
        self._original = original
        self._response_class = import_module("botocore.awsrequest").AWSResponse
        self._errors = import_module("botocore.exceptions")
        self._urllib3 = import_module("urllib3")

    def before_signing(self, request: Any, **_: object) -> None:
        """The signature covers the body, so this is the last moment at which its clock can be rounded."""
        if body := self._model_cache.with_rounded_clock(Request(request.method, request.url, (), _bytes(request.data))):
            request.data = body

    def send(self, request: Any) -> Any:
        asked = Request(request.method, request.url, _headers(request.headers), _bytes(request.body))
        try:
            send = partial(self._send, request)
            response = complete(self._model_cache.respond(BLOCKING, asked, send, request.headers.__setitem__))
        # InvokeModel's reply is read here, and not by botocore's own reader, which would have raised these.
        except self._urllib3.exceptions.ReadTimeoutError as error:
            raise self._errors.ReadTimeoutError(endpoint_url=request.url, error=error) from error
        except self._urllib3.exceptions.ProtocolError as error:
            raise self._errors.ResponseStreamingError(error=error) from error
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in response.headers}
        if isinstance(response.body, bytes):
            raw = self._urllib3.HTTPResponse(io.BytesIO(response.body), preload_content=False)
        else:
            raw = _RawStream(response.body, self._urllib3.exceptions)
        return self._response_class(request.url, response.status, headers, raw)

    def close(self) -> None:
        self._original.close()

    async def _send(self, request: Any, body: bytes | None) -> Response:
        if body is not None:  # only under an API key, which signs nothing
            request = copy.copy(request)
            request.body = body
            request.headers = request.headers.copy()
            request.headers["Content-Length"] = str(len(body))
        response = self._original.send(request)
        content = _LiveBody(response.raw) if request.stream_output else response.content
        return Response(response.status_code, _headers(response.headers), content)


class _LiveBody:
    """A urllib3 response as a `Body`."""

    def __init__(self, raw: Any) -> None:
        raw.enforce_content_length = True  # botocore leaves this to its own reader, which sees only what we pass on
        self._raw = raw
        self._chunks: Iterator[bytes] = raw.stream()

    async def read_chunk(self) -> bytes | None:
        return next(self._chunks, None)

    async def close(self) -> None:
        self._raw.close()


class _RawStream:
    """A `Body` as the urllib3 response from which botocore reads events."""

    def __init__(self, body: Body, errors: Any) -> None:
        self._body = body
        self._errors = errors

    def stream(self) -> Iterator[bytes]:
        try:
            while (chunk := complete(self._body.read_chunk())) is not None:
                yield chunk
        except ReplayedBreak as error:
            raise self._errors.ProtocolError(str(error)) from None

    def close(self) -> None:
        complete(self._body.close())


def _headers(headers: Any) -> list[Header]:
    return [(_bytes(name), _bytes(value)) for name, value in headers.items()]


def _bytes(data: Any) -> bytes:
    """A header or a body as bytes. InvokeModel's body may be a file, which is left where it was."""
    if isinstance(data, str):
        return data.encode()
    if hasattr(data, "read"):
        position = data.tell()
        content = _bytes(data.read())
        data.seek(position)
        return content
    return bytes(data or b"")
