"""Many conversations behind one agent, for frameworks that have messages of their own."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict, TypeVar, Unpack

from msgspec import Struct

from useby.context.archive import reference_in
from useby.context.breakpoints import lasts_an_hour
from useby.context.conversation import NOT_FOUND, Conversation
from useby.context.cut_marks import RECOVERY_TOOL
from useby.context.identity import owner
from useby.context.judge import Judge
from useby.context.lifetime import Lifetime
from useby.context.prefix import Volatile
from useby.context.providers import FormatName
from useby.context.volatile import is_note
from useby.core.errors import ContractError
from useby.providers import Json, ToolCall
from useby.providers.messages import parts_of, text_of
from useby.providers.prices import Pricing, pricing_of

if TYPE_CHECKING:
    from useby import Cache

T = TypeVar("T")
MOST_CONVERSATIONS = 256
NO_THINKING = {"type": "disabled"}
"""The `thinking` to plan with for a model that is not Claude, since no other binds its own."""
_AT = "useby_at"


class Options(TypedDict, total=False):
    """Those of `Conversation`."""

    compact: bool
    evict: bool
    detail: float
    keep_whole: Iterable[str]
    judge: Judge | None
    window: int | None
    pricing: Pricing | None
    volatile: Volatile
    endpoint: str
    lifetime: Lifetime


class Turn(Struct, frozen=True):
    """One of a framework's messages, or one tool result."""

    role: Literal["system", "user", "assistant", "tool"]
    text: str
    calls: Sequence[ToolCall] = ()
    call_id: str = ""
    signature: str | None = None  # that of Claude's thinking, if it has any
    has_more: bool = False  # it has something besides text, which cannot be archived


class Shown(Struct, frozen=True):
    """How the turn at this index is sent."""

    at: int
    text: str | None  # None if it is unchanged
    is_marked: bool


class Plan(Struct, frozen=True):
    """What to make of the turns. Those that are not `shown` have left."""

    system: list[str]
    is_system_marked: bool
    shown: list[Shown]
    note: str  # the volatile values, to send last
    tools: list[str]  # the names of those to offer, in order
    is_for_an_hour: bool  # the provider is to keep the prefix so long


class Pool:
    """The most recent `Conversation`s. One that is forgotten is folded again from its history, originals and all."""

    def __init__(self, cache: "Cache | None", **options: Unpack[Options]) -> None:
        if "keep_alive" in options:  # it would send the outline that `plan` makes, which is not the agent's request
            raise ContractError("A framework's adapter takes no keep_alive. Only a Conversation of your own does.")
        self._cache = cache
        self._options = options
        self._shared = Conversation("anthropic", cache=cache, **options)  # a bad option fails here, not in a run
        self._conversations: OrderedDict[tuple[object, ...], Conversation] = OrderedDict()
        self._lock = threading.Lock()

    @property
    def is_active(self) -> bool:
        """False under the modes "off" and "shadow", where an adapter must leave requests and tools as they are."""
        return self._shared.is_active

    @property
    def endpoint(self) -> str:
        """The option of that name."""
        return self._options.get("endpoint", "")

    def conversation(self, format: FormatName, model: str, first_call: str | None) -> Conversation:
        """Conversations are told apart by their first tool call. Two that were confused would only be slower."""
        key = (owner(), format, model, first_call)
        with self._lock:
            if (found := self._conversations.pop(key, None)) is None:
                pricing = self._options.get("pricing") or pricing_of(model, "openai-chat")
                options: Options = {**self._options, "pricing": pricing}
                found = Conversation(format, cache=self._cache, **options)
            self._conversations[key] = found
            if len(self._conversations) > MOST_CONVERSATIONS:
                self._conversations.popitem(last=False)
        return found

    def recover(self, id: str) -> str:
        # No docstring: the frameworks would show it to the model.
        reference = reference_in(id)
        who = owner()
        with self._lock:
            mine = [found for key, found in reversed(self._conversations.items()) if key[0] == who]
        held = next((text for found in mine if (text := found.held(reference)) is not None), None)
        return held or self._shared.original(reference) or NOT_FOUND

    def plan(
        self, model: str, system: Sequence[str], tools: Sequence[str], turns: Sequence[Turn], thinking: Any
    ) -> Plan:
        """The turns are spelled as an Anthropic request, the format that has every rule, and read back."""
        first_call = next((call.id for turn in turns for call in turn.calls), None)
        request = {
            "model": model,
            "thinking": thinking,
            "tools": [{"name": name} for name in tools if name != RECOVERY_TOOL],
            "system": [{"type": "text", "text": text} for text in system],
            "messages": [_message(at, turn) for at, turn in enumerate(turns)],
        }
        prepared = self.conversation("anthropic", model, first_call).prepare(request)
        texts = [part["text"] for part in prepared["system"]]
        note = ""
        if len(texts) > len(system):
            texts[-2:] = ["\n\n".join(texts[-2:])]
        shown = []
        for message in prepared["messages"]:
            turn = turns[message[_AT]]
            parts = parts_of(message)
            if message is prepared["messages"][-1] and len(parts) > 1 and is_note(parts[-1].get("text", "")):
                note = parts.pop()["text"]
            text = text_of(parts[0]) if turn.role == "tool" else turn.text
            is_marked = any("cache_control" in part for part in parts)
            shown.append(Shown(message[_AT], None if text == turn.text else text, is_marked))
        is_system_marked = any("cache_control" in part for part in prepared["system"])
        names = [tool["name"] for tool in prepared["tools"]]
        return Plan(texts, is_system_marked, shown, note, names, lasts_an_hour(prepared))


def in_order(tools: Sequence[T], names: Sequence[str], name_of: Callable[[T], str]) -> list[T]:
    """Those of a framework's tools that are among `names`, in that order."""
    return sorted((tool for tool in tools if name_of(tool) in names), key=lambda tool: names.index(name_of(tool)))


def _message(at: int, turn: Turn) -> Json:
    parts: list[Json] = [{"type": "text", "text": turn.text}, *([{"type": "image"}] if turn.has_more else [])]
    if turn.role == "tool":
        return {
            _AT: at,
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": turn.call_id, "content": parts}],
        }
    parts[:0] = [] if turn.signature is None else [{"type": "thinking", "signature": turn.signature}]
    parts += [{"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments} for call in turn.calls]
    return {_AT: at, "role": turn.role, "content": parts}
