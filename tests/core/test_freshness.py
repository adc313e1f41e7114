"""Lifetimes, windows and the three freshness modes."""

from datetime import datetime, timedelta

import pytest
from ways import both, until


@pytest.mark.parametrize(
    ("options", "lifetime"),
    [
        ({"volatility": "minutes-fresh"}, 60),
        ({"volatility": "hours-fresh"}, 3600),
        ({"volatility": "days-fresh"}, 86400),
        ({"volatility": "static"}, 30 * 86400),
        *(
            ({"volatility": "hours-fresh", "ttl": ttl}, 5400)
            for ttl in (5400, timedelta(hours=1.5), "90m", "1.5h", "PT1H30M")
        ),
    ],
)
def test_jitter_only_shortens_a_lifetime_and_by_a_tenth_at_most(cache, clock, options, lifetime):
    item = cache.tool(name="item", **options)(lambda number: number)
    lives = {item.result(number).expires_at.timestamp() - clock() for number in range(30)}
    assert len(lives) > 20
    assert 0.9 * lifetime <= min(lives) <= max(lives) <= lifetime
    clock.advance(0.89 * lifetime)
    assert {item.result(number).source for number in range(30)} == {"cached"}
    clock.advance(0.111 * lifetime)
    assert {item.result(number).source for number in range(30)} == {"live"}


@pytest.mark.parametrize(
    ("window", "end", "label"),
    [
        ("PT15M", "2027-01-02T10:15Z", "2027-01-02T1000Z"),
        ("P1D", "2027-01-03T00:00Z", "2027-01-02"),
        ("P1W", "2027-01-04T00:00Z", "2026-W53"),
    ],
)
@both
async def test_a_window_ends_on_its_utc_boundary(shop, clock, window, end, label):
    @shop.tool(window=window)
    async def report():
        return 5

    clock.now = datetime.fromisoformat("2027-01-02T10:07Z").timestamp()
    first = await report.result()
    assert (first.expires_at, first.envelope()["data_window"]) == (datetime.fromisoformat(end), label)
    assert first.cache_id.startswith(f"{first.entry.name}_{label}_")
    clock.now = first.expires_at.timestamp() - 0.001
    assert (await report.result()).source == "cached"
    clock.now = first.expires_at.timestamp()
    second = await report.result()
    assert second.source == "live"
    assert second.cache_id[-32:] != first.cache_id[-32:]


@both
async def test_strict_asks_every_nested_source_stores_the_result_and_cannot_be_loosened(shop):
    for _ in range(4):
        await shop.ask("A")
    shop.levels["A"] = 4
    shop.ran()
    with shop.cache.scope(freshness="strict"), shop.cache.scope(freshness="best-effort"):
        assert await shop.ask("A") == "4 left"
        await shop.stock.labelled("A", useby_freshness="stale-ok")
    assert (await shop.ask("A"), shop.ran()) == ("4 left", ["stock A", "ask A", "stock A"])


@both
async def test_strict_joins_no_earlier_call(shop):
    job, gate = await shop.held_at("stock A", shop.stock("A"))
    shop.levels["A"] = 4
    with shop.cache.scope(freshness="strict"):
        assert await shop.stock("A") == 4
    gate.open()
    assert (await job, await shop.stock("A")) == (5, 4)


@pytest.mark.parametrize("freshness", ["best-effort", "stale-ok", "strict"])
@both
async def test_nobody_gets_an_expired_value_while_the_source_is_still_answering(shop, way, clock, waiters, freshness):
    await shop.stock("A")
    clock.advance(60)
    shop.levels["A"] = 4
    refresh, gate = await shop.held_at("stock A", shop.stock("A"))
    with shop.cache.scope(freshness=freshness):
        second = way.spawn(shop.stock("A"))
    await until(lambda: waiters or second.done())
    gate.open()
    assert (await refresh, await second) == (4, 4)


@pytest.mark.parametrize(("max_stale", "grace"), [(None, 60), ("10m", 600)])
@both
async def test_stale_ok_falls_back_within_max_stale_and_says_so(shop, clock, max_stale, grace):
    @shop.tool(volatility="minutes-fresh", max_stale=max_stale)
    async def stock():
        return await shop.fetch("A")

    first = await stock.result()
    shop.broken.add("stock A")
    clock.now = first.expires_at.timestamp() + 0.9 * grace
    with shop.cache.scope(freshness="stale-ok"):
        stale = await stock.result()
        assert (stale.source, stale.data, stale.as_of) == ("stale", 5, first.as_of)
        assert "stale" in stale.for_model()
    for freshness, wait in (("best-effort", 0), ("strict", 0), ("stale-ok", 0.11 * grace)):
        clock.advance(wait)
        with shop.cache.scope(freshness=freshness), pytest.raises(ConnectionError):
            await stock()


@pytest.mark.parametrize("end", ["tag", "call", "reject", "bump"])
@both
async def test_stale_ok_never_serves_what_was_invalidated_even_while_the_source_failed(shop, clock, end):
    first = await shop.stock.result("A")
    clock.advance(60)
    shop.broken.add("stock A")
    with shop.cache.scope(freshness="stale-ok"):
        job, gate = await shop.held_at("stock A", shop.stock("A"))
    {
        "tag": lambda: shop.cache.invalidate("stock:A"),
        "call": lambda: shop.stock.invalidate("A"),
        "reject": lambda: shop.cache.reject(first.cache_id),
        "bump": shop.cache.bump,
    }[end]()
    gate.open()
    with pytest.raises(ConnectionError):
        await job


@both
async def test_stale_ok_does_not_swallow_a_cancellation(shop, way, clock):
    await shop.stock("A")
    clock.advance(60)
    with shop.cache.scope(freshness="stale-ok"):
        job, gate = await shop.held_at("stock A", shop.stock("A"))
    way.cancel(job, gate)
    with pytest.raises(way.Cancelled):
        await job


@both
async def test_a_stale_input_renews_nothing_and_an_answer_known_to_be_wrong_is_no_fallback(shop, clock):
    await shop.ask("A")
    clock.advance(60)
    with shop.cache.scope(freshness="stale-ok"):
        shop.broken = {"stock A", "ask A"}
        assert (await shop.ask.result("A")).source == "stale"
        shop.broken, shop.levels["A"] = {"ask A"}, 4
        with pytest.raises(ConnectionError):
            await shop.ask("A")
