"""What a hit adds through a wrapped client and through the MCP proxy, beside LiteLLM and FastMCP.

    python benchmarks/adapters.py [--quick]

It needs benchmarks/requirements/adapters.txt. useby runs on its default store, SQLite, and the peers in memory.
"""

import argparse
import asyncio
import json
import os
import statistics
import sys
import time
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

os.environ |= {
    "DO_NOT_TRACK": "1",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "FASTMCP_TELEMETRY_MODE": "off",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}

import anthropic
import httpx2
import openai
from fastmcp import FastMCP
from fastmcp.server.middleware import Middleware
from fastmcp.server.middleware.caching import ResponseCachingMiddleware
from mcp import Client, StdioServerParameters
from timing import Row, duration, machine, print_ratios, print_table, verdict

import useby
from useby.integrations.llm import wrap
from useby.integrations.mcp import Server
from useby.integrations.mcp.session import Session
from useby.integrations.mcp.tool_calls import ToolCalls
from useby.testing.model_server import ModelServer

SIZES = {"2 KB": 2_000, "400 KB": 400_000}
TEN_TIMES = {"4 MB": 4_000_000}
RESULT_SIZES = {"1 KB": 1_000, "100 KB": 100_000}
ASK = {"model": "gpt-4o", "messages": [{"role": "user", "content": "hello"}]}


async def medians(contestants, calls, before=lambda: None):
    """They take turns call by call: the differences are small beside the machine's drift."""
    samples = {name: [] for name in contestants}
    names = list(contestants)
    for number in range(calls + 3):
        for name in names[number % len(names) :] + names[: number % len(names)]:
            before()
            started = time.perf_counter()
            if asyncio.iscoroutine(outcome := contestants[name]()):
                await outcome
            samples[name].append(time.perf_counter() - started)
    return {name: statistics.median(taken[3:]) for name, taken in samples.items()}


def conversation(size):
    text = "Which of these orders shipped late, and why? "
    turns = min(size // 500, 200)
    return [
        {"role": ("user", "assistant")[number % 2], "content": f"{number} {text * (size // turns // len(text))}"}
        for number in range(turns)
    ]


def fixed_client(path="/chat/completions", request=ASK, sdk=openai.OpenAI):
    """The SDK's floor: its transport returns fixed bytes."""
    with ModelServer(lambda _: "Two shipped late. " * 20) as server:
        body = server.reply_to(path, request, {}).body
    chunks = [json.dumps(body).encode()] if isinstance(body, dict) else body
    headers = {"content-type": "application/json" if isinstance(body, dict) else "text/event-stream"}

    class Chunks(httpx2.SyncByteStream, httpx2.AsyncByteStream):
        def __iter__(self):
            return iter(chunks)

        async def __aiter__(self):
            for chunk in chunks:
                yield chunk

    class Fixed(httpx2.BaseTransport, httpx2.AsyncBaseTransport):
        requests = 0

        def handle_request(self, request):
            self.requests += 1
            return httpx2.Response(200, headers=headers, stream=Chunks())

        async def handle_async_request(self, request):
            return self.handle_request(request)

    http = httpx2.AsyncClient if sdk is openai.AsyncOpenAI else httpx2.Client
    return sdk(api_key="x", base_url="http://localhost/v1", http_client=http(transport=Fixed()))


async def model_hits(cache, size, calls):
    import litellm

    litellm.cache = litellm.Cache(type="local", max_messages=None)  # by default it skips longer conversations
    request = {"model": "gpt-4o", "messages": conversation(size)}
    floor, wrapped, theirs = fixed_client(), wrap(fixed_client(), cache, volatility="static"), fixed_client()

    def peer():
        return litellm.completion(**request, client=theirs, caching=True)

    def settle():
        """LiteLLM logs each hit in a thread, whose time would fall on whoever next lets go of the GIL."""
        time.sleep(0.005)

    def forget():
        settle()
        wrapped._client._transport._model_cache._parser._memo.clear()
        cache.engine.hot.clear()

    contestants = {
        "floor": lambda: floor.chat.completions.create(**request),
        "ours": lambda: wrapped.chat.completions.create(**request),
        "peer": peer,
    }
    before = cache.stats()["total"]["misses"]
    repeated, first = await medians(contestants, calls, settle), await medians(contestants, calls, forget)
    assert cache.stats()["total"]["misses"] == before + 1
    assert theirs._client._transport.requests == 1
    return {"repeated hit": repeated, "first hit in a process": first}


def first_chunk_delay(cache, size, calls):
    clients = [fixed_client(request=ASK | {"stream": True}) for _ in range(2)]
    wrap(clients[1], cache, volatility="static")
    request, samples = {"model": "gpt-4o", "messages": conversation(size), "stream": True}, ([], [])
    for number in range(calls):
        for client, taken in zip(clients, samples, strict=True):
            started = time.perf_counter()
            next(stream := client.chat.completions.create(**request, seed=number))
            taken.append(time.perf_counter() - started)
            list(stream)
    return statistics.median(samples[1]) - statistics.median(samples[0])


async def other_hits(cache, calls):
    """Each interface's floor, where the source answers at once, and its hit."""
    ask = {"model": "gpt-4o", "messages": conversation(SIZES["2 KB"])}
    texts = {"model": "m", "input": [f"Order {number} shipped late." for number in range(100)], "dimensions": 1536}
    chat, base64 = "/chat/completions", {"encoding_format": "base64"}
    ways = {
        "OpenAI, async": (chat, ask, openai.AsyncOpenAI, lambda c: c.chat.completions.create(**ask)),
        "OpenAI, streamed": (
            chat,
            ask | {"stream": True},
            openai.OpenAI,
            lambda c: list(c.chat.completions.create(**ask, stream=True)),
        ),
        "Anthropic": ("/messages", ask, anthropic.Anthropic, lambda c: c.messages.create(**ask, max_tokens=99)),
        "100 embeddings": ("/embeddings", texts | base64, openai.OpenAI, lambda c: c.embeddings.create(**texts)),
    }
    pairs = {
        name: [partial(call, fixed_client(*made)), partial(call, wrap(fixed_client(*made), cache, volatility="static"))]
        for name, (*made, call) in ways.items()
    }
    for name, (floor, ours) in (pairs | await framework_calls(cache)).items():
        before = cache.stats()["total"]["hits"]
        times = await medians({"floor": floor, "ours": ours}, calls)
        assert cache.stats()["total"]["hits"] >= before + calls
        yield [name, duration(times["floor"]), duration(times["ours"])]


async def framework_calls(cache):
    """One tool call through each framework, without its adapter and with it."""
    import agents
    import pydantic_ai
    from langchain_core.messages import AIMessage
    from langchain_core.tools import tool
    from langgraph.graph import MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode
    from pydantic_ai.models.test import TestModel

    from useby.integrations.langchain import CacheMiddleware
    from useby.integrations.openai_agents import wrap_tools
    from useby.integrations.pydantic_ai import CachedToolset

    def through_graph(wrapper):
        node = ToolNode([tool(get_rows)], awrap_tool_call=wrapper)
        graph = StateGraph(MessagesState).add_node("tools", node).set_entry_point("tools").compile()
        asked = AIMessage("", tool_calls=[{"name": "get_rows", "args": arguments, "id": "1"}])
        return partial(graph.ainvoke, {"messages": [asked]})

    async def through_toolset(toolset):
        context = pydantic_ai.RunContext(deps=None, model=TestModel(), usage=pydantic_ai.RunUsage())
        found = (await toolset.get_tools(context))["get_rows"]
        return partial(toolset.call_tool, "get_rows", arguments, context, found)

    arguments = {"size": RESULT_SIZES["1 KB"]}
    text, plain, toolset = (
        json.dumps(arguments),
        agents.function_tool(get_rows),
        pydantic_ai.FunctionToolset([get_rows]),
    )
    turn = agents.tool_context.ToolContext(None, tool_name="get_rows", tool_call_id="1", tool_arguments=text)
    return {
        "LangGraph": [through_graph(None), through_graph(CacheMiddleware(cache).awrap_tool_call)],
        "OpenAI Agents": [partial(each.on_invoke_tool, turn, text) for each in (plain, *wrap_tools([plain], cache))],
        "Pydantic AI": [await through_toolset(each) for each in (toolset, CachedToolset(toolset, cache))],
    }


async def get_rows(size: int) -> dict:
    """Some rows."""
    return records(size)


def records(size):
    return {"rows": [{"id": number, "name": "kettle", "note": "x" * 60} for number in range(size // 100)]}


def fastmcp_server(*middleware):
    server = FastMCP("shop", middleware=list(middleware))
    server.tool(get_rows)
    return server


class FixedResult(Middleware):
    """FastMCP's floor: a middleware that answers at once."""

    result = None

    async def on_call_tool(self, context, call_next):
        self.result = self.result or await call_next(context)
        return self.result


class FixedUpstream:
    def __init__(self, result):
        self.tools, self._result = {"get_rows": {"name": "get_rows", "inputSchema": {}}}, result

    async def ask(self, *_):
        return self._result


async def mcp_hit(cache, size, calls):
    """From a decoded request to its result, which is the part that each cache adds to its server."""
    floor, peer = fastmcp_server(FixedResult()), fastmcp_server(ResponseCachingMiddleware())
    result = {"content": [{"type": "text", "text": json.dumps(records(size))}], "structuredContent": records(size)}
    ours = ToolCalls(Session(cache, Server(None, "identity", "place"), FixedUpstream(result)))
    params = {"name": "get_rows", "arguments": {"size": size}}
    times = await medians(
        {
            "floor": lambda: floor.call_tool("get_rows", {"size": size}),
            "peer": lambda: peer.call_tool("get_rows", {"size": size}),
            "ours": lambda: ours.call(1, params),
        },
        calls,
    )
    assert (await ours.call(1, params))["_meta"]["dev.useby/cache"]["source"] == "cached"
    return times["ours"], times["peer"] - times["floor"]


async def mcp_round_trips(folder, calls):
    """As a client sees a hit, over standard input and output."""
    serve = [sys.executable, __file__, "--serve"]
    proxy = ["-m", "useby", "mcp", "--contract", f"{folder}/useby.toml", "--url", f"sqlite:///{folder}/proxy", "--"]
    async with AsyncExitStack() as stack:
        ours, peer = [
            await stack.enter_async_context(Client(StdioServerParameters(command=sys.executable, args=args)))
            for args in ([*proxy, *serve, "plain"], [*serve[1:], "cached"])
        ]
        for name, size in RESULT_SIZES.items():
            contestants = {
                "ours": lambda size=size: ours.call_tool("get_rows", {"size": size}),
                "peer": lambda size=size: peer.call_tool("get_rows", {"size": size}),
            }
            times = await medians(contestants, calls)
            yield Row(f"Whole hit over stdio, {name}", times["ours"], times["peer"])


async def main(folder, calls):
    print(machine(), end="\n\n")
    Path(folder, "useby.toml").write_text('[tools.get_rows]\nvolatility = "static"')
    with useby.Cache(f"sqlite:///{folder}/store", contract=f"{folder}/useby.toml") as cache:
        rows = []
        for name, size in (SIZES | TEN_TIMES).items():
            for what, times in (await model_hits(cache, size, calls if name in SIZES else calls // 10)).items():
                added = times["ours"] - times["floor"]
                share = f"{added / times['peer']:.2f}, {verdict(added <= times['peer'] / 5)}"
                rows.append([f"{name}, {what}", *map(duration, (times["floor"], max(added, 0), times["peer"])), share])
        print_table(["Request", "SDK's floor", "useby adds", "LiteLLM's hit", "Share (target 0.2)"], rows)
        delays = {name: first_chunk_delay(cache, size, calls // 2) for name, size in SIZES.items()}
        print_table(
            ["Streamed miss", "First chunk is later by", "Target 1 ms"],
            [[name, duration(max(delay, 0)), verdict(delay < 1e-3)] for name, delay in delays.items()],
        )
        others = [row async for row in other_hits(cache, calls // 4)]
        print_table(["Interface", "A source that answers at once", "A hit"], others)
        mcp = [Row(f"A hit adds, {name}", *await mcp_hit(cache, size, calls), 2) for name, size in RESULT_SIZES.items()]
    print_ratios([*mcp, *[row async for row in mcp_round_trips(folder, calls // 2)]], peer="FastMCP")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--serve", choices=["plain", "cached"], help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        caching = [ResponseCachingMiddleware()] * (arguments.serve == "cached")
        fastmcp_server(*caching).run(show_banner=False, log_level="ERROR")
    else:
        with TemporaryDirectory() as temporary:
            asyncio.run(main(temporary, 60 if arguments.quick else 400))
