"""Reads labelled pairs of questions from CSV or JSON Lines, as people save them."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from useby.core.errors import ContractError

MOST_BYTES = 256 * 2**20
_HEADER_WITHIN = 30  # rows
_SEPARATORS = ",;\t|"
_STEMS = ("", "q", "question", "query", "sentence", "text", "prompt")
_NAMES = (
    {f"{stem}{mark}" for stem in _STEMS for mark in "a1"} - {"1"} | {"first", "left", "original", "cached"},
    {f"{stem}{mark}" for stem in _STEMS for mark in "b2"} - {"2"} | {"second", "right", "paraphrase", "asked"},
    {f"{start}{stem}" for start in ("", "is") for stem in ("same", "sameanswer", "duplicate", "match", "similar")}
    | {"label"},
)
_LABELS = dict.fromkeys(("true", "t", "yes", "y", "same", "duplicate", "match"), True)
_LABELS |= dict.fromkeys(("false", "f", "no", "n", "different", "notduplicate", "nomatch"), False)

Row = tuple[int, list[Any]]  # its line, and its two questions and label


class Labelled(NamedTuple):
    a: str
    b: str
    same: bool


def read_pairs(path: Path, columns: Sequence[str] | None = None) -> list[Labelled]:
    """`columns` names the two questions and the label, where their names are not usual ones."""
    try:
        if path.stat().st_size > MOST_BYTES:
            raise ContractError(f"it is larger than {MOST_BYTES // 2**20} MiB. Give a sample of it.")
        text = path.read_text(encoding="utf-8-sig")
        names = [{_plain(name)} for name in columns] if columns else _NAMES
        rows = _from_json(text, names) if re.match(r"\s*(?:\[\s*)?\{", text) else _from_table(text, names)
        if not (pairs := [_pair(line, *cells) for line, cells in rows]):
            raise ContractError("it holds no pairs.")
    except UnicodeDecodeError:
        raise ContractError(f"{path} is not UTF-8 text. Save it as CSV UTF-8, or as JSON Lines.") from None
    except (ContractError, OSError, csv.Error, RecursionError) as error:
        raise ContractError(f"Cannot read {path}: {error}") from None
    return pairs


def _plain(name: object) -> str:
    return re.sub(r"[\W_]", "", str(name).lower())


def _label(cell: object) -> bool | None:
    try:
        return {1.0: True, 0.0: False}.get(float(str(cell).replace(",", ".")))
    except ValueError:
        return _LABELS.get(_plain(cell))


def _pair(line: int, a: object, b: object, label: object) -> Labelled:
    if not (isinstance(a, str) and a.strip() and isinstance(b, str) and b.strip()):
        raise ContractError(f"line {line} lacks a question.")
    if (same := _label(label)) is None:
        raise ContractError(f"line {line} has the label {label!r}. Use 1 or 0, true or false, or yes or no.")
    return Labelled(a, b, same)


def _places(header: Sequence[object], names: Sequence[set[str]]) -> list[int] | None:
    found = [[n for n, cell in enumerate(header) if _plain(cell) in each] for each in names]
    if not all(found):
        return None
    for places in found:
        if len(places) > 1:
            raise ContractError(f"it has both {header[places[0]]!r} and {header[places[1]]!r}. Choose with --columns.")
    return [places[0] for places in found]


def _no_columns(where: str) -> ContractError:
    return ContractError(
        f"{where} does not name two questions and a label. Call them a, b and same, or name them with --columns."
    )


def _from_json(text: str, names: Sequence[set[str]]) -> Iterator[Row]:
    """One object after another, on one line each or on several, in an array or not."""
    decode, gap = json.JSONDecoder().raw_decode, re.compile(r"[\s,\[\]]*").match
    end, counted, line = 0, 0, 1
    while (found := gap(text, end)) and (start := found.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            record, end = decode(text, start)
        except ValueError as error:
            raise ContractError(f"it is not JSON: {error}.") from None
        if not isinstance(record, dict) or (places := _places(list(record), names)) is None:
            raise _no_columns(f"line {line}")
        cells = list(record.values())
        yield line, [cells[n] for n in places]


def _rows(text: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    return ((reader.line_num, cells) for cells in reader if any(cell.strip() for cell in cells))


def _from_table(text: str, names: Sequence[set[str]]) -> Iterator[Row]:
    """The separator is the one under which a header appears. With no header, the columns are taken in order."""
    for separator in _SEPARATORS:
        rows = _rows(text, separator)
        for _, header in islice(rows, _HEADER_WITHIN):
            if places := _places(header, names):
                return _under(header, places, rows)
    for separator in _SEPARATORS if names is _NAMES else "":
        for _, first in islice(_rows(text, separator), 1):
            if len(first) == 3 and _label(first[2]) is not None:
                return _under(["", "", ""], [0, 1, 2], _rows(text, separator))
    raise _no_columns("its header")


def _under(header: list[str], places: list[int], rows: Iterator[Row]) -> Iterator[Row]:
    for line, cells in rows:
        if any(cell.strip() for cell in cells[len(header) :]):
            raise ContractError(f"line {line} has too many cells. Put quotes around a question that has a separator.")
        if cells != header:  # which comes again where files were joined
            yield line, [cells[n] if n < len(cells) else "" for n in places]
