"""The order of a dict is in the key, and a secret is there only by its digest."""

import os
import subprocess
import sys
from collections import OrderedDict
from dataclasses import dataclass

import pydantic
import pytest

import useby

ANSWER = {"volatility": "hours-fresh", "model": "m", "prompt": "p"}
SECRET = "sk-FAKE-7Qx"


@dataclass
class Query:
    sort: dict


class Login(pydantic.BaseModel):
    user: str
    password: str


@pytest.mark.parametrize("wrap", [dict, lambda sort: [{"by": sort}], Query, lambda sort: (sort, "x" * 5000)])
def test_the_order_of_a_dict_is_in_the_key_and_renewal_keeps_it(cache, clock, wrap):
    @cache.tool(volatility="minutes-fresh")
    def find(sort):
        return "price" if str(sort).index("price") < str(sort).index("rating") else "rating"

    @cache.answer(**ANSWER)
    def ask(first, second):
        return find(wrap({first: 1, second: 1}))

    for source in ("live", "cached", "renewed"):
        results = [ask.result("price", "rating"), ask.result("rating", "price")]
        assert [(each.data, each.source) for each in results] == [("price", source), ("rating", source)]
        clock.advance(40)


def test_a_cache_id_and_a_replay_do_not_see_the_order(clock):
    with useby.Cache("memory://", clock=clock) as cache:
        total = cache.tool(volatility="static", name="total")(lambda prices: sum(prices.values()))
        with cache.run("one"):
            first = total.result({"a": 1, "b": 2})
        assert total.result({"b": 2, "a": 1}).cache_id == first.cache_id
        with cache.replay("one"):
            assert total.result({"b": 2, "a": 1}).source == "replay"


SHAPES = {
    "named": lambda secret: {"api_key": secret},
    "camel case": lambda secret: {"githubToken": secret},
    "named for its service": lambda secret: {"openai_key": secret},
    "database address": lambda secret: {"database_url": f"postgresql://ann:{secret}@localhost/shop"},
    "typed": lambda secret: {"login": pydantic.SecretStr(secret)},
    "header": lambda secret: {"headers": {"Authorization": f"Bearer {secret}"}},
    "ordered header": lambda secret: {"headers": OrderedDict({"X-Api-Key": secret})},
    "field": lambda secret: {"logins": [Login(user="ann", password=secret)]},
    "in a query": lambda secret: {"url": f"https://example.com/a?q=1&api_key={secret}&b=2"},
    "in a text": lambda secret: {"asked": [{"text": f"Read https://s3.test/a?X-Amz-Signature={secret} for me"}]},
    "before a host": lambda secret: {"link": Query({"to": f"amqp://ann:{secret}@localhost:5672/"})},
    "in a typed URL": lambda secret: {"link": pydantic.HttpUrl(f"https://example.com/?token={secret}")},
    "in settings": lambda secret: {"target": f"host=db password={secret} dbname=shop"},
    "whole argument": lambda secret: {"credentials": {"pin": secret}},
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_secret_is_keyed_renewed_and_replayed_but_written_nowhere(tmp_path, clock, shape, caplog):
    given = SHAPES[shape]
    with useby.Cache("sqlite:///store", clock=clock) as cache:

        @cache.tool(volatility="minutes-fresh")
        def weather(city, **login):
            if city == "Atlantis":
                raise LookupError(f"no such city for {SECRET}")
            return login == given(SECRET)

        @cache.answer(**ANSWER)
        def ask():
            return weather("Oslo", **given(SECRET))

        with cache.run("one"):
            assert ask() is True
            with pytest.raises(LookupError):
                weather("Atlantis", **given(SECRET))
        assert SECRET not in str(weather.explain("Oslo", **given("another")))
        assert weather("Oslo", **given("another")) is False
        clock.advance(60)
        assert ask.result().source == "renewed"
        with cache.replay("one"):
            assert weather.result("Oslo", **given(SECRET)).source == "replay"
    assert not any(SECRET.encode() in file.read_bytes() for file in (tmp_path / "store").iterdir())
    assert SECRET not in caplog.text


def test_a_process_that_was_never_given_the_secret_runs_the_answer(tmp_path):
    (tmp_path / "app.py").write_text(
        "import sys, useby\n"
        "cache = useby.Cache(clock=lambda: 1e9 + int(sys.argv[1]))\n"
        "@cache.tool(volatility='minutes-fresh')\ndef weather(api_key): return len(api_key)\n"
        "@cache.answer(volatility='hours-fresh', model='m', prompt='p')\ndef ask(): return weather('SK-1'.lower())\n"
        "print(ask.result().source, ask())"
    )
    for now in ("0", "60"):
        done = subprocess.run([sys.executable, "app.py", now], capture_output=True, text=True, env=os.environ)
        assert done.stdout == "live 4\n", done.stderr


@pytest.mark.parametrize("name", ["max_tokens", "page_token", "nextPageToken", "key", "sort_key", "tokens", "author"])
def test_an_ordinary_name_is_not_taken_for_a_secret(clock, name):
    with useby.Cache("memory://", clock=clock) as cache:
        find = cache.tool(volatility="static", name="find")(lambda **options: 1)
        find(**{name: "first"})
        assert "'first'" in find.explain(**{name: "second"}).reason


def test_a_tag_may_not_hold_a_secret_or_name_what_the_function_does_not_take():
    cache = useby.Cache("memory://")
    with pytest.raises(useby.ContractError, match="named as a secret"):
        cache.tool(volatility="static", reads="account:{api_key}")(lambda api_key: 1)
    with pytest.raises(useby.ContractError, match="'customer', which is not an argument"):
        cache.tool(volatility="static", reads="balance:{customer}")(lambda: 1)
    with pytest.raises(useby.ContractError, match="cannot be filled in"):
        cache.tool(volatility="static", reads="balance:{customer}")(lambda **others: 1)()
