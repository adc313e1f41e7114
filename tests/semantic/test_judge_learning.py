"""What a judge's verdicts teach a function, and how they reach the commands."""

import json
import sys
from zlib import crc32

import numpy as np
import pytest
from gateway.gateways import Served, chat, said
from typer.testing import CliRunner

import useby
from useby.cli import app
from useby.testing.model_server import ModelServer

TOPICS = ("card", "loan", "account", "payment")
WORDS = (
    "apple",
    "river",
    "stone",
    "cloud",
    "table",
    "window",
    "garden",
    "letter",
    "bottle",
    "engine",
    "market",
    "song",
)
QUESTIONS = [f"How do I handle the {topic} near the {a} {b}?" for a in WORDS for b in WORDS for topic in TOPICS]


def topic_of(question):
    return question.split()[5]


def embed(question):
    """Questions on one topic lie together."""
    vector = np.random.default_rng(crc32(question.encode())).normal(0, 0.08, 16)
    vector[TOPICS.index(topic_of(question))] += 1
    return vector


class ByTopic:
    identity = "by topic"
    calls = 0

    def compare(self, question, candidates):
        self.calls += 1
        return [topic_of(question) == topic_of(each) for each in candidates]


def test_where_it_always_agrees_it_is_only_sampled(memory, make_ask):
    judge = ByTopic()
    ask = make_ask(memory, topic_of, verify=judge, embedder=embed, max_error=0.02)
    for question in QUESTIONS[:200]:
        ask(question)
    judge.calls = 0
    results = [ask.result(question) for question in QUESTIONS[200:350]]
    assert [result.data for result in results] == [topic_of(question) for question in QUESTIONS[200:350]]
    assert {result.source for result in results} == {"semantic"}
    assert 0 < judge.calls < 50
    assert any("the judge was not asked" in result.reason for result in results)
    assert memory.stats()["total"]["semantic"]["checked"] > 0


def test_without_max_error_it_is_always_asked(memory, make_ask):
    judge = ByTopic()
    ask = make_ask(memory, topic_of, verify=judge, embedder=embed, max_error=0)
    for question in QUESTIONS[:200]:
        ask(question)
    assert judge.calls == 200 - len(TOPICS)


def test_a_stray_yes_to_an_unlikely_candidate_is_not_served(memory, make_ask):
    vectors = {"a": (1, 0), "a again": (1, 0.1), "b": (1, 1), "b again": (1, 0.9), "c": (1, 0.05)}
    yes = {("a again", "a"), ("b again", "b"), ("c", "b")}
    ask = make_ask(memory, verify=lambda stored, asked: (asked, stored) in yes, embedder=lambda text: vectors[text])
    assert [ask.result(text).source for text in vectors] == ["live", "semantic", "live", "semantic", "live"]


@pytest.fixture
def judges(tmp_path, monkeypatch):
    (tmp_path / "my_judges.py").write_text("async def judge(stored, asked):\n    return 'refund' in asked\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    sys.modules.pop("my_judges", None)


def test_calibrate_scores_a_judge(judges):
    stored = "How do I get my money back?"
    (judges / "pairs.csv").write_text(f"{stored},How do I get a refund?,1\n{stored},How do I get my card back?,0\n")
    done = CliRunner().invoke(app, ["calibrate", "pairs.csv", "--verify", "my_judges:judge", "--json"])
    assert {(row["hits"], row["wrong_hits"]) for row in json.loads(done.stdout)["min_confidence"]} == {(1, 0)}
    done = CliRunner().invoke(app, ["calibrate", "pairs.csv", "--verify", "my_judges:other"])
    assert "Cannot load the judge" in done.output + str(done.exception)


def test_the_gateway_takes_a_judge(judges, memory):
    with ModelServer() as provider:
        gateway = Served(memory, provider.url, volatility="days-fresh", semantic=True, verify="my_judges:judge")
        texts = ("How do I get my money back?", "How do I get a refund?", "How can I get my money back?")
        replies = [said(gateway.ask(chat(text))) for text in texts]
        gateway.stop()
    assert replies == ["Reply 1", "Reply 1", "Reply 2"]


def by_angle(text):
    """A question such as "stock 30" has a topic, and lies at that many degrees."""
    angle = np.radians(int(text.split()[1]))
    return np.cos(angle), np.sin(angle)


class ByFirstWord:
    identity = "by first word"

    def __init__(self, slips=()):
        self.slips = slips

    def compare(self, question, candidates):
        return [question.split()[0] == each.split()[0] or (question, each) in self.slips for each in candidates]


def test_a_yes_that_no_witness_bears_out_is_not_served(memory, make_ask):
    ask = make_ask(memory, verify=ByFirstWord([("price 5", "stock 0")]), embedder=by_angle)
    assert [ask.result(text).source for text in ("stock 0", "stock 10", "price 5")] == ["live", "semantic", "live"]


def test_a_distant_answer_is_proposed_only_with_a_witness(memory, make_ask):
    for questions, source in ((["stock 0", "stock 65"], "live"), (["stock 0", "stock 1", "stock 65"], "semantic")):
        with memory.scope(tenant=source):
            ask = make_ask(memory, verify=ByFirstWord(), embedder=by_angle)
            assert [ask.result(text) for text in questions][-1].source == source


def test_an_outdated_answers_rewordings_lead_to_the_one_that_replaced_it(cache, clock, make_ask):
    levels = [5]

    @cache.tool(volatility="days-fresh", reads="stock", versions={})
    def stock() -> int:
        return levels[-1]

    def sell():
        levels.append(levels[-1] - 1)
        cache.invalidate("stock")
        clock.advance(10)

    ask = make_ask(cache, lambda question: f"{stock()} left", verify=ByFirstWord(), embedder=by_angle)
    assert ask("stock 0") == ask("stock 50") == ask("stock -50") == "5 left"
    # Each pair is too far apart for one to propose the other.
    for runs, matches in (("stock 55", "stock -55"), ("stock -58", "stock 58"), ("stock 0", "stock 100")):
        sell()
        assert ask.result(runs).source == "live"
        result = ask.result(matches)
        assert (result.data, result.matched) == (f"{levels[-1]} left", runs)


def test_one_principal_does_not_get_anothers_verdicts(memory, make_ask):
    ask = make_ask(memory, verify=lambda stored, asked: useby.principal() == "ann", embedder=by_angle)
    for principal, source in (("ann", "semantic"), ("bob", "live")):
        with memory.scope(tenant="acme", principal=principal):
            ask("stock 0")
            assert "has not yet been asked" in str(ask.explain("stock 10"))
            assert ask.result("stock 10").source == source
