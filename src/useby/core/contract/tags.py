"""Turns `reads`, `writes` and `requires_fresh` into the tags of one call.

A reader and a writer meet only if they spell a tag alike, so whatever could make them differ is refused.
"""

import inspect
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from enum import Enum
from inspect import Parameter
from itertools import product
from math import prod
from string import Formatter
from typing import Any, Final

from useby.core.base.codec import digest
from useby.core.base.secrets import is_surely_secret, struck_out
from useby.core.contract.arguments import Arguments
from useby.core.contract.options import Contract, Tags
from useby.core.contract.stable_text import has_stable_text
from useby.core.errors import ContractError
from useby.core.ledger import label

MAX_TAGS = 100_000
MAX_TAG_LENGTH = 256

_FORMATTER = Formatter()
_NAMED = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)


class OwnTag:
    """The tags that useby adds to the user's. All but `ANY_TOOL` are beginnings, which a hash or a name completes."""

    CALL: Final = "@call:"  # one call, under any scope and version
    VALUE: Final = "@id:"  # one value, by its cache_id
    RECALL: Final = CALL + "all:"  # every call of one function whose lifetimes were learned
    ANY_TOOL: Final = CALL + "any"  # every call of every tool, for a write that may have touched anything
    FEED: Final = CALL + "feed:"  # every call under one change feed, by its name
    FEED_CHANGE: Final = CALL + "feed-change:"  # those of them that name no tags, which each of its changes ends


def clean_tag(tag: object) -> str:
    """`tag` as every store can hold it. A long or unprintable one is replaced by its hash, as is a URL's secret."""
    if not isinstance(tag, str) or not tag:
        raise ContractError(f"A tag is a non-empty string, not {tag!r}. Pass several as separate arguments.")
    text = tag if type(tag) is str else str.__str__(tag)
    if "=" in text or "@" in text:
        text = struck_out(text)
    # `isprintable` only saves time: it changes with Python's Unicode, and a fleet's Pythons must agree on a tag.
    if len(text) > MAX_TAG_LENGTH or (not text.isprintable() and label(text) != text):
        return "@hash:" + digest(text.encode("utf-8", "surrogatepass"))
    return text


def _is_several(value: object) -> bool:
    return isinstance(value, Collection) and not isinstance(value, str | bytes | bytearray | Mapping | Enum)


class Template:
    """A format string over the arguments. A list in a field gives one tag for each of its items."""

    def __init__(self, text: str, where: str) -> None:
        self._where = f"{where} = {text!r}"
        try:
            self._parts = list(_FORMATTER.parse(text))
        except ValueError as error:
            raise ContractError(f"{self._where} is not a template: {error}.") from None
        self.fields = [field for _, field, _, _ in self._parts if field is not None]
        self.names = [re.split(r"[.\[]", field)[0] for field in self.fields]

    def render(self, values: dict[str, Any]) -> list[str]:
        """Every tag that these values give. Raises `ContractError` if a field is not among them."""
        pieces: list[list[str]] = []
        for literal, field, spec, conversion in self._parts:
            if field is None:
                pieces.append([literal])
                continue
            try:
                value = values[field] if field in values else _FORMATTER.get_field(field, (), values)[0]
                if type(value) is str and not spec and not conversion:
                    pieces.append([literal + value])
                else:
                    items = value if _is_several(value) else [value]
                    pieces.append([literal + self._text(item, spec or "", conversion) for item in items])
            except (LookupError, AttributeError, TypeError, ValueError, OverflowError) as error:
                raise ContractError(f"{self._where} cannot be filled in: {error!r}.") from error
        if len(pieces) == 1 and len(pieces[0]) <= MAX_TAGS:
            return pieces[0]
        if prod(map(len, pieces)) > MAX_TAGS:
            raise ContractError(f"{self._where} gives more than {MAX_TAGS:,} tags.")
        return ["".join(choice) for choice in product(*pieces)]

    def _text(self, value: Any, spec: str, conversion: str | None) -> str:
        if isinstance(value, Enum):
            value = value.value
        cls: Any = type(value)
        if isinstance(value, Iterator):
            raise ContractError(f"{self._where}: a {cls.__name__} can be read only once. Pass a list.")
        if not has_stable_text(value):
            raise ContractError(f"{self._where}: a {cls.__name__} has no stable text. Name one of its fields.")
        return format(_FORMATTER.convert_field(value, conversion), spec)


class Tagger:
    """The tags that one option of a contract gives a call."""

    def __init__(self, option: str, contract: Contract, arguments: Arguments) -> None:
        tags: Tags = getattr(contract, option)
        self._where = f"{contract.name}: {option}"
        self._arguments = arguments
        self._callable = self._adapt(tags) if callable(tags) else None
        self._templates = [] if callable(tags) else [Template(text, self._where) for text in tags]
        names = {name for template in self._templates for name in template.names}
        # Calls that the key would join may differ in their tags, and an entry holds only its own call's.
        altered = {*contract.ignore, *contract.key, contract.question} - {None}
        self.sees_past_key = bool(altered & names)
        if callable(tags):
            taken = inspect.signature(tags).parameters
            is_by_name = taken.keys() <= {*arguments.names, "tenant"} and all(p.kind in _NAMED for p in taken.values())
            self.sees_past_key = bool(altered & taken.keys() if is_by_name else altered)
            names = {"tenant"} & set(taken)
        arguments.check_names(sorted(names), option, also=["tenant"])
        self.names_tenant = "tenant" in names and "tenant" not in arguments.names
        if self.names_tenant and contract.shared == "all":
            raise ContractError(f'{self._where} names the tenant, which shared="all" leaves out.')
        for template in self._templates:
            if secret := set(template.fields) & set(contract.ignore):
                raise ContractError(f"{self._where} would store {min(secret)!r}, which is under ignore=.")
            # An idempotency key that is in use cannot be changed without its action running again.
            for field in template.fields if option != "idempotency_key" else ():
                if is_surely_secret(field):
                    raise ContractError(
                        f"{self._where} would store {field!r}, which is named as a secret. "
                        "Tag by the account that it belongs to, or give a function that hashes it."
                    )

    def _adapt(self, function: Callable[..., Any]) -> Callable[[dict[str, Any]], Any]:
        """It takes the arguments that it names or, if it has other names for them, all of them in order."""
        parameters = inspect.signature(function).parameters.values()
        named = [p.name for p in parameters if p.kind in _NAMED]
        known = [*self._arguments.names, "tenant"]
        kinds = {p.kind for p in parameters}
        required = [p.name for p in parameters if p.name in named and p.default is p.empty]
        if Parameter.POSITIONAL_ONLY in kinds or not set(required) <= set(known):
            count = sum(p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters)
            if self._arguments.names:
                return lambda values: function(*[values[name] for name in self._arguments.names[:count]])
        if Parameter.VAR_KEYWORD in kinds:
            skipped = set() if "tenant" in (*named, *self._arguments.names) else {"tenant"}
            return lambda values: function(**{name: values[name] for name in values.keys() - skipped})
        return lambda values: function(**{name: values[name] for name in named if name in values})

    def render(self, bound: dict[str, Any], tenant: object) -> list[str]:
        """The tags of the call that has these arguments."""
        if self._callable is None:
            values = bound | {"tenant": tenant} if self.names_tenant else bound
            return [clean_tag(tag) for template in self._templates for tag in template.render(values) if tag]
        given = self._callable({"tenant": tenant, **bound})
        if given is None:
            return []
        if isinstance(given, str):
            return [clean_tag(given)]
        return [clean_tag(tag) for tag in given]
