"""Chooses which lines of a long output stay."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, groupby, takewhile
from typing import Literal

from msgspec import Struct

from useby.context.names import is_path, names_in, with_parts

_TROUBLE = re.compile(
    r"Error(?::|$)|Exception(?::|$)|ERROR\b|FAIL(?:ED|URE)?\b|FATAL\b|CRITICAL\b|Traceback\b|panic(?:ked\b|:)"
    r"|error(?:\[\w+\])?:|fatal:|\d (?:failed|errors?)\b|^E  "
)
_PASSED = re.compile(r" (?:PASSED|SKIPPED|XFAIL)\b|^(?:PASSED|SKIPPED) | \.\.\. ok$|^\s*(?:--- PASS:|=== RUN |[✓✔] )")
_DEFINITION = re.compile(
    r"(\s*)(?:(?:export|default|public|private|protected|static|async|pub|abstract|final) )*"
    r"(def|class|function|func|fn|interface|struct|enum|trait|impl|module|type) +(?:\([^)]*\) *)?(\w+)"
)
_FUNCTIONS = ("def", "function", "func", "fn")
# A function with no keyword before it, as in Java, C and JavaScript.
_SIGNATURE = re.compile(r"(\s*+)(?:[\w<>\[\],*&]++ ){0,6}?[\w*&]*?(?:::)?\b(\w++)(?: = (?:async )?)?\([^;]*[{)]\s*$")
_LONG_LISTING = re.compile(r"[-dlbcps][-rwxsStT]{9}\S*(?: +\S+){7} ")
_PREAMBLE = re.compile(r"\s*(?:import|from|#include|use|using)\s")
_IMPORTED = re.compile(r'(?:[\w.:/"-]++,? ?){0,4}')
_SHAPE = re.compile(r"\s*+(?:[\W\d_]*+[^\W\d_]++){2}")
_DIGITS = re.compile(r"\d+")
_WORD = re.compile(r"[^\W\d_]{5,}")
_LETTER = re.compile(r"\w")
_COMMENT = re.compile(r'\s*(?:#|//|/?\*|""")')
# Measurements, versions and digests: nothing that a call would ask for.
_NOT_WORTH_LISTING = re.compile(r"-?\d+\.\d.*|.*[0-9a-f]{41}.*|\.\w.*")
_SHORTEST_CUT = 16
_FEWEST_ALIKE = 4
_ENDS_SCORE = 0.5  # the most that a line gets for its place alone
# A long output earns more room, but less and less of it. Lines and names each get a multiple of that room.
_GROWTH = 0.35
_SHARES, _FILE_SHARES = (0.5, 0.3), (0.3, 1.0)
# Room of their own, in budgets: for the ends, failures, the function that was sought, and listed paths.
_ENDS_ROOM, _TROUBLE_ROOM, _FUNCTION_ROOM, _PATHS_ROOM = 7, 10, 20, 10
_LISTING_ROOM = 25


class Line(Struct, gc=False):
    text: str
    number: int | None
    continues: bool = False  # a later piece of a very long line
    fate: Literal["keep", "repeat", "cut"] = "keep"
    listed: Sequence[str] = ()  # the names that stand for it, if it is cut


class Interest(Struct, frozen=True):
    """What the output was wanted for."""

    task: set[str]  # the names that the user gave
    step: set[str]  # those in the call, and in the model's words before it
    question: str  # the call's arguments and the user's last words
    numbers: set[int]  # those that the call gave alone, such as the line to open a file at
    earlier: str | None  # what the same call returned last time
    is_ranged: bool = False  # the call asks for some lines of a file
    read_before: Sequence[str] = ()  # this task's last reads of the same file


def is_trouble(line: Line) -> bool:
    return line.number is None and _TROUBLE.search(line.text) is not None


def choose(lines: list[Line], known: set[str], interest: Interest, budget: int, *, is_read: bool, is_log: bool) -> None:
    """Cut the least useful lines. The new names in them, which cost far less than their lines, stay in the mark."""
    candidates = [line for line in lines if line.fate == "keep"]
    size = sum(len(line.text) + 1 for line in candidates)
    if size <= budget:
        return
    room = budget * (size / budget) ** _GROWTH
    names = [names_in(line.text) if len(line.text) > 3 else [] for line in candidates]
    scores = _scores(candidates, names, interest, is_read, is_log)
    for at, line in enumerate(candidates if is_log and not is_read else ()):
        # A test that passed matters only if it was asked about, or has just begun to.
        if scores[at] <= _ENDS_SCORE and line.number is None and _PASSED.search(line.text) and not is_trouble(line):
            scores[at], names[at] = -1.0, []

    for line in candidates:
        line.fate = "cut"
    count = len(candidates)
    # A heading says what this is, and a last line how it ended. A file's ends are lines like any other.
    ends = [at % count for at in (0, -1, 1, -2) if candidates[at % count].number is None]
    _keep(candidates, ends[:2], _ENDS_ROOM * budget)
    _keep(candidates, ends[2:], budget / 2)
    if is_read:
        _keep(candidates, _sought_functions(candidates, interest), _FUNCTION_ROOM * budget)
    else:
        _keep(candidates, _failures(candidates), _TROUBLE_ROOM * budget)
    best = sorted((at for at in range(count) if scores[at] >= 0), key=scores.__getitem__, reverse=True)
    lines_share, names_share = _FILE_SHARES if is_read else _SHARES
    _keep(candidates, best, room * lines_share)
    _smooth(lines)
    _list_names(candidates, names, scores, known, room * names_share, _PATHS_ROOM * budget)


def choose_files(lines: list[Line], budget: int) -> None:
    """Of a directory's listing, the names stay. They are all that its next call can be made from."""
    room = _LISTING_ROOM * budget
    is_short = sum(len(line.text) + 1 for line in lines) <= _ENDS_ROOM * budget
    for line in () if is_short else lines[1:-1]:
        if line.fate == "keep" and not is_trouble(line):
            found = _LONG_LISTING.match(line.text)
            text = line.text[found.end() :] if found else line.text
            room -= len(text) + 1
            if found or room < 0:
                line.fate, line.listed = "cut", [text] if room >= 0 else []


def _smooth(lines: list[Line]) -> None:
    """Neither a scrap between two cuts, nor a cut that is shorter than its mark."""
    for is_kept, run in groupby(lines, lambda line: line.fate == "keep"):
        passage = list(run)
        if is_kept and len(passage) < len(lines):
            is_scrap = not any(_LETTER.search(line.text) for line in passage)
            edges = (takewhile(lambda line: not line.text.strip(), side) for side in (passage, reversed(passage)))
            for line in passage if is_scrap else chain(*edges):
                line.fate = "cut"
    for is_kept, run in groupby(lines, lambda line: line.fate == "keep"):
        passage = list(run)
        if not is_kept and sum(len(line.text) + 1 for line in passage) < _SHORTEST_CUT:
            for line in passage:
                line.fate = "keep"


def _keep(lines: list[Line], order: list[int], room: float) -> None:
    for at in order:
        if lines[at].fate == "cut":
            if (room := room - len(lines[at].text) - 1) < 0:
                return
            lines[at].fate = "keep"


def _failures(lines: list[Line]) -> list[int]:
    """One of each kind, from both ends inwards; then the lines that led to them; then the others of each kind."""
    troubles = [at for at, line in enumerate(lines) if is_trouble(line)]
    # A bare "FAIL" is told from another by the line before it.
    texts = {at: lines[at].text if len(lines[at].text) > 20 else lines[at - 1].text for at in troubles}
    kinds = list({_DIGITS.sub("", texts[at]): at for at in reversed(troubles)}.values())
    kinds = [at for pair in zip(kinds, reversed(kinds), strict=True) for at in pair][: len(kinds)]
    return kinds + [at - back for back in (1, 2) for at in kinds if at >= back] + troubles[:10]


def _sought_functions(lines: list[Line], interest: Interest) -> list[int]:
    """The bodies of the functions that the user named: the model is likely to edit them."""
    sought: list[int] = []
    indent: int | None = None
    for at, line in enumerate(lines):
        text = line.text.lstrip()
        if indent is not None and text and len(line.text) - len(text) <= indent and text[0] not in "{)}]":
            indent = None
        if indent is None and "(" in text and _function_at(line.text) in interest.task:
            indent = len(line.text) - len(text)
        if indent is not None:
            sought.append(at)
    return sought


def _function_at(text: str) -> str | None:
    if found := _DEFINITION.match(text):
        return found[3] if found[2] in _FUNCTIONS else None
    is_signature = text.rstrip().endswith("{") or not text[0].isspace()
    return found[2] if is_signature and (found := _SIGNATURE.match(text)) else None


def _scores(lines: list[Line], names: list[list[str]], interest: Interest, is_read: bool, is_log: bool) -> list[float]:
    """What the task is about comes first, with its surroundings, then the two ends. Below zero is chatter."""
    count, focus = len(lines), interest.task | interest.step
    about = [with_parts(found) & focus if found else set() for found in names]
    if not is_read and (asked := set(_WORD.findall(interest.question.lower()))):
        for found, line in zip(about, lines, strict=True):
            found.update(asked.intersection(_WORD.findall(line.text.lower())))
    mentions = Counter(name for found in about for name in found)

    scores = [_ENDS_SCORE / (1 + min(at, 2 * (count - 1 - at)) / 10) for at in range(count)]
    at = 0
    for shape, run in groupby(map(_shape, lines if is_log else ())):
        length = sum(1 for _ in run)
        if shape and length >= _FEWEST_ALIKE:
            scores[at + 1 : at + length - 1] = [-1.0] * (length - 2)
        at += length
    for at, (line, is_preamble) in enumerate(zip(lines, _preamble(lines), strict=True)):
        if is_preamble:
            scores[at] = -1.0
        elif line.number is not None and line.number in interest.numbers:
            for near in range(max(0, at - 1), min(count, at + 6)):
                scores[near] = max(scores[near], 6 * 0.9 ** abs(near - at))
        elif about[at]:
            # A name on every line says nothing about which of them matters.
            weight = min(3.0, sum(2 / mentions[name] for name in sorted(about[at])))
            weight += 2 * bool(_DEFINITION.match(line.text))
            for near in range(max(0, at - 1), min(count, at + 6)) if weight > 0.5 else ():
                scores[near] = max(scores[near], weight * 0.8 ** abs(near - at))
    if is_read:
        scores = [score / 3 if _COMMENT.match(line.text) else score for line, score in zip(lines, scores, strict=True)]
    if interest.earlier is not None and not is_read:
        earlier = set(interest.earlier.splitlines())
        scores = [-1.0 if line.text in earlier else score + 1 for line, score in zip(lines, scores, strict=True)]
    return scores


def _preamble(lines: list[Line]) -> Iterator[bool]:
    """Whether each line is part of an import, which may run over several."""
    is_open = False
    for line in lines:
        text = line.text.strip()
        if _PREAMBLE.match(line.text):
            is_open = text.endswith(("(", "{"))
            yield True
        else:
            closes = text.startswith((")", "}"))
            yield (is_open := is_open and (closes or _IMPORTED.fullmatch(text) is not None))
            is_open = is_open and not closes


def _shape(line: Line) -> str | None:
    """How a line of a log begins. Code, records and lists of paths have no shape."""
    if line.number is not None or line.continues or not (found := _SHAPE.match(line.text)):
        return None
    return _DIGITS.sub("", found[0]) if " " in found[0].strip() and '"' not in found[0] else None


def _list_names(
    lines: list[Line], names: list[list[str]], scores: list[float], known: set[str], room: float, paths_room: float
) -> None:
    """What lines are about (the name defined, the path listed) has room of its own. Other names compete."""
    shown = with_parts(
        [name for line, found in zip(lines, names, strict=True) if line.fate == "keep" for name in found]
    )
    uses = Counter(chain.from_iterable(names))
    wanted: list[tuple[float, int, int, str, bool]] = []
    for at, line in enumerate(lines):
        if line.fate != "cut":
            continue
        defined = _DEFINITION.match(line.text)
        subject = defined[3] if defined else line.text.strip().partition(":")[0]
        is_comment = _COMMENT.match(line.text) is not None and line.number is not None
        for place, name in enumerate([subject, *names[at]] if defined else () if is_comment else names[at]):
            if name not in known and name not in shown and not _NOT_WORTH_LISTING.fullmatch(name):
                shown.add(name)
                is_subject = name == subject and (defined is not None or "/" in name or is_path(name))
                if is_subject or scores[at] >= 0 or not ("." in name or "/" in name or name.isdigit()):
                    worth = scores[at] + min(uses[name], 4) / 5 - len(name) / 100
                    wanted.append((worth, at, place, name, is_subject))
    left = {False: room, True: paths_room}
    chosen = []
    for _, at, place, name, is_subject in sorted(wanted, key=lambda item: -item[0]):
        left[is_subject] -= len(name) + 1
        if left[is_subject] >= 0:
            chosen.append((at, place, name))
    for at, _, name in sorted(chosen):
        lines[at].listed = [*lines[at].listed, name]
