"""Promise 5: tenants and principals are walled off."""

import pytest


@pytest.mark.parametrize(
    "tags", ["cart:{tenant:04d}", lambda tenant: f"cart:{tenant + 1}"], ids=["template", "callable"]
)
def test_tags_may_need_a_real_tenant(cache, tags):
    cart = cache.tool(volatility="static", name="cart", reads=tags)(lambda: "tea")
    add = cache.action(name="add", writes=tags)(lambda: None)
    with cache.scope(tenant=7):
        assert [cart.result().source, cart.result().source] == ["live", "cached"]
        add()
        assert cart.result().source == "live"
