"""Whose work this is, and short names for text."""

from hashlib import sha256

from useby.core import scope
from useby.core.codec import digest


def owner() -> str:
    """The present tenant and principal. It begins as everything that a store holds for that tenant does."""
    context = scope.current.get()
    return scope.tenant_prefix(context.tenant) + digest(context.lanes[0].walls)


def fingerprint(text: str, length: int = 32) -> str:
    return sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:length]
