"""Turns an action's `idempotency_key` into the key of one call."""

import functools
from typing import Any

from msgspec.structs import replace

from useby.core.arguments import Arguments
from useby.core.contract import Contract
from useby.core.errors import ContractError
from useby.core.tags import Tagger, Template

_OPTION = "idempotency_key"


class IdempotencyKey:
    """A template over the arguments, the name of one argument, or a callable."""

    def __init__(self, contract: Contract, arguments: Arguments) -> None:
        self._where = f"{contract.name}: {_OPTION}"
        self._fields: list[str] = []
        given: Any = contract.idempotency_key
        if callable(given):
            tags: Any = functools.wraps(given)(lambda *args, **kwargs: self._text(given(*args, **kwargs)))
        else:
            tags = ["{" + given + "}" if given in arguments.names else given]
            self._fields = Template(tags[0], self._where).fields
        self._tagger = Tagger(_OPTION, replace(contract, idempotency_key=tags), arguments)

    def render(self, bound: dict[str, Any], tenant: object) -> str:
        for field in self._fields:
            self._text(bound.get(field, field))
        return self._text(" ".join(sorted(self._tagger.render(bound, tenant))))

    def _text(self, key: object) -> str:
        if key is None or (isinstance(key, str) and not key):
            raise ContractError(f"{self._where} is {key!r} for this call, which would join unrelated calls.")
        cls: Any = type(key)
        if cls.__repr__ is object.__repr__ and cls.__str__ is object.__str__:
            raise ContractError(f"{self._where}: a {cls.__name__} has no stable text. Use one of its fields.")
        return str(key)
