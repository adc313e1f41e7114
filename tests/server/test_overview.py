"""The overview, the API and `useby stats` give the same figures."""

import json
import math
import time

import pytest
from server.serving import serving
from server.test_pages import text_of
from typer.testing import CliRunner

import useby
from useby.cli import app
from useby.cli.commands.contract import contract_report
from useby.cli.review.application import Application
from useby.core.base.units import DAY, HOUR
from useby.risk.staleness import percent
from useby.testing import FakeClock


def test_the_tile_its_chart_and_the_command_agree(tmp_path):
    url = f"sqlite:///{tmp_path}"
    # The day must end now. Jitter repeats with this period, so the moment at which the test runs changes nothing.
    start = time.time() - 8 * DAY
    clock = FakeClock(start - start % (2 / (1 + math.sqrt(5))))
    started = [clock()]
    with useby.Cache(url, clock=clock, ledger=None) as cache, serving(cache) as operator:
        price = cache.tool(name="price", volatility="hours-fresh", ttl="3h", versions={})(
            lambda: (clock() - started[0] + 60) // (5 * HOUR)
        )
        ask = cache.answer(name="ask", volatility="static", model="m", prompt="p", versions={})(lambda: price())
        terms = cache.tool(name="terms", volatility="static")(lambda: 1)
        for _ in range(8 * 48):
            clock.advance("30m")
            ask(), terms()
            cache.home.statistics.flush()
        for span in ("24h", "7d"):
            total = json.loads(CliRunner().invoke(app, ["stats", "--url", url, "--last", span, "--json"]).stdout)[
                "total"
            ]
            rate, low, high, measured = (
                percent(total["staleness"][end]) for end in ("rate", "low", "high", "measured")
            )
            assert operator.get(f"/api/stats?span={span}").json()["total"]["staleness"] == pytest.approx(
                total["staleness"]
            )
            text = text_of(operator.get(f"/?span={span}"))
            assert f"Reads {total['reads']:,} " in text
            assert f"Stale reads {rate} {low} to {high} {measured} of reads measured" in text
            periods = operator.get(f"/api/stats/history?span={span}").json()["periods"]
            points = [each["layers"]["answer"] for each in periods if "answer" in each["layers"]]
            mean = sum(each["stale_rate"] * each["reads"] for each in points) / sum(each["reads"] for each in points)
            assert f"Stale reads {percent(mean)}" in text_of(operator.get(f"/?span={span}&layer=answer"))
            assert mean == pytest.approx(0.25, abs=0.15)
        assert "price : a shorter lifetime" in text_of(operator.get("/contract"))
        cache.tool(name="price", volatility="minutes-fresh")(lambda: 1)()
        cache.home.statistics.flush()
        assert "Nothing to suggest" in text_of(operator.get("/contract"))


def test_the_overview_shows_what_shadow_mode_would_have_saved():
    with useby.Cache("memory://", mode="shadow") as cache, serving(cache) as operator:
        prices = iter([10, 10, 10, 12])

        @cache.tool(name="price", volatility="hours-fresh", versions={})
        def price():
            useby.cost(usd=0.25)
            return next(prices)

        for _ in range(4):
            price()
        cache.home.statistics.flush()
        for query in ("", "?function=price"):
            shown = "Would have hit 3 Would-be hit rate 75.0% Would have saved $0.75 Would have differed 1"
            assert shown in text_of(operator.get(f"/{query}"))


def test_a_feed_that_has_died_is_named_on_the_overview_and_in_the_metrics(cache, clock):
    cache.tool(name="stock", volatility="days-fresh", feed="shop")(lambda: 1)
    contract = contract_report(Application([cache], []))
    with serving(cache, contract) as operator, cache.feed("shop") as feed:
        feed.beat()
        assert "shop alive, with a lag of" in text_of(operator.get("/"))
        assert 'useby_feed_up{feed="shop"} 1.0' in operator.get("/metrics").text
        clock.advance("5s")
        assert "shop down: its last beat is dated -5.0 s" in text_of(operator.get("/"))
        feed.close()
        assert "shop down, so its tools are not cached Run useby watch shop" in text_of(operator.get("/"))
        assert 'useby_feed_up{feed="shop"} 0.0' in operator.get("/metrics").text
        assert "feed shop" in text_of(operator.get("/contract"))
