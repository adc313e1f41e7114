"""Puts values, calls and their differences into a few words. Whatever they hold, the result is one printable line."""

import json
import unicodedata
from itertools import islice
from typing import Any

from useby.core.ext import codec, diff

_MOST_DIFFERENCES = 3
_MOST_ARGUMENTS = 8
_JOINERS = "\u200c\u200d"  # Persian, Indic scripts and emoji are written with them
_WIDTH = 80
_LEAD_IN = _WIDTH // 4  # how much is shown of what two long texts share before they part


def brief(value: Any, width: int = _WIDTH) -> str:
    """A value as JSON, cut to `width` characters."""
    if value is diff.ABSENT:
        return "absent"
    return printable(cut(json.dumps(codec.to_json(value), ensure_ascii=False), width))


def as_read(value: bytes, *, is_stream: bool) -> Any:
    """A recorded value, decoded. A stream of text is that text, since its pieces are cut by chance."""
    decoded = codec.ANY.decode(value)
    if is_stream and isinstance(decoded, list) and decoded and all(isinstance(piece, str) for piece in decoded):
        return "".join(decoded)
    return decoded


def cut(text: str, width: int) -> str:
    """At most `width` characters, which end in three dots if there were more."""
    return text if len(text) <= width else text[: width - 3] + "..."


def printable(text: str) -> str:
    """One line, with an escape for each character that could drive a terminal, or hide or reorder text."""
    if text.isprintable():
        return text
    return "".join(each if _is_harmless(each) else ascii(each)[1:-1] for each in text)


def _is_harmless(character: str) -> bool:
    return character.isprintable() or character in _JOINERS or unicodedata.category(character) == "Zs"


def brief_call(name: str, arguments: dict[str, Any], width: int = _WIDTH // 2) -> str:
    """A call as it would be typed, such as `get_stock(sku="kettle")`. `width` is that of each argument."""
    shown = []
    for key, value in islice(arguments.items(), _MOST_ARGUMENTS):
        shown.append(f"{printable(key)}={brief(value, width)}")
    if len(arguments) > _MOST_ARGUMENTS:
        shown.append("...")
    return f"{name}({', '.join(shown)})"


def differences(then: Any, now: Any) -> str:
    """The first few differences, such as `sku was "A", now "B"`."""
    found = list(islice(diff.differences(then, now), _MOST_DIFFERENCES + 1))
    parts = [_describe(each) for each in found[:_MOST_DIFFERENCES]]
    if len(found) > _MOST_DIFFERENCES:
        parts.append("and more")
    return "; ".join(parts) or "the classes or the order of their parts differ"


def _describe(difference: diff.Difference) -> str:
    then = difference.then
    now = difference.now
    if type(then) is type(now) is bytes:
        then = then.decode(errors="replace")
        now = now.decode(errors="replace")
    if type(then) is type(now) is str and (start := diff.shared_length(then, now) - _LEAD_IN) > _LEAD_IN:
        then = "..." + then[start:]
        now = "..." + now[start:]
    old = brief(then)
    new = brief(now)
    if old == new:
        old += f" ({type(then).__name__})"
        new += f" ({type(now).__name__})"
    elif unicodedata.normalize("NFKC", old) == unicodedata.normalize("NFKC", new):  # they may look the same
        old = old.encode("ascii", "backslashreplace").decode()
        new = new.encode("ascii", "backslashreplace").decode()
    return f"{difference.place or 'it'} was {old}, now {new}"
