"""Promise 10: the cache is optional for correctness."""

import os
import random
from pathlib import Path

import apsw
import pytest
from faults import Faulty, quick
from servers import wait_until
from shop import Shop
from ways import both, ends, pause, until

import useby
from useby.stores import open_store


@both
async def test_close_returns_while_the_store_is_down_and_owed(make_shop, store, caplog):
    shop = make_shop()
    await shop.stock("A")
    store.fail()
    await shop.sell("A")
    assert ends(shop.cache.close)
    assert ends(shop.cache.close)
    assert "never reached the store" in caplog.text


async def recovered(shop):
    await until(lambda: shop.cache.stats()["store"]["available"])


@pytest.mark.parametrize("methods", [(), ("get",), ("claim",), ("settle",)], ids=["down", "get", "claim", "settle"])
@both
async def test_a_failing_store_turns_reads_into_misses_logs_once_and_recovers(make_shop, store, caplog, methods):
    shop = make_shop()
    store.fail(*methods)
    for level in range(20):
        shop.levels["A"] = level
        assert await shop.ask("A") == f"{level} left"
    assert [record.levelname for record in caplog.records] == ["WARNING"]
    store.mend()
    while (await shop.ask.result("A")).source != "cached":
        await pause(0.005)


@both
async def test_callers_do_not_try_a_store_that_is_known_to_be_down(make_shop, store):
    shop = make_shop()
    store.fail()
    for _ in range(20):
        await shop.ask("A")
    assert store.refused.count("get") <= 1


@both
async def test_an_invalidation_that_fails_raises_and_is_delivered_later(make_shop, store):
    shop, other = make_shop(), make_shop()
    for _ in range(4):
        await shop.stock("A")
    store.fail("invalidate")
    shop.levels["A"] = 4
    for invalidate in (lambda: shop.cache.invalidate("stock:A"), lambda: shop.stock.invalidate("B")):
        with pytest.raises(useby.StoreUnavailable):
            invalidate()
    assert await shop.stock("A") == 4
    store.mend()
    await recovered(shop)
    assert await other.stock("A") == 4


@both
async def test_an_action_runs_and_its_process_bypasses_the_cache_until_it_is_delivered(make_shop, store):
    shop, other = make_shop(), make_shop()
    for _ in range(4):
        await shop.ask("A")
    store.fail("hold", "invalidate")
    await shop.sell("A")
    await until(lambda: store.refused.count("invalidate") > 3)
    assert (await shop.ask("A"), await shop.stock("A")) == ("4 left", 4)
    store.mend()
    await recovered(shop)
    assert (await other.ask("A"), await shop.ask("A")) == ("4 left", "4 left")


@both
async def test_an_action_that_began_while_the_store_was_down_is_pending_once_it_is_back(make_shop, store):
    shop = make_shop()
    await shop.stock("A")
    store.fail()
    job, gate = await shop.held_at("sell A", shop.sell("A"))
    store.mend()
    await recovered(shop)
    assert [(r.data, r.source) for r in [await shop.stock.result("A") for _ in range(2)]] == [(4, "live")] * 2
    gate.open()
    await job


@both
async def test_close_delivers_what_is_owed(make_shop, store):
    shop = make_shop(timings=quick(tick=60))
    await shop.stock("A")
    store.fail()
    await shop.sell("A")
    store.mend()
    shop.cache.close()
    assert await make_shop().stock("A") == 4


@pytest.fixture
def on_disk(way, clock):
    with useby.Cache("sqlite:///store", clock=clock) as cache:
        yield Shop(cache, way)


@both
async def test_a_frozen_sqlite_store_turns_reads_into_misses(on_disk, caplog):
    await on_disk.stock("A")
    freezer = apsw.Connection(on_disk.cache.home.store.path)
    freezer.set_busy_timeout(10_000)
    freezer.execute("BEGIN IMMEDIATE")
    results = [await on_disk.stock.result("B") for _ in range(5)]
    assert {(result.data, result.reason.split(":")[0]) for result in results} == {(5, "store unavailable")}
    freezer.close()
    await recovered(on_disk)
    assert [(await on_disk.stock.result("B")).source for _ in range(2)] == ["live", "cached"]
    assert len(caplog.records) == 1


@pytest.mark.parametrize("damage", ["all", "after the header", "truncated"])
@both
async def test_a_damaged_sqlite_store_is_reported_and_replaced(on_disk, caplog, damage):
    await on_disk.ask("A")
    on_disk.cache.close()
    path = Path(on_disk.cache.home.store.path)
    intact = path.read_bytes()
    kept = {"all": 0, "after the header": 4096, "truncated": 5000}[damage]
    path.write_bytes(intact[:kept] + (b"" if damage == "truncated" else random.Random(1).randbytes(len(intact) - kept)))
    assert await on_disk.ask("A") == "5 left"
    assert len(caplog.records) == 1
    await recovered(on_disk)
    assert [(await on_disk.ask.result("A")).source for _ in range(2)] == ["live", "cached"]


@both
async def test_a_directory_that_cannot_be_made_gives_one_clear_warning(on_disk, caplog):
    Path("store").write_text("a file is in the way")
    assert [await on_disk.ask("A") for _ in range(3)] == ["5 left"] * 3
    await on_disk.sell("A")
    assert await on_disk.ask("A") == "4 left"
    [record] = caplog.records
    assert os.path.abspath("store") in record.getMessage()


@pytest.mark.parametrize("methods", [(), ("settle",)], ids=["down", "settle"])
@both
async def test_new_bytes_seen_during_an_outage_end_the_old_ones_afterwards(make_shop, store, methods):
    shop, other = make_shop(), make_shop()
    for sku in "AB":
        await shop.ask(sku)
    shop.levels["A"] = 4
    store.fail(*methods)
    with shop.cache.scope(freshness="strict"):
        assert (await shop.stock("A"), await shop.stock("B")) == (4, 5)
    store.mend()
    await recovered(shop)
    await recovered(other)
    assert (await other.ask("A"), (await other.ask.result("B")).source) == ("4 left", "cached")


@both
async def test_new_bytes_from_a_fetch_that_outlasts_an_outage_end_the_old_ones(make_shop, store):
    shop = make_shop()
    await shop.ask("A")
    shop.levels["A"] = 4
    store.fail()
    with shop.cache.scope(freshness="strict"):
        job, gate = await shop.held_at("stock A", shop.stock("A"))
    store.mend()
    await recovered(shop)
    gate.open()
    assert (await job, await shop.ask("A")) == (4, "4 left")


def test_actions_that_come_while_the_store_is_being_tried_do_not_keep_the_cache_off(clock):
    class Busy(Faulty):
        """An action begins and ends during each of the background worker's tries."""

        def claim(self, key, *args):
            if not cache.stats()["store"]["available"]:
                sell("B")
            return super().claim(key, *args)

    store = Busy(open_store("memory://"))
    levels = {"A": 5, "B": 5}
    with useby.Cache(store, clock=clock, timings=quick()) as cache:
        stock = cache.tool(name="stock", volatility="static", reads="{sku}", versions={"v": 1})(lambda sku: levels[sku])
        sell = cache.action(name="sell", writes="{sku}")(lambda sku: levels.update({sku: levels[sku] - 1}))
        assert [stock("A"), stock("B")] == [5, 5]
        store.fail()
        sell("A")
        store.mend()
        wait_until(lambda: stock.result("A").source == "cached", 10)
        assert [stock("A"), stock("B")] == [4, levels["B"]]
        assert levels["B"] < 5
