"""The values that agents really return: arrays, frames, rows, zoned times, messages, and registered types."""

import functools
import ipaddress
import json
import os
import sqlite3
import subprocess
import sys
from collections import OrderedDict, namedtuple
from contextlib import closing
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import msgspec
import numpy as np
import pandas as pd
import polars as pl
import psycopg.rows
import psycopg2.extras
import pydantic
import pytest
import pytz
import sqlalchemy as sa
from dateutil import tz
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from openai.lib._parsing import parse_chat_completion
from openai.types.chat import ChatCompletion, ParsedChatCompletion
from polars.testing import assert_frame_equal, assert_series_equal

import useby
from useby.core.ext import codec


def sqlite_rows():
    with closing(sqlite3.connect(":memory:")) as db:
        db.row_factory = sqlite3.Row
        return db.execute("""select 1 as id, 'x' as "a "" b", 2 as id""").fetchall()


def alchemy_result():
    with sa.create_engine("sqlite://").connect() as db:
        return db.execute(sa.text("select 1 as id, 'x' as name")).freeze()()


def mixed_frame():
    moments = pd.date_range("2027-03-27", periods=3, tz="Europe/Lisbon")
    frame = pd.DataFrame(
        {
            "float": np.array([0.1, np.nan, 2], "float32"),
            "text": ["a", None, "é"],
            "python text": pd.array(["a", None, "c"], "string[python]"),
            "objects": pd.Series(["a", "b", "c"], moments, object),
            "mixed": [Decimal(1), None, [date(2027, 1, 1)]],
            "category": pd.Categorical(["x", None, "y"], ["y", "x"], ordered=True),
            "nullable": pd.array([1, None, 3], "Int32"),
            "flag": pd.array([True, None, False]),
            "zoned": moments,
            "naive": pd.to_datetime(["2027-01-01", None, "2027-01-02"]),
            "span": pd.to_timedelta([1, 2, 3], "s"),
            "month": pd.period_range("2027-01", periods=3, freq="M"),
            "bin": pd.cut([1, 5, 9], 2),
            "arrow": pd.array([1, None, 2], "int64[pyarrow]"),
        },
        moments,
    )
    frame.attrs["unit"] = "kg"
    return frame


def sales():
    return pd.DataFrame({"shop": ["n", "n", "s"], "sku": [1, 2, 1], "sold": [1.5, np.nan, 3]})


def completion():
    message = {"role": "assistant", "content": '{"city": "Oslo"}'}
    choices = [{"index": 0, "finish_reason": "stop", "message": message}]
    return ChatCompletion(id="1", created=1, model="m", object="chat.completion", choices=choices)


SUMMER = datetime(2027, 7, 1, 9)
VALUES = {
    "vector": lambda: np.array([0.1, 2], "float32"),
    "strided": lambda: np.arange(24).reshape(2, 3, 4).T[::2],
    "odd arrays": lambda: [np.zeros((0, 3)), np.array(5), np.array(["a", "bc"]), np.array([1], ">i2")],
    "records": lambda: np.array([(1, "a")], [("id", "i4"), ("name", "U3")]),
    "objects": lambda: [np.array([[1], None, "a"], object), np.array(["a", "b"] * 600, object), np.array(["a"], "T")],
    "scalars": lambda: [np.float64(1.5), np.int8(3), np.True_, np.str_(""), np.datetime64("2027-01-01")],
    "mixed frame": mixed_frame,
    "matrix": lambda: pd.DataFrame(np.arange(6.0).reshape(3, 2), columns=["a", "a"]),
    "frame of objects": lambda: pd.DataFrame({"a": ["x"], "b": ["y"]}, dtype=object),
    "empty": lambda: [pd.DataFrame(), sales()[:0], sales()[[]]],
    "repeated labels": lambda: pd.concat([mixed_frame()] * 2),
    "grouped": lambda: sales().groupby(["shop", "sku"]).agg(["sum", "max"]),
    "series": lambda: [sales().shop.value_counts(), mixed_frame().objects, sales().columns],
    "to_dict": lambda: mixed_frame().to_dict("records"),
    "pandas scalars": lambda: [pd.NA, pd.NaT, pd.Timestamp("2027-01-01 00:00:00.000000001+02:00")],
    "polars": lambda: pl.DataFrame(
        {"a": [1, None], "b": ["x", "y"], "c": [[1.5], []], "d": pl.Series(["u", "v"], dtype=pl.Categorical)}
    ).with_columns(e=pl.col("b").cast(pl.Enum(["y", "x"])), f=pl.lit(SUMMER).dt.replace_time_zone("Asia/Tokyo")),
    "polars series": lambda: pl.Series("a", [date(2027, 1, 1)]),
    "sqlite3": sqlite_rows,
    "sqlalchemy": lambda: [*alchemy_result().all(), *alchemy_result().mappings()],
    "inet": lambda: ipaddress.ip_network("10.0.0.0/8"),
    "pytz": lambda: pytz.timezone("Europe/Lisbon").localize(SUMMER) + timedelta(180),
    "dateutil": lambda: datetime(2027, 10, 31, 1, 30, fold=1, tzinfo=tz.gettz("Europe/Lisbon")),
    "messages": lambda: {
        "messages": [
            HumanMessage("q", id="1"),
            AIMessage("", id="2", tool_calls=[{"name": "f", "args": {"a": 1}, "id": "c"}]),
            ToolMessage("r", id="3", tool_call_id="c", artifact=[Document("d", metadata={"score": np.float32(0.5)})]),
        ]
    },
    "text": lambda: AIMessage("hello").text,
    "completion": completion,
}


def assert_same(one, other):
    assert type(one) is type(other)
    if isinstance(one, pd.DataFrame):
        pd.testing.assert_frame_equal(one, other, check_exact=True, check_index_type=True, check_column_type=True)
        assert one.attrs == other.attrs
    elif isinstance(one, pd.Series):
        pd.testing.assert_series_equal(one, other, check_exact=True)
    elif isinstance(one, pd.Index):
        pd.testing.assert_index_equal(one, other, exact=True)
    elif isinstance(one, pl.DataFrame | pl.Series):
        (assert_frame_equal if isinstance(one, pl.DataFrame) else assert_series_equal)(one, other)
    elif isinstance(one, np.ndarray):
        assert (one.dtype, one.shape, one.tolist()) == (other.dtype, other.shape, other.tolist())
    elif type(one) is list:
        for pair in zip(one, other, strict=True):
            assert_same(*pair)
    elif isinstance(one, sqlite3.Row):
        assert (one, one.keys()) == (other, other.keys())
    else:
        assert repr(one) == repr(other)


@pytest.fixture
def cache(tmp_path):
    with useby.Cache("memory://", ledger=f"sqlite:///{tmp_path}/ledger") as cache:
        yield cache


def returning(cache, value, annotation=None):
    def body():
        return value

    body.__annotations__ = {"return": annotation}
    return cache.tool(volatility="hours-fresh", versions={"case": 1})(body)


@pytest.mark.parametrize("name", VALUES)
def test_a_hit_a_snapshot_and_a_replay_give_the_same_value(cache, name):
    tool = returning(cache, VALUES[name]())
    with cache.run("r"):
        miss = tool.result()
    hit = tool.result()
    assert hit.source == "cached", hit.reason
    with cache.replay("r"):
        replayed = tool()
    for again in (hit.data, tool(), replayed, cache.snapshot(miss.cache_id).data):
        assert_same(again, VALUES[name]())
    assert hit.text() == miss.text()
    assert "cannot be shown" not in hit.text()
    json.dumps(hit.envelope(), allow_nan=False)


def test_each_is_an_argument_that_equals_only_itself_and_is_asked_again(cache):
    given = {}

    @cache.tool(volatility="hours-fresh", reads="all")
    def look(value) -> int:
        given["last"] = value
        return 1

    @cache.answer(volatility="hours-fresh", model="m", prompt="p")
    def ask(name: str) -> int:
        return look(VALUES[name]())

    for name, make in VALUES.items():
        assert [look.result(make()).source for _ in range(2)] == ["live", "cached"], name
    for name, make in VALUES.items():
        ask(name)
        cache.invalidate("all")
        assert ask.result(name).source == "renewed", name
        assert_same(given["last"], make())


def test_arrays_with_the_same_bytes_are_other_arguments(cache):
    look = cache.tool(volatility="static")(lambda value: 1)
    zeros = np.zeros(4)
    for value in (zeros, zeros.reshape(2, 2), zeros.view("int64"), zeros.tobytes(), zeros.tolist(), pd.Series(zeros)):
        assert [look.result(value).source for _ in range(3)] == ["live", "cached", "cached"]


def test_each_caller_may_change_its_copy(cache):
    def make():
        return [np.zeros(2), sales(), pd.DataFrame({"a": [1.0]}), mixed_frame()]

    tool = returning(cache, make())
    for _ in range(4):
        assert_same(mine := tool(), make())
        mine[0][0] = 1
        mine[1].iloc[0] = ["z", 9, 9.0]
        mine[2].iloc[0, 0] = 9.0
        mine[3].iloc[0] = mine[3].iloc[2]


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ({"mean": np.float32(0.1), "all": np.arange(2)}, {"mean": 0.1, "all": [0, 1]}),
        (sales()[1:], [{"shop": "n", "sku": 2, "sold": None}, {"shop": "s", "sku": 1, "sold": 3.0}]),
        (sales().groupby("shop").sum()[["sku"]], [{"shop": "n", "sku": 3}, {"shop": "s", "sku": 1}]),
        (sales().shop.value_counts(), {"n": 2, "s": 1}),
        (pd.DataFrame({"at": pd.to_datetime(["2027-01-01"])}), [{"at": "2027-01-01T00:00:00"}]),
        (pl.DataFrame({"day": [date(2027, 1, 1)]}), [{"day": "2027-01-01"}]),
        (sqlite_rows(), [{"id": 1, 'a " b': "x", "id_2": 2}]),
        (alchemy_result().all(), [{"id": 1, "name": "x"}]),
        ([pytz.timezone("Europe/Lisbon").localize(SUMMER)], ["2027-07-01T09:00:00+01:00"]),
    ],
)
def test_what_a_model_sees(cache, value, shown):
    assert json.loads(returning(cache, value).result().text()) == shown


def test_the_rows_of_postgresqls_drivers(cache, postgres_url):
    query = "select 1 as z, 'x' as a, '10.0.0.1'::inet as ip, now() as at"
    with psycopg.connect(postgres_url, row_factory=psycopg.rows.namedtuple_row) as db:
        rows = db.execute(query).fetchall()
    with closing(psycopg2.connect(postgres_url)) as db:
        for kind in (psycopg2.extras.DictCursor, psycopg2.extras.RealDictCursor, psycopg2.extras.NamedTupleCursor):
            cursor = db.cursor(cursor_factory=kind)
            cursor.execute(query)
            rows += cursor.fetchall()
    tool = returning(cache, rows)
    tool()
    hit = tool.result()
    assert (hit.source, hit.data) == ("cached", rows)
    assert [hit.data[0].a, hit.data[1]["a"], hit.data[2]["a"], hit.data[3].a] == ["x"] * 4


def test_a_row_that_is_a_list_shows_a_model_its_columns(cache):
    row = psycopg2.extras.DictRow(SimpleNamespace(index=OrderedDict(z=0, a=1), description="za"))
    row[:] = [1, "x"]
    assert json.loads(returning(cache, [row]).result().text()) == [{"z": 1, "a": "x"}]


class Weather(pydantic.BaseModel):
    city: str


def test_an_sdks_parsed_reply(cache):
    parsed = parse_chat_completion(response_format=Weather, input_tools=[], chat_completion=completion())
    tool = returning(cache, parsed, ParsedChatCompletion[Weather])
    tool()
    hit = tool.result()
    assert (hit.source, hit.data, type(hit.data)) == ("cached", parsed, type(parsed))
    assert hit.data.choices[0].message.parsed == Weather(city="Oslo")


@pytest.mark.parametrize("is_disguised", [True, False])
def test_a_subclass_that_a_library_makes_of_the_annotation(cache, is_disguised):
    made = pydantic.create_model("Weather" if is_disguised else "PartialWeather", __base__=Weather)
    if is_disguised:
        functools.wraps(Weather, updated=())(made)  # as instructor does
    value = made(city="Oslo")
    value._raw_response = completion()
    tool = returning(cache, value, Weather)
    tool()
    hit = tool.result()
    assert (hit.source, hit.data, type(hit.data)) == ("cached", value, made)
    assert hit.data._raw_response == completion()


@pytest.mark.parametrize(
    "value",
    [
        np.ma.masked_array([1], [True]),
        np.array([object()]),
        pd.Series(pd.arrays.SparseArray([1])),
        pl.Series([object()]).to_frame(),
        pl.LazyFrame({"a": [1]}),
        namedtuple("Row", "a")(1),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_would_not_come_back_the_same_is_not_stored(cache, value):
    tool = returning(cache, value)
    tool()
    assert "not stored" in tool.result().reason


class Money:
    def __init__(self, text):
        self.currency, amount = text.split()
        self.amount = Decimal(amount)

    def __str__(self):
        return f"{self.currency} {self.amount}"


def test_a_registered_type_is_a_value_and_an_argument(cache):
    useby.register_type(Money, encode=str, decode=Money)

    @cache.tool(volatility="static")
    def doubled(price):
        return [Money(f"{price.currency} {2 * price.amount}")]

    results = [doubled.result(Money(text)) for text in ("EUR 1.5", "EUR 1.5", "USD 1.5")]
    assert [result.source for result in results] == ["live", "cached", "live"]
    assert (results[1].data[0].amount, results[1].text()) == (3, '["EUR 3.0"]')


@pytest.mark.parametrize(
    ("encode", "decode", "why"),
    [(str, str, "decode gave a str"), (lambda _: 1 / 0, str, "division by zero"), (lambda same: same, str, "nested")],
)
def test_a_registration_that_does_not_work_is_a_miss_with_a_reason(cache, encode, decode, why):
    @dataclass
    class Odd:
        pass

    useby.register_type(Odd, encode=encode, decode=decode)
    assert why in returning(cache, Odd()).result().reason


def test_a_builtin_cannot_be_registered():
    with pytest.raises(useby.ContractError, match="has an encoding"):
        useby.register_type(Decimal, encode=float, decode=Decimal)


def test_stored_bytes_cannot_ask_for_an_import_or_for_pointers():
    def extension(code, *parts):
        return msgspec.msgpack.Ext(code, msgspec.msgpack.encode(parts))

    pointers = extension(7, "numpy.ndarray", ["|O", [1], msgspec.msgpack.Ext(9, b"\1" * 8)])
    for value in (
        extension(7, "this.s", None),
        extension(8, "this:s", None),
        extension(4, "this:s", {}, None),
        pointers,
    ):
        with pytest.raises(codec.Undecodable):
            codec.Codec().decode(msgspec.msgpack.encode(value))
    assert "this" not in sys.modules


def test_a_new_process_hits_and_imports_only_the_library_of_its_value():
    Path("app.py").write_text("""
import sys, useby
cache = useby.Cache("sqlite:///store")

@cache.tool(volatility="static")
def ask():
    from langchain_core.messages import AIMessage
    return [AIMessage("hello")]

result = ask.result()
print(result.source, type(result.data[0]).__name__, *sys.modules.keys() & {"pandas", "polars", "sqlalchemy"})
""")
    environment = os.environ | {"PYTHONPATH": str(Path(useby.__file__).parent.parent)}
    printed = [subprocess.check_output([sys.executable, "app.py"], text=True, env=environment) for _ in range(2)]
    assert printed == ["live AIMessage\n", "cached AIMessage\n"]


class Handle:
    def __init__(self, level):
        self.level = level


def test_a_tool_that_cannot_be_stored_gives_an_answer_its_deadline_and_tags(store_url, clock, caplog):
    with useby.Cache(store_url, clock=clock) as cache:
        stock = {"level": 1}

        @cache.tool(volatility="hours-fresh", ttl="1h", reads="stock")
        def handle():
            return Handle(stock["level"])

        @cache.answer(volatility="days-fresh", model="m", prompt="p")
        def ask() -> int:
            return max(handle().level, handle().level)

        def twice():
            return [(result.data, result.source) for result in (ask.result(), ask.result())]

        assert twice() == [(1, "live"), (1, "cached")]
        stock["level"] = 2
        clock.advance("61m")
        assert twice() == [(2, "live"), (2, "cached")]
        stock["level"] = 3
        cache.invalidate("stock")
        assert twice() == [(3, "live"), (3, "cached")]
        stock["level"] = 4  # the write is committed within its hold-off
        clock.advance(6)
        assert twice() == [(4, "live"), (4, "cached")]
    assert caplog.text.count("Handle has no stable encoding") == 1


def test_an_answer_is_not_stored_on_an_error_that_a_tool_returned(cache):
    tool = returning(cache, TimeoutError())
    ask = cache.answer(volatility="days-fresh", model="m", prompt="p")(lambda: f"Sorry: {tool()!r}")
    assert [ask.result().source for _ in range(2)] == ["live", "live"]


def test_a_value_far_over_the_limit_is_refused_without_being_read(cache):
    class Row:
        encoded = 0

    def encode(row):
        Row.encoded += 1
        return "x" * 100

    useby.register_type(Row, encode=encode, decode=lambda text: Row())
    assert "larger than 16 MiB" in returning(cache, {"rows": [Row()] * 500_000}).result().reason
    assert Row.encoded < 1_000
    assert "larger than 16 MiB" in returning(cache, np.broadcast_to(0.0, 10**11)).result().reason


def test_a_few_long_items_do_not_make_a_list_too_large(cache):
    tool = returning(cache, [("x" * 2**20,)] * 10 + [(1,)] * 20_000)
    tool()
    assert tool.result().source == "cached"
