"""The body that runs after a failed re-check is given what that re-check fetched from real-time tools, once."""

import pytest
from ways import both

import useby

ANSWER = {"volatility": "hours-fresh", "model": "m", "prompt": "p", "versions": {}}


@pytest.fixture
def store_url():
    return "memory://"


class Carrier:
    """A real-time tool, and an answer that runs `before` and then reads it. The parcel has moved since it was made."""

    def __init__(self, cache, way, **options):
        self.cache = cache
        self.place = ["depot"]
        self.asked = 0
        self.before = None

        @way.define(cache.tool(volatility="real-time", versions={}, **options))
        async def track(parcel):
            self.asked += 1
            return self.place

        @way.define(cache.answer(**ANSWER))
        async def ask():
            if self.before:
                await self.before()
            self.seen = await track.result("A")
            return self.seen.data[0]

        self.track = track
        self.ask = ask

    async def move(self, *, answer=None):
        await (answer or self.ask)()
        self.place = ["van"]
        self.asked = 0


@both
async def test_the_tool_is_asked_once_and_the_value_has_its_own_age(cache, way, clock):
    async def think():
        clock.advance(3)

    carrier = Carrier(cache, way)
    await carrier.move()
    carrier.before = think
    result = await carrier.ask.result()
    assert (result.data, result.source, carrier.asked) == ("van", "live", 1)
    assert (carrier.seen.age, result.age) == (3, 3)
    assert ((await carrier.ask.result()).source, carrier.asked) == ("renewed", 2)
    await carrier.track("A")
    assert carrier.asked == 3


@both
async def test_a_nested_answer_asks_once_too(cache, way):
    carrier = Carrier(cache, way)

    @way.define(cache.answer(**ANSWER))
    async def outer():
        return await carrier.ask()

    await carrier.move(answer=outer)
    assert (await outer(), carrier.asked) == ("van", 1)


@pytest.mark.parametrize("event", ["read", "other read", "action", "invalidation", "bump", "wait", "mutation"])
@both
async def test_after_anything_that_may_have_changed_it_the_tool_is_asked_again(cache, way, clock, event):
    carrier = Carrier(cache, way)

    @way.define(cache.action())
    async def act():
        pass

    async def before():
        if event == "read":
            await carrier.track("A")
        elif event == "other read":
            await carrier.track("B")
        elif event == "action":
            await act()
        elif event == "invalidation":
            cache.invalidate("parcels")
        elif event == "bump":
            cache.bump()
        elif event == "wait":
            clock.advance(11)
        else:
            carrier.place[0] = "lost"
        carrier.place = ["door"]

    await carrier.move()
    carrier.before = before
    assert await carrier.ask() == "door"


@both
async def test_a_tool_with_tags_is_asked_again_since_another_process_may_invalidate_them(cache, way):
    carrier = Carrier(cache, way, reads="parcel:{parcel}")
    await carrier.move()
    assert (await carrier.ask(), carrier.asked) == ("van", 2)


@both
async def test_a_strict_read_asks_again(cache, way):
    carrier = Carrier(cache, way)

    async def read_strictly():
        carrier.place = ["door"]
        with cache.scope(freshness="strict"):
            assert await carrier.track("A") == ["door"]

    await carrier.move()
    carrier.before = read_strictly
    assert await carrier.ask() == "door"


@both
async def test_a_run_replays_the_value_that_was_handed_over(way, clock):
    with useby.Cache("memory://", ledger="memory://", clock=clock) as cache:
        carrier = Carrier(cache, way)
        await carrier.move()
        with cache.run("ticket"):
            recorded = await carrier.ask.result()
        carrier.place = ["door"]
        with cache.replay("ticket"):
            replayed = await carrier.ask.result()
        assert (replayed.for_model(), carrier.asked) == (recorded.for_model(), 1)
        assert replayed.data == "van"
