"""Each framework's real agent loop, and the wrapped clients, against the local stand-in."""

import itertools
import json
import logging
import re
from contextlib import nullcontext

import agents
import anthropic
import httpx2
import openai
import pydantic_ai
import pytest
from context.histories import POLICY, assert_valid, history, ids_in, log, marks, outputs, request, source, walk
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.tools import tool as langchain_tool
from langchain_openai import ChatOpenAI
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

import useby
from useby.context import RECOVERY_TOOL, KeepAlive, PrefixDoctor
from useby.integrations.conversation.langchain import ConversationMiddleware
from useby.integrations.conversation.openai_agents import with_conversation
from useby.integrations.conversation.pydantic_ai import ConversationCapability
from useby.integrations.llm import wrap
from useby.testing.model_server import ModelServer, Raw, ToolCall

TLS = httpx2.create_ssl_context()
SYSTEM = f"The current time is 2027-01-02 10:11:12.\n{POLICY}"
CLAUDE = "claude-sonnet-4-6"


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


@pytest.fixture
def cache(clock):
    with useby.Cache("memory://", clock=clock) as cache:
        yield cache


def view_file(path: str) -> str:
    """Read a file."""
    return source(path.removesuffix(".py"))


def bash(command: str) -> str:
    """Run a command."""
    return log(command)


def openai_client(server, cache=None):
    client = openai.AsyncOpenAI(base_url=server.openai_url, api_key="x", http_client=httpx2.AsyncClient(verify=TLS))
    return wrap(client, cache, volatility="hours-fresh") if cache else client


def on_langchain(server, name, cache=None, view_file=view_file, adapted=True, **options):
    if "claude" in name:
        model = ChatAnthropic(model=name, base_url=server.url, api_key="x", max_tokens=99)
    else:
        clients = {"http_client": httpx2.Client(verify=TLS), "http_async_client": httpx2.AsyncClient(verify=TLS)}
        if cache:
            client = openai_client(server, cache)
            clients |= {"root_async_client": client, "async_client": client.chat.completions}
        model = ChatOpenAI(model=name, base_url=server.openai_url, api_key="x", **clients)
    tools = [langchain_tool(view_file), langchain_tool(bash)]
    middleware = [ConversationMiddleware(cache, **options)] if adapted else []
    agent = create_agent(model, tools, system_prompt=SYSTEM, middleware=middleware)

    async def run(earlier, said):
        return (await agent.ainvoke({"messages": [*earlier, ("user", said)]}))["messages"]

    return run


def on_agents(server, name, cache=None, view_file=view_file, adapted=True, **options):
    kind = agents.OpenAIChatCompletionsModel if name == "gpt-5" else agents.OpenAIResponsesModel
    tools = [agents.function_tool(view_file), agents.function_tool(bash)]
    agent = agents.Agent("a", instructions=SYSTEM, tools=tools, model=kind(name, openai_client(server, cache)))
    if adapted:
        agent = with_conversation(agent, cache, **options)

    async def run(earlier, said):
        items = [*earlier, {"role": "user", "content": said}]
        if not earlier:
            return (await agents.Runner.run(agent, items, max_turns=30)).to_input_list()
        streamed = agents.Runner.run_streamed(agent, items)
        async for _ in streamed.stream_events():
            pass
        return streamed.to_input_list()

    return run


def on_pydantic_ai(server, name, cache=None, view_file=view_file, adapted=True, **options):
    if "claude" in name:
        client = anthropic.AsyncAnthropic(base_url=server.url, api_key="x", http_client=httpx2.AsyncClient(verify=TLS))
        model = AnthropicModel(name, provider=AnthropicProvider(anthropic_client=client))
    else:
        kind = OpenAIResponsesModel if name == "gpt-5.6" else OpenAIChatModel
        model = kind(name, provider=OpenAIProvider(openai_client=openai_client(server, cache)))
    capabilities = [ConversationCapability(cache, **options)] if adapted else []
    agent = pydantic_ai.Agent(model, instructions=SYSTEM, tools=[view_file, bash], capabilities=capabilities)

    async def run(earlier, said):
        return (await agent.run(said, message_history=earlier)).all_messages()

    return run


def words(sent):
    """The history's texts, however they are spelled, without the volatile values."""
    texts = [item.get(key) for item in walk(history(sent)) for key in ("content", "output", "text", "arguments")]
    return [text for text in texts if isinstance(text, str) and not text.startswith("{{time}} =")]


AGENTS = [(on_langchain, CLAUDE), (on_langchain, "gpt-5"), (on_langchain, "gpt-5.6"), (on_agents, "gpt-5")]
AGENTS += [(on_agents, "gpt-5.6"), (on_pydantic_ai, CLAUDE), (on_pydantic_ai, "gpt-5"), (on_pydantic_ai, "gpt-5.6")]


@pytest.mark.filterwarnings("ignore:Model .* is deprecated")
@pytest.mark.parametrize(("framework", "model"), AGENTS)
async def test_one_option_stabilises_compacts_recovers_and_evicts(server, framework, model):
    def answer(sent):
        count = len(server.requests)
        if count == 2:
            return ToolCall(RECOVERY_TOOL, {"id": ids_in(outputs(sent)[0])[0]})
        if count == 1:
            return ToolCall("bash", {"command": "make"})
        return ToolCall("view_file", {"path": f"part{count}.py"}) if count < 7 else "It is fixed."

    server.answer = answer
    run = framework(server, model)
    kept = await run([], "Please fix the bug in billing_main.py.")
    kept = await run(kept, "New task: fix the crash in shipping_main.py.")
    first, second, third, *_, last = server.requests

    assert [(tool.get("function") or tool)["name"] for tool in first["tools"]] == ["bash", RECOVERY_TOOL, "view_file"]
    assert "10:11:12" in json.dumps(history(first)[-1])
    assert json.dumps(first).count("10:11:12") == 1
    assert len(outputs(second)[0]) < len(log("make")) / 2
    assert outputs(third)[1] == log("make")
    assert len(outputs(last)) == 1
    assert "finished steps removed" in outputs(last)[0]
    assert "part3_step_20(x)" in repr(kept)
    for earlier, later in itertools.pairwise(server.requests[:-1]):
        assert words(later)[: len(words(earlier))] == words(earlier)
    for sent in server.requests:
        assert_valid(sent)
        assert model == CLAUDE or sent["prompt_cache_key"]
    if model != "gpt-5":  # one breakpoint is on the last result, ahead of the volatile values
        assert any(outputs(second)[0][-30:] in json.dumps(mark).replace("\\n", "\n") for mark in marks(second))


@pytest.mark.parametrize(
    ("framework", "model"), [(on_langchain, "gpt-5"), (on_agents, "gpt-5.6"), (on_pydantic_ai, "gpt-5.6")]
)
async def test_a_run_that_recovers_and_evicts_is_replayed_on_another_machine(server, tmp_path, clock, framework, model):
    done = []

    def answer(sent):
        count = len(server.requests)
        if count == 2:
            return ToolCall(RECOVERY_TOOL, {"id": ids_in(outputs(sent)[0])[0]})
        if count == 1:
            return ToolCall("bash", {"command": "make"})
        return ToolCall("view_file", {"path": f"part{count}.py"}) if count < 5 else f"Answer {count}."

    async def work(cache, block):
        @cache.tool(volatility="minutes-fresh")
        def view_file(path: str) -> str:
            """Read a file."""
            done.append(path)
            return source(path)

        run = framework(server, model, cache, view_file, judge=lambda task: done.append("judged") or True)
        with block as opened:
            assert "Answer 6." in repr(await run(await run([], "Please fix it."), "And the rest?"))
        return opened

    server.answer = answer
    with useby.Cache("memory://", ledger=f"sqlite:///{tmp_path}/ledger.db", clock=clock) as cache:
        await work(cache, cache.run("ticket"))
    assert "finished steps removed" in outputs(server.requests[-1])[0]
    clock.advance("30d")
    with useby.Cache("memory://", ledger=f"sqlite:///{tmp_path}/ledger.db", clock=clock) as cache:
        assert (await work(cache, cache.replay("ticket"))).misses == []
    assert (len(server.requests), done) == (6, ["part3.py", "part4.py", "judged"])


@pytest.mark.filterwarnings("ignore:Model .* is deprecated")
@pytest.mark.parametrize("mode", ["off", "shadow"])
@pytest.mark.parametrize(
    ("framework", "model"), [(on_langchain, CLAUDE), (on_agents, "gpt-5.6"), (on_pydantic_ai, "gpt-5.6")]
)
async def test_off_and_shadow_send_what_would_be_sent_without_useby(server, cache, framework, model, mode):
    async def requests_of(run):
        server.requests.clear()
        server.say(ToolCall("view_file", {"path": "part.py"}), "It is fixed.", "So is that.")
        await run(await run([], "Please fix it."), "And the rest?")
        return re.sub(r'(id": ")[^"]*', r"\1", json.dumps(server.requests))

    adapted = framework(server, model, cache)
    with cache.override(mode=mode):
        assert await requests_of(adapted) == await requests_of(framework(server, model, adapted=False))
    assert RECOVERY_TOOL in await requests_of(adapted)


def send(server, cache, format, **options):
    http = httpx2.Client(verify=TLS)
    if format == "anthropic":
        client = wrap(anthropic.Anthropic(base_url=server.url, api_key="x", http_client=http), cache, **options)
        return lambda sent: client.messages.create(**sent | {"model": CLAUDE})
    client = wrap(openai.OpenAI(base_url=server.openai_url, api_key="x", http_client=http), cache, **options)
    return lambda sent: (client.responses if "input" in sent else client.chat.completions).create(**sent)


def turns(count):
    return [("assistant" if number % 2 else "user", f"Words {number}. " * 80) for number in range(2 * count - 1)]


@pytest.mark.parametrize("format", ["openai-chat", "openai-responses", "anthropic"])
@pytest.mark.parametrize("is_stable", [False, True])
def test_a_wrapped_client_keeps_its_prefix_or_says_why_not(server, cache, caplog, format, is_stable):
    doctor = PrefixDoctor()
    ask = send(server, cache, format, volatility="hours-fresh", stable_prefix=is_stable, doctor=doctor)
    with caplog.at_level(logging.WARNING, "useby"):
        for count in (1, 2, 3):
            ask(request(format, turns(count), system=f"It is now 10:0{count}.\n{POLICY}", tools=["b", "a"]))
    changes = [found.section for found in doctor.breaks if found.cause == "prefix changed"]
    assert changes == ([] if is_stable else ["system", "system"])
    assert len(caplog.records) == (0 if is_stable else 1)
    assert "10:03" in json.dumps(server.requests[-1])
    assert all(RECOVERY_TOOL not in json.dumps(sent) for sent in server.requests)


def test_provider_cached_tokens_are_a_layer_of_their_own(server, cache):
    ask = send(server, cache, "openai-chat", volatility="hours-fresh")
    ask(request("openai-chat", turns(1)))
    server.cached_tokens = 1_500
    ask(request("openai-chat", turns(2)))
    ask(request("openai-chat", turns(2)))  # useby's own hit, which the provider never sees
    stats = cache.stats()
    layer = stats["layers"]["provider"]
    assert layer["provider_requests"] == 2
    assert layer["provider_tokens"]["cached"] == 1_500
    assert layer["provider_usd_saved"] == pytest.approx(1_500 * 0.9 * 1.25e-6)
    assert (stats["total"]["hits"], stats["total"]["calls"]) == (1, 3)


def test_a_changed_rewrite_under_a_stable_prefix_misses(server, cache):
    for rewrite in (lambda format, sent: sent | {"seed": 1}, lambda format, sent: sent | {"seed": 2}):
        ask = send(server, cache, "openai-chat", volatility="hours-fresh", stable_prefix=True, rewrite=rewrite)
        ask(request("openai-chat", turns(1)))
    assert [sent["seed"] for sent in server.requests] == [1, 2]


@pytest.mark.parametrize("is_rewrite_to_blame", [True, False])
def test_a_refused_rewrite_is_followed_by_the_original_once(server, cache, is_rewrite_to_blame):
    def redact(format, sent):
        return sent | {"user": "someone"}

    ask = send(server, cache, "openai-chat", volatility="hours-fresh", stable_prefix=True, rewrite=redact)
    server.say(*[Raw({"error": {"message": "Unknown parameter."}}, 400)] * (1 if is_rewrite_to_blame else 2))
    with nullcontext() if is_rewrite_to_blame else pytest.raises(openai.BadRequestError):
        ask(request("openai-chat", turns(1)))
    ask(request("openai-chat", turns(2)))
    assert ["prompt_cache_key" in sent for sent in server.requests] == [True, False, not is_rewrite_to_blame]
    assert {sent["user"] for sent in server.requests} == {"someone"}


@pytest.mark.parametrize("options", [{"stable_prefix": True}, {"semantic": True, "embedder": lambda text: [1.0, 0.5]}])
def test_a_wrapped_client_keeps_bound_thinking_valid(server, cache, options):
    server.thinks = True
    client = wrap(anthropic.Anthropic(base_url=server.url, api_key="x"), cache, volatility="hours-fresh", **options)
    for wording in ("How do I return a kettle?", "how do i return a  kettle"):
        messages = [{"role": "user", "content": wording}]
        for _ in range(2):
            reply = client.messages.create(model="claude-opus-5-6", max_tokens=9, system=SYSTEM, messages=messages)
            messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": "Go on."}]
    assert server.refusals == ()


@pytest.mark.parametrize(
    ("framework", "model"),
    [(each, model) for each in (on_langchain, on_pydantic_ai) for model in ("claude-opus-5-6", "mistral-small")],
)
async def test_frameworks_keep_bound_thinking_and_role_order_valid(server, tmp_path, framework, model):
    server.thinks = True
    server.say(ToolCall("bash", {"command": "make"}), "Built.", ToolCall("bash", {"command": "make all"}), "Done.")
    with useby.Cache(f"sqlite:///{tmp_path}/store.db") as cache:
        before = await framework(server, model, adapted=False)([], "Build it.")
        await framework(server, model, cache)(before, "And the rest.")
    assert server.refusals == ()
    assert ("lines cut" in outputs(server.requests[-1])[-1]) == ("claude" not in model)


@pytest.mark.parametrize("is_useby_first", [True, False])
@pytest.mark.parametrize("ttl", ["5m", "1h"])
def test_langchains_own_caching_middleware_may_come_before_or_after(server, is_useby_first, ttl):
    middleware = [ConversationMiddleware(), AnthropicPromptCachingMiddleware(ttl=ttl)]
    model = ChatAnthropic(model=CLAUDE, base_url=server.url, api_key="x", max_tokens=99)
    server.say(ToolCall("bash", {"command": "make"}), ToolCall("bash", {"command": "make all"}))
    order = middleware if is_useby_first else middleware[::-1]
    create_agent(model, [bash], system_prompt=SYSTEM, middleware=order).invoke({"messages": [("user", "Go.")]})
    assert server.refusals == ()
    assert "cache_control" in history(server.requests[-1])[-1]["content"][0]  # the result, ahead of the clock


def test_an_adapter_refuses_keep_alive(server, cache):
    model = agents.OpenAIResponsesModel("gpt-5", openai.AsyncOpenAI(base_url=server.openai_url, api_key="none"))
    with KeepAlive(lambda **request: None, max_requests=1) as keep_alive:
        for adapter in (ConversationMiddleware, ConversationCapability):
            with pytest.raises(useby.ContractError, match="takes no keep_alive"):
                adapter(cache, keep_alive=keep_alive)
        with pytest.raises(useby.ContractError, match="takes no keep_alive"):
            with_conversation(agents.Agent("helper", model=model), cache, keep_alive=keep_alive)
