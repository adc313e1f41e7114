"""Who may follow a stream that another caller in this process is making, and how a follower's call ends.

The rule: a follower is given only what a hit could have given it. So it joins only a stream that could still be stored
and served, and it is given no item from the moment at which that stops being so.
"""

import time
from typing import Any

from useby.core.base.io import IO
from useby.core.engine.call import Call
from useby.core.engine.report import deliver
from useby.core.engine.run import PendingRead
from useby.core.engine.shared_stream import Reader, SharedStream
from useby.core.model.freshness import Verdict
from useby.core.model.lifetimes import deadline
from useby.core.model.result import Result
from useby.core.scope.frame import Frame

_FOLLOWED = "it followed a stream that another caller had begun"


def may_follow(io: IO, call: Call, frame: Frame) -> bool:
    """Whether `call` could follow the body that runs in `frame`, now or once that has begun.

    The caller has the store check that none of the frame's tags has been invalidated.
    """
    first: Call = frame.call
    if not first.is_streamed or frame.uncacheable_reason or call.context.floor is not None:
        return False
    if call.function.contract.max_wait == 0:  # a follower waits for each item
        return False
    if first.stream is not None and not first.stream.can_be_joined(io):
        return False
    if time.monotonic() < call.function.unshared_until or not _has_same_arguments(call, first):
        return False
    # `store_if` sees only the whole value, and may find that it is for nobody else.
    if call.function.contract.store_if and call.context.key_scopes[0].whole != first.context.key_scopes[0].whole:
        return False
    return not _has_lapsed(call, frame)


def _has_same_arguments(call: Call, first: Call) -> bool:
    """The body may outlive its first reader. It must not go on with an object that ended with that reader."""
    if call.arguments_as_given != first.arguments_as_given:
        return False
    if call.likeness is not None and first.likeness is not None and call.likeness.exact != first.likeness.exact:
        return False  # whether a reply suits a request that is only like its own shows at its end
    contract = call.function.contract
    return all(call.bound.get(name) is first.bound.get(name) for name in (*contract.ignore, *contract.key))


def _has_lapsed(call: Call, frame: Frame) -> bool:
    own_until, _ = deadline(call.function.contract, call.key, frame.call.started)
    until = min(own_until, frame.until)
    if (inherited := frame.inherited) is not None:
        if inherited.real_time or inherited.is_stale:
            return True
        if call.engine.registry.have_changed(dict(inherited.callees)):  # one may have read another user's settings
            return True
        until = min(until, inherited.expires_at)
    return call.engine.clock() >= until


def has_begun(frame: Frame) -> bool:
    """Whether a follower would have something at once. Until then it loses nothing by waiting, and risks nothing."""
    stream: SharedStream | None = frame.call.stream
    return stream is not None and stream.has_begun


async def join(io: IO, call: Call, frame: Frame, ticket: int) -> "Following | None":
    """Follow a stream that has begun, and whose lease the store has just found sound. None if that is too late."""
    if await _has_outlived_hold_off(io, call, frame, ticket) or not may_follow(io, call, frame):
        return None
    reader = frame.call.stream.join()
    return None if reader is None else Following(reader, frame)


async def _has_outlived_hold_off(io: IO, call: Call, frame: Frame, ticket: int) -> bool:
    """Whether the body began just after a write, so long ago that the write may have been committed since."""
    engine = call.engine
    began = frame.call.started
    found = await engine.client.call(io, engine.store.hold_off_on, list(frame.direct_tags), ticket, began)
    return found is not None and began < found.until <= engine.clock()


class Following:
    """A follower's place in a stream, and the frame of the body that makes the stream."""

    def __init__(self, reader: Reader, frame: Frame) -> None:
        self.reader = reader
        self.frame = frame


class PendingFollower(PendingRead):
    """A read that takes its items from `call.follows`. If it loses that stream, its own body runs, with no lease."""

    __slots__ = ("_following",)

    def __init__(self, call: Call, why: Verdict, following: Following) -> None:
        super().__init__(call, why, None, None)
        self._following = following
        call.follows = following.reader

    async def finish(self, io: IO, value: Any, encoded: bytes | None = None) -> Result[Any]:
        call = self.call
        made = self._following.reader.stream.result
        if call.follows is None or made is None:
            self.frame.mark_uncacheable("the stream that it was following broke off")
            return await super().finish(io, value, encoded)
        self._close()
        entry = made.entry
        now = call.started  # when it began to be served, as for any hit
        call.tally.count_hit(max(now - entry.as_of, 0.0), entry)
        result = Result(value, "cached", _FOLLOWED, entry, now, made.is_stale, (entry.seconds, entry.usd))
        return deliver(call, result, uncacheable_reason=self._following.frame.uncacheable_reason)
