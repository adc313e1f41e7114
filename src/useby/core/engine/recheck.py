"""Makes an entry's recorded calls again, until one gives other bytes than it did.

Calls that overlapped are asked together, unless they take the present call's objects: a session must not be used by
two threads or tasks at once. One renewal asks each distinct call once, however many of its inputs were made from it.
"""

from functools import partial
from itertools import groupby
from typing import Any

from msgspec import Struct

from useby.core.base.io import IO
from useby.core.engine.call import Call
from useby.core.engine.engine import Function
from useby.core.engine.injection import NotRestorable, Restored, restore
from useby.core.engine.inputs import add_input
from useby.core.loops import is_on_loop
from useby.core.model.entry import Entry, Input
from useby.core.scope.context import Context
from useby.core.scope.frame import Frame

_POLL_SECONDS = 0.001


class Question(Struct):
    """One recorded call, with all that makes it again."""

    recorded: Input
    function: Function
    arguments: Restored
    is_shared: bool  # it may not be a hit even if it has just been asked, so its outcome is kept for the renewal


class _Recheck(Struct):
    """A call that a renewal has begun to ask. `Frame.rechecks` holds these by key."""

    call: Call
    is_awaited: bool
    is_done: bool = False
    entry: Entry | None = None  # what it gave, if another entry may be renewed on that


def can_run(io: IO, function: Function, *, on_loop: bool) -> bool:
    """A sync caller asks an async function only if the body ran it on a loop of its own thread."""
    return io.is_async or not function.is_async or (on_loop and not is_on_loop())


def questions_of(io: IO, frame: Frame, entry: Entry) -> list[Question]:
    """Each call to ask again for the renewal in `frame`. Raises `NotRestorable` unless all of them can be."""
    call: Call = frame.call
    questions = []
    for recorded in entry.renewable_inputs:
        function = call.engine.registry.find(recorded.identity)
        try:
            if function is None:
                raise NotRestorable(recorded.obstacle or "it is not defined here")
            if not can_run(io, function, on_loop=recorded.on_loop):
                raise NotRestorable("it is async, and its caller is not")
            arguments = restore(function, recorded, frame.surroundings, call.context.tenant)
        except NotRestorable as error:
            raise NotRestorable(f"its call to {recorded.name} cannot be asked again: {error}") from None
        questions.append(Question(recorded, function, arguments, entry.real_time))
    return questions


async def first_difference(io: IO, context: Context, questions: list[Question]) -> str | None:
    """Ask one concurrency group after another, and say what the first call that differs did."""
    for _, group in groupby(questions, key=lambda question: question.recorded.concurrency_group):
        together = []
        for question in group:
            needs_this_thread = question.function.is_async and not io.is_async
            if not question.arguments.has_objects and not needs_this_thread:
                together.append(partial(_difference, io, context, question))
            elif (difference := await _difference(io, context, question)) is not None:
                return difference
        if together and (difference := next(filter(None, await io.together(together)), None)) is not None:
            return difference
    return None


async def _difference(io: IO, context: Context, question: Question) -> str | None:
    recorded = question.recorded
    again = Call(question.function, context, question.arguments.args, question.arguments.kwargs, is_recheck=True)
    try:
        if question.is_shared:
            entry = await _ask_once(io, again, recorded)
        else:
            entry = await _ask(io, again, recorded)
    except Exception as error:
        if question.function.kind == "tool":
            return f"{recorded.name} raised {type(error).__name__} when it was asked again"
        return f"{recorded.name} could not be renewed"
    if entry.digest != recorded.digest:
        return f"{recorded.name} now gives another value"
    return None


async def _ask(io: IO, call: Call, recorded: Input) -> Entry:
    return (await call.engine.parts.ask_again(io, call, recorded.on_loop)).entry


async def _ask_once(io: IO, call: Call, recorded: Input) -> Entry:
    """`_ask`, unless another part of this renewal has asked the same call or is doing so."""
    frame = call.parent
    assert frame is not None
    call.identify()
    # A floor of confidence may refuse an entry that was good enough elsewhere.
    key: Any = call.key if call.function.is_real_time else (call.key, call.context.floor)
    mine = _Recheck(call, io.is_async)
    first: _Recheck = frame.rechecks.setdefault(key, mine)
    if first is mine:
        try:
            entry = await _ask(io, call, recorded)
            mine.entry = None if frame.uncacheable_reason else entry
            return entry
        finally:
            mine.is_done = True

    # To block on an awaited call could stop the very loop that runs it.
    while not first.is_done and (io.is_async or not first.is_awaited):
        await io.sleep(_POLL_SECONDS)
    if first.entry is None:
        return await _ask(io, call, recorded)
    call.fixed_key = first.call.fixed_key  # a like question's, if that is what answered
    call.enter()
    add_input(frame, call, first.entry, was_made=False, is_stale=False)
    frame.leave()
    return first.entry
