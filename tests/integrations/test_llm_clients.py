"""Gemini's, Bedrock's and LangChain's real clients, against strict stand-ins."""

import asyncio
import io
import json

import anthropic
import boto3
import botocore.exceptions
import httpx2
import pytest
from botocore.config import Config
from google import genai
from google.genai import errors
from sdk_clients import TLS

import useby
from useby.integrations.llm import wrap
from useby.testing.bedrock_server import EVENT_STREAM, BedrockServer, frame
from useby.testing.gemini_server import GeminiServer
from useby.testing.model_server import ModelServer, Raw, ToolCall

CLAUDE = "us.anthropic.claude-haiku-4-5-20251001-v1:0"
NOVA = "amazon.nova-lite-v1:0"
LLAMA = "meta.llama3-3-70b-instruct-v1:0"
FLASH = "gemini-2.5-flash"


@pytest.fixture(autouse=True)
def no_search_for_credentials(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture
def cache(clock):
    with useby.Cache("memory://", clock=clock, ledger="memory://") as cache:
        yield cache


@pytest.fixture
def google():
    with GeminiServer() as server:
        yield server


@pytest.fixture
def aws():
    with BedrockServer() as server:
        yield server


def gemini(server, cache, key="first-key", **options):
    tls = {"verify": TLS, "ssl": TLS}
    http_options = {"base_url": server.url, "client_args": tls, "async_client_args": tls}
    return wrap(genai.Client(api_key=key, http_options=http_options), cache, volatility="hours-fresh", **options)


SESSION = boto3.Session(aws_access_key_id="none", aws_secret_access_key="none", region_name="us-east-1")


def plain_bedrock(server, key="first-key", service="bedrock-runtime"):
    credentials = {"aws_access_key_id": key, "aws_secret_access_key": "secret"}
    return SESSION.client(service, endpoint_url=server.url, config=Config(retries={"max_attempts": 0}), **credentials)


def bedrock(server, cache, key="first-key", **options):
    return wrap(plain_bedrock(server, key), cache, volatility="hours-fresh", **options)


def turn(text="Hello"):
    return [{"role": "user", "content": [{"text": text}]}]


def converse(client, **request):
    reply = client.converse(**{"modelId": CLAUDE, "messages": turn()} | request)
    return reply["output"]["message"]["content"][0]["text"]


def converse_stream(client):
    events = client.converse_stream(modelId=CLAUDE, messages=turn())["stream"]
    return "".join(event["contentBlockDelta"]["delta"]["text"] for event in events if "contentBlockDelta" in event)


def invoke(client, model, body):
    return json.load(client.invoke_model(modelId=model, body=io.BytesIO(json.dumps(body).encode()))["body"])


def invoke_stream(client, model, body):
    events = client.invoke_model_with_response_stream(modelId=model, body=json.dumps(body))["body"]
    return [json.loads(event["chunk"]["bytes"]) for event in events]


FOR_CLAUDE = {
    "anthropic_version": "bedrock-2023-05-31",
    "max_tokens": 9,
    "messages": [{"role": "user", "content": "Hi"}],
}


async def gemini_async_stream(client):
    return [chunk.text async for chunk in await client.aio.models.generate_content_stream(model=FLASH, contents="Hi")]


WAYS = {
    "generate": (gemini, lambda client: client.models.generate_content(model=FLASH, contents="Hi").text),
    "stream": (gemini, lambda c: [each.text for each in c.models.generate_content_stream(model=FLASH, contents="Hi")]),
    "async": (gemini, lambda c: asyncio.run(c.aio.models.generate_content(model=FLASH, contents="Hi")).text),
    "async stream": (gemini, lambda client: asyncio.run(gemini_async_stream(client))),
    "converse": (bedrock, converse),
    "converse stream": (bedrock, converse_stream),
    "claude": (bedrock, lambda client: invoke(client, CLAUDE, FOR_CLAUDE)["content"]),
    "claude stream": (bedrock, lambda client: invoke_stream(client, CLAUDE, FOR_CLAUDE)),
    "nova": (bedrock, lambda client: invoke(client, NOVA, {"messages": turn()})),
    "nova stream": (bedrock, lambda client: invoke_stream(client, NOVA, {"messages": turn()})),
    "llama": (bedrock, lambda client: invoke(client, LLAMA, {"prompt": "Hi"})),
    "llama stream": (bedrock, lambda client: invoke_stream(client, LLAMA, {"prompt": "Hi"})),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_whole_reply_is_cached_priced_kept_to_its_credential_and_replayed(google, aws, cache, way):
    connect, ask = WAYS[way]
    server = google if connect is gemini else aws
    client, stranger = connect(server, cache), connect(server, cache, "other-key")
    server.say(" ")
    ask(client)
    with cache.run("r"):
        first = ask(client)
    assert (ask(client), len(server.requests)) == (first, 2)
    assert cache.stats()["total"]["usd_saved"] > 0
    with cache.replay("r"):
        assert (ask(stranger), len(server.requests)) == (first, 2)
        with pytest.raises(useby.ReplayMiss):
            ask(stranger)
    assert ask(stranger) != first


def test_embeddings_and_token_counts_are_reads(google, aws, cache):
    models, runtime = (client := gemini(google, cache)).models, bedrock(aws, cache)
    for _ in range(2):
        assert len(models.embed_content(model="gemini-embedding-001", contents=["a", "b"]).embeddings) == 2
        assert client.models.count_tokens(model=FLASH, contents="Hi").total_tokens
        assert invoke(runtime, "amazon.titan-embed-text-v2:0", {"inputText": "a"})["embedding"]
        assert runtime.count_tokens(modelId=CLAUDE, input={"converse": {"messages": turn()}})["inputTokens"]
    assert (len(google.requests), len(aws.requests)) == (2, 2)


def test_a_refusal_is_the_sdks_own_error_in_a_replay_too(google, aws, cache):
    client, runtime = gemini(google, cache), bedrock(aws, cache)
    for block in (cache.run("r"), cache.replay("r")):
        with block:
            with pytest.raises(errors.ClientError, match="role user or model"):
                client.models.generate_content(model=FLASH, contents={"role": "tool", "parts": [{"text": "Hi"}]})
            with pytest.raises(runtime.exceptions.ValidationException, match="alternate"):
                converse(runtime, messages=turn() * 2)
    assert (len(google.requests), len(aws.requests)) == (1, 1)


def test_hosted_tools_are_always_sent(google, aws, cache):
    client, runtime = gemini(google, cache), bedrock(aws, cache)
    for _ in range(2):
        client.models.generate_content(model=FLASH, contents="Hi", config={"tools": [{"google_search": {}}]})
        converse(runtime, toolConfig={"tools": [{"systemTool": {"name": "nova_grounding"}}]})
    assert (len(google.requests), len(aws.requests)) == (2, 2)


def test_a_bedrock_stream_that_fails_or_is_left_is_not_kept(aws, cache):
    client = bedrock(aws, cache)
    start = frame("messageStart", {"role": "assistant"})
    failure = frame("throttlingException", {"message": "Slow down"}, is_exception=True)
    aws.say(Raw([start, failure], headers=EVENT_STREAM), Raw([start, start[:20]], headers=EVENT_STREAM))
    with pytest.raises(botocore.exceptions.EventStreamError, match="Slow down"):
        converse_stream(client)
    assert converse_stream(client) == ""
    left = client.converse_stream(modelId=CLAUDE, messages=turn())["stream"]
    next(iter(left))
    left.close()
    assert [converse_stream(client) for _ in range(2)] == ["Reply 4"] * 2


def test_an_invoked_reply_that_breaks_off_or_was_blocked_is_not_kept(aws, cache):
    def breaking():
        yield b'{"generation"'
        raise ConnectionError

    client = bedrock(aws, cache)
    blocked = {"generation": "Sorry", "stop_reason": "stop", "amazon-bedrock-guardrailAction": "INTERVENED"}
    aws.say(Raw(breaking(), headers={"content-type": "application/json"}), Raw(blocked))
    with pytest.raises(botocore.exceptions.ResponseStreamingError):
        invoke(client, LLAMA, {"prompt": "Hi"})
    assert [invoke(client, LLAMA, {"prompt": "Hi"})["generation"] for _ in range(3)] == ["Sorry", "Reply 3", "Reply 3"]


def test_a_second_reader_follows_a_stream_that_is_under_way(google, aws, cache):
    client, runtime = gemini(google, cache), bedrock(aws, cache)
    streams = [
        lambda: (each.text for each in client.models.generate_content_stream(model=FLASH, contents="Hi")),
        lambda: iter(runtime.converse_stream(modelId=CLAUDE, messages=turn())["stream"]),
    ]
    for open_stream in streams:
        first = open_stream()
        opening = next(first)
        assert list(open_stream()) == [opening, *first]
    assert (len(google.requests), len(aws.requests)) == (1, 1)


def test_the_anthropic_sdks_bedrock_stream_is_cached(aws, cache):
    settings = {"aws_access_key": "k", "aws_secret_key": "s", "aws_region": "us-east-1", "base_url": aws.url}
    client = anthropic.AnthropicBedrock(http_client=httpx2.Client(verify=TLS), **settings)
    wrap(client, cache, volatility="hours-fresh")
    for _ in range(2):
        with client.messages.stream(model=CLAUDE, max_tokens=9, messages=FOR_CLAUDE["messages"]) as stream:
            assert stream.get_final_text() == "Reply 1"


def test_the_clock_is_rounded_for_both(google, aws, cache):
    client, runtime = gemini(google, cache, round_clock="1h"), bedrock(aws, cache, round_clock="1h")
    for prompt in ("Now: 09:15", "Now: 09:47"):
        client.models.generate_content(model=FLASH, contents="Hi", config={"system_instruction": prompt})
        converse(runtime, system=[{"text": prompt}])
    assert [each["systemInstruction"]["parts"] for each in google.requests] == [[{"text": "Now: 09:00"}]]
    assert [each["system"] for each in aws.requests] == [[{"text": "Now: 09:00"}]]


@pytest.mark.parametrize(("thinks", "sent"), [(False, 2), (True, 4)])
def test_geminis_own_tool_loop_hits_on_unchanged_data_unless_it_thinks(google, cache, clock, thinks, sent):
    @cache.tool(volatility="real-time")
    def read_stock() -> int:
        return 5

    def stock() -> str:
        return read_stock.labelled()

    google.thinks = thinks
    google.answer = lambda request: "Five." if len(request["contents"]) > 1 else ToolCall("stock")
    client = gemini(google, cache)
    for _ in range(3):
        assert client.chats.create(model=FLASH, config={"tools": [stock]}).send_message("Stock?").text == "Five."
        clock.advance(60)
    assert len(google.requests) == sent


def test_wrap_refuses_what_it_cannot_see_into(aws, cache):
    from langchain_core.language_models import FakeListChatModel

    for client, message in [(plain_bedrock(aws, service="sts"), "sts"), (FakeListChatModel(responses=[]), "no client")]:
        with pytest.raises(useby.ContractError, match=message):
            wrap(client, cache, volatility="hours-fresh")


# LangChain


def chat_model(kind, server):
    if kind == "openai":
        from langchain_openai import ChatOpenAI

        return ChatOpenAI(model="gpt-4o", base_url=server.openai_url, api_key="k")
    if kind == "anthropic":
        from langchain_anthropic import ChatAnthropic

        return ChatAnthropic(model="claude-haiku-4-5", base_url=server.url, api_key="k")
    if kind == "gemini":
        from langchain_google_genai import ChatGoogleGenerativeAI

        return ChatGoogleGenerativeAI(model=FLASH, base_url=server.url, api_key="k", vertexai=False)
    from langchain_aws import ChatBedrock, ChatBedrockConverse

    clients = {"client": plain_bedrock(server), "bedrock_client": plain_bedrock(server, service="bedrock")}
    return (ChatBedrockConverse if kind == "converse" else ChatBedrock)(
        model=CLAUDE, region_name="us-east-1", **clients
    )


SERVERS = {
    "openai": ModelServer,
    "anthropic": ModelServer,
    "gemini": GeminiServer,
    "converse": BedrockServer,
    "invoke": BedrockServer,
}


@pytest.mark.parametrize("kind", SERVERS)
async def test_a_langchain_model_is_cached_in_every_way_that_it_is_called(cache, kind):
    with SERVERS[kind]() as server:
        model = wrap(chat_model(kind, server).with_retry(), cache, volatility="hours-fresh").bound
        messages = [model.invoke("Hi"), await model.ainvoke("Hi"), model.invoke("Hi")]
        assert [message.text for message in messages] == ["Reply 1"] * 3
        assert len({message.id for message in messages}) == 3
        assert "".join(chunk.text for chunk in model.stream("Hi")) == "Reply 2"
        assert "".join([chunk.text async for chunk in model.astream("Hi")]) == "Reply 2"


@pytest.mark.parametrize("is_declared", [True, False])
@pytest.mark.parametrize("kind", SERVERS)
def test_an_agents_labels_cost_no_model_call_and_an_undeclared_tool_is_noticed(cache, clock, kind, is_declared):
    from langchain.agents import create_agent

    @cache.tool(volatility="real-time")
    def read_stock() -> int:
        return 5

    def stock() -> str:
        """How many are left."""
        return read_stock.labelled() if is_declared else "Five, I suppose"

    def answer(request):
        return "Five." if len(request.get("messages") or request["contents"]) > 1 else ToolCall("stock")

    with SERVERS[kind](answer) as server:
        agent = create_agent(wrap(chat_model(kind, server), cache, volatility="hours-fresh"), [stock])

        @cache.answer(volatility="hours-fresh", model="m", prompt="p", versions={"agent": 1})
        def ask(number: int) -> str:
            return str(agent.invoke({"messages": ["Stock?"]})["messages"][-1].text)

        for number in range(3):
            result = ask.result(number)
            assert (result.data, "not stored" in result.reason) == ("Five.", not is_declared), result.reason
            clock.advance(60)
        assert len(server.requests) == 2


def test_wrap_names_its_arguments_order_if_they_are_swapped(cache):
    with pytest.raises(useby.ContractError, match="the client and then a useby"):
        wrap(cache, object(), volatility="hours-fresh")
