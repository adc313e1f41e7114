"""`confidence`, `min_confidence`, and a body's own prior."""

import asyncio

import pytest

import useby
from useby.risk.policy import expect_change


def test_a_floor_ends_a_value_before_its_lifetime(cache, clock):
    @cache.tool(volatility="hours-fresh", ttl="30d", min_confidence=0.9)
    def price(sku: str) -> int:
        return 1

    results = []
    for _ in range(600):
        results.append(price.result("A"))
        assert price("A") == 1  # the short way obeys the same deadline
        clock.advance("10m")
    assert min(result.confidence for result in results) == pytest.approx(0.9, abs=0.01)
    assert all(result.confidence >= 0.9 for result in results)
    fetches = [result for result in results if result.source == "live"]
    assert all(result.reason.startswith("low confidence") for result in fetches[1:])
    lifetimes = [result.expires_at - result.as_of for result in fetches]
    assert len(lifetimes) > 3 and lifetimes == sorted(lifetimes)


def test_confidence_is_learned_for_each_key_without_any_option(cache, clock):
    @cache.tool(volatility="minutes-fresh")
    def feed(name: str) -> float:
        return clock() if name == "restless" else 0.0

    for _ in range(20):
        clock.advance(61)
        assert feed.result("restless").confidence == feed.result("steady").confidence == 1
    clock.advance(50)
    assert feed.result("restless").confidence < 0.5 < 0.98 < feed.result("steady").confidence


def test_a_body_can_give_its_own_prior(cache, clock):
    @cache.tool(volatility="static", min_confidence=0.65)
    def page(url: str) -> str:
        expect_change(half_life="1h" if url == "news" else "30d")
        return url

    page("news"), page("law")
    clock.advance("3h")
    assert [page.result(url).source for url in ("news", "law")] == ["live", "cached"]


def shop(cache, floor=0.9):
    log, truth = [], {"price": 1}

    @cache.tool(volatility="hours-fresh", ttl="30d", versions={})
    def price() -> int:
        log.append("price")
        return truth["price"]

    @cache.tool(volatility="static", versions={})
    def country() -> str:
        log.append("country")
        return "FR"

    @cache.answer(volatility="static", model="m", prompt="p", min_confidence=floor, versions={})
    def quote() -> str:
        log.append("model")
        return f"{price()} in {country()}"

    return log, truth, price, quote


def test_an_answer_asks_only_its_doubtful_inputs_again(cache, clock):
    log, truth, _, quote = shop(cache)
    quote()
    clock.advance("1h")
    assert quote.result().source == "cached"
    clock.advance("2h")
    log.clear()
    renewed = quote.result()
    assert (renewed.source, log) == ("renewed", ["price"])
    assert renewed.confidence > 0.99 and quote.result().source == "cached"
    truth["price"] = 2
    clock.advance("1d")
    assert quote() == "2 in FR"
    assert log == ["price", "price", "model"]


def test_a_new_answer_does_not_start_below_its_floor(cache, clock):
    _, truth, price, quote = shop(cache)
    price()
    clock.advance("1d")
    truth["price"] = 2
    assert price.result().confidence < 0.5
    result = quote.result()
    assert (result.data, result.confidence) == ("2 in FR", 1)


def test_a_floor_reaches_through_a_nested_answer(cache, clock):
    log, _, _, quote = shop(cache, floor=None)

    @cache.answer(volatility="static", model="m", prompt="p", min_confidence=0.9, versions={})
    def letter() -> str:
        return f"Dear reader: {quote()}"

    letter()
    clock.advance("3h")
    log.clear()
    assert quote.result().source == "cached"
    assert (letter.result().source, log) == ("renewed", ["price"])


async def test_inputs_read_together_share_one_floor(cache, clock):
    @cache.tool(volatility="hours-fresh", ttl="30d")
    async def part(number: int) -> int:
        return number

    @cache.answer(volatility="static", model="m", prompt="p", min_confidence=0.9)
    async def whole() -> int:
        return sum(await asyncio.gather(*map(part, range(10))))

    await asyncio.gather(*map(part, range(10)))
    sources = set()
    for _ in range(30):
        clock.advance("20m")
        result = await whole.result()
        sources.add(result.source)
        assert result.confidence >= 0.9
    assert sources == {"live", "cached", "renewed"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"risk": 5}, "0.01 for 1%"),
        ({"risk": 0}, "above 0"),
        ({"risk": float("nan")}, "above 0"),
        ({"min_confidence": 90}, "from 0 to 1"),
        ({"audit": True}, "from 0 to 1"),
        ({"compare": "price"}, "a function"),
        ({"audit": 0.1, "ignore": "sku"}, "cannot be asked again"),
        ({"risk": 0.1, "volatility": "real-time"}, "Remove its risk"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(useby.ContractError, match=message):
        useby.Cache("memory://").tool(**{"volatility": "static"} | options)(lambda sku: sku)


@pytest.mark.parametrize("earlier_hits", [0, 1, 3], ids=["first hit", "second hit", "repeated hit"])
@pytest.mark.parametrize("name", ["price", "quote"])
def test_every_way_to_a_hit_in_another_process_keeps_the_floor(shared_url, clock, name, earlier_hits):
    def define(cache):
        log, _, _, quote = shop(cache)
        price = cache.tool(name="own", volatility="hours-fresh", ttl="30d", min_confidence=0.9, versions={})(
            lambda: log.append("price")
        )
        return log, {"price": price, "quote": quote}[name]

    with useby.Cache(shared_url, clock=clock) as first, useby.Cache(shared_url, clock=clock) as second:
        define(first)[1]()
        log, read = define(second)
        second.tool(name="other", volatility="static")(lambda: 1)()
        for _ in range(earlier_hits):
            read()
        assert log == []
        clock.advance("3h")
        read()
        assert log == ["price"]


def test_a_floor_that_is_added_later_covers_what_was_stored_before(shared_url, clock):
    def define(cache, **options):
        return cache.tool(name="now", volatility="hours-fresh", ttl="30d", versions={}, **options)(lambda: clock())

    with useby.Cache(shared_url, clock=clock) as first, useby.Cache(shared_url, clock=clock) as second:
        define(first)()
        clock.advance("3h")
        assert define(second, min_confidence=0.9)() == clock()
