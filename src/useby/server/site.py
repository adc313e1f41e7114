"""What every request shares, and what one request brings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from starlette.requests import Request

from useby.cache import Cache
from useby.core.ledger import Ledger
from useby.feeds.config import load_feeds
from useby.feeds.health import Health, health_of_feeds
from useby.server.history import History
from useby.server.sign_outs import SignOuts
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
    """One server's state, which lasts as long as it runs."""

    def __init__(self, cache: Cache, token: str, contract: ContractReport) -> None:
        self.cache = cache
        self.contract = contract
        self.clock = cache.home.clock
        self.tokens = Tokens(token, self.clock)
        self.sign_outs = SignOuts(cache)
        self.history = History(cache.home)
        self.has_ledger = cache.archive.has_ledger
        readers = [*contract.get("tools", ()), *contract.get("answers", ())]
        self._expected_feeds = {*load_feeds(), *(name for row in readers for name in row["feeds"])}

    def feeds(self) -> list[Health]:
        """The change feeds that the contract names or the store knows, as they are now."""
        return health_of_feeds(self.cache.home, self._expected_feeds)

    @property
    def ledger(self) -> Ledger:
        """The ledger. Where there is none, the request ends with 404."""
        if not self.has_ledger:
            raise Refusal(404, "This store has no ledger. Name one with USEBY_LEDGER, for the agents and the server.")
        return self.cache.archive.ledger


@dataclass(slots=True)
class RequestContext(Generic[Q]):
    """What a handler is given: a request that has passed the gate, with its parsed query and its body."""

    site: Site
    request: Request
    viewer: Viewer
    query: Q
    body: bytes
