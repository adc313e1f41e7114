"""Lets a test wait for a cache's refreshes, prefetches and audits, so that it need not sleep."""

import time
from typing import Protocol

from useby.core.ext import AWAITING, BLOCKING, IO, Engine, complete, units

_PAUSE = 0.001


class _Cache(Protocol):
    @property
    def engine(self) -> Engine: ...


def drain(cache: _Cache, timeout: units.Duration = 10) -> None:
    """Start the refreshes that are due, and return once no refresh, prefetch or audit is running or waiting.

    Inside `cache.override`, that is the work of the block. Raises TimeoutError if it takes longer than `timeout`.
    """
    complete(_drain(BLOCKING, cache.engine, units.seconds(timeout)))


async def adrain(cache: _Cache, timeout: units.Duration = 10) -> None:
    """`drain` for async tests. An async function's background calls need the event loop that `drain` would block."""
    await _drain(AWAITING, cache.engine, units.seconds(timeout))


async def _drain(io: IO, engine: Engine, seconds: float) -> None:
    give_up_at = time.monotonic() + seconds

    async def until_idle() -> None:
        while not engine.pool.is_idle:
            if time.monotonic() >= give_up_at:
                raise TimeoutError(
                    f"The cache's background calls did not end within {seconds:g} s. "
                    "If they are async, wait for them on their own event loop, with `await adrain(cache)`."
                )
            await io.sleep(_PAUSE)

    await until_idle()  # a key that is being refreshed is not looked at
    if engine.ahead is not None:
        await io.block(engine.ahead.tend)
        await until_idle()
