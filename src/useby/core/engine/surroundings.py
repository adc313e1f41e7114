"""The objects that a call has to hand: its arguments, what it captures, the globals that it names, and their parts.

Each has a path, such as `("argument request", ".state", ".db")`, which leads another call of the same function to its
own object. So a path never goes through a list, or a dict's entry that the code does not name: those may hold one
object for each request. No property or other code of an object is run.
"""

import threading
from collections import deque
from contextlib import suppress
from contextvars import ContextVar
from functools import cached_property, lru_cache
from types import CodeType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from msgspec import Struct

from useby.core.contract.code.modules import Namespace, is_application_class
from useby.core.contract.code.objects import ATOMS, MISSING, attributes_of, is_per_request
from useby.core.contract.code.reach import Reach
from useby.core.engine.call import Call

Path = tuple[str, ...]

_ARGUMENT = "argument "
_LONGEST_PATH = 6
_MOST_PLACES = 2_000  # under the arguments, and as many under the rest
_LONGEST_TUPLE = 32


class _Names(Struct, frozen=True):
    """What the code that a function can reach names."""

    words: frozenset[str]  # each global, attribute and short text
    globals: dict[str, tuple[Namespace, str]]  # by the first step of a path


_names_by_reach: WeakKeyDictionary[Reach, _Names] = WeakKeyDictionary()


class Surroundings:
    """What one call has to hand."""

    def __init__(self, call: Call) -> None:
        self.thread = threading.get_ident()
        self._call = call
        self._fingerprint = call.function.versions.fingerprint()
        self._names = _names_in(self._fingerprint.reach)
        # The object is kept beside each path, so that its address stays its own.
        self._places: dict[object, list[tuple[Path, object]]] | None = None

    def take_stock(self) -> "Surroundings":
        """Note where everything is now. What a body puts in place later is its own, and ends with its request."""
        if self._places is None:
            places: dict[object, list[tuple[Path, object]]] = {}
            self._search(self._arguments(), places)
            self._search(self._lasting(), places)
            self._places = places
        return self

    def paths_to(self, value: object) -> list[Path]:
        """Each path to this object, or to equal text or number. Those from an argument come first."""
        places = self.take_stock()._places or {}
        return [path for path, _ in places.get(_identity(value), ())]

    def follow(self, path: Path) -> object:
        """What is at the end of a path now, or MISSING."""
        roots = self._arguments() if is_from_argument(path) else self._lasting()
        value = roots.get(path[0], MISSING)
        for step in path[1:]:
            value = self._parts_of(value).get(step, MISSING)
        return value

    def is_outside_key(self, value: object) -> bool:
        """Whether it came in an argument under `ignore` or `key`, so that a call with the same key may have another."""
        contract = self._call.function.contract
        roots = {_ARGUMENT + name for name in (*contract.ignore, *contract.key)}
        return any(path[0] in roots for path in self.paths_to(value))

    def named_texts(self) -> list[tuple[str, str]]:
        """Each text that it has to hand, with the name that it has there."""
        places = [place for alike in (self.take_stock()._places or {}).values() for place in alike]
        return [(name_of(path[-1]), value) for path, value in places if type(value) is str]

    def is_named(self, word: str) -> bool:
        """Whether the code names a global or an attribute, or has a text, that is spelled so."""
        return word in self._names.words

    @cached_property
    def texts(self) -> list[object]:
        """The texts that are written in its code."""
        texts: list[object] = list(self._names.words)
        codes = [function.__code__ for function in self._fingerprint.captured.functions]
        for code in codes:
            codes += [each for each in code.co_consts if type(each) is CodeType]
            texts += [each for each in code.co_consts if type(each) in (str, bytes)]
        return texts

    def _arguments(self) -> dict[str, object]:
        return {_ARGUMENT + name: value for name, value in self._call.bound.items()}

    def _lasting(self) -> dict[str, object]:
        captured = {f"captured {name}": value for name, value in reversed(self._fingerprint.captured.values)}
        return captured | {root: space.get(name, MISSING) for root, (space, name) in self._names.globals.items()}

    def _search(self, roots: dict[str, object], places: dict[object, list[tuple[Path, object]]]) -> None:
        """Breadth first. A library's objects are vast, so a path takes only one step there that the code does not."""
        waiting: deque[tuple[Path, object, bool]] = deque(((root,), value, True) for root, value in roots.items())
        entered: set[int] = set()
        for _ in range(_MOST_PLACES):
            if not waiting:
                return
            path, value, may_guess = waiting.popleft()
            places.setdefault(_identity(value), []).append((path, value))
            if type(value) in ATOMS or id(value) in entered or len(path) == _LONGEST_PATH:
                continue
            entered.add(id(value))
            is_own = type(value) is tuple or _is_own(type(value))
            for step, part in self._parts_of(value).items():
                if is_own or self.is_named(name_of(step)):
                    waiting.append(((*path, step), part, may_guess))
                elif may_guess and type(part) not in ATOMS:
                    waiting.append(((*path, step), part, False))

    def _parts_of(self, value: Any) -> dict[str, object]:
        """What an object holds, by the step that leads there."""
        cls: Any = type(value)
        if cls is FunctionType or issubclass(cls, ModuleType):
            return {}
        if cls is ContextVar:
            return {".get()": value.get(MISSING)}
        if issubclass(cls, dict):
            words = self._names.words
            keys = words if len(words) < dict.__len__(value) else words.intersection(list(dict.keys(value)))
            return {f"[{key}]": dict.get(value, key) for key in keys if dict.__contains__(value, key)}
        if issubclass(cls, tuple):
            items = tuple.__getitem__(value, slice(_LONGEST_TUPLE))
            return {f"[{index}]": item for index, item in enumerate(items)}
        owner = value if issubclass(cls, type) else cls
        parts = {
            name: member
            for base in reversed(_own_bases(owner))
            for name, member in list(vars(base).items())
            if self.is_named(name) and not hasattr(type(member), "__get__")
        }
        if owner is cls:
            parts |= state_of(value)
        return {f".{name}": part for name, part in parts.items()}


def is_from_argument(path: Path) -> bool:
    """Whether the path starts at an argument, whose objects may end with its request."""
    return path[0].startswith(_ARGUMENT)


def name_of(step: str) -> str:
    """The name in a step of a path. A library often keeps in `_state` what it shows as `state`."""
    return step.rpartition(" ")[2].strip(".[]()").lstrip("_")


def state_of(value: Any) -> dict[str, object]:
    """An object's own attributes. Those of a request proxy, such as Flask's `g`, are the present request's."""
    state = dict(attributes_of(value))
    if is_per_request(value):
        with suppress(AttributeError, RuntimeError):  # there is no request
            return dict(value.__dict__)
    cls: Any = type(value)
    for slot in _slots(cls):
        with suppress(AttributeError):
            state[slot.__name__] = slot.__get__(value)
    return state


def _identity(value: object) -> object:
    return (type(value), value) if type(value) in (str, bytes, int, float) else id(value)


@lru_cache(maxsize=1024)
def _slots(cls: type) -> list[MemberDescriptorType]:
    members = [member for base in cls.__mro__ if "__slots__" in vars(base) for member in vars(base).values()]
    return [member for member in members if type(member) is MemberDescriptorType]


@lru_cache(maxsize=1024)
def _own_bases(cls: Any) -> list[type]:
    return [base for base in cls.__mro__ if is_application_class(base)]


def _is_own(cls: Any) -> bool:
    return cls in _own_bases(cls)


def _names_in(reach: Reach) -> _Names:
    if (names := _names_by_reach.get(reach)) is None:
        in_paths = {name for facts in reach.code for path in facts.paths for name in path}
        words = in_paths.union(*(facts.attributes | facts.texts for facts in reach.code))
        roots: dict[str, tuple[Namespace, str]] = {}
        for space in reach.namespaces.values():
            module = str(space.get("__name__")).replace("__mp_main__", "__main__")
            roots |= {f"global {module} {name}": (space, name) for name in sorted(in_paths.intersection(space))}
        names = _names_by_reach[reach] = _Names(frozenset(words | {word.lstrip("_") for word in words}), roots)
    return names
