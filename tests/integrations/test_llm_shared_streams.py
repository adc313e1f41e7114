"""Equal streamed requests through a wrapped client share one reply as it arrives."""

import asyncio
import gc
import threading

import httpx2
import openai
import pytest
from sdk_clients import APIS, as_first_given, cached, chunk, create, dump

import useby
from useby.testing.model_server import ModelServer, Raw, sse


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


@pytest.fixture
def cache():
    with useby.Cache("memory://") as cache:
        yield cache


@pytest.fixture
def gate(server):
    """The server sends "Boil", and the rest once this is set."""
    gate = threading.Event()

    def chunks():
        yield from sse(chunk({"role": "assistant", "content": "Boil"}))
        assert gate.wait(30)
        if server.model == "breaks":
            raise ConnectionError
        yield from sse(chunk({"content": "ing."}), chunk({}, "stop"), "[DONE]")

    server.say(Raw(chunks()))
    yield gate
    gate.set()


def text_of(*events):
    return "".join(event.choices[0].delta.content or "" for event in events)


@pytest.mark.parametrize("leaving", ["stays", "closes", "is collected"])
def test_a_second_reader_has_the_first_token_at_once_and_then_the_rest(server, cache, gate, leaving):
    client = cached(server, cache)
    first = create(client, stream=True)
    first_id = next(first).id
    second = create(client, stream=True)
    begun = next(second)
    assert (text_of(begun), second.response.headers["x-useby-source"]) == ("Boil", "cached")
    assert begun.id != first_id == as_first_given(begun.id.encode()).decode()
    if leaving == "closes":
        first.close()
    if leaving == "is collected":
        del first
        gc.collect()
    gate.set()
    assert text_of(*second) == "ing."
    if leaving == "stays":
        assert text_of(*first) == "ing."
    assert (text_of(*create(client, stream=True)), len(server.requests)) == ("Boiling.", 1)


async def test_it_survives_the_cancelling_of_the_first_reader(server, cache, gate):
    client = cached(server, cache, is_async=True)
    has_begun = asyncio.Event()

    async def read():
        async with await create(client, stream=True) as stream:
            async for _ in stream:
                has_begun.set()

    first = asyncio.create_task(read())
    await has_begun.wait()
    second = await create(client, stream=True)
    assert text_of(await anext(second)) == "Boil"
    first.cancel()
    await asyncio.wait([first])
    gate.set()
    assert (text_of(*[event async for event in second]), len(server.requests)) == ("ing.", 1)


@pytest.mark.parametrize(("readers", "max_wait"), [(1, 0), (1, 30), (2, 30)], ids=["unshared", "shared", "followed"])
async def test_a_reply_is_whole_at_done_though_the_provider_is_slow_to_close(server, cache, readers, max_wait):
    """The async client stops waiting for the body's end, by a cancellation."""
    may_close = threading.Event()

    def chunks():
        events = b"".join(sse(chunk({"role": "assistant", "content": "Boiling."}), chunk({}, "stop"), "[DONE]"))
        yield from (events[:-5], events[-5:])
        assert may_close.wait(30)

    server.say(Raw(chunks()))
    client = cached(server, cache, is_async=True, max_wait=max_wait)

    @cache.answer(volatility="hours-fresh", model="m", prompt="p", versions={"client": 1})
    async def ask() -> list:
        streams = [await create(client, stream=True) for _ in range(readers)]
        return [text_of(*[event async for event in stream]) for stream in reversed(streams)]

    assert await ask() == ["Boiling."] * readers
    may_close.set()
    assert (await ask.result()).source == "cached"
    assert text_of(*[event async for event in await create(client, stream=True)]) == "Boiling."
    assert (len(server.requests), cache.stats()["total"]["errors"]) == (1, 0)


def test_a_shared_answer_over_a_private_client_logs_the_remedy(server, cache, caplog):
    def asked_twice(client):
        @cache.answer(volatility="hours-fresh", model="m", prompt="p", versions={"client": 1}, shared="tenant")
        def ask() -> str:
            return text_of(*create(client, stream=True))

        with cache.scope(tenant="acme", principal="ada"):
            return [ask.result().source for _ in range(2)]

    assert asked_twice(cached(server, cache)) == ["live", "live"]
    assert cache.stats()["total"]["not_stored_by_reason"] == {"private read": 2}
    assert caplog.text.count("give both the same `shared`, which `wrap` takes too") == 1
    assert asked_twice(cached(server, cache, shared="tenant")) == ["live", "cached"]


def test_a_break_reaches_every_reader(server, cache, gate):
    client = cached(server, cache)
    streams = [create(client, stream=True) for _ in range(2)]
    server.model = "breaks"
    gate.set()
    for stream in streams:
        with pytest.raises((httpx2.TransportError, openai.APIConnectionError)):
            list(stream)


def test_other_tenants_and_other_requests_have_their_own(server, cache, gate):
    client = cached(server, cache)
    with cache.scope(tenant="acme"), create(client, stream=True):
        assert text_of(*create(client, stream=True, temperature=0)) == "Reply 2"
        with cache.scope(tenant="zenith"):
            assert text_of(*create(client, stream=True)) == "Reply 3"


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("who", ["first", "second"])
def test_an_answer_is_stored_while_the_other_reader_is_still_open(server, cache, api, who):
    client = cached(server, cache, api)
    others = []

    @cache.answer(volatility="hours-fresh", model="m", prompt="p", versions={"client": 1})
    def ask() -> list:
        stream = create(client, api, stream=True)
        if who == "first":
            others.append(outside())
        return dump(stream)

    outside = useby.bind(lambda: create(client, api, stream=True))
    if who == "second":
        others.append(outside())
    events = ask()
    assert (ask.result().source, dump(others[0]), len(server.requests)) == ("cached", events, 1)


def test_a_follower_is_replayed_with_the_id_that_it_had(server, tmp_path):
    with useby.Cache("memory://", ledger=f"sqlite:///{tmp_path}/ledger") as cache:
        client = cached(server, cache)
        seen = []
        with create(client, stream=True):
            for block in (cache.run, cache.replay):
                with block("r"):
                    seen.append([event.to_dict() for event in create(client, stream=True)])
    assert (seen[0], len(server.requests)) == (seen[1], 1)
