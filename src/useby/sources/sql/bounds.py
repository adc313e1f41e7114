"""The values that a condition or a write can touch, column by column. When in doubt, two of them overlap."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from decimal import Decimal

from sqlglot import exp

# A kind, then the least and the greatest: numbers, days as ordinals, or one text twice.
Interval = tuple[str, float | str, float | str]
Box = dict[str, list[Interval]]  # a column that is not named may hold anything

MOST_INTERVALS = 64
_LONGEST_TEXT = 64
_DAY = re.compile(r"(\d{4}-\d\d-\d\d)(?:[ T][\d:.]+(.*))?")
_NUMERIC = re.compile(r"(tiny|small|big)?int(eger|\d)?\b|real|float|double|numeric|decimal")
_TEXTUAL = re.compile(r"text|(var)?char")
_MIRRORED: dict[type, type] = {exp.LT: exp.GT, exp.LTE: exp.GTE, exp.GT: exp.LT, exp.GTE: exp.LTE, exp.EQ: exp.EQ}


def point(value: object) -> Interval | None:
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        with suppress(OverflowError, ValueError):
            return ("number", float(value), float(value)) if math.isfinite(value) else None
    if not isinstance(value, str | date):
        return None
    if found := _DAY.fullmatch(text := str(value)):
        with suppress(ValueError):
            day, slack = date.fromisoformat(found[1]).toordinal(), bool(found[2])  # in another zone, another day
            return "day", day - slack, day + slack
    # A collation may ignore case and trailing spaces.
    text = text.strip().lower()
    return ("text", text, text) if len(text) <= _LONGEST_TEXT and text.isascii() else None


def between(low: object, high: object) -> Interval | None:
    """None stands for an open end. Text has no range: its order is the collation's."""
    first, last = point(low), point(high)
    kinds = {end and end[0] for end, value in ((first, low), (last, high)) if value is not None}
    if kinds not in ({"number"}, {"day"}):
        return None
    return str(kinds.pop()), first[1] if first else -math.inf, last[2] if last else math.inf


def overlap(one: Box, other: Box) -> bool:
    return all(
        any(_meet(mine, theirs) for mine in one[column] for theirs in other[column]) for column in one.keys() & other
    )


def _meet(one: Interval, other: Interval) -> bool:
    return one[0] != other[0] or (one[1] <= other[2] and other[1] <= one[2])  # type: ignore[operator]


def box_of(condition: exp.Expr, type_of: Callable[[exp.Column], str], value_of: Callable[[exp.Expr], object]) -> Box:
    """What one condition allows, if it compares a column with constants."""
    condition = condition.unnest()
    column, kind = condition.this, type(condition)
    intervals: list[Interval | None] = []
    if kind in _MIRRORED:
        other = condition.expression
        if not isinstance(column, exp.Column):
            column, other, kind = other, column, _MIRRORED[kind]
        intervals = [_compared(kind, value_of(other))]
    elif kind is exp.Between and not condition.args.get("symmetric"):
        intervals = [between(value_of(condition.args["low"]), value_of(condition.args["high"]))]
    elif kind is exp.In and len(condition.expressions) <= MOST_INTERVALS:
        intervals = [point(value_of(each)) for each in condition.expressions]
    if not intervals or not isinstance(column, exp.Column):
        return {}
    fitted = [found for each in intervals if each and (found := _as_column_compares(each, type_of(column)))]
    return {column.name.lower(): fitted} if len(fitted) == len(intervals) else {}


def _compared(kind: type, value: object) -> Interval | None:
    if kind is exp.EQ:
        return point(value)
    found = between(None, value) if kind in (exp.LT, exp.LTE) else between(value, None)
    if found is None or kind is not exp.LT:
        return found
    # The usual half-open range must not touch the next one.
    high = float(found[2])
    if found[0] == "day":
        return "day", found[1], high - (len(str(value)) == len("2000-01-01"))
    return "number", found[1], math.nextafter(high, -math.inf) if abs(high) < 2**53 else high


def _as_column_compares(interval: Interval, column_type: str) -> Interval | None:
    kind, low, high = interval
    if kind == "number":
        return interval if _NUMERIC.match(column_type) else None
    if kind == "text":
        return interval if _TEXTUAL.match(column_type) else None
    return (kind, float(low) - 1, float(high) + 1) if "with time zone" in column_type else interval
