"""Records how to make a call again when its key does not hold all its arguments, and then restores them.

A session, `self`, or a secret is an injected argument. The record says where the answer got it, and a later call of
that answer supplies its own from the same place. What is restored must have the key's arguments and tags as before.
"""

from typing import Any

import msgspec
from msgspec import Struct

from useby.core.base import secrets
from useby.core.base.codec import Undecodable, canonical, canonical_arguments, digest
from useby.core.engine.call import Call
from useby.core.engine.closures import has_successor
from useby.core.engine.engine import Function
from useby.core.engine.origins import Fetcher, NotFound, Origin, Tracer
from useby.core.engine.surroundings import Surroundings
from useby.core.model.entry import Input


class _Record(Struct, array_like=True):
    """What `Input.injected` holds."""

    origins: dict[str, Origin | None]  # by argument. None stands for its default
    tags: str  # a digest of the call's tags, if they name what its key leaves out


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Record).decode


class Restored(Struct):
    """The arguments that make a recorded call again."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    has_objects: bool = False  # some are the present call's own, and may be unsafe to use from two threads or tasks


class NotRestorable(Exception):
    """A call cannot be made again. The message says why, as a clause."""


def record_injected(call: Call, surroundings: Surroundings | None) -> bytes | None:
    """How to get the arguments that the call's key leaves out, or None if there are none. Raises `NotRestorable`.

    `surroundings` are those of the answer that made the call. A tool has none: running it again costs no model call.
    """
    if surroundings is None:
        if not call.function.can_be_asked_again:
            raise NotRestorable("its key does not hold all its arguments")
        return None
    try:
        origins = _origins(call, surroundings)
        if not origins and call.function.can_be_asked_again:
            return None
        return _encode(_Record(origins, _digest_of_tags(call.function, call.bound, call.context.tenant)))
    except NotRestorable:
        raise
    except NotFound as missing:
        raise NotRestorable(f"it was given {missing} that the answer did not have when it began") from None
    except Exception as error:  # an object that is like no other must not fail a call that has succeeded
        raise NotRestorable(f"its arguments could not be read ({type(error).__name__})") from None


def _origins(call: Call, surroundings: Surroundings) -> dict[str, Origin | None]:
    left_out, keyed = _left_out(call)
    tracer = Tracer(surroundings, keyed)
    parameters = call.function.arguments.signature.parameters
    origins: dict[str, Origin | None] = {}
    for name, value in left_out.items():
        is_default = name in parameters and value is parameters[name].default
        origins[name] = None if is_default else tracer.trace(name, value)

    for name, value in call.bound.items():
        if name in origins or name in call.function.contract.ignore:
            continue
        if texts := list(secrets.texts_in(value, is_secret=secrets.is_secret_name(name))):
            try:
                origins[name] = tracer.trace(name, value)
            except NotFound:
                # A process remembers a secret that it has been given, but one request's must not serve the next.
                if any(map(surroundings.is_outside_key, texts)):
                    raise
    return origins


def restore(function: Function, recorded: Input, surroundings: Surroundings | None, tenant: object) -> Restored:
    """The arguments of a recorded call, with the objects in the present answer's `surroundings`.

    Raises `NotRestorable`. Without `surroundings`, that is so for every call that had an injected argument.
    """
    if recorded.arguments is None:
        raise NotRestorable(recorded.obstacle)
    if has_successor(function):
        raise NotRestorable("it is defined anew for each request")
    try:
        if recorded.injected is None:
            return Restored(*function.arguments.unbind(_decoded(function, recorded.arguments, surroundings)))
        if surroundings is None:
            raise NotRestorable("the objects that it was given are not at hand")
        return _with_injected(function, recorded.arguments, _decode(recorded.injected), surroundings, tenant)
    except NotRestorable:
        raise
    except NotFound as missing:
        raise NotRestorable(str(missing)) from None
    except Exception as error:  # the user's `key` or tags may raise on the present objects, as the body will show
        raise NotRestorable(f"its arguments cannot be restored ({type(error).__name__})") from None


def with_objects_of(action: Call, read: Call) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A read's args and kwargs, with the action's objects of the same name and class if they give it the same key."""
    function = read.function
    if function.injector is not None:  # an adapter's action is in the same run as its read
        return read.args, read.kwargs
    swapped = {
        name: action.bound[name]
        for name, value in _left_out(read)[0].items()
        if name in action.bound and type(action.bound[name]) is type(value)
    }
    bound = read.bound | swapped
    tenant = read.context.tenant
    if function.encode_call(bound) != function.encode_call(read.bound):
        return read.args, read.kwargs
    if _digest_of_tags(function, bound, tenant) != _digest_of_tags(function, read.bound, tenant):
        return read.args, read.kwargs
    return function.arguments.unbind(bound)


def _with_injected(
    function: Function, arguments: bytes, record: _Record, surroundings: Surroundings, tenant: object
) -> Restored:
    fetcher = Fetcher(surroundings)
    parameters = function.arguments.signature.parameters
    found = {
        name: parameters[name].default if origin is None else fetcher.fetch(origin)
        for name, origin in record.origins.items()
    }
    function.encode_call(found)  # so that this process knows the secrets and classes among them
    bound = _decoded(function, arguments, surroundings) | found
    if function.injector is not None:
        bound = function.injector.completed(bound)
    if function.encode_call(bound).as_given != arguments or _digest_of_tags(function, bound, tenant) != record.tags:
        raise NotRestorable("the present call's objects give it another key")
    return Restored(*function.arguments.unbind(bound), fetcher.has_found_objects)


def _decoded(function: Function, arguments: bytes, surroundings: Surroundings | None) -> Any:
    """A secret that the answer put into a URL is known by its digest among the texts that the answer has to hand."""
    try:
        return function.parameters.decode(arguments)
    except Undecodable:
        if surroundings is None:
            raise
    for name, text in surroundings.named_texts():
        canonical_arguments({name: text})  # this process now remembers the secrets among them
    return function.parameters.decode(arguments)


def _left_out(call: Call) -> tuple[dict[str, Any], object]:
    """The arguments that cannot be decoded from the call's key, and what the key makes of them."""
    function = call.function
    if function.injector is not None:
        if (given := function.injector.left_out(call.bound)) is None:
            raise NotRestorable("it runs only inside its agent's run")
        return given
    if function.can_be_asked_again:
        return {}, call.bound
    keyed = function.arguments.for_key(call.bound)
    altered = function.contract.key
    return {name: value for name, value in call.bound.items() if name not in keyed or name in altered}, keyed


def _digest_of_tags(function: Function, bound: dict[str, Any], tenant: object) -> str:
    if not function.reads.sees_past_key:
        return ""
    return digest(canonical(sorted(set(function.reads.render(bound, tenant)))))
