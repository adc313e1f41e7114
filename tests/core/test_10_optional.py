"""Promise 10: the cache is optional for correctness."""

from ways import both, ends


@both
async def test_close_returns_while_the_store_is_down_and_owed(make_shop, store, caplog):
    shop = make_shop()
    await shop.stock("A")
    store.fail()
    await shop.sell("A")
    assert ends(shop.cache.close)
    assert ends(shop.cache.close)
    assert "never reached the store" in caplog.text
