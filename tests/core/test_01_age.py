"""Promise 1: age is honest."""

from datetime import UTC, datetime

import pytest
from ways import both

import useby


@pytest.mark.parametrize("volatility", ["hours-fresh", "real-time"])
@both
async def test_an_answer_is_not_renewed_past_the_known_end_of_an_input(shop, clock, volatility):
    ends_at = clock() + 100

    @shop.tool(volatility=volatility)
    async def offer():
        useby.valid_until(ends_at)
        return "half price"

    @shop.answer()
    async def ask():
        return f"{await offer()}: {'on' if clock() < ends_at else 'over'}"

    assert await ask() == "half price: on"
    clock.advance(100)
    assert await ask() == "half price: over"


@both
async def test_age_counts_from_the_start_of_the_fetch_and_no_hit_resets_it(shop, clock):
    began = datetime.fromtimestamp(clock(), UTC)
    job, gate = await shop.held_at("stock A", shop.stock.result("A"))
    clock.advance(10)
    gate.open()
    first = await job
    assert (first.source, first.as_of, first.age) == ("live", began, 10)
    for age in (20, 30, 40):
        clock.advance(10)
        await shop.stock("A")
        hit = await shop.stock.result("A")
        assert (hit.source, hit.as_of, hit.age, hit.expires_at) == ("cached", began, age, first.expires_at)
    clock.advance(20)
    assert (await shop.stock.result("A")).source == "live"


@both
async def test_a_fetch_that_outlasts_its_lifetime_is_never_served_again(shop, clock):
    job, gate = await shop.held_at("stock A", shop.stock("A"))
    clock.advance(60)
    gate.open()
    await job
    assert (await shop.stock.result("A")).source == "live"


@both
async def test_a_restart_keeps_the_age(make_shop, clock):
    before = make_shop()
    await before.stock("A")
    before.cache.close()
    clock.advance(30)
    hit = await make_shop().stock.result("A")
    assert (hit.source, hit.age) == ("cached", 30)


@both
async def test_a_derived_value_is_as_old_as_its_oldest_input_and_ends_with_its_first(shop, clock):
    @shop.answer()
    async def both_levels():
        return [await shop.ask("A"), await shop.ask("B")]

    oldest = await shop.stock.result("A")
    clock.advance(30)
    for source in ("live", "cached"):
        answer = await both_levels.result()
        assert (answer.source, answer.age, answer.as_of) == (source, 30, oldest.as_of)
        assert answer.expires_at == oldest.expires_at


@both
async def test_a_renewed_value_is_as_old_as_its_oldest_recheck(shop, clock):
    @shop.answer()
    async def total():
        return await shop.stock("A") + await shop.stock("B")

    await total()
    clock.advance(100)
    await shop.stock("B")
    clock.advance(20)
    for source in ("renewed", "cached"):
        answer = await total.result()
        assert (answer.source, answer.age) == (source, 20)


@both
async def test_renewal_never_extends_an_entrys_own_lifetime(shop, clock):
    await shop.ask("A")
    sources = []
    for _ in range(4):
        clock.advance("15m")
        sources.append((await shop.ask.result("A")).source)
    assert sources == ["renewed", "renewed", "renewed", "live"]


@pytest.mark.parametrize("how", ["strict", "transaction", "unstored"])
@both
async def test_nothing_made_from_old_bytes_is_served_once_a_fetch_has_seen_new_ones(shop, how):
    @shop.tool(store_if=lambda level: level > 0)
    async def level():
        return await shop.fetch("A")

    @shop.answer()
    async def inner():
        return await level()

    @shop.answer()
    async def outer():
        return await inner()

    assert [await outer() for _ in range(4)] == [5] * 4
    new = shop.levels["A"] = 0 if how == "unstored" else 4
    with shop.cache.transaction() if how == "transaction" else shop.cache.scope(freshness="strict"):
        await level()
    assert await outer() == new


@both
async def test_an_answer_whose_input_was_replaced_while_it_ran_is_not_served(shop):
    job, gate = await shop.held_at("ask A", shop.ask("A"))
    shop.levels["A"] = 4
    with shop.cache.scope(freshness="strict"):
        await shop.stock("A")
    gate.open()
    assert (await job, await shop.ask("A")) == ("5 left", "4 left")


@both
async def test_an_entry_dated_in_the_future_is_not_served(shop, clock):
    for _ in range(4):
        await shop.stock("A")
    clock.now -= 3600
    shop.levels["A"] = 4
    assert await shop.stock("A") == 4


@both
async def test_valid_until_shortens_a_life_and_its_callers_and_never_lengthens_one(shop, clock):
    @shop.tool()
    async def offer(seconds):
        useby.valid_until(datetime.fromtimestamp(clock() + seconds, UTC))
        return clock()

    @shop.answer()
    async def ask():
        return await offer(90)

    answer = await ask.result()
    assert answer.expires_at.timestamp() == clock() + 90
    assert (await offer.result(10**6)).expires_at.timestamp() <= clock() + 3600
    clock.advance(89)
    assert await ask() == answer.data
    clock.advance(1)
    assert await ask() == clock()


def test_valid_until_refuses_a_naive_time():
    with pytest.raises(useby.ContractError, match="no time zone"):
        useby.valid_until(datetime(2030, 1, 1))
