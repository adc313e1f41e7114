"""Gives each caller its own copy of a value, sharing the parts that nobody can change."""

from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache, partial
from itertools import chain, repeat
from typing import Any
from uuid import UUID

from msgspec import Struct

from useby.core.classes import attributes_of, field_names, rebuild, take_apart
from useby.core.codec import is_plain

Copier = Callable[[], Any]
# Put a copy at this place in an earlier copy, which is given by its number. The outermost container's is 0.
_Step = tuple[int, Any, Copier]

_MOST_UNROLLED = 64
_BYTES_DECODED_IN_A_STEP = 24
_blank, _assign = object.__new__, object.__setattr__

ATOMS = frozenset({str, int, float, bool, type(None), bytes, complex, range})
ATOMS |= {date, datetime, time, timedelta, Decimal, UUID}


class _NoShortcut(Exception):
    pass


def make_copier(value: Any, decode: Copier) -> Copier:
    """A function that returns copies of `value`, which it now owns. `decode` is the slow way to do so."""
    try:
        return _copier(value)
    except _NoShortcut:
        return decode


def is_slower_than_decoding(copy: Copier, value: Any, size: int) -> bool:
    """Plain data decodes in C, which beats a step in Python for each of many small containers."""
    return (
        isinstance(copy, partial)
        and copy.func is _follow
        and len(copy.args[1]) * _BYTES_DECODED_IN_A_STEP > size
        and is_plain([value])
    )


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
    if "__value__" in fields:  # a URL
        return None
    if isinstance(value, Struct | tuple):
        copy_fields, copy_rest = _plan_container(fields), _copier(rest)
        return lambda: rebuild(cls, copy_fields(), copy_rest())
    is_only_a_dict = rest is None and getattr(value, "__dict__", None) == fields
    attributes = {"__dict__": fields} if is_only_a_dict else attributes_of(cls, fields, rest)
    return partial(_with_attributes, cls, [(name, _copier(item)) for name, item in attributes.items()])


def _copier(value: Any) -> Copier:
    return _plan(value) or repeat(value).__next__


def _with_attributes(cls: type, attributes: list[tuple[str, Copier]]) -> Any:
    instance: Any = _blank(cls)
    for name, copy in attributes:
        _assign(instance, name, copy())
    return instance


def _plan_container(value: Any) -> Copier:
    """Shallow copies of it and of every dict and list inside, joined up in one pass."""
    if _is_table(value):
        return lambda: [*map(dict.copy, value)]
    steps: list[_Step] = []
    containers = [(0, value)]
    for number, container in containers:
        is_dict = type(container) is dict
        if ATOMS.issuperset(map(type, container.values() if is_dict else container)):
            continue
        for place, item in container.items() if is_dict else enumerate(container):
            if (cls := type(item)) is dict or (cls is list and not _is_table(item)):
                steps.append((number, place, item.copy))
                containers.append((len(steps), item))
            elif cls not in ATOMS and (copy := _plan(item)):
                steps.append((number, place, copy))
    if not steps:
        return value.copy  # type: ignore[no-any-return]
    if len(steps) > _MOST_UNROLLED:
        return partial(_follow, value.copy, steps)
    numbers, places, copiers = zip(*steps, strict=True)
    return _unrolled(numbers)(value.copy, *places, *copiers)


def _is_table(value: Any) -> bool:
    """Whether it is a long list of flat dicts, as rows of results are. One loop in C copies that."""
    if type(value) is not list or len(value) < 8 or set(map(type, value)) != {dict}:
        return False
    return ATOMS.issuperset(map(type, chain.from_iterable(map(dict.values, value))))


def _follow(outermost: Copier, steps: list[_Step]) -> Any:
    copies = [outermost()]
    for number, place, copy in steps:
        copies[number][place] = made = copy()
        copies.append(made)
    return copies[0]


@lru_cache(maxsize=512)
def _unrolled(numbers: tuple[int, ...]) -> Callable[..., Copier]:
    """`_follow` as straight code, which halves a small value's hit. The code holds nothing of the value."""
    steps = range(1, len(numbers) + 1)
    parameters = ", ".join(f"{name}{step}" for name in ("place", "copy") for step in steps)
    body = "".join(f"made{number}[place{step}] = made{step} = copy{step}(); " for step, number in enumerate(numbers, 1))
    space: dict[str, Any] = {}
    exec(f"def bind(copy0, {parameters}):\n def copy(): made0 = copy0(); {body}return made0\n return copy", space)
    return space["bind"]  # type: ignore[no-any-return]
