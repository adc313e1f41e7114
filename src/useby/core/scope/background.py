"""Marks the calls that useby makes ahead of any reader, and those inside them.

Such a call may find an entry too old that a reader would be served. It never finds one fresher.
"""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from useby.core.model.entry import Entry
from useby.core.model.freshness import Verdict

_ENDS_SOON = Verdict("run", "refresh ahead", "its lifetime is about to end")
_INPUT_ENDS_SOON = Verdict("renew", "refresh ahead", "the lifetime of something that it read is about to end")


class Background(Struct, frozen=True, kw_only=True):
    """One refresh or prefetch."""

    began: float
    horizon: float  # an entry from before it began counts as ended, if it would end by then
    tally: Any  # where its outermost call is counted, since that is not a read
    may_run_body: Callable[[Any, Verdict | None], bool]  # for a call and its verdict, which is None for a bypass
    has_lease: Callable[[Any], None]  # is told when its outermost call has won the right to fill its key
    costs: list[float] = []  # in dollars, of each body that has run for it, such as a wrapped client's request

    def foresee(self, verdict: Verdict, entry: Entry) -> Verdict:
        """The verdict on an entry that has to last until the horizon."""
        if verdict.step == "run" or entry.stored_at >= self.began or entry.expires_at > self.horizon:
            return verdict
        if entry.own_until <= self.horizon and not has_fixed_end(entry):
            return _ENDS_SOON
        if verdict.step == "serve" and entry.expires_at < entry.own_until:
            return _INPUT_ENDS_SOON
        return verdict


def has_fixed_end(entry: Entry) -> bool:
    """Whether a value that was fetched now would end when this one does: with its window, or with a hold-off."""
    return entry.window is not None or entry.is_held_off
