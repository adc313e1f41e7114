"""One decorated function: its contract, its signature, its tags, the codecs of its values and its version.

A definition knows nothing of a cache. The engine's `Function` adds that.
"""

import inspect
import sys
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache, partial
from time import perf_counter
from types import FrameType
from typing import Any, Protocol

from msgspec import Struct

from useby.core.base.classes import annotations_of, classes_in, is_generic, module_name
from useby.core.base.codec import Codec, canonical
from useby.core.contract.arguments import Arguments
from useby.core.contract.code.modules import note_application
from useby.core.contract.idempotency_key import IdempotencyKey
from useby.core.contract.options import Contract
from useby.core.contract.tags import Tagger
from useby.core.contract.versions import Versions
from useby.core.ledger import Sharing


class EncodedCall(Struct, frozen=True, gc=False):
    """A call's keyed arguments as bytes. Each secret among them stands as its digest."""

    arguments: bytes
    """With every dict sorted. A replay, a cache_id and an idempotency key compare these."""
    as_given: bytes
    """With each dict in its own order. They are in the key, and a call is asked again from them."""
    classes: bytes = b""
    """A digest of the code of their classes, where the function's version does not cover it. It is in the key too."""


class Injector(Protocol):
    """An adapter whose calls take a framework's objects, which it can make anew from the application's own."""

    def left_out(self, bound: dict[str, Any]) -> tuple[dict[str, Any], object] | None:
        """The objects that a call needs beside its key's arguments, by name, and what its key makes of them.

        None if it cannot be made outside its agent's run.
        """

    def completed(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """A call's bound arguments, from those in its key and the objects that `left_out` named."""


def default_name(body: Callable[..., Any]) -> str:
    """`get_stock`, or `Shop.get_stock` for a method."""
    body = _without_partials(body)
    return str(getattr(body, "__qualname__", type(body).__qualname__)).rpartition("<locals>.")[2]


class Definition:
    """A function and its contract, checked against each other."""

    def __init__(
        self,
        body: Callable[..., Any],
        contract: Contract,
        *,
        label: str | None = None,
        names: Mapping[str, Any] | None = None,
        can_be_asked_again: bool = True,
        has_deploy: bool = False,
    ) -> None:
        """Raises `ContractError` if the contract does not fit the signature.

        Args:
            label: What tells it from other functions. By default, its module and name.
            names: The local names where it was defined, which its annotations may use.
            can_be_asked_again: False if `body` only stands for the real function.
            has_deploy: Its cache has a `deploy`, which stands for the environment.
        """
        self.body = body
        self.contract = contract
        self.name = contract.name
        self.kind = contract.kind
        self.label = label or f"{module_name(_without_partials(body))}:{contract.name}"
        self.call_prefix = canonical(contract.name)
        self.sharing = Sharing.of(contract.shared)
        self.is_real_time = contract.volatility == "real-time"
        self.has_floor_or_risk = bool(contract.risk or contract.min_confidence) and not self.is_real_time

        called = body if inspect.isroutine(body) or isinstance(body, partial) else type(body).__call__
        self._annotated = inspect.unwrap(_without_partials(called))
        self._names = dict(names or {})
        self.is_async = inspect.iscoroutinefunction(called) or inspect.isasyncgenfunction(called)
        self.is_stream = _is_generator(called)
        self.wraps_stream = not self.is_stream and _is_generator(self._annotated)

        self.arguments = Arguments(body, contract)
        self.reads = Tagger("reads", contract, self.arguments)
        self.writes = Tagger("writes", contract, self.arguments)
        self.requires_fresh = Tagger("requires_fresh", contract, self.arguments)
        self.idempotency_key = IdempotencyKey(contract, self.arguments) if contract.idempotency_key else None
        is_recorded_whole = self.arguments.are_whole and not self.reads.sees_past_key
        self.has_real_body = can_be_asked_again and self.kind != "model"
        self.can_be_asked_again = self.has_real_body and is_recorded_whole  # from its key's arguments alone
        self.injector: Injector | None = None
        self.defined_at = perf_counter()

        note_application(getattr(self._annotated, "__globals__", {}))
        self.versions = Versions(
            body,
            contract,
            label=self.label,
            defaults=self.arguments.encoded_defaults(),
            classes=self._declared_classes,
            has_deploy=has_deploy,
            identity_changed=self._identity_changed,
        )
        self.version = self.versions.current
        self.fixed_version = self.versions.fixed

    @cached_property
    def values(self) -> Codec:
        """The codec of what it returns."""
        return Codec(classes_in([self._annotations.get("return")], self._names))

    @cached_property
    def parameters(self) -> Codec:
        """The codec of its arguments. It also learns each class that a call brings."""
        hints = [hint for name, hint in self._annotations.items() if name != "return"]
        return Codec(classes_in(hints, self._names), of_keys=True)

    def encode_call(self, bound: dict[str, Any]) -> EncodedCall:
        """Encode a call's arguments, for the key and the ledger alike. It may raise `ContractError`."""
        met: set[type] = set()
        arguments, as_given = self.arguments.encode(bound, met.add)
        for cls in met:
            self._learn(cls)
        if not self.arguments.are_whole:  # the body still calls the methods of an argument under `key` or `ignore`
            met.update(map(type, bound.values()))
        if not met or self.kind == "action":
            return EncodedCall(arguments, as_given)
        return EncodedCall(arguments, as_given, self.versions.digest_of_classes(met))

    @cached_property
    def _annotations(self) -> dict[str, Any]:
        return annotations_of(self._annotated, self._names)

    @cached_property
    def _learn(self) -> Callable[[type], None]:
        """Told of each class that a call brings. Under `-> T` or `-> Self`, the value may be of that class too."""
        if not is_generic(self._annotations.get("return")):
            return self.parameters.learn

        @lru_cache(maxsize=512)
        def reached_from(cls: type) -> list[type]:
            return classes_in([cls], self._names)

        def learn(cls: type) -> None:
            self.parameters.learn(cls)
            for each in reached_from(cls):
                self.values.learn(each)

        return learn

    def _declared_classes(self) -> list[object]:
        """Its annotations and, if it is a method, its class."""
        *outer, _ = getattr(self._annotated, "__qualname__", "").split(".")
        owner = getattr(self._annotated, "__globals__", {}).get(outer[0]) if outer else None
        for name in outer[1:]:
            owner = getattr(owner, name, None)
        return [*self._annotations.values(), owner if isinstance(owner, type) else None]

    def _identity_changed(self, old_identity: str) -> None:
        """A hook for the subclass that belongs to a cache, whose registry finds definitions by their identity."""


def local_names(depth: int) -> dict[str, Any]:
    """The classes among a caller's local names, for annotations that are written as text."""
    frame: FrameType | None = sys._getframe(depth + 1)
    names: dict[str, Any] = {}
    while frame is not None and (space := frame.f_locals) is not frame.f_globals:
        names = {name: value for name, value in space.items() if issubclass(type(value), type)} | names
        if frame.f_code.co_flags & inspect.CO_OPTIMIZED:  # a function, and not a class's body
            break
        frame = frame.f_back
    return names


def _without_partials(body: Callable[..., Any]) -> Callable[..., Any]:
    while isinstance(body, partial):
        body = body.func
    return body


def _is_generator(function: object) -> bool:
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
