"""One conditional GET, within limits of size, time and redirects. It sends no cookies or credentials."""

import math
import ssl
from functools import cache

import httpcore2
import httpx2
from msgspec import Struct

from useby.core.ext import Engine, codec
from useby.sources.errors import PageUnavailable, Refused
from useby.sources.web import headers
from useby.sources.web.guard import Guard, web_url
from useby.sources.web.network import Deadline, GuardedNetwork
from useby.sources.web.pauses import Pauses

MAX_REDIRECTS = 10

_REDIRECTS = (301, 302, 303, 307, 308)
_NOT_MODIFIED = 304
_REQUEST_HEADERS = [
    (b"User-Agent", b"useby"),
    (b"Accept", b"text/html, application/xhtml+xml, text/*;q=0.9, application/json;q=0.9, */*;q=0.1"),
    (b"Accept-Encoding", b"gzip"),
]
_UNASKED_ENCODINGS = ("br", "zstd", "compress", "x-compress", "x-gzip")  # may be passed on undecoded
_FAILURES = (OSError, httpcore2.NetworkError, httpcore2.ProtocolError, httpx2.DecodingError)


class Validators(Struct, frozen=True, array_like=True):
    """What to send with the next request, so that an unchanged page costs no body."""

    url: str  # they mean nothing at any other
    headers: list[tuple[bytes, bytes]]


class Response(Struct, frozen=True):
    """The response that ends a chain of redirects."""

    url: httpx2.URL
    headers: httpx2.Headers
    body: bytes | None  # None if it was not modified
    media_type: str
    charset: str | None
    redirects_fresh_for: float  # in seconds: the address may lead elsewhere sooner than the page changes


class Downloader:
    """Fetches pages for one reader, under its guard and its limits."""

    def __init__(self, guard: Guard, max_bytes: int, seconds: float) -> None:
        self._guard = guard
        self._max_bytes = max_bytes
        self._seconds = seconds
        self._pauses = Pauses()

    def get(self, engine: Engine, url: httpx2.URL, known: Validators | None) -> Response:
        """Follow `url` to its page. Raises `Refused` or `PageUnavailable`."""
        network = GuardedNetwork(self._guard, Deadline(self._seconds))
        redirects_fresh_for = math.inf
        try:
            with httpcore2.ConnectionPool(ssl_context=_trust(), network_backend=network) as pool:
                for _ in range(MAX_REDIRECTS + 1):
                    if left := self._pauses.left(engine, url):
                        message = f"{url.host} asked to be left alone for another {left:.0f} s."
                        raise PageUnavailable(message, retry_after=left)
                    conditions = known.headers if known and known.url == _shown(url) else []
                    target = httpcore2.URL(scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path)
                    sent = [(b"Host", url.netloc), *_REQUEST_HEADERS, *conditions]
                    with pool.stream("GET", target, headers=sent) as raw:
                        reply = httpx2.Response(raw.status, headers=raw.headers, content=raw.iter_stream())
                        if reply.status_code not in _REDIRECTS or "location" not in reply.headers:
                            self._check_status(engine, url, reply, was_conditional=bool(conditions))
                            return self._read(url, reply, redirects_fresh_for)
                    redirects_fresh_for = min(redirects_fresh_for, headers.seconds_fresh(reply.headers, engine.clock()))
                    url = web_url(reply.headers["location"], url)
        except Refused:  # it is an OSError too
            raise
        except (TimeoutError, httpcore2.TimeoutException):
            raise PageUnavailable(f"{url.host} did not send the page within {self._seconds:g} s.") from None
        except _FAILURES as error:
            raise PageUnavailable(f"{url.host} could not be read: {str(error) or type(error).__name__}.") from error
        raise Refused(f"{url.host} redirected more than {MAX_REDIRECTS} times.")

    def _check_status(self, engine: Engine, url: httpx2.URL, reply: httpx2.Response, *, was_conditional: bool) -> None:
        status = reply.status_code
        if status in (200, 203) or (status == _NOT_MODIFIED and was_conditional):
            return
        wait = headers.retry_after(reply.headers, engine.clock())
        if wait:
            self._pauses.begin(engine, url, wait)
        answered = f"{status} {reply.reason_phrase}".strip()
        raise PageUnavailable(f"{_shown(url)} answered {answered}.", status, wait)

    def _read(self, url: httpx2.URL, reply: httpx2.Response, redirects_fresh_for: float) -> Response:
        media_type = reply.headers.get("content-type", "text/html").partition(";")[0].strip().lower()
        body = None
        if reply.status_code != _NOT_MODIFIED:
            if not (media_type.startswith("text/") or media_type.endswith(("json", "xml"))):
                raise Refused(f"{_shown(url)} is {media_type[:80]}, and this tool reads only text.")
            body = self._body(url, reply)
        return Response(url, reply.headers, body, media_type, _charset(reply), redirects_fresh_for)

    def _body(self, url: httpx2.URL, reply: httpx2.Response) -> bytes:
        encoding = reply.headers.get("content-encoding", "").lower()
        if "," in encoding or encoding in _UNASKED_ENCODINGS:
            raise Refused(f"{_shown(url)} is compressed as {encoding[:80]}, which was not asked for.")
        body = bytearray()
        for chunk in reply.iter_bytes():  # decompressed, a little at a time
            body += chunk
            if len(body) > self._max_bytes:
                raise Refused(f"{_shown(url)} is larger than the limit of {self._max_bytes:,} bytes.")
        return bytes(body)


@cache
def _trust() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


def _charset(reply: httpx2.Response) -> str | None:
    """None unless the response names an encoding of text that Python has."""
    try:
        b"?".decode(reply.charset_encoding or "", "replace")
    except (LookupError, ValueError):
        return None
    return reply.charset_encoding


def _shown(url: httpx2.URL) -> str:
    """The URL for a message or a note, without a key that is in it."""
    return codec.secrets.struck_out(str(url))
