"""Walks all that a function can reach by name in the application: code, classes, settings and other modules.

The rule: whatever could change the function's result when it is edited is described, and nothing else. An installed
package's code is never entered, and its objects stand as their types. A class or an object gives only the members that
the code met so far names, so an edit to an unrelated function or method changes nothing.
"""

import builtins
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from datetime import tzinfo
from enum import Enum
from functools import partial
from logging import Logger
from types import BuiltinFunctionType, FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

from msgspec import Struct

from useby.core.base.classes import class_name, field_names, module_name
from useby.core.base.codec import Unencodable, canonical, digest, is_plain
from useby.core.contract.code import members, modules, objects
from useby.core.contract.code.bytecode import CodeFacts, Import, Path, may_be_key, read_code
from useby.core.contract.code.captures import callee_identity, constant_digest
from useby.core.contract.code.items import Root
from useby.core.contract.code.modules import Namespace, is_application, is_application_class
from useby.core.contract.code.objects import ATOMS, CONTAINERS, MISSING, Transparent
from useby.core.contract.code.state import Owner, State, class_of_method, is_counted_by_closure, owner_of
from useby.core.contract.code.tokens import Token
from useby.core.contract.code.uses import variable_name
from useby.core.contract.code.watches import Watches
from useby.core.contract.code.zones import names_a_zone

_MOST_FUNCTIONS = 5_000
_MOST_VALUES = 200_000
_MOST_ITEMS = 5_000  # of one container that is not plain data
_DEEPEST = 32
# `time.time` and `perf_counter` are not among these: they serve timing, and give no date by themselves.
_DATE_READERS = frozenset(
    [
        "today",
        "now",
        "utcnow",
        "localdate",
        "localtime",
        "gmtime",
        "ctime",
        "asctime",
        "fromtimestamp",
        "utcfromtimestamp",
    ]
)


class _Holder(Struct):
    """A class, an object or a module, whose members are visited as code that names them is met."""

    value: Any
    label: str
    is_captured: bool
    """Its token or the declared versions stand for its data, so only its code counts."""
    visited: set[str] = set()


class Reach:
    """One walk, breadth first. A `label` is the path by which a value was reached, the same in every process."""

    def __init__(self, watches: Watches, known_state: State) -> None:
        """`known_state` holds the names that the code itself assigns or changes. The walk adds those that it meets."""
        self.variables: dict[ContextVar[Any], str] = {}
        """The context variables that the code names, with their labels."""
        self.proxies: list[str] = []
        """The labels of the request proxies that it names."""
        self.callees: list[Any] = []
        self.namespaces: dict[int, Namespace] = {}
        """The application's modules that were met."""
        self.imports: set[str] = set()
        """The modules that functions import when they run."""
        self.classes: set[int] = set()
        self.code: list[CodeFacts] = []
        self.tokens: list[Token] = []
        self.mocks: list[bytes] = []
        self.reads_date = False
        self.zones: list[str | tzinfo] = []
        """The time zones among its constants and settings."""
        self.has_opaque_objects = False
        """Whether it names an object, such as a connection, whose settings cannot be seen."""
        self.made: dict[str, tuple[Namespace, str]] = {}
        """By label, the globals and class attributes that may be or hold such an object."""
        self.roots: list[Root] = []
        """The containers that it names, and the attributes of captured objects. They may be changed in place."""
        self.keys: set[object] = set()
        """The constants that it has by name, and may use as keys."""
        self.why_cut_short: str | None = None
        self._watches = watches
        self._state = known_state
        self._records: list[object] = []
        self._pending: deque[Callable[[], None]] = deque()
        self._described: dict[int, tuple[object, object]] = {}  # the value is kept so that its address stays its own
        self._entered: set[int] = set()
        self._followed: set[tuple[int, Path]] = set()
        self._resolved: set[tuple[int, str]] = set()
        self._holders: list[_Holder] = []
        self._names: set[str] = set()
        self._taken_whole: set[Owner] = set()
        self._values_met = 0

    def add_function(self, function: FunctionType) -> None:
        """Start from a function whose captured values are dealt with elsewhere."""
        self._record(f"function {len(self._records)}", read_code(function.__code__).digest)
        self._enter_later(function)

    def add_value(self, label: str, value: object, *, is_captured: bool = False) -> None:
        """Start from a class, an annotation, a module or a captured object."""
        self._record(label, self._describe(label, value, is_captured))

    def note_container(self, label: str, value: object, *names: str) -> None:
        """Keep `value` among the roots if it is a container, or among the keys if it could be one."""
        if issubclass(type(value), CONTAINERS) and not issubclass(type(value), Transparent):
            self.roots.append(Root(label, frozenset(names), value))
        elif may_be_key(value) or issubclass(type(value), Enum):
            self.keys.add(value)

    def run(self) -> str:
        """Visit all that the starting points lead to, and give its digest."""
        while True:
            while self._pending:
                self._pending.popleft()()
            visited = [self._visit_members(holder) for holder in self._holders]  # the list may grow meanwhile
            if not self._pending and not any(visited):
                return digest(b"".join(sorted(canonical(record) for record in self._records)))

    def _record(self, label: str, description: object) -> None:
        self._records.append([label, description])

    # Functions, and the globals that they name.

    def _enter_later(self, function: FunctionType) -> None:
        if id(function) in self._entered:
            return
        if len(self._entered) == _MOST_FUNCTIONS:
            self.why_cut_short = f"it can reach more than {_MOST_FUNCTIONS:,} functions"
            return
        self._entered.add(id(function))
        self._pending.append(partial(self._enter, function))

    def _enter(self, function: FunctionType) -> None:
        namespace = function.__globals__
        if not is_application(namespace):
            return
        self._watches.attribute(function, "__code__", function.__code__)  # a notebook's autoreload replaces it
        facts = read_code(function.__code__)
        self.code.append(facts)
        self.namespaces[id(namespace)] = namespace
        self._names |= facts.attributes
        self.zones += facts.zones
        self._state.note(function, facts)
        for path in sorted(facts.paths):
            self._follow(namespace, path)
        for statement in facts.imports:
            self.imports.update(modules.imported_names(statement, namespace.get("__package__") or ""))
            self._follow_library_import(statement, facts)
        # The time may come from an argument, a captured module or an import inside the function.
        unresolved = facts.attributes - {name for path in facts.paths for name in path[1:]}
        self.reads_date |= not _DATE_READERS.isdisjoint(unresolved)
        if ("getattr",) in facts.paths:  # it may pick any member of its own class, or of what it names
            self._names |= facts.texts
            self._taken_whole.add(class_of_method(function))
            self._taken_whole.update(owner_of(namespace.get(path[0])) for path in facts.paths if len(path) == 1)
        if any(path[0] == "globals" for path in facts.paths):
            for name, value in list(namespace.items()):
                if type(value) is FunctionType:
                    self._follow(namespace, (name,))

    def _follow(self, namespace: Namespace, path: Path) -> None:
        """Visit a global, and go on through modules to what the path names there."""
        if (id(namespace), path) in self._followed:  # many functions of a module name the same
            return
        self._followed.add((id(namespace), path))
        name, rest = path[0], path[1:]
        if self._state.is_assigned([id(namespace)], name) or objects.is_ignored(name):
            return
        if name not in namespace and hasattr(builtins, name):
            return
        value = self._watches.entry(namespace, name)
        is_module = issubclass(type(value), ModuleType)
        if is_module and rest and is_application(inner := modules.namespace_of(value)):
            self.namespaces[id(inner)] = inner
            self._follow(inner, rest)
            return
        self._follow_in_library(name, value, rest)
        if (id(namespace), name) in self._resolved or (is_module and rest):
            return
        self._resolved.add((id(namespace), name))
        label = f"{_module_of(namespace)}:{name}"
        self.note_container(label, value, name)
        is_state = self._state.is_changed_global(namespace, name, value)
        self._record(label, self._describe_state(label, value) if is_state else self._describe(label, value))
        if not is_state and members.may_hide_settings(value):
            self.made[label] = (namespace, name)

    def _follow_library_import(self, statement: Import, facts: CodeFacts) -> None:
        """As after `from flask import g` inside a function. The application's own imports are in `imports`."""
        if statement.level == 0:
            module = self._watches.entry(sys.modules, statement.module)
            if module is not MISSING and not is_application(namespace := modules.namespace_of(module)):
                for name in statement.names or sorted(facts.attributes.intersection(namespace)):
                    self._follow_in_library(statement.module, module, (name,))

    def _follow_in_library(self, label: str, value: Any, path: Path) -> None:
        """Look along `requests.get` or `client.chat.create` for what is not the library's own, such as a mock."""
        cls = value if issubclass(type(value), type) else type(value)
        if cls in ATOMS or cls in CONTAINERS or issubclass(cls, Transparent) or is_application_class(cls):
            return
        if cls is BuiltinFunctionType:  # as after `from time import localtime`
            self.reads_date |= value.__name__ in _DATE_READERS or value is time.strftime
        self.reads_date |= not _DATE_READERS.isdisjoint(path) or (value is time and "strftime" in path)
        for name in path:
            if objects.is_per_request(value) or objects.is_mock(type(value)):
                return
            is_class = issubclass(type(value), type)
            attributes = vars(value) if is_class else objects.attributes_of(value)
            found = attributes.get(name, MISSING)
            # An object's other attributes come and go as it works.
            if callable(found) or (found is MISSING and attributes):
                self._watches.entry(attributes, name, value if is_class else None)
            if found is MISSING and not is_class:
                owner = next((base for base in type(value).__mro__ if name in vars(base)), None)
                if owner is not None and type(vars(owner)[name]) not in _WRITTEN_IN_C:
                    found = self._watches.entry(vars(owner), name, owner)
            label = f"{label}.{name}"
            if members.is_foreign_to_library(found):
                self._record(label, self._describe(label, found))
                return
            value = found

    # Values.

    def _describe(self, label: str, value: Any, is_captured: bool = False, room: int = _DEEPEST) -> object:
        """Plain data that stands for `value`. The code inside it is queued."""
        if names_a_zone(value):
            self.zones.append(value)
        if type(value) in ATOMS:
            return None if is_captured else constant_digest(value)
        if value is MISSING:
            return "missing"
        if (known := self._described.get(id(value))) is not None:
            return known[1]
        self._values_met += 1
        if room == 0 or self._values_met > _MOST_VALUES:
            self.why_cut_short = f"{label} is too large or too deep to be read"
            return "too far"
        self._described[id(value)] = (value, "itself")
        description = digest(canonical(self._describe_new(label, value, is_captured, room - 1)))
        self._described[id(value)] = (value, description)
        return description

    def _describe_new(self, label: str, value: Any, is_captured: bool, room: int) -> object:
        cls = type(value)
        if (cached := objects.cached_function(value)) is not None:
            self.callees.append(cached)
            return None if is_captured else callee_identity(cached, self.tokens)
        if cls is FunctionType:
            return self._describe_function(value, room)
        if issubclass(cls, type):
            return self._describe_class(value, room)
        if issubclass(cls, Transparent) or objects.is_ignored(value):
            return None
        if cls is ContextVar:
            self.variables[value] = label
            return "context variable"
        if objects.is_per_request(value):
            self.proxies.append(label)
            return "request proxy"
        if objects.is_mock(cls):  # what it returns is set by one test, so its entries serve nothing else
            self.tokens.append(Token.of(value))
            self.mocks.append(self.tokens[-1].value())
            return "mock"
        if issubclass(cls, ModuleType):
            namespace = modules.namespace_of(value)
            if is_captured or is_application(namespace):
                self._holders.append(_Holder(value, _module_of(namespace), False))
            return ["module", _module_of(namespace)]
        if (parts := objects.wrapped_by(value) or members.parts_of_annotation(value)) is not None:
            return [self._describe(label, part, is_captured, room) for part in parts]
        if cls is BuiltinFunctionType:
            owner = value.__self__ if value.__name__ == "get" else None  # as after `current_user = user.get`
            return [module_name(value), value.__qualname__, self._describe(label, owner, is_captured, room)]
        description = [self._describe(label, cls, False, room)]
        if issubclass(cls, CONTAINERS):
            description.append(self._describe_items(label, value, is_captured, room))
        elif issubclass(cls, Enum):
            description.append(value._name_)
        elif is_application_class(cls) or cls is SimpleNamespace:
            self._holders.append(_Holder(value, label, is_captured))
            # One that a library's class works for has settings that no code here names.
            self.has_opaque_objects |= not all(map(is_application_class, cls.__mro__[:-1]))
            description += [label, self._describe(label, objects.attributes_of(value).get("__wrapped__"), False, room)]
        else:
            description.append(self._describe_library_object(label, value, is_captured, room))
        return description

    def _describe_function(self, function: FunctionType, room: int) -> object:
        label = class_name(function)  # type: ignore[arg-type]
        # `singledispatch` keeps its functions in `registry`.
        inside = [function.__dict__.get("__wrapped__"), function.__dict__.get("registry")]
        if not is_application(function.__globals__):  # it may be a decorator, with the application's function inside
            inside += filter(members.is_application_function, map(objects.cell_value, function.__closure__ or ()))
            return [label, [self._describe(label, each, False, room) for each in inside]]
        self._enter_later(function)
        facts = read_code(function.__code__)
        found = [self._describe(label, each, False, room) for each in inside]
        held = _held_by(function)
        if held:
            self._watches.contents(partial(_held_by, function))
        for name, value in held:
            place = f"{label}.{name}"
            self.note_container(place, value, variable_name(function.__code__, name))
            is_state = name in facts.locals_changed and issubclass(
                type(value), CONTAINERS
            )  # such as a decorator's memo
            found.append(self._describe_state(place, value) if is_state else self._describe(place, value, False, room))
        return [label, facts.digest, found]

    def _describe_class(self, cls: type, room: int) -> object:
        label = class_name(cls)
        if not is_application_class(cls) or issubclass(cls, Transparent):
            return label
        self.classes.add(id(cls))
        if any(base.__name__ == "BaseSettings" for base in cls.__mro__):  # its fields name environment variables
            namespace = modules.namespace_of(sys.modules.get(cls.__module__))
            self.namespaces[id(namespace)] = namespace
        self._holders.append(_Holder(cls, label, False))
        # On its own, so that a long chain of models does not count as one deep value.
        self._pending.append(lambda: self.add_value(f"{label} declares", members.schema_of(cls)))
        return [label, [self._describe(label, base, False, room) for base in cls.__bases__]]

    def _describe_items(self, label: str, container: Any, is_captured: bool, room: int) -> object:
        if is_captured:
            return self._describe_state(label, container)
        is_data = is_plain([container]) or len(objects.items_of(container, _MOST_ITEMS + 1)) > _MOST_ITEMS
        if is_data and (data := self._describe_data(container)) is not None:
            return data
        described = []
        for key, item in self._watches.contents(partial(objects.items_of, container, _MOST_ITEMS)):
            place = f"{label}[{key!r}]" if type(key) in (str, int) else label
            described.append([self._describe(label, key, False, room), self._describe(place, item, False, room)])
        return sorted(map(canonical, described)) if issubclass(type(container), set | frozenset) else described

    def _describe_state(self, label: str, value: object) -> object:
        """Only the code inside it, as in a table of functions that a decorator fills."""
        items = self._watches.contents(partial(_code_in, value)) if issubclass(type(value), CONTAINERS) else []
        return sorted(canonical([constant_digest(key), self._describe(label, item)]) for key, item in items)

    def _describe_data(self, value: object) -> str | None:
        """The digest of its encoding, or None if it has none."""
        return self._watches.contents(lambda: [(None, _digest_of_data(value))])[0][1]

    def _describe_library_object(self, label: str, value: object, is_captured: bool, room: int) -> object:
        """Its data if it is no more than data, and otherwise the application's functions that it wraps."""
        if not is_captured:
            if (constant := constant_digest(value)) is not None:
                return constant
            if field_names(type(value)) is not None and (data := self._describe_data(value)) is not None:
                return data
        self.has_opaque_objects |= not issubclass(type(value), Logger) and type(value) is not object
        wrapped = {
            name: each
            for name, each in list(objects.attributes_of(value).items())
            if members.is_application_function(each)
        }
        return {name: self._describe(label, each, False, room) for name, each in wrapped.items()}

    # The members of classes, objects and modules.

    def _visit_members(self, holder: _Holder) -> bool:
        """Visit those that have been named since the last time, and say whether there were any."""
        value = holder.value
        if issubclass(type(value), ModuleType):
            names: Iterable[str] = list(modules.namespace_of(value))
            implicit: set[str] = set()
        elif issubclass(type(value), type):
            names = list(vars(value))
            implicit = set() if holder.visited else members.implicit_methods(value)
        else:
            # A method's name is among these since a test may have put a mock in front of it.
            inherited = [name for base in type(value).__mro__ if is_application_class(base) for name in vars(base)]
            implicit = members.implicit_attributes(value)
            names = [*objects.attributes_of(value), *inherited, *implicit]
        is_whole = owner_of(value) in self._taken_whole or owner_of(type(value)) in self._taken_whole
        unvisited = set(names) - holder.visited
        named = unvisited if is_whole else unvisited & self._names
        new = sorted((unvisited & implicit).union(filter(_is_ordinary, named)))
        if not holder.visited:  # a member that is added later has no watch of its own
            attributes = vars(value) if issubclass(type(value), type) else objects.attributes_of(value)
            self._watches.contents(lambda: [(None, len(attributes))])
        holder.visited.update(["", *new])
        for name in new:
            if objects.is_ignored(name):
                continue
            if not issubclass(type(value), ModuleType):
                self._visit_member(holder, name)
            elif is_application(namespace := modules.namespace_of(value)):
                self._follow(namespace, (name,))
            else:
                self._follow_in_library(holder.label, value, (name,))
        return bool(new)

    def _visit_member(self, holder: _Holder, name: str) -> None:
        owner = holder.value
        is_class = issubclass(type(owner), type)
        cls = owner if is_class else type(owner)
        owners = [owner_of(each) for each in (owner, *cls.__mro__)]
        if self._state.is_assigned(owners, name):
            return
        declared = next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), MISSING)
        if is_class:
            value = declared
        elif type(declared) is MemberDescriptorType:  # a slot
            value = getattr(owner, name, MISSING)
        elif hasattr(type(declared), "__get__") and type(declared) is not FunctionType:
            return  # a property or the like: whatever it keeps in the object was computed by code that counts
        else:
            value = objects.attributes_of(owner).get(name, MISSING)
        label = f"{holder.label}.{name}"
        self._note_member(holder, name, value, owners)
        if not holder.is_captured and self._state.is_changed_attribute(owners, cls, name, value):
            if issubclass(type(value), dict):  # its settings are read from this very dict, which may be replaced
                self._watches.attribute(owner, name, value)
            self._record(label, self._describe_state(label, value))
            return
        if is_class:
            self._watches.entry(vars(owner), name, owner)
            if members.may_hide_settings(value):
                namespace = modules.namespace_of(sys.modules.get(owner.__module__))
                self.made[label] = (namespace, f"{owner.__qualname__}.{name}")
        elif holder.is_captured:
            pass
        elif value is MISSING and type(declared) is not MemberDescriptorType:
            self._watches.entry(objects.attributes_of(owner), name)
        else:
            self._watches.attribute(owner, name, value)
        if value is not MISSING and (description := self._describe(label, value, holder.is_captured)) is not None:
            self._record(label, description)

    def _note_member(self, holder: _Holder, name: str, value: object, owners: list[Owner]) -> None:
        """A captured object's data is not in the walk's digest, so each of its attributes is a root."""
        label = f"{holder.label}.{name}"
        owner = holder.value
        if not holder.is_captured:
            self.note_container(label, value, name)
            return
        is_counter = type(value) in (int, float) and (
            self._state.is_changed_attribute(owners, type(owner), name, value) or is_counted_by_closure(owner, name)
        )
        is_method = value is MISSING and callable(getattr(type(owner), name, None))
        if not is_counter and not is_method:
            self.roots.append(Root(label, frozenset([holder.label.rpartition(".")[2]]), owner, name))


_WRITTEN_IN_C = frozenset({type(str.join), type(str.__add__), type(dict.__dict__["fromkeys"]), BuiltinFunctionType})


def _held_by(function: FunctionType) -> list[tuple[str, object]]:
    """Its captured values and its defaults, by name."""
    code = function.__code__
    assigned = read_code(code).cells_assigned
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    held = [(name, objects.cell_value(cell)) for name, cell in cells if name not in assigned]
    held += zip(reversed(code.co_varnames[: code.co_argcount]), reversed(function.__defaults__ or ()), strict=False)
    held += (function.__kwdefaults__ or {}).items()
    return held


def _code_in(container: object) -> list[tuple[object, object]]:
    return [(key, item) for key, item in objects.items_of(container, _MOST_ITEMS) if members.holds_code(item)]


def _digest_of_data(value: object) -> str | None:
    with suppress(Unencodable, RuntimeError):
        return digest(canonical(value, keep_order=True))
    return None


def _module_of(namespace: Namespace) -> str:
    name = str(namespace.get("__name__"))
    return "__main__" if name == "__mp_main__" else name


def _is_ordinary(name: object) -> bool:
    """Whether a member is the application's own, and not the bookkeeping of Python, `abc`, `enum` or an ORM."""
    return type(name) is str and not (name[:1] == name[-1:] == "_") and not name.startswith(("_abc_", "_sa_"))
