"""Signals: one that raises leaves nothing held, and a bus error from a restore does not end the process."""

import signal
import subprocess
import sys
from pathlib import Path

from faults import quick
from interrupting import TIMINGS, at_every_point
from sdk_clients import cached, embed
from servers import wait_until
from ways import ends

import useby
from useby.testing import drain
from useby.testing.model_server import ModelServer

INTERRUPTING = Path(__file__).parents[1] / "interrupting.py"


def run(source):
    return subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, timeout=60, check=False)


def test_interrupts_at_random_points_leave_nothing_held_and_the_process_exits(shared_url):
    url = shared_url if "timeout" in shared_url else f"{shared_url}?timeout=20"
    command = [sys.executable, INTERRUPTING, url, "180"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert done.stdout.strip() == "180 interrupts, nothing held", done.stderr


def test_an_interrupted_embeddings_request_leaves_no_lease():
    with ModelServer() as server, useby.Cache("memory://", ledger=None, timings=TIMINGS) as cache:
        client = cached(server, cache)

        def ask(number):
            embed(client, [f"fig {number}", f"pear {number}"])

        ask(-1)
        for number in at_every_point(ask, "llm/embeddings.py", "engine/lease.py"):
            assert not cache.engine.client.leases, number
        assert ends(lambda: ask(number))


def test_a_read_that_is_interrupted_while_it_starts_a_refresh_stops_no_later_one(clock):
    with useby.Cache("memory://", ledger=None, clock=clock, timings=quick(watch=3600)) as cache:
        stock = cache.tool(name="stock", volatility="minutes-fresh", ttl=100, refresh_ahead=True)(lambda sku: 5)

        def make_due(sku):
            stock(sku)
            stock(sku)
            clock.advance(87)

        make_due(0)
        for sku in at_every_point(stock, "runtime/pool.py", "ahead/refresh.py", "ahead/dispatch.py"):
            assert ends(lambda: drain(cache))
            clock.advance(2)
            stock(sku)
            drain(cache)
            assert stock.result(sku).age <= 2
            make_due(sku + 1)


def test_a_store_whose_files_are_emptied_under_it_costs_only_misses():
    done = run("""
import os, useby
cache = useby.Cache("sqlite:///store", ledger=None)
double = cache.tool(name="double", volatility="static")(lambda number: 2 * number)
for name in ("signal", "store-1.db-shm"):
    assert [double(1) for _ in range(3)] == [2, 2, 2]
    os.truncate(f"store/{name}", 0)
    assert (double(1), double(len(name))) == (2, 2 * len(name))
""")
    assert done.returncode == 0, done.stderr


def test_any_other_bus_error_still_ends_the_process():
    done = run("""
import mmap, resource, useby
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
cache = useby.Cache("sqlite:///store")
cache.invalidate("tag")
with open("theirs", "w+b") as file:
    file.truncate(4096)
    mapped = mmap.mmap(file.fileno(), 4096)
    file.truncate(0)
    mapped[0]
""")
    assert done.returncode == -signal.SIGBUS


def test_a_copy_written_over_a_live_store_brings_nothing_back():
    stock = {"A": 1}
    with useby.Cache("sqlite:///store", ledger=None, timings=quick(tick=600, hold_off=0)) as cache:
        count = cache.tool(name="count", volatility="static", reads="{sku}", versions={"v": 1})(lambda sku: stock[sku])
        assert count("A") == 1
        subprocess.run(["cp", "-r", "store", "copy"], check=True)
        stock["A"] = 2
        cache.invalidate("A")
        assert count("A") == 2
        subprocess.run(["cp", "-r", "copy/.", "store"], check=True)
        assert count("A") == 2
        wait_until(lambda: count.result("A").source == "cached")
        assert count("A") == 2
