"""Queries whose results depend on more than they seem to, and statements that write without saying so."""

import sqlite3

import pytest
from random_sql import Shop

import useby
from useby.sources import Refused
from useby.sources.sql import sql_reader

COUNT = "LANGUAGE sql STABLE AS 'SELECT count(*) FROM stores'"
FEWER = "DELETE FROM stores WHERE id = 1"


@pytest.fixture
def cache(clock):
    with useby.Cache("memory://", clock=clock) as cache:
        yield cache


@pytest.fixture
def shop(request, tmp_path):
    url = str(tmp_path / "shop.db") if request.param == "sqlite" else request.getfixturevalue("postgres_url")
    with Shop(request.param, url) as shop:
        shop.run("INSERT INTO sales VALUES (1, '2024-07-05', 'north', 10, 1, 100), (2, '2024-08-05', NULL, 20, 2, 500)")
        yield shop


# Each is what to set up, a query, and a write that changes its result.
ON_SQLITE = {
    "collation": (
        "CREATE TABLE t (x TEXT COLLATE NOCASE)",
        "SELECT count(*) FROM t WHERE x = 'a'",
        "INSERT INTO t VALUES ('A')",
    ),
    "affinity": (
        "",
        "SELECT count(*) FROM sales WHERE amount = '10'",
        "UPDATE sales SET amount = 10.0, updated_at = 7",
    ),
    "generated": (
        "CREATE TABLE t (x, y AS (x * 2)); INSERT INTO t VALUES (1)",
        "SELECT count(*) FROM t WHERE y > 3",
        "UPDATE t SET x = 2",
    ),
    "null in NOT IN": (
        "",
        "SELECT id FROM sales WHERE region NOT IN (SELECT city FROM stores WHERE id > 1)",
        "UPDATE stores SET city = NULL",
    ),
    "table named by a string": ("", "SELECT count(*) FROM 'stores'", FEWER),
    "rowid": (
        "CREATE TABLE t (price_without_tax); INSERT INTO t VALUES (1)",
        "SELECT rowid FROM t",
        "UPDATE t SET rowid = 9",
    ),
    "stamp in another alphabet": (
        "CREATE TABLE t (x, Ändrad); INSERT INTO t VALUES (1, 1)",
        "SELECT x FROM t",
        "UPDATE t SET x = 2, Ändrad = 2",
    ),
    "rowid and stamp used again": (
        "",
        "SELECT sum(amount) FROM sales",
        "DELETE FROM sales WHERE id = 2; INSERT INTO sales VALUES (NULL, '2024-08-05', NULL, 21, 2, 500)",
    ),
    "trigger": (
        "CREATE TRIGGER closed AFTER DELETE ON stores BEGIN DELETE FROM sales WHERE store = old.id; END",
        "SELECT count(store) FROM sales",
        FEWER,
    ),
    "text after a NUL": (
        "UPDATE sales SET region = char(97, 0, 98)",
        "SELECT hex(region) FROM sales",
        "UPDATE sales SET region = char(97, 0, 99)",
    ),
    "subquery as an argument": (
        "",
        "SELECT strftime('%d', day, (SELECT count(*) FROM stores) || ' days') FROM sales",
        FEWER,
    ),
}
ON_POSTGRES = {
    "function as a column": (
        f"CREATE FUNCTION shops(sales) RETURNS bigint {COUNT}",
        "SELECT s.shops FROM sales s",
        FEWER,
    ),
    "operator": (
        f"CREATE FUNCTION f(text, int) RETURNS bigint {COUNT};"
        "CREATE OPERATOR + (FUNCTION = f, LEFTARG = text, RIGHTARG = int)",
        "SELECT region + id FROM sales",
        FEWER,
    ),
    "cast": (
        f"CREATE FUNCTION f(date) RETURNS bigint {COUNT}; CREATE CAST (date AS bigint) WITH FUNCTION f",
        "SELECT day::bigint FROM sales",
        FEWER,
    ),
    "replaced function": (
        "CREATE FUNCTION round(date) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT 1'",
        "SELECT round(day) FROM sales",
        "CREATE OR REPLACE FUNCTION round(date) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT 2'",
    ),
    "catalogue written in place": ("", "SELECT reltuples FROM pg_class WHERE relname = 'sales'", "ANALYZE sales"),
    "row lock": ("", "SELECT xmax::text FROM sales", "SELECT FROM sales FOR UPDATE"),
    "subquery as a unit": (
        "",
        "SELECT date_trunc((SELECT CASE count(*) WHEN 3 THEN 'year' ELSE 'day' END FROM stores), day)::text FROM sales",
        FEWER,
    ),
    "subquery as a format": ("", "SELECT to_char(day, (SELECT count(*)::text FROM stores)) FROM sales", FEWER),
    "child table": ("CREATE TABLE old () INHERITS (sales)", "SELECT count(*) FROM sales", "INSERT INTO old VALUES (9)"),
    "materialised view": (
        "CREATE MATERIALIZED VIEW m AS SELECT count(*) FROM stores",
        "SELECT * FROM m",
        f"{FEWER}; REFRESH MATERIALIZED VIEW m",
    ),
    "search path": (
        "CREATE SCHEMA AUTHORIZATION CURRENT_USER",
        "SELECT count(*) FROM stores",
        "CREATE TABLE stores (id int)",
    ),
    "row security": (
        "ALTER TABLE sales ENABLE ROW LEVEL SECURITY;"
        "CREATE POLICY p ON sales USING (store IN (SELECT id FROM stores));"
        "CREATE VIEW mine AS SELECT id FROM sales; ALTER VIEW mine OWNER TO pg_read_all_data",
        "SELECT * FROM mine",
        FEWER,
    ),
}
CASES = [
    pytest.param(dialect, *case, id=f"{dialect}: {name}")
    for dialect, cases in (("sqlite", ON_SQLITE), ("postgres", ON_POSTGRES))
    for name, case in cases.items()
]


@pytest.mark.parametrize(("shop", "setup", "sql", "write"), CASES, indirect=["shop"])
def test_the_result_follows_the_database(cache, shop, setup, sql, write):
    run = shop.own.executescript if shop.dialect == "sqlite" else shop.run
    run(setup)
    stamps = {"sales": "updated_at"} | ({"t": "Ändrad"} if "Ändrad" in setup else {})
    readers = [sql_reader(cache, shop.connect, probe="always", changed_at=each) for each in (stamps, None)]
    before = shop.run(sql)
    assert [query(sql) for query in readers] == [before] * 2
    run(write)
    assert shop.run(sql) != before
    assert [query(sql) for query in readers] == [shop.run(sql)] * 2


@pytest.mark.parametrize("shop", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    ("name", "arguments", "sql"),
    [("round", 1, "SELECT round(id) FROM sales"), ("like", 2, "SELECT region LIKE 'n' FROM sales")],
)
def test_a_function_that_takes_a_built_in_name_is_not_trusted(cache, shop, name, arguments, sql):
    def connect():
        connection = shop.connect()
        connection.create_function(name, arguments, lambda *_: rates[-1])
        return connection

    rates = [1]
    query = sql_reader(cache, connect, probe="always")
    assert query(sql) == [(1,), (1,)]
    rates.append(2)
    assert query(sql) == [(2,), (2,)]


def test_a_converter_hides_no_change(cache, tmp_path, monkeypatch):
    monkeypatch.setitem(sqlite3.converters, "DATE", lambda written: written[:4])
    with Shop("sqlite", str(tmp_path / "db")) as shop:
        shop.run("INSERT INTO sales (day) VALUES ('2024-07-05')")
        query = sql_reader(
            cache, lambda: sqlite3.connect(shop.url, detect_types=sqlite3.PARSE_DECLTYPES), probe="always"
        )
        query("SELECT substr(day, 6) FROM sales")
        shop.run("UPDATE sales SET day = '2024-08-06'")
        assert query("SELECT substr(day, 6) FROM sales") == [("08-06",)]


@pytest.mark.parametrize(
    ("shop", "value", "source"),
    [
        ("sqlite", 'date("now")', "live"),
        ("sqlite", "strftime('%Y' || '')", "live"),
        ("postgres", "$$today$$::date", "live"),
        ("postgres", "E'now'::date", "live"),
        ("postgres", "'10:00 today'::timestamp", "live"),
        ("sqlite", "amount AS current_price", "renewed"),
        ("sqlite", "strftime('%Y', day), 'pay now or later'", "renewed"),
    ],
    indirect=["shop"],
)
def test_the_present_is_known_however_it_is_spelled(cache, shop, value, source):
    query = sql_reader(cache, shop.connect, probe="always")
    assert [query.result(f"SELECT {value} FROM sales").source for _ in range(2)] == ["live", source]


@pytest.mark.parametrize("shop", ["postgres"], indirect=True)
def test_what_a_read_only_transaction_lets_through_is_refused(cache, shop):
    query = sql_reader(cache, shop.connect)
    for sql in [
        "EXPLAIN ANALYZE CREATE TABLE copy AS SELECT * FROM sales",
        "EXPLAIN (ANALYZE) SELECT * INTO copy FROM sales",
        "EXPLAIN /* only */ ANALYZE SELECT lo_create(0)",
        "SELECT lo_create(0)",
        "SELECT pg_advisory_lock(1)",
        'SELECT pg_catalog."pg_stat_reset"()',
        "SELECT pg_notify('orders', 'paid')",
        "SELECT set_config('app.tenant', 'other', false)",
    ]:
        with pytest.raises(Refused):
            query(sql)
    assert query("SELECT 'lo_create(0)' AS pg_notify") == [("lo_create(0)",)]
    for options in ("ANALYZE VERBOSE", "(ANALYZE, FORMAT text)"):
        assert "actual time" in query(f"EXPLAIN {options} SELECT * FROM sales WHERE id = %s", [1])[0][0]


@pytest.mark.parametrize("shop", ["postgres"], indirect=True)
def test_a_revoked_view_is_no_longer_served(cache, shop):
    def connect():
        connection = shop.connect()
        connection.execute("SET ROLE pg_monitor")
        connection.commit()
        return connection

    shop.run("GRANT SELECT ON sales, summer TO pg_monitor")
    query = sql_reader(cache, connect, probe="always")
    assert query("SELECT count(*) FROM summer") == [(2,)]
    shop.run("REVOKE SELECT ON summer FROM pg_monitor")
    with pytest.raises(Exception, match="permission denied"):
        query("SELECT count(*) FROM summer")
