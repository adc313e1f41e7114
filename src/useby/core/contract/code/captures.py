"""What a function holds on to: its closure, a partial's arguments, a bound method's object.

These say which definition it is. Two closures of one `def` over different values are two functions, side by side.
"""

from contextlib import suppress
from enum import Enum
from functools import partial
from pathlib import PurePath
from re import Pattern
from types import BuiltinFunctionType, CellType, FunctionType, MethodType, ModuleType
from typing import Any

from useby.core.base.classes import class_name, field_names, is_importable, module_name, take_apart
from useby.core.base.codec import MAX_DEPTH, Unencodable, canonical, digest
from useby.core.contract.code.bytecode import read_code
from useby.core.contract.code.objects import ATOMS, MISSING, Transparent, cached_function, cell_value, layers_of
from useby.core.contract.code.tokens import Token


class Captures:
    """One walk over a function and the values that it has captured."""

    def __init__(self, body: object, *, tokens: bool, visiting: frozenset[int] = frozenset()) -> None:
        """An object with no stable encoding stands as a token. Without `tokens`, declared versions stand for it."""
        self.functions: list[FunctionType] = []
        """The body first, and then each function that it captures."""
        self.values: list[tuple[str, object]] = []
        """All else that it captures, by name. Their classes have code too."""
        self.objects: list[str] = []
        """The names of the captured objects that have no stable encoding."""
        self.cells: list[tuple[CellType, object]] = []
        self.tokens: list[Token] = []
        self._use_tokens = tokens
        self._visiting = visiting | {id(body)}
        self._parts: list[object] = []
        self._capture("self", body)
        self.digest = digest(canonical(self._parts))

    def _capture(self, name: str, value: Any) -> None:
        cls = type(value)
        if (cached := cached_function(value)) is not None:
            self.values.append((name, value))
            self._parts.append(callee_identity(cached, self.tokens, self._visiting))
            return
        if cls is MethodType:
            self._capture(name, value.__func__)
            self._capture(name, value.__self__)
            return
        if cls is FunctionType:
            if self.functions:  # which function was captured tells two closures apart
                self._parts.append([module_name(value), value.__qualname__, read_code(value.__code__).digest])
            self._function(value)
        elif cls is partial:
            self._parts.append(sorted(value.keywords))
            for part in (value.func, *value.args, *(value.keywords[key] for key in sorted(value.keywords))):
                self._capture(name, part)
        else:
            self.values.append((name, value))
            self._value(name, value)
        # A decorator may keep the function inside an object, as lru_cache does.
        for layer in layers_of(value)[1:] if callable(value) else ():
            if type(layer) is FunctionType:
                self._function(layer)

    def _function(self, function: FunctionType) -> None:
        if function in self.functions:
            return
        is_body = not self.functions
        self.functions.append(function)
        if not is_body:  # the body's defaults are among its arguments
            for value in function.__defaults__ or ():
                self._capture("a default", value)
            for name, value in sorted((function.__kwdefaults__ or {}).items()):
                self._capture(name, value)
        assigned = read_code(function.__code__).cells_assigned
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            if name in assigned:  # a counter or the like: it is the variable that is captured, and not its value
                self._object(name, cell)
            elif name != "__class__":
                value = cell_value(cell)
                self.cells.append((cell, value))
                self._capture(name, value)

    def _value(self, name: str, value: Any) -> None:
        cls = type(value)
        if issubclass(cls, ModuleType):
            self._parts.append(["module", value.__name__])
        elif issubclass(cls, type | BuiltinFunctionType) and is_importable(value):
            self._parts.append(["named", class_name(value)])
        elif value is MISSING or issubclass(cls, Transparent):
            self._parts.append(None)
        elif (constant := constant_digest(value)) is not None:
            self._parts.append(constant)
        else:
            self._object(name, value)

    def _object(self, name: str, value: Any) -> None:
        self.objects.append(name)
        if self._use_tokens:
            if type(value) is BuiltinFunctionType:  # a bound method is made anew at each access
                self._parts.append(value.__name__)
                value = value.__self__
            self.tokens.append(Token.of(value))
            self._parts.append(self.tokens[-1].value())
        is_body = not self.functions
        if is_body and type(method := getattr(type(value), "__call__", None)) is FunctionType:  # noqa: B004
            self._function(method)


def callee_identity(definition: Any, held: list[Token], visiting: frozenset[int] = frozenset()) -> str:
    """Which cached function this is, but not its code: a change there leads to renewal, not to a new key.

    The tokens that it is made from are added to `held`.
    """
    if id(definition.body) in visiting:
        return str(definition.label)
    captures = Captures(definition.body, tokens=definition.contract.versions is None, visiting=visiting)
    held += captures.tokens
    return str(definition.versions.identity_from(captures))


def constant_digest(value: Any) -> str | None:
    """A stable stand-in for a value that cannot change, and None for any other."""
    if type(value) is Pattern:
        return digest(canonical(["pattern", value.pattern, value.flags]))
    if _is_immutable(value):
        with suppress(Unencodable):
            return digest(canonical(value))
    return None


def _is_immutable(value: Any, room: int = MAX_DEPTH) -> bool:
    cls = type(value)
    if cls in ATOMS or issubclass(cls, Enum | PurePath):
        return True
    if room == 0:
        return False
    if issubclass(cls, tuple | frozenset):
        return all(_is_immutable(item, room - 1) for item in value)
    if _is_frozen(cls) and (names := field_names(cls)) is not None:
        fields, _ = take_apart(value, names)
        return all(_is_immutable(item, room - 1) for item in fields.values())
    return False


def _is_frozen(cls: type) -> bool:
    """Whether it is a frozen dataclass, msgspec model or pydantic model."""
    settings = getattr(cls, "__dataclass_params__", None) or getattr(cls, "__struct_config__", None)
    config = getattr(cls, "model_config", None)
    return bool(getattr(settings, "frozen", False) or (isinstance(config, dict) and config.get("frozen")))
