"""`risk=` and the stale-read estimate on real change histories, and what `risk=` adds to a hit.

python benchmarks/risk.py --data FOLDER [--quick] [--whole] [--only budgets,estimates,hit]
"""

import math
import statistics
import tempfile
from functools import partial

from risk_timelines import CEILING, TIMELINES, run
from timing import interleave, per_call, print_table, race, verdict

import useby
from useby.risk.history import make_reads
from useby.risk.simulate import BUDGETS, contract_for, fixed_ttl_with, replay
from useby.testing import FakeClock


def budgets(histories, _):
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


def estimates(histories, _):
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


def hit(_, is_quick):
    clock, calls = FakeClock(), 1_000 if is_quick else 10_000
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
    with tempfile.TemporaryDirectory() as folder:
        first = interleave({name: partial(_first_hit, f"{folder}/{name}", each) for name, each in options.items()}, 21)

    def cell(taken, name):
        return f"{taken[name] * 1e6:.2f} µs ({taken[name] / taken['plain'] - 1:+.0%})"

    rows = [[name, *(cell(taken, name) for taken in (times, first, again))] for name in times]
    print_table(["Contract", "Repeated hit", "First hit, SQLite", "Refetch"], rows)


def _first_hit(folder, options):
    """The round that warms up fills the store."""
    with useby.Cache(f"sqlite:///{folder}", clock=FakeClock(1.8e9), contract=None, ledger=None) as cache:
        tool = cache.tool(name="read", volatility="static", **options)(lambda sku: {"sku": sku, "count": 3})
        tool("opens the store")
        return per_call(tool, [(str(number),) for number in range(300)])


if __name__ == "__main__":
    run(__doc__, {"budgets": budgets, "estimates": estimates, "hit": hit})
