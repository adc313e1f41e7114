"""A stable prefix: tools in a fixed order, volatile values last, and breakpoints and a cache key in place."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from useby.context import breakpoints
from useby.context.formats import (
    Format,
    FormatName,
    Slot,
    checked,
    checked_message,
    drops_unbound_thinking,
    format_named,
    has_thinking,
    parts_of,
    text_slots,
    tool_name,
)
from useby.context.identity import fingerprint, owner
from useby.context.plain import Json, plain
from useby.context.providers import is_openai
from useby.context.volatile import lift
from useby.core.errors import ContractError

Volatile = Iterable[str | re.Pattern[str]] | Literal[False]
# From this generation on, a model may think without being asked to.
_THINKS_UNASKED = re.compile(r"claude-(?:[a-z]+-(?:[5-9]|\d\d)\b|mythos|fable)")


def stabilise(format: FormatName, request: Mapping[str, Any], *, volatile: Volatile = ()) -> Json:
    """The request with a stable prefix, and nothing cut. `volatile` has more patterns to move, or is False."""
    shape = format_named(format)
    messages = [checked_message(plain(item), at) for at, item in enumerate(shape.history(checked(request)))]
    head = head_of(shape, request)
    if breakpoints.takes_marks(shape, model_of(head)):
        for message in messages:
            breakpoints.as_parts(shape, message)
    marks = sum(1 for _ in breakpoints.marked(shape, messages))
    return assemble(shape, head, messages, patterns_of(volatile), marks, any(map(has_thinking, messages)), None)


def patterns_of(volatile: Volatile) -> tuple[re.Pattern[str], ...] | None:
    if volatile is False:
        return None
    try:
        return tuple(map(re.compile, [volatile] if isinstance(volatile, str | re.Pattern) else volatile))
    except (re.error, TypeError) as error:
        raise ContractError(f"volatile takes regular expressions: {error}.") from None


def model_of(request: Mapping[str, Any]) -> str:
    return str(request.get("model") or "")


def head_of(format: Format, request: Mapping[str, Any]) -> Json:
    """A copy of all but the history."""
    return {key: None if key == format.history_key else plain(value) for key, value in request.items()}


def assemble(
    format: Format,
    request: Json,
    messages: list[Json],
    patterns: Sequence[re.Pattern[str]] | None,
    marks_in_messages: int,
    has_thought: bool,
    edited: int | None,
) -> Json:
    """Finish a request. Both it and the messages are ours to change."""
    model = model_of(request)
    _order_tools(format, request)
    if format.name == "anthropic" and isinstance(system := request.get("system"), str) and system.strip():
        request["system"] = [{"type": "text", "text": system}]

    slots = _system_slots(format, request, messages)
    given = tuple(holder[key] for holder, key in slots)
    texts, note = (given, "") if patterns is None else lift(given, patterns)
    for (holder, key), text in zip(slots, texts, strict=True):
        holder[key] = text

    if format.name != "anthropic" and is_openai(model) and not request.get("prompt_cache_key"):
        names = [tool_name(tool) for tool in parts_of(request, "tools")]
        request["prompt_cache_key"] = cache_key(names, texts)
    if breakpoints.takes_marks(format, model):
        breakpoints.place(format, request, messages, marks_in_messages, edited)
    if note:
        _add_note(format, request, messages, note, slots[-1], has_thought)
    if messages or format.history_key in request:
        request[format.history_key] = messages
    return request


def cache_key(tool_names: Sequence[str], system: Sequence[str]) -> str:
    """Sends one tenant's requests that begin alike to the same machine."""
    return "useby-" + fingerprint(json.dumps([owner(), tool_names, system]), 24)


def _order_tools(format: Format, request: Json) -> None:
    tools = parts_of(request, "tools")
    if not tools or len(tools) != len(request["tools"]):
        return
    marks = [tool.pop(format.mark_key) for tool in tools if tool.get(format.mark_key)]
    tools.sort(key=lambda tool: (bool(tool.get("defer_loading")), tool_name(tool)))
    loaded = [tool for tool in tools if not tool.get("defer_loading")]
    if marks and loaded:  # it meant "the end of the tools"
        loaded[-1][format.mark_key] = marks[0]
    request["tools"] = tools


def _system_slots(format: Format, request: Json, messages: list[Json]) -> list[Slot]:
    slots = text_slots(request, format.system_key) if format.system_key else []
    for message in messages:
        if format.side(message) != "system":
            break
        slots += text_slots(message)
    return slots


def _add_note(format: Format, request: Json, messages: list[Json], note: str, system: Slot, has_thought: bool) -> None:
    """After the history if it can be, so that a new value costs only itself. Otherwise after the system prompt."""
    can_trail = bool(messages) and format.side(messages[-1]) in ("user", "tool")
    if format.name == "anthropic":
        can_trail = can_trail and bool(parts_of(messages[-1])) and not _binds_thinking(request, has_thought)
        can_trail = can_trail and not (len(messages) > 1 and _awaits_results_only(format, messages[-2]))
        holder, key = (messages[-1], "content") if can_trail else (request, "system")
        holder[key] = [*parts_of(holder, key), {"type": "text", "text": note}]
    elif can_trail:
        role = messages[0]["role"] if format.side(messages[0]) == "system" else "system"
        # Many open models' templates allow a system message only at the start.
        messages.append({"role": role if is_openai(model_of(request)) else "user", "content": note})
    else:
        system[0][system[1]] += f"\n\n{note}"


def _awaits_results_only(format: Format, reply: Json) -> bool:
    """While one of Anthropic's own tools is still running, the next message may hold nothing but results."""
    parts = parts_of(reply)
    answered = {part.get("tool_use_id") for part in parts}
    is_running = any(str(part.get("type")).endswith("_tool_use") and part.get("id") not in answered for part in parts)
    return is_running or any(call.is_from_code for call in format.calls(reply))


def _binds_thinking(request: Json, has_thought: bool) -> bool:
    """A note that is gone from the next request would be a change before the thinking that answered it."""
    if drops_unbound_thinking(request):
        return False
    if isinstance(thinking := request.get("thinking"), dict):
        return has_thought or thinking.get("type") != "disabled"
    return has_thought or _THINKS_UNASKED.search(model_of(request)) is not None
