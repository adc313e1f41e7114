import threading

import pytest
from ways import both

from useby.testing import FakeClock, adrain, drain

AHEAD = {"name": "stock", "volatility": "minutes-fresh", "reads": "{sku}", "versions": {"v": 1}, "refresh_ahead": True}


@both
async def test_it_starts_the_refresh_that_an_invalidation_made_due_and_waits_for_it(memory, way):
    levels = {"A": 5}

    @way.define(memory.tool(**AHEAD))
    async def stock(sku: str) -> int:
        return levels[sku]

    with memory.override("memory://", clock=FakeClock()):
        assert [await stock("A"), await stock("A")] == [5, 5]
        levels["A"] = 4
        memory.invalidate("A")
        await adrain(memory) if way.is_async else drain(memory)
        result = await stock.result("A")
    assert (result.data, result.source) == (4, "cached")


def test_it_raises_when_the_work_does_not_end(memory):
    may_end = threading.Event()
    stock = memory.tool(**AHEAD)(lambda sku: may_end.wait(30))
    may_end.set()
    assert [stock("A"), stock("A")] == [True, True]
    may_end.clear()
    memory.invalidate("A")
    with pytest.raises(TimeoutError, match="did not end within"):
        drain(memory, timeout=0.01)
    may_end.set()
    drain(memory)
    assert stock.result("A").source == "cached"


def test_it_returns_for_a_cache_that_has_no_background_work(memory):
    assert drain(memory, timeout=0) is None
