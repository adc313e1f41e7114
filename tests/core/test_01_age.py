"""Promise 1: age is honest."""

import pytest
from ways import both

import useby


@pytest.mark.parametrize("volatility", ["hours-fresh", "real-time"])
@both
async def test_an_answer_is_not_renewed_past_the_known_end_of_an_input(shop, clock, volatility):
    ends_at = clock() + 100

    @shop.tool(volatility=volatility)
    async def offer():
        useby.valid_until(ends_at)
        return "half price"

    @shop.answer()
    async def ask():
        return f"{await offer()}: {'on' if clock() < ends_at else 'over'}"

    assert await ask() == "half price: on"
    clock.advance(100)
    assert await ask() == "half price: over"
