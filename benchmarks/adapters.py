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
from pathlib import Path
from tempfile import TemporaryDirectory

os.environ |= {
    "DO_NOT_TRACK": "1",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "FASTMCP_TELEMETRY_MODE": "off",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
}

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
from useby.integrations.mcp.requests import Requests
from useby.testing.model_server import ModelServer

SIZES = {"2 KB": 2_000, "400 KB": 400_000}
RESULT_SIZES = {"1 KB": 1_000, "100 KB": 100_000}
ASK = {"model": "gpt-4o", "messages": [{"role": "user", "content": "hello"}]}


async def medians(contestants, calls):
    """They take turns call by call: the differences are small beside the machine's drift."""
    samples = {name: [] for name in contestants}
    names = list(contestants)
    for number in range(calls + 3):
        for name in names[number % len(names) :] + names[: number % len(names)]:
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


def fixed_client(stream=False):
    """The SDK's floor: its transport returns fixed bytes."""
    with ModelServer(lambda _: "Two shipped late. " * 20) as server:
        body = server.reply_to("/chat/completions", ASK | {"stream": stream}, {}).body
    chunks = body if stream else [json.dumps(body).encode()]
    headers = {"content-type": "text/event-stream" if stream else "application/json"}

    class Chunks(httpx2.SyncByteStream):
        def __iter__(self):
            return iter(chunks)

    class Fixed(httpx2.BaseTransport):
        requests = 0

        def handle_request(self, request):
            self.requests += 1
            return httpx2.Response(200, headers=headers, stream=Chunks())

    return openai.OpenAI(api_key="x", base_url="http://localhost/v1", http_client=httpx2.Client(transport=Fixed()))


async def model_hits(cache, size, calls):
    import litellm

    litellm.cache = litellm.Cache(type="local", max_messages=None)  # by default it skips longer conversations
    request = {"model": "gpt-4o", "messages": conversation(size)}
    floor, wrapped, theirs = fixed_client(), wrap(fixed_client(), cache, volatility="static"), fixed_client()

    def peer():
        return litellm.completion(**request, client=theirs, caching=True)

    def first_in_process():
        wrapped._client._transport._calls.requests._known.clear()
        cache.engine.slots.clear()
        wrapped.chat.completions.create(**request)

    both = {"floor": lambda: floor.chat.completions.create(**request), "peer": peer}
    before = cache.stats()["total"]["misses"]
    repeated = await medians(both | {"ours": lambda: wrapped.chat.completions.create(**request)}, calls)
    first = await medians(both | {"ours": first_in_process}, calls)
    assert cache.stats()["total"]["misses"] == before + 1
    assert theirs._client._transport.requests == 1
    return {"repeated hit": repeated, "first hit in a process": first}


def first_chunk_delay(cache, size, calls):
    clients = [fixed_client(stream=True), wrap(fixed_client(stream=True), cache, volatility="static")]
    request, samples = {"model": "gpt-4o", "messages": conversation(size), "stream": True}, ([], [])
    for number in range(calls):
        for client, taken in zip(clients, samples, strict=True):
            started = time.perf_counter()
            next(stream := client.chat.completions.create(**request, seed=number))
            taken.append(time.perf_counter() - started)
            list(stream)
    return statistics.median(samples[1]) - statistics.median(samples[0])


def records(size):
    return {"rows": [{"id": number, "name": "kettle", "note": "x" * 60} for number in range(size // 100)]}


def fastmcp_server(*middleware):
    server = FastMCP("shop", middleware=list(middleware))

    @server.tool
    async def get_rows(size: int) -> dict:
        return records(size)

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
    ours = Requests(cache, Server(None, "identity", "place"), FixedUpstream(result))
    params = {"name": "get_rows", "arguments": {"size": size}}
    times = await medians(
        {
            "floor": lambda: floor.call_tool("get_rows", {"size": size}),
            "peer": lambda: peer.call_tool("get_rows", {"size": size}),
            "ours": lambda: ours.call_tool(1, params),
        },
        calls,
    )
    assert (await ours.call_tool(1, params))["_meta"]["dev.useby/cache"]["source"] == "cached"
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
        for name, size in SIZES.items():
            for what, times in (await model_hits(cache, size, calls)).items():
                added = times["ours"] - times["floor"]
                share = f"{added / times['peer']:.2f}, {verdict(added <= times['peer'] / 5)}"
                rows.append([f"{name}, {what}", *map(duration, (times["floor"], max(added, 0), times["peer"])), share])
        print_table(["Request", "SDK's floor", "useby adds", "LiteLLM's hit", "Share (target 0.2)"], rows)
        delays = {name: first_chunk_delay(cache, size, calls // 2) for name, size in SIZES.items()}
        print_table(
            ["Streamed miss", "First chunk is later by", "Target 1 ms"],
            [[name, duration(max(delay, 0)), verdict(delay < 1e-3)] for name, delay in delays.items()],
        )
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
            asyncio.run(main(temporary, 60 if arguments.quick else 600))
