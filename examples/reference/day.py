"""Drives the agent through one day, with no cache, behind a one-hour TTL, and with useby.

python examples/reference/day.py [--questions N]

USEBY_URL and USEBY_LEDGER choose where useby keeps things: by default, SQLite in a temporary folder.
"""

import argparse
import importlib
import json
import os
import sys
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import genai_prices
from world import World, model

from useby.testing import FakeClock
from useby.testing.model_server import ModelServer

DAY, HOUR = 86_400, 3_600
# By the hour at which each begins: the release, and what happens. v2 is deployed, and then rolled back.
SHIFTS = {0: ("v1", ""), 10: ("v1", "re-index"), 13: ("v2", ""), 15: ("v1", ""), 18: ("v1", "outage"), 19: ("v1", "")}
LAYERS = {"search": "search", "stock": "get_stock", "price": "get_price", "SQL": "products", "model": "openai-chat"}


def price(request):
    """Metered at the stand-in, and not by useby: four characters to a token, and a short reply."""
    usage = genai_prices.Usage(input_tokens=len(json.dumps(request)) // 4, output_tokens=10)
    return float(genai_prices.calc_price(usage, request["model"]).total_price)


@dataclass
class Outcome:
    sources: Counter = field(default_factory=Counter)
    usd: Counter = field(default_factory=Counter)  # spent on "cold" and on "repeated" questions
    questions: Counter = field(default_factory=Counter)
    wrong: int = 0
    model_calls: int = 0
    stats: dict = field(default_factory=dict)
    disputed: tuple = ()


class Day:
    def __init__(self, agent, server, way, url, ledger, outage):
        self.agent, self.server, self.way, self.outage = agent, server, way, outage
        self.world, self.clock, self.outcome = World(agent.folder), FakeClock(), Outcome()
        self.settings = {"url": url, "ledger": ledger, "clock": self.clock, "mode": "on" if way == "useby" else "off"}
        self.kept, self.asked = {}, set()
        self.tickets = (f"{os.urandom(4).hex()}-{number}" for number in range(10**9))

    def run(self, questions):
        print(f"Running the day: {self.way}.", file=sys.stderr)
        self.server.requests.clear()
        for (start, (release, event)), end in zip(SHIFTS.items(), [*list(SHIFTS)[1:], 24], strict=True):
            if event == "re-index":
                self.world.reindex()
            # As if the process had been started again with another USEBY_DEPLOY, and on our clock.
            with self.agent.cache.override(**self.settings, deploy=release):
                with self.outage() if event == "outage" else nullcontext():
                    for _ in range(questions * (end - start) // 24):
                        self.clock.advance(DAY / questions)
                        self.step(release)
                self.outcome.stats = self.agent.cache.stats()
        self.outcome.model_calls = len(self.server.requests)
        return self.outcome

    def step(self, release):
        world, outcome = self.world, self.outcome
        if (chance := world.random.random()) < 0.05:
            shop, product = world.pick()
            assert self.agent.order(shop, next(self.tickets), f"Order a {product}.") in ("ordered", "sold out")
        elif chance < 0.1:
            world.change_a_product()
        shop, question, truth = world.question()
        sent = len(self.server.requests)
        text = self.ask(shop, question, release)
        kind = "repeated" if (shop, question) in self.asked else "cold"
        self.asked.add((shop, question))
        outcome.questions[kind] += 1
        outcome.usd[kind] += sum(map(price, self.server.requests[sent:]))
        outcome.wrong += truth not in text

    def ask(self, shop, question, release):
        key = shop, question, release
        if self.way == "one-hour TTL" and self.clock() < self.kept.get(key, (0, ""))[0]:
            self.outcome.sources["cached"] += 1
            return self.kept[key][1]
        result = self.agent.ask(shop, ticket := next(self.tickets), question)
        self.kept[key] = self.clock() + HOUR, result.data
        self.outcome.sources[result.source] += 1
        if result.source in ("cached", "renewed") and "stock" in result.data:
            self.outcome.disputed = self.outcome.disputed or (shop, ticket, question, result)
        return result.data

    def dispute(self):
        """Three weeks on, a customer asks what they were told, and why."""
        shop, ticket, question, then = self.outcome.disputed
        self.clock.advance("21d")
        self.world.sql("UPDATE products SET stock = stock + 100")
        cache, calls = self.agent.cache, len(self.server.requests)
        with cache.override(**self.settings, deploy="v3"), cache.scope(tenant=shop):
            with cache.replay(ticket):
                replayed = self.agent.answer.result(question)
            assert replayed.for_model() == then.for_model()
            assert cache.snapshot(then.cache_id).data == then.data
        assert len(self.server.requests) == calls
        return f"{question} {replayed.data} (as of {replayed.as_of:%Y-%m-%d %H:%M})"


def compare(questions, url=None, ledger=None, outage=nullcontext):
    """Each way's outcome, and the disputed answer. `outage` is a block during which the store is down."""
    with TemporaryDirectory() as folder, ModelServer(model) as server:
        os.environ.update(SHOP_FOLDER=folder, OPENAI_BASE_URL=server.openai_url, OPENAI_API_KEY="none")
        World(Path(folder))
        agent = importlib.import_module("agent")
        outcomes = {
            way: Day(agent, server, way, "memory://", "memory://", nullcontext).run(questions)
            for way in ("no cache", "one-hour TTL")
        }
        day = Day(agent, server, "useby", url or f"sqlite:///{folder}/cache", ledger or f"sqlite:///{folder}", outage)
        return outcomes | {"useby": day.run(questions)}, day.dispute()


def layers_of(outcome):
    """Each layer's name, the reads that reached it, and its hit rate."""
    left = outcome.sources.total()
    for layer, sources in {"exact answer": ("cached", "renewed"), "semantic answer": ("semantic",)}.items():
        hits = sum(outcome.sources[source] for source in sources)
        yield layer, left, hits / left
        left -= hits
    for layer, name in LAYERS.items():
        row = outcome.stats["functions"][name]
        yield layer, row["calls"], row["hit_rate"]


def report(outcomes, disputed):
    print(
        "| | Model calls | $ for 1,000 cold questions | $ for 1,000 repeated | Wrong answers |\n|---|---|---|---|---|"
    )
    for way, outcome in outcomes.items():
        cold, repeated = (1000 * outcome.usd[kind] / outcome.questions[kind] for kind in ("cold", "repeated"))
        print(f"| {way} | {outcome.model_calls:,} | {cold:.2f} | {repeated:.2f} | {outcome.wrong} |")
    print("\n| useby's layer | Reads that reached it | Hit rate |\n|---|---|---|")
    for layer, reads, rate in layers_of(outcomes["useby"]):
        print(f"| {layer} | {reads:,} | {rate:.0%} |")
    print(f"\nReplayed three weeks later: {disputed}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--questions", type=int, default=1200)
    report(*compare(parser.parse_args().questions, os.environ.get("USEBY_URL"), os.environ.get("USEBY_LEDGER")))
