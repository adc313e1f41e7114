"""One request's way to its provider.

The rule: what comes back is new. A useby gateway on the way knows nothing of this cache's scopes, tags and rejections,
so a reply from its store is never taken.
"""

from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from useby.integrations.failure import SourceFailed
from useby.integrations.llm.credentials import Credential, is_signed
from useby.integrations.llm.http import Request, Response, Send, SetHeader
from useby.integrations.llm.values import failure_of, labels, replayed_failure

_FROM_A_STORE = ("cached", "renewed", "stale")


class Upstream:
    """Sends the request, and remembers an error response while the engine looks for something to stand in for it."""

    def __init__(
        self, request: Request, send: Send, set_header: SetHeader | None, on_gateway_hit: Callable[[], None]
    ) -> None:
        self._set_header = set_header
        self._on_gateway_hit = on_gateway_hit
        self._has_forbidden_caches = False
        self.request = request
        self._send = send
        self._replacement: bytes | None = None
        self.credentials: list[Credential] = []  # an error's text is recorded without them
        self._refusal: Response | None = None

    @property
    def takes_another_body(self) -> bool:
        """Whether the provider would accept this request's headers with a body other than its own."""
        return not is_signed(self.request)

    def replace_body(self, body: bytes) -> None:
        """Have this body stand for the request's own from now on."""
        self.request = replace(self.request, body=body)
        self._replacement = body

    def forbid_caches(self) -> None:
        """Ask any cache on the way to pass this request on. That header is in no key."""
        self._has_forbidden_caches = True
        given = [value.decode("latin-1") for name, value in self.request.headers if name.lower() == b"cache-control"]
        if self._set_header is not None:
            self._set_header("cache-control", ", ".join([*given, "no-cache"]))

    async def send(self, body: bytes | None = None) -> Response:
        """The provider's response, with its body unread. Raises SourceFailed unless its status is a success."""
        response = await self._send(body or self._replacement)
        if response.header("x-useby-source") in _FROM_A_STORE and not self._has_forbidden_caches:
            if not isinstance(response.body, bytes):
                await response.body.close()
            self._on_gateway_hit()
            self.forbid_caches()
            response = await self._send(body or self._replacement)
        if 200 <= response.status < 300:
            return response
        text = b""
        with suppress(Exception):  # if the body breaks off, the status and headers still say whether to retry
            text = await response.read()
        raise self.failure(response, text)

    def failure(self, response: Response, body: bytes) -> SourceFailed:
        """The exception that carries this error response through the engine."""
        self._refusal = response.passed_on(body, labels("live"))
        return failure_of(response, body, self.credentials)

    def response_for(self, failure: SourceFailed) -> Response:
        """What the application is given for a failure: the provider's own response, or else the recorded one."""
        return self._refusal or replayed_failure(failure)
