"""A store of a million entries against one of a thousand, beside diskcache: first hits, invalidation and memory.

    python benchmarks/scale.py [--quick]

It takes several minutes, and a few gigabytes in the temporary directory.
"""

import argparse
import multiprocessing
import resource
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import diskcache
import records
from timing import ROUNDS, duration, interleave, machine, per_call, print_table, verdict

import useby

LIBRARIES = ("useby", "diskcache")
FEW = 1_000
SHELVES = 10  # each is a tag on a tenth of the entries
HITS_PER_ROUND = 500
MAX_BYTES = 8 * 10**9  # so that nothing is evicted

source_calls = Counter()


def get_product(number, shelf):
    source_calls["get_product"] += 1
    return records.product(number)


@contextmanager
def opened(library, folder):
    """A function that reads a product by its number, and one that invalidates a tag."""
    if library == "useby":
        with useby.Cache(f"sqlite:///{folder}?max_bytes={MAX_BYTES}", contract=None) as cache:
            get = cache.tool(volatility="days-fresh", reads=["product:{number}", "shelf:{shelf}"])(get_product)
            yield lambda number: get(number, number % SHELVES), cache.invalidate
    else:
        with diskcache.Cache(folder, size_limit=MAX_BYTES, tag_index=True) as cache:
            # One tag for each entry is all that it takes, and the tag is fixed for each memoized function.
            gets = [cache.memoize("get", expire=86400, tag=f"shelf:{n}")(get_product) for n in range(SHELVES)]
            yield lambda number: gets[number % SHELVES](number, number % SHELVES), cache.evict


def fill_and_read(library, folder, entries):
    """The peak memory, in MB, of a process that stores every entry and then reads a fifth of them twice."""
    with opened(library, folder) as (get, _):
        for number in range(entries):
            get(number)
        for number in range(0, entries, 5):
            get(number)
            get(number)
    if source_calls["get_product"] != entries:
        raise RuntimeError(f"{library} lost entries.")
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def first_hits(library, folder, entries, random):
    """The cache is opened anew, so that it remembers no entry."""
    opener, *numbers = random.sample(range(entries), HITS_PER_ROUND + 1)
    with opened(library, folder) as (get, _):
        get(opener)
        seconds = per_call(get, [(number,) for number in numbers])
    if source_calls:
        raise SystemExit(f"{library} missed where it should have hit.")
    return seconds


def invalidation(library, folder, shelves):
    shelf = next(shelves)
    with opened(library, folder) as (get, invalidate):
        get(shelf)
        seconds = per_call(invalidate, [(f"shelf:{shelf}",)])
        get(shelf)
    if source_calls.pop("get_product", 0) != 1:
        raise SystemExit(f"{library}'s entry did not end with its tag.")
    return seconds


def growth_row(what, times, many, limit):
    cells = [
        f"{duration(times[library, FEW])} to {duration(times[library, many])}, "
        f"{times[library, many] / times[library, FEW]:.2f}x"
        for library in LIBRARIES
    ]
    is_met = times["useby", many] <= limit * times["useby", FEW]
    return [f"{what}, from {FEW:,} to {many:,} entries", *cells, f"{limit:g}x at most, {verdict(is_met)}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="only check that it runs")
    parser.add_argument("--entries", type=int, default=1_000_000)
    options = parser.parse_args()
    many, rounds = (3 * FEW, 2) if options.quick else (options.entries, ROUNDS)
    if many <= FEW:
        parser.error(f"--entries must be above {FEW}")
    print(f"{machine()}; diskcache {diskcache.__version__}\n", flush=True)
    with TemporaryDirectory() as root:
        stores = {(lib, size): str(Path(root, f"{lib}-{size}")) for lib in LIBRARIES for size in (FEW, many)}
        with ProcessPoolExecutor(2, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
            jobs = {(lib, size): pool.submit(fill_and_read, lib, at, size) for (lib, size), at in stores.items()}
        memory = [jobs[library, many].result() for library in LIBRARIES]
        hits = interleave(
            {(lib, size): partial(first_hits, lib, at, size, Random(0)) for (lib, size), at in stores.items()}, rounds
        )
        invalidations = interleave(
            {(lib, size): partial(invalidation, lib, at, count()) for (lib, size), at in stores.items()},
            min(rounds, SHELVES - 1),
        )
    print_table(
        ["What", *LIBRARIES, "Target"],
        [
            growth_row("First hit", hits, many, 2),
            # It should not grow at all. The margin is for the disk, since each one waits for a flush.
            growth_row("Invalidating a tag on a tenth of them", invalidations, many, 1.5),
            [
                f"Peak memory, storing and reading {many:,}",
                *(f"{peak:.0f} MB" for peak in memory),
                f"under 200 MB, {verdict(memory[0] < 200)}",
            ],
        ],
    )


if __name__ == "__main__":
    main()
