"""Decorated functions and methods look like the originals, and bad contracts fail at once."""

import inspect
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import get_type_hints

import pytest

import useby


def plain(sku: str, limit: int = 1) -> int:
    """Count the stock."""


async def awaited(sku: str, limit: int = 1) -> int:
    """Count the stock."""


def stream(sku: str, limit: int = 1) -> Iterator[int]:
    """Count the stock."""
    yield 1


async def awaited_stream(sku: str, limit: int = 1) -> AsyncIterator[int]:
    """Count the stock."""
    yield 1


@pytest.mark.parametrize("body", [plain, awaited, stream, awaited_stream])
def test_a_decorated_function_keeps_its_signature_docstring_and_kind(body):
    cache = useby.Cache("memory://")
    traits = (
        inspect.signature,
        inspect.getdoc,
        get_type_hints,
        inspect.isfunction,
        lambda f: (f.__name__, f.__module__),
    )
    traits += (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    tool = cache.tool(volatility="static")(body)
    for function in (tool, cache.answer(volatility="static", model="m", prompt="p")(body), cache.action(body)):
        assert [trait(function) for trait in traits] == [trait(body) for trait in traits]
    assert list(inspect.signature(tool.labelled).parameters) == ["sku", "limit", "useby_freshness"]
    assert (tool.labelled.__name__, get_type_hints(tool.labelled)["return"]) == (body.__name__, str)
    assert tool.labelled.__doc__.startswith("Count the stock.")


def test_methods_are_keyed_by_their_instance_and_bind_their_extras(cache, clock):
    @dataclass
    class Warehouse:
        city: str

        @cache.tool(volatility="minutes-fresh", reads="stock:{self.city}")
        def stock(self, sku):
            return f"{sku} in {self.city}"

        @cache.answer(volatility="static", model="m", prompt="p")
        def ask(self):
            return self.stock("tea")

        @cache.action(writes="stock:{self.city}")
        def sell(self):
            pass

    oslo, rome = Warehouse("Oslo"), Warehouse("Rome")
    assert [oslo.ask(), rome.ask(), Warehouse.stock(oslo, "tea")] == ["tea in Oslo", "tea in Rome", "tea in Oslo"]
    assert list(inspect.signature(oslo.stock).parameters) == ["sku"]
    assert oslo.stock.labelled("tea").startswith("tea in Oslo")
    oslo.sell()
    assert [oslo.ask.result().source, rome.ask.result().source] == ["renewed", "cached"]
    rome.stock.invalidate("tea")
    assert [oslo.stock.explain("tea").hit, rome.stock.explain("tea").hit] == [True, False]


async def test_async_methods_and_an_instance_with_no_encoding(cache):
    class Client:
        def __init__(self, site):
            self.site = site

        @cache.tool(volatility="static")
        async def unkeyed(self):
            return self.site

        @cache.tool(volatility="static", key={"self": lambda client: client.site})
        async def keyed(self):
            return self.site

    with pytest.raises(useby.ContractError, match=r"'self'.*key=.*ignore="):
        await Client("a").unkeyed()
    results = [await Client(site).keyed.result() for site in "aba"]
    assert [(r.data, r.source) for r in results] == [("a", "live"), ("b", "live"), ("a", "cached")]


CACHE = useby.Cache("memory://")


class Rates:
    RATE = 1

    @classmethod
    @CACHE.tool(volatility="static")
    def rate(cls):
        return cls.RATE

    @staticmethod
    @CACHE.tool(volatility="static")
    def double(number):
        return 2 * number


class HigherRates(Rates):
    RATE = 2


def test_class_and_static_methods(store_url):
    with CACHE.override(store_url):
        assert [Rates.rate(), HigherRates.rate(), Rates().rate(), Rates().double(2)] == [1, 2, 1, 4]
        assert Rates.double.result(2).source == "cached"
        assert CACHE.stats()["functions"]["Rates.rate"]["hits"] == 1


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("tool", {"volatility": None}, "needs a volatility"),
        ("tool", {"volatility": "minute-fresh"}, "Did you mean 'minutes-fresh'"),
        ("tool", {"tll": 5}, "Did you mean 'ttl'"),
        ("tool", {"ttl": "1 month"}, "not a duration"),
        ("tool", {"ttl": -1}, "not a duration"),
        ("tool", {"ttl": 0}, "real-time"),
        ("tool", {"ttl": 5, "window": "P1D"}, "both ttl and window"),
        ("tool", {"window": "PT7M"}, "must divide a day"),
        ("tool", {"volatility": "real-time", "ttl": 5}, "no lifetime"),
        ("tool", {"reads": "stock:{skus}"}, "Did you mean 'sku'"),
        ("tool", {"reads": "cart:{tennant}"}, "Did you mean 'tenant'"),
        ("tool", {"writes": "stock"}, "It is an option of @cache.action"),
        ("tool", {"reads": "stock:{sku"}, "not a template"),
        ("tool", {"reads": "cart:{tenant}", "shared": "all"}, "names the tenant"),
        ("tool", {"ignore": ["client"]}, "not an argument"),
        ("tool", {"shared": True}, "Choose from: tenant, all"),
        ("tool", {"corpus": object()}, "corpus must be plain data"),
        ("answer", {"prompt": "p"}, "needs model="),
        ("answer", {"model": "m"}, "needs prompt="),
        ("action", {}, "unknown option 'volatility'"),
    ],
)
def test_a_bad_contract_is_refused_where_it_is_defined(kind, options, message):
    with pytest.raises(useby.ContractError, match=message):
        getattr(CACHE, kind)(**{"volatility": "static"} | options)(plain)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"url": "sqlite://dir"}, "sqlite:///relative/dir"),
        ({"url": "memory://?max_byte=1MB"}, "Did you mean 'max_bytes'"),
        ({"url": "memory://?max_bytes=lots"}, "not a size"),
        ({"mode": "shadows"}, "Did you mean 'shadow'"),
    ],
)
def test_a_bad_setting_is_refused(settings, message):
    with pytest.raises(useby.ContractError, match=message):
        useby.Cache(**settings)


def test_every_error_is_a_useby_error():
    exported = [getattr(useby, name) for name in useby.__all__]
    errors = [value for value in exported if isinstance(value, type) and issubclass(value, Exception)]
    assert len(errors) >= 4
    assert all(issubclass(error, useby.Error) for error in errors)
