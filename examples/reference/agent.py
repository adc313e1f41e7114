"""A support agent for several shops. It answers from a SQL database, names its sources, and takes orders."""

import json
import sqlite3
from contextlib import suppress

import openai

import useby
from useby.context import Conversation
from useby.semantic import model_judge

MODEL = "gpt-4o"
JUDGE_MODEL = "gpt-4o-mini"  # it decides whether two wordings ask the same thing
MOST_STEPS = 6
PROMPT = """You answer a shop's customers. Use only what your tools return, and name each source in square brackets.
Give prices in euros. If the tools do not hold the answer, reply "I do not know."."""


def schema_of(tool) -> dict:
    parameters = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
    function = {"name": tool.__name__, "description": tool.__doc__, "parameters": parameters}
    return {"type": "function", "function": function}


class Agent:
    """Give it a wrapped client: `wrap(openai.OpenAI(), cache, volatility="days-fresh")`.

    Its tools are cached for a day, which is safe while the feed "shop" reports every write to the database.
    """

    def __init__(self, cache: useby.Cache, client: openai.OpenAI, database: sqlite3.Connection) -> None:
        def look_up(table: str, name: str):
            query = f"SELECT value FROM {table} WHERE shop = ? AND name = ?"
            row = database.execute(query, [useby.tenant(), name]).fetchone()
            return row[0] if row else None

        @cache.tool(volatility="days-fresh", reads="stock:{tenant}:{name}", feed="shop")
        def get_stock(name: str) -> int | None:
            """How many of a product are in stock."""
            return look_up("stock", name)

        @cache.tool(volatility="days-fresh", reads="price:{tenant}:{name}", feed="shop")
        def get_price(name: str) -> int | None:
            """A product's price in euros."""
            return look_up("price", name)

        @cache.tool(volatility="days-fresh", reads="article:{tenant}:{name}", feed="shop")
        def get_article(name: str) -> str | None:
            """The help centre's article on a topic."""
            return look_up("article", name)

        @cache.action(writes="stock:{tenant}:{name}", idempotency_key="{ticket}")
        def place_order(name: str, ticket: str) -> str:
            with database:
                sale = "UPDATE stock SET value = value - 1 WHERE shop = ? AND name = ? AND value > 0"
                return "ordered" if database.execute(sale, [useby.tenant(), name]).rowcount else "sold out"

        @cache.action(requires_fresh="price:{tenant}:{name}", idempotency_key="{ticket}")
        def order_at_known_price(name: str, ticket: str) -> str:
            """First the database is asked for the price, since even a feed may be a moment behind."""
            return place_order(name, ticket)

        tools = {tool.__name__: tool for tool in (get_stock, get_price, get_article)}
        schemas = [schema_of(tool) for tool in tools.values()]

        @cache.answer(
            volatility="days-fresh",
            window="1d",
            model=MODEL,
            prompt=PROMPT,
            tools=schemas,
            question="question",
            semantic=True,
            verify=model_judge(client, JUDGE_MODEL),
        )
        def answer(question: str) -> str:
            """It runs only if no stored answer, to these words or to others, can be served or renewed."""
            conversation = Conversation("openai-chat", cache=cache)
            messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": question}]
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
                    result = tools[call.function.name].labelled(**json.loads(call.function.arguments))
                    messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
            useby.do_not_store("it ran out of steps")
            return "I do not know."

        self.cache = cache
        self.answer = answer
        self.get_price = get_price
        self.place_order = place_order
        self.order_at_known_price = order_at_known_price

    def ask(self, shop: str, ticket: str, question: str) -> useby.Result[str]:
        """Each ticket is recorded as a run, so that its answer can be replayed."""
        with self.cache.scope(tenant=shop), self.cache.run(ticket):
            return self.answer.result(question)

    def order(self, shop: str, ticket: str, product: str) -> str:
        """It runs once for each ticket, however often it is retried."""
        with self.cache.scope(tenant=shop), self.cache.run(ticket):
            return self.place_order(product, ticket)

    def order_within(self, shop: str, ticket: str, product: str, most_euros: int) -> str:
        """An order that rests on a cached price. It is not placed if that price has since passed the limit."""
        with self.cache.scope(tenant=shop), self.cache.run(ticket):
            for _ in range(MOST_STEPS):
                price = self.get_price(product)
                if price is None or price > most_euros:
                    return f"not ordered: the price is {price}"
                with suppress(useby.StaleRead):  # the check has cached the new price, so look again
                    return self.order_at_known_price(product, ticket)
            return "not ordered: the price could not be checked"
