"""The page tool. It returns a page's main text, and keeps it no longer than the site allows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, cast

import httpx2
from msgspec import Struct
from msgspec.structs import replace

from useby import cite, valid_until
from useby.cache import Cache
from useby.core.errors import ContractError
from useby.core.ext import Volatility, codec, open_frame, tenant_prefix, units
from useby.sources.tools import AsyncTool, Tool, count, make_tool, read_note, unrepeatable_tool, write_note
from useby.sources.web import headers, text
from useby.sources.web.download import Downloader, Response, Validators
from useby.sources.web.guard import Guard, web_url

MAX_BYTES = 10 * 2**20
TIMEOUT = 20.0

_KEPT_SECONDS = 90 * units.DAY
_LONGEST_LIFETIME = 3_650 * units.DAY  # a site that allows more than this sets no limit


@dataclass(frozen=True)
class Page:
    """A web page, as a model reads it."""

    url: str
    """The address that was asked for. The envelope's `sources` has the one that redirects led to."""
    title: str
    """The HTML title, or "" if it has none."""
    text: str
    """Its main text, a block to a line."""


class _Copy(Struct, frozen=True, array_like=True):
    """The last download. It outlives the entry, so that an expired page still costs only a 304."""

    validators: Validators
    reuse_headers: dict[str, str]
    body_digest: str
    title: str
    text: str


def page_reader(
    cache: Cache,
    *,
    name: str = "read_page",
    volatility: Volatility = "hours-fresh",
    allow: str | Iterable[str] = (),
    max_bytes: int = MAX_BYTES,
    timeout: units.Duration = TIMEOUT,
    **options: Any,
) -> Tool[Page]:
    """A tool that takes a URL and returns a `Page`. It raises `PageUnavailable` or `Refused` if there is none.

    Args:
        cache: Where pages are kept.
        name: The tool's name, for a model, the contract file and the statistics.
        volatility: The longest that a page is kept. The site's `Cache-Control` or `Expires` may shorten that.
        allow: Hosts and networks that may be read though they are not public, such as "10.2.0.0/16".
        max_bytes: The largest page, once it is decompressed.
        timeout: For the whole download, redirects included.
        **options: Those of `cache.tool`.
    """
    pages = Pages(allow, max_bytes, timeout, unrepeatable_tool(cache, name, options.get("shared")))
    return cast("Tool[Page]", _tool(cache, pages, name, is_async=False, volatility=volatility, **options))


def async_page_reader(
    cache: Cache,
    *,
    name: str = "read_page",
    volatility: Volatility = "hours-fresh",
    allow: str | Iterable[str] = (),
    max_bytes: int = MAX_BYTES,
    timeout: units.Duration = TIMEOUT,
    **options: Any,
) -> AsyncTool[Page]:
    """`page_reader`, to be awaited."""
    pages = Pages(allow, max_bytes, timeout, unrepeatable_tool(cache, name, options.get("shared")))
    return cast("AsyncTool[Page]", _tool(cache, pages, name, is_async=True, volatility=volatility, **options))


def _tool(cache: Cache, pages: "Pages", name: str, **options: Any) -> Any:
    def read_page(url: str) -> Page:
        """Read the main text of a web page, given its full URL."""
        return pages.read(url)

    versions = {**(options.pop("versions", None) or {}), **pages.versions}
    return make_tool(cache, read_page, name, versions=versions, **options)


class Pages:
    """Reads pages within one reader's limits. The page tool and the ladder are both built on it."""

    def __init__(
        self, allow: str | Iterable[str], max_bytes: int, timeout: units.Duration, unrepeatable: Callable[[], object]
    ) -> None:
        if type(max_bytes) is not int or max_bytes <= 0:
            raise ContractError(f"max_bytes must be a whole number above zero, not {max_bytes!r}.")
        seconds = units.seconds(timeout, "timeout")
        if not seconds:
            raise ContractError("The timeout must be above zero.")
        guard = Guard(allow)
        self._downloader = Downloader(guard, max_bytes, seconds)
        self._unrepeatable = unrepeatable
        # What one reader was allowed to read must not be served by another.
        self.versions = {"pages": [guard.allowed, max_bytes, text.VERSION]}

    def read(self, written: str) -> Page:
        """Download a page, and tell the engine how long it lasts. Call it inside a tool's body."""
        url = web_url(written)
        frame = open_frame()
        assert frame is not None
        engine = frame.call.engine
        key_scope = frame.call.key_scope
        space = tenant_prefix(key_scope.tenant) + "pages"
        key = codec.digest(codec.canonical([key_scope.owner, self.versions, str(url)]))

        old = read_note(engine, space, key, _Copy)
        asked_at = engine.clock()
        response = self._downloader.get(engine, url, old.validators if old else None)
        new = _updated(old, response)
        count(f"requests:{_outcome(old, new, response)}")

        in_force = httpx2.Headers(dict(response.headers) | new.reuse_headers, encoding="utf-8")
        kept = new if headers.may_be_stored(in_force) else None
        if kept is None:
            frame.mark_uncacheable("the site sent Cache-Control: no-store", cause="no-store")
            frame.call.forbid_snapshot()
        if kept != old:
            write_note(engine, space, key, kept, _KEPT_SECONDS)
        fresh_for = min(headers.seconds_fresh(in_force, asked_at), response.redirects_fresh_for)
        if asked_at + fresh_for <= engine.clock():
            self._unrepeatable()
        elif fresh_for < _LONGEST_LIFETIME:
            valid_until(asked_at + fresh_for)
        cite(response.url.host, str(response.url))
        return Page(codec.secrets.struck_out(str(url)), new.title, new.text)


def _updated(old: _Copy | None, response: Response) -> _Copy:
    """The copy to keep after this response. Text is extracted only from a body that has changed."""
    reuse_headers = headers.reuse_headers(response.headers)
    if response.body is None:
        assert old is not None  # only its validators make a request conditional
        return replace(old, reuse_headers=old.reuse_headers | reuse_headers)
    validators = Validators(codec.secrets.struck_out(str(response.url)), headers.conditions(response.headers))
    body_digest = codec.digest(f"{response.media_type} {response.charset} ".encode() + response.body)
    if old is not None and old.body_digest == body_digest:
        return replace(old, validators=validators, reuse_headers=reuse_headers)
    title, main_text = text.title_and_text(response.body, response.media_type, response.charset)
    return _Copy(validators, reuse_headers, body_digest, title, main_text)


def _outcome(old: _Copy | None, new: _Copy, response: Response) -> str:
    """What a request found, for the statistics."""
    if old is None:
        return "first"
    if response.body is None:
        return "not_modified"
    return "same_text" if (old.title, old.text) == (new.title, new.text) else "changed"
