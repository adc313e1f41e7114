"""What every request shares, and what one request brings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from starlette.requests import Request

from useby.cache import Cache
from useby.core.ledger import Ledger
from useby.server.history import History
from useby.server.replays import Replays
from useby.server.tokens import Tokens, Viewer

Q = TypeVar("Q")
# As `useby contract --json` prints it.
ContractReport = Mapping[str, Sequence[Mapping[str, Any]]]


class Refusal(Exception):
    """Ends a request with this status. Its message is for whoever asked."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Site:
    def __init__(self, cache: Cache, token: str, contract: ContractReport) -> None:
        self.cache, self.contract, self.clock = cache, contract, cache.home.clock
        self.tokens = Tokens(token, self.clock)
        self.history = History(cache.home)
        self.has_ledger = cache.archive.has_ledger
        self._replays = Replays(self.ledger) if self.has_ledger else None

    @property
    def ledger(self) -> Ledger:
        if not self.has_ledger:
            raise Refusal(404, "This store has no ledger. Name one with USEBY_LEDGER, for the agents and the server.")
        return self.cache.archive.ledger

    @property
    def replays(self) -> Replays:
        return self._replays or Replays(self.ledger)

    def close(self) -> None:
        if self._replays is not None:
            self._replays.close()


@dataclass(slots=True)
class Ask(Generic[Q]):
    site: Site
    request: Request
    viewer: Viewer
    query: Q
    body: bytes
