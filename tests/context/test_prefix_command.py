"""`useby prefix`, on runs recorded through a real client."""

import json

import openai
import pytest
from context.histories import POLICY, request
from typer.testing import CliRunner

import useby
from useby.cli import app
from useby.integrations.llm import wrap
from useby.testing.model_server import ModelServer


def prefix(*arguments):
    return CliRunner().invoke(app, ["prefix", *arguments], catch_exceptions=False).stdout


@pytest.mark.parametrize("stream", [False, True])
def test_it_tells_the_three_causes_apart(clock, stream):
    with ModelServer() as server, useby.Cache(clock=clock) as cache:
        client = openai.OpenAI(base_url=server.openai_url, api_key="x")
        wrap(client, cache, volatility="hours-fresh")
        said = [("user", "Hello.")]
        with cache.run("ticket"):
            for day, idle, cached in [(4, 0, 0), (4, 5, 1_400), (5, 5, 0), (5, 5, 0), (5, 900, 0)]:
                clock.advance(idle)
                server.cached_tokens = cached
                for _ in range(2):  # the second is useby's own hit
                    sent = request("openai-chat", said, f"Today is 2027-01-0{day}.\n{POLICY}", stream=stream)
                    list(client.chat.completions.create(**sent))
                said += [("assistant", "Yes."), ("user", f"And {len(said)}?")]
        with cache.run("empty"):
            pass

    report = json.loads(prefix("ticket", "--json"))
    assert (report["requests"], report["cached_tokens"]) == (5, 1_400)
    found = [(each["request"], each["cause"], each["section"]) for each in report["breaks"]]
    assert found == [(3, "prefix changed", "system"), (4, "provider missed", None), (5, "expired", None)]
    assert report["usd_lost"] == pytest.approx(report["tokens_lost"] * 0.9 * 1.25e-6, rel=0.01)
    assert "Request 3: prefix changed in system, edit: 'Today is 2027-01-04." in prefix("ticket")
    assert "prefix changed" not in prefix("ticket", "--stable-prefix")
    with pytest.raises(useby.ContractError, match="reached a model"):
        prefix("empty")


def test_stats_shows_the_providers_cache_apart_from_hits(clock):
    with ModelServer() as server, useby.Cache(clock=clock) as cache:
        client = wrap(openai.OpenAI(base_url=server.openai_url, api_key="x"), cache, volatility="hours-fresh")
        for day, cached in [(4, 1_000), (5, 0)]:
            server.cached_tokens = cached
            client.chat.completions.create(**request("openai-chat", [("user", "Hello.")], f"Day {day}.\n{POLICY}"))
        sent = cache.stats()["layers"]["provider"]["provider_tokens"]["input"]

    lines = CliRunner().invoke(app, ["stats"], catch_exceptions=False).stdout.splitlines()
    [row] = [line.split() for line in lines if line.startswith("gpt-5")]
    assert row[:5] == ["gpt-5", "2", f"{sent:,}", "1,000", "0"]
    assert row[6:] == [f"{1_000 / sent:.1%}", "$0.0011", "prefix", "changed", "1"]
    assert [line for line in lines if line.startswith("provider ")] == []
