"""Promise 6: a hit looks like a miss."""

from dataclasses import dataclass

CELL = """
@dataclass
class Stock:
    level: int

@cache.tool(volatility="static")
def stock(sku) -> Stock:
    return Stock(5)
"""


def test_a_notebook_cell_run_again_gets_instances_of_its_new_class(cache):
    notebook = {"__name__": __name__, "cache": cache, "dataclass": dataclass}
    for _ in range(2):
        exec(CELL, notebook)
        assert [notebook["stock"]("A") for _ in range(5)] == [notebook["Stock"](5)] * 5
