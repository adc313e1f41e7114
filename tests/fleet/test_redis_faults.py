"""Promises 3 and 10, on a Redis that really fails."""

import asyncio
import os
import random
import select
import signal
import socket
import threading
import time
from contextlib import ExitStack

import pytest
from faults import quick
from redis import ResponseError
from redis import TimeoutError as RedisTimeout
from servers import HOST, RedisServer, wait_until

import useby
from useby.stores import open_store
from useby.testing.store_contract import LONG, A, B, fill, put, servable, take

PATIENT = "?timeout=20"


def test_a_restart_from_an_old_snapshot_brings_nothing_back(own_redis, host):
    reader, writer = host(own_redis.url + PATIENT), host(own_redis.url + PATIENT)
    reader.warm()
    own_redis.client.save()
    writer.write("A", 1)
    writer.close()
    own_redis.kill()
    own_redis.start()
    assert own_redis.client.keys("useby:*:entry:*")
    assert reader.warm() == {1}


def test_a_new_process_too_distrusts_an_old_snapshot(own_redis):
    store = open_store(own_redis.url + PATIENT)
    fill(store, A, tags=["t"])
    in_flight = take(store, B)
    own_redis.client.save()
    store.invalidate(["t"])
    own_redis.kill()
    own_redis.start()
    newcomer = open_store(own_redis.url + PATIENT)
    assert newcomer.get(A) is None
    wait_until(lambda: newcomer.claim(B, (), 0, False, LONG).status == "granted")
    assert put(store, B, in_flight, tags=["t"]) == "superseded"


def test_a_snapshot_loaded_without_a_restart_is_noticed_by_whoever_saw_more(own_redis):
    writer, reader = open_store(own_redis.url + PATIENT), open_store(own_redis.url + PATIENT)
    fill(reader, A, tags=["t"])
    own_redis.client.save()
    writer.invalidate(["t"])
    own_redis.client.execute_command("DEBUG", "RELOAD", "NOSAVE")
    assert writer.get(A) is None
    writer.check()
    assert reader.get(A) is None


def test_a_replica_serves_nothing_and_once_promoted_nothing_old(own_redis, host):
    with RedisServer(f"replicaof {HOST} {own_redis.port}") as replica:
        writer, reader = host(own_redis.url + PATIENT), host(replica.url + PATIENT)
        writer.warm()
        wait_until(lambda: replica.is_in_step() and replica.client.keys("useby:*:entry:*"))
        assert reader.read().reason.startswith("store unavailable")
        replica.client.replicaof("NO", "ONE")
        writer.write("A", 1)
        assert reader.warm() == {1}


def test_a_flush_forgets_entries_and_fills_in_flight(redis):
    store = open_store(redis.url + PATIENT)
    ticket = take(store, A)
    store.invalidate(["t"])
    redis.client.flushall()
    redis.client.script_flush()
    take(store, A)
    assert put(store, A, ticket, tags=["t"]) == "superseded"


def test_after_a_flush_nothing_is_stored_until_running_actions_hold_their_tags_again(redis, host):
    reader, writer = host(redis.url + PATIENT), host(redis.url + PATIENT, timings=quick(lease=600))
    reader.warm()
    with writer.cache.transaction():
        writer.write("A", 1)
        redis.client.flushall()
        assert reader.store.claim(A, (), 0, False, LONG).status == "busy"
        assert put(reader.store, A, take(reader.store, A)) == "invalidated"
        wait_until(lambda: redis.client.hexists("useby:history", "p:stock:A"))
    assert reader.warm() == {1}


def test_a_hold_off_is_placed_again_after_a_flush(redis, host):
    writer = host(redis.url + PATIENT, timings=quick(hold_off=60))
    writer.write("A", 1)
    redis.client.flushall()
    wait_until(lambda: redis.client.hexists("useby:history", "t:stock:A"))
    assert host(redis.url + PATIENT).read().expires_at.timestamp() <= time.time() + 60


def test_losing_any_one_key_brings_nothing_back(redis, host):
    one = host(redis.url + PATIENT)
    one.warm()
    one.write("A", 1)
    one.close()
    dumps = {name: redis.client.dump(name) for name in redis.client.scan_iter()}
    for lost in dumps:
        redis.client.flushall()
        for name in dumps.keys() - {lost}:
            redis.client.restore(name, 60_000, dumps[name])
        newcomer = host(redis.url + PATIENT)
        assert newcomer.warm() == {1}, lost
        newcomer.close()


@pytest.mark.parametrize("policy", ["allkeys-lru", "allkeys-random", "volatile-ttl"])
def test_eviction_brings_nothing_back(own_redis, host, policy):
    one, chance = host(own_redis.url + PATIENT), random.Random(1)
    one.warm()
    own_redis.client.config_set(
        "maxmemory", own_redis.client.info()["used_memory"] + 400_000, "maxmemory-policy", policy
    )
    for count in range(400):
        sku = str(chance.randrange(40))
        if count % 3 == 0:
            one.write(sku, f"{count:30000}")
        assert one.read(sku).data == one.source.get(sku, 0)
    assert own_redis.client.info()["evicted_keys"]


def test_past_max_tags_the_history_shrinks_and_brings_nothing_back(redis):
    store = open_store(f"{redis.url}{PATIENT}&max_tags=1000")
    fill(store, A, tags=["first"])
    store.invalidate(["first"])
    for batch in range(100):
        store.invalidate([f"{batch}:{number}" for number in range(50)])
        assert redis.client.hlen("useby:history") < 1300
        assert servable(store, A) is None
        if batch == 97:
            fill(store, B, tags=["kept"])
    assert not redis.client.hexists("useby:history", "t:first")
    assert servable(store, B) == b"value"


@pytest.mark.parametrize("damage", [b"", b"\x80\x04}.", b"[]", b"7", b'{"epoch":"x"}'])
@pytest.mark.parametrize("field", ["check", "blob", None])
def test_a_damaged_entry_is_a_miss_and_is_replaced(redis, host, field, damage):
    one = host(redis.url + PATIENT)
    one.warm()
    (name,) = redis.client.keys("useby:*:entry:*")
    redis.client.hset(name, field, damage) if field else redis.client.set(name, damage)
    one = host(redis.url + PATIENT)
    assert [one.read().source for _ in range(2)] == ["live", "cached"]


@pytest.mark.parametrize("field", ["clock", "floor", None])
def test_a_damaged_history_is_started_again(redis, host, field):
    one = host(redis.url + PATIENT)
    one.warm()
    redis.client.hset("useby:history", field, "junk") if field else redis.client.set("useby:history", "junk")
    assert [one.read().source for _ in range(2)] == ["live", "cached"]


@pytest.mark.parametrize(("fail", "mend"), [("kill", "start"), ("freeze", "thaw")])
def test_an_outage_is_misses_one_log_line_and_a_redelivery(own_redis, host, caplog, fail, mend):
    writer, reader = host(own_redis.url), host(own_redis.url + PATIENT)
    writer.warm()
    own_redis.client.save()
    caplog.clear()
    getattr(own_redis, fail)()
    assert all(writer.read().reason.startswith("store unavailable") for _ in range(20))
    writer.write("A", 1)
    with pytest.raises(useby.StoreUnavailable):
        writer.cache.invalidate("other")
    assert len(wait_until(lambda: caplog.records)) == 1  # the worker may be the one to write it
    getattr(own_redis, mend)()
    wait_until(lambda: writer.cache.engine.client.is_up)
    assert reader.warm() == writer.warm() == {1}


async def test_a_command_that_was_given_little_time_does_not_undo_a_recovery(redis):
    store = open_store(f"{redis.url}?timeout=1")
    with pytest.raises(RedisTimeout):
        store.command("BLPOP", "nothing", 0)
    late = asyncio.create_task(store.perform(store.command, "BLPOP", "nothing", 0))
    await asyncio.sleep(0)
    store.check()
    with pytest.raises(RedisTimeout):
        await late
    assert store.command("BLPOP", "nothing", 0.13) is None  # slower than the eighth that a silent server is given


def test_a_name_server_that_says_nothing_is_a_miss_until_it_answers(redis, host, monkeypatch):
    answers, look_up = threading.Event(), socket.getaddrinfo
    name = f"{os.urandom(4).hex()}.test"
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda _, *args, **more: answers.wait(60) and look_up(HOST, *args, **more)
    )
    one = host(f"redis://{name}:{redis.port}")
    assert one.read().reason.startswith("store unavailable")
    answers.set()
    assert one.warm() == {0}


def test_a_caller_waits_for_only_two_silent_sentinels():
    with ExitStack() as stack:
        silent = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(5)]
        store = open_store(f"redis+sentinel://{','.join(f'{HOST}:{each.getsockname()[1]}' for each in silent)}/main")
        with pytest.raises(ConnectionError, match="no majority"):
            store.get(A)
        assert len(select.select(silent, [], [], 0)[0]) in (1, 2)


def test_a_primary_promoted_before_it_had_the_history_is_not_used_at_once(own_redis, redis):
    store = open_store(own_redis.url + PATIENT)
    store.client.topology.quarantine = 60
    own_redis.client.replicaof(HOST, redis.port)
    own_redis.client.replicaof("NO", "ONE")
    with pytest.raises(ResponseError, match="the primary is new"):
        store.invalidate(["t"])


def test_recovery_takes_few_round_trips_however_much_was_fetched_meanwhile(own_redis, host):
    one = host(own_redis.url + PATIENT)
    one.warm()
    own_redis.kill()
    for sku in range(500):
        one.read(str(sku))
    own_redis.start()
    wait_until(lambda: one.cache.engine.client.is_up)
    assert own_redis.client.info("commandstats")["cmdstat_evalsha"]["calls"] < 100


def test_a_full_server_still_takes_invalidations(own_redis, host):
    one = host(own_redis.url + PATIENT)
    one.warm()
    own_redis.client.config_set("maxmemory", 1)
    assert one.read("B").reason.startswith("store unavailable")
    one.source["A"] = 1
    one.cache.invalidate("stock:A")
    own_redis.client.config_set("maxmemory", 0)
    assert one.warm() == {1}


def test_a_connection_that_the_server_closed_costs_nothing(own_redis, host):
    one = host(own_redis.url + PATIENT)
    one.warm()
    own_redis.client.client_kill_filter(_type="normal")
    assert one.read().source == "cached"


async def test_a_claim_whose_answer_was_never_heard_is_given_back(redis):
    store = open_store(redis.url + PATIENT)
    await store.perform(store.claim, B, (), 0, False, LONG)
    claiming = asyncio.create_task(store.perform(store.claim, A, (), 0, False, LONG))
    await asyncio.sleep(0)
    claiming.cancel()
    assert await store.perform(store.command, "ECHO", "mine") == b"mine"
    assert store.claim(A, (), 0, False, LONG).status == "busy"
    store.check()
    assert store.claim(A, (), 0, False, LONG).status == "granted"


async def test_a_blocked_event_loop_is_not_taken_for_a_silent_server(redis):
    store = open_store(f"{redis.url}?timeout=0.5")
    await store.perform(store.command, "PING")
    asking = asyncio.gather(*(store.perform(store.command, "ECHO", number) for number in range(3)))
    asyncio.get_running_loop().call_soon(time.sleep, 0.6)
    assert await asking == [b"0", b"1", b"2"]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_leaves_its_parents_connection_alone(redis):
    store = open_store(redis.url + PATIENT)
    before = store.command("CLIENT", "ID")
    if not (child := os.fork()):
        try:
            store.command("SET", "child", store.command("CLIENT", "ID"))
            store.close()
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert store.command("CLIENT", "ID") == before != int(store.command("GET", "child"))


def test_an_alarm_that_comes_while_redis_is_silent_reaches_the_caller(own_redis):
    def give_up(*_):
        raise TimeoutError("the caller's own")

    with useby.Cache(own_redis.url + PATIENT) as cache:
        one = cache.tool(name="one", volatility="static")(lambda: 1)
        one()
        before = signal.signal(signal.SIGUSR1, give_up)
        own_redis.freeze()
        try:
            threading.Timer(0.2, signal.pthread_kill, (threading.get_ident(), signal.SIGUSR1)).start()
            with pytest.raises(TimeoutError, match="the caller's own"):
                one()
        finally:
            own_redis.thaw()
            signal.signal(signal.SIGUSR1, before)
