"""Hits, misses, import time and a stampede, on the default store, beside diskcache.memoize.

python benchmarks/core.py [--quick]
"""

import argparse
import asyncio
import multiprocessing
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import count, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import diskcache
import records
from timing import ROUNDS, Row, duration, interleave, machine, per_await, per_call, print_ratios, print_table, verdict

import useby

LIBRARIES = ("useby", "diskcache")
PROCESSES, THREADS = 4, 16

values = {
    "1 KB of records": records.search_results(1_000),
    "1 KB string": records.text(1_000),
    "100 KB of records": records.search_results(100_000),
    "100 KB string": records.text(100_000),
}
source_calls = Counter()


def search(sku, shape):
    source_calls["search"] += 1
    return values[shape]


async def search_async(sku, shape):
    return search(sku, shape)


def slow_search(sku, log):
    with open(log, "a") as file:
        file.write(".")
    time.sleep(0.5)
    return sku


@contextmanager
def cached(library, folder, body=search):
    """`body` behind a library's cache, with a tag and an hour's lifetime, and that cache."""
    if library == "useby":
        with useby.Cache(f"sqlite:///{folder}/useby", contract=None) as cache:
            yield cache.tool(volatility="hours-fresh", reads="stock:{sku}")(body), cache
        return
    with diskcache.Cache(f"{folder}/diskcache") as cache:
        memoized = cache.memoize("search", expire=3600, tag="stock")(search if body is search_async else body)

        async def awaited(*args):
            """diskcache has no async API. Calling it on the loop is its fastest way."""
            return memoized(*args)

        yield awaited if body is search_async else memoized, cache


def timed(measure, function, arguments, *, misses):
    """Seconds per call, having checked that the calls hit or missed as the row says."""
    before = source_calls["search"]
    seconds = measure(function, arguments)
    if (missed := source_calls["search"] - before) != misses:
        raise SystemExit(f"Expected {misses} misses, and counted {missed}.")
    return seconds


def batches(shape, size) -> Iterator[list[tuple[str, str]]]:
    arguments = ((f"SKU-{number}", shape) for number in count())
    while True:
        yield list(islice(arguments, size))


def repeated_hit(shape, calls, rounds, *, is_async=False, tenant=None):
    def measure(function, arguments):
        return asyncio.run(per_await(function, arguments)) if is_async else per_call(function, arguments)

    body, arguments = search_async if is_async else search, [("SKU-1", shape)] * calls
    with (
        TemporaryDirectory() as folder,
        cached("useby", folder, body) as (ours, cache),
        cached("diskcache", folder, body) as (theirs, _),
        cache.scope(tenant=tenant) if tenant else nullcontext(),
    ):
        samplers = {}
        for library, function in zip(LIBRARIES, (ours, theirs), strict=True):
            timed(measure, function, arguments[:1], misses=1)
            samplers[library] = partial(timed, measure, function, arguments, misses=0)
        return interleave(samplers, rounds).values()


def fill(folder, shape, entries):
    for library in LIBRARIES:
        with cached(library, folder) as (function, _):
            per_call(function, next(batches(shape, entries)))


def new_keys(shape, calls, rounds, *, are_stored):
    """Each key is asked for once: a first hit if another process has stored it, and otherwise a miss."""

    def sampler(function):
        keys = batches(shape, calls)
        return lambda: timed(per_call, function, next(keys), misses=0 if are_stored else calls)

    with TemporaryDirectory() as folder:
        if are_stored:
            in_processes([partial(fill, folder, shape, calls * (rounds + 1))])
        with cached("useby", folder) as (ours, _), cached("diskcache", folder) as (theirs, _):
            return interleave({"useby": sampler(ours), "diskcache": sampler(theirs)}, rounds).values()


def speed_rows(quick):
    rounds, scale = (2, 10) if quick else (ROUNDS, 1)
    for shape in values:
        is_small = shape.startswith("1 KB")
        repeats, keys = (2000 // scale, 400 // scale) if is_small else (200 // scale, 40 // scale)
        yield Row(f"Repeated hit, {shape}", *repeated_hit(shape, repeats, rounds), 8 if is_small else 1.5)
        for how, options in {
            "async": {"is_async": True},
            "in a tenant's scope": {"tenant": "acme"},
            "async, in a tenant's scope": {"is_async": True, "tenant": "acme"},
        }.items():
            if is_small:
                yield Row(f"Repeated hit, {shape}, {how}", *repeated_hit(shape, repeats, rounds, **options), 8)
        yield Row(f"First hit, {shape}", *new_keys(shape, keys, rounds, are_stored=True), 1.5)
        yield Row(f"Miss, {shape}", *new_keys(shape, keys, rounds, are_stored=False), 1)


def import_seconds(library):
    script = f"import time; t = time.perf_counter(); import {library}; print(time.perf_counter() - t)"
    return float(subprocess.check_output([sys.executable, "-I", "-c", script]))


def in_processes(jobs):
    processes = [multiprocessing.get_context("spawn").Process(target=job) for job in jobs]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    if any(process.exitcode for process in processes):
        raise SystemExit("A worker process failed.")


def rush(library, folder, barrier):
    with cached(library, folder, slow_search) as (function, _), ThreadPoolExecutor(THREADS) as pool:

        def call(_):
            barrier.wait(60)
            return function("SKU-1", f"{folder}/log")

        assert list(pool.map(call, range(THREADS))) == ["SKU-1"] * THREADS


def stampede(library):
    with TemporaryDirectory() as folder:
        barrier = multiprocessing.get_context("spawn").Barrier(PROCESSES * THREADS)
        in_processes([partial(rush, library, folder, barrier)] * PROCESSES)
        return len(Path(folder, "log").read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="only check that it runs")
    quick = parser.parse_args().quick
    print(f"{machine()}; diskcache {diskcache.__version__}\n")
    print_ratios(list(speed_rows(quick)), "diskcache")
    imports = interleave({library: partial(import_seconds, library) for library in LIBRARIES}, 2 if quick else ROUNDS)
    calls = [stampede(library) for library in LIBRARIES]
    print_table(
        ["What", *LIBRARIES, "Target"],
        [
            ["Import", *map(duration, imports.values()), f"50 ms, {verdict(imports['useby'] <= 0.05)}"],
            [
                f"Source calls for {PROCESSES * THREADS} callers in {PROCESSES} processes, one cold key",
                *calls,
                f"1, {verdict(calls[0] == 1)}",
            ],
        ],
    )


if __name__ == "__main__":
    main()
