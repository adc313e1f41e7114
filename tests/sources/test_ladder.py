import asyncio
import json
import random
from dataclasses import dataclass

import pytest
from typer.testing import CliRunner

import useby
from useby.cli import app
from useby.core.ext import units
from useby.sources.web import async_web_ladder, ladder_stats, web_ladder

DAY, HOUR, iso = units.DAY, units.HOUR, units.iso
QUESTION = "What is the latest release of Kettle?"  # medium: pages start at a half-life of 20 h, lists of 5.3 d
PLAIN = {"model": "m", "prompt": "p", "allow": "127.0.0.1", "versions": {"agent": 1}}
TERMS = PLAIN | {"min_confidence": 0.9}  # the floors alone


class Agent:
    def __init__(self, site):
        self.site, self.urls, self.log = site, [site.article("/a", "Kettle 1"), site.article("/b", "Docs")], []

    def search(self, question):
        self.log.append("search")
        return self.urls

    def answer(self, question, pages):
        self.log.append("model")
        return " ".join(page.text for page in pages) or "I do not know"

    def work(self):
        """What was done since it was last asked."""
        found, self.log = self.log, []
        return [*found, *self.site.statuses()]


@pytest.fixture
def agent(site):
    return Agent(site)


@pytest.fixture
def cache(clock):
    with useby.Cache("memory://", clock=clock) as cache:
        yield cache


@pytest.fixture
def ask(cache, agent):
    return web_ladder(cache, agent.search, agent.answer, **TERMS)


@pytest.mark.parametrize("is_async", [False, True])
def test_each_tier_is_used_while_it_can_be_trusted(store_url, clock, agent, site, is_async):
    async def search(question):
        return agent.search(question)

    def step(wait):
        clock.advance(wait)
        result = asyncio.run(ask.result(QUESTION)) if is_async else ask.result(QUESTION)
        return result.source, result.data, agent.work()

    with useby.Cache(store_url, clock=clock) as cache:
        make, find = (async_web_ladder, search) if is_async else (web_ladder, agent.search)
        ask = make(cache, find, agent.answer, **TERMS)
        assert step(0) == ("live", "Kettle 1 Docs", ["search", "model", 200, 200])
        assert step("1h") == ("cached", "Kettle 1 Docs", [])
        assert step("4h") == ("renewed", "Kettle 1 Docs", [304, 304])
        site.article("/a", "Kettle 1", advert="Buy hats")
        assert step("10h") == ("renewed", "Kettle 1 Docs", [200, 304])
        site.article("/a", "Kettle 2")
        assert step("20h") == ("live", "Kettle 2 Docs", ["model", 200, 304])
        agent.urls.reverse()
        assert step("5d") == ("renewed", "Kettle 2 Docs", ["search", 304, 304])
        agent.urls = [site.article("/c", "Kettle 3")]
        assert step("10d") == ("live", "Kettle 3", ["search", "model", 200])
        stats = ladder_stats(cache)
    assert stats["questions"] == 7
    assert stats["answers"] == {"reused": 1, "renewed": 3, "made": 3}
    assert stats["urls"]["searched"] == 3
    assert [stats["pages"][count] for count in ("first", "not_modified", "same_text", "changed")] == [3, 6, 1, 1]


def test_only_a_request_resets_a_budget(cache, agent, clock):
    """Its pages' own floor would let them stand for nine times as long."""
    ask = web_ladder(cache, agent.search, agent.answer, urls_confidence=0.01, **TERMS)
    oldest = 0
    for _ in range(40):
        result = ask.result(QUESTION)
        if agent.work():
            asked_at = clock()
        oldest = max(oldest, clock() - asked_at)
        clock.advance("10m")
    assert 3600 <= oldest < 3 * 3600
    assert result.age == 390 * 60  # the list's
    assert {each["url"] for each in result.envelope()["sources"]} == {None, *agent.urls}


def test_by_default_pages_are_checked_before_the_floor_and_the_lifetime_stands(cache, agent, clock):
    ask = web_ladder(cache, agent.search, agent.answer, volatility="hours-fresh", **PLAIN)
    ask(QUESTION), agent.work()
    work = []
    for wait in ("5m", "35m", "21m"):
        clock.advance(wait), ask(QUESTION)
        work.append(agent.work())
    assert work[:2] == [[], [304, 304]]
    assert work[2][0] == "model"


def test_each_page_earns_its_own_pace(ask, agent, site, clock):
    asked = []
    for hour in range(60):
        site.article("/a", f"Kettle {hour}")
        ask(QUESTION), clock.advance("1h")
        asked.append(agent.work())
    late = [status for each in asked[-20:] for status in each]
    assert late.count(200) == 20
    assert late.count(304) <= 10


def test_a_trained_refiner_sets_the_pace_of_checks(shared_url, agent, site, clock, monkeypatch, tmp_path):
    """The page changes only between nine and three, which no half-life can express."""

    def waits():
        """The minutes from one check to the next, at night and in the morning."""
        found = []
        for hour in (1, 10):
            clock.now = (clock() // DAY + 1) * DAY + hour * HOUR
            site.article("/a", f"Kettle {clock()}")
            with cache.scope(freshness="strict"):
                ask(QUESTION)
            began, _ = clock(), agent.work()
            while 304 not in agent.work() and clock() < began + DAY:
                clock.advance("10m"), ask(QUESTION)
            found.append((clock() - began) / 60)
        return found

    chance, start = random.Random(0), clock() // DAY * DAY - 60 * DAY
    moments = [start + day * DAY + chance.uniform(9, 15) * HOUR for day in range(60) for _ in range(12)]
    rows = [{"key": n % 4, "observed_at": iso(at), "content_hash": str(at)} for n, at in enumerate(moments)]
    (history := tmp_path / "history.jsonl").write_text("\n".join(map(json.dumps, rows)))
    monkeypatch.setenv("USEBY_URL", shared_url)
    agent.urls.pop()
    with useby.Cache(clock=clock) as cache:
        ask = web_ladder(cache, agent.search, agent.answer, **TERMS)
        night, morning = waits()
        assert night < 2 * morning
        trained = CliRunner().invoke(app, ["train", str(history), "--function", "ask_web_page_medium", "--json"])
        assert json.loads(trained.stdout)["functions"]["ask_web_page_medium"]["is_used"]
        night, morning = waits()
        assert night > 3 * morning


@pytest.mark.parametrize(("options", "is_held"), [({}, True), ({"urls_confidence": 0.8}, False)])
def test_news_at_new_urls_is_found_after_a_quiet_spell(cache, agent, site, clock, options, is_held):
    ask, question = web_ladder(cache, agent.search, agent.answer, **TERMS | options), "What is the score right now?"
    stale = 0
    for minute in range(0, 600, 5):
        news = f"Score {max(minute - 270, 0) // 60}"
        agent.urls = [site.article(f"/{news[-1]}", news)]
        stale += ask(question) != news
        clock.advance("5m")
    assert (stale <= 6) == is_held, stale


def test_questions_share_pages_and_start_from_their_class(ask, agent, clock):
    questions = ["Who invented the kettle?", "Why do kettles sing?", "What is the price of a kettle right now?"]
    assert [ask(each) and agent.work() for each in questions] == [
        ["search", "model", 200, 200],
        ["search", "model"],
        ["search", "model", 304, 304],
    ]
    clock.advance("20s")
    assert [ask(each) and agent.work() for each in questions] == [[], [], ["search", 304, 304]]


def test_an_answer_about_today_ends_though_its_pages_do_not_change(ask, agent, clock):
    ask("Is the museum open today?"), agent.work(), clock.advance("1d")
    assert ask.result("Is the museum open today?").source == "live"
    assert agent.work() == ["search", "model", 304, 304]


def test_dead_links_are_left_out_until_they_return(ask, agent, site, clock):
    agent.urls += [f"{site.url}/gone", site.put("/pdf", Content_Type="application/pdf"), "mailto:a@b.test"]
    assert [ask.result(QUESTION).source for _ in range(2)] == ["live", "cached"]
    site.article("/gone", "Back"), clock.advance("1d")
    assert ask(QUESTION) == "Kettle 1 Docs Back"


def test_an_answer_that_lacked_a_failing_page_is_not_stored(ask, agent, site):
    site.put("/b", status=503)
    assert ask(QUESTION) == "Kettle 1"
    site.article("/b", "Docs"), agent.work()
    assert (ask(QUESTION), agent.work()) == ("Kettle 1 Docs", ["model", 200])


def test_a_list_whose_pages_have_all_gone_is_searched_again(ask, agent, site, clock):
    ask(QUESTION), agent.work(), clock.advance("10h"), site.pages.clear()
    agent.urls = [site.article("/new", "Kettle 2")]
    assert (ask(QUESTION), agent.work()) == ("Kettle 2", ["search", "model", 200, 404, 404])


def test_an_answer_from_no_pages_is_not_stored(ask, agent):
    agent.urls = []
    assert [ask(QUESTION) for _ in range(2)] == ["I do not know"] * 2
    assert agent.work() == ["search", "model"] * 2


def test_invalidating_rejecting_and_strict_reach_the_tiers_below(cache, ask, agent):
    ask(QUESTION), agent.work(), ask.invalidate(QUESTION)
    result = ask.result(QUESTION)
    assert agent.work() == ["search", "model"]
    cache.reject(result.cache_id), ask(QUESTION)
    assert agent.work() == ["model"]
    with cache.scope(freshness="strict"):
        ask(QUESTION)
    assert agent.work() == ["search", "model", 304, 304]


@dataclass
class Reply:
    text: str


def test_a_new_prompt_keeps_the_lower_tiers_and_types_come_back(shared_url, agent):
    def answer(question, pages) -> Reply:
        return Reply(agent.answer(question, pages))

    work = []
    for prompt in ("one", "one", "two"):
        with useby.Cache(shared_url) as cache:
            ask = web_ladder(cache, agent.search, answer, **TERMS | {"prompt": prompt})
            assert ask(QUESTION) == Reply("Kettle 1 Docs")
            work.append(agent.work())
    assert work == [["search", "model", 200, 200], [], ["model"]]


def test_two_ladders_of_one_name_keep_their_own_functions(cache, agent):
    def ladder(url, word):
        return web_ladder(
            cache,
            lambda _: [{"link": url}],
            lambda _, pages: word + pages[0].text,
            model="m",
            prompt="p",
            allow="127.0.0.1",
        )

    ladders = [ladder(url, word) for url in agent.urls for word in "<>"]
    assert [each(QUESTION) for each in ladders] == ["<Kettle 1", ">Kettle 1", "<Docs", ">Docs"]


def test_rewordings_share_the_answer_and_then_the_list(cache, agent, site, clock):
    ask = web_ladder(cache, agent.search, agent.answer, semantic=True, **TERMS)
    ask("How do I descale my kettle?"), agent.work()
    assert (ask.result("How can I descale my kettle?").source, agent.work()) == ("semantic", [])
    site.article("/a", "Kettle 2"), clock.advance("4d")
    assert ask("How can I descale my kettle?") == "Kettle 2 Docs"
    assert "search" not in agent.work()
    ask("How do I descale my iron?")
    assert "search" in agent.work()


def test_a_run_replays_without_the_site(cache, ask, agent):
    with cache.run("one"):
        ask(QUESTION)
    agent.work()
    with cache.replay("one", model="live"):
        assert ask(QUESTION) == "Kettle 1 Docs"
    assert agent.work() == ["model"]


def test_mistakes_are_named(cache, agent, ask):
    async def search(question): ...

    for make, cause in [
        (lambda: web_ladder(cache, search, agent.answer, **TERMS), "async_web_ladder"),
        (lambda: web_ladder(cache, agent.search, agent.answer), "needs model="),
        (lambda: web_ladder(cache, agent.search, agent.answer, sematic=True, **TERMS), "Did you mean 'semantic'"),
        (lambda: web_ladder(cache, agent.search, agent.answer, max_pages=0, **TERMS), "max_pages"),
        (lambda: web_ladder(cache, str, agent.answer, **TERMS)(QUESTION), "a list of URLs, not a str"),
        (lambda: web_ladder(cache, lambda _: [{}], agent.answer, **TERMS)(QUESTION), "url, link or href"),
        (lambda: web_ladder(cache, list, agent.answer, classify=lambda _: "quick", **TERMS)(QUESTION), "class 'quick'"),
        (lambda: ask(" "), "not empty"),
    ]:
        with pytest.raises(useby.ContractError, match=cause):
            make()


def test_a_question_that_the_classifier_cannot_read_is_not_taken_for_timeless(cache, site, clock):
    url = site.article("/a", "Sonnig")
    ask = web_ladder(cache, lambda _: [url], lambda _, pages: pages[0].text, **TERMS)
    ask("Wie ist das Wetter in Oslo?")
    site.article("/a", "Regen")
    clock.advance("1h")
    assert ask("Wie ist das Wetter in Oslo?") == "Regen"


async def test_a_page_sent_with_no_cache_is_checked_on_every_read(cache, site):
    url = site.article("/a", "up", Cache_Control="no-cache")
    ask = async_web_ladder(cache, lambda _: [url], lambda _, pages: pages[0].text, **TERMS)
    assert [(await ask.result(QUESTION)).source for _ in range(2)] == ["live", "renewed"]
    assert site.statuses() == [200, 304]
    site.article("/a", "down", Cache_Control="no-cache")
    assert await ask(QUESTION) == "down"
