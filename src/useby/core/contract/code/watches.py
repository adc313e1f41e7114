"""Notices that a name behind a fingerprint was bound to something else, by a mock, a reload or a new setting.

This runs on every hit, so it mostly compares identities.
"""

import operator
import os
from collections.abc import Callable, Mapping, Sequence
from time import perf_counter
from typing import Any, TypeVar

from useby.core.contract.code.objects import MISSING

_NEAREST = 24
_NEAREST_PROBES = 64
# Comparing one name takes about 50 ns, so this pause keeps the distant ones to a twentieth of a busy thread's time.
_PAUSE_PER_NAME = 1e-6
# A test that patches a name calls a function a few times. Only one that is called on and on unchanged skips any.
_LOOKS_BEFORE_SKIPPING = 100

_Entry = tuple[Mapping[str, Any], str, object]
_Attribute = tuple[object, str, object]
_Items = TypeVar("_Items", bound=Sequence[tuple[object, object]])
_Probe = tuple[Callable[[], object], Callable[[Any, Any], bool], object]


class Watches:
    """The nearest names are compared on every call. In a large application, a burst of calls skips the others."""

    def __init__(self) -> None:
        self._entries: list[_Entry] = []
        self._attributes: list[_Attribute] = []
        self._distant_entries: list[_Entry] = []
        self._distant_attributes: list[_Attribute] = []
        self._variables: list[tuple[str, str | None]] = []
        self._contents: list[tuple[Callable[[], Any], Any]] = []
        self._probes: list[_Probe] = []
        self._distant_probes: list[_Probe] = []
        self._known: set[tuple[int, str]] = set()
        self._pause = 0.0
        self._distant_due_at = 0.0
        self._looks = 0

    def entry(self, mapping: Mapping[str, Any], name: str, owner: object = None) -> Any:
        """Watch a name in a namespace, and give its value or MISSING. A class's namespace needs its `owner`."""
        value = mapping.get(name, MISSING)
        if self._is_new(mapping if owner is None else owner, name):
            entries = self._distant_entries if self._pause else self._entries
            entries.append((mapping, name, value))
        return value

    def attribute(self, holder: object, name: str, value: object) -> None:
        """Watch an attribute that is in no namespace: a slot, a cell's contents or a function's code."""
        if self._is_new(holder, name):
            attributes = self._distant_attributes if self._pause else self._attributes
            attributes.append((holder, name, value))

    def variable(self, name: str) -> None:
        """Watch an environment variable."""
        if name not in dict(self._variables):
            self._variables.append((name, os.environ.get(name)))

    def result(self, probe: Callable[[], Any]) -> Any:
        """Watch that `probe` goes on giving the same object, and give that."""
        value = probe()
        self._add((probe, operator.is_, value), 1)
        return value

    def equal(self, probe: Callable[[], Any], expected: Any = MISSING, *, weight: int = 1) -> Any:
        """Watch that `probe` goes on giving an equal value, and give that. It takes as long as `weight` names do."""
        value = probe() if expected is MISSING else expected
        self._add((probe, operator.eq, value), weight)
        return value

    def _add(self, probe: _Probe, weight: int) -> None:
        """An item may say who is asking, so a burst skips only a probe that is slow, or comes after many."""
        if weight <= _NEAREST and len(self._probes) < _NEAREST_PROBES:
            self._probes.append(probe)
        else:
            self._distant_probes.append(probe)
            self._pause += weight * _PAUSE_PER_NAME

    def contents(self, read: Callable[[], _Items]) -> _Items:
        """Give the keys and items that `read` does. They may change in place, which only `contents_hold` looks for."""
        items = read()
        self._contents.append((read, items))
        return items

    def include(self, other: "Watches") -> None:
        """Watch the names that `other` does too."""
        self._entries += other._entries
        self._attributes += other._attributes
        self._distant_entries += other._distant_entries
        self._distant_attributes += other._distant_attributes
        self._pause += other._pause

    def _is_new(self, holder: object, name: str) -> bool:
        if (id(holder), name) in self._known:
            return False
        self._known.add((id(holder), name))
        self._pause = max(len(self._known) - _NEAREST, 0) * _PAUSE_PER_NAME
        return True

    def hold(self, thorough: bool = False) -> bool:
        """Whether everything is as it was. With `thorough`, no name is skipped."""
        if not _are_unchanged(self._entries, self._attributes):
            return False
        for name, value in self._variables:
            if os.environ.get(name) != value:
                return False
        if self._probes and not _give_the_same(self._probes):
            return False
        if self._pause and ((now := perf_counter()) >= self._distant_due_at or thorough):
            are_names_same = _are_unchanged(self._distant_entries, self._distant_attributes)
            if not are_names_same or not _give_the_same(self._distant_probes):
                self._distant_due_at = 0.0
                return False
            self._looks += 1
            if self._looks >= _LOOKS_BEFORE_SKIPPING:
                self._distant_due_at = now + self._pause
        return True

    def contents_hold(self) -> bool:
        """Whether nothing has changed in place. This is too slow for a hit, and is asked for a new definition."""
        return all(_are_same_items(read(), items) for read, items in self._contents)


def _are_same_items(now: Sequence[tuple[object, object]], then: Sequence[tuple[object, object]]) -> bool:
    if len(now) != len(then):
        return False
    for (key, item), (old_key, old_item) in zip(now, then, strict=True):
        if not (_is_same(key, old_key) and _is_same(item, old_item)):
            return False
    return True


def _is_same(now: object, then: object) -> bool:
    """An index, a count or a digest is made anew each time that it is read."""
    return now is then or (type(now) in (int, str) and type(then) is type(now) and now == then)


def _give_the_same(probes: list[_Probe]) -> bool:
    try:
        for probe, is_same, value in probes:
            if not is_same(probe(), value):
                return False
    except (ValueError, RuntimeError):  # a container is no longer plain data, or another thread is changing it
        return False
    return True


def _are_unchanged(entries: list[_Entry], attributes: list[_Attribute]) -> bool:
    for mapping, name, value in entries:
        if mapping.get(name, MISSING) is not value:
            return False
    for holder, name, value in attributes:
        try:
            if getattr(holder, name) is not value:
                return False
        except (ValueError, AttributeError):  # an empty cell or slot
            if value is not MISSING:
                return False
    return True
