"""Says what kind of thing a value is, without running any of its code.

Tests go by `type(value)`, never `isinstance`: a request proxy or a lazy object would answer for what it stands for.
"""

import os
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from contextvars import ContextVar
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cached_property, partial, partialmethod, singledispatchmethod
from itertools import islice
from types import CellType, FunctionType, MappingProxyType, MemberDescriptorType, MethodType
from typing import Any
from uuid import UUID

from useby.core.base.classes import class_name
from useby.core.base.fork import after_fork
from useby.core.errors import ContractError

MISSING: Any = object()
ATOMS = frozenset(
    {str, int, float, bool, type(None), bytes, complex, range, date, datetime, time, timedelta, Decimal, UUID}
)
"""The types whose values nobody can change."""
CONTAINERS = (dict, MappingProxyType, list, tuple, set, frozenset, deque)

_MOST_LAYERS = 64
_PER_REQUEST = frozenset(
    {
        "_thread:_local",
        "_threading_local:local",
        "asgiref.local:Local",
        "bottle:LocalRequest",
        "chainlit.user_session:SessionAccessor",
        "chainlit.user_session:UserSession",
        "cherrypy:_ThreadLocalProxy",
        "eventlet.corolocal:local",
        "gevent._gevent_clocal:local",
        "gevent.local:local",
        "starlette_context.ctx:_Context",
        "streamlit.runtime.state.session_state_proxy:SessionStateProxy",
        "streamlit.user_info:UserInfoProxy",
        "werkzeug.local:Local",
        "werkzeug.local:LocalProxy",
        "werkzeug.local:LocalStack",
    }
)

# Every fingerprint watches "epoch", which is replaced whenever one of the other two is.
process: dict[str, Any] = {"token": os.urandom(16), "ignored": (), "epoch": object()}


@after_fork
def _renew_token() -> None:
    process.update(token=os.urandom(16), epoch=object())


class Transparent:
    """An object that may be captured or named freely, because no value depends on which one it is."""


def ignore_in_keys(*things: object) -> None:
    """Say that no cached value depends on these, although cached code names them. Call it once, at start-up.

    Each is a context variable (a trace id), a request proxy or `threading.local` (a connection per thread), or the
    name of an environment variable, a global or a dict's item (`"HOSTNAME"`). It holds for every cache in the process.
    Never list what says who is asking: their entries would be served to others.
    """
    for thing in things:
        if type(thing) not in (str, ContextVar) and not is_per_request(thing):
            raise ContractError(
                "ignore_in_keys takes context variables, request proxies, and the names of environment variables or "
                f"globals, not a {type(thing).__name__}."
            )
    process["ignored"] += tuple(thing for thing in things if not is_ignored(thing))
    process["epoch"] = object()


def is_ignored(thing: object) -> bool:
    """Whether `ignore_in_keys` was given this object or name."""
    if type(thing) is str:
        return any(type(each) is str and each == thing for each in process["ignored"])
    return any(each is thing for each in process["ignored"])


def is_per_request(value: object) -> bool:
    """Whether it shows each request or thread something else, as Flask's `g` does."""
    if not any(class_name(base) in _PER_REQUEST for base in type(value).__mro__):
        return False
    return value is not getattr(sys.modules.get("flask"), "current_app", None)  # a proxy, but the same for everyone


def is_mock(cls: type) -> bool:
    """Whether it is one of the classes that `unittest.mock` makes."""
    return any(base.__name__ == "NonCallableMock" for base in cls.__mro__)


def attributes_of(value: object) -> dict[str, Any]:
    """An object's own attributes: its live `__dict__`, or an empty one."""
    try:
        attributes = object.__getattribute__(value, "__dict__")
    except (AttributeError, TypeError):
        return {}
    return attributes if type(attributes) is dict else {}


def own_attribute(value: object, name: str) -> Any:
    """What an object keeps under a name, in its `__dict__` or a slot, or MISSING. No property is run."""
    found = attributes_of(value).get(name, MISSING)
    if found is MISSING and type(slot := getattr(type(value), name, None)) is MemberDescriptorType:
        with suppress(AttributeError):
            return slot.__get__(value)
    return found


def items_of(container: Any, most: int) -> list[tuple[object, Any]]:
    """A container's first items, each with its key, its index or (in a set) None. A subclass's methods are not used."""
    base: Any = next(each for each in CONTAINERS if issubclass(type(container), each))
    with suppress(RuntimeError):  # another thread has changed it, so it is no setting
        if base in (dict, MappingProxyType):
            return list(islice(base.items(container), most))
        items = list(islice(base.__iter__(container), most))
        return [(None, item) for item in items] if base in (set, frozenset) else list(enumerate(items))
    return []


def cell_value(cell: CellType) -> object:
    """A captured variable's value, or MISSING if it has none yet."""
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def cached_function(value: object) -> Any:
    """The definition behind a function that has one of useby's decorators, or None."""
    cls = type(value)
    # A cached method or stream is an object of useby's that passes for a function.
    if cls is not FunctionType and not (str(cls.__module__).startswith("useby.") and isinstance(value, FunctionType)):
        return None
    if link := value.__dict__.get("__useby__"):
        definition, wrapper = link
        # Another decorator on top copies the attribute, but is code of its own.
        if wrapper is value or cls is not FunctionType:
            return definition
    return None


def layers_of(value: object) -> list[Any]:
    """A decorated function and what lies under it, down to any decorator of useby's."""
    layers = [value]
    while len(layers) < _MOST_LAYERS and (inner := attributes_of(layers[-1]).get("__wrapped__")) is not None:
        if cached_function(inner) is not None:
            break
        layers.append(inner)
    return layers


def wrapped_by(value: Any) -> list[object] | None:
    """What one of Python's own wrappers, such as a property or a partial, holds. None for anything else."""
    cls = type(value)
    if cls is MethodType:
        return [value.__func__, value.__self__]
    if cls is staticmethod or cls is classmethod:
        return [value.__func__]
    if cls is property:
        return [value.fget, value.fset]
    if cls is cached_property:
        return [value.func]
    if cls is partial or cls is partialmethod:
        return [value.func, value.args, value.keywords]
    if cls is singledispatchmethod:
        return [value.dispatcher]
    return None


def functions_in(members: Any, depth: int = 4) -> Iterator[FunctionType]:
    """The functions among a module's or a class's members, those inside its classes and decorators included."""
    for member in list(members):
        cls = type(member)
        if (cached := cached_function(member)) is not None:
            inside = [cached.body]
        elif issubclass(cls, type):
            inside = list(vars(member).values())
        else:
            inside = wrapped_by(member) or layers_of(member)[1:2]
            if cls is FunctionType:
                yield member
        if inside and depth:
            yield from functions_in(inside, depth - 1)
