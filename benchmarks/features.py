"""Each feature of the decorators, from 1 KB to 1 MB, for time and memory; and how quickly each command starts.

python benchmarks/features.py
"""

import subprocess
import sys
import time
import tracemalloc
from functools import partial
from itertools import count
from tempfile import TemporaryDirectory

import pydantic
import records
from timing import duration, interleave, machine, print_table, race, verdict

import useby
from useby.testing import FakeClock

SIZES = {"1 KB": (1_000, 200), "100 KB": (100_000, 10), "1 MB": (1_000_000, 2)}  # bytes, and calls in a round
ROUNDS = 5
COMMANDS = ["--help", "stats", "invalidate tag", "runs", "show run", "verify run", "doctor", "suggest"]


class Warehouse(pydantic.BaseModel):
    code: str
    units: int


class Product(pydantic.BaseModel):
    sku: str
    name: str
    price: float
    in_stock: bool
    warehouses: list[Warehouse]
    labels: list[str]
    discontinued_on: None


def features(folder, size):
    """By name, a call that uses the feature once."""
    clock, value, numbers = FakeClock(), records.search_results(size), count()
    products = [Product(**each) for each in value["results"]]
    cache = useby.Cache(f"sqlite:///{folder}/plain", clock=clock)
    hooked = useby.Cache(f"sqlite:///{folder}/hooked", clock=clock, hooks=[id])
    moving = useby.Cache(f"sqlite:///{folder}/moving", clock=(moving_clock := FakeClock()))

    def tool(name, cache=cache, volatility="hours-fresh", **options):
        return cache.tool(volatility=volatility, name=name, **options)(lambda key=None: value)

    def answer(name, cache, search):
        return cache.answer(volatility="static", name=name, model="m", prompt="p")(lambda: search()["query"])

    @cache.tool(volatility="hours-fresh")
    def models(key=None) -> list[Product]:
        return products

    @cache.tool(volatility="hours-fresh")
    def stream():
        yield from value["results"]

    search, size_of = tool("search"), cache.tool(volatility="static", name="size_of")(lambda argument: len(argument))
    renewed = answer("renewed", moving, tool("expiring", moving, "minutes-fresh"))

    def in_a_new_scope():
        with cache.scope(tenant="acme", principal="u7"):
            scoped()

    def renewal():
        moving_clock.advance(61)
        assert renewed.result().source in ("renewed", "live")

    def in_a_run():
        with cache.run(next(numbers)):
            search()

    def in_a_replay():
        with cache.replay("run"):
            search()

    scoped = tool("scoped")
    with cache.run("run"):
        search()
    return [cache, hooked, moving], {
        "Hit": search,
        "Hit, opening a scope for it": in_a_new_scope,
        "Hit, with a hook": tool("hooked", hooked),
        "Hit, by `result`": search.result,
        "Hit, by `labelled`": search.labelled,
        "Hit, and its `envelope`": lambda: search.result().envelope(),
        "Hit of pydantic models": models,
        "Hit of a stream, read to its end": lambda: list(stream()),
        "Hit, with an argument of that size": partial(size_of, value),
        "Hit of an answer that read that much": answer("answer", cache, search),
        "The same, with a real-time tool": answer("confirmed", cache, tool("live", volatility="real-time")),
        "Renewal of an answer": renewal,
        "Miss": lambda: search(next(numbers)),
        "Miss of pydantic models": lambda: models(next(numbers)),
        "`explain`": search.explain,
        "A run of one step": in_a_run,
        "Its replay": in_a_replay,
        "Action, with one tag": partial(cache.action(name="action", writes="tag")(lambda argument: None), value),
    }


def peak_bytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def time_features():
    columns, peaks = [], {}
    for size, calls in SIZES.values():
        with TemporaryDirectory() as folder:
            caches, calling = features(folder, size)
            columns.append(race(calling, calls, ROUNDS))
            if size == SIZES["1 MB"][0]:
                peaks = {name: peak_bytes(call) for name, call in calling.items()}
            for cache in caches:
                cache.close()
    print_table(
        ["What", *SIZES, "Memory at 1 MB"],
        [[name, *(duration(each[name]) for each in columns), f"{peak / 1e6:.1f} MB"] for name, peak in peaks.items()],
    )


def seconds_to_run(folder, *arguments):
    started = time.perf_counter()
    subprocess.run([sys.executable, "-I", *arguments], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def time_commands():
    with TemporaryDirectory() as folder:
        with useby.Cache(f"sqlite:///{folder}/.useby") as cache, cache.run("run"):
            tool = cache.tool(volatility="static", name="tool")(records.product)
            for number in range(1000):
                tool(number)
        runs = {f"`useby {command}`": ["-m", "useby", *command.split()] for command in COMMANDS}
        runs["Python alone"] = ["-c", ""]
        times = interleave({name: partial(seconds_to_run, folder, *each) for name, each in runs.items()}, ROUNDS)
    print_table(
        ["Command, on 1,000 entries and steps", "Time", "Target"],
        [[name, duration(t), f"150 ms, {verdict(t < 0.15)}" * ("--help" in name)] for name, t in times.items()],
    )


if __name__ == "__main__":
    print(f"{machine()}\n")
    time_features()
    time_commands()
