"""`risk=` and the stale-read estimate on real change histories, and what `risk=` adds to a hit.

    python benchmarks/risk.py --data FOLDER [--quick] [--only budgets,estimates,answers,refiner,hit]

FOLDER holds timeline_NAME.jsonl (or .jsonl.gz) for parking, releases, ipranges and sp500. They record no requests, so
each key is read at random moments: as often as the others ("even"), or by 1/rank ("zipf").
"""

import argparse
import math
import os
import random
import statistics
from bisect import bisect_left
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")

from timing import machine, print_table, race, verdict

import useby
from useby.core.units import DAY, HOUR, MINUTE
from useby.risk.history import load_history, make_reads
from useby.risk.simulate import BUDGETS, contract_for, fixed_ttl_with, replay
from useby.risk.train import sightings_in_history, train
from useby.testing import FakeClock

# The class that an owner would declare, and the mean time between two reads of a key.
TIMELINES = {
    "parking": ("minutes-fresh", 2 * MINUTE),
    "releases": ("days-fresh", 4 * HOUR),
    "ipranges": ("hours-fresh", 30 * MINUTE),
    "sp500": ("static", DAY),
}
CEILING = 365 * DAY  # the best fixed TTL has none


def budgets(histories):
    rows = []
    for name, history in histories.items():
        volatility, every = TIMELINES[name]
        for traffic in ("even", "zipf"):
            reads = make_reads(history, every, traffic)
            outcomes = [replay(history, reads, contract_for(volatility, ttl=CEILING, risk=risk)) for risk in BUDGETS]
            gains = [fixed_ttl_with(history, reads, each.calls) / max(each.stale, 1) for each in outcomes]
            is_kept = all(each.stale_share <= risk for each, risk in zip(outcomes, BUDGETS, strict=True))
            rows.append(
                [
                    name,
                    traffic,
                    " / ".join(f"{each.stale_share:.2%}" for each in outcomes),
                    verdict(is_kept),
                    " / ".join(f"{each.calls / each.reads:.1%}" for each in outcomes),
                    " / ".join(f"{gain:.2f}x" for gain in gains),
                    f"{sum(map(_covers, outcomes))} of 3",
                    f"{_hindsight_gain(history, reads, outcomes[1].calls):.2f}x",
                ]
            )
    header = ["Timeline", "Reads", "Stale at 1 / 5 / 10%", "Budget", "Calls", "Fewer stale than best TTL", "Covered"]
    print_table([*header, "Known paces, at 5%"], rows)


def _covers(outcome):
    return outcome.estimate["low"] <= outcome.stale_share <= outcome.estimate["high"]


def _hindsight_gain(history, reads, calls):
    """What one TTL for each key gives, by the square-root rule, when every pace and read rate is known beforehand."""
    roots = {key: math.sqrt((len(history.keys[key].times) - 0.9) * len(each)) for key, each in reads.items() if each}
    scale = (history.end - history.start) * sum(roots.values()) / calls
    each_key = [
        replay(history, {key: reads[key]}, contract_for("static", ttl=scale / root), is_measured=False)
        for key, root in roots.items()
    ]
    stale = sum(each.stale for each in each_key)
    return fixed_ttl_with(history, reads, sum(each.calls for each in each_key)) / max(stale, 1)


def estimates(histories):
    """With fixed TTLs, from a thirtieth of the usual gap between changes to twice that gap."""
    rows = []
    for name, history in histories.items():
        volatility, every = TIMELINES[name]
        outcomes = [
            replay(history, reads, contract_for(volatility, ttl=history.usual_gap() * part))
            for seed, traffic in enumerate(("even", "zipf", "zipf"), 1)
            for reads in [make_reads(history, every, traffic, seed)]
            for part in (1 / 30, 1 / 5, 2)
        ]
        error = statistics.median(abs(each.estimate["rate"] / each.stale_share - 1) for each in outcomes)
        width = statistics.median(
            (each.estimate["high"] - each.estimate["low"]) / each.stale_share for each in outcomes
        )
        rows.append([name, f"{sum(map(_covers, outcomes))} of {len(outcomes)}", f"{error:.0%}", f"{width:.0%}"])
    print_table(["Timeline", "Fixed TTLs covered", "Median error", "Median width"], rows)


def answers(histories, asked):
    """Through the real engine. There are 100 questions of Zipf popularity, each on one or two keys."""
    rows = []
    for name, history in histories.items():
        volatility, every = TIMELINES[name]
        chance = random.Random(0)
        keys = sorted(key for key, timeline in history.keys.items() if timeline.times[0] == history.start)
        questions = [tuple(chance.sample(keys, chance.choice((1, 2)))) for _ in range(100)]
        # Each question is asked as often as a key is read above, so the stream covers the start of the history.
        span = min(asked * every / len(questions), history.end - history.start)
        moments = sorted(history.start + chance.random() * span for _ in range(asked))
        stream = list(zip(moments, chance.choices(range(100), [1 / n for n in range(1, 101)], k=asked), strict=True))
        for risk in (0.01, 0.05):
            models, tools, stale = _ask_useby(history, volatility, risk, questions, stream)
            plain = _at_staleness(_ask_ttl_answers, history, questions, stream, stale)
            stack = _at_staleness(_ask_stack, history, questions, stream, stale)
            ratios = [f"{plain[0] / models:.1f}x", f"{stack[0] / models:.2f}x", f"{stack[1] / tools:.2f}x"]
            rows.append([name, risk, f"{stale / asked:.2%}", f"{models:,}", *ratios])
    header = ["Timeline", "risk", "Stale", "Model calls", "Fewer than TTL answers", "Fewer than the stack"]
    print_table([*header, "Fewer tool calls than the stack"], rows)


def _truth(history, keys, now):
    return [history.keys[key].at(now) for key in keys]


def _ask_useby(history, volatility, risk, questions, stream):
    clock, stale = FakeClock(history.start), 0
    with useby.Cache("memory://", clock=clock, contract=None) as cache:

        @cache.tool(volatility=volatility, ttl=CEILING, risk=risk)
        def read(key: str):
            return history.keys[key].at(clock())

        @cache.answer(volatility="static", ttl=CEILING, model="none", prompt="")
        def ask(number: int) -> list:
            return [read(key) for key in questions[number]]

        for clock.now, number in stream:
            stale += ask(number) != _truth(history, questions[number], clock.now)
        layers = cache.stats()["layers"]
    return layers["answer"]["misses"], layers["tool"]["misses"], stale


def _ask_ttl_answers(history, questions, stream, ttl):
    held, models, stale = {}, 0, 0
    for now, number in stream:
        truth = _truth(history, questions[number], now)
        if number not in held or now >= held[number][0]:
            held[number], models = (now + ttl, truth), models + 1
        stale += held[number][1] != truth
    return models, 0, stale


def _ask_stack(history, questions, stream, ttl):
    """A TTL tool cache under an exact prompt cache that never evicts. Like useby here, it calls the model once."""
    held, prompts, tools, stale = {}, set(), 0, 0
    for now, number in stream:
        for key in questions[number]:
            if key not in held or now >= held[key][0]:
                held[key], tools = (now + ttl, history.keys[key].at(now)), tools + 1
        values = [held[key][1] for key in questions[number]]
        prompts.add((number, *values))
        stale += values != _truth(history, questions[number], now)
    return len(prompts), tools, stale


def _at_staleness(ask, history, questions, stream, stale):
    """With a TTL, found in hindsight, that is just past that many stale answers: the rounding favours the peer."""
    lengths = [1.04**step for step in range(450)]
    found = bisect_left(lengths, stale, key=lambda ttl: ask(history, questions, stream, ttl)[2])
    return ask(history, questions, stream, lengths[min(found, len(lengths) - 1)])


def refiner(histories):
    """Trained on the first half of each history, and judged by the stale reads of the second."""
    rows = []
    for name, history in histories.items():
        volatility, every = TIMELINES[name]
        middle = (history.start + history.end) / 2
        reads = make_reads(history, every)
        early = {key: [each for each in moments if each < middle] for key, moments in reads.items()}
        late = {key: [each for each in moments if each >= middle] for key, moments in reads.items()}
        training = train(sightings_in_history(history, early, volatility, 0.05))
        gains = []
        for network in (None, training.network)[: 1 + (training.network is not None)]:
            outcome = replay(history, late, contract_for(volatility, ttl=CEILING, risk=0.05), refiner=network)
            gains.append(
                f"{fixed_ttl_with(history, late, outcome.calls) / outcome.stale:.2f}x, {outcome.stale_share:.1%}"
            )
        losses = "-" if training.plain_loss is None else f"{training.plain_loss:.4f} / {training.refined_loss:.4f}"
        rows.append([name, losses, training.verdict.partition(":")[0], *[*gains, "-"][:2]])
    print_table(["Timeline", "Loss, plain / refined", "Refiner", "Plain: gain, stale", "Refined: gain, stale"], rows)


def hit(calls):
    clock = FakeClock()
    with useby.Cache("memory://", clock=clock, contract=None) as cache:
        options = {"plain": {}, "risk": {"risk": 0.01}, "min_confidence": {"min_confidence": 0.9}}
        tools = {
            name: cache.tool(name=name, volatility="static", **each)(lambda sku: {"sku": sku, "count": 3})
            for name, each in options.items()
        }
        times = race({name: lambda tool=tool: tool("A-1") for name, tool in tools.items()}, calls, rounds=41)
        strict = cache.scope(freshness="strict")

        def refetch(tool):
            clock.advance(1)
            with strict:
                tool("A-1")

        again = race({name: lambda tool=tool: refetch(tool) for name, tool in tools.items()}, calls // 50)
    rows = [
        [name, f"{times[name] * 1e6:.2f} µs", f"{times[name] / times['plain'] - 1:+.1%}", f"{again[name] * 1e6:.0f} µs"]
        for name in times
    ]
    print_table(["Contract", "Hit", "Against plain", "Refetch"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--quick", action="store_true", help="the first twentieth of each history")
    parser.add_argument("--only", default="budgets,estimates,answers,refiner,hit")
    parser.add_argument("--timelines", default=",".join(TIMELINES))
    options = parser.parse_args()
    histories = {}
    for name in options.timelines.split(","):
        path = options.data / f"timeline_{name}.jsonl"
        history = load_history(path if path.exists() else path.with_suffix(".jsonl.gz"))
        histories[name] = history.until(history.start + (history.end - history.start) / (20 if options.quick else 1))
    parts = {
        "budgets": lambda: budgets(histories),
        "estimates": lambda: estimates(histories),
        "answers": lambda: answers(histories, 2_000 if options.quick else 60_000),
        "refiner": lambda: refiner(histories),
        "hit": lambda: hit(1_000 if options.quick else 10_000),
    }
    print(machine(), end="\n\n")
    for part in options.only.split(","):
        parts[part]()


if __name__ == "__main__":
    main()
