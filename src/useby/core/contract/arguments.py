"""Binds a call's arguments to its signature, and encodes them for the key."""

import inspect
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from inspect import Parameter
from typing import Any

from useby.core.base.codec import Admit, Unencodable, canonical_arguments
from useby.core.contract.options import Contract
from useby.core.errors import ContractError, did_you_mean

_MORE_KEYWORDS = "**"


class Arguments:
    """A function's signature, compiled. Bound arguments are one flat dict, extra keywords included."""

    def __init__(self, body: Callable[..., Any], contract: Contract) -> None:
        self.signature = inspect.signature(body)
        self._contract = contract
        self._parameters = list(self.signature.parameters.values())
        kinds = {parameter.kind for parameter in self._parameters}
        self._takes_any_keyword = Parameter.VAR_KEYWORD in kinds
        self.names = [p.name for p in self._parameters if p.kind is not Parameter.VAR_KEYWORD]
        self.bind = self._compile()
        self.are_whole = not contract.ignore and not contract.key  # the key has each argument as it was given
        self.check_names(contract.ignore, "ignore")
        self.check_names(contract.key, "key")
        self.check_names([contract.question] if contract.question else [], "question")
        self._dropped = [p.name for p in self._parameters if p.kind is p.VAR_KEYWORD and p.name in contract.ignore]
        # A signature shows a partial's keywords as defaults, but they are captured, as its positional arguments are.
        keywords = body.keywords if isinstance(body, partial) else {}
        self._captured = {
            name: value for name, value in keywords.items() if name not in contract.key and not _encodes(value)
        }

    def check_names(self, names: Iterable[str], option: str, *, also: Iterable[str] = ()) -> None:
        """Raise if an option names something that no call could pass, and that is not in `also`."""
        known = dict.fromkeys([*self.names, *also])
        for name in names:
            if name not in known and not self._takes_any_keyword:
                raise ContractError(
                    f"{self._contract.name}: {option} names {name!r}, which is not an argument. "
                    + did_you_mean(name, known)
                )

    def _compile(self) -> Callable[..., dict[str, Any]]:
        """Python itself binds twenty times faster than `Signature.bind`, and raises the usual TypeError."""
        bare = [p.replace(annotation=p.empty, default=p.empty) for p in self._parameters]
        result = "{" + ", ".join(f"{name!r}: {name}" for name in self.names) + "}"
        if self._takes_any_keyword:
            result = f"__merge__({result}, {bare[-1].name})"
        space: dict[str, Any] = {"__merge__": _merge}
        exec(f"def bind{inspect.Signature(bare)}: return {result}", space)
        bind = space["bind"]
        defaults = [p for p in self._parameters if p.default is not p.empty]
        bind.__defaults__ = tuple(p.default for p in defaults if p.kind is not p.KEYWORD_ONLY)
        bind.__kwdefaults__ = {p.name: p.default for p in defaults if p.kind is p.KEYWORD_ONLY}
        bind.__qualname__ = self._contract.name
        return bind  # type: ignore[no-any-return]

    def unbind(self, bound: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The args and kwargs that bind to `bound`."""
        keywords = dict(bound)
        positional: list[Any] = []
        has_star = any(p.kind is p.VAR_POSITIONAL for p in self._parameters)
        for parameter in self._parameters:
            if parameter.kind is Parameter.VAR_POSITIONAL:
                positional += keywords.pop(parameter.name)
            elif parameter.kind is Parameter.POSITIONAL_ONLY or (
                has_star and parameter.kind is Parameter.POSITIONAL_OR_KEYWORD
            ):
                positional.append(keywords.pop(parameter.name))
        more = keywords.pop(_MORE_KEYWORDS, {})
        return tuple(positional), keywords | more

    def for_key(self, bound: dict[str, Any]) -> dict[str, Any]:
        """The arguments as the key sees them."""
        contract = self._contract
        if captured := self._captured:
            bound = {
                name: value for name, value in bound.items() if name not in captured or value is not captured[name]
            }
        if not self.are_whole:
            bound = {
                name: contract.key[name](value) if name in contract.key else value
                for name, value in bound.items()
                if name not in contract.ignore and (not self._dropped or name in self.names)
            }
        if contract.question and isinstance(question := bound.get(contract.question), str):
            bound = bound | {contract.question: normalise_question(question, contract.fold_case)}
        return bound

    def encoded_defaults(self) -> dict[str, bytes]:
        """A default is captured like a closure's value: callers that leave it out depend on it."""
        contract = self._contract
        encoded = {}
        for parameter in self._parameters:
            name = parameter.name
            if parameter.default is not parameter.empty and name not in contract.ignore:
                with suppress(Exception):  # a call that uses it will say what is wrong
                    value = contract.key[name](parameter.default) if name in contract.key else parameter.default
                    _, encoded[name] = canonical_arguments({name: value})
        return encoded

    def encode(self, bound: dict[str, Any], admit: Admit) -> tuple[bytes, bytes]:
        """The keyed arguments with their dicts sorted, and as given. Callers use `Definition.encode_call`."""
        keyed = self.for_key(bound)
        try:
            return canonical_arguments(keyed, admit)
        except Unencodable as error:
            culprit = next((name for name, value in keyed.items() if not _encodes(value)), "arguments")
            raise ContractError(
                f"{self._contract.name}: the argument {culprit!r} cannot be part of a key, because {error}. "
                f"Say what identifies it with key={{{culprit!r}: lambda value: ...}}, or leave it out with "
                f"ignore=[{culprit!r}] if the result does not depend on it."
            ) from None


def normalise_question(question: str, fold_case: bool) -> str:
    """A question as the key sees it: trimmed, with single spaces, and in one Unicode form."""
    question = " ".join(question.split())
    return unicodedata.normalize("NFC", question.lower() if fold_case else question)


def _merge(named: dict[str, Any], extra: dict[str, Any]) -> dict[str, Any]:
    """Extra keywords join the named arguments, unless one has the name of a positional-only parameter."""
    if _MORE_KEYWORDS not in extra and named.keys().isdisjoint(extra):
        return named | extra
    return named | {_MORE_KEYWORDS: dict(sorted(extra.items()))}


def _encodes(value: object) -> bool:
    try:
        canonical_arguments({"": value})
    except Unencodable:
        return False
    return True
