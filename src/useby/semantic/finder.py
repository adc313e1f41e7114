"""Where the engine meets semantic matching: one finder for each function, which starts a search for each call.

Only the question may differ between a call and its match. Everything else in the key picks the index to search, so a
match can never cross a tenant, a principal, a version or another argument.
"""

import inspect

from useby.core.errors import ContractError
from useby.core.ext import Call, Contract, codec
from useby.semantic.judged import JudgedSearch
from useby.semantic.resources import Resources
from useby.semantic.ruled import RuledSearch
from useby.semantic.search import INVALIDATED_SPACE, SemanticSearch


class SemanticFinder(Resources):
    """The engine's `Finder`, which documents each method."""

    def __init__(self, contract: Contract) -> None:
        for option in ("embedder", "same_answer"):
            if inspect.iscoroutinefunction(getattr(contract, option)):
                raise ContractError(f"{contract.name}: {option} must not be async. It is run off the event loop.")
        super().__init__(contract)

    def search(self, call: Call) -> SemanticSearch | None:
        name = self.contract.question
        keyed = call.function.arguments.for_key(call.bound)
        if not isinstance(question := keyed.get(name or ""), str):
            return None
        if len(codec.secrets.split(question)) > 1:  # the index would keep the secret that is in its URL
            return None
        # Encoded as the key encodes them, so that whatever tells two calls apart there does so here.
        others = call.function.encode_call(call.bound | {name or "": ""})
        # A tag drawn from the question must be one that the matched entry has too. The first tag is the call's own.
        tags = sorted(call.declared_tags()[1:])
        rest = codec.canonical([call.version.digest, others.as_given, others.classes, tags])
        kind = RuledSearch if self.contract.verify is None else JudgedSearch
        return kind(self, call, question, call.engine.salt + call.key_scope.whole + rest)

    def forget(self, call: Call) -> None:
        # The bar must outlast every entry that exists now, and so could be matched.
        call.engine.notes(INVALIDATED_SPACE, bool).put(call.call_hash, True, self.longest_life)
