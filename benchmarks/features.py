"""Each feature of the decorators, from 1 KB to 1 MB, for time and memory.

python benchmarks/features.py

The store is SQLite. A row fails if one of its calls was not cached, as under a safety rule.
"""

import asyncio
import os
from contextlib import ExitStack
from functools import partial
from itertools import count
from tempfile import TemporaryDirectory

import pydantic
import records
from timing import duration, machine, peak_bytes, print_table, race

import useby
from useby.testing import FakeClock

SIZES = {"1 KB": (1_000, 200), "100 KB": (100_000, 10), "1 MB": (1_000_000, 1)}  # bytes, and calls in a round
ROUNDS = 5
KEY = "a-key-for-this-benchmark-only"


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


def features(folder, size, stack):
    """By name, a call that uses the feature once."""
    clock = FakeClock()
    value = records.search_results(size)
    numbers = count()
    products = [Product(**each) for each in value["results"]]
    cache = useby.Cache(f"sqlite:///{folder}/plain", clock=clock)
    hooked = useby.Cache(f"sqlite:///{folder}/hooked", clock=clock, hooks=[id])
    moving = useby.Cache(f"sqlite:///{folder}/moving", clock=(moving_clock := FakeClock()))
    shared = useby.Cache(f"sqlite:///{folder}/shared", clock=clock)  # once it has met a tenant, each call needs one
    os.environ["USEBY_ENCRYPTION_KEY"] = KEY
    encrypted = useby.Cache(f"sqlite:///{folder}/encrypted", clock=clock)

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

    @cache.tool(volatility="hours-fresh")
    async def awaited():
        return value

    run = stack.enter_context(asyncio.Runner()).run
    search = tool("search")
    secret = tool("secret", encrypted)
    secret()  # its ledger opens here, and reads the key
    del os.environ["USEBY_ENCRYPTION_KEY"]
    fed = tool("fed", feed="shop")
    stack.enter_context(cache.feed("shop")).beat()
    size_of = cache.tool(volatility="static", name="size_of")(lambda argument: len(argument))
    renewed = answer("renewed", moving, tool("expiring", moving, "minutes-fresh"))

    def in_a_new_scope():
        with shared.scope(tenant="acme", principal="u7"):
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

    scoped = tool("scoped", shared)
    with cache.run("run"):
        search()
    return [cache, hooked, moving, shared, encrypted], {
        "Hit": search,
        "Hit, awaited, with a turn of the event loop": lambda: run(awaited()),
        "Hit, under `feed`": fed,
        "Hit, under `refresh_ahead`": tool("refreshed", refresh_ahead=True),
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
        "Miss, encrypted": lambda: secret(next(numbers)),
        "Miss of pydantic models": lambda: models(next(numbers)),
        "`explain`": search.explain,
        "A run of one step": in_a_run,
        "Its replay": in_a_replay,
        "Action, with one tag": partial(cache.action(name="action", writes="tag")(lambda argument: None), value),
    }


def check_all_stored(cache):
    for name, counts in cache.stats()["functions"].items():
        assert name == "live" or counts["misses"] <= counts["stored"], f"{name} was not cached"


def time_features():
    columns = []
    peaks = {}
    for size, calls in SIZES.values():
        with TemporaryDirectory() as folder:
            with ExitStack() as stack:
                caches, calling = features(folder, size, stack)
                columns.append(race(calling, calls, ROUNDS))
                if size == SIZES["1 MB"][0]:
                    peaks = {name: peak_bytes(call) for name, call in calling.items()}
            for cache in caches:
                check_all_stored(cache)
                cache.close()
    print_table(
        ["What", *SIZES, "Memory at 1 MB"],
        [[name, *(duration(each[name]) for each in columns), f"{peak / 1e6:.1f} MB"] for name, peak in peaks.items()],
    )


if __name__ == "__main__":
    print(f"{machine()}\n")
    time_features()
