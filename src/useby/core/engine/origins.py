"""Says where an answer got an object that it gave to a tool, and finds the like of it for a later call.

An origin is plain data, so it holds no object and serves any process. It holds no text either, unless the tool's key
does: what the user keeps out of a key may be a secret, and is the request's own.
"""

import sys
from abc import ABC
from collections.abc import Iterator
from enum import Enum
from types import SimpleNamespace
from typing import Any, Generic, Protocol
from weakref import WeakValueDictionary

from msgspec import Struct

from useby.core.base import secrets
from useby.core.base.classes import class_name, field_names, rebuild, take_apart
from useby.core.base.codec import ANY, canonical, digest
from useby.core.contract.code.modules import is_application_class
from useby.core.contract.code.objects import ATOMS, MISSING
from useby.core.engine.surroundings import Path, Surroundings, is_from_argument, name_of, state_of

_MOST_PARTS = 2_000  # of all that an answer builds for one call
_DEEPEST = 16
_CONTAINERS: dict[str, type] = {class_name(cls): cls for cls in (dict, list, tuple, set, frozenset)}
_EMPTY_BASES = (object, Generic, Protocol, ABC)
# A copy of such an object would be neither opened nor closed as the body's was.
_LIFE_CYCLE = ("__exit__", "__aexit__", "__del__")


class Found(Struct, tag=0, array_like=True):
    """It was among the answer's surroundings."""

    path: Path
    cls: str


class Written(Struct, tag=1, array_like=True):
    """It is a text that is written in the code."""

    digest: str


class Data(Struct, tag=2, array_like=True):
    """It is a number, a date or the like, or a text that is in the key."""

    value: bytes


class Built(Struct, tag=3, array_like=True):
    """The answer put it together, as in `Deps(db, customer_id)`."""

    cls: str
    parts: "list[Origin]"


Origin = Found | Written | Data | Built

# A class that is defined inside a function has no name to be found by.
_classes_met: WeakValueDictionary[str, type] = WeakValueDictionary()


class NotFound(Exception):
    """An object has no origin, or an origin leads to no object. The message says which."""


class Tracer:
    """Traces the objects of one call to their origins."""

    def __init__(self, surroundings: Surroundings, keyed: object) -> None:
        """`keyed` is what the call's key makes of those objects."""
        self._surroundings = surroundings
        self._keyed = keyed
        self._keyed_texts: set[object] | None = None
        self._defaults: list[object] = []
        self._parts = 0

    def trace(self, name: str, value: Any, room: int = _DEEPEST) -> Origin:
        """The origin of the value of an argument or a field. Raises `NotFound`."""
        self._parts += 1
        if self._parts > _MOST_PARTS or room == 0:
            raise NotFound("too large a structure")
        cls = type(value)
        if (path := self._best_path(name, value)) is not None:
            return Found(path, class_name(cls))
        if cls is str or cls is bytes:
            return self._text(name, value)
        if cls in ATOMS:
            return Data(ANY.encode(value))
        if cls is dict:
            pairs = [(self._key(key, room), self.trace(str(key), item, room - 1)) for key, item in value.items()]
            return Built(class_name(cls), [each for pair in pairs for each in pair])
        if cls in _CONTAINERS.values():
            return Built(class_name(cls), [self.trace(name, item, room - 1) for item in value])
        return self._instance(value, room)

    def _best_path(self, name: str, value: object) -> Path | None:
        paths = self._surroundings.paths_to(value)
        if from_arguments := [path for path in paths if is_from_argument(path)]:
            paths = from_arguments
        namesakes = [path for path in paths if name_of(path[-1]) == name_of(name)]
        if value is None or type(value) in (bool, int, float):  # two of these are often equal by chance
            return next(iter(namesakes), None)
        return next(iter(namesakes or paths), None)

    def _text(self, name: str, text: str | bytes) -> Origin:
        if self._keyed_texts is None:
            self._keyed_texts = set(_open_texts(self._keyed, _DEEPEST))
        if not text or (text in self._keyed_texts and not secrets.is_secret_name(name)):
            return Data(ANY.encode(text))
        if text in self._surroundings.texts or text in self._defaults:
            return Written(digest(canonical(text)))
        raise NotFound("a text")

    def _key(self, key: object, room: int) -> Origin:
        """A dict's key names a field, so it is no more private than an attribute's name."""
        return Data(ANY.encode(key)) if type(key) is str else self.trace("", key, room - 1)

    def _instance(self, value: Any, room: int) -> Built:
        cls = type(value)
        if not _can_be_built(cls):
            raise NotFound(f"a {cls.__name__}")
        _classes_met[class_name(cls)] = cls
        if isinstance(value, Enum):
            return Built(class_name(cls), [Data(ANY.encode(value.name))])
        self._defaults += _default_texts(cls)
        names = field_names(cls)
        fields, rest = (state_of(value), None) if names is None else take_apart(value, names)
        self._defaults += fields  # a Pydantic model keeps the names of those that were set
        return Built(class_name(cls), [self.trace("", fields, room), self.trace("", rest, room)])


class Fetcher:
    """Gets the objects of one call from the surroundings of the present answer."""

    def __init__(self, surroundings: Surroundings) -> None:
        self.has_found_objects = False
        """Whether any was more than plain data, and so may be unsafe to use from two threads or tasks."""
        self._surroundings = surroundings
        self._defaults: list[object] = []

    def fetch(self, origin: Origin) -> Any:
        """What the origin leads to now. Raises `NotFound`."""
        match origin:
            case Found(path, cls):
                value = self._surroundings.follow(path)
                if value is MISSING or class_name(type(value)) != cls:
                    raise NotFound(f"there is no {cls.rpartition(':')[2]} at {''.join(path)}")
                self.has_found_objects |= type(value) not in ATOMS
                return value
            case Written(wanted):
                for text in (*self._defaults, *self._surroundings.texts):
                    if digest(canonical(text)) == wanted:
                        return text
                raise NotFound("a text is no longer in the code")
            case Data(encoded):
                return ANY.decode(encoded)
            case Built():
                return self._build(origin)

    def _build(self, origin: Built) -> Any:
        cls: Any = _CONTAINERS.get(origin.cls) or self._class(origin.cls)
        self._defaults += _default_texts(cls)
        parts = []
        for each in origin.parts:
            parts.append(self.fetch(each))
            if type(parts[-1]) is dict:
                self._defaults += [name for name in parts[-1] if type(name) is str]
        if cls is dict:
            return dict(zip(parts[::2], parts[1::2], strict=True))
        if origin.cls in _CONTAINERS:
            return cls(parts)
        if issubclass(cls, Enum):
            return cls[parts[0]]
        if field_names(cls) is not None:
            return rebuild(cls, *parts)
        value = SimpleNamespace() if cls is SimpleNamespace else object.__new__(cls)
        for name, item in parts[0].items():
            object.__setattr__(value, name, item)
        return value

    def _class(self, name: str) -> type:
        """Stored bytes import nothing, and get only a class that the answer's code names or has been seen to use."""
        module, _, qualified = name.partition(":")
        found: object = sys.modules.get(module)
        for part in qualified.split("."):
            found = getattr(found, part, None)
        if isinstance(found, type) and self._surroundings.is_named(found.__name__) and _can_be_built(found):
            return found
        if (met := _classes_met.get(name)) is None:
            raise NotFound(f"the class {qualified} is not known here")
        return met


def _can_be_built(cls: type) -> bool:
    """Whether an instance is no more than its attributes. A library's object, such as a connection, may be more."""
    if cls is SimpleNamespace:
        return True
    if not is_application_class(cls) or any(hasattr(cls, name) for name in _LIFE_CYCLE):
        return False
    return field_names(cls) is not None or all(
        base in _EMPTY_BASES or is_application_class(base) for base in cls.__mro__
    )


def _default_texts(cls: Any) -> list[object]:
    """The texts that a class gives the fields which its maker leaves out."""
    fields = getattr(cls, "__pydantic_fields__", None) or {}
    defaults = [
        *(field.default for field in fields.values()),
        *(getattr(cls, "__struct_defaults__", ())),
        *(getattr(cls.__init__, "__defaults__", None) or ()),
        *(getattr(cls.__init__, "__kwdefaults__", None) or {}).values(),
    ]
    return [each for each in defaults if type(each) in (str, bytes)]


def _open_texts(value: Any, room: int) -> Iterator[object]:
    """Each text inside keyed data, except for the secrets, which a key holds only by their digests."""
    cls = type(value)
    if cls is bytes or (cls is str and len(secrets.split(value)) == 1):
        yield value
    elif room == 0 or secrets.is_secret_type(cls) or isinstance(value, Enum):
        return
    elif cls is dict:
        for name, item in value.items():
            if not secrets.is_secret_name(name):
                yield from _open_texts(item, room - 1)
    elif (names := field_names(cls)) is not None:
        yield from _open_texts(take_apart(value, names)[0], room)
    elif cls in _CONTAINERS.values():
        for item in value:
            yield from _open_texts(item, room - 1)
