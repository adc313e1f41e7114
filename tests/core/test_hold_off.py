"""A write that commits or rolls back after its action has returned: reads are right within five seconds."""

import sqlite3
import time

import pytest
from faults import quick
from ways import both

import useby
from useby.core.store import Store
from useby.stores import open_store
from useby.stores.memory import MemoryStore


@both
async def test_a_late_commit_is_seen_by_another_process_and_by_its_answers(make_shop, clock, caplog):
    writer, reader = make_shop(), make_shop()
    await writer.sell("A")
    writer.levels["A"] = 5  # not committed yet
    clock.advance(3)
    assert (await reader.ask("A"), (await reader.ask.result("A")).source) == ("5 left", "cached")
    writer.levels["A"] = 4
    clock.advance(2)
    assert (await reader.stock.result("A")).reason.startswith("hold-off")
    assert await reader.ask("A") == "4 left"
    assert reader.cache.stats()["total"]["misses_by_reason"]["hold-off"] == 1
    assert caplog.text == ""  # nothing is wrong


@both
async def test_afterwards_an_answer_is_renewed_and_lives_as_usual(shop, clock):
    await shop.sell("A")
    await shop.ask("A")
    await shop.stock("B")
    clock.advance(5)
    assert (await shop.ask.result("A")).source == "renewed"
    clock.advance(10)
    assert [(await shop.ask.result("A")).source, (await shop.stock.result("B")).source] == ["cached"] * 2


def test_a_rollback_in_a_real_database(cache, clock):
    db = sqlite3.connect(":memory:")
    db.executescript("CREATE TABLE stock (level); INSERT INTO stock VALUES (3)")

    @cache.tool(volatility="hours-fresh", reads="stock", versions={"schema": 1})
    def level():
        return db.execute("SELECT level FROM stock").fetchone()[0]

    @cache.action(writes="stock")
    def sell():
        db.execute("UPDATE stock SET level = level - 1")

    sell()
    assert [level() for _ in range(5)] == [2] * 5
    db.rollback()
    clock.advance(5)
    assert level() == 3
    db.close()


def counter(cache, during=lambda: None, **options):
    """A tool that returns how many times it has run."""
    runs = iter(range(1, 100))

    @cache.tool(volatility="hours-fresh", versions={"source": 1}, **options)
    def count():
        during()
        return next(runs)

    return count


@pytest.mark.parametrize("write", ["invalidate", "call", "failed action", "transaction"])
def test_each_kind_of_write_starts_one(cache, clock, write):
    count = counter(cache, reads="t")
    if write == "invalidate":
        cache.invalidate("t")
    elif write == "call":
        count.invalidate()
    elif write == "failed action":
        with pytest.raises(ZeroDivisionError):
            cache.action(writes="t")(lambda: 1 / 0)()
    else:
        with cache.transaction():
            cache.action(writes="t")(lambda: None)()
            clock.advance(60)
    assert (count(), count()) == (1, 1)
    clock.advance(5)
    assert count() == 2


def test_a_slow_read_with_a_late_tag_does_not_outlast_it(cache, clock):
    def slowly():
        clock.advance(60)
        cache.invalidate("unrelated")
        useby.depends_on("t")

    count = counter(cache, slowly)
    cache.invalidate("t")
    assert [count() for _ in range(3)] == [1, 2, 2]


def test_it_can_be_turned_off(store_url, clock):
    with useby.Cache(store_url, clock=clock, timings=quick(hold_off=0)) as cache:
        count = counter(cache, reads="t")
        cache.invalidate("t")
        count()
        clock.advance(60)
        assert count() == 1


def test_a_store_with_only_the_required_methods_has_one_too(clock):
    inner = MemoryStore()
    methods = {name: staticmethod(getattr(inner, name)) for name in Store.__abstractmethods__}
    with useby.Cache(type("Minimal", (Store,), methods)(), clock=clock) as cache:
        count = counter(cache, reads="t")
        cache.invalidate("t")
        assert (count(), count()) == (1, 1)
        clock.advance(5)
        assert (count(), count()) == (2, 2)


@pytest.mark.parametrize("skew", [-7200, 7200])
def test_on_redis_it_does_not_depend_on_the_writers_clock(redis_url, skew):
    with useby.Cache(redis_url, clock=lambda: time.time() + skew, timings=quick(hold_off=60)) as writer:
        writer.invalidate("t")
    with useby.Cache(redis_url, timings=quick(hold_off=600)) as reader:
        assert 30 < counter(reader, reads="t").result().expires_at.timestamp() - time.time() <= 60


def test_it_outlasts_a_tag_that_the_store_had_no_room_for(store_url, clock):
    limit = "max_tags=100" if store_url.startswith("redis") else "max_bytes=256KB"
    store = open_store(f"{store_url}{'&' if '?' in store_url else '?'}{limit}")
    with useby.Cache(store, clock=clock) as cache:
        cache.invalidate("t")
        for batch in range(20):
            store.invalidate([f"{batch}:{number}" for number in range(50)])
        assert counter(cache, reads="t").result().expires_at.timestamp() == clock() + 5


def test_stale_ok_does_not_fall_back_on_what_was_read_during_a_hold_off(clock):
    cache = useby.Cache("memory://", clock=clock)
    levels = [2]
    level = cache.tool(volatility="hours-fresh", reads="stock", max_stale="1h", name="level")(lambda: levels.pop())
    cache.invalidate("stock")
    assert level() == 2
    clock.advance(6)
    with cache.scope(freshness="stale-ok"), pytest.raises(IndexError):
        level()
