"""What a run's pages say, and that the API and the commands say the same."""

import html
import re
from contextlib import suppress

import pytest
from server.chat import Chat
from server.test_pages import following, text_of

from useby.core.base.units import iso
from useby.server import run_pages, visible
from useby.server.tokens import Viewer
from useby.testing.model_server import Raw, sse

LONG_REPLY = " ".join(f"word{number}" for number in range(90))


@pytest.fixture(params=["chat", "responses", "anthropic"])
def chat(request, cache, server):
    return Chat(cache, server, request.param)


def test_a_model_call_reads_as_a_conversation(operator, cache, chat, cli):
    with cache.run("r"):
        chat.turn(len, LONG_REPLY * 3, "call_1")
    asked, answered = (step["model_call"] for step in operator.get("/api/runs/r").json()["steps"])
    assert [asked, answered] == [step["model_call"] for step in cli("show", "r", "--json")["steps"]]
    assert asked["tool_calls"] == [{"name": "stock", "arguments": {"item": "kettle"}}]
    assert (answered["question"], answered["reply"]) == ("Is the kettle in stock?", LONG_REPLY * 3)
    assert answered["usd"] > 0 and answered["problem"] is None
    tokens = "{input:,} tokens in, {output:,} out, $0.0".format(**answered["tokens"])
    for text in (text_of(operator.get("/run?id=r")), cli("show", "r")):
        assert all(part in text for part in ("kettle in stock?", 'stock(item="kettle")', LONG_REPLY[:150], tokens))
    assert LONG_REPLY * 3 in text_of(operator.get("/step?id=r&position=2")).partition("as recorded")[0]


def test_model_calls_are_compared_by_words_and_tool_calls(operator, cache, chat, cli):
    units = {}
    stock = cache.tool(volatility="real-time", name="stock")(lambda item: units[item])
    for id, units["kettle"], words, options in [
        ("first", 3, "Yes.", {}),
        ("same", 3, "Yes.", {"stream": False}),
        ("reworded", 3, "It is.", {}),
        ("sold", 0, "No.", {}),
        ("other", 3, "Yes.", {"question": "Any kettles?"}),
    ]:
        with cache.scope(principal=id), cache.run(id):
            chat.turn(stock, words, f"call_{id}", **options)
    for id, changed, heading, detail in [
        ("same", [], "No difference", ""),
        ("reworded", ["model"], "Only the model's output changed", 'reply was "Yes.", now "It is."'),
        ("sold", ["facts", "model"], "The facts changed, and so did the model's output", "it was 3, now 0"),
        ("other", ["calls"], "The calls changed", 'now "Any kettles?"'),
    ]:
        found = cli("diff", "first", id, "--json")
        text = text_of(operator.get(f"/compare?a=first&b={id}"))
        assert found["changed"] == changed and heading in text and detail in text
        assert text.count("differs") == 2 * found["differences"]


def test_a_broken_stream_shows_what_it_had_sent_and_an_error_its_message(operator, cache, server, cli):
    def cut_short():
        yield from sse({"choices": [{"index": 0, "delta": {"role": "assistant", "content": "Your refund is"}}]})
        raise ConnectionError

    @cache.tool(volatility="static")
    def lines():
        yield "one"
        raise ValueError("start " + "x" * 300 + " end")

    server.say(Raw(cut_short()), Raw({"error": {"message": "Slow down."}}, 429))
    chat = Chat(cache, server, "chat")
    with cache.run("r"):
        for call in (lambda: chat.send([{"role": "user", "content": "Hi"}]),) * 2 + (lambda: list(lines()),):
            with suppress(Exception):
                call()
        cache.note("y" * 20_000 + " last")
    response = operator.get("/run?id=r")
    for text in (text_of(response), cli("show", "r")):
        assert all(part in text for part in ("Your refund is", "broke off", "HTTP 429: Slow down.", 'had sent "one"'))
        assert text.count("failed") == 3
    links = re.findall(r'href="\.([^"]*)">Read all', response.text)
    error, note = (text_of(operator.get(html.unescape(link))) for link in links)
    assert "x end" in error and "y last" in note


def test_an_action_that_did_not_run_again_is_shown_as_replayed(operator, cache, cli):
    @cache.action(idempotency_key="pay:{order}")
    def pay(order):
        return "paid"

    with cache.run("r"):
        pay(7), pay(7)
    text = text_of(operator.get("/run?id=r"))
    assert re.search(r'"paid" ran .* "paid" did not run again: it already ran .*pay:7. replayed', text)
    assert cli("show", "r").count("did not run again") == 1
    assert [step["source"] for step in operator.get("/api/runs/r").json()["steps"]] == ["live", "replay"]


@pytest.mark.parametrize("way", ["alone", "in a run", "as an input", "by its link"])
def test_an_answer_is_first_seen_when_it_is_made(operator, shop, cache, clock, cli, way):
    def answer(name, body):
        return cache.answer(volatility="days-fresh", model="m", prompt="p", name=name)(body)

    middle = answer("middle", lambda: shop.ask("kettle"))
    outer = answer("outer", lambda: middle())
    shop.price("kettle")
    clock.advance("20m")
    made_at = iso(clock())
    if way == "in a run":
        with cache.run("r"):
            result = shop.ask.result("kettle")
    else:
        result = shop.ask.result("kettle")
    link = result.envelope()["evidence_url"] if way == "by its link" else None
    outer()
    clock.advance("5m")
    if way == "as an input":
        with cache.run("r"):
            outer()
    shown = cli("show", result.cache_id, "--json")
    assert shown["as_of"] < shown["first_seen"] == made_at
    assert f"First seen {made_at[:19].replace('T', ' ')}" in text_of(operator.get(f"/snapshot?id={result.cache_id}"))
    assert link is None or operator.get(f"{link}&format=json").json()["first_seen"] == made_at


def test_only_a_harmful_character_is_escaped(operator, shop, cache, cli):
    with cache.run("r"):
        shop.echo("12\u00a0€, 在庫\u3000あり \u202e")
    for text in (html.unescape(operator.get("/run?id=r").text), cli("show", "r")):
        assert "12\u00a0€, 在庫\u3000あり \\u202e" in text
    for id, space in [("a", " "), ("b", "\u00a0")]:
        with cache.run(id):
            shop.echo(f"1{space}kg")
    assert 'was "1 kg", now "1\\xa0kg"' in cli("diff", "a", "b")


def test_a_recheck_is_listed_under_its_action_and_steps_have_dates(operator, shop, cache, clock, cli):
    @cache.action(requires_fresh="price:{item}")
    def buy(item):
        return "bought"

    days = [iso(clock())[:10]]
    with cache.run("r"), cache.scope():
        shop.price("kettle")
        clock.advance("1d")
        days.append(iso(clock())[:10])
        buy("kettle")
    page = operator.get("/run?id=r").text
    assert re.findall(r'<li class="(d\d)', page) == ["d0", "d0", "d1"]
    assert re.findall(r'class="day">(.*?)<', page) == days
    assert re.search(r"Z  action buy.*\n.*\n.*Z    tool price.*recheck", cli("show", "r"))


def test_an_answer_heads_each_page_of_its_inputs_in_both_directions(operator, shop, cache, clock, monkeypatch):
    monkeypatch.setattr(run_pages, "STEPS_ON_A_PAGE", 5)
    price = shop.price
    total = cache.answer(volatility="days-fresh", model="m", prompt="p", name="total")(
        lambda: list(map(price, range(12)))
    )
    total()
    clock.advance("30m")
    with cache.run("r"):
        total()
    forwards = list(following(operator, "/run?id=r"))
    for pages in (forwards, list(following(operator, "/run?id=r&until=13", "prev"))[::-1]):
        texts = [text_of(page) for page in pages]
        assert all(re.search(r"total\(\).* made from price", text) for text in texts)
        found = [item for text in texts for item in re.findall(r"made from price\(item=(\d+)\) 0 30 min old", text)]
        assert found == list(map(str, range(12)))


def test_ids_are_trimmed_and_matched_in_part(operator, shop, cache):
    for id in ("Ticket-17", "ticket-18", "100%"):
        with cache.run(id):
            cache_id = shop.echo.result(id).cache_id

    def found(path, **query):
        return set(re.findall(r"icket-1\d|100%", text_of(operator.get(path, params=query))))

    assert (
        found("/runs", containing=" TICKET ", tenant=" ") == found("/snapshot", id="ket-1") == {"icket-17", "icket-18"}
    )
    assert found("/runs", containing="%") == {"100%"}
    assert cache_id in text_of(operator.get("/snapshot", params={"id": f" {cache_id[:12]}..."}))
    assert "The calls changed" in text_of(operator.get("/compare", params={"a": ' "Ticket-17" ', "b": "18"}))
    assert "Which ticket?" in text_of(operator.get("/compare?a=ticket&b=100"))


def test_forms_keep_what_was_typed_after_a_mistake(operator, shop, cache):
    with cache.run("r"):
        shop.echo(1)
    for url, kept in [
        ("/compare?a=r&b=gone&a_attempt=1", ["r", "1", "gone"]),
        ("/compare?a=r&b=r&b_attempt=4", ["r", "r", "4"]),
        ("/snapshot?id=gone", ["gone"]),
    ]:
        response = operator.get(url)
        assert (response.status_code, re.findall(r'<input[^>]* value="([^"]+)"', response.text)) == (404, kept)


def test_any_two_attempts_can_be_compared(operator, shop, cache, cli):
    for shop.prices["kettle"], retry in [(10, None), (11, "refresh"), (12, "refresh")]:
        with cache.run("r", retry=retry):
            shop.price("kettle")
    assert "was 11, now 12" in cli("diff", "r", "r")
    for query, detail in [("", "11, now 12"), ("a_attempt=1", "10, now 12"), ("b_attempt=2", "10, now 11")]:
        assert f"it was {detail}" in text_of(operator.get(f"/compare?a=r&b=r&{query}"))


def test_a_streamed_answer_is_its_text_however_it_was_cut(cache, cli):
    runs = {"first": ["It is", " in stock."], "same": ["It", " is in", " stock."], "other": ["It is", " sold out."]}
    pieces = []
    ask = cache.answer(name="ask", volatility="real-time", model="m", prompt="p")(lambda: (yield from pieces))
    for id, pieces[:] in runs.items():
        with cache.run(id):
            list(ask())
    assert '= "It is in stock."' in cli("show", "same")
    assert "No difference" in cli("diff", "first", "same")
    assert 'was "It is in stock.", now "It is sold out."' in cli("diff", "first", "other")


def test_the_command_does_not_compare_an_only_attempt_with_itself(shop, cache, cli):
    with cache.run("r"):
        shop.price("kettle")
    with pytest.raises(AssertionError, match="only one attempt"):
        cli("diff", "r", "r")


def test_the_list_of_runs_pages_both_ways(operator, cache):
    for number in range(7):
        with cache.run(f"run-{number}"):
            pass
    forwards = list(following(operator, "/runs?limit=3"))
    backwards = list(following(operator, str(forwards[-1].url), "prev"))
    ids = [["".join(re.findall(r"run-(\d)", text_of(page))) for page in pages] for pages in (forwards, backwards)]
    assert ids == [["654", "321", "0"], ["0", "321", "654"]]
    first = operator.get("/api/runs?limit=3").json()
    assert operator.get("/api/runs" + operator.get("/api/runs" + first["next"]).json()["previous"]).json() == first


def test_a_changed_system_prompt_counts_after_an_earlier_difference(cache, server, cli):
    chat = Chat(cache, server, "chat")
    for id, words, manner in [("kind", "Yes.", "Be kind."), ("rude", "It is.", "Be rude.")]:
        server.say(words, "Two.")
        with cache.scope(principal=id), cache.run(id):
            chat.send([{"role": "user", "content": "Is it in stock?"}])
            chat.send([{"role": "system", "content": manner}, {"role": "user", "content": "How many?"}])
    assert cli("diff", "kind", "rude", "--json")["changed"] == ["calls", "model"]


def test_one_users_prompt_is_no_break_of_anothers(cache, server, cli):
    chat = Chat(cache, server, "chat")
    rules = "".join(f"Rule {number} is long enough.\n" for number in range(500))
    for id, principals in [("one", "aa"), ("two", "bc")]:
        with cache.run(id):
            for turn, principal in enumerate(principals):
                with cache.scope(principal=principal):
                    chat.send(
                        [{"role": "system", "content": f"Turn {turn}\n{rules}"}, {"role": "user", "content": "Hi."}]
                    )
    assert [cli("prefix", id, "--json")["causes"]["prefix changed"] for id in ("one", "two")] == [1, 0]


def test_a_tenant_finds_its_snapshot_among_those_of_many_others(cache):
    stock = cache.tool(volatility="hours-fresh", name="stock")(lambda item: 3)
    ids = {}
    for number in range(30):
        with cache.scope(tenant=f"shop{number}"), cache.run("r"):
            ids[f"shop{number}"] = stock.result("kettle").cache_id
    for tenant, id in ids.items():
        found = visible.snapshots_starting_with(cache.archive.ledger, Viewer(tenant), id[:5])
        assert [kept.snapshot.cache_id for kept in found] == [id]
