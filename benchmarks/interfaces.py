"""Each way of calling useby, on a small input and a large one, to show where time or memory outgrows the input.

    python benchmarks/interfaces.py [WORD ...]

A word keeps only the rows that have it in their names. Times are the processor time of the whole process, with
useby's background work, on a SQLite store. Each row checks that its calls were the hits or renewals that it names.
Calls come in a burst. The large application's hit is timed within its first 100 calls, so it compares every name, as a
call after a pause does. The small one's is past them.
"""

import asyncio
import gc
import importlib
import json
import os
import random
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from run import QUIET

os.environ |= QUIET

import httpx2
import pydantic
import records
import workloads
from timing import duration, machine, peak_bytes, print_table

import useby
from useby.testing import FakeClock

ROUNDS = 3
ROUND_SECONDS = 0.04
HOURS = {"volatility": "hours-fresh"}


@dataclass
class Case:
    what: str
    unit: str
    sizes: tuple[int, int]
    make: Callable  # of a Bench and a size. It returns the call, or that and the same call without useby.
    counts: str | None  # the statistic that each call must raise


CASES = []


def case(what, unit, small, large, counts="hits"):
    def add(make):
        CASES.append(Case(what, unit, (small, large), make, counts))
        return make

    return add


class Bench(ExitStack):
    """A folder, a cache on a fake clock, and an event loop, for one row at one size."""

    def __init__(self):
        super().__init__()
        self.folder = self.enter_context(TemporaryDirectory())
        self.clock = FakeClock()
        self.run = self.enter_context(asyncio.Runner()).run
        self.cache = None

    def open(self, contract=""):
        path = Path(self.folder, "useby.toml")
        path.write_text(contract)
        self.cache = self.enter_context(useby.Cache(f"sqlite:///{self.folder}", contract=path, clock=self.clock))
        return self.cache


# Decorators.


@case("A stream's hit, async", "chunks", 10, 10_000)
def async_stream_hit(bench, size):
    @bench.open().tool(**HOURS)
    async def tokens():
        for number in range(size):
            yield f"token {number}"

    async def read():
        return [each async for each in tokens()]

    return lambda: bench.run(read())


@case("A stream's miss", "chunks", 10, 10_000, "misses")
def stream_miss(bench, size):
    @bench.open().tool(**HOURS)
    def tokens(key):
        for number in range(size):
            yield f"token {number}"

    keys = count()
    return lambda: list(tokens(next(keys)))


@case("A stream's miss, async", "chunks", 10, 10_000, "misses")
def async_stream_miss(bench, size):
    @bench.open().tool(**HOURS)
    async def tokens(key):
        for number in range(size):
            yield f"token {number}"

    async def read():
        return [each async for each in tokens(next(keys))]

    keys = count()
    return lambda: bench.run(read())


@case("Tasks that ask for one new key", "tasks", 10, 1000, "misses")
def crowd(bench, size):
    @bench.open().tool(**HOURS)
    async def product(key):
        await asyncio.sleep(0.001)
        return records.product(key)

    async def ask(key):
        await asyncio.gather(*(product(key) for _ in range(size)))

    keys = count()
    return lambda: bench.run(ask(next(keys)))


@case("A hit of a registered type", "values", 10, 10_000)
def registered(bench, size):
    useby.register_type(Fraction, encode=Fraction.as_integer_ratio, decode=lambda pair: Fraction(*pair))
    return bench.open().tool(name="shares", **HOURS)(lambda: [Fraction(1, each + 1) for each in range(size)])


@case("A hit with secrets as arguments", "secrets", 1, 1000)
def secrets(bench, size):
    accounts = [{"user": f"u{each}", "key": pydantic.SecretStr(f"key-{each}")} for each in range(size)]
    return partial(bench.open().tool(name="balances", **HOURS)(lambda accounts: 1), accounts)


@case("A hit with a long text as its argument", "KB", 1, 1000)
def long_text(bench, size):
    return partial(bench.open().tool(name="summary", **HOURS)(lambda text: 1).result, records.text(size * 1000))


def answer_over(cache, size):
    """An answer that hands its session to a tool, `size` times."""

    @cache.tool(volatility="minutes-fresh", reads="stock:{number}", ignore="db")
    def stock(db, number):
        return number

    @cache.answer(volatility="static", model="m", prompt="p", ignore="db")
    def report(db, key=None):
        return sum(stock(db, number) for number in range(size))

    return report


def in_a_session(bench, call):
    from sqlalchemy import create_engine
    from sqlalchemy.orm import Session

    engine = create_engine("sqlite://")
    bench.callback(engine.dispose)

    def request():
        with Session(engine) as db:
            call(db)

    return request


@case("An answer's hit, with a SQLAlchemy session", "inputs", 3, 300)
def answer_hit(bench, size):
    return in_a_session(bench, answer_over(bench.open(), size))


@case("That answer's miss, where the inputs are hits", "inputs", 3, 300, "misses")
def answer_miss(bench, size):
    report = answer_over(bench.open(), size)
    keys = count()
    return in_a_session(bench, lambda db: report(db, next(keys)))


@case("That answer's renewal, where the inputs are misses", "inputs", 3, 300, "renewals")
def answer_renewal(bench, size):
    report = answer_over(bench.open(), size)

    def renew(db):
        bench.clock.advance(61)
        report(db)

    return in_a_session(bench, renew)


@case("A transaction", "actions", 1, 100, None)
def transaction(bench, size):
    cache = bench.open()
    restock = cache.action(name="restock", writes="stock:{number}")(lambda number: None)

    def write():
        with cache.transaction():
            for number in range(size):
                restock(number)

    return write


@case("A feed's report", "tags", 1, 1000, None)
def feed_report(bench, size):
    feed = bench.enter_context(bench.open().feed("shop"))
    return partial(feed.invalidate, *(f"stock:{number}" for number in range(size)))


@case("A conversation that is prefetched", "orders", 2, 200)
def prefetched(bench, size):
    cache = bench.open()
    get_user = cache.tool(name="get_user", **HOURS)(lambda id: {"orders": [f"{id}-{each}" for each in range(size)]})
    get_order = cache.tool(name="get_order", prefetch=True, **HOURS)(lambda order: "shipped")
    users = count()

    def converse():
        user = f"u{next(users)}"
        with cache.scope(tenant="acme", principal=user):
            orders = get_user(user)["orders"]
            cache.engine.pool.wait()
            for order in orders:
                get_order(order)

    for _ in range(3):
        converse()
    return converse


# The code's fingerprint.

_packages = count()


def application(bench, size):
    name = f"shop{next(_packages)}"
    workloads.write_application(bench.folder, name, size)
    sys.path.append(bench.folder)
    bench.callback(sys.path.remove, bench.folder)
    return importlib.import_module(f"{name}.m0")


@case("A hit of a tool that can reach a whole application", "modules", 3, 300)
def application_hit(bench, size):
    return partial(bench.open().tool(**HOURS)(application(bench, size).step_0), "kettle")


@case("A miss of that tool", "modules", 3, 300, "misses")
def application_miss(bench, size):
    tool = bench.open().tool(**HOURS)(application(bench, size).step_0)
    keys = count(1)
    return lambda: tool(next(keys))


@case("The same tool defined in each request, and its hit", "modules", 3, 300)
def closure(bench, size):
    cache = bench.open()
    step = application(bench, size).step_0

    def request(currency):
        @cache.tool(**HOURS)
        def quote(sku: str) -> dict:
            return step(sku) | {"currency": currency}

        return quote("kettle")

    return partial(request, "EUR")


# Web services.


@case("A request through the ASGI middleware", "hits", 1, 100)
def asgi_request(bench, size):
    from useby.integrations.asgi import ScopeMiddleware

    cache = bench.open()
    product = cache.tool(**HOURS)(records.product)

    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": 200, "headers": []})
        for number in range(size):
            await send({"type": "http.response.body", "body": product(number)["sku"].encode(), "more_body": True})
        await send({"type": "http.response.body"})

    async def send(message):
        pass

    scoped = ScopeMiddleware(app, cache=cache, tenant=lambda request: request.headers["x-tenant"])
    return lambda: bench.run(scoped({"type": "http", "headers": [(b"x-tenant", b"acme")]}, None, send))


@case("A request through the WSGI middleware", "hits", 1, 100)
def wsgi_request(bench, size):
    from useby.integrations.wsgi import ScopeMiddleware

    cache = bench.open()
    product = cache.tool(**HOURS)(records.product)

    def app(environ, start_response):
        start_response("200 OK", [])
        return (product(number)["sku"].encode() for number in range(size))

    def request():
        body = scoped({"REQUEST_METHOD": "GET", "HTTP_X_TENANT": "acme"}, lambda *_: None)
        list(body)
        body.close()

    scoped = ScopeMiddleware(app, cache, tenant=lambda request: request.headers["x-tenant"])
    return request


# Model clients. Without useby, the SDK is given a reply that is ready.


def ready_reply(server_class):
    """An HTTP client that answers every request as the stand-in answered the first."""
    replies = []

    def answer(request):
        if not replies:
            with server_class() as server:
                replies.append(server.reply_to(request.url.path, json.loads(request.content), dict(request.headers)))
        return httpx2.Response(replies[0].status, json=replies[0].body)

    return httpx2.Client(transport=httpx2.MockTransport(answer))


def openai_client():
    import openai

    from useby.testing.model_server import ModelServer

    return openai.OpenAI(api_key="x", base_url="http://localhost/v1", http_client=ready_reply(ModelServer))


def anthropic_client():
    import anthropic

    from useby.testing.model_server import ModelServer

    return anthropic.Anthropic(api_key="x", base_url="http://localhost", http_client=ready_reply(ModelServer))


def gemini_client():
    from google import genai

    from useby.testing.gemini_server import GeminiServer

    options = {"base_url": "http://localhost", "httpx_client": ready_reply(GeminiServer)}
    return genai.Client(api_key="x", http_options=options)


def client_case(name, make_client, make_request, send):
    """A hit, and a miss that differs from the requests before it as a conversation's next turn does."""
    from useby.integrations.llm import wrap

    def clients(bench):
        return wrap(make_client(), bench.open(), **HOURS), make_client()

    @case(f"{name}, a hit", "turns", 2, 200)
    def hit(bench, size):
        return tuple(partial(send, client, make_request(size)) for client in clients(bench))

    @case(f"{name}, a miss", "turns", 2, 200, "misses")
    def miss(bench, size):
        request = make_request(size)
        field = "contents" if "contents" in request else "messages"
        numbers = count()

        def ask(client):
            text = f"Go on {next(numbers)}."
            last = {"parts": [{"text": text}]} if field == "contents" else {"content": text}
            send(client, request | {field: [*request[field], {"role": "user"} | last]})

        return tuple(partial(ask, client) for client in clients(bench))


client_case("OpenAI", openai_client, workloads.chat_request, lambda c, r: c.chat.completions.create(**r))
client_case("Anthropic", anthropic_client, workloads.anthropic_request, lambda c, r: c.messages.create(**r))
client_case("Gemini", gemini_client, workloads.gemini_request, lambda c, r: c.models.generate_content(**r))


@case("OpenAI, a streamed miss", "chunks", 10, 2000, "misses")
def streamed_miss(bench, size):
    import openai

    from useby.integrations.llm import wrap
    from useby.testing.model_server import sse

    def chunk(delta, finish_reason=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return {"id": "1", "object": "chat.completion.chunk", "created": 1, "model": "gpt-4o", "choices": [choice]}

    chunks = sse(*(chunk({"content": f"word {number} "}) for number in range(size)), chunk({}, "stop"), "[DONE]")
    headers = {"content-type": "text/event-stream"}
    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, headers=headers, content=iter(chunks)))
    seeds = count()

    def client():
        return openai.OpenAI(
            api_key="x", base_url="http://localhost/v1", http_client=httpx2.Client(transport=transport)
        )

    def ask(client):
        list(client.chat.completions.create(**workloads.chat_request(0), stream=True, seed=next(seeds)))

    return partial(ask, wrap(client(), bench.open(), **HOURS)), partial(ask, client())


@case("OpenAI's embeddings, a hit", "texts", 10, 1000)
def embeddings_hit(bench, size):
    from useby.integrations.llm import wrap

    request = {"model": "m", "input": [f"Order {number} shipped late." for number in range(size)], "dimensions": 256}
    clients = wrap(openai_client(), bench.open(), **HOURS), openai_client()
    return tuple(partial(client.embeddings.create, **request) for client in clients)


@case("Bedrock, a hit, beside a stand-in in this process", "turns", 2, 200)
def bedrock_hit(bench, size):
    import boto3

    from useby.integrations.llm import wrap
    from useby.testing.bedrock_server import BedrockServer

    server = bench.enter_context(BedrockServer())
    keys = {"aws_access_key_id": "x", "aws_secret_access_key": "x", "region_name": "us-east-1"}
    wrapped, bare = (boto3.client("bedrock-runtime", endpoint_url=server.url, **keys) for _ in range(2))
    wrap(wrapped, bench.open(), **HOURS)
    return tuple(partial(client.converse, **workloads.bedrock_request(size)) for client in (wrapped, bare))


# Shorter prompts.


def growing(request):
    """The request with one more short exchange each time."""
    numbers = count()

    def next_request():
        exchange = [{"role": "assistant", "content": "Done."}, {"role": "user", "content": f"Next {next(numbers)}."}]
        request["messages"] = request["messages"] + exchange
        return request

    return next_request


@case("`Conversation`, its next turn", "turns", 10, 1000, None)
def conversation_turn(bench, size):
    from useby.context import Conversation

    conversation = Conversation("anthropic", cache=bench.open())
    next_request = growing(workloads.anthropic_request(size))
    return lambda: conversation.prepare(next_request())


@case("`Conversation`, taken up by a new process", "turns", 10, 1000, None)
def conversation_anew(bench, size):
    from useby.context import Conversation

    cache = bench.open()
    request = workloads.anthropic_request(size)
    return lambda: Conversation("anthropic", cache=cache).prepare(request)


@case("`Conversation`, with one long output", "lines", 100, 20_000, None)
def conversation_output(bench, size):
    from useby.context import Conversation

    cache = bench.open()
    request = workloads.anthropic_request(1)
    request["messages"][1]["content"][0] |= {"name": "bash", "input": {"command": "pytest"}}
    request["messages"][2]["content"][0]["content"] = workloads.lines(random.Random(1), size)
    return lambda: Conversation("anthropic", cache=cache).prepare(request)


@case("`Rewriter`, as under `--compact`, its next turn", "turns", 10, 1000, None)
def rewriter_turn(bench, size):
    from useby.context import Rewriter

    rewriter = Rewriter(bench.open(), compact=True)
    next_request = growing(workloads.chat_request(size))

    def arriving():
        return json.loads(json.dumps(next_request()))

    return lambda: rewriter.rewrite("openai-chat", arriving()), arriving


# Frameworks: a whole turn of an agent, whose one tool is a hit.

STOCK = '[tools.get_stock]\nvolatility = "static"'


def get_stock(sku: str) -> int:
    """Say how many are in stock."""
    return 3


@case("LangGraph, a tool's hit", "turns before it", 2, 200)
def langgraph_hit(bench, size):
    from langchain_core.messages import AIMessage, convert_to_messages
    from langchain_core.tools import tool
    from langgraph.graph import MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode

    from useby.integrations.langchain import CacheMiddleware

    history = [each | {"content": each.get("content", "")} for each in workloads.chat_request(size)["messages"]]
    asked = AIMessage("", tool_calls=[{"name": "get_stock", "args": {"sku": "kettle"}, "id": "1"}])
    messages = [*convert_to_messages(history), asked]

    def through(wrapper):
        node = ToolNode([tool(get_stock)], wrap_tool_call=wrapper)
        graph = StateGraph(MessagesState).add_node("tools", node).set_entry_point("tools").compile()
        return partial(graph.invoke, {"messages": messages})

    return through(CacheMiddleware(bench.open(STOCK)).wrap_tool_call), through(None)


@case("Pydantic AI, tools wrapped for each run, and a hit", "tools", 2, 50)
def pydantic_ai_run(bench, size):
    import pydantic_ai
    from pydantic_ai.models.test import TestModel

    from useby.integrations.pydantic_ai import CachedToolset

    names = [f"get_stock_{number}" for number in range(size)]
    cache = bench.open("\n".join(STOCK.replace("get_stock", name) for name in names))
    tools = pydantic_ai.FunctionToolset([pydantic_ai.Tool(get_stock, name=name) for name in names])
    agent = pydantic_ai.Agent(TestModel(call_tools=names[:1]))
    return (
        lambda: bench.run(agent.run("Any kettles?", toolsets=[CachedToolset(tools, cache)])),
        lambda: bench.run(agent.run("Any kettles?", toolsets=[tools])),
    )


@case("OpenAI Agents, tools wrapped for each run, and a hit", "tools", 2, 50)
def agents_run(bench, size):
    import agents

    from useby.integrations.openai_agents import wrap_tools

    names = [f"get_stock_{number}" for number in range(size)]
    cache = bench.open("\n".join(STOCK.replace("get_stock", name) for name in names))
    tools = [agents.function_tool(get_stock, name_override=name) for name in names]
    text = '{"sku": "kettle"}'
    turn = agents.tool_context.ToolContext(None, tool_name=names[0], tool_call_id="1", tool_arguments=text)
    return lambda: bench.run(wrap_tools(tools, cache)[0].on_invoke_tool(turn, text))


def seconds_for_each(call):
    """The processor time of one call, over a round."""
    started = time.process_time()
    for calls in count(1):
        call()
        if (spent := time.process_time() - started) >= ROUND_SECONDS:
            return spent / calls


def measure(each, size):
    """The time of a call, with that of its rival if it has one, and its peak memory."""
    with Bench() as bench:
        made = each.make(bench, size)
        calls = made if isinstance(made, tuple) else (made,)
        for call in calls * 2:
            call()
        gc.collect()
        gc.freeze()  # so that no row pays for a collection of what the others imported
        rounds = [[seconds_for_each(call) for call in calls] for _ in range(ROUNDS)]
        before = bench.cache.stats()["total"]
        peak = peak_bytes(calls[0])
        after = bench.cache.stats()["total"]
        assert after["misses"] - before["misses"] == after["stored"] - before["stored"], f"{each.what}: not stored"
        assert not each.counts or after[each.counts] > before[each.counts], f"{each.what}: no {each.counts}"
    ours, *bare = (duration(statistics.median(times)) for times in zip(*rounds, strict=True))
    return f"{ours} ({bare[0]})" if bare else ours, peak


def row(each):
    small, large = each.sizes
    small_time, _ = measure(each, small)
    large_time, peak = measure(each, large)
    return [each.what, f"{small:,} and {large:,} {each.unit}", small_time, large_time, f"{peak / 1e6:.1f} MB"]


if __name__ == "__main__":
    print(f"{machine()}. In brackets is the same call without useby.\n")
    words = sys.argv[1:] or [""]
    chosen = [each for each in CASES if any(word in each.what for word in words)]
    print_table(["What", "Sizes", "Small", "Large", "Memory, large"], map(row, chosen))
