"""A small shop on SQLite or PostgreSQL, and seeded random queries and writes to check a reader against it."""

import random
import sqlite3
from contextlib import suppress

import psycopg

REGIONS = ["north", "south", "west"]
SHAPES = [
    "SELECT count(*), sum(s.amount) FROM sales s WHERE {0}",
    "SELECT s.id, s.amount FROM sales s WHERE {0} AND {1} ORDER BY s.amount, s.id LIMIT 5",
    "SELECT s.region, max(s.amount) FROM sales s WHERE {0} OR {1} AND {2} GROUP BY s.region HAVING count(*) > 1",
    "SELECT t.city, sum(s.amount) FROM sales s JOIN stores t ON t.id = s.store WHERE {0} AND t.id < 3 GROUP BY t.city",
    "SELECT t.id FROM stores t LEFT JOIN sales s ON s.store = t.id AND {0} WHERE s.id IS NULL",
    "SELECT t.id, s.id FROM sales s RIGHT JOIN stores t ON s.store = t.id AND {0} WHERE coalesce(s.amount, 0) < 30",
    "SELECT s.id, t.city FROM sales s LEFT JOIN stores t ON s.store = t.id WHERE {0} AND t.city IS NULL",
    "SELECT s.id FROM sales s WHERE {0} AND s.amount > (SELECT avg(amount) FROM sales)",
    "SELECT id FROM stores WHERE NOT EXISTS (SELECT 1 FROM sales s WHERE s.store = stores.id AND {0} AND {1})",
    "SELECT s.id, b.id FROM sales s, sales b WHERE {0} AND b.amount = s.amount + 1 AND b.region = 'west'",
    "SELECT s.id, s.amount FROM summer s WHERE {0}",
    "SELECT s.id FROM (SELECT *, rank() OVER (ORDER BY amount) AS place FROM sales) s WHERE {0} AND place < 9",
    "WITH stores AS (SELECT * FROM sales s WHERE {0}) SELECT count(*), sum(amount) FROM stores WHERE id > 2",
    "SELECT s.amount FROM sales s WHERE {0} EXCEPT SELECT s.amount FROM sales s WHERE {1}",
    "SELECT count(*) FILTER (WHERE {0}), sum(s.amount) FROM sales s WHERE NOT ({1}) AND {2}",
    "SELECT id, city, amount FROM sales s JOIN stores USING (id) WHERE id < 3 AND {0}",
]


class Shop:
    def __init__(self, dialect, url):
        self.dialect, self.url = dialect, url

    def connect(self):
        return sqlite3.connect(self.url) if self.dialect == "sqlite" else psycopg.connect(self.url)

    def __enter__(self):
        self.own = self.connect()
        if self.dialect == "sqlite":
            self.own.isolation_level = None
            self.run("PRAGMA journal_mode = WAL")
            self.run("PRAGMA synchronous = OFF")
        else:
            self.own.autocommit = True
        self.run(
            "CREATE TABLE sales (id INTEGER PRIMARY KEY, day DATE, region TEXT, amount INTEGER, store INTEGER,"
            " updated_at INTEGER)"
        )
        self.run("CREATE TABLE stores (id INTEGER PRIMARY KEY, city TEXT)")
        self.run("INSERT INTO stores VALUES (1, 'Oslo'), (2, 'Lima'), (3, 'Rome')")
        self.run("CREATE VIEW summer AS SELECT * FROM sales WHERE day BETWEEN '2024-06-01' AND '2024-08-31'")
        return self

    def __exit__(self, *_):
        self.own.close()

    def spelled(self, sql):
        return sql if self.dialect == "sqlite" else sql.replace("?", "%s")

    def run(self, sql, parameters=()):
        cursor = self.own.execute(self.spelled(sql), *([parameters] if parameters else []))
        return cursor.fetchall() if cursor.description else None


def _day(chance):
    return f"2024-{chance.randint(1, 12):02}-{chance.choice([1, 15, 28]):02}"


def _condition(chance):
    low, high = sorted([_day(chance), _day(chance)])
    return chance.choice(
        [
            ("s.day BETWEEN ? AND ?", [low, high]),
            (f"s.day >= '{low}' AND s.day < ?", [high]),
            ("s.region = ?", [chance.choice(REGIONS)]),
            ("s.region NOT IN ('north', ?)", [chance.choice(REGIONS)]),
            ("s.region IS NULL", []),
            (f"{chance.randrange(50)} < s.amount", []),
            ("(s.store = 1 OR s.amount / 2 < ?)", [chance.randrange(20)]),
            ("CASE WHEN s.store = 2 AND s.amount > 9 THEN 1 ELSE 0 END = ?", [chance.randrange(2)]),
        ]
    )


def _query(chance):
    shape, conditions = chance.choice(SHAPES), [_condition(chance) for _ in range(3)]
    used = [each for number, each in enumerate(conditions) if f"{{{number}}}" in shape]
    return shape.format(*(text for text, _ in used)), [value for _, values in used for value in values]


def _write(chance, stamp):
    row, region = chance.randrange(40), chance.choice([*REGIONS, None])
    values = [row, _day(chance), region, chance.randrange(50), chance.randint(1, 4), stamp]
    insert = ("INSERT INTO sales VALUES (?, ?, ?, ?, ?, ?)", values)
    return chance.choice(
        [
            *[insert] * 3,
            ("DELETE FROM sales WHERE id = ?", [row]),
            ("UPDATE sales SET amount = ?, updated_at = ? WHERE id = ?", [values[3], stamp, row]),
            ("UPDATE sales SET day = ?, region = ?, updated_at = ? WHERE id = ?", [values[1], region, stamp, row]),
            ("UPDATE stores SET city = ? WHERE id = ?", [region, values[4]]),
        ]
    )


def differences(query, shop, steps, seed):
    """The queries whose rows were not the database's. Stamps come in no order."""
    chance, wrong = random.Random(seed), []
    queries = [_query(chance) for _ in range(12)]
    for stamp in chance.sample(range(1000, 1000 + steps), steps):
        if chance.random() < 0.3:
            with suppress(sqlite3.IntegrityError, psycopg.IntegrityError):
                shop.run(*_write(chance, stamp))
            continue
        if chance.random() < 0.1:
            queries[chance.randrange(len(queries))] = _query(chance)
        sql, parameters = chance.choice(queries)
        if sorted(query(shop.spelled(sql), parameters), key=repr) != sorted(shop.run(sql, parameters), key=repr):
            wrong.append((sql, parameters))
    return wrong
