"""`shadow`, `off` and `override`."""

import os

import pytest
from ways import both

import useby
from useby.testing import FakeClock


@both
async def test_shadow_always_calls_the_source_and_counts_the_hits_and_errors_it_would_have_had(make_shop, clock):
    shop = make_shop(mode="shadow")
    for level in (5, 5, 4, 4):
        shop.levels["A"] = level
        assert await shop.ask("A") == f"{level} left"
    await shop.sell("A")
    await shop.ask("A")
    clock.advance(60)
    await shop.ask("A")  # it would have been renewed
    assert shop.log.count("ask A") == shop.log.count("stock A") == 6
    functions = shop.cache.stats()["functions"]
    counts = {
        name: (row["hits"], row["shadow"]["hits"], row["shadow"]["differed"])
        for name, row in functions.items()
        if row["shadow"]
    }
    assert counts == {"stock": (0, 3, 2), "ask": (0, 4, 2)}


@both
async def test_what_shadow_kept_or_saw_is_never_served_wrongly(make_shop):
    shadow, serving = make_shop(mode="shadow"), make_shop()
    await shadow.stock("A")
    await serving.ask("B")
    shadow.levels.update(A=4, B=4)
    await shadow.stock("A")
    await shadow.stock("B")
    assert (await serving.stock("A"), await serving.ask("B")) == (4, "4 left")


@both
async def test_off_caches_nothing(make_shop, monkeypatch):
    serving = make_shop()
    await serving.stock("A")
    monkeypatch.setenv("USEBY_MODE", "off")
    shop = make_shop()
    assert {(await shop.stock.result(sku)).source for sku in "AABB"} == {"live"}
    assert (await serving.stock.result("B")).source == "live"


@pytest.mark.parametrize("mode", ["shadow", "off"])
@both
async def test_actions_still_invalidate(make_shop, mode):
    serving = make_shop()
    await serving.ask("A")
    await make_shop(mode=mode).sell("A")
    assert await serving.ask("A") == "4 left"


@both
async def test_override_runs_the_same_functions_on_another_store_and_clock(shop, way):
    for _ in range(4):
        await shop.ask("A")
    outsider, clock = useby.bind(shop.ask), FakeClock(0)
    shop.levels["A"] = 9
    async with way.block(shop.cache.override("memory://", clock=clock)):
        assert (await way.spawn(shop.ask("A")), await outsider("A")) == ("9 left", "5 left")
        clock.advance(60)
        assert (await shop.ask.result("A")).source == "renewed"
        await shop.sell("A")
        shop.cache.invalidate("stock:A")
        assert shop.cache.stats()["functions"]["ask"]["calls"] == 2
        with shop.cache.override("memory://"):
            assert (await shop.stock.result("B")).source == "live"
        assert (await shop.stock.result("B")).source == "live"
    assert await shop.ask("A") == "5 left"


@both
async def test_an_answer_that_read_from_an_override_is_not_served_outside_it(shop):
    @shop.answer()
    async def ask():
        with shop.cache.override("memory://"):
            return await shop.stock("A")

    await ask()
    assert (await ask.result()).source == "live"


def test_the_url_comes_from_the_environment(monkeypatch):
    monkeypatch.setenv("USEBY_URL", "sqlite:///named")
    with useby.Cache() as cache:
        cache.invalidate("tag")
    assert os.listdir() == ["named"]
