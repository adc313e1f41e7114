"""The memory that entries take in Redis, and the disk that snapshots and steps take in PostgreSQL.

python benchmarks/fleet_size.py [--count N]
"""

import argparse
import os
import sys
from pathlib import Path

import psycopg
from timing import machine, print_table

import useby

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from servers import PostgresServer, RedisServer


def stock_tool(cache, size):
    """Each value is different, and compresses only by half."""
    tool = cache.tool(name="get_stock", volatility="hours-fresh", reads="stock:{sku}")
    return tool(lambda sku: os.urandom(size // 2).hex())


def in_redis(server, count, size):
    """Bytes for an entry with one tag, and for an invalidated tag."""

    def used():
        return server.client.info()["used_memory"]

    server.client.flushall()
    with useby.Cache(f"{server.url}?timeout=20") as cache:
        get_stock = stock_tool(cache, size)
        get_stock("first")
        empty = used()
        for number in range(count):
            get_stock(f"A-{number}")
        full = used()
        for first in range(0, count, 100):
            cache.invalidate(*(f"stock:A-{number}" for number in range(first, min(first + 100, count))))
        return (full - empty) / count, (used() - full) / count


def in_postgres(server, count, size, *, is_in_run):
    url = server.new_database()

    def used():
        with psycopg.connect(url) as connection:
            return connection.execute("SELECT pg_database_size(current_database())").fetchone()[0]

    with useby.Cache("memory://", ledger=url) as cache, cache.run("first"):
        pass
    empty = used()
    with useby.Cache("memory://", ledger=url) as cache:
        get_stock = stock_tool(cache, size)
        for first in range(0, count, 20):
            with cache.run(f"ticket-{first}") if is_in_run else cache.scope():
                for number in range(first, min(first + 20, count)):
                    get_stock(f"A-{number}")
    return (used() - empty) / count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=10_000, help="entries; PostgreSQL gets a tenth as many")
    count = parser.parse_args().count
    with RedisServer() as redis, PostgresServer() as postgres:
        print(f"{machine()}, Redis {redis.client.info()['redis_version']}. GB per million, from {count:,}.\n")
        rows = []
        for size in (100, 1_000, 10_000):
            sizes = [*in_redis(redis, count, size)]
            sizes += [in_postgres(postgres, count // 10, size, is_in_run=each) for each in (False, True)]
            rows.append([f"{size:,} bytes", *(f"{each / 1000:.2f}" for each in sizes)])
    print_table(["Value", "Redis: entries", "Redis: invalidated tags", "Ledger: snapshots", "Ledger: steps"], rows)


if __name__ == "__main__":
    main()
