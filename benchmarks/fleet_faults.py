"""Eight processes read and write while Redis is killed, frozen, flushed, filled, restored and failed over.

python benchmarks/fleet_faults.py [--quick] [--reads N] [--seconds S] [--only LIBRARY] [--rules RULE ...]

Each run first fills the cache, and measures the hit rate with no fault. Reads are made as fast as they are answered.
So a library that answers at once while Redis is down makes many of its reads then, and one that waits makes few.

The six faults then repeat until useby has made N reads, a million by default, or has run for S seconds. Each peer then
meets each fault once. Every library keeps its default timeouts, and finds the primary through Sentinel. A process
with an async client runs eight tasks, and half of useby's are async.

Last, useby meets each fault behind a proxy that enforces the rules of managed services: each that --rules
names, and then all at once. The proxy follows the primary, and keeps its clients' connections open.
"""

import argparse
import asyncio
import inspect
import itertools
import logging
import multiprocessing
import os
import random
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import redis
import redis.asyncio
from timing import machine, print_table

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from relay import RULES, Relay
from servers import HOST, Sentinels, wait_until

PROCESSES, TASKS, KEYS, WRITE_SHARE = 8, 8, 400, 0.02
SOURCE_SECONDS, SLOW_SECONDS, FAULT_SECONDS, CALM_SECONDS = 0.0002, 0.25, 1.5, 2.5
# By then nearly every key has been read. The time with no fault is longer than useby's hold-off, so it pays for that.
FILLING_READS, NO_FAULT_SECONDS = 6 * KEYS, 6.0
COLUMNS = ["Reads", "Hit rate", "Invalidations", "Stale reads", "Raised", "Over 250 ms", "Without CPU waits"]
READS, HITS, ACKNOWLEDGED, STALE, RAISED, SLOW, HELD, LONGEST = range(8)


def with_useby(url, sentinels, source):
    import useby

    cache = useby.Cache(url)

    tool = cache.tool(name="read", volatility="hours-fresh", reads="key:{key}", versions={"source": 1})
    invalidate = cache.ainvalidate if inspect.iscoroutinefunction(source) else cache.invalidate
    return tool(source), lambda key: invalidate(f"key:{key}")


def with_dogpile(url, sentinels, source):
    from dogpile.cache import make_region

    arguments = {"sentinels": sentinels, "service_name": "main", "distributed_lock": False}
    read = make_region().configure("dogpile.cache.redis_sentinel", 3600, arguments).cache_on_arguments()(source)
    return read, read.invalidate


def with_cashews(url, sentinels, source):
    import cashews
    from cashews.backends.redis.client import SafeRedis

    cache = cashews.Cache()
    backend = cache.setup(f"redis://{HOST}:{sentinels[0][1]}")

    async def init():  # it has no Sentinel support of its own
        backend._client = client
        backend._Redis__is_init = True

    client = redis.asyncio.Sentinel(sentinels).master_for("main", redis_class=SafeRedis, socket_timeout=1)
    backend.init = init

    @cache(ttl=3600, key="key:{key}")
    async def read(key):
        return await source(key)

    async def invalidate(key):
        if await client.unlink(f"key:{key}") is None:  # its own delete hides a failure, which would count against it
            raise ConnectionError

    return read, invalidate


def with_aiocache(url, sentinels, source):
    import aiocache

    @aiocache.cached(3600, cache=aiocache.Cache.REDIS, key_builder=lambda _, key: f"key:{key}")
    async def read(key):
        return await source(key)

    read.cache.client = redis.asyncio.Sentinel(sentinels).master_for("main")  # it has no Sentinel support of its own
    return read, lambda key: read.cache.delete(f"key:{key}")


LIBRARIES = {"useby": with_useby, "dogpile.cache": with_dogpile, "cashews": with_cashews, "aiocache": with_aiocache}


def cpu_waits():
    """A clock of the time that this thread has spent ready to run, but without a core. Only Linux keeps one."""
    if sys.platform != "linux":
        return lambda: 0.0
    file = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
    return lambda: int(os.pread(file, 80, 0).split()[1]) / 1e9


async def work(library, url, sentinels, number, versions, acknowledged, counts, ready, is_over):
    def source(key: int):
        version = versions[key] + 1
        counts[HITS] -= 1
        time.sleep(SOURCE_SECONDS)
        return version

    async def awaited_source(key: int):
        version = versions[key] + 1
        counts[HITS] -= 1
        await asyncio.sleep(SOURCE_SECONDS)
        return version

    async def done(outcome):
        return await outcome if is_async else outcome

    async def write(key):
        versions[key] = version = versions[key] + 1
        with suppress(Exception):
            await done(invalidate(key))
            acknowledged[key] = max(acknowledged[key], version + 1)
            counts[ACKNOWLEDGED] += 1

    async def read_and_write():
        while not is_over.value:
            key = chance.randrange(KEYS)
            if chance.random() < WRITE_SHARE:
                await write(key := key + number - key % PROCESSES)  # one process writes each key
            least, waited_before, began = acknowledged[key], waited(), time.perf_counter()
            try:
                version = await done(read(key))
            except Exception:
                counts[RAISED] += 1
                await asyncio.sleep(SOURCE_SECONDS)
            else:
                counts[STALE] += version < least
                counts[HITS] += 1  # which the source takes back
            took = time.perf_counter() - began
            counts[READS] += 1
            if took > SLOW_SECONDS:
                counts[SLOW] += 1
                counts[HELD] += took - (waited() - waited_before) > SLOW_SECONDS
            counts[LONGEST] = max(counts[LONGEST], took)

    is_async = number % 2 if library == "useby" else library != "dogpile.cache"
    read, invalidate = LIBRARIES[library](url, sentinels, awaited_source if is_async else source)
    chance, waited = random.Random(number), cpu_waits()
    await done(read(0))
    counts[HITS] = 0
    ready.wait()
    await asyncio.gather(*(read_and_write() for _ in range(TASKS if is_async else 1)))


def worker(*args):
    logging.disable()
    asyncio.run(work(*args))


def kill(deployment, primary):
    primary.kill()
    (primary.directory / "dump.rdb").unlink(missing_ok=True)
    time.sleep(FAULT_SECONDS)
    primary.start()


def freeze(deployment, primary):
    primary.freeze()
    time.sleep(FAULT_SECONDS)
    primary.thaw()


def flush(deployment, primary):
    primary.client.flushall()


def fill(deployment, primary):
    """First with eviction, then without."""
    for policy, room in (("allkeys-lru", 2**20), ("noeviction", -(2**18))):
        primary.client.config_set("maxmemory-policy", policy, "maxmemory", primary.client.info()["used_memory"] + room)
        with suppress(redis.OutOfMemoryError):
            for _ in range(400):
                primary.client.set(os.urandom(8), bytes(20_000), ex=2)
        time.sleep(FAULT_SECONDS / 2)
    primary.client.config_set("maxmemory", 0)


def restore(deployment, primary):
    wait_until(lambda: not primary.client.info()["rdb_bgsave_in_progress"])
    primary.client.save()
    time.sleep(FAULT_SECONDS)
    primary.kill()
    primary.start()


def fail_over(deployment, primary):
    deployment.fail_over()


FAULTS = (kill, freeze, flush, fill, restore, fail_over)


def run(library, reads=0, seconds=0, rules=()):
    spawn = multiprocessing.get_context("spawn")
    versions, acknowledged, is_over = spawn.RawArray("q", KEYS), spawn.RawArray("q", KEYS), spawn.RawValue("b")
    counts, ready = [spawn.RawArray("d", LONGEST + 1) for _ in range(PROCESSES)], spawn.Barrier(PROCESSES + 1)
    uncounted = [0.0] * LONGEST

    def total(column):
        return sum(each[column] for each in counts) - uncounted[column]

    def start_counting():
        """Stale, failed and slow reads count from the very first read."""
        for column in (READS, HITS, ACKNOWLEDGED):
            uncounted[column] += total(column)

    with Sentinels(down_after_ms=60_000) as deployment, ExitStack() as stack:
        relay = stack.enter_context(Relay(deployment.primary().port, rules)) if rules else None
        sentinels = [(HOST, each.port) for each in deployment.sentinels]
        shared = (library, (relay or deployment).url, sentinels)
        workers = [
            spawn.Process(target=worker, args=(*shared, n, versions, acknowledged, counts[n], ready, is_over))
            for n in range(PROCESSES)
        ]
        try:
            for each in workers:
                each.start()
            ready.wait(120)
            wait_until(lambda: total(READS) >= FILLING_READS, 300)
            start_counting()
            time.sleep(NO_FAULT_SECONDS)
            no_fault_hit_rate = total(HITS) / total(READS)
            start_counting()
            give_up_at = time.monotonic() + seconds
            time.sleep(CALM_SECONDS / 2)
            for faults, fault in enumerate(itertools.cycle(FAULTS), 1):
                fault(deployment, primary := deployment.primary())
                if relay:
                    relay.port = deployment.primary().port
                time.sleep(CALM_SECONDS)
                sums = [int(total(column)) for column in range(LONGEST)]
                print(f"{library}, after {fault.__name__}: {sums}", file=sys.stderr)
                if faults >= len(FAULTS) and (sums[READS] >= reads or time.monotonic() > give_up_at):
                    break
                if fault is fail_over:
                    wait_until(primary.is_in_step)
            assert all(each.is_alive() for each in workers), "a worker died"
        finally:
            is_over.value = True
            for each in workers:
                each.join(10)
                each.kill()
    sums = [total(column) for column in range(LONGEST)]
    cells = [f"{each:,.0f}" for each in sums]
    cells[HITS] = f"{sums[HITS] / sums[READS]:.0%}"
    name = ", ".join([library, *rules])
    return [name, f"{no_fault_hit_rate:.0%}", faults, *cells, f"{max(each[LONGEST] for each in counts) * 1000:,.0f} ms"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reads", type=int, default=1_000_000)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--only", choices=LIBRARIES)
    parser.add_argument("--rules", choices=RULES, nargs="+", help="a run under each of these alone")
    parser.add_argument("--quick", action="store_true", help="only useby, under all the rules at once")
    options = parser.parse_args()
    first, *peers = [options.only] if options.only else LIBRARIES
    rows = [] if options.quick else [run(first, options.reads, options.seconds), *map(run, peers)]
    if first == "useby":
        rows += [run("useby", rules=[rule]) for rule in options.rules or ()]
        rows.append(run("useby", rules=list(RULES)))
    print(f"{machine()}\n")
    print_table(["Library", "Hit rate with no fault", "Faults", *COLUMNS, "Longest read"], rows)


if __name__ == "__main__":
    main()
