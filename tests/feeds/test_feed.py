"""`feed=` and `cache.feed`: a tool is cached only while its feed is alive and has caught up."""

import asyncio
import logging

import openai
import pytest

import useby
from useby.core.errors import ContractError, StoreUnavailable
from useby.core.ext import Timings
from useby.integrations.llm import wrap
from useby.stores.memory import MemoryStore
from useby.testing import FakeClock
from useby.testing.model_server import ModelServer


class Shop:
    """A source, a tool under the feed "shop", and an answer that does not name the feed."""

    def __init__(self, cache, **options):
        self.stock = {"A": 1, "B": 1}
        self.fetches = self.answers = 0
        options = {"reads": "stock:{sku}", "feed": "shop", "versions": {}} | options

        @cache.tool(volatility="days-fresh", name="get_stock", **options)
        def get_stock(sku: str) -> int:
            self.fetches += 1
            return self.stock[sku]

        @cache.answer(volatility="days-fresh", name="ask", model="m", prompt="p", versions={})
        def ask(sku: str) -> str:
            self.answers += 1
            return f"{get_stock(sku)} left"

        self.get_stock, self.ask = get_stock, ask

    def warm(self):
        for _ in range(3):  # the third is served by the fast path
            self.ask("A"), self.get_stock("A")


def test_a_tool_is_not_cached_until_its_feed_beats(cache, caplog):
    shop = Shop(cache)
    with cache.feed("shop") as feed, caplog.at_level(logging.WARNING, "useby"):
        for _ in range(2):
            assert shop.get_stock.result("A").reason.startswith("feed down: the feed 'shop'")
        assert "feed down" in str(shop.get_stock.explain("A"))
        assert feed.beat()
        assert [shop.get_stock.result("A").source for _ in range(2)] == ["live", "cached"]
    assert caplog.text.count("useby watch shop") == 1
    assert cache.stats()["total"]["misses_by_reason"]["feed down"] == 2


def test_an_entry_lasts_while_the_beats_go_on_and_ends_with_its_tag(cache, clock):
    shop = Shop(cache)
    with cache.feed("shop") as feed:
        for _ in range(10):
            feed.beat()
            clock.advance(4)
            shop.warm(), shop.get_stock("B")
        assert (shop.fetches, shop.answers) == (2, 1)
        feed.beat()
        shop.stock["A"] = 2
        feed.invalidate("stock:A")
        assert (shop.ask("A"), shop.get_stock.result("B").source) == ("2 left", "cached")


def test_within_five_seconds_of_the_last_beat_the_tool_and_its_answers_ask_the_source(cache, clock):
    shop = Shop(cache)
    cache.feed("shop").beat()
    clock.advance(4.4)
    shop.warm()
    clock.advance(0.6)
    for level in (2, 3, 4):
        shop.stock["A"] = level
        assert shop.ask("A") == f"{level} left"
        shop.stock["A"] = -level
        assert shop.get_stock("A") == -level


def test_while_the_feed_is_down_an_answer_on_unchanged_facts_needs_no_model(cache):
    shop = Shop(cache)
    assert [shop.ask.result("A").source for _ in range(3)] == ["live", "renewed", "renewed"]
    assert (shop.fetches, shop.answers) == (3, 1)


@pytest.mark.parametrize("is_read_in_the_gap", [False, True])
def test_nothing_from_before_or_during_a_gap_is_served_after_it(cache, clock, is_read_in_the_gap):
    shop = Shop(cache)
    with cache.feed("shop") as feed:
        feed.beat()
        shop.warm()
        clock.advance(5)
        if is_read_in_the_gap:
            shop.warm()
        shop.stock["A"] = 2
        feed.beat()
        assert (shop.ask("A"), shop.get_stock("A")) == ("2 left", 2)
        assert shop.ask.result("A").source == "cached"


def test_a_feed_that_restarts_quickly_has_had_a_gap_too(cache):
    shop = Shop(cache)
    cache.feed("shop").beat()
    shop.warm()
    shop.stock["A"] = 2
    cache.feed("shop").beat()
    assert shop.ask("A") == "2 left"


def test_a_feed_that_comes_back_between_the_read_of_an_entry_and_of_its_beat(clock):
    class Staged(MemoryStore):
        before_note = None

        def note(self, space, key):
            if key == "shop" and (step := self.before_note):
                self.before_note = None
                step()
            return super().note(space, key)

    cache = useby.Cache(store := Staged(), clock=clock)
    shop = Shop(cache)
    feed = cache.feed("shop")
    feed.beat()
    shop.warm()
    clock.advance(60)
    shop.stock["A"] = 2
    store.before_note = feed.beat
    assert shop.get_stock("A") == 2


def test_a_feed_that_lags_is_down(cache, clock):
    shop = Shop(cache)
    with cache.feed("shop") as feed:
        assert not feed.beat(as_of=clock() - 6)
        assert feed.beat(as_of=clock() - 3)
        shop.warm()
        assert shop.fetches == 1
        clock.advance(2)
        assert "feed down" in shop.get_stock.result("A").reason


@pytest.mark.parametrize("end", ["close", "reset"])
def test_closing_and_resetting_end_everything_at_once(cache, end):
    shop = Shop(cache)
    feed = cache.feed("shop")
    feed.beat()
    shop.warm()
    shop.stock["A"] = 2
    getattr(feed, end)()
    assert shop.ask("A") == "2 left"
    assert shop.get_stock.result("A").source == {"close": "live", "reset": "cached"}[end]


def test_a_feed_that_never_beat_leaves_another_alone(cache):
    shop = Shop(cache)
    cache.feed("shop").beat()
    shop.warm()
    cache.feed("shop").close()
    assert shop.get_stock.result("A").source == "cached"


def test_a_tool_that_names_no_tags_ends_with_every_change(cache):
    shop = Shop(cache, reads=None)
    with cache.feed("shop") as feed:
        feed.beat()
        shop.warm()
        assert shop.fetches == 1
        shop.stock["A"] = 2
        feed.invalidate("anything")
        assert shop.ask("A") == "2 left"


def test_a_tool_under_two_feeds_needs_both(cache):
    shop = Shop(cache, feed=["shop", "depot"])
    cache.feed("shop").beat()
    shop.warm()
    assert "'depot'" in shop.get_stock.result("A").reason
    cache.feed("depot").beat()
    shop.warm()
    assert shop.ask.result("A").source == "cached"


def test_stale_ok_does_not_fall_back_on_an_entry_whose_feed_is_down(cache, clock):
    shop = Shop(cache)
    cache.feed("shop").beat()
    shop.warm()
    clock.advance(5)
    del shop.stock["A"]
    with cache.scope(freshness="stale-ok"), pytest.raises(KeyError):
        shop.ask("A")


def test_another_process_sees_the_feed_and_its_gap(shared_url, clock):
    with useby.Cache(shared_url, clock=clock) as writer, useby.Cache(shared_url, clock=clock) as reader:
        shop = Shop(reader)
        feed = writer.feed("shop")
        feed.beat()
        shop.warm()
        assert shop.fetches == 1
        shop.stock["A"] = 2
        clock.advance(5)
        feed.beat()
        assert shop.ask("A") == "2 left"


@pytest.mark.parametrize("skew", [-30, 30])
def test_a_host_whose_clock_is_wrong_misses(shared_url, clock, skew):
    with (
        useby.Cache(shared_url, clock=clock) as writer,
        useby.Cache(shared_url, clock=FakeClock(clock() + skew)) as far,
    ):
        shop = Shop(far)
        writer.feed("shop").beat()
        shop.warm()
        assert shop.get_stock.result("A").source == "live"


def test_redis_drops_an_old_beat_by_its_own_clock(redis):
    with useby.Cache(redis.url) as cache:
        assert cache.feed("shop").beat()
        [name] = redis.client.keys("*feeds*shop*")
        assert 0 < redis.client.pttl(name) <= 4501


def test_no_beat_counts_while_an_invalidation_is_owed(clock):
    class Flaky(MemoryStore):
        refuses = False

        def invalidate(self, tags, owner=None):
            if self.refuses:
                raise OSError("down")
            super().invalidate(tags, owner)

    with useby.Cache(store := Flaky(), clock=clock, timings=Timings(exit_wait=0)) as cache:
        feed = cache.feed("shop")
        assert feed.beat()
        store.refuses = True
        with pytest.raises(StoreUnavailable):
            feed.invalidate("stock:A")
        assert not feed.beat()
        store.refuses = False


async def test_async_callers_and_feeds(cache, clock):
    stock = {"A": 1}

    @cache.tool(volatility="days-fresh", reads="stock:{sku}", feed="shop")
    async def get_stock(sku: str) -> int:
        await asyncio.sleep(0)
        return stock[sku]

    async with cache.feed("shop") as feed:
        assert await feed.abeat()
        assert [(await get_stock.result("A")).source for _ in range(2)] == ["live", "cached"]
        await feed.ainvalidate("stock:A")
        assert (await get_stock.result("A")).source == "live"
    assert "feed down" in (await get_stock.result("A")).reason


def test_the_contract_file_can_put_a_tool_under_a_feed(tmp_path):
    (tmp_path / "useby.toml").write_text(
        '[tools.get_stock]\nfeed = "depot"\n[feeds.depot.tables.stock]\nwrites = "stock:{sku}"\n'
    )
    assert "'depot'" in Shop(useby.Cache("memory://")).get_stock.result("A").reason


def test_bad_names_and_times_are_refused(clock):
    cache = useby.Cache("memory://", clock=clock)
    with pytest.raises(ContractError, match="letters, digits"):
        cache.feed("shop ")
    with pytest.raises(ContractError, match="in the future"):
        cache.feed("shop").beat(as_of=clock() * 1000)


def test_shadow_mode_counts_no_hit_while_the_feed_is_down(clock):
    cache = useby.Cache("memory://", clock=clock, mode="shadow")
    shop = Shop(cache)
    cache.feed("shop").beat()
    shop.get_stock("A"), shop.get_stock("A")
    clock.advance(5)
    shop.get_stock("A"), shop.get_stock("A")
    assert cache.stats()["total"]["shadow"]["hits"] == 1


def test_a_replay_needs_no_feed(clock):
    cache = useby.Cache("memory://", clock=clock)
    shop = Shop(cache)
    with cache.feed("shop") as feed, cache.run("visit"):
        feed.beat()
        shop.ask("A")
    shop.stock.clear()
    with cache.replay("visit"):
        assert shop.ask("A") == "1 left"


def test_a_bad_tag_loses_no_change(cache):
    shop = Shop(cache)
    with cache.feed("shop") as feed:
        feed.beat()
        shop.warm()
        shop.stock["A"] = 2
        with pytest.raises(ContractError):
            feed.invalidate(["stock:A"])
        assert shop.ask("A") == "2 left"


@pytest.mark.parametrize("kind", ["tool", "answer"])
def test_a_call_to_a_wrapped_client_is_not_taken_for_a_tag_of_the_bodys(clock, kind):
    with useby.Cache("memory://", clock=clock) as cache, ModelServer() as server, cache.feed("shop") as feed:
        client = wrap(openai.OpenAI(base_url=server.openai_url, api_key="k"), cache, volatility="static")
        about = {"model": "m", "prompt": "p"} if kind == "answer" else {}
        rows = ["old"]

        @getattr(cache, kind)(volatility="days-fresh", feed="shop", versions={}, **about)
        def search(text: str) -> str:
            client.embeddings.create(model="text-embedding-3-small", input=text)
            return rows[-1]

        feed.beat()
        assert [search.result("kettle").source for _ in range(2)] == ["live", "cached"]
        rows.append("new")
        feed.invalidate("page:1")
        assert search("kettle") == "new"


def test_the_advice_blames_a_feed_that_is_down_and_not_the_arguments(clock):
    with useby.Cache("memory://", clock=clock) as cache:
        shop = Shop(cache)
        for _ in range(20):
            shop.get_stock("A")
        (advice,) = cache.stats()["advice"]
    assert advice.startswith("get_stock missed 20 times because a change feed was down.")


def test_the_tags_of_an_answers_tools_do_not_cover_what_it_read_for_itself(cache):
    shop = Shop(cache)

    @cache.answer(volatility="days-fresh", feed="shop", model="m", prompt="p", versions={})
    def both() -> list[int]:
        return [shop.get_stock("A"), shop.stock["B"]]

    with cache.feed("shop") as feed:
        feed.beat()
        assert [both.result().source for _ in range(2)] == ["live", "cached"]
        shop.stock["B"] = 5
        feed.invalidate("stock:B")
        assert both() == [1, 5]
