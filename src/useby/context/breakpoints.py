"""Places a provider's cache breakpoints."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, chain

from useby.context.formats import THINKING, Format, parts_of
from useby.context.plain import Json
from useby.context.providers import CHARS_PER_TOKEN, chars_in, takes_openai_breakpoints

MAX_MARKS = 4
# Half the lowest minimum that any provider caches, since sizes here are estimates.
_SHORTEST_CHARS = 256 * CHARS_PER_TOKEN
_OPENAI_MARKABLE = ("text", "input_text", "image_url", "input_image", "file", "input_file")


def takes_marks(format: Format, model: str) -> bool:
    return format.name == "anthropic" or takes_openai_breakpoints(model)


def as_parts(format: Format, message: Json) -> None:
    """Only a part can carry a mark. Every message is spelled so, or it would change when its mark moves on."""
    if format.name == "anthropic":
        key = "content"
    elif format.side(message) == "assistant" or message.get("role") == "function":
        return
    else:
        key = format.result_key if format.results(message) else "content"
    if isinstance(text := message.get(key), str) and text.strip():
        message[key] = [{"type": format.text_part, "text": text}]


def marked(format: Format, holders: Sequence[Json]) -> Iterator[Json]:
    """Whatever carries a mark among these tools, parts or messages, or inside them."""
    for holder in holders:
        if holder.get(format.mark_key):
            yield holder
        yield from marked(format, parts_of(holder) or parts_of(holder, "output"))


def place(format: Format, request: Json, messages: list[Json], marks_in_messages: int, edited: int | None) -> None:
    """Mark the end, the last request's end, the system prompt's end, and the spot where eviction would begin.

    `edited` is the first message that differs from the last request's. A caller who marks messages keeps control.
    """
    head = parts_of(request, "tools") + parts_of(request, "system")
    marks_in_head = list(marked(format, head))
    room = MAX_MARKS - marks_in_messages - len(marks_in_head) - bool(request.get("cache_control"))
    first = next((at for at, message in enumerate(messages) if format.side(message) != "system"), len(messages))
    end = len(messages) - 1
    spots = [end] if marks_in_messages else [end, first - 1, _last_end(format, messages), _opening(messages)]
    if edited is not None and not marks_in_messages:
        spots[2] = edited - 1
    earliest = _earliest_worth_marking([*head, {"text": request.get("instructions") or ""}], messages)
    for spot in spots:
        if room <= 0:
            return
        if spot is None or spot < earliest:
            continue
        if spot >= 0:
            parts = parts_of(messages[spot]) or parts_of(messages[spot], "output")
        else:
            # An automatic mark may be a long-lived one, which no short-lived one may precede.
            parts = head if format.name == "anthropic" and not marks_in_head else []
        target = next((part for part in reversed(parts) if _can_carry(format, part, spot < 0)), None)
        if target is not None and not any(marked(format, [target])):
            target[format.mark_key] = _mark(format, request)
            room -= 1


def _mark(format: Format, request: Json) -> Json:
    if format.name != "anthropic":
        return {"mode": "explicit"}
    automatic = request.get("cache_control")
    return dict(automatic) if isinstance(automatic, dict) else {"type": "ephemeral"}


def _can_carry(format: Format, part: Json, is_head: bool) -> bool:
    if "text" in part and not part["text"]:
        return False
    if format.name != "anthropic":
        return part.get("type") in _OPENAI_MARKABLE
    return not part.get("defer_loading") if is_head else part.get("type") not in THINKING


def _earliest_worth_marking(head: list[Json], messages: list[Json]) -> int:
    """The message at which the prompt is long enough to cache. Below zero, it is so before any."""
    sizes = enumerate(accumulate(map(chars_in, chain(head, messages))), -len(head))
    return next((at for at, size in sizes if size >= _SHORTEST_CHARS), len(messages))


def _last_end(format: Format, messages: list[Json]) -> int | None:
    """Anthropic looks back only 20 blocks for it, and one step can hold more."""
    for at in range(len(messages) - 1, 0, -1):
        if format.side(messages[at]) == "assistant" and format.side(messages[at - 1]) != "assistant":
            return at - 1
    return None


def _opening(messages: list[Json]) -> int | None:
    """The user's last words before the end: all that follows them may leave one day."""
    for at in range(len(messages) - 2, -1, -1):
        if messages[at].get("role") == "user":
            content = messages[at].get("content")
            if not (content and type(content) is list and type(content[-1]) is dict and "tool_use_id" in content[-1]):
                return at
    return None
