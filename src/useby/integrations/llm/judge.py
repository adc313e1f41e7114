"""Reads a provider's reply, and says whether it may be kept and what it cost."""

import json
import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

from msgspec.structs import astuple

from useby.integrations.llm.formats import MALFORMED, Format, Json, Reply, Usage, parse_reply

FROM_FALLBACK = "a fallback model gave the reply"
_LINE_END = re.compile(r"\r\n?")


def events_in(text: str) -> list[Any]:
    """The data of each whole server-sent event."""
    events: list[Any] = []
    for event in _LINE_END.sub("\n", text).split("\n\n")[:-1]:
        data = "\n".join(line[5:].removeprefix(" ") for line in event.split("\n") if line.startswith("data:"))
        if data:
            events.append("[DONE]" if data.startswith("[DONE]") else parse_reply(data))
    return events


def judge(form: Format, request: Json, body: str | bytes, is_stream: bool) -> tuple[Reply | None, str | None]:
    """The whole reply, if there is one, and why it must not be kept."""
    reply = None
    try:
        if not isinstance(body, str):
            return None, "the reply is not text"
        events = events_in(body) if is_stream else [parse_reply(body)]
        if any(isinstance(event, dict) and (event.get("error") or event.get("type") == "error") for event in events):
            return None, "the reply reports an error"
        if (reply := form.assemble(events) if is_stream else events[0]) is None:
            return None, "the stream did not reach its end"
        if form.is_from_fallback(reply):
            return reply, FROM_FALLBACK
        flaw = form.flaw(reply) or _misfit(form, request, reply)
    except MALFORMED:
        return reply if isinstance(reply, Reply) else None, "the reply could not be read"
    return reply, flaw and f"the reply is not whole: {flaw}"


def _misfit(form: Format, request: Json, reply: Json) -> str | None:
    try:
        for arguments in form.tool_arguments(reply):
            json.loads(arguments or "{}")
        if (schema := form.schema(request)) is None:
            return None
        answers = [json.loads(text) for text in form.texts(reply)]
    except ValueError:
        return "its JSON is broken"
    return None if all(_fits(answer, schema) for answer in answers) else "it does not fit the requested format"


def _fits(answer: object, schema: Json) -> bool:
    if not schema:
        return isinstance(answer, dict)
    from jsonschema import Draft202012Validator, validators  # type: ignore[import-untyped, unused-ignore]
    from referencing import Registry

    # With a registry of its own, the validator fetches no remote $ref.
    with suppress(Exception):
        validator = validators.validator_for(schema, Draft202012Validator)(schema, registry=Registry())
        return bool(validator.is_valid(answer))
    return False


def usage_of(form: Format, reply: Reply | None) -> Usage:
    with suppress(*MALFORMED):
        usage = form.usage(reply or {})
        if all(0 <= count < 2**53 for count in astuple(usage)):  # some servers write -1 for a count that they lack
            return usage
    return Usage()


@lru_cache(maxsize=1024)
def _provider_of(endpoint: str, model: str) -> dict[str, Any] | None:
    """How genai-prices finds this model: by the server's address, else by its name. None if it has no price."""
    import genai_prices

    ways: list[dict[str, Any]] = [{"provider_api_url": endpoint}, {}]
    for way in ways:
        with suppress(LookupError, ValueError):
            genai_prices.calc_price(genai_prices.Usage(input_tokens=1), model, **way)
            return way
    return None


def price(endpoint: str, models: list[str], usage: Usage) -> float | None:
    """In dollars, for the first of `models` that has a price. The first call loads the price list."""
    import genai_prices

    counts = genai_prices.Usage(
        input_tokens=usage.input,
        output_tokens=usage.output,
        cache_read_tokens=usage.cache_read,
        cache_write_tokens=usage.cache_write,
        cache_write_1h_tokens=usage.cache_write_1h or None,
    )
    for model in models:
        if (way := _provider_of(endpoint, model)) is not None:
            with suppress(LookupError, ValueError):
                return float(genai_prices.calc_price(counts, model, **way).total_price)
    return None
