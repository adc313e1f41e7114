"""A support agent for several shops: cited answers from documents and a SQL database, and orders.

It reads its settings from the environment: USEBY_URL and USEBY_LEDGER for the cache, OPENAI_BASE_URL and OPENAI_API_KEY
for the model, and SHOP_FOLDER for the data.
"""

import json
import os
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import openai

import useby
from useby.context import Conversation
from useby.integrations.llm import wrap
from useby.sources.files import corpus_version, file_reader
from useby.sources.sql import sql_reader

MODEL = "gpt-4o"
MOST_STEPS = 6
PROMPT = """You answer a shop's customers. Use only the passages and tool results that you are given, and name each
source in square brackets. Give prices in euros. If they do not hold the answer, reply "I do not know."."""

folder = Path(os.environ["SHOP_FOLDER"])
cache = useby.Cache(require_tenant=True)
client = wrap(openai.OpenAI(), cache, volatility="days-fresh")


def connect() -> sqlite3.Connection:
    return sqlite3.connect(folder / "shop.db")


query = sql_reader(cache, connect, name="products", dialect="sqlite", volatility="days-fresh")
read_document = file_reader(cache, folder / "documents", name="read_document")
documents_version = corpus_version(cache, folder / "documents", name="documents")


@cache.tool(volatility="days-fresh")
def search(question: str) -> str | None:
    """The document whose title shares the most words with the question. Put your own index here."""
    documents_version()  # a search depends on every document, not only on the one that it finds
    words = set(re.findall(r"\w{4,}", question.lower()))
    paths = sorted((folder / "documents" / useby.tenant()).glob("*.md"))
    best = max(paths, key=lambda path: len(words & set(path.stem.split("-"))), default=None)
    return f"{useby.tenant()}/{best.name}" if best and words & set(best.stem.split("-")) else None


def column_of(product: str, column: str) -> int | None:
    rows = query(f"SELECT {column} FROM products WHERE shop = ? AND name = ?", [useby.tenant(), product])
    return rows[0][0] if rows else None


@cache.tool(volatility="minutes-fresh", ttl="5m", reads="stock:{tenant}:{product}")
def get_stock(product: str) -> int | None:
    """How many of a product are in stock."""
    return column_of(product, "stock")


@cache.tool(volatility="hours-fresh")
def get_price(product: str) -> int | None:
    """A product's price in euros."""
    return column_of(product, "price")


@cache.action(writes="stock:{tenant}:{product}", requires_fresh="stock:{tenant}:{product}", idempotency_key="{ticket}")
def place_order(product: str, ticket: str) -> str:
    with closing(connect()) as database, database:
        sale = "UPDATE products SET stock = stock - 1 WHERE shop = ? AND name = ? AND stock > 0"
        return "ordered" if database.execute(sale, [useby.tenant(), product]).rowcount else "sold out"


def schema(name: str, description: str) -> dict:
    parameters = {"type": "object", "properties": {"product": {"type": "string"}}, "required": ["product"]}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


READS = {tool.__name__: tool.labelled for tool in (get_stock, get_price)}
READ_SCHEMAS = [schema(tool.__name__, tool.__doc__) for tool in (get_stock, get_price)]
ORDER_SCHEMA = schema("place_order", "Order one of a product. Check its stock first.")


def loop(text: str, tools: dict, schemas: list[dict]) -> str:
    conversation = Conversation("openai-chat", cache=cache)
    messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": text}]
    for _ in range(MOST_STEPS):
        request = conversation.prepare({"model": MODEL, "messages": messages, "tools": schemas})
        reply = client.chat.completions.create(**request).choices[0].message
        if not reply.tool_calls:
            if "I do not know" in reply.content:
                useby.do_not_store("the model abstained")
            return reply.content
        messages.append(reply.to_dict())
        for call in reply.tool_calls:
            if conversation.is_recovery(call):
                messages.append(conversation.recover(call))
                continue
            try:
                result = tools[call.function.name](**json.loads(call.function.arguments))
            except useby.StaleRead as error:
                result = str(error)  # it gives the model the new value
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    useby.do_not_store("it ran out of steps")
    return "I do not know."


@cache.answer(
    volatility="days-fresh", model=MODEL, prompt=PROMPT, tools=READ_SCHEMAS, question="question", semantic=True
)
def answer(question: str) -> str:
    """It runs only after the exact cache and the semantic one have missed."""
    if path := search(question):
        return loop(f"{question}\n\n[{path}]\n{read_document(path)}", READS, READ_SCHEMAS)
    return loop(question, READS, READ_SCHEMAS)


def ask(shop: str, ticket: str, question: str) -> useby.Result[str]:
    with cache.scope(tenant=shop), cache.run(ticket):
        return answer.result(question)


def order(shop: str, ticket: str, request: str) -> str:
    """An order never goes through `answer`, where it could match a question about ordering."""
    tools = READS | {"place_order": lambda product: place_order.labelled(product, ticket)}
    with cache.scope(tenant=shop), cache.run(ticket):
        return loop(request, tools, [*READ_SCHEMAS, ORDER_SCHEMA])
