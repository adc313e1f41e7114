"""A run as a person reads it, for `useby show` and the dashboard alike.

The ledger holds steps in the order that they ended. Here each comes above the calls that it made, in the order that
they began, and says in words what came of it.
"""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from useby.core.ext import units
from useby.core.ledger import ChainedStep, Step
from useby.ledger.compare import as_read, brief, brief_call, cut, printable
from useby.ledger.exceptions import name_of
from useby.ledger.tape import StepId, id_of, parent_of
from useby.providers.transcripts import Transcript

_MOST_ACTIONS_AT_ONCE = 100


class Placed(NamedTuple):
    """A step in an outline. `age` is its value's, when the agent was given it or what was made from it."""

    chained: ChainedStep
    depth: int
    age: float | None


class Line(NamedTuple):
    """One thing to say of a step. `is_cut` tells whether `text` is only the start of it."""

    kind: Literal["value", "question", "reply", "tool call", "usage", "error", "remark"]
    text: str
    is_cut: bool = False


def outline(steps: Sequence[ChainedStep]) -> list[Placed]:
    """The steps, depth first. One whose caller is not among them stands at the top level."""
    callers = _callers(steps)
    inside: defaultdict[StepId | None, list[ChainedStep]] = defaultdict(list)
    for each in sorted(steps, key=_beginning):
        inside[callers[each.position]].append(each)
    placed = []
    waiting = [(each, 0, each.step.at) for each in reversed(inside.pop(None, []))]
    while waiting:
        each, depth, read_at = waiting.pop()
        step = each.step
        if step.role != "input":  # an input is as old as it was when the value made from it was read
            read_at = step.at
        age = max(read_at - step.as_of, 0.0) if step.cache_id and step.kind != "action" else None
        placed.append(Placed(each, depth, age))
        waiting += [(child, depth + 1, read_at) for child in reversed(_each_once(inside.pop(id_of(step), [])))]
    return placed


def awaits_caller(step: Step) -> bool:
    """Whether it was made for a call that ends after it. No re-check is the agent's own call."""
    return bool(step.parent) or step.role == "recheck"


def _beginning(each: ChainedStep) -> tuple[int, float, int]:
    return each.step.attempt, each.step.opening or float("inf"), each.step.number


def _callers(steps: Sequence[ChainedStep]) -> dict[int, StepId | None]:
    """The id of each step's caller, by its position, if that is among the steps.

    What `requires_fresh` asks again is recorded beside its action, not inside it. That action is the next to end of
    those that had begun.
    """
    present = {id_of(each.step) for each in steps}
    callers = {}
    later_actions: deque[Step] = deque(maxlen=_MOST_ACTIONS_AT_ONCE)
    for each in sorted(steps, key=lambda each: -each.position):
        step = each.step
        caller = parent_of(step)
        if step.kind == "action":
            later_actions.append(step)
        elif step.role == "recheck":
            began_before = (id_of(action) for action in reversed(later_actions) if _is_checked_by(action, step))
            caller = next(began_before, caller)
        callers[each.position] = caller if caller in present else None
    return callers


def _is_checked_by(action: Step, recheck: Step) -> bool:
    return (action.opening, action.parent) == (recheck.opening, recheck.parent) and action.number < recheck.number


def _each_once(children: list[ChainedStep]) -> list[ChainedStep]:
    """A renewal records an input twice: as it was asked again, and as part of the value."""
    asked = {child.step.cache_id for child in children if child.step.role == "recheck"}
    return [child for child in children if child.step.role != "input" or child.step.cache_id not in asked]


def source_of(step: Step) -> str:
    """Where its result came from, in a word."""
    if step.is_stale:
        return "stale"
    return "replayed" if step.source == "replay" else step.source


def has_failed(step: Step, transcript: Transcript | None) -> bool:
    """Whether the call raised, was stopped, or got no whole reply from its model."""
    return not step.has_returned or bool(transcript and transcript.problem)


def lines_of(step: Step, transcript: Transcript | None, width: int) -> list[Line]:
    """What came of a step. Each text is one printable line of about `width` characters at most."""
    lines: list[Line] = []
    if transcript is not None:
        lines += conversation_lines(transcript, width, was_paid=step.source == "live")
    elif step.value:
        text = brief(as_read(step.value, is_stream=step.is_stream), width + 1)
        sent = "had sent " if step.is_stream and not step.has_returned else ""
        lines.append(Line("value", sent + cut(text, width), len(text) > width))
    if step.raised is not None and not (transcript and transcript.problem):
        lines.append(_line("error", f"raised {name_of(step.raised)}: {step.raised.message}", width))
    if step.interrupted:
        lines.append(_line("error", f"stopped by {step.interrupted}", width))
    if step.missing:
        lines.append(_line("remark", f"not recorded: {step.missing}", width))
    if step.kind == "action" and step.source == "replay":
        lines.append(_line("remark", f"did not run again: {step.reason or 'its recorded result was given'}", width))
    return lines


def conversation_lines(transcript: Transcript, width: int, *, was_paid: bool) -> Iterator[Line]:
    """The newest question, the reply, its tool calls, any problem, and the tokens and cost."""
    if transcript.question:
        yield _line("question", " ".join(transcript.question.split()), width)
    if transcript.reply:
        yield _line("reply", " ".join(transcript.reply.split()), width)
    for call in transcript.tool_calls:
        arguments = call.arguments if isinstance(call.arguments, dict) else {"input": call.arguments}
        yield _line("tool call", brief_call(call.name, arguments, width), width)
    if transcript.problem:
        yield _line("error", transcript.problem, width)
    if transcript.usage.input:
        yield Line("usage", usage_text(transcript, was_paid=was_paid))


def usage_text(transcript: Transcript, *, was_paid: bool) -> str:
    """A reply's tokens and cost. One that came from the cache was paid for by an earlier call."""
    usage = transcript.usage
    cached = f" ({usage.cache_read:,} from the provider's cache)" if usage.cache_read else ""
    usd = transcript.usd()
    cost = "no known price" if usd is None else units.dollars(usd)
    text = f"{usage.input:,} tokens in{cached}, {usage.output:,} out, {cost}"
    return text if was_paid else f"{text}, when it was made"


def _line(kind: Literal["question", "reply", "tool call", "error", "remark"], text: str, width: int) -> Line:
    return Line(kind, printable(cut(text, width)), len(text) > width)
