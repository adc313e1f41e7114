"""Who is asking. The operator's token signs each tenant's token and each browser's session, so none is stored."""

import hmac
import os
import re
import secrets
from collections.abc import Callable

from msgspec import Struct

from useby.core.errors import ContractError
from useby.core.ext import units
from useby.core.ledger import Sharing, Snapshot, label
from useby.ledger.signing import is_signed, sign

SESSION_SECONDS = 12 * units.HOUR


class Viewer(Struct, frozen=True):
    """Who a request is from, and until when their token lasts."""

    tenant: str | None  # None for the operator
    until: float = float("inf")

    def owns(self, tenant: str) -> bool:
        """Whether this viewer may read that tenant's records."""
        return self.tenant is None or self.tenant == tenant

    def may_see(self, record: Snapshot) -> bool:
        """Whether the record is this viewer's, or of a function that all tenants share."""
        return self.owns(record.tenant) or record.sharing == Sharing.ALL


OPERATOR = Viewer(None)


def configured_token() -> str:
    """The operator's token from the environment. It is empty if none is set."""
    return os.environ.get("USEBY_TOKEN", "").strip()


class Tokens:
    """Issues and checks tenants' tokens and sessions. Each is signed for its purpose, so neither passes as the
    other.
    """

    def __init__(self, operators: str, clock: Callable[[], float]) -> None:
        if not re.fullmatch("[!-~]+", operators):
            raise ContractError("USEBY_TOKEN travels in a header, so it must be printable ASCII with no spaces.")
        self._key = operators
        self._clock = clock
        # Browsers share cookies between the ports of a host, where there may be two servers.
        self.cookie = f"useby-{sign(operators, 'cookie name', '')[:6]}"

    def for_tenant(self, tenant: str, lifetime: float) -> str:
        """A token that reads one tenant's records for `lifetime` seconds."""
        if not tenant:
            raise ContractError("A tenant's token needs the name of a tenant.")
        return self._issue("token", Viewer(label(tenant), self._clock() + lifetime))

    def session_for(self, viewer: Viewer) -> str:
        """A cookie's value. The session ends no later than the token that opened it."""
        until = min(viewer.until, self._clock() + SESSION_SECONDS)
        # The random part tells two sessions apart, so that signing out ends only one.
        return self._issue("session", Viewer(viewer.tenant, until), secrets.token_hex(8))

    def bearer(self, token: str) -> Viewer | None:
        """Whose token this is. None if it is wrong or has expired."""
        if hmac.compare_digest(token.encode(), self._key.encode()):
            return OPERATOR
        return self._check("token", token)

    def in_session(self, cookie: str) -> Viewer | None:
        """Whose cookie this is. None if it is wrong or has expired."""
        return self._check("session", cookie)

    def _issue(self, purpose: str, viewer: Viewer, *extra: str) -> str:
        tenant = (viewer.tenant or "").encode().hex()
        claim = ".".join([tenant, str(int(viewer.until)), *extra])
        return f"{claim}.{sign(self._key, purpose, claim)}"

    def _check(self, purpose: str, signed: str) -> Viewer | None:
        claim, _, signature = signed.rpartition(".")
        if not is_signed([self._key], purpose, claim, signature):
            return None
        tenant, until, *_ = claim.split(".")
        if self._clock() >= int(until):
            return None
        return Viewer(bytes.fromhex(tenant).decode() or None, int(until))
