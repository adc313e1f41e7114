"""The reference agent's day: that it runs, and that what it counts is so."""

import runpy
import sys
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
EXAMPLE = ROOT / "examples" / "reference"


@pytest.fixture
def day(monkeypatch):
    """The example's modules have common names, so they are forgotten afterwards."""
    monkeypatch.syspath_prepend(EXAMPLE)
    yield import_module("day")
    for path in EXAMPLE.glob("*.py"):
        del sys.modules[path.stem]


def outcome_of(day, title, *steps, wordings=None):
    """Each step is a kind of event, with its words if it is a question. They come a minute apart."""
    wordings = wordings or day.made_up_wordings()
    topics = {words: topic for topic, forms in wordings.items() for words in forms}
    events = [day.Event(60 * n, kind, "north", topics[words], words) for n, (kind, words) in enumerate(steps)]
    [setup] = (setup for setup in day.SETUPS if setup.title == title)
    one = day.Day(setup, wordings)
    with one.cache:
        return one.run(events)


STOCK = "How many kettles are in stock?"


@pytest.mark.parametrize(
    ("title", "model_calls", "tool_calls", "stale"),
    [
        ("no cache", 8, 4, 0),
        ("one-hour TTL", 2, 1, 2),
        ("tags + prompt cache", 3, 2, 1),
        ("the same, told of every write", 4, 3, 0),
        ("useby's tool cache", 8, 2, 1),
        ("+ answers and renewal", 4, 2, 1),
        ("+ wrapped client", 3, 2, 1),
        ("+ change feed", 4, 3, 0),
    ],
)
def test_each_setup_hears_of_the_writes_that_it_should(day, title, model_calls, tool_calls, stale):
    kinds = ["question", "question", "order", "question", "write", "question"]
    outcome = outcome_of(day, title, *((kind, STOCK) for kind in kinds))
    assert (outcome.calls.total(), outcome.tool_calls, outcome.stale) == (model_calls, tool_calls, stale)


def test_an_answer_to_another_question_is_counted(day):
    one, other = list(day.made_up_wordings())[-2:]
    wordings = {one: ["How do I lock my card?"], other: ["Please, how can I lock my card?"]}
    steps = [("question", forms[0]) for forms in wordings.values()]
    assert outcome_of(day, "+ semantic matching", *steps, wordings=wordings).mismatched == 1
    judged = outcome_of(day, "+ a judge", *steps, wordings=wordings)
    assert (judged.mismatched, judged.calls[day.JUDGE_MODEL]) == (0, 1)


def test_an_order_within_its_limit_is_placed_once_although_the_price_rose(day):
    wordings = day.made_up_wordings()
    stock, price = list(wordings)[:2]
    one = day.Day(day.SETUPS[-1], wordings)
    with one.cache:
        one.follow_database()
        one.agent.ask("north", "question", wordings[price][0])
        one.shops.write("north", price)
        before = one.shops.value("north", stock)
        assert one.agent.order_within("north", "order", price.name, 1_000) == "ordered"
        assert one.shops.value("north", stock) == before - 1


def test_the_benchmark_runs_every_setup_and_survives_an_outage(day, monkeypatch, capsys, caplog):
    monkeypatch.setattr(sys, "argv", ["reference.py", "--questions", "30"])
    runpy.run_path(str(ROOT / "benchmarks" / "reference.py"), run_name="__main__")
    output = capsys.readouterr().out
    cells = [line.strip("| ").split(" | ") for line in output.splitlines() if line.startswith("| ")]
    rows = {title: dict(zip(day.COLUMNS[1:], figures, strict=True)) for title, *figures in cells[1:]}
    assert len(rows) == len(day.SETUPS) + 1
    assert rows["no cache"]["Model calls"] == "60"
    assert int(rows["+ wrapped client"]["Model calls"]) <= int(rows["tags + prompt cache"]["Model calls"])
    assert rows["all of it, with an hour's outage"]["Stale"] == "0"
    assert "Calls go to their sources until it is back" in caplog.text
    assert "answer is live, and after a rollback it is live" not in output
    assert "After a deploy, the same question's answer is live" in output
    assert "is not ordered: the price is" in output
    assert "Replayed from PostgreSQL: " in output
