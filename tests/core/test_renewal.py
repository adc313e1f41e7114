"""An entry whose inputs have lapsed is kept if they are unchanged."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date

import pytest
from ways import both

import useby


@both
async def test_unchanged_inputs_renew_the_entry_without_its_body(shop, clock):
    first = await shop.ask.result("A")
    for lapse in (
        lambda: clock.advance(60),
        lambda: shop.cache.invalidate("stock:A"),
        lambda: shop.stock.invalidate("A"),
    ):
        shop.ran()
        lapse()
        renewed, hit = await shop.ask.result("A"), await shop.ask.result("A")
        assert (renewed.source, renewed.data, renewed.cache_id) == ("renewed", "5 left", first.cache_id)
        assert (hit.source, shop.ran()) == ("cached", ["stock A"])


@both
async def test_calls_are_asked_in_order_and_the_body_runs_at_the_first_difference(shop, clock):
    @shop.answer()
    async def ask():
        shop.log.append("body")
        return [await shop.stock("A"), await shop.stock("B") and await shop.stock("C")]

    await ask()
    clock.advance(60)
    shop.levels["B"] = 0
    shop.ran()
    result = await ask.result()
    assert (result.source, result.data, shop.ran()) == ("live", [5, 0], ["stock A", "stock B", "body"])
    assert "stock now gives another value" in result.reason


@both
async def test_only_the_lapsed_inputs_reach_their_sources(shop):
    @shop.answer()
    async def total():
        return await shop.stock("A") + await shop.stock("B")

    await total()
    shop.ran()
    shop.cache.invalidate("stock:B")
    assert ((await total.result()).source, shop.ran()) == ("renewed", ["stock B"])


@both
async def test_calls_that_overlapped_are_asked_again_together(shop, way, clock):
    @shop.answer()
    async def total():
        return sum([await job for job in [way.spawn(shop.stock(sku)) for sku in "AB"]])

    for source in ("live", "renewed", "renewed"):
        gates = [shop.gate(f"stock {sku}") for sku in "AB"]
        job = way.spawn(total.result())
        for gate in gates:
            await gate.reached()
        for gate in gates:
            gate.open()
        assert (await job).source == source
        clock.advance(60)


@both
async def test_a_nested_answer_is_renewed_through_its_own_tools(shop, clock):
    @shop.answer()
    async def outer():
        shop.log.append("outer")
        return await shop.ask("A")

    await outer()
    shop.ran()
    clock.advance(60)
    assert ((await outer.result()).source, shop.ran()) == ("renewed", ["stock A"])
    clock.advance(60)
    shop.levels["A"] = 4
    assert (await outer(), shop.ran()) == ("4 left", ["stock A", "outer", "ask A"])


@both
async def test_a_nested_answers_body_never_runs_just_to_renew(shop, clock):
    @shop.answer(volatility="days-fresh")
    async def outer():
        shop.log.append("outer")
        return await shop.ask("A")

    await outer()
    shop.ran()
    clock.advance("2h")
    await outer()
    assert shop.ran() == ["outer", "stock A", "ask A"]


@pytest.mark.parametrize("declare", ["reads", "depends_on"])
@both
async def test_an_entrys_own_tag_is_never_renewed_away(shop, clock, declare):
    @shop.answer(reads="stock:A" if declare == "reads" else [])
    async def ask():
        if declare == "depends_on":
            useby.depends_on("stock:A")
        return await shop.stock("A")

    await ask()
    clock.advance(60)
    assert (await ask.result()).source == "renewed"
    shop.cache.invalidate("stock:A")
    assert (await ask.result()).source == "live"


@both
async def test_a_renewed_entry_takes_the_tags_that_its_inputs_have_now(shop, clock):
    tags = iter(["old", "new", "new"])

    @shop.tool(volatility="minutes-fresh")
    async def level():
        useby.depends_on(next(tags))
        return shop.levels["A"]

    @shop.answer()
    async def ask():
        return await level()

    await ask()
    clock.advance(60)
    assert (await ask.result()).source == "renewed"
    shop.levels["A"] = 4
    shop.cache.invalidate("new")
    assert await ask() == 4


@pytest.mark.parametrize("options", [{"ignore": "client"}, {"key": {"client": len}}], ids=["ignore", "key"])
@both
async def test_a_call_whose_arguments_are_neither_stored_nor_at_hand_is_not_asked_again(shop, clock, options):
    @shop.tool(volatility="minutes-fresh", **options)
    async def level(client="the default"):
        shop.log.append(client)

    @shop.answer()
    async def ask():
        return [await level("MINE".lower())]

    await ask()
    assert (await ask.result()).source == "cached"
    clock.advance(60)
    assert ((await ask.result()).source, shop.ran()) == ("live", ["mine", "mine"])


@dataclass
class Query:
    skus: tuple[str, ...]
    day: date


@both
async def test_arguments_are_asked_again_as_they_were_given(shop, clock):
    @shop.tool(volatility="minutes-fresh")
    async def search(query: Query, /, limit, *more, exact=False, **filters):
        shop.log.append(repr((query, limit, more, exact, filters)))

    @shop.answer()
    async def ask():
        found = await search(Query(("A",), date(2027, 1, 1)), 1.0, more := [], {2}, exact=True, query=b"x")
        more.append("changed after the call")
        return [found]

    await ask()
    clock.advance(60)
    assert (await ask.result()).source == "renewed"
    first, second = shop.ran()
    assert first == second


@both
async def test_a_recheck_that_raises_runs_the_body(shop, clock):
    await shop.ask("A")
    clock.advance(60)
    shop.broken.add("stock A")
    with pytest.raises(ConnectionError):
        await shop.ask("A")
    shop.broken.clear()
    assert (await shop.ask.result("A")).source == "renewed"


@both
async def test_another_process_renews_only_through_functions_that_it_has(make_shop, clock):
    def define(shop, is_tool_defined):
        tools = {}

        @shop.answer(versions={})
        async def ask():
            return await tools["level"]() if tools else "no tool"

        async def level():
            return 5

        if is_tool_defined:
            tools["level"] = shop.tool(volatility="minutes-fresh")(level)
        return ask

    await define(make_shop(), True)()
    clock.advance(60)
    assert (await define(make_shop(), True).result()).source == "renewed"
    assert await define(make_shop(), False)() == "no tool"


def test_a_sync_caller_does_not_run_an_async_tool_that_ran_on_another_threads_loop(cache, clock):
    @cache.tool(volatility="minutes-fresh")
    async def stock():
        return 5

    @cache.answer(volatility="static", model="m", prompt="p")
    def ask():
        with ThreadPoolExecutor() as pool:
            return pool.submit(asyncio.run, stock()).result()

    assert [ask.result().source for _ in range(2)] == ["live", "cached"]
    clock.advance(60)
    assert ask.result().source == "live"


@pytest.mark.parametrize("is_on_loop", [True, False])
async def test_an_async_caller_asks_a_sync_tool_where_its_body_did(cache, clock, is_on_loop):
    threads = []
    stock = cache.tool(volatility="minutes-fresh", name="stock")(lambda: threads.append(threading.current_thread()))

    @cache.answer(volatility="static", model="m", prompt="p")
    async def ask():
        return [stock() if is_on_loop else await asyncio.to_thread(stock)]

    await ask()
    clock.advance(60)
    assert (await ask.result()).source == "renewed"
    assert [thread is threading.current_thread() for thread in threads] == [is_on_loop] * 2


@both
async def test_after_a_failed_recheck_a_real_time_tool_sees_what_the_body_did_first(cache, way):
    tab = ["home"]

    @way.define(cache.tool(volatility="real-time", versions={}))
    async def page_text():
        return f"text of {tab[0]}"

    @way.define(cache.answer(volatility="hours-fresh", model="m", prompt="p", versions={}))
    async def summarise(url):
        tab[0] = url  # as a browser's `goto` does, unseen by useby
        return await page_text()

    assert [await summarise(url) for url in "ABAB"] == [f"text of {url}" for url in "ABAB"]
