"""An HTTP exchange in terms that belong to no HTTP library, so that any client or server can use `ModelCache`.

Every method is a coroutine, as in the engine. One that stands over a blocking library never suspends, and
`complete` runs it without an event loop.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

from msgspec import Struct

Header = tuple[bytes, bytes]

# Bodies are passed on decoded, and may be replaced, so these no longer describe them.
_FRAMING = (b"content-encoding", b"content-length", b"transfer-encoding")


class Body(Protocol):
    """A response's body, read as it arrives. Whoever is given one must close it."""

    async def read_chunk(self) -> bytes | None:
        """The next bytes, with any compression undone. None at the end."""

    async def close(self) -> None:
        """Stop reading, at the end or before it. It may be called again."""


class Request(Struct, frozen=True):
    """A request as the application sent it, credentials and all."""

    method: str
    url: str
    headers: Sequence[Header]
    body: bytes


class Response(Struct):
    """A response from the provider, or one for the application."""

    status: int
    headers: list[Header]
    body: bytes | Body

    def header(self, name: str) -> str:
        """The value of the first header with this lower-case name, or an empty string."""
        wanted = name.encode()
        return next((value.decode("latin-1") for key, value in self.headers if key.lower() == wanted), "")

    async def read(self) -> bytes:
        """Read the whole body, and close it."""
        body = self.body
        if isinstance(body, bytes):
            return body
        chunks = []
        try:
            while (chunk := await body.read_chunk()) is not None:
                chunks.append(chunk)
        finally:
            await body.close()
        return b"".join(chunks)

    def passed_on(self, body: bytes | Body, more_headers: list[Header]) -> "Response":
        """This response of the provider's, with another body.

        If the provider is a useby gateway, its labels are left out: they describe its cache, and not this one.
        """
        headers = [header for header in without_framing(self.headers) if not header[0].lower().startswith(b"x-useby-")]
        return Response(self.status, headers + more_headers, body)


# Sends the request to the provider: with the body that it is given, or as it came if that is None.
Send = Callable[[bytes | None], Awaitable[Response]]
# Gives the request a header, by name and value, whenever it is sent from now on.
SetHeader = Callable[[str, str], None]


class ReplayedBreak(Exception):
    """Raised by a replayed body at the place where the recorded one broke off.

    `kind` names the class of the error that the HTTP library raised then.
    """

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


def without_framing(headers: Sequence[Header]) -> list[Header]:
    """The headers that still hold once a body has been decoded or replaced."""
    return [header for header in headers if header[0].lower() not in _FRAMING]
