"""Keys what is changed in place: the items that a function reads from the dicts, lists and objects that it names.

`current["user"]` says who is asking, while `stock[sku]` is a database. An item is a setting if it or its container is
named as one, and the code that the function can reach only reads it: by a constant key, or as part of a container that
it takes whole. All else is data, which tags and lifetimes are for.
"""

import marshal
import os
from collections import deque
from contextlib import suppress
from functools import partial
from types import FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from useby.core.base.classes import class_name, field_names
from useby.core.base.codec import Unencodable, canonical, digest, is_plain
from useby.core.base.secrets import is_secret_type
from useby.core.contract.code import objects
from useby.core.contract.code.bytecode import CodeFacts, read_code
from useby.core.contract.code.captures import constant_digest
from useby.core.contract.code.modules import is_application_class
from useby.core.contract.code.objects import ATOMS, CONTAINERS, MISSING, Transparent
from useby.core.contract.code.setting_names import labels_a_setting, names_a_setting
from useby.core.contract.code.usage import Usage, Usages
from useby.core.contract.code.uses import CONSTRUCTORS, item_name
from useby.core.contract.code.watches import Watches

_DEEPEST = 8
_MOST_WATCHED = 1_000  # items of one root. Plain data that is taken whole counts as one
_MOST_KEYS_SEARCHED = 100  # for a setting's name. A larger dict that is not named as a setting is a table
_LARGEST_COMPARED = 2**16  # bytes. A larger container is read again only when it is replaced or its length changes
_BYTES_PER_NAME = 32  # comparing so many takes as long as comparing one name
_MARSHAL_FORMAT = 2  # the last whose bytes depend on the value alone
_ANY_LENGTH = -1
_ROW_IDS = ("id", "pk")
_SEQUENCES = (list, tuple, deque)


class Root(Struct, frozen=True):
    """A container that a walk met or, with `attribute`, a captured object."""

    label: str
    names: frozenset[str]
    """What the code knows it by, as `uses` spells that."""
    value: Any
    attribute: str | None = None


class Contents(Struct, frozen=True):
    """The settings inside a function's containers, at one moment."""

    parts: dict[str, str]
    """A digest for each root that holds any."""
    watches: Watches


class _Seen(Struct, frozen=True):
    """A container's digest from when it was last read whole. It is held, so that its address stays its own."""

    container: Any
    length: int
    digest: str | None


class _Look(Struct):
    """One reading of one root."""

    watches: Watches
    seen: dict[int, _Seen]
    """Shared by the looks of one reading."""
    items_left: int = _MOST_WATCHED


class Items:
    """Reads the settings inside the containers of one walk. No new walk is needed when they change."""

    def __init__(self, roots: list[Root], usages: Usages, keys: set[Any]) -> None:
        """`keys` are the constants that the code has by name, any of which it may use as a key."""
        self._usage = usages.of
        self._keys = usages.keys | keys
        self._setting_keys = set(filter(names_a_setting, self._keys))
        self._attributes = usages.attributes
        self._fields: dict[type, set[str]] = {}
        self._seen: dict[int, _Seen] = {}  # the containers that are not compared on each call, by address
        # A container may be read under one name and written under another.
        distinct: dict[tuple[int, str | None], Root] = {}
        for root in roots:
            first = distinct.get((id(root.value), root.attribute), root)
            distinct[id(root.value), root.attribute] = replace(
                first, label=min(first.label, root.label), names=first.names | root.names
            )
        self._named = {(id(root.value), root.attribute) for root in roots if labels_a_setting(root.label)}
        self._roots = [root for root in distinct.values() if self._may_hold_settings(root)]
        # A burst of calls compares those that come first: single items, and then what is nearest to the function.
        self._roots.sort(key=lambda root: self._usage(root.names).is_taken_whole)

    def __bool__(self) -> bool:
        return bool(self._roots)

    def read(self) -> Contents:
        """The settings as they are now. They are the same for as long as the result's watches hold."""
        watches = Watches()
        parts: dict[str, str] = {}
        seen: dict[int, _Seen] = {}
        for root in self._roots:
            if found := self._root(_Look(watches, seen), root):
                part = f"content of {root.label}"
                parts[part] = digest(canonical([parts.get(part), found]))  # two roots may have one label
        self._seen = seen
        return Contents(parts, watches)

    def _root(self, look: _Look, root: Root) -> object:
        try:
            if self._is_named_as_setting(root):
                if root.attribute is None:
                    return self._container(look, root.value, root.names, _DEEPEST, is_whole=False)
                return self._attribute(look, root.value, root.attribute, root.names, _DEEPEST)
            if root.attribute is None:
                return self._settings_among_data(look, root.value, root.names, _DEEPEST)
            value = look.watches.result(partial(objects.own_attribute, root.value, root.attribute))
            return self._settings_among_data(look, value, frozenset([root.attribute]), _DEEPEST)
        except Exception:  # an object that is like no other must not make the call fail, so it misses
            return look.watches.equal(partial(os.urandom, 16))

    def _is_named_as_setting(self, root: Root) -> bool:
        return (id(root.value), root.attribute) in self._named

    def _may_hold_settings(self, root: Root) -> bool:
        if root.attribute is not None:
            return self._is_named_as_setting(root) or self._may_lead_to_setting(frozenset([root.attribute]), _DEEPEST)
        usage = self._usage(root.names)
        is_dict = issubclass(type(root.value), dict)
        if None in usage.written and not is_dict:
            return False
        if not self._is_named_as_setting(root):
            return self._may_lead_to_setting(root.names, _DEEPEST)
        return bool(self._keys_read(usage) if is_dict else usage.read) or _is_only_taken_whole(usage)

    def _may_lead_to_setting(self, names: frozenset[str], room: int) -> bool:
        """Whether the code may read a setting from what has these names, as from `state` in `state["http"]["user"]`."""
        usage = self._usage(names)
        if _is_only_taken_whole(usage) or self._settings_read(usage):
            return True
        return room > 0 and any(self._may_lead_to_setting(_item_names(usage, key), room - 1) for key in usage.read)

    def _settings_among_data(self, look: _Look, value: Any, names: frozenset[str], room: int) -> list[object]:
        """Of what is not named as a setting, only the items and attributes that are."""
        cls = type(value)
        if cls in ATOMS or room == 0 or issubclass(cls, Transparent) or objects.is_per_request(value):
            return []
        usage = self._usage(names)
        read = usage.read - usage.written
        if not issubclass(cls, CONTAINERS):
            named = sorted(filter(names_a_setting, read))
            return [found for name in named if (found := self._attribute(look, value, name, names, room - 1))]

        if issubclass(cls, dict):
            wanted = self._settings_read(usage)
            if _is_only_taken_whole(usage) and look.watches.equal(partial(dict.__len__, value)) <= _MOST_KEYS_SEARCHED:
                wanted |= set(filter(names_a_setting, dict.copy(value))) - usage.written
            keys = self._present_keys(look, value, wanted)
        else:
            keys = list(filter(names_a_setting, read))
        described = self._items(look, value, keys, usage, room - 1, is_whole=False)
        for key in read:
            inner = _item_names(usage, key)
            if not names_a_setting(key) and self._may_lead_to_setting(inner, room - 1):
                item = look.watches.result(_item_getter(_base_of(value), value, key))
                if found := self._settings_among_data(look, item, inner, room - 1):
                    described.append(canonical([constant_digest(key), found]))
        return sorted(described)

    def _keys_read(self, usage: Usage) -> set[Any]:
        """A computed key may be any of the code's constants, as after `setting("currency")`."""
        keys = usage.read | self._keys if _may_read_any_key(usage) else usage.read
        return keys - usage.written if usage.written else keys

    def _settings_read(self, usage: Usage) -> set[Any]:
        """Those of `_keys_read` that are named as settings."""
        keys = set(filter(names_a_setting, usage.read))
        if _may_read_any_key(usage):
            keys |= self._setting_keys
        return keys - usage.written

    def _describe(self, look: _Look, value: Any, names: frozenset[str], room: int, *, is_whole: bool) -> object:
        """Plain data that stands for an item."""
        cls = type(value)
        look.items_left -= 1
        if cls in ATOMS:
            return constant_digest(value)
        if room == 0 or look.items_left < -_MOST_WATCHED:
            return None
        if issubclass(cls, Transparent) or objects.is_per_request(value) or objects.is_mock(cls):
            return None
        if issubclass(cls, CONTAINERS):
            usage = self._usage(names)
            found = self._container(look, value, names, room - 1, is_whole=is_whole)
            if is_whole or usage.is_taken_whole or usage.written:
                return found
            return [found, self._as_first_seen(look, value)]
        if issubclass(cls, type | FunctionType):
            return class_name(value)
        if issubclass(cls, ModuleType):
            return value.__name__
        if (constant := constant_digest(value)) is not None:
            return constant
        if is_secret_type(cls):
            return constant_digest(value.get_secret_value())
        attributes = objects.attributes_of(value)
        fields = self._fields_of(cls)
        if cls is SimpleNamespace:
            look.watches.equal(attributes.__len__)
            fields = set(attributes)
        elif cls.__dictoffset__:
            fields = set(self._present_keys(look, attributes, fields))
        return [class_name(cls), [self._attribute(look, value, name, names, room - 1) for name in sorted(fields)]]

    def _attribute(self, look: _Look, owner: Any, name: str, names: frozenset[str], room: int) -> object:
        if name in self._usage(names).written or objects.is_ignored(name):
            return None
        value = look.watches.result(partial(objects.own_attribute, owner, name))
        if value is MISSING:
            return None
        found = self._describe(look, value, frozenset([name]), room, is_whole=False)
        return found and [name, found]

    def _container(self, look: _Look, value: Any, names: frozenset[str], room: int, *, is_whole: bool) -> object:
        """`is_whole` says that it is inside a container that is taken whole."""
        usage = self._usage(names)
        is_dict = issubclass(type(value), dict)
        if None in usage.written and not is_dict:
            return None
        is_whole = (is_whole or usage.is_taken_whole) and None not in usage.written
        if is_whole and (constant := constant_digest(value)) is not None:  # nothing in it can change
            return constant
        if is_whole and not self._has_exceptions(value, usage) and (plain := self._plain(look, value)) is not None:
            return plain
        if is_whole:
            base = _base_of(value)
            look.watches.equal(partial(base.__len__, value))
            if base in (set, frozenset):
                return sorted(filter(None, map(constant_digest, look.watches.equal(partial(frozenset, value)))))
            keys = [key for key, _ in objects.items_of(value, _MOST_WATCHED) if key not in usage.written]
        elif is_dict:
            keys = self._present_keys(look, value, self._keys_read(usage))
        else:
            keys = list(usage.read - usage.written)
        return self._items(look, value, keys, usage, room, is_whole=is_whole)

    def _items(self, look: _Look, value: Any, keys: list[Any], usage: Usage, room: int, *, is_whole: bool) -> list[Any]:
        base = _base_of(value)
        described = []
        for key in keys:
            if objects.is_ignored(key) or (is_whole and look.items_left <= 0):
                continue
            item = look.watches.result(_item_getter(base, value, key))
            if item is not MISSING:
                inner = _item_names(usage, key) if type(key) in ATOMS else frozenset()
                # No use of an item is known where it is reached by a constant that is passed as a computed key.
                is_item_whole = is_whole or key not in usage.read
                found = self._describe(look, item, inner, room, is_whole=is_item_whole)
                described.append(canonical([constant_digest(key), found]))
        return sorted(described)

    def _has_exceptions(self, value: Any, usage: Usage) -> bool:
        """Whether some item of a container that is taken whole is written by the code, or is ignored."""
        if usage.written:
            return True
        if type(value) is dict and any(type(name) is str and name in value for name in objects.process["ignored"]):
            return True
        return any(self._usage(_item_names(usage, key)).written for key in usage.read)

    def _present_keys(self, look: _Look, value: dict[Any, Any], wanted: set[Any]) -> list[Any]:
        if len(wanted) <= 2:
            return list(wanted)
        keys = dict.keys(value)
        present = {key for key in wanted if key in keys}
        look.watches.equal(
            partial(keys.isdisjoint, wanted - present), True, weight=1 + min(len(keys), len(wanted)) // 2
        )
        return list(present)

    def _plain(self, look: _Look, value: Any) -> str | None:
        """The digest of a whole container, or None unless it is plain data."""
        known = self._seen.get(id(value))
        if known is not None and known.length == len(value):
            look.watches.equal(value.__len__, known.length)
            look.seen[id(value)] = known
            return known.digest
        if not is_plain([value]):
            return None
        dump = partial(marshal.dumps, value, _MARSHAL_FORMAT)
        with suppress(ValueError, Unencodable):
            top_level = value.copy()
            data = dump()
            copy = marshal.loads(data)  # another thread cannot change it between its bytes and its digest
            found = digest(canonical(copy, keep_order=True))
            if len(data) <= _LARGEST_COMPARED:
                look.watches.equal(partial(value.__eq__, top_level), True)  # quick enough for every call of a burst
                look.watches.equal(dump, data, weight=1 + len(data) // _BYTES_PER_NAME)
            else:
                look.watches.equal(value.__len__, len(copy))
                look.seen[id(value)] = _Seen(value, len(copy), found)
            return found
        return None

    def _as_first_seen(self, look: _Look, value: Any) -> str | None:
        """An item that holds data, as `current["permissions"]` may, still counts when it is replaced by another."""
        known = self._seen.get(id(value))
        if known is None:
            try:
                found = digest(canonical(value))
            except (Unencodable, RuntimeError):
                found = None
            known = _Seen(value, _ANY_LENGTH, found)
        look.seen[id(value)] = known
        return known.digest

    def _fields_of(self, cls: type) -> set[str]:
        """The attributes that count in an object which is an item. The walk has not met its class's methods."""
        if (known := self._fields.get(cls)) is not None:
            return known
        fields = {*_ROW_IDS, *(field_names(cls) or ())}
        if is_application_class(cls):
            methods = [read for base in cls.__mro__ if is_application_class(base) for read in _methods_of(base)]
            named = self._attributes | {name for name, _ in methods if name.startswith("__")}
            while more := set().union(*(facts.attributes for name, facts in methods if name in named)) - named:
                named |= more
            written = set().union(*(facts.own_assigned | facts.own_changed for name, facts in methods if name in named))
            fields = (fields | named) - written
        if not cls.__dictoffset__:  # its objects hold nothing but their slots
            fields = {name for name in fields if type(getattr(cls, name, None)) is MemberDescriptorType}
        self._fields[cls] = fields
        return fields


def _may_read_any_key(usage: Usage) -> bool:
    return (usage.is_picked or usage.is_taken_whole) and None not in usage.written


def _is_only_taken_whole(usage: Usage) -> bool:
    return usage.is_taken_whole and None not in usage.written


def _item_names(usage: Usage, key: object) -> frozenset[str]:
    return frozenset(item_name(name, key) for name in usage.names)


def _base_of(container: object) -> Any:
    return next(each for each in CONTAINERS if issubclass(type(container), each))


def _methods_of(cls: type) -> list[tuple[str, CodeFacts]]:
    functions = objects.functions_in(vars(cls).values())
    return [(each.__name__, read_code(each.__code__)) for each in functions if each.__name__ not in CONSTRUCTORS]


def _item_getter(base: Any, container: Any, key: object) -> Any:
    """Gives the item, or MISSING. A constant that is no index of a list or a set asks whether it is a member."""
    if hasattr(base, "get"):
        return partial(base.get, container, key, MISSING)
    if base in _SEQUENCES and type(key) is int:
        return partial(_item_at, base, container, key)
    return partial(base.__contains__, container, key)


def _item_at(base: Any, sequence: Any, index: int) -> object:
    try:
        return base.__getitem__(sequence, index)
    except IndexError:
        return MISSING
