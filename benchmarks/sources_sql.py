"""SQL results against the database's own, and what probing a slice saves over flushing by table.

    python benchmarks/sources_sql.py [--rows N] [--steps N] [--only sqlite|postgres]

The savings are measured on two years of sales, indexed by day. In each round one row is written, and then a report on
one quarter is asked for. One write in twenty falls inside that quarter.
"""

import argparse
import random
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from timing import duration, machine, print_table, race, verdict

import useby
from useby.sources.sql import sql_reader

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from random_sql import Shop, differences
from servers import PostgresServer

ROUNDS, DAYS = 100, 730
STAMPS = {"sales": "updated_at"}
QUARTER = "day >= '2024-07-01' AND day < '2024-10-01'"
QUERIES = {
    "Sum": f"SELECT sum(amount) FROM sales WHERE {QUARTER}",
    "Report": f"""
        SELECT city, region, count(DISTINCT amount), sum(amount) FROM sales JOIN stores ON stores.id = store
        WHERE {QUARTER} GROUP BY city, region ORDER BY city, region""",
}
FILL = {
    "sqlite": """
        WITH RECURSIVE numbers(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n < {rows} - 1)
        INSERT INTO sales SELECT n, date('2023-01-01', (n * {days} / {rows}) || ' days'), {rest} FROM numbers""",
    "postgres": """
        INSERT INTO sales SELECT n, date '2023-01-01' + (n * {days} / {rows})::int, {rest}
        FROM generate_series(0::bigint, {rows} - 1) n""",
}
SETTINGS = [{"probe": "always", "changed_at": STAMPS}, {"probe": "always"}, {"changed_at": STAMPS}, {}]


@contextmanager
def shops(dialect):
    """A function that opens an empty shop."""
    with ExitStack() as stack:
        folder, numbers = stack.enter_context(TemporaryDirectory()), count()
        server = stack.enter_context(PostgresServer()) if dialect == "postgres" else None
        yield lambda: Shop(dialect, server.new_database() if server else f"{folder}/{next(numbers)}.db")


@contextmanager
def reader_on(shop, **options):
    """On one connection, so that no figure is mostly the time to connect."""
    with useby.Cache("memory://", ledger=None) as cache, closing(shop.connect()) as connection:
        yield cache, sql_reader(cache, lambda: connection, volatility="days-fresh", **options)


def check(dialect, new_shop, steps):
    wrong = asked = renewed = 0
    for seed, options in enumerate(SETTINGS):
        with new_shop() as shop, reader_on(shop, **options) as (cache, query):
            wrong += len(differences(query, shop, steps // len(SETTINGS), seed))
            row = cache.stats()["functions"]["query"]
            asked, renewed = asked + row["calls"], renewed + row["renewals"]
    return [dialect, f"{steps:,}", f"{asked:,}", f"{renewed:,}", wrong, verdict(not wrong)]


def savings(shop, sql, options):
    counts, chance = Counter(), random.Random(0)
    with reader_on(shop, **options) as (cache, query):

        @cache.tool(volatility="days-fresh", reads="sales")
        def flushed(sql):
            counts["flushed", "queries"] += 1
            return shop.run(sql)

        def report(tool, label, tags):
            # A flush ends the answer too, as it does in a cache with no renewal.
            @cache.answer(volatility="days-fresh", model="m", prompt=label, reads=tags)
            def ask():
                counts[label, "model"] += 1
                return tool(sql)

            return ask

        ours, theirs = report(query, "ours", ()), report(flushed, "flushed", "sales")
        [(first, last)] = shop.run(f"SELECT min(id), max(id) FROM sales WHERE {QUARTER}")
        for number in range(ROUNDS):
            row = chance.randint(first, last) if number % 20 == 10 else chance.randrange(first)
            shop.run("UPDATE sales SET amount = amount + 1, updated_at = updated_at + 1 WHERE id = ?", [row])
            cache.invalidate("sales")
            counts["wrong"] += ours() != theirs()
        sent = cache.stats()["functions"]["query"]["database"]
        times = race({"query": lambda: shop.run(sql), "check": lambda: query(sql)}, calls=1, rounds=3)
    assert not counts["wrong"]
    fewer = [counts["flushed", "queries"] / sent["queries"], counts["flushed", "model"] / counts["ours", "model"]]
    return [
        sent.get("probes", 0),
        duration(times["check"]),
        duration(times["query"]),
        *(f"{each:.1f}x, {verdict(each >= 10)}" for each in fewer),
    ]


def measure(dialect, rows, steps):
    with shops(dialect) as new_shop:
        checked, saved = check(dialect, new_shop, steps), []
        with new_shop() as shop:
            rest = "substr('abcdefgh', CAST(n % 8 + 1 AS int), 1), n * 7919 % 5003, n % 3 + 1, 1000000 + n"
            shop.run(FILL[dialect].format(rows=rows, days=DAYS, rest=rest))
            shop.run("CREATE INDEX sales_by_day ON sales (day)")
            shop.run("VACUUM ANALYZE" if dialect == "postgres" else "ANALYZE")
            for name, sql in QUERIES.items():
                saved.append([dialect, name, *savings(shop, sql, {"changed_at": STAMPS})])
    return checked, saved


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--only", choices=FILL)
    given = parser.parse_args()
    print(machine(), end="\n\n")
    with ProcessPoolExecutor(2) as pool:
        dialects = [given.only] if given.only else list(FILL)
        jobs = [pool.submit(measure, dialect, given.rows, given.steps) for dialect in dialects]
        checked, saved = zip(*(job.result() for job in jobs), strict=True)
    print_table(["Database", "Queries and writes", "Queries", "Renewed", "Differed", "Target"], checked)
    header = [f"{given.rows:,} rows", "Query", "Probes", "A checked read", "The query", "Fewer query runs"]
    print_table([*header, "Fewer model calls"], [row for rows in saved for row in rows])


if __name__ == "__main__":
    main()
