import asyncio
import gc
import threading
import weakref
from contextvars import ContextVar

import pytest
import trio
from background import counts, idle, settle, tend
from ways import Gate, both, until

import useby
from useby.core.base.io import complete
from useby.core.errors import ContractError
from useby.core.ext import Timings

AHEAD = {"volatility": "minutes-fresh", "ttl": 100, "refresh_ahead": True}
LATE = 87  # past 85% of the longest lifetime, and within the shortest that jitter gives
MODEL = {"volatility": "hours-fresh", "model": "m", "prompt": "p"}


class Source:
    def __init__(self):
        self.value = 1
        self.calls = []

    def __call__(self, *facts):
        self.calls.append(facts)
        if isinstance(self.value, Exception):
            raise self.value
        return self.value


@pytest.fixture
def source():
    return Source()


def stock_of(cache, source, **options):
    @cache.tool(name="stock", reads="stock:{sku}", versions={"source": 1}, **AHEAD | options)
    def stock(sku: str):
        return source(sku, useby.tenant())

    return stock


def refreshes(cache, name="stock"):
    return counts(cache, name, "refresh_ahead")


@both
async def test_a_hot_key_never_misses_again(cache, clock, way, source):
    @way.define(cache.tool(name="stock", **AHEAD))
    async def stock(sku: str) -> int:
        return source(sku, useby.tenant())

    with cache.scope(tenant="acme", principal="ann"):
        for _ in range(500):
            await stock("A")
            await idle(cache)
            clock.advance(2)
    row = cache.stats()["functions"]["stock"]
    assert (row["misses"], row["hits"]) == (1, 499)
    assert 11 <= len(source.calls) <= 14
    assert set(source.calls) == {("A", "acme")}
    assert row["refresh_ahead"]["made"] == len(source.calls) - 1
    assert row["refresh_ahead"]["used"] >= row["refresh_ahead"]["made"] - 1


def test_an_idle_key_is_refreshed_once_at_most_and_dies(cache, clock, source):
    stock = stock_of(cache, source)
    stock("never read again")
    stock("early"), stock("early")
    stock("late")
    clock.advance(60)
    stock("late")
    for _ in range(60):
        clock.advance(5)
        settle(cache)
    assert [sku for sku, _ in source.calls[3:]] == ["late"]
    assert refreshes(cache) == {"made": 1, "wasted": 1}


@both
async def test_an_invalidated_key_is_fetched_again_and_once_more_after_the_hold_off(cache, clock, way, source):
    @way.define(cache.tool(name="stock", reads="stock:{sku}", **AHEAD))
    async def stock(sku: str) -> int:
        return source()

    await stock("A"), await stock("A")
    source.value = 2
    cache.invalidate("stock:A")
    await tend(cache)
    await tend(cache)
    source.value = 3  # the write is committed late
    clock.advance(6)
    await tend(cache)
    result = await stock.result("A")
    assert (result.data, result.source, len(source.calls)) == (3, "cached", 3)


def test_writes_alone_keep_no_key_alive(cache, clock, source):
    stock = stock_of(cache, source)
    stock("A"), stock("A")
    for _ in range(20):
        cache.invalidate("stock:A")
        clock.advance(1)
        settle(cache), settle(cache)
    assert len(source.calls) <= 3


def test_nothing_is_fetched_while_a_write_is_under_way(cache, source):
    stock = stock_of(cache, source)
    stock("A"), stock("A")
    with cache.transaction():
        cache.invalidate("stock:A")
        settle(cache)
        assert len(source.calls) == 1
    settle(cache)
    assert len(source.calls) == 2


@pytest.mark.parametrize("end", ["clear", "bump"])
def test_what_was_erased_is_not_brought_back(cache, clock, source, end):
    stock = stock_of(cache, source)
    stock("A")
    clock.advance(60)
    stock("A")
    getattr(cache, end)()
    clock.advance(LATE - 60)
    settle(cache)
    assert len(source.calls) == 1


@both
async def test_a_refresh_that_a_write_overtakes_is_not_served(cache, clock, way):
    gate = Gate()
    values = iter([1, 2, 3])

    @way.define(cache.tool(name="stock", reads="stock", **AHEAD))
    async def stock() -> int:
        if (value := next(values)) == 2:
            await gate.pass_through()
        return value

    await stock()
    clock.advance(LATE)
    assert await stock() == 1
    await gate.reached()
    assert await stock() == 1  # no reader waits for it
    cache.invalidate("stock")
    gate.open()
    await idle(cache)
    assert await stock() == 3
    assert refreshes(cache) == {"made": 1, "wasted": 1}


def test_a_failing_source_is_left_alone_and_its_entries_still_expire(memory, clock, source):
    stock = stock_of(memory, source)
    skus = [str(number) for number in range(30)]
    list(map(stock, skus))
    source.value = OSError("down")
    clock.advance(LATE)
    for sku in skus:
        assert stock(sku) == 1
        complete(idle(memory))
    assert refreshes(memory) == {"failed": 3, "skipped": 27}
    source.value = 2
    clock.advance(2)
    stock("0")
    complete(idle(memory))
    assert stock("0") == 2
    source.value = OSError("down")
    clock.advance(12)
    with pytest.raises(OSError, match="down"):
        stock("1")


def test_one_process_refreshes_for_the_fleet(shared_url, clock, timings, source):
    caches = [useby.Cache(shared_url, clock=clock, timings=timings) for _ in range(3)]
    gate = Gate()

    def slow(*facts):
        if source.calls:
            complete(gate.pass_through())
        return source(*facts)

    tools = [stock_of(cache, slow) for cache in caches]
    tools[0]("A")
    clock.advance(LATE)
    assert [tool("A") for tool in tools] == [1, 1, 1]
    complete(gate.reached())
    gate.open()
    for cache in caches:
        settle(cache)
        cache.close()
    assert len(source.calls) == 2
    assert refreshes(caches[0])["made"] == 1
    caches[0].close()


@both
async def test_an_answer_is_renewed_ahead_and_its_model_runs_only_on_a_change(cache, clock, way, source):
    models = []
    policies = Source()

    @way.define(cache.tool(volatility="minutes-fresh", ttl=100))
    async def stock() -> int:
        return source()

    @way.define(cache.tool(volatility="days-fresh"))
    async def policy() -> int:
        return policies()

    @way.define(cache.answer(name="ask", refresh_ahead=True, **MODEL))
    async def ask() -> str:
        models.append(1)
        useby.cost(usd=0.5)
        return f"{await stock()} {await policy()}"

    for step in range(200):
        if step == 100:
            source.value = 2
        answer = await ask()
        await idle(cache)
        clock.advance(3)
    row = cache.stats()["functions"]["ask"]
    assert (answer, len(models), len(policies.calls)) == ("2 1", 2, 1)
    assert (row["misses"], row["renewals"], row["usd_spent"]) == (1, 0, 1.0)
    assert row["refresh_ahead"]["usd_spent"] == 0.5


def test_what_a_refresh_spent_includes_the_calls_inside_it(memory, clock):
    search = memory.tool(name="search", volatility="minutes-fresh", ttl=100)(lambda: useby.cost(usd=0.25))
    ask = memory.answer(name="ask", refresh_ahead=True, **MODEL)(lambda: [search()])
    for _ in range(40):
        ask()
        settle(memory)
        clock.advance(3)
    report = memory.stats()
    assert report["functions"]["ask"]["refresh_ahead"]["usd_spent"] == 0.25
    assert report["total"]["usd_spent"] == 0.5


def test_no_model_is_called_for_an_answer_that_did_not_opt_in(memory, clock, source):
    models = []
    stock = stock_of(memory, source)

    @memory.answer(**MODEL | {"ttl": 100})
    def ask(topic: str) -> str:
        models.append(topic)
        return f"{stock('A')} left"

    @memory.tool(**AHEAD)
    def digest(topic: str) -> str:
        return ask(topic) if topic == "always" or source.value == 2 else "nothing"

    def read_all():
        return ask("direct"), digest("always"), digest("sometimes"), stock("A")

    read_all()
    clock.advance(LATE - 20)
    read_all()
    source.value = 2
    clock.advance(20)
    settle(memory), settle(memory)
    assert stock.result("A").data == 2
    assert models == ["direct", "always"]


def test_no_action_runs_for_a_refresh(memory, clock, source):
    write = memory.action(lambda: source())
    is_due = []
    read = memory.tool(name="stock", **AHEAD)(lambda: write() if is_due else 0)
    read()
    is_due.append(True)
    clock.advance(LATE)
    read()
    settle(memory)
    assert (source.calls, refreshes(memory)) == ([], {"failed": 1})


@pytest.mark.parametrize("fixed_by", ["window", "valid_until"])
def test_an_end_that_no_fetch_can_move_is_not_chased(memory, clock, source, fixed_by):
    clock.advance(100 - clock() % 100)
    end = clock() + 100

    @memory.tool(volatility="minutes-fresh", refresh_ahead=True, **{"window" if fixed_by == "window" else "ttl": 100})
    def rate() -> int:
        useby.valid_until(end - 10 * (fixed_by == "valid_until"))
        return source()

    for _ in range(89):
        rate()
        settle(memory)
        clock.advance(1)
    assert len(source.calls) == (1 if fixed_by == "window" else 2)


def test_it_runs_with_the_arguments_and_variables_of_the_key_and_holds_nothing_else(memory, clock, source):
    class Request:
        pass

    region = ContextVar("region", default="nowhere")
    request = ContextVar("request")
    read = memory.tool(**AHEAD)(lambda skus: source(list(skus), region.get()))

    def serve(handle):
        region.set("eu")
        request.set(handle)
        with memory.scope(tenant="acme"), memory.run("r"):
            skus = ["A"]
            read(skus)
            clock.advance(60)
            read(skus)
            skus.append("changed since")

    handle = Request()
    thread = threading.Thread(target=serve, args=(handle,))
    thread.start()
    thread.join()
    reference = weakref.ref(handle)
    del handle, thread
    gc.collect()
    assert reference() is None
    clock.advance(LATE - 60)
    settle(memory)
    assert source.calls == [(["A"], "eu")] * 2


_per_thread = threading.local()


@pytest.mark.parametrize("how", ["ignored argument", "thread-local", "closure"])
def test_a_tool_that_needs_its_request_is_not_refreshed(memory, clock, source, caplog, how):
    _per_thread.user = "ann"
    with memory.scope(principal="ann"):
        read = {
            "ignored argument": lambda: memory.tool(ignore="db", **AHEAD)(lambda db=None: 1),
            "thread-local": lambda: memory.tool(**AHEAD)(lambda: getattr(_per_thread, "user", "nobody")),
            "closure": lambda: memory.tool(**AHEAD)(lambda: source()),
        }[how]()
        first = read.result()
        clock.advance(LATE)
        read(), read()
        settle(memory)
        assert read.result().entry.stored_at == first.entry.stored_at
    assert caplog.text.count("is not called ahead of its readers") == 1


@pytest.mark.parametrize("mode", ["off", "shadow"])
def test_nothing_is_refreshed_unless_the_mode_is_on(clock, source, mode):
    with useby.Cache("memory://", clock=clock, mode=mode) as cache:
        stock = stock_of(cache, source)
        stock("A")
        clock.advance(LATE)
        stock("A")
        settle(cache)
    assert len(source.calls) == 2


def test_a_refresh_is_no_step_of_a_run_and_a_replay_starts_none(memory, clock, source):
    stock = stock_of(memory, source)
    stock("A")
    clock.advance(LATE)
    with memory.run("r"):
        stock("A")
        settle(memory)
    clock.advance(LATE)
    with memory.replay("r"):
        assert stock.result("A").source == "replay"
        settle(memory)
    assert len(source.calls) == 2


def test_the_worker_notices_an_invalidation_by_itself_and_the_cache_can_be_collected(source):
    def use():
        cache = useby.Cache("memory://", timings=Timings(tick=0.005, watch=0.005))
        stock = stock_of(cache, source)
        stock("A"), stock("A")
        cache.invalidate("stock:A")
        complete(until(lambda: len(source.calls) == 2))
        complete(idle(cache))
        return weakref.ref(cache.engine)

    engine = use()
    complete(until(lambda: gc.collect() is not None and engine() is None))


def test_a_stream_is_refreshed(memory, clock, source):
    @memory.tool(**AHEAD)
    def lines():
        yield source()

    list(lines())
    clock.advance(LATE)
    source.value = 2
    assert list(lines()) == [1]
    settle(memory)
    assert list(lines()) == [2]


def test_a_task_on_a_stopped_loop_holds_up_no_other_reader(memory, clock):
    calls = []

    @memory.tool(max_wait=60, **AHEAD)
    async def read() -> int:
        calls.append(1)
        await asyncio.sleep(60 if len(calls) == 2 else 0)
        return len(calls)

    async def request():
        await read()
        clock.advance(LATE)
        await read()
        await until(lambda: len(calls) == 2)

    loop = asyncio.new_event_loop()
    loop.run_until_complete(request())
    clock.advance(20)
    assert asyncio.run(asyncio.wait_for(read(), 4)) == 3
    loop.run_until_complete(asyncio.sleep(0))
    loop.close()


def test_under_trio(memory, source):
    @memory.tool(reads="stock", **AHEAD)
    async def read() -> int:
        await trio.sleep(0)
        return source()

    async def main():
        await read(), await read()
        memory.invalidate("stock")
        await trio.to_thread.run_sync(settle, memory)
        assert (await read.result()).source == "cached"

    trio.run(main)
    assert len(source.calls) == 2


def test_a_stuck_source_takes_only_its_own_budget(memory, clock, source):
    gate = threading.Event()
    running = []

    @memory.tool(name="stuck", **AHEAD)
    def stuck(number: int) -> int:
        if threading.current_thread() is not threading.main_thread():
            running.append(number)
            gate.wait(30)
        return number

    stock = stock_of(memory, source)
    stock("A"), list(map(stuck, range(300)))
    clock.advance(LATE)
    list(map(stuck, range(300))), stock("A")
    complete(until(lambda: len(source.calls) == 2 and len(running) >= 16))
    assert (len(running), refreshes(memory, "stuck")) == (16, {"skipped": 44})
    gate.set()


def test_options_that_cannot_work_are_refused(memory):
    with pytest.raises(ContractError, match="real-time"):
        memory.tool(volatility="real-time", refresh_ahead=True)(lambda: 1)
    with pytest.raises(ContractError, match="true or false"):
        memory.tool(volatility="static", refresh_ahead="yes")(lambda: 1)
    with pytest.raises(ContractError, match="only for tools"):
        memory.answer(prefetch=True, **MODEL)(lambda: 1)
