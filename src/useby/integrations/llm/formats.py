"""What each provider's API means: which requests stand alone, and which replies are whole."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

Json = dict[str, Any]

# What reading a request or reply of an unexpected shape raises.
MALFORMED = (LookupError, TypeError, AttributeError, ValueError, OverflowError, RecursionError)


class Reply(dict[str, Any]):
    """A reply's JSON, which also reads as the SDK's objects do: `reply.choices[0].message.content`."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return "".join(RESPONSES.texts(self)) if name == "output_text" else self.get(name)


def parse_reply(text: str | bytes) -> Any:
    return json.loads(text, object_hook=Reply)


class Usage(Struct, frozen=True):
    input: int = 0  # all of them, whether or not the provider had them cached
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0  # those of `cache_write` that are kept for an hour, at a higher price


class Format(ABC):
    name: str
    path: str
    turns = "messages"

    @abstractmethod
    def uses_server(self, request: Json) -> bool:
        """Whether the reply depends on, or changes, something that the provider holds or fetches."""

    @abstractmethod
    def flaw(self, reply: Json) -> str | None:
        """Why the reply is not a whole answer."""

    @abstractmethod
    def usage(self, reply: Json) -> Usage: ...

    def is_from_fallback(self, reply: Json) -> bool:
        """Whether another model stood in for the one that was asked for."""
        return False

    def assemble(self, events: list[Any]) -> Reply | None:
        """A stream's events as the reply that they add up to. None if the stream did not reach its end."""
        return None

    def texts(self, reply: Json) -> Iterator[str]:
        """The answers that a requested JSON format applies to."""
        return iter(())

    def tool_arguments(self, reply: Json) -> Iterator[str]:
        return iter(())

    def schema(self, request: Json) -> Json | None:
        """The JSON schema that answers must fit. It is empty if any JSON will do."""
        return None


def _merge(whole: Json, delta: Json) -> None:
    """Text is appended, items with an index are merged into the item with that index, and the rest is replaced."""
    for name, part in delta.items():
        held = whole.get(name)
        if isinstance(part, dict):
            _merge(whole.setdefault(name, Reply()), part)
        elif isinstance(part, list):
            items = whole.setdefault(name, [])
            for item in part:
                index = item.get("index") if isinstance(item, dict) else None
                if index is not None and (same := next((i for i in items if i.get("index") == index), None)):
                    _merge(same, item)
                else:
                    items.append(_without_nulls(item))
        elif isinstance(part, str) and isinstance(held, str) and name in _GROWING:
            # Popped, so that the string has one reference and grows in place.
            del whole[name]
            held += part
            whole[name] = held
        elif part is not None and (part != "" or held is None):
            whole[name] = part


def _without_nulls(item: Any) -> Any:
    if not isinstance(item, dict):
        return item
    _merge(copy := Reply(), item)
    return copy


_GROWING = frozenset({"content", "refusal", "arguments", "reasoning", "reasoning_content", "text", "thinking"})
_GROWING |= {"partial_json", "signature"}


def _openai_schema(wanted: Json | None) -> Json | None:
    if not wanted or wanted.get("type") not in ("json_object", "json_schema"):
        return None
    return wanted.get("json_schema", wanted).get("schema") or {}


def _openai_usage(reply: Json, read: str, written: str) -> Usage:
    usage = reply.get("usage") or {}
    details = usage.get(f"{read}_details") or {}
    counts = (usage.get(read), usage.get(written), details.get("cached_tokens"), details.get("cache_write_tokens"))
    return Usage(*(int(count or 0) for count in counts))


class Chat(Format):
    name, path = "openai-chat", "/chat/completions"

    def uses_server(self, request: Json) -> bool:
        model = request.get("model", "")
        return (
            any(request.get(field) for field in ("store", "audio", "data_sources", "plugins", "search_parameters"))
            or request.get("web_search_options") is not None
            or any(mark in model for mark in ("-search", "-research", ":online", "sonar"))
            or any(tool.get("type", "function") not in ("function", "custom") for tool in request.get("tools") or ())
        )

    def flaw(self, reply: Json) -> str | None:
        for choice in reply["choices"]:
            message = choice["message"]
            if choice.get("finish_reason") not in ("stop", "tool_calls", "function_call", "eos", "eos_token"):
                return f"it ended with {choice.get('finish_reason')!r}"
            if message.get("refusal"):
                return "it is a refusal"
            if not any(message.get(part) for part in ("content", "tool_calls", "function_call")):
                return "it is empty"
        return None if reply["choices"] else "it is empty"

    def usage(self, reply: Json) -> Usage:
        return _openai_usage(reply, "prompt_tokens", "completion_tokens")

    def assemble(self, events: list[Any]) -> Reply | None:
        if "[DONE]" not in events:
            return None
        whole = Reply(choices=[])
        for event in events[: events.index("[DONE]")]:
            for choice in event.get("choices") or ():
                choice.setdefault("index", 0)
                choice["message"] = choice.pop("delta", None) or {}
            _merge(whole, event)
        return whole

    def texts(self, reply: Json) -> Iterator[str]:
        for choice in reply["choices"]:
            if not choice["message"].get("tool_calls") and not choice["message"].get("function_call"):
                yield choice["message"]["content"]

    def tool_arguments(self, reply: Json) -> Iterator[str]:
        for choice in reply["choices"]:
            for call in choice["message"].get("tool_calls") or ():
                if call.get("function"):
                    yield call["function"].get("arguments", "")

    def schema(self, request: Json) -> Json | None:
        return _openai_schema(request.get("response_format"))


class Responses(Format):
    name, path, turns = "openai-responses", "/responses", "input"
    _LOCAL_TOOLS = ("function", "custom", "namespace", "local_shell", "apply_patch", "computer", "computer_use_preview")

    def uses_server(self, request: Json) -> bool:
        items = request["input"] if isinstance(request.get("input"), list) else ()
        return (
            any(
                request.get(field)
                for field in ("previous_response_id", "conversation", "background", "prompt", "store")
            )
            or not all(self._is_local(tool) for holder in (request, *items) for tool in holder.get("tools") or ())
            or bool((request.get("prompt_cache_options") or {}).get("prewarm"))
            or any(item.get("type") in ("item_reference", None) and "role" not in item for item in items)
        )

    def _is_local(self, tool: Json) -> bool:
        if tool.get("type") == "shell":
            return (tool.get("environment") or {}).get("type") == "local"
        return tool.get("type", "mcp") in self._LOCAL_TOOLS or tool.get("execution") == "client"

    def flaw(self, reply: Json) -> str | None:
        if reply.get("status") != "completed":
            return f"its status is {reply.get('status')!r}"
        if any(part["type"] == "refusal" for item in reply["output"] for part in item.get("content") or ()):
            return "it is a refusal"
        return None if any(item["type"] != "reasoning" for item in reply["output"]) else "it is empty"

    def usage(self, reply: Json) -> Usage:
        return _openai_usage(reply, "input_tokens", "output_tokens")

    def assemble(self, events: list[Any]) -> Reply | None:
        ends = ("response.completed", "response.incomplete", "response.failed")
        return next((event["response"] for event in events if event != "[DONE]" and event.get("type") in ends), None)

    def texts(self, reply: Json) -> Iterator[str]:
        if not any(item["type"].endswith("_call") for item in reply["output"]):
            for item in reply["output"]:
                if item["type"] == "message" and item.get("phase") != "commentary":
                    yield "".join(part["text"] for part in item["content"] if part["type"] == "output_text")

    def tool_arguments(self, reply: Json) -> Iterator[str]:
        return (item["arguments"] for item in reply["output"] if item["type"] == "function_call")

    def schema(self, request: Json) -> Json | None:
        return _openai_schema((request.get("text") or {}).get("format"))


class Messages(Format):
    name, path = "anthropic", "/v1/messages"
    _LOCAL_TOOLS = ("custom", "bash_", "text_editor_", "computer_", "memory_")

    def uses_server(self, request: Json) -> bool:
        return any(request.get(field) for field in ("container", "mcp_servers", "thread", "resumption")) or any(
            not (tool.get("type") or "custom").startswith(self._LOCAL_TOOLS) for tool in self._tools(request)
        )

    def _tools(self, request: Json) -> Iterator[Json]:
        yield from request.get("tools") or ()
        for turn in request.get("messages") or ():
            for block in turn["content"] if isinstance(turn.get("content"), list) else ():
                if block.get("type") == "tool_addition" and (added := block["tool"].get("definition")):
                    yield added

    def is_from_fallback(self, reply: Json) -> bool:
        steps = [*(reply.get("content") or ()), *((reply.get("usage") or {}).get("iterations") or ())]
        return any(step.get("type") in ("fallback", "fallback_message") for step in steps)

    def flaw(self, reply: Json) -> str | None:
        if reply.get("stop_reason") not in ("end_turn", "stop_sequence", "tool_use"):
            return f"it ended with {reply.get('stop_reason')!r}"
        return None if reply["content"] else "it is empty"

    def usage(self, reply: Json) -> Usage:
        usage = reply.get("usage") or {}
        names = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        # A compaction is billed, but left out of the totals.
        parts = [usage, *(each for each in usage.get("iterations") or () if each.get("type") == "compaction")]
        fresh, output, read, written = (sum(int(part.get(name) or 0) for part in parts) for name in names)
        for_an_hour = int((usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0)
        return Usage(fresh + read + written, output, read, written, for_an_hour)

    def assemble(self, events: list[Any]) -> Reply | None:
        whole, blocks = Reply(), {}
        for event in events:
            match event.get("type"):
                case "message_start":
                    whole = event["message"]
                case "content_block_start":
                    blocks[event["index"]] = event["content_block"]
                case "content_block_delta":
                    delta = {name: part for name, part in event["delta"].items() if name != "type"}
                    if "citation" in delta:
                        delta["citations"] = [delta.pop("citation")]
                    blocks[event["index"]] = block = _without_nulls(blocks[event["index"]])
                    _merge(block, delta)
                case "message_delta":
                    _merge(whole, event["delta"] | {"usage": event.get("usage")})
                case "message_stop":
                    for block in blocks.values():
                        if arguments := block.pop("partial_json", None):
                            block["input"] = parse_reply(arguments)
                    return Reply(whole, content=list(blocks.values()))
        return None

    def texts(self, reply: Json) -> Iterator[str]:
        if reply["stop_reason"] != "tool_use":
            yield "".join(block["text"] for block in reply["content"] if block["type"] == "text")

    def schema(self, request: Json) -> Json | None:
        return _openai_schema((request.get("output_config") or {}).get("format") or request.get("output_format"))


class Embeddings(Format):
    name, path, turns = "openai-embeddings", "/embeddings", ""

    def uses_server(self, request: Json) -> bool:
        # With late chunking, each vector depends on the other inputs.
        return not request.get("input") or not isinstance(request["input"], str | list) or "late_chunking" in request

    def flaw(self, reply: Json) -> str | None:
        return None if all(item["embedding"] for item in reply["data"]) else "it is empty"

    def usage(self, reply: Json) -> Usage:
        return _openai_usage(reply, "prompt_tokens", "completion_tokens")


class Measure(Format):
    """Counts or classifies its input. It changes nothing, so an answer that used it may be stored."""

    turns = ""

    def __init__(self, name: str, path: str, field: str, like: Format) -> None:
        self.name, self.path, self._field, self._like = name, path, field, like

    def uses_server(self, request: Json) -> bool:
        return self._like.uses_server(request)

    def flaw(self, reply: Json) -> str | None:
        return None if reply.get(self._field) else "it is empty"

    def usage(self, reply: Json) -> Usage:
        return Usage()


RESPONSES, MESSAGES, EMBEDDINGS = Responses(), Messages(), Embeddings()
FORMATS: tuple[Format, ...] = (Chat(), RESPONSES, MESSAGES, EMBEDDINGS)
MEASURES = (
    Measure("openai-moderations", "/moderations", "results", EMBEDDINGS),
    Measure("openai-token-count", "/responses/input_tokens", "input_tokens", RESPONSES),
    Measure("anthropic-token-count", "/v1/messages/count_tokens", "input_tokens", MESSAGES),
    Measure("anthropic-token-count", "/count-tokens:rawPredict", "input_tokens", MESSAGES),
)
