"""The three request formats, and what the rest of the package needs to know of each."""

import json
from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct

from useby.context.plain import Json
from useby.core.errors import ContractError, did_you_mean

FormatName = Literal["openai-chat", "openai-responses", "anthropic"]
Side = Literal["system", "user", "assistant", "tool"]
# Where a piece of text lives: `holder[key]`.
Slot = tuple[Json, str]

TEXT_PARTS = ("text", "input_text", "output_text")
THINKING = ("thinking", "redacted_thinking")


class ToolCall(Struct, frozen=True):
    id: str
    name: str
    arguments: Any
    is_from_code: bool = False  # a program that the model wrote reads its result, and the model does not


def parts_of(message: Json, key: str = "content") -> list[Json]:
    content = message.get(key)
    return [part for part in content if isinstance(part, dict)] if isinstance(content, list) else []


def text_slots(holder: Json, key: str = "content") -> list[Slot]:
    if isinstance(holder.get(key), str):
        return [(holder, key)]
    parts = parts_of(holder, key)
    return [(part, "text") for part in parts if part.get("type") in TEXT_PARTS and isinstance(part.get("text"), str)]


def text_of(holder: Json, key: str = "content") -> str:
    return "\n".join(owner[name] for owner, name in text_slots(holder, key))


def _call(id: object, name: object, arguments: Any, caller: object) -> ToolCall:
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments)
        except (ValueError, RecursionError):  # models write broken JSON, and custom tools take free text
            arguments = {"input": arguments}
    return ToolCall(str(id), str(name), arguments, isinstance(caller, dict) and caller.get("type") != "direct")


class Format:
    """OpenAI's chat completions, which the others vary."""

    name: FormatName = "openai-chat"
    history_key = "messages"
    system_key: str | None = None
    result_key = "content"
    text_part = "text"
    mark_key = "prompt_cache_breakpoint"

    def history(self, request: Mapping[str, Any]) -> list[Any]:
        messages = request.get(self.history_key)
        if not isinstance(messages, list | tuple):
            found = "has none" if messages is None else f"has a {type(messages).__name__} there"
            raise ContractError(f"An {self.name} request has a list under {self.history_key!r}, but this one {found}.")
        return messages if isinstance(messages, list) else list(messages)

    def side(self, message: Json) -> Side:
        role = message.get("role")
        if role in ("system", "developer"):
            return "system"
        return "user" if role == "user" else "tool" if role in ("tool", "function") else "assistant"

    def calls(self, message: Json) -> list[ToolCall]:
        return [self.call(call) for call in parts_of(message, "tool_calls")]

    def call(self, call: Json) -> ToolCall:
        body = call.get("function") or call.get("custom") or call
        arguments = body.get("arguments", body.get("input"))
        name = body.get("name", call.get("type"))
        return _call(call.get("call_id", call.get("id")), name, arguments, call.get("caller"))

    def results(self, message: Json) -> list[tuple[str, Json]]:
        """Each result's call id, and the dict that holds it under `result_key`."""
        return [(str(message.get("tool_call_id")), message)] if message.get("role") == "tool" else []

    def tool(self, name: str, description: str, schema: Json, is_strict: bool) -> Json:
        function: Json = {"name": name, "description": description, "parameters": schema}
        if is_strict:
            function |= {"parameters": schema | {"additionalProperties": False}, "strict": True}
        return {"type": "function", "function": function}

    def answer(self, call_id: str, text: str) -> Json:
        return {"role": "tool", "tool_call_id": call_id, "content": text}


class Responses(Format):
    name = "openai-responses"
    history_key = "input"
    system_key = "instructions"
    result_key = "output"
    text_part = "input_text"

    def history(self, request: Mapping[str, Any]) -> list[Any]:
        items = request.get("input")
        if isinstance(items, str):
            return [{"role": "user", "content": items}]
        return [] if items is None and "messages" not in request else super().history(request)

    def side(self, message: Json) -> Side:
        return "tool" if str(message.get("type")).endswith(("_output", "_response")) else super().side(message)

    def calls(self, message: Json) -> list[ToolCall]:
        return [self.call(message)] if "call_id" in message and self.side(message) == "assistant" else []

    def results(self, message: Json) -> list[tuple[str, Json]]:
        is_result = message.get("type") in ("function_call_output", "custom_tool_call_output")
        return [(str(message.get("call_id")), message)] if is_result else []

    def tool(self, name: str, description: str, schema: Json, is_strict: bool) -> Json:
        return {"type": "function", "name": name, "description": description, "parameters": schema, "strict": False}

    def answer(self, call_id: str, text: str) -> Json:
        return {"type": "function_call_output", "call_id": call_id, "output": text}


class Anthropic(Format):
    name = "anthropic"
    system_key = "system"
    mark_key = "cache_control"

    def side(self, message: Json) -> Side:
        parts = parts_of(message)
        return "tool" if parts and all(part.get("type") == "tool_result" for part in parts) else super().side(message)

    def calls(self, message: Json) -> list[ToolCall]:
        return [self.call(part) for part in parts_of(message) if part.get("type") == "tool_use"]

    def results(self, message: Json) -> list[tuple[str, Json]]:
        return [(str(part.get("tool_use_id")), part) for part in parts_of(message) if part.get("type") == "tool_result"]

    def tool(self, name: str, description: str, schema: Json, is_strict: bool) -> Json:
        return {"name": name, "description": description, "input_schema": schema}

    def answer(self, call_id: str, text: str) -> Json:
        return {"type": "tool_result", "tool_use_id": call_id, "content": text}


FORMATS: dict[str, Format] = {format.name: format for format in (Format(), Responses(), Anthropic())}


def format_named(name: object) -> Format:
    if not isinstance(name, str) or name not in FORMATS:
        raise ContractError(f"There is no request format {name!r}. {did_you_mean(name, FORMATS)}")
    return FORMATS[name]


def checked(request: object) -> Mapping[str, Any]:
    if not isinstance(request, Mapping):
        raise ContractError(f"A request is a dict of the API call's arguments, not a {type(request).__name__}.")
    return request


def checked_message(message: object, index: int) -> Json:
    if not isinstance(message, dict):
        raise ContractError(f"Message {index} is a {type(message).__name__}, not a dict or an SDK's message.")
    return message


def tool_name(tool: Json) -> str:
    body = tool.get("function") or tool.get("custom") or tool
    return str(body.get("name") or tool.get("server_label") or tool.get("mcp_server_name") or tool.get("type"))


def has_thinking(message: Json) -> bool:
    return any(part.get("type") in THINKING for part in parts_of(message))


def drops_unbound_thinking(request: Mapping[str, Any]) -> bool:
    """Otherwise Anthropic may refuse a thinking block once anything before it has changed."""
    thinking = request.get("thinking")
    binding = thinking.get("block_binding") if isinstance(thinking, Mapping) else None
    return isinstance(binding, Mapping) and binding.get("prefix_mismatch_behavior") == "drop_block"
