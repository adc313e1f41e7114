"""Values to bytes and back, with their exact types.

The format is MessagePack. What it lacks is an extension whose payload is MessagePack again. A class is
only ever taken from those that the caller supplies or registers, or from the fixed lists in `libraries` and
`library_classes`: the bytes name one, but cannot import any other.

There are three encodings. `Codec.encode` keeps a value as it is. `canonical` gives equal bytes for equal values.
`canonical_arguments` does that for a call's arguments, and puts a digest in place of each secret.
"""

import gc
import hashlib
import math
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from types import CoroutineType
from typing import Any

import msgspec
from msgspec.msgpack import Decoder, Encoder, Ext

from useby.core.base import libraries
from useby.core.base import secrets as secrets
from useby.core.base.builtin_types import EXTENSIONS
from useby.core.base.builtin_types import TooLarge as TooLarge
from useby.core.base.builtin_types import Unencodable as Unencodable
from useby.core.base.classes import (
    class_name,
    field_names,
    is_importable,
    is_made_from,
    may_change_when_rebuilt,
    rebuild,
    take_apart,
)
from useby.core.base.library_classes import library_class as library_class
from useby.core.base.library_classes import row_class as row_class
from useby.core.base.library_type import Buffer, LibraryType

MAX_DEPTH = 64
MAX_ITEMS = 16 * 2**20
MAX_VALUE_BYTES = 16 * 2**20  # a longer encoding is not stored

Admit = Callable[[type], None]
"""Is told of each of the user's classes that an encoding meets."""

_SCALARS = frozenset({str, int, float, bool, type(None)})
_PLAIN = _SCALARS | {list, dict}
_WIDEST_LEVEL = 2**18
_SHORTEST_SAMPLED = 10_000  # items of a list whose size is first judged from a sample
_SAMPLE = 100
_GOLDEN_RATIO = (5**0.5 - 1) / 2  # its multiples spread evenly, and fall in with no pattern of the data
# Extension codes are stored data. Those from 10 on are in `builtin_types`.
_BIG_INT = 1
_ODD_TEXT = 2
_PAIRS = 3
_INSTANCE = 4
_CLASS = 5
_SECRET = 6
_LIBRARY = 7
_REGISTERED = 8
_BUFFER = 9  # the one whose payload is raw bytes
_REBUILD: dict[int, Callable[[Any], Any]] = {each.code: each.rebuild for each in EXTENSIONS.values()} | {
    _BIG_INT: lambda data: int.from_bytes(data, signed=True),
    _ODD_TEXT: lambda data: data.decode("utf-8", "surrogatepass"),
    _PAIRS: dict,
}
_encode = Encoder().encode
_encode_sorted = Encoder(order="deterministic").encode
# What these two raise for plain data that needs an extension. Sorting refuses keys that are not text.
_NEEDS_LOWERING = (TypeError, OverflowError, UnicodeEncodeError)


class Undecodable(Exception):
    """The bytes are damaged, or name a class that is unknown or has changed."""


def digest(data: bytes) -> str:
    """128 bits of SHA-256, in hexadecimal."""
    return hashlib.sha256(data).hexdigest()[:32]


def valid_text(text: str) -> str:
    """With any lone surrogate escaped, so that UTF-8 can hold it."""
    return text.encode("utf-8", "backslashreplace").decode()


def is_plain(level: list[Any], dicts: list[dict[Any, Any]] | None = None) -> bool:
    """Whether these hold only what MessagePack brings back exactly. Each dict that is met is added to `dicts`.

    It walks a level at a time, in C, which is many times faster than `_Lowering`.
    """
    depth = 0
    while _PLAIN.issuperset(map(type, level)):
        if dicts is not None:
            dicts += [each for each in level if type(each) is dict]
        level = gc.get_referents(*level)
        if not level:
            return True
        depth += 1
        # Shared or circular references can double each level. `_Lowering` counts items, and stops at those.
        if depth > MAX_DEPTH or len(level) > _WIDEST_LEVEL:
            break
    return False


def _anything(cls: type) -> None:
    """Admit every class."""


class _Lowering:
    """One walk that turns a value into what MessagePack can hold. `room` is how much deeper it may go."""

    def __init__(
        self,
        admit: Admit,
        *,
        for_key: bool = False,
        sort_dicts: bool = False,
        hide_secrets: bool = False,
        limit: float = math.inf,
    ) -> None:
        """With `for_key`, things are accepted that can be told apart but not restored: classes and secret types.

        It raises `TooLarge` once it can tell that the encoding will be longer than `limit`.
        """
        self._limit = limit
        self._size = 0  # of the text and buffers met so far. Each item takes a byte more, at least
        self._admit = admit
        self._for_key = for_key
        self._sort_dicts = sort_dicts
        self._hide_secrets = hide_secrets
        self._items = 0
        self.has_reordered = False

    def lower(self, value: Any, room: int) -> Any:
        cls = type(value)
        if cls is str:
            if self._hide_secrets and ("=" in value or "@" in value) and len(parts := secrets.split(value)) > 1:
                parts[1::2] = [self.hide(part, room).digest for part in parts[1::2]]
                return self.lower(secrets.PartlyHidden(parts), room)
            try:
                self._size += len(value.encode())
            except UnicodeEncodeError:
                return Ext(_ODD_TEXT, _encode(value.encode("utf-8", "surrogatepass")))
            return value
        if cls is int:
            if -(2**63) <= value < 2**64:
                return value
            return Ext(_BIG_INT, _encode(value.to_bytes(value.bit_length() // 8 + 1, signed=True)))
        if value is None or cls is float or cls is bool or cls is bytes:
            return value
        if cls is list:
            self._count(value, room)
            if len(value) >= _SHORTEST_SAMPLED and self._limit < math.inf:
                self._check_sample(value, room)
            return [self.lower(item, room - 1) for item in value]
        if cls is dict:
            return self._dict(value, room)
        if cls in EXTENSIONS:
            return self._builtin(value, room)
        if cls is secrets.Hidden:
            return Ext(_SECRET, _encode(value.digest))
        if cls is secrets.PartlyHidden:
            return Ext(_SECRET, canonical(value.parts))
        if self._for_key and isinstance(value, type) and is_importable(value):
            self._admit(value)
            return Ext(_CLASS, _encode(class_name(value)))
        if self._hide_secrets and secrets.is_secret_type(cls):
            return self.lower(self.hide(value, room), room)
        if cls is Buffer:
            self._check_size(value.least_size)
            data = value.read()
            self._size += len(data)
            return Ext(_BUFFER, data)
        if (registered := libraries.registered.get(cls)) is not None:
            self._admit(cls)
            return self._described(_REGISTERED, registered, value, room)
        if (of_library := libraries.type_of(cls)) is not None:
            return self._described(_LIBRARY, of_library, value, room)
        return self._instance(value, room)

    def hide(self, value: Any, room: int) -> secrets.Hidden:
        """Its digest. This process remembers the secret itself, so that the call can be asked again."""
        if type(value) is secrets.Hidden:
            return value
        is_typed = secrets.is_secret_type(type(value))
        revealed = [class_name(type(value)), value.get_secret_value()] if is_typed else value
        data = canonical(value) if type(value) is str else _encode(self.lower(revealed, room))
        hidden = digest(b"secret" + data)
        secrets.remember(hidden, value if is_typed else data)
        return secrets.Hidden(hidden)

    def _count(self, container: Any, room: int) -> None:
        self._items += len(container)
        if room <= 0:
            raise Unencodable(f"it is nested more than {MAX_DEPTH} deep")
        if self._items > MAX_ITEMS:
            raise Unencodable(f"it holds more than {MAX_ITEMS:,} items")
        self._check_size(0)

    def _check_size(self, more: float) -> None:
        if self._items + self._size + more > self._limit:
            raise TooLarge(f"it is larger than {self._limit / 2**20:g} MiB")

    def _check_sample(self, items: list[Any], room: int) -> None:
        """Refuse a long list at once if it would be too large even with every item as small as its smallest tenth."""
        sampling = _Lowering(_anything, limit=self._limit)
        sample = (items[int(number * _GOLDEN_RATIO % 1 * len(items))] for number in range(_SAMPLE))
        sizes = sorted(len(_encode(sampling.lower(item, room - 1))) for item in sample)
        self._check_size(0.75 * sizes[_SAMPLE // 10] * len(items))

    def _described(self, code: int, described: LibraryType, value: Any, room: int) -> Ext:
        try:
            parts = self.lower([described.name, described.take_apart(value)], room)
        except Unencodable:
            raise
        except Exception as error:  # from the library's code, or the user's
            raise Unencodable(f"a {type(value).__name__} could not be encoded ({error})") from error
        return Ext(code, _encode(parts))

    def _entry(self, name: object, item: object, room: int) -> Any:
        if self._hide_secrets and secrets.is_secret_name(name) and secrets.is_text(item):
            item = self.hide(item, room)
        return self.lower(item, room)

    def _dict(self, value: dict[Any, Any], room: int) -> Any:
        self._count(value, room)
        pairs = [(self.lower(name, room - 1), self._entry(name, item, room - 1)) for name, item in value.items()]
        has_text_keys = all(type(name) is str for name, _ in pairs)
        if self._sort_dicts:
            given = pairs
            pairs = sorted(given) if has_text_keys else sorted(given, key=_encode)
            self.has_reordered |= any(one is not other for one, other in zip(given, pairs, strict=True))
        return dict(pairs) if has_text_keys else Ext(_PAIRS, _encode(pairs))

    def _builtin(self, value: Any, room: int) -> Ext:
        cls = type(value)
        extension = EXTENSIONS[cls]
        if cls not in (tuple, set, frozenset, Counter):
            room += 1  # the list that holds its parts is no level of the user's
        parts = self.lower(extension.take_apart(value), room)
        if cls is set or cls is frozenset:
            parts.sort(key=_encode)
        if cls is OrderedDict and self._hide_secrets:
            parts = [
                [name, self._entry(name, item, room)] for (name, _), item in zip(parts, value.values(), strict=True)
            ]
        return Ext(extension.code, _encode(parts))

    def _instance(self, value: Any, room: int) -> Ext:
        cls = type(value)
        if (names := field_names(cls)) is None:
            if cls is CoroutineType:
                raise Unencodable("it is a coroutine: await it, or put useby's decorator on the async function")
            raise Unencodable(f"a value of type {cls.__name__} has no stable encoding")
        self._admit(cls)
        try:
            fields, rest = take_apart(value, names)
        except AttributeError as error:
            raise Unencodable(f"a {cls.__name__} is incomplete: {error}") from error
        if self._for_key:
            fields = dict(sorted(fields.items()))  # their order is the class's, and no part of the value
        return Ext(_INSTANCE, _encode([class_name(cls), self.lower(fields, room), self.lower(rest, room)]))


def canonical(value: Any, admit: Admit = _anything, room: int = MAX_DEPTH, *, keep_order: bool = False) -> bytes:
    """Bytes that are equal exactly when types and values are. The order of a dict counts only with `keep_order`."""
    if is_plain([value]):
        try:
            return _encode(value) if keep_order else _encode_sorted(value)
        except _NEEDS_LOWERING:
            pass
    return _encode(_Lowering(admit, for_key=True, sort_dicts=not keep_order).lower(value, room))


def canonical_arguments(arguments: dict[str, Any], admit: Admit = _anything) -> tuple[bytes, bytes]:
    """A call's arguments with every dict sorted, and with the dicts inside them as given. Neither holds a secret."""
    try:
        if not any(map(secrets.is_secret_name, arguments)):
            is_flat = _SCALARS.issuperset(map(type, arguments.values()))
            dicts: list[dict[Any, Any]] = []
            if is_flat or (is_plain([arguments], dicts) and not _hold_a_secret(dicts)):
                in_order = _encode_sorted(arguments)
                if not secrets.is_inside(in_order):
                    return in_order, in_order if is_flat else _encode(dict(sorted(arguments.items())))
    except _NEEDS_LOWERING:
        pass
    sorting = _Lowering(admit, for_key=True, sort_dicts=True, hide_secrets=True)
    in_order = _encode_arguments(arguments, sorting)
    if not sorting.has_reordered:
        return in_order, in_order
    return in_order, _encode_arguments(arguments, _Lowering(admit, for_key=True, hide_secrets=True))


def _hold_a_secret(dicts: list[dict[Any, Any]]) -> bool:
    names = filter(secrets.is_secret_name, set().union(*dicts))
    return any(secrets.is_text(each.get(name)) for name in names for each in dicts)


def _encode_arguments(arguments: dict[str, Any], lowering: _Lowering) -> bytes:
    lowered = {}
    for name, value in sorted(arguments.items()):
        # A whole argument, such as `credentials`, is hidden whatever its shape.
        if secrets.is_secret_name(name) and value is not None and type(value) is not bool:
            value = lowering.hide(value, MAX_DEPTH)
        lowered[name] = value
    return _encode(lowering.lower(lowered, MAX_DEPTH + 1))


class Codec:
    """Encodes and decodes with a fixed set of the user's classes."""

    def __init__(self, classes: Iterable[type] = (), *, lenient: bool = False, of_keys: bool = False) -> None:
        """With `lenient`, an instance of any other class is encoded too, and decodes as a dict of its fields.

        `of_keys` says that it will decode arguments, in which an instance's fields are sorted.
        """
        self._classes: dict[str, type] = {}
        self._made: dict[str, type] = {}  # subclasses of those, which a library has made at run time
        self._of_keys = of_keys
        self._lenient = lenient
        for cls in classes:
            self.learn(cls)
        self._decode = Decoder(ext_hook=self._raise_extension).decode

    def learn(self, cls: type) -> None:
        """Restore instances of this class from now on."""
        self._classes[class_name(cls)] = cls

    def encode(self, value: Any, limit: float = math.inf) -> bytes:
        """Raises `Unencodable` unless `decode` would give back an equal value of the same types.

        Where finishing would be slow, it raises `TooLarge` rather than give more than `limit` bytes.
        """
        if is_plain([value]):
            try:
                return _encode(value)
            except (OverflowError, UnicodeEncodeError):
                pass
        met: set[type] = set()
        data = _encode(_Lowering(met.add, limit=limit).lower(value, MAX_DEPTH))
        if self._lenient:
            return data
        for cls in met:
            if not self._can_restore(cls):
                raise Unencodable(f"{cls.__name__} is not in the return annotation, so it could not be restored")
        if any(cls in libraries.registered or may_change_when_rebuilt(cls) for cls in met):
            try:
                same = _encode(_Lowering(_anything).lower(self.decode(data), MAX_DEPTH)) == data
            except Undecodable as error:
                raise Unencodable(f"it would not come back the same: {error}") from error
            if not same:
                raise Unencodable("it would not come back the same")
        return data

    def _can_restore(self, cls: type) -> bool:
        name = class_name(cls)
        if cls in libraries.registered:
            return libraries.registered_by_name[name].cls is cls
        if self._classes.get(name) is cls:
            self._made.pop(name, None)
            return True
        if (listed := library_class(name)) is not None:
            return listed is cls or class_name(listed) == name or is_made_from(cls, listed)
        if any(is_made_from(cls, base) for base in list(self._classes.values())):
            self._made[name] = cls
            return True
        return row_class(name, field_names(cls) or ()) is not None

    def decode(self, data: bytes) -> Any:
        """A new copy of the value. Raises `Undecodable`."""
        try:
            return self._decode(data)
        except Exception as error:  # the user's own constructors run in here
            raise Undecodable(str(error)) from error

    def _raise_extension(self, code: int, data: memoryview) -> Any:
        if code == _BUFFER:
            return data
        parts = self._decode(data)
        if code == _LIBRARY:
            return self._of_library(*parts)
        if code == _REGISTERED:
            return self._registered(*parts)
        if code == _CLASS and self._lenient:
            return parts
        if code == _SECRET:
            return self._secret(parts)
        if code != _INSTANCE:
            try:
                return _REBUILD[code](parts)
            except TypeError:  # a set of instances, or a dict keyed by them, once they are dicts
                if self._lenient:
                    return parts
                raise
        return self._instance(*parts)

    def _of_library(self, name: str, parts: Any) -> Any:
        try:
            return libraries.type_named(name).rebuild(parts)
        except Exception:
            if self._lenient:  # the ledger may be read where the library is not installed
                return f"<a {name}, which cannot be shown here>"
            raise

    def _registered(self, name: str, parts: Any) -> Any:
        try:
            return libraries.registered_by_name[name].rebuild(parts)
        except Exception:
            if self._lenient:
                return parts
            raise

    def _secret(self, parts: str | list[str]) -> Any:
        """`parts` is a digest, or else plain text and digests by turns."""
        if isinstance(parts, str):
            return secrets.Hidden(parts) if self._lenient else self._recall(parts)
        if self._lenient:
            return secrets.PartlyHidden(parts)
        return "".join(self._recall(part) if index % 2 else part for index, part in enumerate(parts))

    def _recall(self, hidden: str) -> Any:
        if (secret := secrets.recall(hidden)) is None:
            raise Undecodable("it holds a secret, of which only a digest was kept")
        return self._decode(secret) if type(secret) is bytes else secret

    def _instance(self, name: str, fields: dict[str, Any], rest: Any) -> Any:
        cls = self._made.get(name) or self._classes.get(name) or self._listed(name, fields) or self._moved(name)
        if cls is not None and fields.keys() == set(names := field_names(cls) or ()):
            return rebuild(cls, {field: fields[field] for field in names}, rest)
        if not self._lenient:
            raise Undecodable(f"the class {name} is unknown here, or its fields have changed")
        if set(fields) in ({"__value__"}, {"root"}):  # an enum, a URL or a pydantic root model
            return next(iter(fields.values()))
        pydantic_extra = rest[1] if isinstance(rest, list) else None
        return fields | (pydantic_extra or {})

    def _listed(self, name: str, fields: dict[str, Any]) -> type | None:
        if self._lenient:
            return None
        return library_class(name) or (None if self._of_keys else row_class(name, fields))

    def _moved(self, name: str) -> type | None:
        """The one class of this name, now in another module."""
        alike = [cls for cls in self._classes.values() if cls.__qualname__ == name.partition(":")[2]]
        return alike[0] if len(alike) == 1 else None


ANY = Codec(lenient=True)


def join_items(items: list[bytes]) -> bytes:
    """The encoding of a list, from the encodings of its items."""
    return _encode([msgspec.Raw(item) for item in items])


def to_json(value: Any) -> Any:
    """A decoded value as plain JSON data, the same in every process."""
    # Most values are that already, and a round trip in C says so ten times faster than the walk.
    # The types are checked too, since a row that subclasses `list` equals the list of its values.
    with suppress(TypeError, ValueError, OverflowError, RecursionError, msgspec.MsgspecError):
        if is_plain([value]) and (same := msgspec.json.decode(msgspec.json.encode(value))) == value:
            return same
    return _walk_to_json(value)


def _walk_to_json(value: Any) -> Any:
    cls = type(value)
    if cls not in _PLAIN and (described := libraries.registered.get(cls) or libraries.type_of(cls)) is not None:
        return _walk_to_json(described.show(value))
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return valid_text(value)
    if isinstance(value, int):
        return value if value.bit_length() < 4096 else hex(value)
    if isinstance(value, float):
        return value if value - value == 0 else str(value)
    if isinstance(value, dict):
        return {str(_walk_to_json(key)): _walk_to_json(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(_walk_to_json, value), key=str)
    if isinstance(value, list | tuple | deque):
        return [_walk_to_json(item) for item in value]
    try:
        return msgspec.to_builtins(value, enc_hook=str, str_keys=True)
    except (TypeError, ValueError, RecursionError):
        return str(value)
