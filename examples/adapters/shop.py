"""The tools that the examples share, and a stand-in model that checks the stock twice, orders, and checks again."""

import sys
from pathlib import Path

from useby.testing.model_server import ToolCall, calling

CONTRACT = Path(__file__).with_name("shop.toml")
QUESTION = "Order a kettle if there is one, and say how many are left."
_stock = {"kettle": 3}


def get_stock(sku: str) -> str:
    """Say how many of an item are in stock."""
    print("get_stock runs", file=sys.stderr)  # an MCP server's standard output is its protocol
    return f"{_stock[sku]} in stock"


def place_order(sku: str) -> str:
    """Order one of an item."""
    print("place_order runs", file=sys.stderr)
    _stock[sku] -= 1
    return "ordered"


_check, _order = ToolCall("get_stock", {"sku": "kettle"}), ToolCall("place_order", {"sku": "kettle"})
shopper = calling(_check, _check, _order, _check)
