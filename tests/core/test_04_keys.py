"""Promise 4: the key is everything the value depends on."""

import enum
import functools
import math
import threading
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import msgspec
import pydantic
import pytest
from ways import both

import useby


def test_definitions_that_differ_only_in_a_default_share_nothing(cache):
    def agent(region):
        @cache.tool(volatility="static")
        def tax(item, region=region):
            return f"{item} in {region}"

        @cache.answer(volatility="static", model="m", prompt="p")
        def ask(item):
            return tax(item)

        return tax, ask

    for region in ("eu", "us", "eu"):
        for function in agent(region):
            assert [function("tea") for _ in range(5)] == [f"tea in {region}"] * 5


def test_an_ignored_default_is_not_in_the_key(cache):
    def define(token):
        @cache.tool(volatility="static", ignore="token")
        def page(url, token=token):
            return url

        return page

    assert [define(token).result("/").source for token in ("old", "rotated")] == ["live", "cached"]


@dataclass(frozen=True)
class Point:
    x: int


class Spot(msgspec.Struct):
    x: int


class Place(pydantic.BaseModel):
    x: int


class Size(enum.IntEnum):
    ONE = 1


DISTINCT = [
    *(1, 1.0, True, "1", b"1", bytearray(b"1"), Decimal(1), Size.ONE, 1 + 0j, 0, False, "", None, "None", math.nan),
    *(math.inf, 2**64, -(2**63) - 1, 10**5000, "\ud800", "\udc00", "\0", "é", "e\u0301"),
    *([1], (1,), {1}, frozenset({1}), [[1]], [1.0], [True], ["a", "b"], ["ab"], ["a,b"], [], (), {}, set()),
    *({1: 1}, {"1": 1}, {True: 1}, {"x": 1}, Point(1), Point(2), Spot(1), Place(x=1), Point, UUID(int=1)),
    *(date(2027, 1, 1), datetime(2027, 1, 1), datetime(2027, 1, 1, tzinfo=UTC), "2027-01-01", timedelta(1)),
]


@both
async def test_arguments_are_compared_by_type_and_value(shop):
    numbers = iter(range(10**6))

    @shop.tool()
    async def number(value):
        return next(numbers)

    for _ in range(4):  # each round of hits takes a shorter path
        assert [await number(value) for value in DISTINCT] == list(range(len(DISTINCT)))


@both
async def test_keyword_order_and_spelled_out_defaults_do_not_matter_but_a_lists_order_does(shop):
    @shop.tool()
    async def quote(city, nights, /, *extras, guests=2, **options):
        return city

    @shop.tool()
    async def plain(city, nights=1):
        return city

    await quote("Oslo", 2, room={"view": 1, "beds": [1, 2]}, tags={"a", "b"})
    assert (
        await quote.result("Oslo", 2, tags={"b", "a"}, guests=2, room={"view": 1, "beds": [1, 2]})
    ).source == "cached"
    assert (await quote.result("Oslo", 2, room={"view": 1, "beds": [2, 1]}, tags={"a", "b"})).source == "live"
    assert [(await quote.result("Oslo", 2, city=city)).source for city in "AB"] == ["live", "live"]
    await plain("Oslo")
    assert (await plain.result(nights=1, city="Oslo")).source == "cached"
    assert (await plain.result("Oslo", 1)).source == "cached"


@both
async def test_the_key_is_fixed_before_the_body_can_change_the_arguments(shop):
    @shop.answer()
    async def reply(messages):
        messages.append("reply")
        return len(messages)

    assert await reply(["hello"]) == 2
    assert await reply(["hello", "reply"]) == 3


@pytest.mark.parametrize(
    "value", [object(), len, iter([]), [{"deep": threading.Lock()}]], ids=lambda value: type(value).__name__
)
def test_an_argument_with_no_stable_encoding_is_refused_by_name(cache, value):
    lookup = cache.tool(volatility="static", name="lookup")(lambda sku, client: pytest.fail("it ran"))
    with pytest.raises(useby.ContractError, match=r"'client'.*key=.*ignore="):
        lookup("A", value)


def test_a_wrong_call_raises_the_usual_type_error(cache):
    with pytest.raises(TypeError, match="missing 1 required positional argument: 'sku'"):
        cache.tool(volatility="static", name="stock")(lambda sku: 5)()


@both
async def test_key_stands_for_an_argument_and_ignore_leaves_one_out(shop):
    class Session:
        def __init__(self, user):
            self.user = user

    @shop.tool(key={"session": lambda session: session.user}, ignore=["client"])
    async def whoami(session, client):
        return session.user

    results = [await whoami.result(Session(user), object()) for user in ("ann", "bob", "ann")]
    assert [(r.data, r.source) for r in results] == [("ann", "live"), ("bob", "live"), ("ann", "cached")]


@both
async def test_a_question_is_normalised_for_the_key_only(shop):
    for fold_case in (False, True):

        @shop.answer(question="text", fold_case=fold_case)
        async def ask(text):
            return text

        assert await ask(" Caf\u00e9  open?\n") == " Caf\u00e9  open?\n"
        assert (await ask.result("Cafe\u0301 open?")).source == "cached"
        assert (await ask.result("CAF\u00c9 OPEN?")).source == ("cached" if fold_case else "live")


@both
async def test_each_sample_has_its_own_entry(shop):
    async def sources(count):
        found = []
        for sample in range(count):
            with shop.cache.scope(sample=sample):
                found.append((await shop.ask.result("A")).source)
        return found

    assert await sources(2) == ["live"] * 2
    assert await sources(3) == ["cached", "cached", "live"]
    assert (await shop.ask.result("A")).source == "live"


@both
async def test_a_new_deploy_misses_and_a_rollback_finds_its_own_entries(make_shop, monkeypatch):
    assert [(await make_shop(deploy=d).ask.result("A")).source for d in "121"] == ["live", "live", "cached"]
    monkeypatch.setenv("USEBY_DEPLOY", "2")
    assert (await make_shop().ask.result("A")).source == "cached"


@pytest.mark.parametrize("option", ["model", "prompt", "tools", "params", "corpus", "versions"])
@pytest.mark.parametrize("is_asked", [False, True], ids=["plain", "callable"])
@both
async def test_a_new_version_misses_and_a_rollback_finds_its_own_entries(shop, option, is_asked):
    now, numbers = {}, iter(range(100))

    def define(version):
        @shop.answer(**{option: {"index": version} if option == "versions" else version})
        async def ask():
            return next(numbers)

        return ask

    asked = define(lambda: now["version"])
    for version, expected in (("one", 0), ("two", 1), ("one", 0)):
        now["version"] = [{"name": version}]
        ask = asked if is_asked else define(now["version"])
        assert [await ask() for _ in range(4)] == [expected] * 4


def test_a_shorter_lifetime_or_a_new_tag_does_not_inherit_old_entries(cache):
    def source(**terms):
        return cache.tool(volatility="hours-fresh", name="stock", **terms)(lambda: 5).result().source

    assert [source(), source(ttl=5), source(reads="stock"), source(owner="ops")] == ["live", "live", "live", "cached"]


MODULE = """
RATE = 2
TABLE = {"tea": 1}
unit = "kg"

def helper(x, scale=1):
    return x * scale + 1

def unused():
    return 0

@cache.tool(volatility="static")
def price(x):
    return [helper(x) * RATE, TABLE["tea"], unit, (lambda: 7)()]
"""


def load(cache, source=MODULE):
    module = {"__name__": "pricing", "cache": cache}
    exec(source, module)
    return module


@pytest.mark.parametrize(
    ("old", "new", "source"),
    [
        ("* RATE,", "+ RATE,", "live"),
        ("lambda: 7", "lambda: 8", "live"),
        ("scale + 1", "scale + 1.0", "live"),
        ("scale=1", "scale=2", "live"),
        ("RATE = 2", "RATE = 3", "live"),
        ('"tea": 1', '"tea": 2', "live"),
        ('"kg"', '"lb"', "live"),
        ("return 0", "return 1", "cached"),
        ("def price(x):", "def price(x):\n\n    # a comment", "cached"),
        ("RATE = 2", "\n\n\nRATE = 2", "cached"),
    ],
)
def test_code_its_helpers_and_their_constants_are_in_the_key(cache, old, new, source):
    load(cache)["price"](1)
    assert load(cache, MODULE.replace(old, new))["price"].result(1).source == source


@pytest.mark.parametrize(
    ("rebinding", "expected"),
    [
        ("RATE = 3", [6, 1, "kg", 7]),
        ("TABLE = {'tea': 9}", [4, 9, "kg", 7]),
        ("unit = 'lb'", [4, 1, "lb", 7]),
        ("def helper(x): return 0", [0, 1, "kg", 7]),
    ],
)
def test_rebinding_a_constant_or_helper_is_noticed(cache, rebinding, expected):
    module = load(cache)
    for _ in range(4):
        module["price"](1)
    exec(rebinding, module)
    assert module["price"](1) == expected


def test_an_entry_lapses_when_a_cached_function_that_it_called_has_changed(cache):
    module = load(
        cache, MODULE + "@cache.answer(volatility='static', model='m', prompt='p')\ndef ask(): return price(1)"
    )
    assert [module["ask"]()[0] for _ in range(4)] == [4] * 4
    exec("RATE = 3", module)
    assert module["ask"]()[0] == 6
    exec("@cache.tool(volatility='static')\ndef price(x): return [0]", module)
    assert module["ask"]() == [0]
    exec("@cache.tool(volatility='static')\ndef price(x): return [x - 1]", module)
    assert module["ask"].result().source == "renewed"


def test_one_name_in_two_modules_is_two_functions(cache):
    for name in ("north", "south"):
        module = {"__name__": name, "cache": cache, "client": [name]}
        exec("@cache.tool(volatility='static')\ndef where(): return client[0]", module)
        assert module["where"]() == name


@both
async def test_closures_over_different_values_coexist(shop, clock):
    def agent(region):
        @shop.tool(volatility="minutes-fresh")
        async def where():
            return str(region)

        @shop.answer()
        async def ask():
            return await where()

        return ask

    regions = ["eu", "us", ("eu",), Point(1), Point(2), ["a list"], ["another"]]
    asks = [agent(region) for region in regions]
    for source in ("live", "cached", "renewed"):
        assert [(r.data, r.source) for r in [await ask.result() for ask in asks]] == [(str(r), source) for r in regions]
        clock.advance(40)
    assert (await agent("eu").result()).source == "cached"


def test_rebinding_a_captured_value_is_noticed(cache):
    region = "eu"
    where = cache.tool(volatility="static", name="where")(lambda: region)
    assert [where() for _ in range(4)] == ["eu"] * 4
    region = "us"
    assert where() == "us"


def test_a_captured_object_keeps_entries_to_itself_unless_versions_stand_for_it(cache):
    def define(client, **options):
        return cache.tool(volatility="static", name="page", **options)(lambda: client["page"])

    for number in range(50):  # a freed object's address is soon used again
        assert define({"page": number})() == number
    assert "captures client, so its entries serve this process only" in str(define({}).explain())
    define({"page": 1}, versions={"site": 1})()
    assert define({"page": 1}, versions={"site": 1}).result().source == "cached"
    assert define({"page": 2}, versions={"site": 2})() == 2


def test_partials_bound_methods_and_callable_objects_are_told_apart(cache):
    class Client:
        def __init__(self, site):
            self.site = site

        def get(self):
            return self.site

        __call__ = get

    def get(site):
        return site

    for body_for in (lambda site: functools.partial(get, site), lambda site: Client(site).get, Client):
        assert [cache.tool(volatility="static")(body_for(site))() for site in "ab"] == ["a", "b"]
