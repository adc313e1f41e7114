"""Promise 8: context follows the work."""

import threading


def test_a_threads_own_strict_scope_outlasts_the_block_that_started_it(cache):
    stock = cache.tool(volatility="static", name="stock")(lambda: 5)
    stock()
    entered, block_ended, sources = threading.Event(), threading.Event(), []

    def work():
        with cache.scope(freshness="strict"):
            entered.set()
            block_ended.wait()
            sources.append(stock.result().source)
        sources.append(stock.result().source)

    with cache.scope(freshness="strict"):
        thread = threading.Thread(target=work)
        thread.start()
        entered.wait()
    block_ended.set()
    thread.join()
    assert sources == ["live", "cached"]
