"""A report on the third quarter, which November's sales leave alone and a back-dated sale does not."""

import sqlite3
from contextlib import closing

import useby
from useby.sources.sql import sql_reader

with closing(sqlite3.connect(":memory:", isolation_level=None)) as shop, useby.Cache("memory://") as cache:
    shop.execute("CREATE TABLE sales (day TEXT, amount INTEGER, updated_at INTEGER)")
    query = sql_reader(cache, lambda: shop, name="shop", volatility="days-fresh", changed_at={"sales": "updated_at"})

    @cache.answer(volatility="days-fresh", model="your-model", prompt="You report on sales.")
    def report(first: str, last: str) -> str:
        [(total,)] = query("SELECT sum(amount) FROM sales WHERE day BETWEEN ? AND ?", [first, last])
        return f"Sales came to {total}."  # call your model here

    for what, write in [
        ("a sale in July", "INSERT INTO sales VALUES ('2024-07-05', 100, 20)"),
        ("a sale in November", "INSERT INTO sales VALUES ('2024-11-20', 70, 30)"),
        ("a back-dated sale", "INSERT INTO sales VALUES ('2024-09-30', 5, 10)"),
        ("a sale moved to October", "UPDATE sales SET day = '2024-10-01', updated_at = 40 WHERE amount = 5"),
    ]:
        shop.execute(write)
        result = report.result("2024-07-01", "2024-09-30")
        print(f"after {what}: {result.data} ({result.source})")
