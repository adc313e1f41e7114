"""Promise 3: lost history is a miss."""

import shutil

import pytest
from shop import Shop
from ways import both, until

import useby


@both
async def test_a_forgotten_invalidation_brings_nothing_back(make_shop, small_url):
    shop = make_shop(small_url, ledger=None)
    await shop.ask("A")
    job, gate = await shop.held_at("stock B", shop.stock("B"))
    await shop.sell("A")
    await shop.sell("B")
    shop.cache.invalidate(*(f"other:{number}" for number in range(5000)))
    gate.open()
    await job
    assert (await shop.ask("A"), await shop.stock("B")) == ("4 left", 4)


@both
async def test_an_answer_whose_input_was_evicted_asks_it_again(make_shop, small_url):
    shop = make_shop(small_url, ledger=None)
    filler = shop.cache.tool(volatility="static", name="filler")(lambda number: "x" * 10_000)
    await shop.stock("A")
    for number in range(60):
        filler(number)
    await shop.ask("A")
    shop.levels["A"] = 4
    for number in range(60, 200):
        filler(number)
        if not shop.stock.explain("A").hit:
            break
    assert await shop.ask("A") == "4 left"


@pytest.mark.parametrize("restore", ["the directory", "the directory, in place", "the database alone"])
@pytest.mark.parametrize("is_new_process", [True, False])
@both
async def test_a_sqlite_store_put_back_from_a_copy_brings_nothing_back(way, clock, restore, is_new_process):
    shop = Shop(useby.Cache("sqlite:///store", clock=clock), way)
    await shop.ask("A")
    shop.cache.close()
    shutil.copytree("store", "copy")
    await shop.sell("A")
    shop.cache.close()
    if restore == "the directory":
        shutil.rmtree("store")
    only_database = shutil.ignore_patterns("born", "signal") if restore == "the database alone" else None
    shutil.copytree("copy", "store", dirs_exist_ok=True, ignore=only_database)
    if is_new_process:
        shop = Shop(useby.Cache("sqlite:///store", clock=clock), way, like=shop)
    with shop.cache:
        assert await shop.ask("A") == "4 left"
        assert (await shop.ask.result("A")).source == "cached"


@both
async def test_a_sqlite_store_that_was_deleted_under_a_process_is_let_go(way, clock):
    with useby.Cache("sqlite:///store", clock=clock) as cache, useby.Cache("sqlite:///store", clock=clock) as other:
        shop = Shop(cache, way)
        for _ in range(4):
            await shop.stock("A")
        shutil.rmtree("store")
        await Shop(other, way, like=shop).sell("A")
        await until(lambda: not shop.stock.explain("A").hit)
        assert await shop.stock("A") == 4
