"""Gives each request of an ASGI application its own scope: FastAPI, Starlette, Django and any other.

The scope covers the request's dependencies, its handler, its streamed body and its background tasks. So does a scope,
transaction, run or replay that a dependency opens, even a `def` one, which runs in a thread.
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from useby import Cache
from useby.core.errors import missing_extra
from useby.integrations.web_requests import RequestScopes

try:
    from starlette.concurrency import run_in_threadpool
    from starlette.requests import Request
    from starlette.types import ASGIApp, Message, Receive, Scope, Send
    from starlette.websockets import WebSocket
except ImportError as error:
    raise missing_extra("asgi", error) from error

__all__ = ["ScopeMiddleware"]


class ScopeMiddleware:
    """Opens `cache.scope(tenant=..., principal=...)` around each HTTP request and WebSocket.

    When the application shuts down, it closes the cache, which writes out the last statistics and snapshots.

    Args:
        app: The application that it wraps.
        cache: The cache whose scope it opens.
        tenant: A function, sync or async, that is given Starlette's `Request` or `WebSocket`, without the body, and
            returns the tenant. For None or an empty string, the request's private reads run uncached, unless a
            dependency opens a scope. Leave it out if a dependency always does.
        principal: The same, for the user within the tenant.
    """

    def __init__(
        self,
        app: ASGIApp,
        cache: Cache,
        *,
        tenant: Callable[[Any], object] | None = None,
        principal: Callable[[Any], object] | None = None,
    ) -> None:
        self.app = app
        self._cache = cache
        self._scopes = RequestScopes(cache, tenant, principal)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, partial(self._close_at_shutdown, send))
        if scope["type"] not in ("http", "websocket"):
            return await self.app(scope, receive, send)
        request = Request(scope) if scope["type"] == "http" else WebSocket(scope, receive, send)
        tenant = await _awaited(self._scopes.tenant(request))
        principal = await _awaited(self._scopes.principal(request))
        request_scope = self._scopes.open(scope, tenant, principal)
        try:
            with request_scope:
                await self.app(scope, receive, send)
        finally:
            request_scope.close()

    async def _close_at_shutdown(self, send: Send, message: Message) -> None:
        """After SIGTERM, uvicorn ends its process by that same signal, so no `atexit` function would do this."""
        if message["type"].startswith("lifespan.shutdown."):
            await run_in_threadpool(self._cache.close)
        await send(message)


async def _awaited(value: object) -> object:
    return await value if inspect.isawaitable(value) else value
