"""Tells an application's state from its settings.

`rates = {"vat": 19}` and `stock = {"kettle": 5}` look alike, but only the second is ever changed. A setting belongs in
the key. State does not: it is what tags and lifetimes are for. State that is taken for a setting only costs a miss.
"""

import sys
from collections import deque
from collections.abc import Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any

from useby.core.contract.code.bytecode import CodeFacts, Path, mentions, read_code
from useby.core.contract.code.modules import Namespace, holders_of, is_application, namespace_of
from useby.core.contract.code.objects import attributes_of, functions_in
from useby.core.contract.code.uses import CONSTRUCTORS

_MUTABLE = (dict, list, set, deque)


Owner = int | tuple[str, str] | None
"""What has a name: the address of a namespace or an object, the module and name of a class, or None for any object."""


def owner_of(value: Any) -> Owner:
    """A class is known by its name, since that is all that its methods know of it."""
    return (value.__module__, value.__qualname__) if issubclass(type(value), type) else id(value)


class State:
    """The names that a function's own reachable code assigns or changes. If keyed, each call would end its key."""

    def __init__(self) -> None:
        self._assigned: set[tuple[Owner, str]] = set()
        self._changed: set[tuple[Owner, str]] = set()

    def __len__(self) -> int:
        return len(self._assigned) + len(self._changed)

    def note(self, function: FunctionType, facts: CodeFacts) -> None:
        """Add what this function assigns or changes."""
        if function.__name__ not in CONSTRUCTORS:
            cls = class_of_method(function)
            self._assigned.update((cls, name) for name in facts.own_assigned)
            self._changed.update((cls, name) for name in facts.own_changed)
        self._changed.update((None, name) for name in facts.others_changed)
        self._assigned.update(_place_of(path, function.__globals__) for path in facts.assigned)
        self._changed.update(_place_of(path, function.__globals__) for path in facts.changed)

    def is_assigned(self, owners: Iterable[Owner], name: str) -> bool:
        """Whether the code binds this name itself, as it does a client that is made on first use."""
        return any((owner, name) in self._assigned for owner in owners)

    def is_changed_global(self, namespace: Namespace, name: str, value: object) -> bool:
        """Whether a global is a container whose items are state."""
        if not issubclass(type(value), _MUTABLE):  # `db.add(row)` leaves `db` what it was
            return False
        if (id(namespace), name) in self._changed:
            return True
        # An upper-case name says that it is a setting, even if another function fills it at start-up.
        return not name.isupper() and _is_global_changed(value, namespace, name)

    def is_changed_attribute(self, owners: Iterable[Owner], cls: type, name: str, value: object) -> bool:
        """Whether an attribute is a counter, or a container whose items are state."""
        if type(value) not in (int, float, str) and not issubclass(type(value), _MUTABLE):
            return False
        if any((owner, name) in self._changed for owner in (*owners, None)):
            return True
        return not name.isupper() and _is_attribute_changed(cls, name)


def _place_of(path: Path, namespace: Namespace) -> tuple[Owner, str]:
    holder: object = None
    for name in path[:-1]:
        holder = namespace.get(name)
        namespace = attributes_of(holder)
    is_global = len(path) == 1 or issubclass(type(holder), ModuleType)
    return id(namespace) if is_global else owner_of(holder), path[-1]


def _is_global_changed(value: object, namespace: Namespace, name: str) -> bool:
    """Whether a function changes this container in place, in any module of the application that has it."""
    for holder, name_there in [(namespace, name), *holders_of(value)]:
        if any((name_there,) in facts.changed for facts in _naming(holder.values(), name_there)):
            return True
    return False


def _is_attribute_changed(cls: type, name: str) -> bool:
    """Whether a method of this class, or a function of its module, changes the attribute in place."""
    if any(name in facts.own_changed for facts in _naming(cls.__mro__, name)):
        return True
    members = namespace_of(sys.modules.get(cls.__module__)).values()
    return any(path[1:] == (name,) for facts in _naming(members, name) for path in facts.changed)


def class_of_method(function: FunctionType) -> tuple[str, str]:
    """The module and name of the class in whose body a function was written."""
    return function.__module__, function.__qualname__.rpartition(".")[0]


def _naming(members: Iterable[object], name: str) -> Iterator[CodeFacts]:
    for function in functions_in(members):
        is_relevant = function.__name__ not in CONSTRUCTORS and is_application(function.__globals__)
        if is_relevant and mentions(function.__code__, name):
            yield read_code(function.__code__)
