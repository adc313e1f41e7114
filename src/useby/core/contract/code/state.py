"""Tells an application's state from its settings.

`rates = {"vat": 19}` and `stock = {"kettle": 5}` look alike, but only the second is ever changed. A setting belongs in
the key. State does not: it is what tags and lifetimes are for. State that is taken for a setting only costs a miss.
"""

import sys
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from copy import copy
from types import CodeType, FunctionType, ModuleType
from typing import Any

from useby.core.contract.code.bytecode import CodeFacts, Path, names_in, read_code
from useby.core.contract.code.modules import Namespace, application_namespaces, is_application, namespace_of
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
        self._writers = _Writers()

    def __len__(self) -> int:
        return len(self._assigned) + len(self._changed)

    def for_later_walk(self) -> "State":
        """The same names, for a walk that adds none, and that must look at modules and classes as they are by then."""
        later = copy(self)
        later._writers = _Writers()
        return later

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
        return not name.isupper() and self._writers.change_global(value, namespace, name)

    def is_changed_attribute(self, owners: Iterable[Owner], cls: type, name: str, value: object) -> bool:
        """Whether an attribute is a counter, or a container whose items are state."""
        if type(value) not in (int, float, str) and not issubclass(type(value), _MUTABLE):
            return False
        if any((owner, name) in self._changed for owner in (*owners, None)):
            return True
        return not name.isupper() and self._writers.change_attribute(cls, name)


def _place_of(path: Path, namespace: Namespace) -> tuple[Owner, str]:
    holder: object = None
    for name in path[:-1]:
        holder = namespace.get(name)
        namespace = attributes_of(holder)
    is_global = len(path) == 1 or issubclass(type(holder), ModuleType)
    return id(namespace) if is_global else owner_of(holder), path[-1]


class _Writers:
    """The functions that may change a container, whether or not a walk reaches them.

    A walk asks about thousands of names, so each module and class is searched only once.
    """

    def __init__(self) -> None:
        # By the address of a class or a namespace, which is kept so that the address stays its own.
        self._code_by_name: dict[int, tuple[object, dict[str, list[CodeType]]]] = {}
        self._holders: dict[int, list[tuple[Namespace, str]]] | None = None

    def change_global(self, value: object, namespace: Namespace, name: str) -> bool:
        """Whether a function changes this container in place, in any module of the application that has it."""
        for holder, name_there in [(namespace, name), *self._holders_of(value)]:
            if any((name_there,) in facts.changed for facts in self._naming(holder, holder.values(), name_there)):
                return True
        return False

    def change_attribute(self, cls: type, name: str) -> bool:
        """Whether a method of this class, or a function of its module, changes the attribute in place."""
        if any(name in facts.own_changed for base in cls.__mro__ for facts in self._naming(base, [base], name)):
            return True
        namespace = namespace_of(sys.modules.get(cls.__module__))
        in_module = self._naming(namespace, namespace.values(), name)
        return any(path[1:] == (name,) for facts in in_module for path in facts.changed)

    def _holders_of(self, value: object) -> list[tuple[Namespace, str]]:
        """Each module of the application that has this very container as a global, and its name there."""
        if self._holders is None:
            holders = defaultdict(list)
            for namespace in application_namespaces():
                for name, each in list(namespace.items()):
                    if issubclass(type(each), _MUTABLE):
                        holders[id(each)].append((namespace, name))
            self._holders = holders
        return [(holder, name) for holder, name in self._holders.get(id(value), ()) if holder.get(name) is value]

    def _naming(self, owner: object, members: Iterable[object], name: str) -> Iterator[CodeFacts]:
        """The facts of the functions among the `members` of `owner` in which the name occurs."""
        if id(owner) not in self._code_by_name:
            by_name = defaultdict(list)
            for function in functions_in(members):
                if function.__name__ not in CONSTRUCTORS and is_application(function.__globals__):
                    for each in names_in(function.__code__):
                        by_name[each].append(function.__code__)
            self._code_by_name[id(owner)] = (owner, by_name)
        return map(read_code, self._code_by_name[id(owner)][1].get(name, ()))


def is_counted_by_closure(owner: object, name: str) -> bool:
    """Whether a function that the object's constructor defines, such as a tool, does `self.name += 1`."""
    constructors = functions_in([vars(base).get("__init__") for base in type(owner).__mro__])
    return any(name in read_code(each.__code__).own_changed for each in constructors)


def class_of_method(function: FunctionType) -> tuple[str, str]:
    """The module and name of the class in whose body a function was written."""
    return function.__module__, function.__qualname__.rpartition(".")[0]
