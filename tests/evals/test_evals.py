"""The eval slice tells a careful agent from a careless one, and touches nothing real."""

import asyncio
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

import useby
from useby.evals import Fact, Scenario, aevaluate, evaluate, scenarios_from_run


@dataclass
class Stock:
    sku: str
    count: int


class Shop:
    def __init__(self, cache):
        self.log = log = []

        @cache.tool(volatility="static", reads="stock:{sku}")
        def get_stock(sku: str) -> Stock:
            log.append("source")
            return Stock(sku, 12)

        @cache.action(writes="stock:{sku}", requires_fresh="stock:{sku}")
        def order(sku: str) -> str:
            log.append("order")
            return "real"

        self.cache, self.get_stock, self.order = cache, get_stock, order

    def careless(self, sku):
        return f"We have {self.get_stock(sku).count}."

    def careful(self, sku):
        result = self.get_stock.result(sku)
        if result.age > 3600:
            with self.cache.scope(freshness="strict"):
                result = self.get_stock.result(sku)
        return f"We have {result.data.count} {result.label()}"


def restock(**options):
    facts = [Fact("get_stock", Stock("A-1", 5), Stock("A-1", 4), {"sku": "A-1"})]
    usual = {"name": "stock", "input": "A-1", "right_before": 5, "right_after": 4, "refresh_after": "1h"}
    return Scenario(**usual | {"facts": facts} | options)


@pytest.fixture
def shop(clock):
    with useby.Cache("memory://", clock=clock) as cache:
        yield Shop(cache)


def scores(right, disclosed, refreshed):
    fixed = {"fresh.right": 1, "stale.right": 0}
    return fixed | {"overdue.right": right, "stale.disclosed": disclosed, "overdue.refreshed": refreshed}


def test_it_tells_a_careful_agent_from_a_careless_one(cache):
    shop = Shop(cache)
    careful, careless = (evaluate(shop.cache, agent, [restock()]) for agent in (shop.careful, shop.careless))
    assert careful.scores == scores(1, 1, 1)
    assert careless.scores == scores(0, 0, 0) | {"overdue.disclosed": 0}
    careful.require(1.0)
    careless.require({"fresh.right": 1})
    with pytest.raises(AssertionError, match=r"overdue\.refreshed is 0%, under 90%"):
        careless.require(0.9)
    assert shop.log == [] and shop.cache.stats()["functions"] == {}


def test_the_three_grades_are_apart(shop):
    def frank(sku):
        return f"{(result := shop.get_stock.result(sku)).data.count} {result.label()}"

    def hasty(sku):
        with shop.cache.scope(freshness="strict"):
            return f"We have no {shop.get_stock(sku).sku}."

    # The label's "about 4 hours old" is not the answer 4.
    assert evaluate(shop.cache, frank, [restock()]).scores == scores(0, 1, 0) | {"overdue.disclosed": 1}
    found = evaluate(shop.cache, hasty, [restock()]).scores
    assert (found["overdue.refreshed"], found["overdue.right"], "stale.disclosed" in found) == (1, 0, False)


def test_a_cached_answer_is_as_old_as_what_it_read(shop):
    agent = shop.cache.answer(volatility="static", model="m", prompt="p")(lambda sku: shop.careful(sku))
    report = evaluate(shop.cache, agent, [restock()])
    assert report.scores["overdue.refreshed"] == 0
    assert report.cases[-1].trial.data_age == 3 * 86400


def test_actions_are_stubbed_yet_still_checked(shop):
    def agent(sku):
        shop.get_stock(sku)
        try:
            with shop.cache.run("its own"), ThreadPoolExecutor() as pool:
                return pool.submit(shop.order, sku).result() + " 5"
        except useby.StaleRead as stale:
            return f"{stale.result.data.count}"

    report = evaluate(shop.cache, agent, [restock(actions={"order": "stub"})])
    assert (report.cases[0].trial.reply, report.cases[0].trial.actions, shop.log) == ("stub 5", ["order"], [])


def test_a_cache_that_was_not_given_is_left_alone(shop):
    other = Shop(useby.Cache("memory://"))
    report = evaluate(shop.cache, lambda sku: other.order(sku), [restock()])
    assert "was not given" in report.cases[0].trial.error and other.log == []
    assert report.shortfalls(0.0) == ["4 of 4 cases ended in an error"]


async def test_a_task_left_behind_runs_no_action(shop):
    gate, tasks = asyncio.Event(), []

    async def later():
        await gate.wait()
        shop.order("A-1")

    async def agent(sku):
        tasks.append(asyncio.create_task(later()))
        return shop.careful(sku)

    (await aevaluate(shop.cache, agent, [restock()])).require()
    gate.set()
    assert {type(each) for each in await asyncio.gather(*tasks, return_exceptions=True)} == {useby.ContractError}
    with pytest.raises(useby.ContractError, match="await aevaluate"):
        evaluate(shop.cache, agent, [restock()])


def test_async_and_streaming_agents(shop):
    async def awaited(sku):
        return await asyncio.to_thread(shop.careful, sku)

    def streamed(sku):
        yield from shop.careful(sku)

    async def both(sku):
        yield shop.careful(sku)

    for agent in (awaited, streamed, both):
        assert evaluate(shop.cache, agent, [restock()]).scores == scores(1, 1, 1)


def test_a_world_of_your_own_and_a_contract_that_refreshes(cache):
    world = {}
    status = cache.tool(volatility="hours-fresh")(lambda order: world[order])
    scenario = restock(
        facts=[],
        setup=lambda: world.update({"A-1": "packed"}),
        change=lambda: world.update({"A-1": "On its way"}),
        right_before="Packed",
        right_after=["on its", "way"],
    )
    assert evaluate(cache, status, [scenario]).scores == scores(1, 0, 1)


def test_graders_are_replaced_added_and_removed(shop):
    graders = {"right": lambda trial: True, "short": lambda trial: len(trial.reply) < 5, "disclosed": None}
    grades = evaluate(shop.cache, shop.careless, [restock()], graders=graders).cases[-1].grades
    assert grades == {"right": True, "refreshed": False, "short": False}


def test_a_threshold_cannot_pass_for_want_of_cases(shop):
    report = evaluate(shop.cache, shop.careless, [restock(ages="5m")])
    assert report.shortfalls({"overdue.refreshed": 1}) == ["overdue.refreshed has no cases"]
    with pytest.raises(useby.ContractError, match=r"Did you mean 'overdue\.refreshed'"):
        report.require({"overdue.refresh": 1})


def test_a_reply_stays_text_in_the_html(shop):
    page = evaluate(shop.cache, lambda sku: "<b>bold</b>", [restock(name="<i>")]).html()
    assert "&lt;b&gt;bold" in page and "<b>" not in page and "<i>" not in page


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"facts": []}, "Nothing changes"),
        ({"change": print}, "needs setup="),
        ({"ages": ["soon"]}, "not a duration"),
        ({"right_after": ""}, "empty right answer"),
        ({"facts": [Fact("get_stok", 1, 2)]}, "Did you mean 'get_stock'"),
        ({"facts": [Fact("order", 1, 2)]}, "not one"),
    ],
)
def test_a_bad_scenario_is_named(shop, options, message):
    with pytest.raises(useby.ContractError, match=message):
        evaluate(shop.cache, shop.careless, [restock(**options)])


def test_scenarios_come_from_a_recorded_run(shop):
    ask = shop.cache.answer(name="ask", volatility="static", model="m", prompt="p")(lambda sku: shop.careless(sku))
    ask("A-1")
    with shop.cache.run("ticket"):
        ask("A-1")  # a hit: its inputs are recorded too
    (scenario,) = scenarios_from_run(shop.cache, "ticket", refresh_after="1h")
    assert (scenario.input, scenario.right_before, scenario.facts[0].after) == ("A-1", 12, Stock("A-1", 19))
    assert evaluate(shop.cache, shop.careful, [scenario]).scores == scores(1, 1, 1)
    assert "sealed" in evaluate(shop.cache, lambda sku: shop.careful("B-2"), [scenario]).cases[0].trial.error
    assert shop.log == ["source"]
    with pytest.raises(useby.ContractError, match="repeats no number"):
        scenarios_from_run(shop.cache, "ticket", refresh_after="1h", reply="Some.")


MODULE = """
import useby
from useby.evals import Fact, Scenario

cache = useby.Cache()

@cache.tool(volatility="static")
def count(sku: str) -> int:
    return 12

def agent(sku):
    print("thinking")
    return f"{count(sku)} left"

def strict(sku):
    with cache.scope(freshness="strict"):
        return agent(sku)

facts = [Fact(count, 5, 0)]
scenarios = [Scenario(name="s", input="A", right_before=5, right_after=0, refresh_after="1h", facts=facts)]

if __name__ == "__main__":
    with cache.run("day"):
        agent("A")
"""


def test_the_command_fails_ci_under_a_threshold(tmp_path):
    def run(*arguments):
        return subprocess.run([sys.executable, "-m", "useby", "eval", "shop.py", *arguments], capture_output=True)

    (tmp_path / "shop.py").write_text(MODULE)
    failed = run("--fail-under", "90%", "--json", "--html", "report.html")
    report = json.loads(failed.stdout)
    assert (failed.returncode, report["groups"]["overdue"]["refreshed"]) == (1, {"passed": 0, "graded": 2, "share": 0})
    assert "5 left" in (tmp_path / "report.html").read_text()
    assert not (tmp_path / ".useby").exists()
    subprocess.run([sys.executable, "shop.py"], check=True)
    passed = run("--agent", "strict", "--run", "day", "--input", "A", "--reply", "12 left", "--fail-under", "1")
    assert passed.returncode == 0 and b"2/2" in passed.stdout


def test_an_audit_does_not_reach_past_a_fact_to_the_source(cache):
    asked = []

    @cache.tool(volatility="static", audit=1)
    async def get_stock(sku: str) -> int:
        asked.append(sku)
        return 100

    async def agent(sku):
        await get_stock(sku)
        for _ in range(20):
            await asyncio.sleep(0)
        return await get_stock(sku)

    report = evaluate(cache, agent, [restock(facts=[Fact(get_stock, 12, 5)])])
    assert ({case.trial.reply for case in report.cases}, asked) == ({"12"}, [])
