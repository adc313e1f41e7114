"""`compare=` decides what counts as a change, and never what is returned."""

import itertools

import pytest


def stamped(cache, **options):
    ids, truth, answers = itertools.count(), {"count": 3}, []

    @cache.tool(volatility="minutes-fresh", **options)
    def stock() -> dict:
        return {"count": truth["count"], "request": next(ids)}

    @cache.answer(volatility="days-fresh", model="m", prompt="p")
    def ask() -> str:
        answers.append(1)
        return f"{stock()['count']} left"

    return truth, stock, ask


def test_a_request_id_does_not_stop_a_renewal(cache, clock):
    truth, _, ask = stamped(cache, compare=lambda stock: stock["count"])
    ask()
    clock.advance("2m")
    assert ask.result().source == "renewed"
    truth["count"] = 2
    clock.advance("2m")
    assert ask() == "2 left"
    figure = cache.stats()["functions"]["stock"]["staleness"]
    assert (figure["looks"], figure["changes"]) == (2, 1)


def test_without_it_every_refetch_is_a_change(cache, clock):
    _, _, ask = stamped(cache)
    ask()
    clock.advance("2m")
    assert ask.result().source == "live"


def test_hits_and_ids_follow_the_whole_value(cache, clock):
    _, stock, _ = stamped(cache, compare=lambda stock: stock["count"])
    ids = set()
    for request in range(3):
        assert [stock()["request"] for _ in range(6)] == [request] * 6
        ids.add(stock.result().cache_id)
        clock.advance("2m")
    assert len(ids) == 3


def test_a_stream_is_compared_by_its_items(cache, clock):
    @cache.tool(volatility="minutes-fresh", compare=lambda rows: [row[0] for row in rows])
    def rows():
        yield [clock() // 3600, clock()]

    for wait in ("2m", "1h", "2m"):
        list(rows())
        clock.advance(wait)
    figure = cache.stats()["functions"]["rows"]["staleness"]
    assert (figure["looks"], figure["changes"]) == (2, 1)


def test_a_projection_that_is_not_data_keeps_the_value_out(cache):
    _, stock, _ = stamped(cache, compare=lambda stock: object())
    assert "compare must return plain data" in stock.result().reason
    assert stock.result().source == "live"


def test_a_projection_that_raises_is_not_hidden(cache):
    _, stock, _ = stamped(cache, compare=lambda stock: stock["cuont"])
    with pytest.raises(KeyError):
        stock()


def test_a_projection_cannot_change_the_caller_s_value(cache):
    def without_id(stock):
        del stock["request"]
        return stock

    _, stock, _ = stamped(cache, compare=without_id)
    assert stock() == stock() == {"count": 3, "request": 0}


def test_a_projection_that_finds_nothing_hides_no_change(cache, clock):
    truth, _, ask = stamped(cache, compare=lambda stock: stock.get("cuont"))
    ask()
    truth["count"] = 2
    clock.advance("2m")
    assert ask() == "2 left"
