"""Promise 4: the key is everything the value depends on."""


def test_definitions_that_differ_only_in_a_default_share_nothing(cache):
    def agent(region):
        @cache.tool(volatility="static")
        def tax(item, region=region):
            return f"{item} in {region}"

        @cache.answer(volatility="static", model="m", prompt="p")
        def ask(item):
            return tax(item)

        return tax, ask

    for region in ("eu", "us", "eu"):
        for function in agent(region):
            assert [function("tea") for _ in range(5)] == [f"tea in {region}"] * 5


def test_an_ignored_default_is_not_in_the_key(cache):
    def define(token):
        @cache.tool(volatility="static", ignore="token")
        def page(url, token=token):
            return url

        return page

    assert [define(token).result("/").source for token in ("old", "rotated")] == ["live", "cached"]
