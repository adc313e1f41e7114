"""`requires_fresh`, `transaction`, and what an action's body may rely on."""

from contextlib import suppress

import pytest
from ways import both

import useby


@pytest.fixture
def order(shop):
    @shop.action(requires_fresh="stock:{sku}", writes="stock:{sku}")
    async def order(sku):
        await shop.step(f"order {sku}")
        return "ordered"

    return order


@both
async def test_an_action_asks_again_what_it_relies_on_and_nothing_else(shop, order):
    with shop.cache.scope():
        await shop.stock("A")
        await shop.stock("B")
        shop.levels["B"] = 0
        shop.ran()
        assert (await order("A"), shop.ran()) == ("ordered", ["stock A", "order A"])


@pytest.mark.parametrize("earlier_reads", range(5))
@both
async def test_a_changed_read_stops_the_action_and_carries_the_new_value(shop, order, earlier_reads):
    for _ in range(earlier_reads):
        await shop.stock("A")
    with shop.cache.scope():
        await shop.stock("A")
        shop.levels["A"] = 17
        with pytest.raises(useby.StaleRead, match="17") as caught:
            await order("A")
        assert (caught.value.result.data, "order A" in shop.ran()) == (17, False)
        assert await order("A") == "ordered"


@both
async def test_a_refresh_by_someone_else_does_not_hide_the_change(shop, way, order):
    elsewhere = useby.bind(shop.stock)
    with shop.cache.scope():
        await shop.stock("A")
        await shop.sell("A")
        assert await elsewhere("A") == 4
        with pytest.raises(useby.StaleRead):
            await order("A")


@both
async def test_an_action_with_nothing_seen_says_to_read_first(shop, order):
    async def is_refused():
        with pytest.raises(useby.StaleRead, match="Read it first") as caught:
            await order("A")
        assert caught.value.result is None

    await shop.stock("A")
    await is_refused()
    with shop.cache.scope():
        await shop.stock("A")
    with shop.cache.scope(tenant="acme"):
        await shop.stock("B")
        await is_refused()
        await shop.stock("A")
        with shop.cache.scope(tenant="zenith"):
            await is_refused()
    assert "order A" not in shop.log


@pytest.mark.parametrize("change", [0, 1])
@both
async def test_an_enclosing_answers_reads_count(shop, order, change):
    @shop.answer()
    async def agent():
        await shop.stock("A")
        shop.levels["A"] += change
        try:
            return await order("A")
        except useby.StaleRead:
            return "stale"

    assert await agent() == ("stale" if change else "ordered")


@both
async def test_seeing_a_cached_answer_is_seeing_what_it_was_made_from(shop, order):
    @shop.answer()
    async def outer():
        return await shop.ask("A")

    await outer()
    shop.levels["A"] = 4
    with shop.cache.scope():
        assert await outer() == "5 left"
        with pytest.raises(useby.StaleRead, match="has changed"):
            await order("A")


@pytest.mark.parametrize("options", [{"volatility": "real-time"}, {"ignore": "client"}], ids=["real-time", "ignore"])
@both
async def test_reads_that_are_not_stored_whole_are_checked_too(shop, order, options):
    @shop.tool(reads="stock:A", **options)
    async def level(client):
        return shop.levels[client]

    with shop.cache.scope():
        await level("A")
        assert await order("A") == "ordered"
        shop.levels["A"] = 4
        with pytest.raises(useby.StaleRead, match="has changed"):
            await order("A")


@pytest.mark.parametrize("state", ["off", "shadow", "down"])
@both
async def test_the_check_needs_no_cache(make_shop, store, state):
    shop = make_shop(mode="on" if state == "down" else state)
    if state == "down":
        store.fail()

    @shop.action(requires_fresh="stock:A")
    async def order():
        return "ordered"

    with shop.cache.scope():
        await shop.stock("A")
        assert await order() == "ordered"
        shop.levels["A"] = 4
        with pytest.raises(useby.StaleRead, match="has changed"):
            await order()


@both
async def test_an_action_does_not_run_if_its_check_fails_even_where_stale_is_ok(shop, order):
    with shop.cache.scope(freshness="stale-ok"):
        await shop.stock("A")
        shop.broken.add("stock A")
        with pytest.raises(ConnectionError):
            await order("A")
    assert "order A" not in shop.log


@pytest.mark.parametrize("block", ["action", "transaction"])
@both
async def test_reads_while_writing_ask_the_source_and_are_not_stored(shop, way, block):
    for _ in range(4):
        await shop.stock("A")

    async def roll_back():
        shop.levels.update(A=0, B=0)
        assert (await shop.stock("A"), await shop.ask("B")) == (0, "0 left")
        shop.levels.clear()

    if block == "action":
        await shop.action()(roll_back)()
    else:
        async with way.block(shop.cache.transaction()):
            await roll_back()
    assert (await shop.stock("A"), await shop.ask("B")) == (5, "5 left")


@pytest.mark.parametrize("write", ["action", "invalidate", "nested"])
@pytest.mark.parametrize("fails", [False, True])
@both
async def test_tags_stay_pending_until_the_transaction_ends(shop, way, write, fails):
    outsider = useby.bind(shop.stock.result)
    await shop.stock("A")
    with suppress(LookupError):
        async with way.block(shop.cache.transaction()):
            if write == "action":
                await shop.sell("A")
            elif write == "invalidate":
                shop.cache.invalidate("stock:A")
            else:
                async with way.block(shop.cache.transaction()):
                    await shop.sell("A")
            assert [(await outsider("A")).source for _ in range(2)] == ["live", "live"]
            shop.levels["A"] = 1  # the commit
            if fails:
                raise LookupError
    assert [(r.data, r.source) for r in [await outsider("A") for _ in range(2)]] == [(1, "live"), (1, "cached")]


@both
async def test_an_action_takes_and_returns_anything(shop):
    @shop.action(writes="stock:A")
    async def echo(connection):
        return connection

    connection = object()
    assert await echo(connection) is connection
    assert (await echo.result(connection)).source == "live"


def test_an_action_that_hides_a_coroutine_is_refused(cache):
    async def write():
        pytest.fail("it ran")

    with pytest.raises(useby.ContractError, match="returned a coroutine"):
        cache.action(name="write", writes="stock")(lambda: write())()
