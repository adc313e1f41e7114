"""The real LiteLLM, against strict stand-ins. It needs an environment of its own: run `make test-litellm`."""

import asyncio
import os
from contextlib import suppress
from importlib import import_module

import openai
import pydantic
import pytest
from gateway.gateways import Served
from sdk_clients import HELLO

import useby
from useby.integrations.llm import wrap
from useby.testing.bedrock_server import BedrockServer
from useby.testing.gemini_server import GeminiServer
from useby.testing.model_server import ModelServer, Raw, ToolCall

os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", AWS_EC2_METADATA_DISABLED="true")
litellm = import_module("litellm")  # only now, or it would fetch its prices
litellm.telemetry = False

FUNCTIONS = ("completion", "acompletion", "embedding", "aembedding")


@pytest.fixture
def cache(clock, monkeypatch):
    for name in FUNCTIONS:  # so that they are restored
        monkeypatch.setattr(litellm, name, getattr(litellm, name))
    with useby.Cache("memory://", clock=clock, ledger="memory://") as cache:
        wrap(litellm, cache, volatility="hours-fresh")
        yield cache


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


def settings(server, provider="openai", key="first-key"):
    if provider == "bedrock":
        aws = {"aws_access_key_id": key, "aws_secret_access_key": "secret", "aws_region_name": "us-east-1"}
        return {"model": "bedrock/us.anthropic.claude-haiku-4-5-20251001-v1:0", "api_base": server.url, **aws}
    model, base = {
        "openai": ("gpt-4o", server.openai_url),
        "anthropic": ("anthropic/claude-haiku-4-5", server.url),
        "gemini": ("gemini/gemini-2.5-flash", server.url),
    }[provider]
    return {"model": model, "api_base": base, "api_key": key, "max_retries": 0}


def say(stream=False, **arguments):
    reply = litellm.completion(messages=HELLO, stream=stream, **arguments)
    if not stream:
        return reply.choices[0].message.content
    assert isinstance(reply, litellm.CustomStreamWrapper)
    return "".join(each.choices[0].delta.content or "" for each in reply if each.choices)


async def asay(stream=False, complete=None, **arguments):
    reply = await (complete or litellm.acompletion)(messages=HELLO, stream=stream, **arguments)
    if not stream:
        return reply.choices[0].message.content
    return "".join([each.choices[0].delta.content or "" async for each in reply if each.choices])


SERVERS = {"openai": ModelServer, "anthropic": ModelServer, "gemini": GeminiServer, "bedrock": BedrockServer}


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("provider", SERVERS)
async def test_a_whole_reply_is_cached_priced_kept_to_its_credential_and_replayed(cache, provider, stream, is_async):
    async def ask(key="first-key"):
        arguments = settings(server, provider, key) | ({"stream_options": {"include_usage": True}} if stream else {})
        return await asay(stream, **arguments) if is_async else say(stream, **arguments)

    with SERVERS[provider]() as server:
        server.say(" ")
        await ask()
        async with cache.run("r"):
            assert await ask() == "Reply 2"
        assert await ask() == "Reply 2"
        assert cache.stats()["total"]["usd_saved"] > 0
        async with cache.replay("r"):
            assert await ask("other-key") == "Reply 2"
        assert await ask("other-key") == "Reply 3"


def test_the_environment_and_the_module_are_in_the_key(cache, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_BASE", server.openai_url)
    monkeypatch.setenv("OPENAI_API_KEY", "first-key")
    assert say(model="gpt-4o", timeout=5, metadata={"trace": 1}) == "Reply 1"
    monkeypatch.setenv("DATABASE_PASSWORD", "unrelated")
    assert say(model="gpt-4o", timeout=9, metadata={"trace": 2}) == "Reply 1"
    monkeypatch.setenv("OPENAI_API_KEY", "other-key")
    assert say(model="gpt-4o") == "Reply 2"
    monkeypatch.setattr(litellm, "api_key", "third-key")
    assert say(model="gpt-4o") == "Reply 3"


def test_a_run_holds_no_credential(cache, server, tmp_path):
    with useby.Cache("memory://", ledger=f"sqlite:///{tmp_path}/ledger.db") as recording:
        complete = wrap(litellm.completion, recording, volatility="hours-fresh")
        with recording.run("r"):
            complete("gpt-4o", HELLO, api_base=server.openai_url, api_key="sk-never-recorded")
    written = b"".join(path.read_bytes() for path in tmp_path.glob("ledger.db*"))
    assert b"hello" in written and b"never-recorded" not in written


def test_a_tool_loop_with_its_own_messages_and_a_response_model_hits(cache, server):
    class Stock(pydantic.BaseModel):
        left: int

    server.say(ToolCall("stock"), '{"left": 5}')
    tools = [{"type": "function", "function": {"name": "stock", "parameters": {"type": "object"}}}]
    for source in ("live", "cached"):
        asked = litellm.completion(messages=HELLO, tools=tools, **settings(server)).choices[0].message
        messages = [*HELLO, asked, {"role": "tool", "tool_call_id": asked.tool_calls[0].id, "content": "5"}]
        reply = litellm.completion(messages=messages, tools=tools, response_format=Stock, **settings(server))
        assert reply.choices[0].message.content == '{"left": 5}'
        assert reply._hidden_params["additional_headers"]["x-useby-source"] == source


@pytest.mark.parametrize("stream", [False, True])
async def test_a_router_hits(cache, server, stream):
    router = litellm.Router(model_list=[{"model_name": "shop", "litellm_params": settings(server)}])
    assert [await asay(stream, router.acompletion, model="shop") for _ in range(2)] == ["Reply 1"] * 2


def test_a_fallbacks_reply_is_not_kept(cache, server):
    server.answer = lambda request: (
        Raw({"error": {"message": "down"}}, 500) if request["model"] == "gpt-4o" else "Spare"
    )
    assert say(fallbacks=["gpt-4o-mini"], **settings(server)) == "Spare"
    server.answer = lambda request: "Main"
    assert say(fallbacks=["gpt-4o-mini"], **settings(server)) == "Main"


def test_an_error_is_litellms_own_in_a_replay_too(cache, server):
    server.say(Raw({"error": {"message": "Slow down"}}, 429))
    for block in (cache.run("r"), cache.replay("r")):
        with block, pytest.raises(litellm.RateLimitError, match="Slow down"):
            say(**settings(server))
    assert len(server.requests) == 1


@pytest.mark.parametrize("provider", SERVERS)
def test_a_stream_that_stops_short_is_not_kept(cache, provider):
    class StopsShortOnce(SERVERS[provider]):
        def reply_to(self, *request):
            reply = super().reply_to(*request)
            if len(self.requests) == 1:
                reply.body = reply.body[:4]
            return reply

    with StopsShortOnce() as server:
        server.say("This goes on for quite a while")
        with suppress(openai.OpenAIError):
            say(True, **settings(server, provider))
        assert say(True, **settings(server, provider)) == "Reply 2"


def test_a_second_reader_follows_a_stream_that_is_under_way(cache, server):
    first = litellm.completion(messages=HELLO, stream=True, **settings(server))
    next(first)
    assert (say(True, **settings(server)), len(server.requests)) == ("Reply 1", 1)
    first.close()


def test_only_the_embeddings_that_missed_are_sent(cache, server):
    arguments = settings(server) | {"model": "text-embedding-3-small"}
    first = litellm.embedding(input=["a"], **arguments)
    both = asyncio.run(litellm.aembedding(input=["b", "a"], **arguments))
    assert both.data[1]["embedding"] == first.data[0]["embedding"]
    assert [request["input"] for request in server.requests] == [["a"], ["b"]]


def test_the_clock_is_rounded_in_what_is_sent(cache, server):
    wrap(litellm, cache, volatility="hours-fresh", round_clock="1h")
    for time in ("09:15", "09:47"):
        litellm.completion(messages=[{"role": "system", "content": f"Now: {time}"}, *HELLO], **settings(server))
    assert [request["messages"][0]["content"] for request in server.requests] == ["Now: 09:00"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_gateways_store_does_not_answer_a_strict_read(cache, server, stream):
    with useby.Cache("memory://") as theirs:
        gateway = Served(theirs, server.url, volatility="hours-fresh")
        options = settings(server) | {"api_base": f"{gateway.url}/openai/v1", "messages": HELLO, "stream": stream}
        with cache.scope(freshness="strict"):
            for _ in range(3):
                list(litellm.completion(**options))
        gateway.stop()
    assert len(server.requests) == 3
