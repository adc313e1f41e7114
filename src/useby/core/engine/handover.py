"""Hands what a failed re-check fetched from real-time tools to the body that runs next, so that it need not ask twice.

The rule: a value is handed over once, inside the call that fetched it, and only while nothing that useby can see may
have changed it. Otherwise the tool is asked, as it always is.
"""

import math
from contextlib import suppress
from typing import Any

from useby.core.base.codec import ANY, Unencodable
from useby.core.contract.tags import OwnTag
from useby.core.engine.bypass import reason_to_ask_source
from useby.core.engine.call import Call, Handover
from useby.core.model.result import Result
from useby.core.scope.frame import Frame

_OLDEST = 10.0  # seconds: time for a model to ask for the tool


def may_hand_over(frame: Frame, call: Call, result: Result[Any]) -> bool:
    """Whether `result`, which `call` gave to the re-check in `frame`, can stand for one more such call."""
    function = call.function
    if not function.is_real_time or function.is_stream or result.entry.inputs:
        return False
    if frame.until < math.inf:  # the tool may have set that deadline, which the body would not inherit
        return False
    # Another process could invalidate a tag of the user's, or a feed's, and this one would not know.
    return not function.contract.feed and all(tag.startswith((OwnTag.CALL, OwnTag.VALUE)) for tag in result.entry.tags)


def take_over(call: Call) -> Result[Any] | None:
    """For a call of a real-time tool: the value that an enclosing answer has just fetched, if it still stands."""
    frame = call.parent
    is_undisturbed = reason_to_ask_source(call.context) is None
    taken = None
    while frame is not None:
        # An action leaves this mark even if it names no tags.
        is_undisturbed = is_undisturbed and frame.is_answer and not frame.uncacheable_reason
        handover: Handover | None = frame.call.handover
        if handover is not None:
            if taken is None and is_undisturbed and frame.call.engine is call.engine:
                taken = _take(call, handover)
            if taken is None:
                # The tool will run. It may move something that the others read, such as a browser's page.
                handover.results.clear()
        frame = frame.parent
    return taken


def _take(call: Call, handover: Handover) -> Result[Any] | None:
    fetched = handover.results.pop(call.key, None)
    if fetched is None or handover.writes != call.engine.client.writes or not _is_unchanged(fetched):
        return None
    now = call.engine.clock()
    max_age = call.context.max_age
    if now - fetched.entry.as_of > (_OLDEST if max_age is None else min(max_age, _OLDEST)):
        return None
    return Result(fetched.data, "live", "real-time: it was just asked, to check the stored answer", fetched.entry, now)


def _is_unchanged(result: Result[Any]) -> bool:
    """The tool may have returned an object of its own, and changed that since. Its digest would then be untrue."""
    with suppress(Unencodable):
        return ANY.encode(result.data) == result.entry.value
    return False
