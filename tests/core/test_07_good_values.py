"""Promise 7: only good values are kept."""

import pytest
from ways import both


@both
async def test_a_stream_that_an_exception_was_thrown_into_is_not_kept(shop):
    @shop.tool()
    async def words():
        try:
            yield "one"
            yield "two"
        except TimeoutError:
            return

    stream = words()
    await anext(stream)
    with pytest.raises(StopAsyncIteration):
        await stream.athrow(TimeoutError())
    assert [word async for word in words()] == ["one", "two"]
