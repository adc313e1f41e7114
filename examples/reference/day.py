"""Drives the agent through one day: with no cache, behind two usual caches, and with each of useby's features in turn.

python examples/reference/day.py [--data FOLDER] [--questions N] [--seed N] [--quick]
"""

import argparse
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from agent import JUDGE_MODEL, MODEL, Agent
from provider import Provider, citation, client_of, statement
from setups import SETUPS, STACK, PartialCache, Setup
from world import DAY, Event, Shops, Wordings, banking77_wordings, events_of_day, made_up_wordings

import useby
from useby.core.ext import Timings
from useby.integrations.llm import wrap
from useby.testing import FakeClock

COLUMNS = ["", "Model calls", "Judge calls", "Cost", "Of that, on new wordings", "Tool calls", "Stale", "Mismatched"]
# The clock leaps from one event to the next, and the feed beats only at those.
TIMINGS = Timings(feed_beat=DAY)


@dataclass
class Outcome:
    calls: Counter = field(default_factory=Counter)  # by model
    usd: float = 0.0
    usd_on_new: float = 0.0  # for words that the shop had not been asked before
    tool_calls: int = 0
    stale: int = 0  # answers about the right thing, with a value that it no longer has
    mismatched: int = 0  # answers to another question


class Day:
    """One setup's day, on shops and a provider of its own."""

    def __init__(self, setup: Setup, wordings: Wordings, url: str = "memory://", ledger: str = "memory://") -> None:
        self.setup = setup
        self.clock = FakeClock()
        self.shops = Shops(list(wordings))
        self.provider = Provider(wordings)
        self.outcome = Outcome(self.provider.calls)
        self.cache = PartialCache(setup, url, self.clock, ledger=ledger, contract=None, timings=TIMINGS)
        client = client_of(self.cache.rival.around(self.provider.chat))
        if "wrap" in setup.features:
            wrap(client, self.cache, volatility="days-fresh", window="1d")
        self.agent = Agent(self.cache, client, self.shops.database)
        self.feed = self.cache.feed("shop")
        self.unreported = []  # tags
        self.asked = set()
        self.reused = None  # the last question that no model answered, with its ticket and result

    def run(self, events: list[Event], before_event: Callable[[float], object] = lambda second: None) -> Outcome:
        midnight = self.clock()
        for number, event in enumerate(events):
            before_event(event.second)
            self.clock.now = midnight + event.second
            ticket = f"ticket-{number}"
            if event.kind == "question":
                self.ask(ticket, event)
                continue
            if event.kind == "order":
                self.agent.order(event.shop, ticket, event.topic.name)
            else:
                self.shops.write(event.shop, event.topic)
            self.unreported.append(f"{event.topic.table}:{event.shop}:{event.topic.name}")
            self.follow_database()
        return self.outcome

    def follow_database(self) -> None:
        """What `useby watch` does for PostgreSQL: report each write, and beat only once none is left."""
        if "feed" not in self.setup.features:
            return
        with suppress(useby.StoreUnavailable):
            if self.unreported:
                self.cache.rival.invalidate(*self.unreported)
                self.feed.invalidate(*self.unreported)
                self.unreported.clear()
            self.feed.beat()

    def ask(self, ticket: str, event: Event) -> None:
        self.follow_database()
        outcome = self.outcome
        reads_before = self.shops.reads
        result = self.agent.ask(event.shop, ticket, event.words)
        outcome.tool_calls += self.shops.reads - reads_before
        if (event.shop, event.words) not in self.asked:
            self.asked.add((event.shop, event.words))
            outcome.usd_on_new += self.provider.usd - outcome.usd
        outcome.usd = self.provider.usd

        if not result.data.endswith(citation(event.topic)):
            outcome.mismatched += 1
        elif not result.data.endswith(statement(event.topic, self.shops.value(event.shop, event.topic))):
            outcome.stale += 1
        if result.source != "live":
            self.reused = (event, ticket, result)

    def deploy_and_roll_back(self) -> str:
        """A new release shares no answer with the old one, whose own are still there after a rollback."""
        event = self.reused[0]
        self.agent.ask(event.shop, "before-deploy", event.words)
        # As if the process had been started again on the same store, with USEBY_DEPLOY=v2.
        with self.cache.override(self.cache.engine.store, deploy="v2", ledger="memory://"):
            deployed = self.agent.ask(event.shop, "after-deploy", event.words)
        rolled_back = self.agent.ask(event.shop, "after-rollback", event.words)
        return f"the same question's answer is {deployed.source}, and after a rollback it is {rolled_back.source}."

    def order_after_price_rise(self) -> str:
        """The cached price is within the customer's limit. The true one is not, and no feed has said so yet."""
        shop = self.reused[0].shop
        topic = next(topic for topic in self.provider.topics.values() if topic.table == "price")
        with self.cache.scope(tenant=shop):
            limit = self.agent.get_price(topic.name)
        self.shops.write(shop, topic)
        return f"{topic.name}, for at most {limit}, is {self.agent.order_within(shop, 'limited', topic.name, limit)}."

    def dispute(self) -> str:
        """Three weeks on, a customer asks what they were told, and why."""
        event, ticket, then = self.reused
        self.clock.advance("21d")
        usd_before = self.provider.usd
        self.shops.write(event.shop, event.topic)
        with self.cache.scope(tenant=event.shop), self.cache.replay(ticket):
            replayed = self.agent.answer.result(event.words)
        assert replayed.for_model() == then.for_model()
        assert self.provider.usd == usd_before
        return f"{event.words} {replayed.data} (as of {replayed.as_of:%Y-%m-%d %H:%M})"


def read_arguments(description: str) -> tuple[Wordings, list[Event]]:
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("--data", type=Path, help="a folder with banking77 as JSON Lines, to draw the questions from")
    parser.add_argument("--questions", type=int, default=2000)
    parser.add_argument("--quick", action="store_const", dest="questions", const=100, help="100 questions")
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    if given.questions < 1:
        parser.error("--questions must be 1 or more.")
    try:
        wordings = banking77_wordings(given.data) if given.data else made_up_wordings()
    except FileNotFoundError:
        parser.error(f"{given.data} has neither banking77.jsonl nor banking77.jsonl.gz.")
    return wordings, events_of_day(wordings, given.questions, given.seed)


def print_row(title: str, outcome: Outcome) -> None:
    cells = [
        title,
        f"{outcome.calls[MODEL]:,}",
        f"{outcome.calls[JUDGE_MODEL]:,}",
        f"${outcome.usd:.3f}",
        f"${outcome.usd_on_new:.3f}",
        f"{outcome.tool_calls:,}",
        f"{outcome.stale:,}",
        f"{outcome.mismatched:,}",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


def compare(wordings: Wordings, events: list[Event]) -> None:
    """Print a row for each setup, and then how the last of them did against the strongest rival."""
    questions = [(event.shop, event.words) for event in events if event.kind == "question"]
    kinds = Counter(event.kind for event in events)
    print(f"{len(questions):,} questions, of which {len(set(questions)):,} are in words that are new to their shop.")
    print(f"{kinds['order']:,} orders, and {kinds['write']:,} writes that no action reports.")
    print("The model is scripted, and the judge is simulated.\n")
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    outcomes = {}
    for setup in SETUPS:
        day = Day(setup, wordings)
        with day.cache:
            outcomes[setup] = day.run(events)
            print_row(setup.title, day.outcome)
            if setup is SETUPS[-1] and day.reused:
                print(f"\nAfter a deploy, {day.deploy_and_roll_back()}")
                print(f"After an unreported price rise: {day.order_after_price_rise()}")
                print(f"Replayed three weeks later: {day.dispute()}")
    stack = outcomes[STACK]
    ours = outcomes[SETUPS[-1]]
    print(
        f"Against {STACK.title}: {stack.usd / ours.usd:.2f}x less cost, and "
        f"{stack.tool_calls / ours.tool_calls:.2f}x fewer tool calls. Wrong answers: "
        f"{(ours.stale + ours.mismatched) / len(questions):.2%}, to {stack.stale / len(questions):.2%}."
    )


if __name__ == "__main__":
    compare(*read_arguments(__doc__))
