"""Tokens: what stands in a key for an object that has no encoding, such as a captured client.

The rule: an object has one token for as long as it lives, and a later object at its address never has the same.
"""

import gc
import os
import sys
import weakref
from contextlib import suppress
from typing import Any, ClassVar

from useby.core.contract.code.objects import process

_MOST_HELD = 256
_OLDEST_GENERATION = 2

# Each object's random bytes, by its address. One that takes no weak reference, such as a dict, is held beside them.
_watched: dict[int, tuple[weakref.ref[Any], bytes]] = {}
_held: dict[int, tuple[object, bytes]] = {}


class Token:
    """Stands for one object in one process. It keeps the object alive, so that its address is not given to another."""

    _by_address: ClassVar["weakref.WeakValueDictionary[int, Token]"] = weakref.WeakValueDictionary()

    def __init__(self, subject: object) -> None:
        self._subject = subject
        self._random = _random_for(subject)

    @classmethod
    def of(cls, subject: object) -> "Token":
        """The object's token."""
        return cls._by_address.get(id(subject)) or cls._by_address.setdefault(id(subject), cls(subject))

    def value(self) -> bytes:
        """It differs after a fork, since the two copies of the object go their own ways."""
        return bytes(process["token"] + self._random)


def _random_for(subject: object) -> bytes:
    """The same bytes for the same object, even if every definition that held it has gone in between."""
    address = id(subject)
    if (known := _watched.get(address) or _held.get(address)) is not None:
        return known[1]
    with suppress(TypeError):
        reference = weakref.ref(subject, lambda _, forget=_watched.pop: forget(address, None))  # type: ignore[misc]
        return _watched.setdefault(address, (reference, os.urandom(16)))[1]
    if _after_collection not in gc.callbacks:
        gc.callbacks.append(_after_collection)
    _let_go()
    return _held.setdefault(address, (subject, os.urandom(16)))[1]


def _let_go() -> None:
    """Of the held objects that nothing else refers to, and of the oldest if there are many: it may be in a cycle."""
    unused = (object(), b"")
    for number, (address, pair) in enumerate(reversed(list(_held.items()))):
        if number >= _MOST_HELD or sys.getrefcount(pair[0]) <= sys.getrefcount(unused[0]):
            _held.pop(address, None)


def _after_collection(phase: str, facts: dict[str, int]) -> None:
    if phase == "stop" and facts["generation"] == _OLDEST_GENERATION:
        _let_go()
