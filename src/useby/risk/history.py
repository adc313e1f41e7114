"""A change history: when each key's value changed, and when it was read."""

import csv
import gzip
import io
import math
import os
import random
import re
import statistics
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from itertools import chain, pairwise
from typing import Any, Literal

import msgspec
from msgspec import Struct

from useby.core.errors import ContractError

MAX_BYTES = 512 * 2**20
MAX_READS = 20_000_000
USUAL_READS = 300_000

Traffic = Literal["even", "zipf"]
Reads = Mapping[str, list[float]]

_COLUMNS = {"key": ("key",), "time": ("observedat", "time"), "value": ("contenthash", "value")}
_SHAPE = "Each row needs key, observed_at and content_hash."


class Timeline(Struct, frozen=True):
    """One key's values, each with the time from which it held."""

    times: list[float]
    values: list[object]

    def at(self, moment: float) -> object:
        return self.values[max(bisect_right(self.times, moment) - 1, 0)]


class History(Struct, frozen=True):
    keys: dict[str, Timeline]
    start: float
    end: float
    reads: Reads | None = None  # if they were recorded

    @property
    def changes(self) -> int:
        return sum(len(timeline.times) - 1 for timeline in self.keys.values())

    def usual_gap(self) -> float:
        """The median time between two changes of a key."""
        gaps = [later - earlier for each in self.keys.values() for earlier, later in pairwise(each.times)]
        return statistics.median(gaps) if gaps else self.end - self.start

    def until(self, end: float) -> "History":
        counts = {key: bisect_right(each.times, end) for key, each in self.keys.items()}
        keys = {key: Timeline(self.keys[key].times[:n], self.keys[key].values[:n]) for key, n in counts.items() if n}
        return History(keys, self.start, min(end, self.end))


def history_of(rows: Iterable[tuple[str, float, object]]) -> History:
    """From the key, time and value of each observation, in any order."""
    ordered = sorted(rows, key=lambda row: row[1])
    if not ordered or ordered[0][1] == ordered[-1][1]:
        raise ContractError("The history spans no time: it needs observations at two moments or more.")
    keys: dict[str, Timeline] = defaultdict(lambda: Timeline([], []))
    for key, moment, value in ordered:
        if (timeline := keys[key]).values[-1:] != [value]:
            timeline.times.append(moment)
            timeline.values.append(value)
    return History(dict(keys), ordered[0][1], ordered[-1][1])


def make_reads(history: History, every: float | None = None, traffic: Traffic = "even", seed: int = 0) -> Reads:
    """Reads at random moments, on average `every` seconds apart for a key. "zipf" shares them out by 1/rank."""
    span, names = history.end - history.start, sorted(history.keys)
    every = every or max(history.usual_gap() / 200, span * len(names) / USUAL_READS)
    if span * len(names) / every > MAX_READS:
        raise ContractError(f"That would be more than {MAX_READS:,} reads. Read each key less often.")
    chance = random.Random(seed)
    chance.shuffle(names)
    weights = [1 / rank if traffic == "zipf" else 1.0 for rank in range(1, len(names) + 1)]
    reads: dict[str, list[float]] = {}
    mean_weight = statistics.fmean(weights)
    for name, weight in zip(names, weights, strict=True):
        rate, moment = weight / mean_weight / every, history.keys[name].times[0]
        moments = reads[name] = []
        while (moment := moment + chance.expovariate(rate)) < history.end:
            moments.append(moment)
    return reads


def load_history(path: str | os.PathLike[str]) -> History:
    """Read JSON Lines, a JSON array or CSV, gzipped if its name ends in .gz."""
    try:
        with (gzip.open if str(path).lower().endswith(".gz") else open)(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ContractError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MiB.")
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ContractError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, EOFError) as error:
        raise ContractError(
            f"Cannot read {os.path.abspath(path)}: {getattr(error, 'strerror', None) or error}."
        ) from None
    if re.match(r"\s*\[\s*\{", text):
        return history_of(_observation(row, f"{path}, item {number}") for number, row in _array_rows(text, path))
    rows = _json_rows(text, path) if text.lstrip().startswith("{") else _csv_rows(text, path)
    return history_of(_observation(row, f"{path}, line {number}") for number, row in rows)


def _array_rows(text: str, path: object) -> Iterator[tuple[int, dict[str, Any]]]:
    try:
        return enumerate(msgspec.json.decode(text, type=list[dict[str, Any]]), 1)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ContractError(f"{path} is not a JSON array of objects: {error}.") from None


def _json_rows(text: str, path: object) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if line.strip():
            try:
                yield number, msgspec.json.decode(line, type=dict[str, Any])
            except (msgspec.DecodeError, RecursionError) as error:
                raise ContractError(f"{path}, line {number} is not a JSON object: {error}.") from None


def _csv_rows(text: str, path: object) -> Iterator[tuple[int, dict[str, Any]]]:
    lines = io.StringIO(text, newline=None)
    for number, line in enumerate(lines, 1):  # a title may come before the header
        for separator in ",;\t|":
            header = next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), [])
            if all(set(names) & set(map(_plain, header)) for names in _COLUMNS.values()):
                rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
                try:
                    for cells in rows:
                        if any(cells := [cell.strip() for cell in cells]):
                            yield number + rows.line_num, dict(zip(header, chain(cells, [""]), strict=False))
                except csv.Error as error:
                    raise ContractError(f"{path}, line {number + rows.line_num} is not CSV: {error}.") from None
                return
        if number > 50:
            break
    raise ContractError(f"{path} is neither JSON Lines nor CSV with a header. {_SHAPE}")


def _plain(column: str) -> str:
    return "".join(filter(str.isalnum, column)).lower()


def _observation(row: dict[str, Any], where: str) -> tuple[str, float, object]:
    cells = {_plain(column): cell for column, cell in row.items()}
    found = {part: cells[name] for part, names in _COLUMNS.items() for name in reversed(names) if name in cells}
    if len(found) < len(_COLUMNS) or found["key"] in (None, ""):
        raise ContractError(f"{where} has no {min(_COLUMNS.keys() - found, default='key')}. {_SHAPE}")
    return str(found["key"]), _moment(found["time"], where), None if found["value"] == "" else found["value"]


def _moment(written: object, where: str) -> float:
    try:
        moment = float(written)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        try:
            parsed = datetime.fromisoformat(str(written).upper().replace("/", "-"))
            moment = (parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).timestamp()
        except ValueError:
            moment = math.nan
    # Beyond this, a number is milliseconds or a typing slip.
    if not 0 <= moment < 1e11:
        raise ContractError(f"{where}: {written!r} is not a time. Write 2026-03-01T09:30:00Z, or epoch seconds.")
    return moment
