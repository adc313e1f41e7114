"""The stale-read estimate, audits, and the suggestions made from them."""

import asyncio
import threading
from contextvars import ContextVar

import openai
import pytest
from risk.sources import changing, stale_share, tool_over

import useby
from useby.core.base.units import DAY, HOUR, MINUTE
from useby.core.store import ALL_TIME
from useby.integrations.llm import wrap
from useby.risk.history import make_reads
from useby.risk.simulate import contract_for, replay
from useby.risk.suggest import suggest
from useby.testing.model_server import ModelServer


@pytest.fixture
def memory(clock):
    with useby.Cache("memory://", clock=clock, ledger=None) as cache:
        yield cache


def figure(cache, name="read"):
    return cache.stats()["functions"][name]["staleness"]


def counters(cache):
    cache.stats()
    return cache.engine.store.counts(False)[ALL_TIME]


def test_nothing_is_claimed_before_a_refetch(cache):
    read = cache.tool(name="read", volatility="static")(lambda: 1)
    read(), read()
    assert figure(cache) == {"rate": None, "low": None, "high": None, "audited": None, "looks": 0, "changes": 0}


@pytest.mark.parametrize("busy_key", ["restless", "steady"])
def test_the_estimate_follows_the_keys_that_are_read(memory, clock, busy_key):
    history = changing({"restless": HOUR, "steady": 90 * DAY}, 10 * DAY, clock())
    reads = make_reads(history, 5 * MINUTE) | {busy_key: make_reads(history, MINUTE)[busy_key]}
    read, _ = tool_over(history, memory, clock, volatility="hours-fresh", ttl="20m")
    share, found = stale_share(history, reads, clock, read), figure(memory)
    assert found["low"] < share < found["high"]
    assert found["rate"] == pytest.approx(share, rel=0.4)


def test_the_interval_covers_the_truth_nine_times_in_ten():
    covered = []
    for seed in range(40):
        history = changing({"a": HOUR, "b": 5 * HOUR, "c": DAY}, 2 * DAY, seed=seed)
        reads = make_reads(history, 2 * MINUTE, "zipf", seed)
        outcome = replay(history, reads, contract_for("hours-fresh", ttl=(10 * MINUTE, 2 * HOUR)[seed % 2]))
        covered.append(outcome.estimate["low"] <= outcome.stale_share <= outcome.estimate["high"])
    assert sum(covered) >= 36


def test_hits_in_a_burst_after_the_fetch_are_not_taken_for_stale(memory, clock):
    read = memory.tool(name="read", volatility="hours-fresh")(lambda: clock() // HOUR)
    for _ in range(30):
        clock.advance("70m")
        for _ in range(5):
            read()
            clock.advance(1)
    assert figure(memory)["rate"] < 0.01


def test_an_announced_change_is_no_evidence(cache, clock):
    read = cache.tool(name="read", volatility="hours-fresh", reads="stock")(lambda: clock())
    for _ in range(5):
        read(), clock.advance("1m"), read()
        cache.invalidate("stock")
    assert figure(cache)["changes"] == 0


def test_a_reworded_answer_from_the_same_facts_is_no_change(cache, clock):
    read = cache.tool(name="read", volatility="days-fresh")(lambda: 1)
    ask = cache.answer(name="ask", volatility="minutes-fresh", model="m", prompt="p")(lambda: f"{read()} at {clock()}")
    for _ in range(4):
        ask(), clock.advance("2m")
    assert (figure(cache, "ask")["looks"], figure(cache, "ask")["changes"]) == (3, 0)


@pytest.mark.parametrize("options", [{}, {"reads": "stock"}], ids=["no tags", "tags of its own"])
def test_new_words_from_a_wrapped_client_make_no_read_stale(memory, clock, options):
    read = memory.tool(name="read", volatility="minutes-fresh")(lambda: 1)
    with ModelServer() as server:
        client = wrap(openai.OpenAI(base_url=server.openai_url, api_key="k"), memory, volatility="minutes-fresh")

        @memory.answer(name="ask", volatility="minutes-fresh", model="m", prompt="p", versions={}, **options)
        def ask() -> str:
            return client.responses.create(model="gpt-4o", input=f"Say {read()}").output_text

        words = set()
        for _ in range(25):
            words.add(ask()), clock.advance("15s")
    assert len(words) > 4 and figure(memory, "ask")["rate"] == 0
    assert (figure(memory, "ask")["looks"] > 0) == (not options)


@pytest.mark.parametrize(("options", "is_measured"), [({}, False), ({"compare": round}, True), ({"risk": 0.1}, True)])
def test_an_answer_with_no_tool_is_judged_by_its_words_only_if_asked(memory, clock, options, is_measured):
    ask = memory.answer(name="ask", volatility="minutes-fresh", model="m", prompt="p", **options)(lambda: clock())
    for _ in range(50):
        ask(), clock.advance("15s")
    assert (figure(memory, "ask")["changes"] > 0) == is_measured


def test_an_answer_that_is_checked_on_every_read_adds_no_stale_hits(cache, clock):
    track = cache.tool(name="track", volatility="real-time")(lambda: clock())
    terms = cache.tool(name="terms", volatility="static")(lambda: 0)
    answer = cache.answer(name="ask", volatility="hours-fresh", model="m", prompt="p")
    ask = answer(lambda live: track() if live else terms())
    for _ in range(20):
        ask(True), ask(False), clock.advance("10m")
    assert (figure(cache, "ask")["rate"], figure(cache, "ask")["changes"]) == (0, 0)


def test_an_answer_made_from_a_stale_input_counts_though_it_is_no_hit(memory, clock):
    history = changing({"a": HOUR}, 5 * DAY, clock())
    read, _ = tool_over(history, memory, clock, volatility="hours-fresh", ttl="30m")
    ask = memory.answer(name="ask", volatility="static", ttl="1m", model="m", prompt="p")(lambda key: read(key))
    share, found = stale_share(history, make_reads(history, 10 * MINUTE), clock, ask), figure(memory, "ask")
    assert found["low"] < share < found["high"]


def audited(cache, name="read"):
    cache.engine.pool.wait()
    return figure(cache, name)["audited"]


def test_an_audit_finds_a_stale_hit_and_ends_it(cache, clock):
    truth, askers = {"A": 1}, []

    @cache.tool(name="read", volatility="static", audit=1)
    def read(sku: str) -> int:
        askers.append(threading.current_thread())
        return truth[sku]

    with cache.scope(tenant="acme"):
        read("A"), read("A")
        assert (audited(cache)["audits"], audited(cache)["differed"]) == (1, 0)
        truth["A"] = 2
        assert read("A") == 1
        assert audited(cache)["differed"] == 1
        assert read("A") == 2
    assert threading.current_thread() not in askers[1:]
    assert audited(cache)["rate"] == pytest.approx(1 / 4)
    row = cache.stats()["functions"]["read"]
    assert (row["hits"], row["misses"]) == (3, 1)


def test_the_audit_of_a_stream_is_not_counted_as_a_miss(memory):
    @memory.tool(name="read", volatility="static", audit=1)
    def read():
        yield 1

    assert [list(read()) for _ in range(2)] == [[1], [1]]
    assert audited(memory)["audits"] == 1
    row = memory.stats()["functions"]["read"]
    assert (row["hits"], row["misses"]) == (1, 1)


def test_an_audit_asks_with_a_dict_in_the_order_that_the_hit_had(memory):
    read = memory.tool(name="read", volatility="static", audit=1)(lambda order: list(order))
    for _ in range(2):
        read({"b": 1, "a": 2})
    assert (audited(memory)["audits"], audited(memory)["differed"]) == (1, 0)


def test_an_audit_asks_with_the_secret_and_not_its_digest(memory):
    read = memory.tool(name="read", volatility="static", audit=1)(lambda api_key: api_key[:2])
    for _ in range(2):
        read("sk-1")
    assert (audited(memory)["audits"], audited(memory)["differed"]) == (1, 0)


def test_an_audit_that_lacks_the_hit_s_context_variable_is_skipped(memory):
    user = ContextVar("user", default="nobody")
    read = memory.tool(name="read", volatility="static", audit=1)(lambda: user.get())
    user.set("ann")
    assert [read(), read()] == ["ann", "ann"]
    assert audited(memory) is None
    assert memory.stats()["functions"]["read"]["audits"] == {"skipped": 1}


def test_audits_take_their_share_of_repeated_hits(memory):
    read = memory.tool(name="read", volatility="static", audit=0.05)(lambda: 1)
    for _ in range(8000):
        read()
    memory.engine.pool.wait()
    counts = memory.stats()["functions"]["read"]["audits"]
    assert 280 < counts["made"] + counts.get("skipped", 0) < 520


@pytest.mark.parametrize("keys", [1, 600], ids=["repeated hits", "first hits"])
def test_another_process_audits_its_share(shared_url, keys):
    def define(cache):
        return cache.tool(name="read", volatility="static", audit=0.2)(lambda key: key)

    with useby.Cache(shared_url) as first, useby.Cache(shared_url) as second:
        list(map(define(first), range(keys)))
        read = define(second)
        for number in range(600):
            read(number % keys)
        second.engine.pool.wait()
        counts = second.stats()["functions"]["read"]["audits"]
    assert 65 < counts.get("made", 0) + counts.get("skipped", 0) < 175


def test_a_stuck_source_holds_up_no_caller_and_audits_do_not_pile_up(memory):
    gate, calls = threading.Event(), []

    @memory.tool(name="read", volatility="static", audit=1)
    def read() -> int:
        calls.append(1)
        assert len(calls) == 1 or gate.wait(30)
        return 1

    assert [read() for _ in range(100)] == [1] * 100
    gate.set()
    assert audited(memory)["audits"] <= 16


def test_a_failing_audit_is_only_counted(memory):
    values = iter([1])
    read = memory.tool(name="read", volatility="static", audit=1)(lambda: next(values))
    assert [read(), read()] == [1, 1]
    assert audited(memory) is None
    row = memory.stats()["functions"]["read"]
    assert (row["audits"]["failed"], row["errors"]) == (1, 0)


def test_an_answer_is_audited_through_its_tools_and_never_its_model(memory):
    truth, models = [1], []
    read = memory.tool(name="read", volatility="static")(lambda: truth[0])

    @memory.answer(name="ask", volatility="static", model="m", prompt="p", audit=1)
    def ask() -> int:
        models.append(1)
        return read()

    ask(), ask()
    assert audited(memory, "ask")["differed"] == 0
    truth[0] = 2
    ask()
    assert (audited(memory, "ask")["differed"], len(models)) == (1, 1)
    assert ask() == 2


async def test_an_async_tool_is_audited_on_its_own_loop(memory):
    loops = []

    @memory.tool(name="read", volatility="static", audit=1)
    async def read() -> int:
        loops.append(asyncio.get_running_loop())
        return len(loops)

    assert [await read(), await read()] == [1, 1]
    await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})
    assert loops == [asyncio.get_running_loop()] * 2
    assert audited(memory)["differed"] == 1


def measured(cache, clock, gaps, ttl):
    history = changing(gaps, 3 * DAY, clock())
    reads = make_reads(history, MINUTE)
    stale_share(history, reads, clock, tool_over(history, cache, clock, volatility="hours-fresh", ttl=ttl)[0])
    return history, reads


@pytest.mark.parametrize(("gap", "ttl", "rule"), [(2 * HOUR, HOUR, "shorten"), (2 * DAY, 10 * MINUTE, "lengthen")])
def test_a_suggested_lifetime_does_what_it_says(memory, clock, gap, ttl, rule):
    history, reads = measured(memory, clock, dict.fromkeys("abcd", gap), ttl)
    (suggestion,) = suggest(counters(memory), budget=0.05)
    assert suggestion.rule == rule
    new_ttl = useby.core.base.units.seconds(suggestion.change["ttl"])
    before, after = (replay(history, reads, contract_for("hours-fresh", ttl=each)) for each in (ttl, new_ttl))
    assert after.stale_share <= 0.05
    assert suggestion.calls == pytest.approx(after.calls - before.calls, rel=0.15)
    assert suggestion.stale_reads == pytest.approx(after.stale - before.stale, rel=0.3, abs=60)


def test_risk_is_suggested_where_keys_differ_in_pace(memory, clock):
    measured(memory, clock, {"a": HOUR} | dict.fromkeys("bcde", 90 * DAY), 20 * MINUTE)
    assert {"risk": 0.01} in [each.change for each in suggest(counters(memory))]


def test_a_value_that_always_changes_points_to_compare(memory, clock):
    measured(memory, clock, {"a": MINUTE}, HOUR)
    (suggestion,) = suggest(counters(memory))
    assert suggestion.change == {"volatility": "real-time"} and "compare=" in suggestion.why
