"""A secret inside a URL or a connection string is keyed by its digest, and the rest of the text stays readable."""

import os
import subprocess
import sys

import pytest

import useby
from useby.core.ext import codec

SECRET = "hunter2-0123456789abcdef"


def recorded(text):
    return codec.ANY.decode(codec.canonical_arguments({"text": text})[0])["text"]


@pytest.mark.parametrize(
    "template",
    [
        "postgresql+psycopg://ann:%s@db:5432/shop",
        "redis://:%s@cache/0",
        "mysql://ann:a/b@c%s@db/shop",
        "https://%s@github.com/acme/shop",
        "https://maps.test/geo?address=Oslo&key=%s",
        "/v1/search?apiKey=%s&q=kettle",
        "https://blob.test/a?sv=1&amp;sig=%s#top",
        "https://app.test/back#access_token=%s",
        '{"url": "https://api.test/?client_secret=%s", "n": 1}',
        "Server=db;User Id=ann;Password=a b&%s;Encrypt=true",
        "DRIVER={x};UID=ann;PWD={a;%s}",
        "Endpoint=sb://bus.test/;SharedAccessKey=%s==",
        "password='a %s' host=db",
        "caf\u00e9 \ud800 https://a.test/?token=%s",
    ],
    ids=ascii,
)
def test_the_secret_is_hidden_and_the_call_can_be_asked_again(template):
    text = template % SECRET
    encoded, _ = codec.canonical_arguments({"text": text})
    assert SECRET[-8:].encode() not in encoded
    assert recorded(text).startswith(template[:6])
    assert codec.Codec().decode(encoded) == {"text": text}
    assert codec.canonical_arguments(codec.ANY.decode(encoded))[0] == encoded
    assert codec.canonical_arguments({"text": template % SECRET[1:]})[0] != encoded


@pytest.mark.parametrize(
    "text",
    [
        "https://shop.test/?key=colour&code=NO&page_token=abcdef&author=ann&design=1",
        "http://localhost:8080/@ann and ann@example.com",
        "ssh://git@github.com/acme/shop",
        "sorted(rows, key=len); login(user, password=given, token=token)",
        "https://shop.test/?token=",
    ],
)
def test_ordinary_text_is_recorded_as_it_is(text):
    assert codec.canonical_arguments({"text": text})[0] == codec.canonical({"text": text})


def test_tags_citations_and_errors_hold_none(tmp_path, clock):
    url = f"https://api.test/rates?api_key={SECRET}"
    with useby.Cache("sqlite:///store", clock=clock) as cache:

        @cache.tool(volatility="static", reads="page:{url}")
        def fetch(url):
            useby.cite("api", url)
            return 1

        @cache.tool(volatility="static")
        def broken():
            raise ConnectionError(f"403 for url: {url}", {"request": url})

        with cache.run("one"):
            fetch(url)
            with pytest.raises(ConnectionError):
                broken()
        assert SECRET not in str(fetch.explain(url + "0"))
        assert fetch.result(url).source == "cached"
        cache.invalidate(f"page:{url}")
        assert fetch.result(url).source == "live"
        with cache.replay("one"), pytest.raises(ConnectionError, match=r"rates\?api_key=<secret"):
            broken()
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"api.test/rates" in written
    assert SECRET.encode() not in written


def test_another_process_renews_with_the_key_that_the_answer_has_to_hand(tmp_path):
    (tmp_path / "app.py").write_text(
        "import sys, useby\n"
        "cache = useby.Cache(clock=lambda: 1e9 + int(sys.argv[1]))\nAPI_KEY = 'sk-1234'\n"
        "@cache.tool(volatility='minutes-fresh')\ndef fetch(url): return len(url)\n"
        "@cache.answer(volatility='hours-fresh', model='m', prompt='p')\n"
        "def ask(): return fetch(f'/?token={API_KEY}')\n"
        "print(ask.result().source)"
    )
    for now, source in (("0", "live\n"), ("60", "renewed\n")):
        done = subprocess.run([sys.executable, "app.py", now], capture_output=True, text=True, env=os.environ)
        assert done.stdout == source, done.stderr
