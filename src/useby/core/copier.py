"""Gives each caller its own copy of a value, sharing the parts that nobody can change."""

from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from itertools import repeat
from operator import call
from typing import Any
from uuid import UUID

from msgspec import Struct

from useby.core.classes import field_names, rebuild, take_apart

Copier = Callable[[], Any]

ATOMS = frozenset({str, int, float, bool, type(None), bytes, complex, range})
ATOMS |= {date, datetime, time, timedelta, Decimal, UUID}


class _NoShortcut(Exception):
    pass


def make_copier(value: Any, decode: Copier) -> Copier:
    """A function that returns copies of `value`, which it now owns. `decode` is the slow way to do so."""
    try:
        return _plan(value) or repeat(value).__next__
    except _NoShortcut:
        return decode


def _plan(value: Any) -> Copier | None:
    """How to copy `value`, or None if it can be shared."""
    cls = type(value)
    if cls in ATOMS or cls is frozenset or isinstance(value, Enum):
        return None
    if cls is dict or cls is list:
        return _plan_container(value)
    if cls is set or cls is bytearray:
        return value.copy  # type: ignore[no-any-return]
    if cls is tuple:
        if all(_plan(item) is None for item in value):
            return None
        items = _plan_container(list(value))
        return lambda: tuple(items())
    if (names := field_names(cls)) is None or (isinstance(value, Struct) and hasattr(cls, "__post_init__")):
        raise _NoShortcut
    fields, rest = take_apart(value, names)
    copy_fields, copy_rest = _plan_container(fields), _plan(rest) or repeat(rest).__next__
    if rest is None and getattr(value, "__dict__", None) == fields:
        return partial(_with_attributes, cls, copy_fields)
    return lambda: rebuild(cls, copy_fields(), copy_rest())


def _with_attributes(cls: type, copy_fields: Copier) -> Any:
    instance: Any = object.__new__(cls)
    object.__setattr__(instance, "__dict__", copy_fields())
    return instance


def _plan_container(value: Any) -> Copier:
    shallow: Copier = value.copy
    is_dict = type(value) is dict
    if ATOMS.issuperset(map(type, value.values() if is_dict else value)):
        return shallow
    places = value.items() if is_dict else enumerate(value)
    nested = [(place, copy) for place, item in places if (copy := _plan(item))]
    if not is_dict and len(nested) == len(value):
        copiers = [copy for _, copy in nested]
        return lambda: [*map(call, copiers)]

    def copy_container() -> Any:
        container = shallow()
        for place, copy in nested:
            container[place] = copy()
        return container

    return copy_container
