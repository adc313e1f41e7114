"""Gives each request of a WSGI application its own scope: Flask, Django and any other.

The scope covers the handler and each step of a streamed body. It never stays on the server's thread, and neither does
a block that the request forgot to close.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from useby import Cache
from useby.core.errors import missing_extra
from useby.core.ext import RequestScope
from useby.integrations.web_requests import RequestScopes

try:
    from werkzeug.wrappers import Request
except ImportError as error:
    raise missing_extra("wsgi", error) from error

__all__ = ["ScopeMiddleware"]


class ScopeMiddleware:
    """Opens `cache.scope(tenant=..., principal=...)` around each request, until the server closes its response.

    Args:
        app: The application that it wraps.
        cache: The cache whose scope it opens.
        tenant: A function that is given Werkzeug's `Request`, without the body, and returns the tenant. For None or an
            empty string, the request's private reads run uncached, unless the application opens a scope.
        principal: The same, for the user within the tenant.
    """

    def __init__(
        self,
        app: WSGIApplication,
        cache: Cache,
        *,
        tenant: Callable[[Request], object] | None = None,
        principal: Callable[[Request], object] | None = None,
    ) -> None:
        self.app = app
        self._scopes = RequestScopes(cache, tenant, principal)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        request = Request(environ, populate_request=False, shallow=True)
        request_scope = self._scopes.open(environ, self._scopes.tenant(request), self._scopes.principal(request))
        try:
            with request_scope:
                body = self.app(environ, start_response)
        except BaseException:
            request_scope.close()
            raise
        # A server treats these two specially: it counts a list's length, and has the kernel send a file.
        if type(body) in (list, environ.get("wsgi.file_wrapper")):
            request_scope.close()
            return body
        return _ScopedBody(body, request_scope)


class _ScopedBody:
    """A response whose every step runs in its request's scope."""

    def __init__(self, body: Any, request_scope: RequestScope) -> None:
        self._body = body
        self._chunks: Iterator[bytes] | None = None
        self._request_scope = request_scope

    def __iter__(self) -> Iterator[bytes]:
        return self

    def __next__(self) -> bytes:
        with self._request_scope:
            if self._chunks is None:
                self._chunks = iter(self._body)
            return next(self._chunks)

    def close(self) -> None:
        try:
            if hasattr(self._body, "close"):
                with self._request_scope:
                    self._body.close()
        finally:
            self._request_scope.close()
