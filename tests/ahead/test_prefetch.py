import json
import random
import threading
from dataclasses import dataclass
from datetime import date
from uuid import UUID

import pytest
from background import counts, idle
from ways import Gate, both

import useby
from useby.core.base.io import complete
from useby.core.ext import tenant_prefix

TERMS = {"volatility": "hours-fresh", "versions": {"shop": 1}}
MODEL = {"volatility": "hours-fresh", "model": "m", "prompt": "p", "versions": {"shop": 1}}


def orders_of(user):
    return [f"{user}-order-{letter}" for letter in "abc"]


class Shop:
    """A user's record lists their orders, and the model reads each of those."""

    def __init__(self, cache, shape=dict, **options):
        self.cache = cache
        self.fetched = []
        self.order = lambda order_id: {"total": 1}

        @cache.tool(name="get_user", **TERMS)
        def get_user(user_id: str):
            return shape({"name": "A. Customer", "orders": orders_of(user_id)})

        @cache.tool(name="get_order", reads="order:{order_id}", **TERMS, **{"prefetch": True} | options)
        def get_order(order_id: str, currency: str = "EUR"):
            self.fetched.append((order_id, useby.tenant()))
            return self.order(order_id)

        self.get_user = get_user
        self.get_order = get_order

    def think(self):
        complete(idle(self.cache))

    def converse(self, user, tenant="acme"):
        with self.cache.scope(tenant=tenant, principal=user):
            self.get_user(user)
            self.think()
            sources = [self.get_order.result(order).source for order in orders_of(user)]
            self.think()
            return sources

    def trained(self):
        self.converse("teacher-1"), self.converse("teacher-2")
        self.fetched.clear()
        return self


HITS = ["cached"] * 3
MISSES = ["live"] * 3


@both
async def test_reads_that_follow_a_result_are_ready_when_asked_for(cache, way):
    fetched = []

    @way.define(cache.tool(name="get_user", **TERMS))
    async def get_user(user_id: str) -> dict:
        return {"orders": orders_of(user_id)}

    @way.define(cache.tool(name="get_order", prefetch=True, **TERMS))
    async def get_order(order_id: str) -> str:
        fetched.append(order_id)
        return f"{order_id} of {useby.tenant()}"

    for user in ("ann", "bob", "cy"):
        with cache.scope(tenant="acme", principal=user):
            await get_user(user)
            await idle(cache)
            results = [await get_order.result(order) for order in orders_of(user)]
            await idle(cache)
    assert [(result.source, result.data) for result in results] == [("cached", f"{o} of acme") for o in orders_of("cy")]
    assert len(fetched) == 9
    row = cache.stats()["functions"]["get_order"]
    assert row["calls"] == 9
    assert row["prefetch"]["made"] == row["prefetch"]["used"] == row["hits"] >= 3


@dataclass
class User:
    name: str
    orders: list[str]


@pytest.mark.parametrize(
    "shape",
    [
        json.dumps,
        lambda user: user["orders"],
        lambda user: {"content": [{"type": "text", "text": json.dumps(user)}]},
        lambda user: {"data": {"orders": [{"id": order, "paid": True} for order in user["orders"]]}},
        lambda user: {order: {"total": 1} for order in user["orders"]},
    ],
    ids=["JSON text", "list", "MCP content", "nested", "keyed by id"],
)
def test_arguments_are_found_in_results_of_any_shape(memory, shape):
    assert Shop(memory, shape).trained().converse("ann") == HITS


def test_several_typed_arguments_come_from_one_item(memory):
    @dataclass
    class Leg:
        flight: UUID
        day: date

    @dataclass
    class Trip:
        cabin: int
        legs: list[Leg]

    @memory.tool(**TERMS)
    def get_trip(number: int) -> Trip:
        return Trip(number + 50, [Leg(UUID(int=number * 2 + leg), date(2030, number, leg + 1)) for leg in range(2)])

    @memory.tool(name="seats", prefetch=True, **TERMS)
    def seats(flight: UUID, /, day: date, cabin: int, limit: int = 5) -> str:
        return f"{flight.int} {day.day} {cabin}"

    for number in range(1, 5):
        with memory.scope(principal=number):
            trip = get_trip(number)
            complete(idle(memory))
            results = [seats.result(leg.flight, leg.day, trip.cabin) for leg in trip.legs]
    assert [(result.source, result.data) for result in results] == [("cached", "8 1 54"), ("cached", "9 2 54")]
    assert counts(memory, "seats", "prefetch")["made"] == counts(memory, "seats", "prefetch")["used"]


def test_a_tool_that_did_not_opt_in_is_never_called(memory):
    memory.tool(prefetch=True, **TERMS)(lambda: 1)
    assert Shop(memory, prefetch=False).trained().converse("ann") == MISSES


def test_a_guess_is_fetched_for_its_own_principal_and_learned_for_its_own_tenant(memory):
    shop = Shop(memory).trained()
    with memory.scope(tenant="acme", principal="ann"):
        shop.get_user("ann")
    shop.think()
    assert sorted(shop.fetched) == [(order, "acme") for order in orders_of("ann")]
    with memory.scope(tenant="acme", principal="eve"):
        assert shop.get_order.result("ann-order-a").source == "live"
    assert shop.converse("bob", tenant="globex")[0] == "live"


def test_another_process_knows_the_patterns_at_once_and_they_hold_no_values(shared_url):
    def keyed_by_name(user):
        return user | {"friends": {"zebedee": {"order": user["orders"][0]}}}

    with useby.Cache(shared_url) as first:
        Shop(first, keyed_by_name).trained()
    with useby.Cache(shared_url) as second:
        ((_, _, note),) = second.engine.store.notes(tenant_prefix("acme") + "prefetch", 0, 10)
        assert b"get_order" in note
        assert not any(word in note for word in (b"teacher", b"zebedee", b"Customer"))
        assert Shop(second, keyed_by_name).converse("ann") == HITS
        second.close()
        second.clear()
        assert second.engine.store.notes(tenant_prefix("acme") + "prefetch", 0, 10) == []


def test_a_prefetch_is_no_input_and_no_step_until_it_is_asked_for(memory):
    shop = Shop(memory).trained()

    @memory.answer(**MODEL)
    def ask(user: str) -> str:
        shop.get_user(user)
        shop.think()
        return str(shop.get_order(f"{user}-order-a"))

    with memory.scope(tenant="acme", principal="ann"):
        with memory.run("r"):
            result = ask.result("ann")
        assert len(shop.fetched) == 3
        assert [each.name for each in result.entry.inputs] == ["get_user", "get_order"]
        memory.invalidate("order:ann-order-b")
        assert ask.result("ann").source == "cached"
        with memory.replay("r", model="live"), pytest.raises(useby.core.errors.ReplayMiss):
            shop.get_order("ann-order-b")


@pytest.mark.parametrize("where", ["replay", "strict", "transaction", "lost scope"])
def test_nothing_is_prefetched_where_it_could_not_be_served(memory, where):
    shop = Shop(memory).trained()
    with memory.scope(tenant="acme", principal="ann"), memory.run("r"):
        memory.note("empty")
    block = {
        "replay": lambda: memory.replay("r", on_miss="live"),
        "strict": lambda: memory.scope(freshness="strict"),
        "transaction": memory.transaction,
        "lost scope": memory.scope,
    }[where]
    with memory.scope(tenant="acme", principal=None if where == "lost scope" else "ann"), block():
        shop.get_user("ann")
        shop.think()
    assert shop.fetched == []


@pytest.mark.parametrize("mode", ["off", "shadow"])
def test_nothing_is_prefetched_unless_the_mode_is_on(mode):
    with useby.Cache("memory://", mode=mode) as cache:
        shop = Shop(cache).trained()
        assert (shop.converse("ann"), len(shop.fetched)) == (MISSES, 3)


def test_a_write_ends_a_prefetched_value(memory):
    shop = Shop(memory).trained()
    with memory.scope(tenant="acme", principal="ann"):
        shop.get_user("ann")
        shop.think()
        shop.order = lambda order_id: {"total": 2}
        memory.invalidate("order:ann-order-a")
        assert shop.get_order("ann-order-a") == {"total": 2}
    assert counts(memory, "get_order", "prefetch")["wasted"] == 1


def test_errors_are_dropped_and_a_failing_source_is_left_alone(memory, clock):
    def fail(order_id):
        raise OSError("down")

    shop = Shop(memory).trained()
    shop.order = fail
    for user in range(10):
        with memory.scope(tenant="acme", principal=user):
            shop.get_user(str(user))
            shop.think()
    assert len(shop.fetched) == 3
    row = memory.stats()["functions"]["get_order"]
    assert (row["errors"], row["prefetch"]["failed"]) == (0, 3)
    with memory.scope(tenant="acme", principal=0), pytest.raises(OSError, match="down"):
        shop.get_order("0-order-a")


def test_a_reader_joins_a_prefetch_that_is_under_way(memory):
    shop = Shop(memory).trained()
    gate = Gate()
    shop.order = lambda order_id: complete(gate.pass_through()) or 1 if order_id.endswith("a") else 1
    with memory.scope(tenant="acme", principal="ann"):
        shop.get_user("ann")
        complete(gate.reached())
        threading.Timer(0.02, gate.open).start()
        assert shop.get_order.result("ann-order-a").source == "cached"
    shop.think()
    assert len(shop.fetched) == 3


@pytest.mark.parametrize("chance", [0.02, 0.15, 0.35])
def test_wrong_guesses_add_only_a_bounded_share_of_calls(memory, chance):
    shop = Shop(memory).trained()
    dice = random.Random(0)
    reads = 0
    for user in map(str, range(200)):
        with memory.scope(tenant="acme", principal=user):
            shop.get_user(user)
            memory.engine.pool.wait()
            for order in orders_of(user):
                if dice.random() < chance:
                    reads += 1
                    shop.get_order(order)
                    memory.engine.pool.wait()
    wasted = len(shop.fetched) - reads
    assert wasted <= 0.3 * (200 + reads + 8) + 31
    assert chance > 0.1 or wasted < 40


def test_a_closure_of_another_request_is_never_called(memory, caplog):
    class Session:
        def __init__(self):
            self.users = set()

    def handle(user):
        session = Session()
        get_user = memory.tool(name="get_user", **TERMS)(lambda user_id: orders_of(user_id))
        get_order = memory.tool(name="get_order", prefetch=True, volatility="static")(
            lambda order_id: session.users.add(threading.current_thread()) or 1
        )
        with memory.scope(principal=user):
            get_user(user)
            complete(idle(memory))
            list(map(get_order, orders_of(user)))
        return session, get_order

    handled = [handle(user) for user in "abcd"]
    complete(idle(memory))
    assert [session.users for session, _ in handled[1:]] == [{threading.current_thread()}] * 3
    assert "is not called ahead" in caplog.text


@pytest.mark.parametrize(
    "odd", ["[" * 50_000, '{"a":', "x" * 2**21, list(range(50_000)), {1: None}, b"\xff", None], ids=range(7)
)
def test_any_result_is_passed_on_untouched(memory, caplog, odd):
    Shop(memory).trained()
    read = memory.tool(**TERMS)(lambda: odd)
    with memory.scope(tenant="acme", principal="ann"):
        assert read() == read() == odd
    assert "Nothing was prefetched" not in caplog.text
