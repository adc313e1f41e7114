"""The names, ids and paths in a text: what a later tool call may need from it."""

import re
from functools import lru_cache

_WORD = re.compile(r"[\w./@-]{4,200}")
_MARKED = re.compile(r"[_/@]|\w\.[A-Za-z]|[a-z][A-Z]|[A-Z]{2}[a-z]|[A-Za-z]-?\d|\d[A-Za-z]|\d{5}")
_PATH = re.compile(r"[\w./@-]*\w\.[A-Za-z]\w{0,4}")
_PATH_KEY = re.compile(r"(?i)path|file")


def names_in(text: str) -> list[str]:
    """In order, each once. Ordinary words are not names: a model can write those without seeing them."""
    return [*dict.fromkeys(filter(None, map(_name_of, _WORD.findall(text))))]


@lru_cache(maxsize=8_192)
def _name_of(word: str) -> str:
    return word.rstrip(".-") if _MARKED.search(word) else ""


def with_parts(names: list[str]) -> set[str]:
    """`a.b_c` also shows `b_c`, and `src/a.py` shows `a.py`."""
    found = set(names)
    for name in names:
        if "/" in name:
            found.add(name.rpartition("/")[2])
        elif "." in name:
            found.update(part for part in name.split(".") if len(part) > 3 and _MARKED.search(part))
    return found


def is_path(word: str) -> bool:
    return len(word) <= 200 and _PATH.fullmatch(word) is not None


def path_argument(arguments: object) -> str | None:
    if isinstance(arguments, dict):
        for key, value in arguments.items():
            if isinstance(value, str) and 0 < len(value) < 500 and "\n" not in value and _PATH_KEY.search(str(key)):
                return value
    return None
