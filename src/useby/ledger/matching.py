"""Says whether a call is one that was recorded, although a deploy or an upgrade has come between.

A call is still the same one if its function has gained an argument with a default, or now ignores one, and if an
argument's class has moved or has gained a field with a default. An adapter may name more that does not count.
Anything else makes it another call.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.msgpack import Ext

from useby.core.ext import Call, Function, codec
from useby.core.ledger import Step
from useby.ledger.capture import CallKey, arguments_in_clear, arguments_of, key_of, key_of_call
from useby.ledger.classes import INSTANCE, GrownClasses
from useby.ledger.shelf import short, whole


def has_same_arguments(call: Call, arguments: bytes, recorded: bytes) -> bool:
    """Whether `call`, whose own encoding is `arguments`, has the arguments that were recorded."""
    if arguments == recorded:
        return True
    normal = _NormalForm(call.function)
    return normal.of(recorded) in map(normal.of, _encodings(call, arguments, recorded))


class Matcher:
    """Finds the key that a call was recorded under, among some steps."""

    def __init__(self, steps: Iterable[Step]) -> None:
        self.by_name: dict[str, dict[CallKey, list[Step]]] = defaultdict(dict)
        for step in steps:
            self.by_name[step.name].setdefault(key_of(step), []).append(step)
        # For each function's name, its recorded keys by their normal form. It is made at the first call that needs it.
        self._normalised: dict[str, tuple[_NormalForm, dict[CallKey, list[CallKey]]]] = {}

    def key_for(self, call: Call, arguments: bytes) -> CallKey:
        """The recorded key that stands for this call, or else the call's own."""
        key = key_of_call(call, arguments)
        recorded = self.by_name.get(key.name)
        if not recorded or key in recorded:
            return key
        example = whole(next(iter(recorded)).arguments)
        if not example:
            return key
        encodings = list(_encodings(call, arguments, example))
        for encoding in encodings:
            if (older := key._replace(arguments=short(encoding))) in recorded:
                return older
        normal, by_normal_form = self._normalise(call.function)
        for encoding in encodings:
            if (found := by_normal_form.get(key._replace(arguments=normal.of(encoding)))) is not None:
                return self._choose(found)
        return key

    def _choose(self, keys: list[CallKey]) -> CallKey:
        """One of several recorded keys that have the same normal form, which are in the order of their first steps."""
        return keys[-1]

    def _normalise(self, function: Function) -> tuple["_NormalForm", dict[CallKey, list[CallKey]]]:
        known = self._normalised.get(function.name)
        if known is None or not known[0].is_current(function):
            normal = _NormalForm(function)
            keys: dict[CallKey, list[CallKey]] = {}
            for key in self.by_name[function.name]:
                keys.setdefault(key._replace(arguments=normal.of(whole(key.arguments))), []).append(key)
            known = self._normalised[function.name] = (normal, keys)
        return known


def _encodings(call: Call, arguments: bytes, example: bytes) -> Iterator[bytes]:
    """Each way in which this call may have been recorded, going by one recorded call of its function."""
    yield arguments
    yield arguments_in_clear(call)
    names_then = codec.ANY.decode(example)
    added = frozenset(
        name
        for name, parameter in call.function.arguments.signature.parameters.items()
        if name not in names_then and name in call.bound and call.bound[name] is parameter.default
    )
    if added:
        yield arguments_of(call, without=added)
        yield arguments_in_clear(call, without=added)


class _NormalForm:
    """Makes one function's encoded arguments equal if they differ only in what a deploy did to it or their classes."""

    def __init__(self, function: Function) -> None:
        self._ignored = function.contract.ignore
        self._compared = function.compared_in_replay
        self._grown = GrownClasses([function.parameters])

    def is_current(self, function: Function) -> bool:
        """A function learns of classes as it is called."""
        return self._compared is function.compared_in_replay and self._grown.knows_the_same_as(function.parameters)

    def of(self, arguments: bytes) -> bytes:
        """A digest of their normal form."""
        return codec.digest(self._normalised(arguments)).encode()

    def _normalised(self, arguments: bytes) -> bytes:
        if not arguments:
            return arguments
        bare = self._stripped(arguments)
        with suppress(codec.Undecodable, codec.Unencodable):
            grown = self._stripped(codec.canonical(self._grown.decode(arguments), room=codec.MAX_DEPTH + 1))
            if len(grown) > len(bare):  # it is shorter if a class is unknown, and so was decoded as a dict
                return grown
        return bare

    def _stripped(self, arguments: bytes) -> bytes:
        """Without ignored arguments, and without the module in each class's name."""
        by_name: dict[str, Any] = msgspec.msgpack.decode(arguments, ext_hook=_without_module)
        if self._compared is not None:
            by_name = self._compared(by_name)
        return msgspec.msgpack.encode({name: value for name, value in by_name.items() if name not in self._ignored})


def _without_module(code: int, data: memoryview) -> Ext:
    parts = msgspec.msgpack.decode(data, ext_hook=_without_module)
    if code == INSTANCE:
        parts[0] = parts[0].partition(":")[2]
    return Ext(code, msgspec.msgpack.encode(parts))
