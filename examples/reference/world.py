"""Two shops' data, what their customers ask, and a scripted stand-in for the model."""

import json
import random
import re
import sqlite3
from contextlib import closing
from pathlib import Path

from useby.testing.model_server import ToolCall, tool_results

SHOPS = ("north", "south")
PRODUCTS = ("kettle", "lamp", "toaster", "blender", "mirror", "blanket", "radio", "teapot")
POLICIES = {"returns-return": "Goods can be returned for {} days.", "delivery-shipping": "Delivery takes {} days."}
WORDINGS = {
    "stock": [
        "How many {}s are in stock?",
        "How many {}s do you have in stock?",
        "How many {}s are there in stock?",
        "How many {}s are left?",
    ],
    "price": ["What is the price of the {}?", "What's the price of the {}?", "How much does the {} cost?"],
    "returns-return": ["How long do I have to return an item?", "How long have I got to return an item?"],
    "delivery-shipping": [
        "How long does delivery take?",
        "How long does shipping take?",
        "How long will delivery take?",
    ],
    "warranty": ["How long is the warranty?", "How long does the warranty last?"],
}


class World:
    """The truth. Nothing here tells the cache of a change."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.random = folder, random.Random(1)
        self.sql("DROP TABLE IF EXISTS products")
        self.sql("CREATE TABLE products (shop TEXT, name TEXT, price INT, stock INT, PRIMARY KEY (shop, name))")
        for shop in SHOPS:
            (folder / "documents" / shop).mkdir(parents=True, exist_ok=True)
            self.document(shop, "warranty").unlink(missing_ok=True)
            for title, text in POLICIES.items():
                self.document(shop, title).write_text(text.format(self.random.randint(2, 40)))
            for name in PRODUCTS:
                self.sql("INSERT INTO products VALUES (?, ?, ?, ?)", shop, name, *self.random.sample(range(9, 90), 2))

    def sql(self, statement: str, *parameters: object) -> list:
        with closing(sqlite3.connect(self.folder / "shop.db")) as database, database:
            database.execute("PRAGMA synchronous = OFF")
            return database.execute(statement, parameters).fetchall()

    def document(self, shop: str, title: str) -> Path:
        return self.folder / "documents" / shop / f"{title}.md"

    def pick(self) -> tuple[str, str]:
        popularity = [1 / rank for rank in range(1, len(PRODUCTS) + 1)]
        return self.random.choice(SHOPS), self.random.choices(PRODUCTS, popularity)[0]

    def question(self) -> tuple[str, str, str]:
        """A shop, a question, and what a right answer holds at this moment."""
        shop, product = self.pick()
        topic = self.random.choices(list(WORDINGS), [8, 6, 3, 2, 1])[0]
        if topic in ("stock", "price"):
            [(number,)] = self.sql(f"SELECT {topic} FROM products WHERE shop = ? AND name = ?", shop, product)
            truth = f" is {number} "
        else:
            path = self.document(shop, topic)
            truth = path.read_text() if path.exists() else "I do not know."
        return shop, self.random.choice(WORDINGS[topic]).format(product), truth

    def change_a_product(self) -> None:
        change = self.random.choice(["stock = stock + 5", "price = price + 1"])
        self.sql(f"UPDATE products SET {change} WHERE shop = ? AND name = ?", *self.pick())

    def reindex(self) -> None:
        """Every document is written again. One has changed, and one is new."""
        for path in self.folder.glob("documents/*/*.md"):
            path.write_text(path.read_text())
        self.document("north", "returns-return").write_text(POLICIES["returns-return"].format(60))
        self.document("south", "warranty").write_text("The warranty lasts 2 years.")


def model(request: dict) -> str | ToolCall:
    """It uses only what the request holds, so a wrong answer is always the cache's doing."""
    content = next(message["content"] for message in request["messages"] if message["role"] == "user")
    text = content if isinstance(content, str) else content[0]["text"]
    if passage := re.search(r"(\[.+\])\n(.+)", text):
        return f"{passage[2]} {passage[1]}"
    if (product := next((name for name in PRODUCTS if name in text), None)) is None:
        return "I do not know."
    topic = "price" if "price" in text or "cost" in text else "stock"
    results = [result.partition("\n")[0] for result in tool_results(request)]
    if not results:
        return ToolCall(f"get_{topic}", {"product": product})
    if not text.startswith("Order"):
        return f"The {topic} of the {product} is {json.loads(results[0])} [products]."
    return results[-1] if results[-1] in ("ordered", "sold out") else ToolCall("place_order", {"product": product})
