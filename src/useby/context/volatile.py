"""Finds the values in a system prompt that differ between requests, and leaves placeholders for them."""

import re
from collections.abc import Sequence
from functools import lru_cache

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}\.?"
_DAY = r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{0,6},? )?"
_ZONE = r"(?:Z| ?[+-]\d\d:?\d\d| (?:UTC|GMT|[A-Z]{1,3}T)\b)?"
_CLOCK = rf"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AaPp][Mm]\b)?{_ZONE}"
_DATE = (
    rf"{_DAY}(?:\d{{4}}[-/]\d\d?[-/]\d\d?|\d\d?[./]\d\d?[./]\d{{4}}"
    rf"|{_MONTH} \d\d?(?:st|nd|rd|th)?,? \d{{4}}|\d\d?(?:st|nd|rd|th)? {_MONTH},? \d{{4}})"
)
_VALUE = re.compile(
    rf"(?<![\w/.-])(?:(?P<time>{_DATE}(?:T|,? (?:at )?){_CLOCK}|{_DAY}{_MONTH} +\d\d? {_CLOCK} \d{{4}})"
    rf"|(?P<date>{_DATE})|(?P<clock>{_CLOCK})|(?P<epoch>1\d{{9}}(?:\d{{3}}|\.\d+)?)"
    r"|(?P<id>[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12})"
    r"|(?i:(?:session|request|trace|run|conversation|thread|correlation)[ _-]?id(?: is |[\"']? ?[:=] ?)[\"'`]?)"
    r"(?P<labelled>[\w-]{3,80}))(?![\w/-])"
)
# A policy's dates and opening hours stay where they are: these move only after such words in their sentence.
_CUE = re.compile(
    r"(?i)\b(?:today|now|current(?:ly|[ _]\w+)?|as of|timestamp|(?:date|time|datetime)(?: is|[\"']?[:=>]))[^.\n]{0,24}$"
)
_PLACEHOLDERS = {"time": "time", "date": "date", "clock": "time", "epoch": "time", "id": "id", "labelled": "id"}
_NOTE = re.compile(r"(?:\{\{\w+\}\} = [^\n]*\n?)+")
# More than this are data or examples, which would cost more to send uncached than they could save.
MAX_VALUES = 8


def lift(texts: Sequence[str], patterns: Sequence[re.Pattern[str]] = ()) -> tuple[tuple[str, ...], str]:
    """The texts with placeholders, and the note that gives their values (empty if there are none)."""
    return _lift(tuple(texts), tuple(patterns))


def is_note(text: str) -> bool:
    return text.startswith("{{") and _NOTE.fullmatch(text) is not None


@lru_cache(maxsize=32)
def _lift(texts: tuple[str, ...], patterns: tuple[re.Pattern[str], ...]) -> tuple[tuple[str, ...], str]:
    found = [(index, *span) for index, text in enumerate(texts) for span in _spans(text)]
    if len(found) > MAX_VALUES:
        found = [span for span in found if span[4]][:MAX_VALUES]
    for index, text in enumerate(texts):
        matches = (match for pattern in patterns for match in pattern.finditer(text))
        found += [(index, *match.span(match.lastindex or 0), "value", True) for match in matches]

    pieces: list[list[str]] = [[] for _ in texts]
    ends = [0] * len(texts)
    values: dict[str, str] = {}
    for index, start, end, kind, _ in sorted(found, key=lambda span: (span[0], span[1], -span[2])):
        if start < ends[index] or start == end:
            continue
        name, number = f"{{{{{kind}}}}}", 1
        while name in values or any(name in text for text in texts):
            number += 1
            name = f"{{{{{kind}_{number}}}}}"
        values[name] = texts[index][start:end]
        pieces[index] += [texts[index][ends[index] : start], name]
        ends[index] = end
    stable = tuple("".join(done) + text[end:] for done, text, end in zip(pieces, texts, ends, strict=True))
    return stable, "\n".join(f"{name} = {value}" for name, value in values.items())


def _spans(text: str) -> list[tuple[int, int, str, bool]]:
    spans, offset = [], 0
    for line in text.split("\n"):
        for start, end, kind, is_cued in (_remembered_spans if len(line) < 2_000 else _spans_in_line)(line):
            spans.append((offset + start, offset + end, kind, is_cued))
        offset += len(line) + 1
    return spans


def _spans_in_line(line: str) -> tuple[tuple[int, int, str, bool], ...]:
    spans = []
    for match in _VALUE.finditer(line):
        kind = match.lastgroup or ""
        is_cued = kind == "labelled" or _CUE.search(line, max(0, match.start() - 50), match.start()) is not None
        if is_cued or kind in ("time", "id"):
            spans.append((*match.span(kind), _PLACEHOLDERS[kind], is_cued))
    return tuple(spans)


# By line, so that a long prompt whose clock has moved is not searched again.
_remembered_spans = lru_cache(maxsize=8_192)(_spans_in_line)
