"""What callers and models are told: `Result`, `labelled`, `cite` and `explain`."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from ways import both

import useby


@both
async def test_a_cache_id_names_the_facts_and_not_the_version_or_the_time(make_shop, clock):
    shop = make_shop(deploy="1")
    first = (await shop.stock.result("A")).cache_id
    clock.advance("3d")
    assert (await make_shop(deploy="2").stock.result("A")).cache_id == first
    name, _, digest = first.rpartition("_")
    assert (name, len(bytes.fromhex(digest)) >= 16) == ("stock", True)
    other_arguments = (await shop.stock.result("B")).cache_id
    await shop.sell("A")
    assert len({first, other_arguments, (await shop.stock.result("A")).cache_id}) == 3


@both
async def test_an_envelope_is_json_and_inherits_its_inputs_sources(shop, clock):
    @shop.tool(volatility="minutes-fresh")
    async def price():
        useby.cite("ACME", "https://acme.invalid/tea", field="price")
        return {"price": Decimal("1.10"), "on": date(2027, 1, 1)}

    @shop.answer()
    async def ask():
        useby.cite("Us", fetched_at=datetime(2020, 1, 1, tzinfo=UTC))
        return await price()

    await ask()
    clock.advance(30)
    result = await ask.result()
    result.data.clear()
    ours = {"publisher": "Us", "url": None, "fetched_at": "2020-01-01T00:00:00Z"}
    acme = {
        "publisher": "ACME",
        "url": "https://acme.invalid/tea",
        "fetched_at": "2027-01-04T00:00:00Z",
        "field": "price",
    }
    assert json.loads(json.dumps(result.envelope())) == {
        "cache_id": result.cache_id,
        "as_of": "2027-01-04T00:00:00Z",
        "data_age_seconds": 30,
        "source": "cached",
        "data_window": None,
        "data": {"price": "1.10", "on": "2027-01-01"},
        "sources": [ours, acme],
        "confidence": result.confidence,
    }
    clock.advance(30)
    assert (await ask.result()).envelope()["sources"] == [ours, acme | {"fetched_at": "2027-01-04T00:01:00Z"}]


@both
async def test_confidence_falls_with_age_and_returns_with_renewal(shop, clock):
    confidences = []
    for _ in range(4):
        confidences.append((await shop.ask.result("A")).confidence)
        clock.advance(20)
    assert 1 == confidences[0] == confidences[3] > confidences[1] > confidences[2] > 0.9


@both
async def test_for_model_is_the_same_for_a_hit_and_a_miss_until_the_age_shows(shop, clock):
    @shop.tool(volatility="days-fresh")
    async def stock():
        return {"sku": "é", "sizes": {"b", "a"}}

    miss = await stock.labelled()
    assert miss == '{"sku": "é", "sizes": ["a", "b"]}\n[as of 2027-01-04T00:00:00Z]'
    clock.advance(59)
    assert await stock.labelled() == miss
    for wait in ("4h", "5m"):
        clock.advance(wait)
        assert await stock.labelled() == miss[:-1] + ", about 4 hours old]"


@both
async def test_a_model_can_ask_for_strict_through_labelled(shop):
    await shop.ask("A")
    shop.levels["A"] = 4
    assert (await shop.ask.labelled("A")).startswith("5 left\n")
    assert (await shop.ask.labelled(sku="A", useby_freshness="strict")).startswith("4 left\n")
    assert (await shop.ask.result("A")).source == "cached"
    with pytest.raises(useby.ContractError, match="Did you mean 'strict'"):
        await shop.ask.labelled("A", useby_freshness="strcit")


@both
async def test_explain_gives_a_different_reason_for_a_changed_word_expiry_and_invalidation(shop, clock):
    @shop.answer(reads="chat")
    async def reply(messages):
        await shop.step("model")
        return "ok"

    def chat(word):
        return [{"role": "user", "content": text} for text in ("hi", "hello", f"two {word} teas", "please")]

    assert "no entry" in reply.explain(chat("green")).reason
    first = await reply.result(chat("green"))
    shop.ran()
    before = shop.cache.stats()
    hit = reply.explain(chat("green"))
    assert (hit.hit, hit.cache_id, hit.expires_at) == (True, first.cache_id, first.expires_at)
    changed = reply.explain(chat("black"))
    clock.advance("61m")
    expired = reply.explain(chat("green"))
    shop.cache.invalidate("chat")
    invalidated = reply.explain(chat("green"))
    for explanation, words in ((changed, "(message 3)"), (expired, "expired"), (invalidated, "'chat' was invalidated")):
        assert not explanation.hit
        assert words in str(explanation)
    assert (shop.ran(), shop.cache.stats()["total"]) == ([], before["total"])


@both
async def test_explain_names_a_changed_version_a_renewal_and_a_bypass(shop, clock):
    async def ask():
        return "ok"

    await shop.answer(prompt="old")(ask)()
    assert "the prompt changed" in shop.answer(prompt="new")(ask).explain().reason
    await shop.ask("A")
    shop.ran()
    with shop.cache.scope(freshness="strict"):
        assert "strict" in shop.ask.explain("A").reason
    clock.advance(60)
    assert "unchanged: stock" in str(shop.ask.explain("A"))
    assert shop.ran() == []


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ([2**70, 1.0, True, -0.0], "[1180591620717411303424, 1.0, true, -0.0]"),
        ({"a": float("nan"), 1: (b"x",)}, '{"a": "nan", "1": ["eA=="]}'),
        (["\ud800"], '["\\\\ud800"]'),
        (["x" * 200_000], f'["{"x" * 200_000}"]'),
    ],
    ids=["numbers", "not json", "odd text", "long"],
)
def test_the_model_and_the_envelope_are_shown_the_same_exact_json(value, shown):
    tool = useby.Cache("memory://").tool(volatility="static", name="tool")(lambda: value)
    for result in (tool.result(), tool.result()):
        assert result.for_model().partition("\n")[0] == json.dumps(result.envelope()["data"]) == shown
