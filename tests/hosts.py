"""One host of a fleet, for the tests that break its Redis."""

import asyncio

from servers import wait_until

import useby


class Host:
    def __init__(self, url, is_async, source, **settings):
        self.cache = cache = useby.Cache(url, **settings)
        self.store, self.source = cache.engine.store, source
        self._loop = asyncio.new_event_loop() if is_async else None

        def stock(sku: str):
            return source.get(sku, 0)

        async def stock_async(sku: str):
            return stock(sku)

        tool = cache.tool(name="stock", volatility="hours-fresh", reads="stock:{sku}", versions={"source": 1})
        self._stock = tool(stock_async if is_async else stock)
        self.write = cache.action(name="write", writes="stock:{sku}")(lambda sku, count: source.update({sku: count}))

    def read(self, sku="A"):
        result = self._stock.result(sku)
        return self._loop.run_until_complete(result) if self._loop else result

    def warm(self, sku="A"):
        """Read until the store serves it, and return every value on the way."""
        results = []
        wait_until(lambda: results.append(self.read(sku)) or results[-1].source == "cached")
        return {result.data for result in results}

    def close(self):
        self.cache.close()
        if self._loop:
            self._loop.close()
