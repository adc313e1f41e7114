"""Measures `refresh_ahead` on hot keys with a slow source, and `prefetch` on recorded tau-bench conversations.

    python benchmarks/ahead.py [--data FOLDER] [--quick] [--shuffle SEED]

FOLDER is as for tau.py. Without it, only the hot keys are measured. Each conversation has a principal of its own, and
learning starts from nothing. The model's thinking is taken to outlast the source, so all that is prefetched after one
call has arrived by the next. The baseline is the same cache without the option.
"""

import argparse
import inspect
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import quantiles
from tempfile import TemporaryDirectory
from threading import Thread, current_thread, main_thread

from tau import LIFETIME, READS, SECONDS_PER_CALL, WRITES, conversations_in, is_success
from timing import machine, print_table

import useby
from useby.testing import FakeClock

SOURCE_SECONDS = 0.2
HOT_LIFETIME = 3.0
HOT_KEYS = 8
READ_EVERY = 0.05  # seconds, for each key


class HotTool:
    """One contender: a tool over a slow source, and how long each of its reads took."""

    def __init__(self, cache, name, **options):
        self.name = name
        self.fetches = fetches = []
        self.waits = []

        def fetch(key: int) -> str:
            fetches.append(key)
            time.sleep(SOURCE_SECONDS)
            return "x" * 1000

        self.read = cache.tool(name=name, volatility="minutes-fresh", **options)(fetch)

    def timed(self, key):
        began = time.perf_counter()
        self.read(key)
        self.waits.append(time.perf_counter() - began)


def hot_keys(lifetimes):
    """Readers come at a steady rate, however long those before them wait. The contenders take turns."""
    with TemporaryDirectory() as folder, useby.Cache(f"sqlite:///{folder}", contract=None) as cache:
        tools = [
            HotTool(cache, "hits only", ttl="1h"),
            HotTool(cache, "plain", ttl=HOT_LIFETIME),
            HotTool(cache, "refresh_ahead", ttl=HOT_LIFETIME, refresh_ahead=True),
        ]
        reads = [(tool, key) for key in range(HOT_KEYS) for tool in tools]
        warming = [Thread(target=tool.read, args=(key,)) for tool, key in reads]
        for thread in warming:
            thread.start()
        for thread in warming:
            thread.join()
        order = random.Random(0)
        with ThreadPoolExecutor(64) as readers:
            end = time.monotonic() + lifetimes * HOT_LIFETIME
            while time.monotonic() < end:
                order.shuffle(reads)
                for tool, key in reads:
                    readers.submit(tool.timed, key)
                    time.sleep(READ_EVERY / len(reads))
    rows = []
    for tool in tools:
        percentiles = quantiles(tool.waits, n=100)
        waited = sum(wait > SOURCE_SECONDS / 10 for wait in tool.waits)
        microseconds = [f"{percentiles[at] * 1e6:,.0f}" for at in (49, 98)]
        calls = f"{len(tool.fetches)} ({len(tool.fetches) / len(tools[1].fetches):.2f}x)"
        rows.append([tool.name, f"{len(tool.waits):,}", *microseconds, waited, calls])
    print_table(["Hot keys", "Reads", "Median µs", "99th percentile µs", "Over 20 ms", "Source calls"], rows)


class Recording:
    """Answers as the conversation's database would. The traces show that only for the calls that were made."""

    def __init__(self):
        self.steps = []
        self.position = 0
        self.reads = 0
        self.waited = False

    def __call__(self, name, arguments):
        self.reads += name in READS
        if current_thread() is main_thread():
            self.waited = True
            return self.steps[self.position][2]
        later = self.steps[self.position + 1 :]
        return next((result for *call, result in later if call == [name, arguments]), "never asked for")


def define_tools(cache, source, conversations, **options):
    """Each takes the arguments that the traces give it, under the contracts of tau.py."""
    names = {name: sorted(arguments) for steps in conversations for name, arguments, _ in steps}

    def body(name):
        def tool(**arguments):
            result = source(name, arguments)
            if name == "get_user_details" and result.startswith("{"):
                user = json.loads(result)
                useby.depends_on(*(f"order:{number}" for number in user.get("orders", ())))
                useby.depends_on(*(f"reservation:{number}" for number in user.get("reservations", ())))
            return result

        if name in READS:
            kind = inspect.Parameter.KEYWORD_ONLY
            tool.__signature__ = inspect.Signature([inspect.Parameter(each, kind) for each in names[name]])
        return tool

    def tags(templates):
        return [template.replace("call[", "").replace("]", "") for template in templates]

    terms = {"volatility": "hours-fresh", "ttl": LIFETIME, "store_if": is_success, "versions": {"source": 1}}
    return {
        name: cache.tool(name=name, reads=tags(READS[name]), **terms, **options)(body(name))
        if name in READS
        else cache.action(name=name, writes=tags(WRITES[name]))(body(name))
        for name in names
    }


def replay(conversations, **options):
    """The reads, those that did not wait for the source, the source's reads, and the wrong results."""
    source = Recording()
    clock = FakeClock()
    reads = ready = wrong = 0
    with useby.Cache("memory://", clock=clock, contract=None, ledger=None) as cache:
        tools = define_tools(cache, source, conversations, **options)
        for number, steps in enumerate(conversations):
            source.steps = steps
            with cache.scope(tenant="shop", principal=number):
                for position, (name, arguments, recorded) in enumerate(steps):
                    source.position = position
                    source.waited = False
                    wrong += tools[name](**arguments) != recorded
                    reads += name in READS
                    ready += not source.waited
                    cache.engine.pool.wait(30)
                    clock.advance(SECONDS_PER_CALL)
    return reads, ready, source.reads, wrong


def conversations(folder, most, seed):
    rows = []
    for name in ("tau_retail", "tau_airline"):
        recorded = list(conversations_in(folder, name))[:most]
        if seed is not None:
            random.Random(seed).shuffle(recorded)
        _, ready_before, calls_before, _ = replay(recorded)
        reads, ready, calls, wrong = replay(recorded, prefetch=True)
        shares = [f"{each / reads:.1%}" for each in (ready_before, ready)]
        rows.append([f"{name} ({len(recorded)})", reads, *shares, f"{calls} ({calls / calls_before:.3f}x)", wrong])
    print_table(["Conversations", "Reads", "Ready without", "Ready with prefetch", "Source calls", "Wrong"], rows)
    if any(row[-1] for row in rows):
        raise SystemExit("Some results differed from the recorded ones.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, metavar="FOLDER")
    parser.add_argument("--quick", action="store_true", help="one lifetime, and the first 20 conversations")
    parser.add_argument("--shuffle", type=int, metavar="SEED", help="take the conversations in another order")
    options = parser.parse_args()
    print(f"{machine()}; useby from {Path(useby.__file__).parent}\n")
    if options.data:
        conversations(options.data, 20 if options.quick else None, options.shuffle)
        print()
    hot_keys(1 if options.quick else 10)


if __name__ == "__main__":
    main()
