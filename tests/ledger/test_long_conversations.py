"""Each message is kept once, and reading, retention, erasure and export stay exact."""

import os
import random
import shutil
import sqlite3
import subprocess
import sys
import tracemalloc
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import useby
from useby.core.ledger import Step
from useby.ledger import open_ledger
from useby.ledger.chain import fault_in
from useby.ledger.evidence import items_of_ledger

WORDS = ["".join(random.Random(number).choices("etaoinshrdlu", k=6)) for number in range(3000)]
RELEASED = Path(__file__).with_name("fixtures") / "ledger-1.db"


@dataclass
class Transcript:
    messages: list


def message(seed, words=570):
    return {"role": "user", "content": " ".join(random.Random(seed).choices(WORDS, k=words))}


def chat(cache):
    @cache.answer(volatility="hours-fresh", model="m", prompt="p")
    def reply(history):
        return "ok"

    return reply


@pytest.fixture(params=["sqlite", "postgres"])
def ledger_url(request):
    return "sqlite:///audit" if request.param == "sqlite" else request.getfixturevalue("postgres_url")


def rows_in(ledger, table):
    return ledger.connection.transact("read", lambda session: session.query(f"SELECT count(*) FROM {table}"))[0][0]


SHAPES = {
    "a list of messages": list,
    "inside an instance": lambda messages: Transcript(list(messages)),
    "one text": lambda messages: "\n".join(each["content"] for each in messages),
    "a sliding window": lambda messages: messages[-40:],
    "behind a clock": lambda messages: [{"role": "system", "content": f"Turn {len(messages)}"}, *messages],
}


@pytest.mark.parametrize(
    ("shape", "in_run", "key"),
    [
        *((shape, True, "") for shape in SHAPES),
        ("a list of messages", False, ""),
        ("a list of messages", True, "k" * 32),
    ],
)
def test_a_conversation_takes_at_most_three_times_its_size(shape, in_run, key, monkeypatch):
    monkeypatch.setenv("USEBY_ENCRYPTION_KEY", key)
    messages = [message(turn) for turn in range(100)]
    with useby.Cache("memory://", ledger="sqlite:///audit") as cache:
        reply = chat(cache)
        with cache.run("r") if in_run else cache.scope():
            for turn in range(100):
                reply(SHAPES[shape](messages[: turn + 1]))
        if in_run:
            with cache.replay("r"):
                assert reply(SHAPES[shape](messages[:77])) == "ok"
    assert os.path.getsize("audit/ledger.db") < 3 * len(msgspec.json.encode(messages))


def test_a_replay_holds_each_message_once_and_gives_its_steps_whole():
    messages = [message(turn) for turn in range(60)]
    with useby.Cache("memory://") as cache:
        reply = chat(cache)
        with cache.run("r"):
            for turn in range(60):
                reply(messages[: turn + 1])
        tracemalloc.start()
        with cache.replay("r") as replay:
            for turn in range(59):
                assert reply(messages[: turn + 1]) == "ok"
            held = tracemalloc.get_traced_memory()[0]
            tracemalloc.stop()
            with pytest.raises(useby.ReplayMiss, match="nearest recorded call"):
                reply([*messages[:58], message(99)])
            assert msgspec.msgpack.decode(replay.unused()[-1].arguments) == {"history": messages}
    assert held < 4 * len(msgspec.json.encode(messages))  # whole, the requests take 30 times that


def test_a_long_conversation_does_not_fill_the_size_cap_with_its_repeats():
    messages = [message(turn) for turn in range(60)]
    with useby.Cache("memory://", ledger="sqlite:///audit?max_bytes=1MB") as cache:
        reply = chat(cache)
        ids = [reply.result(messages[: turn + 1]).cache_id for turn in range(60)]
        cache.close()
        assert [cache.snapshot(each).data for each in ids] == ["ok"] * 60


TEXTS = st.builds(
    lambda seed, words, gap: gap.join(random.Random(seed).choices(WORDS, k=words)),
    st.integers(0, 5),
    st.sampled_from([1, 40, 200, 1500, 5000]),
    st.sampled_from([" ", "\n", "\r\n"]),
)
VALUES = st.recursive(
    TEXTS | TEXTS.map(lambda text: [text] * 20) | st.integers(0, 9) | TEXTS.map(str.encode),
    lambda inner: (
        st.lists(inner, max_size=9)
        | st.dictionaries(st.sampled_from("abcde"), inner)
        | inner.map(lambda each: msgspec.msgpack.Ext(3, msgspec.msgpack.encode(each)))
    ),
    max_leaves=8,
)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.lists(VALUES.map(msgspec.msgpack.encode) | st.binary(min_size=1, max_size=4).map(lambda b: b * 3000), max_size=4)
)
def test_any_bytes_come_back_exactly_and_leave_nothing_behind(values):
    ledger = open_ledger("memory://?retention=1s")
    ledger.open_run(("", "r"), 0.0)
    ledger.append([(("", "r"), Step(kind="answer", at=0.0, arguments=each, value=each[::-1])) for each in values])
    assert [(each.step.arguments, each.step.value[::-1]) for each in ledger.steps(("", "r"))] == [
        (v, v) for v in values
    ]
    ledger.collect_all(10.0)
    assert (rows_in(ledger, "blobs"), rows_in(ledger, "pieces")) == (0, 0)


def test_erasure_and_retention_remove_only_what_nobody_else_holds(ledger_url, clock):
    shared = [message(turn) for turn in range(12)]
    with useby.Cache("memory://", ledger=ledger_url, clock=clock) as cache:
        reply = chat(cache)
        ledger = cache.archive.ledger

        def converse(tenant):
            with cache.scope(tenant=tenant), cache.run("r"):
                for turn in range(1, 13):
                    reply([*shared[:turn], message(tenant)])

        converse("acme")
        alone = rows_in(ledger, "blobs"), rows_in(ledger, "pieces")
        converse("zenith")
        assert rows_in(ledger, "blobs") < 2 * alone[0]
        ledger.erase("zenith", clock())
        assert (rows_in(ledger, "blobs"), rows_in(ledger, "pieces")) == alone
        assert fault_in(ledger, ledger.run(("acme", "r"))) is None
        assert [bool(each.step.arguments) for each in ledger.steps(("acme", "r"), longest=10_000)] == [True] + [
            False
        ] * 11
        ledger.collect_all(clock() + 100 * 86_400)
        assert (rows_in(ledger, "blobs"), rows_in(ledger, "pieces")) == (0, 0)


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM blobs",
        "UPDATE blobs SET data = x'0001'",
        "UPDATE blobs SET data = CAST(x'020000000000000000' || digest AS BLOB)",
    ],
)
def test_a_damaged_piece_is_found(damage):
    with useby.Cache("memory://", ledger="sqlite:///audit") as cache:
        with cache.run("r"):
            chat(cache)([message(turn) for turn in range(3)])
        cache.close()
        with closing(sqlite3.connect("audit/ledger.db")) as db, db:
            db.execute(f"{damage} WHERE digest = (SELECT max(child) FROM pieces)")
        with pytest.raises(useby.StoreUnavailable, match="damaged"), cache.replay("r"):
            pass


def test_an_upgrade_that_is_killed_leaves_version_1_whole():
    shutil.copy(RELEASED, "ledger.db")
    script = """
import os, apsw
from useby.ledger import open_ledger
def die_at_commit(db):
    db.exec_trace = lambda cursor, sql, bindings: sql != "COMMIT" or os.kill(os.getpid(), 9)
apsw.connection_hooks.append(die_at_commit)
open_ledger("sqlite:///ledger.db").runs()
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    with closing(sqlite3.connect("ledger.db")) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (1,)
    with closing(open_ledger("sqlite:///ledger.db")) as ledger:
        assert ledger.runs()
        assert [fault_in(ledger, run) for run in ledger.runs()] == [None] * len(ledger.runs())
    with closing(sqlite3.connect("ledger.db")) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (2,)


def test_version_1_is_upgraded_in_place_on_postgresql(postgres_url):
    with useby.Cache("memory://", ledger=postgres_url) as cache, cache.run("old"):
        chat(cache)(["short"])
    as_version_1 = ["DROP TABLE pieces", "UPDATE useby_format SET version = 1"]
    with closing(open_ledger(postgres_url)) as ledger:
        ledger.connection.transact("exclusive", lambda session: [session.query(each) for each in as_version_1])
    with useby.Cache("memory://", ledger=postgres_url) as cache:
        with cache.run("new"):
            chat(cache)([message(1), message(2)])
        for run, history in (("old", ["short"]), ("new", [message(1), message(2)])):
            with cache.replay(run):
                assert chat(cache)(history) == "ok"


@pytest.mark.parametrize("task", ["verify", "export", "retry"])
def test_a_long_run_is_read_without_holding_all_its_requests(task):
    messages = [{"role": "user", "content": f"{turn} " * 3000} for turn in range(120)]
    all_requests = sum(len(msgspec.msgpack.encode(messages[: turn + 1])) for turn in range(120))
    with useby.Cache("memory://", ledger="sqlite:///audit") as cache, closing(open_ledger("sqlite:///audit")) as ledger:
        with cache.run("r"):
            pass
        steps = [
            Step(
                kind="model", name="m", at=1.0, number=turn + 1, arguments=msgspec.msgpack.encode(messages[: turn + 1])
            )
            for turn in range(120)
        ]
        ledger.append([(("", "r"), step) for step in steps])
        tracemalloc.start()
        try:
            if task == "verify":
                assert fault_in(ledger, ledger.run(("", "r"))) is None
            elif task == "export":
                assert sum(1 for _ in items_of_ledger(ledger)) == 121
            else:
                with cache.run("r", retry="reuse") as run:
                    assert run.attempt == 2
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < all_requests / 2
