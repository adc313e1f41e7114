"""What two questions must have to the letter: code, formulas, quotations, and the capitals of units and ids.

Reading a text as words drops all of these, so they are compared in the text as it was typed.
"""

import re
from functools import lru_cache

from msgspec import Struct

_CODE = re.compile(
    r"""[\[\]{}=<>*^+|\\~]
    | \w'?\((?!s\))                       # a call, but not "card(s)"
    | \d!(?!$)
    | (?<!\S)_+(?!\S)
    | (?<=\b\w\ )-(?=\ \w\b)""",
    re.VERBOSE,
)
_OPERAND = re.compile(r"[\d()`]|^\W+$")
_QUOTED = re.compile(r"""(?<!\w)(?:"([^"]+)"|“([^”]+)”|`([^`\s][^`]*)`|['‘](?!s )(\w.*?)['’])(?!\w)""")  # noqa: RUF001
_PRIME = re.compile(r"""(?<=\d)['"](?!s\b)""")
# What follows one of these is the very words that are asked about.
_ABOUT_WORDS = re.compile(
    r"\b(?:translat\w+|spell\w*|rhym\w+|pronounc\w+|pronunciation|plural|singular|synonyms?|antonyms?|anagrams?"
    r"|proofread|paraphrase|rephrase|reword|rewrite|conjugate|how (?:do (?:i|you)|to) say"
    r"|the (?:word|phrase|sentence|string)|(?:grammar|correct|this|following|text)(?=:))\b(.+)",
    re.IGNORECASE,
)
_WORD = re.compile(r"\w+")


class _Letters(Struct, frozen=True, gc=False):
    formula: str
    quoted: tuple[str, ...]
    mentioned: list[str]
    capitals: dict[str, str]  # the words that have any, by their lower case


@lru_cache(maxsize=4_096)
def _letters(text: str) -> _Letters:
    formula = "".join(_PRIME.findall(_QUOTED.sub("", text))) if "'" in text or '"' in text else ""
    if _CODE.search(text):
        chunks = [chunk.rstrip("?.,") for chunk in text.lower().split()]
        formula += "".join(chunk for chunk in chunks if _CODE.search(chunk) or _OPERAND.search(chunk))
    about = _ABOUT_WORDS.search(text)
    return _Letters(
        formula,
        tuple("".join(groups).lower() for groups in _QUOTED.findall(text)),
        _WORD.findall(about[1].lower()) if about else [],
        {} if text.isupper() else {word.lower(): word for word in _WORD.findall(text) if word != word.lower()},
    )


def conflict(a: str, b: str, is_asked: bool) -> str | None:
    """A statement may quote a title or tell of a spelling, so only what is asked is held to those."""
    x, y = _letters(a), _letters(b)
    if x.formula != y.formula:
        return "their code or formulas differ"
    if is_asked and x.mentioned != y.mentioned:
        return "they ask about different words"
    for letters, other in ((x, b), (y, a)) if is_asked else ():
        for quoted in letters.quoted:
            if not re.search(rf"(?<!\w){re.escape(quoted)}(?!\w)", other.lower()):
                return f"only one has {quoted!r}"
    for lower, word in x.capitals.items():
        # A word all in lower case may be mere haste, but capitals in other places were meant.
        if y.capitals.get(lower, word) != word:
            return f"one has {word!r} and the other {y.capitals[lower]!r}"
    return None
