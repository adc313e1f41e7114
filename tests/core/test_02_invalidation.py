"""Promise 2: invalidation wins every race."""

import collections

import pytest

import useby


@pytest.mark.parametrize("collection", [list, set, collections.deque, lambda skus: dict.fromkeys(skus).keys()])
def test_any_collection_in_a_template_gives_a_tag_for_each_item(cache, collection):
    stock = cache.tool(volatility="static", name="stock", reads="stock:{sku}")(lambda sku: 5)
    sell = cache.action(name="sell", writes="stock:{skus}")(lambda skus: None)
    for sku in "ABC":
        stock(sku)
    sell(collection("AB"))
    assert [stock.result(sku).source for sku in "ABC"] == ["live", "live", "cached"]


def test_an_iterator_in_a_template_is_refused_before_the_action_runs(cache):
    sold = []
    sell = cache.action(name="sell", writes="stock:{skus}")(lambda skus: sold.extend(skus))
    with pytest.raises(useby.ContractError, match="Pass a list"):
        sell(sku for sku in "AB")
    assert sold == []
