"""Tells secrets among a call's arguments, by their type, their name, or their place in a URL.

A secret is keyed and recorded by its digest, so that no store, ledger or message holds it. Taking an ordinary value for
a secret costs only a less readable record, so a doubtful name such as `token` counts.
"""

import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from useby.core.base.classes import field_names, take_apart
from useby.core.base.urls import secret_spans

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_ENDING = re.compile(
    r"(^| )(password|passwd|passphrase|secret|apikey|authorization|credential|cookie|bearer|jwt|dsn|cvv|cvc"
    r"|connection string"
    r"|(api|secret|private|access|signing|encryption|subscription|auth|license|master) key"
    r"|(access|refresh|auth|api|bearer|id|session|oauth|bot|secret|private|security) token)s?$|^auth$"
)
# A key that is named for its service, a personal access token, and a database's address, which may hold its password.
_LIKELY_SECRET_ENDING = re.compile(
    r"(^| )((open ?ai|anthropic|gemini|google|azure|aws|groq|mistral|cohere|stripe|tavily|service|account|app) key"
    r"|(github|git hub|gitlab) pat|(database|db|postgres|mongo|mongodb|redis|broker) (url|uri))$"
)
# A token after one of these words is a place in a listing, a piece of text or a currency.
_NOT_A_CREDENTIAL = re.compile(
    r"(page|paging|pagination|next|prev|previous|continuation|cursor|sync|resume|idempotency"
    r"|first|last|start|end|stop|max|eos|bos|pad|unk|sep|cls|mask|input|output|from|to|base|quote) token$"
)
_EQUALS = ord("=")  # a number is found in bytes several times faster than bytes are
_AT = ord("@")
_LONGEST_NAME = 64
_MOST_REMEMBERED = 4096
_DEEPEST = 8


class Hidden(str):
    """What a reader of records sees in place of a secret."""

    digest: str

    def __new__(cls, digest: str) -> "Hidden":
        hidden = super().__new__(cls, f"<secret {digest[:8]}>")
        hidden.digest = digest
        return hidden

    def __getnewargs__(self) -> tuple[str]:
        return (self.digest,)


class PartlyHidden(str):
    """What a reader of records sees in place of a text that has secrets inside it."""

    parts: list[str]
    """Plain text and a secret's digest, by turns."""

    def __new__(cls, parts: list[str]) -> "PartlyHidden":
        hidden = super().__new__(cls, "".join(Hidden(part) if index % 2 else part for index, part in enumerate(parts)))
        hidden.parts = parts
        return hidden

    def __getnewargs__(self) -> tuple[list[str]]:  # type: ignore[override]
        return (self.parts,)


def split(text: str) -> list[str]:
    """The text's plain parts and the secrets in its URLs, by turns. It has one part if it holds none."""
    parts = []
    position = 0
    for start, end in secret_spans(text):
        parts += [text[position:start], text[start:end]]
        position = end
    return [*parts, text[position:]]


def struck_out(text: str) -> str:
    """The text with a short digest in place of each secret in its URLs. That result is its own result too."""
    parts = split(text)
    parts[1::2] = [Hidden(hashlib.sha256(part.encode(errors="replace")).hexdigest()) for part in parts[1::2]]
    return "".join(parts)


def is_inside(encoded: bytes) -> bool:
    """Whether a text anywhere in this encoding may have a secret in a URL. One search is quicker than one for each."""
    return (_EQUALS in encoded or _AT in encoded) and bool(secret_spans(encoded.decode("latin-1")))


def words_of(name: str) -> str:
    """`X-Api-Key`, `apiKey` and `API_KEY` all end in "api key"."""
    return " ".join(_WORD.findall(name)).lower()


def is_surely_secret(name: str) -> bool:
    """Whether the name can hardly mean anything else."""
    return _SECRET_ENDING.search(words_of(name)) is not None


@lru_cache(maxsize=4096)
def is_secret_name(name: object) -> bool:
    """Whether an argument, a field or a dict's entry of this name holds a secret."""
    if not isinstance(name, str) or len(name) > _LONGEST_NAME:
        return False
    if is_surely_secret(name):
        return True
    words = words_of(name)
    if _LIKELY_SECRET_ENDING.search(words):
        return True
    return words.rpartition(" ")[2] == "token" and not _NOT_A_CREDENTIAL.search(words)


def is_secret_type(cls: type) -> bool:
    """Pydantic's `SecretStr`, `SecretBytes` and `Secret`, and any class with their method."""
    return hasattr(cls, "get_secret_value")


def is_text(value: object) -> bool:
    """Whether a value inside an argument could be a secret. A dict there is more likely the schema of one."""
    if type(value) is list or type(value) is tuple:
        return any(type(item) is str or type(item) is bytes for item in value)
    return (type(value) is str or type(value) is bytes) and bool(value)


def texts_in(value: Any, *, is_secret: bool = False, depth: int = _DEEPEST) -> Iterator[str]:
    """The text of each secret inside `value`, so that it can be struck out of an exception that quotes it."""
    cls = type(value)
    if depth == 0:
        return
    if is_secret_type(cls):
        yield from texts_in(value.get_secret_value(), is_secret=True, depth=depth - 1)
    elif isinstance(value, str | bytes):
        text = value if isinstance(value, str) else value.decode(errors="replace")
        if is_secret:
            yield text
            yield text.removeprefix("Bearer ")
        for part in split(text)[1::2]:
            yield from {part, unquote(part), part.strip("'\"{}")}
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from texts_in(item, is_secret=is_secret or is_secret_name(name), depth=depth - 1)
    elif (names := field_names(cls)) is not None:
        with suppress(AttributeError):  # it is incomplete, and so has no encoding either
            yield from texts_in(take_apart(value, names)[0], is_secret=is_secret, depth=depth)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from texts_in(item, is_secret=is_secret, depth=depth - 1)


# Renewal asks a recorded call again, and can do so only in a process that has itself been given the secret.
_remembered: dict[str, object] = {}


def remember(digest: str, secret: object) -> None:
    """Keep a secret in this process's memory, in place of the one that was given longest ago if there are many."""
    _remembered.pop(digest, None)
    _remembered[digest] = secret
    if len(_remembered) > _MOST_REMEMBERED:
        with suppress(KeyError, RuntimeError):  # another thread is doing the same
            del _remembered[next(iter(_remembered))]


def recall(digest: str) -> object:
    """The secret with this digest, or None if this process has not been given it lately."""
    return _remembered.get(digest)
