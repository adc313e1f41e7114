"""What changed between two attempts: the facts, the calls, or only the model's output.

Calls are matched by content, so parallel ones may have ended in any order. Only the order of actions counts. Two
users' runs can be compared, and a model call is judged by its words and tool calls, never by a provider's ids.
"""

import json
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, Literal, NamedTuple, get_args

from msgspec import Struct

from useby.core.ext import codec
from useby.core.ledger import Snapshot, Step
from useby.ledger.capture import key_of
from useby.ledger.compare import as_read, brief_call, differences
from useby.ledger.exceptions import name_of
from useby.ledger.model_calls import gist_of_request, setup_of_request, transcript_in
from useby.ledger.shelf import short, whole
from useby.ledger.tape import StepId, ancestors, calls_in, id_of

Change = Literal["facts", "calls", "model"]  # the deepest cause first


class Difference(Struct):
    """One call at which two attempts differ, in words."""

    change: Change
    call: str
    detail: str


class Diff(Struct):
    """Each kind of change that was found, the first difference, and how many there are."""

    changed: list[Change]
    first: Difference | None
    differences: int


class _Finding(NamedTuple):
    """`old` or `new` is None for a call that only one attempt made. They are one step for an action that moved."""

    place: int
    change: Change
    old: Step | None
    new: Step | None


def diff(before: Iterable[Step], after: Iterable[Step]) -> Diff:
    """Compare the steps of two attempts."""
    if not (found := _findings(before, after)):
        return Diff([], None, 0)
    kinds = {each.change for each in found}
    first = min(found, key=lambda each: each.place)
    return Diff([change for change in get_args(Change) if change in kinds], _in_words(first), len(found))


def changes_by_step(before: Iterable[Step], after: Iterable[Step]) -> tuple[dict[StepId, str], dict[StepId, str]]:
    """For each attempt, the steps that `diff` counts, each with "differs" or "only here"."""
    old_changes = {}
    new_changes = {}
    for _, _, old, new in _findings(before, after):
        word = "only here" if old is None or new is None else "differs"
        if old is not None:
            old_changes[id_of(old)] = word
        if new is not None and new is not old:
            new_changes[id_of(new)] = word
    return old_changes, new_changes


def _findings(before: Iterable[Step], after: Iterable[Step]) -> list[_Finding]:
    old = _seen_by_the_agent(before)
    new = _seen_by_the_agent(after)
    matches = _matches(old, new)
    added: dict[str, deque[int]] = defaultdict(deque)
    for index in sorted(set(range(len(new))).difference(matches)):
        added[new[index].name].append(index)

    found: list[_Finding] = []
    for place, (step, match) in enumerate(zip(old, matches, strict=True)):
        if match is None:  # a new call to the same function is taken for this one, with other arguments
            others = added[step.name]
            other = new[others.popleft()] if others else None
            # Once something has differed, each request to a model quotes it. That is no further difference.
            if other is None or not (found and _has_same_question(step, other)):
                found.append(_Finding(place, "calls", step, other))
                continue
        else:
            other = new[match]
        is_stream = step.is_stream or other.is_stream  # the record of a hit's input does not say
        if _outcome_of(step, is_stream=is_stream) != _outcome_of(other, is_stream=is_stream):
            change: Change = "facts" if step.kind in ("tool", "action") else "model"
            found.append(_Finding(place, change, step, other))
    found += _moved_actions(old, matches)
    # These go first, so that an added call wins a tie: it may be the cause of the other difference.
    found[:0] = [_Finding(index, "calls", None, new[index]) for indexes in added.values() for index in indexes]
    return found


def shown_call(step: Snapshot) -> str:
    """A recorded call on one line."""
    if (transcript := transcript_in(step)) is not None:
        return brief_call(step.name, {"model": transcript.model, "question": transcript.question})
    return brief_call(step.name, _arguments(step))


def _call_of(step: Step) -> Hashable:
    """What is equal for two steps that asked the same, whoever they were made for."""
    gist = gist_of_request(step)
    return step.name, short(step.arguments) if gist is None else codec.digest(ascii(gist).encode())


def _outcome_of(step: Step, *, is_stream: bool) -> Hashable:
    """What is equal for two steps that ended alike."""
    if (said := _said(step)) is not None:
        return json.dumps(said, sort_keys=True), step.interrupted
    raised = step.raised and (step.raised.classes[0], step.raised.message)
    if is_stream and step.value and isinstance(text := as_read(step.value, is_stream=True), str):
        return text, raised, step.interrupted
    return step.value, raised, step.interrupted


def _said(step: Step) -> dict[str, Any] | None:
    """What a model's reply is judged by. None if the step has no reply that can be read."""
    transcript = transcript_in(step)
    if transcript is None or not (transcript.reply or transcript.tool_calls or transcript.problem):
        return None
    calls = [{"name": call.name, "arguments": call.arguments} for call in transcript.tool_calls]
    return {"reply": transcript.reply, "tool_calls": calls, "problem": transcript.problem}


def _has_same_question(old: Step, new: Step) -> bool:
    then = transcript_in(old)
    now = transcript_in(new)
    if then is None or now is None or setup_of_request(old) != setup_of_request(new):
        return False
    return (then.model, then.question) == (now.model, now.question)


def _matches(old: list[Step], new: list[Step]) -> list[int | None]:
    """For each old step, the index of the same call among the new ones. Repeats are matched in order.

    One run may serve several users, so a call that was made for the same one is preferred.
    """
    matches: list[int | None] = [None] * len(old)
    keys: tuple[Callable[[Step], Hashable], ...] = (key_of, _call_of)
    for key in keys:
        taken = set(matches)
        waiting: dict[Hashable, deque[int]] = defaultdict(deque)
        for index, step in enumerate(new):
            if index not in taken:
                waiting[key(step)].append(index)
        for place, step in enumerate(old):
            if matches[place] is None and (queue := waiting[key(step)]):
                matches[place] = queue.popleft()
    return matches


def _moved_actions(old: list[Step], matches: list[int | None]) -> Iterator[_Finding]:
    """The actions that now come before one that they had followed. Those that ran together have no order."""
    latest: Step | None = None
    latest_match = -1
    for place, (step, match) in enumerate(zip(old, matches, strict=True)):
        if step.kind != "action" or match is None:
            continue
        if match > latest_match:
            latest = step
            latest_match = match
        elif latest is not None and _began_after(step, latest):
            yield _Finding(place, "calls", step, step)


def _began_after(step: Step, earlier: Step) -> bool:
    return step.at - step.seconds >= earlier.at or step.at == earlier.at


def _seen_by_the_agent(steps: Iterable[Step]) -> list[Step]:
    """In the order that they ended, so that a cause comes before its effect. A hit then looks like a miss."""
    steps = list(steps)
    calls = calls_in(steps)
    seen = []
    listed_inputs = set()
    for step in steps:
        if calls.get(id_of(step)) is not step:
            continue
        outer = list(ancestors(step, calls))
        if any(each.role == "recheck" for each in (step, *outer)) or any(each.kind != "answer" for each in outer):
            continue
        if outer and step.kind != "action":  # a hit lists each of its inputs once
            this_input = (step.opening, step.parent, key_of(step), step.value)
            if this_input in listed_inputs:
                continue
            listed_inputs.add(this_input)
        seen.append(step)
    return seen


def _in_words(finding: _Finding) -> Difference:
    _, change, old, new = finding
    if old is None:
        assert new is not None
        return Difference(change, shown_call(new), "only the second run made this call")
    if new is None:
        detail = "only the first run made this call"
    elif new is old:
        detail = "the second run made it before an action that it had followed"
    elif change != "calls":
        detail = differences(_shown_outcome(old), _shown_outcome(new))
    else:
        detail = differences(gist_of_request(old) or _arguments(old), gist_of_request(new) or _arguments(new))
    return Difference(change, shown_call(old), detail)


def _arguments(step: Snapshot) -> Any:
    return codec.ANY.decode(whole(step.arguments)) if step.arguments else {}


def _shown_outcome(step: Step) -> Any:
    if (said := _said(step)) is not None:
        return said
    if step.raised is not None:
        return f"{name_of(step.raised)}: {step.raised.message}"
    if step.interrupted:
        return f"stopped by {step.interrupted}"
    return as_read(step.value, is_stream=step.is_stream) if step.value else "not recorded"
