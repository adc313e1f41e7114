"""The calls that a cached function makes to describe its own value.

Each acts on the innermost cached function that is running. Outside one it only checks its arguments, so that a helper
can be used from cached and uncached code alike.
"""

import math
from datetime import datetime
from typing import Any

from useby.core.base.codec import valid_text
from useby.core.base.secrets import struck_out
from useby.core.base.units import epoch
from useby.core.contract.tags import clean_tag
from useby.core.errors import ContractError
from useby.core.model.entry import Source
from useby.core.scope.context import current, open_frame
from useby.core.scope.frame import MAX_SOURCES


def tenant() -> Any:
    """The tenant of the scope, or None. A tool takes it from here, so that the model cannot choose it.

    A function that asks for a tenant that is not in its own key, as under `shared="all"`, is not stored.
    """
    return _identity("tenant", left_out_by=("all",))


def principal() -> Any:
    """The principal of the scope, or None: a user, or a set of permissions, within the tenant.

    A function that asks for a principal that is not in its own key, as under any `shared`, is not stored.
    """
    return _identity("principal", left_out_by=("all", "tenant"))


def _identity(name: str, left_out_by: tuple[str, ...]) -> object:
    """The tenant or principal. `left_out_by` has the values of `shared` that leave it out of a key."""
    value = getattr(current.get(), name)
    if frame := open_frame():
        if frame.call.function.contract.shared in left_out_by or getattr(frame.call.key_scope, name) != value:
            frame.mark_uncacheable(
                f"it asked for a {name} that is not in its own key",
                cause="private read",
                remedy=f"Open the {name}'s scope around the call, and use no `shared` that leaves it out.",
            )
    return value


def depends_on(*tags: str) -> None:
    """Inside a cached function: its value lapses when any of these tags is invalidated.

    Use it for tags that are known only at run time, such as those of the documents that a search found. An invalidation
    that came earlier in the same call counts too.
    """
    cleaned = [clean_tag(tag) for tag in tags]
    if frame := open_frame():
        frame.direct_tags += cleaned


def valid_until(moment: datetime | float) -> None:
    """Inside a cached function: its value, and what is made from it, ends at this moment at the latest.

    `moment` is an aware datetime or a Unix time. It can only shorten a lifetime: of several, the earliest holds.
    """
    until = epoch(moment, "valid_until")
    if frame := open_frame():
        frame.until = min(frame.until, until)


def do_not_store(reason: str = "do_not_store was called") -> None:
    """Inside a cached function: return its value, but keep neither it nor the model calls inside it.

    The cached functions that called it are not stored either. `reason` is shown in `Result.reason`.
    """
    if frame := open_frame():
        frame.reject(str(reason) or "do_not_store was called")


def cost(*, usd: float) -> None:
    """Inside a cached function: add to what making its value cost, for the statistics.

    `usd` is in US dollars. Each later hit counts it as saved.
    """
    try:
        amount = float(usd)
    except (TypeError, ValueError):
        amount = math.nan
    if not 0 <= amount < math.inf:
        raise ContractError(f"cost takes an amount of zero or more, not {usd!r}.")
    if frame := open_frame():
        frame.usd += amount


def cite(
    publisher: str | None = None,
    url: str | None = None,
    *,
    fetched_at: datetime | float | None = None,
    field: str | None = None,
) -> None:
    """Inside a cached function: name a source of its value, or of one `field` of it.

    Give a `publisher`, a `url` or both. `fetched_at` is an aware datetime or a Unix time, and defaults to the start
    of the call. Sources appear in the result's envelope, and pass up to the answers that read the value. The first
    1,000 are kept. A password or a key in the URL is struck out.
    """
    if publisher is None and url is None:
        raise ContractError("cite needs a publisher, a url or both.")
    moment = None if fetched_at is None else epoch(fetched_at, "cite")
    if (frame := open_frame()) and len(frame.cited) < MAX_SOURCES:
        if moment is None:
            moment = frame.call.started
        frame.cited += (Source(_text(publisher), _text(url), moment, _text(field)),)


def _text(value: object) -> str | None:
    return None if value is None else struck_out(valid_text(str(value)))
