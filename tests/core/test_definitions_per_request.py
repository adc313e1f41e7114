"""Definitions of the same code share one reading of it. Each must still see what a reading of its own would."""

import gc
import sys
import weakref

import pytest

import useby

SOURCE = """
from contextvars import ContextVar

RATES = {"vat": 1}
RULES = {"round": lambda: 1}
BASE = 1
viewer = ContextVar("viewer")

def scaled(factor=1):
    return factor

class Plan:
    def discount(self):
        return 0

class Gold(Plan):
    pass

class Personal(Plan):
    def discount(self):
        return viewer.get()

class Customer:
    def __init__(self, plan):
        self.plan = plan

def handle(cache, customer):
    @cache.tool(volatility="static", versions={"customer": "same"})
    def price():
        return BASE + RATES["vat"] + RULES["round"]() + scaled() + customer.plan.discount()

    return price.result()
"""


@pytest.fixture
def shop(monkeypatch):
    module = type(sys)("shop")
    monkeypatch.setitem(sys.modules, "shop", module)
    exec(SOURCE, vars(module))
    return module


@pytest.fixture
def ask(shop):
    with useby.Cache("memory://") as cache:
        yield lambda plan: shop.handle(cache, shop.Customer(plan))


@pytest.mark.parametrize(
    "change",
    [
        "BASE = 2",
        "RATES['vat'] = 2",
        "RULES['round'] = lambda: 2",
        "scaled.__defaults__ = (2,)",
        "Plan.discount = lambda self: 1",
        "Gold.discount = lambda self: 1",
    ],
)
def test_the_next_definition_sees_a_change(shop, ask, change):
    assert [ask(shop.Gold()).source for _ in range(2)] == ["live", "cached"]
    exec(change, vars(shop))
    assert ask(shop.Gold()).data == 5


def test_objects_that_lead_to_other_code_are_read_anew(shop, ask):
    assert ask(shop.Gold()).data == 4
    for viewer in (10, 20):
        shop.viewer.set(viewer)
        assert ask(shop.Personal()).data == 4 + viewer
    assert ask(shop.Gold()).source == "cached"


def test_the_first_request_is_not_kept_alive(shop, ask):
    plan = shop.Gold()
    plan.discount = lambda held=plan: 0
    alive = weakref.ref(plan)
    ask(plan)
    del plan
    ask(shop.Gold())
    gc.collect()
    assert alive() is None
