"""useby.toml, as people save it."""

from pathlib import Path

import pytest

import useby

CONTRACT = """\
# Owned by the café
[tools.stock]
volatility = "minutes-fresh"
ttl = "100s"
reads = "stock:{sku}"

[answers."Shop.ask"]
volatility = "hours-fresh"
model = "m"
prompt = "p"

[actions.sell]
writes = ["stock:{sku}"]
"""

SAVED = {
    "plain": CONTRACT.encode(),
    "with a byte order mark": CONTRACT.encode("utf-8-sig"),
    "on Windows": CONTRACT.replace("\n", "\r\n").encode(),
    "indented": CONTRACT.replace("\n", " \n\n\t").encode(),
    "other spellings": CONTRACT.replace("minutes-fresh", "Minutes_Fresh")
    .replace('ttl = "100s"', 'TTL = "1 min 40 sec"')
    .replace("[tools", "[Tools")
    .encode(),
}


@pytest.mark.parametrize("saved", SAVED)
def test_the_file_overrides_the_code_name_by_name(store_url, clock, saved):
    Path("useby.toml").write_bytes(SAVED[saved])
    with useby.Cache(store_url, clock=clock) as cache:

        @cache.tool(volatility="static", window="P1W", ignore="client")
        def stock(sku, client):
            return 5

        class Shop:
            @staticmethod
            @cache.answer
            def ask():
                return stock("A", object())

        @cache.action
        def sell(sku):
            pass

        assert 90 <= Shop.ask.result().expires_at.timestamp() - clock() <= 100
        assert stock.result("A", None).source == "cached"
        sell("A")
        assert stock.result("A", None).source == "live"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[tools.stock]\nvolatilty = "static"', r"\[tools.stock\].*'volatilty'.*Did you mean 'volatility'"),
        ('[tools.stock]\nvolatility = "hourly-fresh"', "Did you mean 'hours-fresh'"),
        ('[tool.stock]\nvolatility = "static"', "Did you mean 'tools'"),
        ('[tools.stock]\nttl = "1,5h"', "ttl = '1,5h' is not a duration"),
        ("[tools.stock]\nttl = 15m", "line 2.*quotes"),
        ("[tools.stock]\nttl = \u201c15m\u201d", "straight quotes"),
        ("[tools.stock]\nttl = true", "not a duration"),
        ("[tools.stock]\nreads = 5", "reads must be a string or a list"),
        ("[tools.stock]\nttl = 1\nTTL = 2", "set twice"),
        ('[tools.stock]\nstore_if = "x"', "only be set in the decorator"),
        ('[tools.Shop.stock]\nvolatility = "static"', "needs quotes"),
        ('[tools]\nvolatility = "static"', "expected a table"),
        ('[[tools]]\nvolatility = "static"', r"\[tools.NAME\]"),
        ("[tools.stock]\n[actions.stock]", "two entries"),
        ('[actions.stock]\nwrites = "stock"', r"Move it to \[tools\]"),
        ("compact = true", "compact needs a heading above it"),
        ("[gateway]\ncompact = True", "line 2.*compact = true"),
        ('[tools.stock]\nreads = "stock:{skus}"', "Did you mean 'sku'"),
    ],
)
def test_an_error_names_the_key_and_the_fix(text, message):
    Path("useby.toml").write_text(text, encoding="utf-8")
    with pytest.raises(useby.ContractError, match=message):
        useby.Cache("memory://").tool(name="stock", volatility="static")(lambda sku: 5)


def test_a_syntax_error_shows_what_an_editor_hides():
    Path("useby.toml").write_text('[tools.stock]\nttl =\xa0"5m"\n', encoding="utf-8")
    with pytest.raises(useby.ContractError, match=r"line 2.*ttl =\\xa0"):
        useby.Cache("memory://")


def test_a_file_that_is_not_utf_8_is_refused_by_name():
    Path("useby.toml").write_text(CONTRACT, encoding="utf-16")
    with pytest.raises(useby.ContractError, match=r"useby\.toml is not UTF-8"):
        useby.Cache("memory://")


def test_a_named_file_must_exist_and_none_reads_no_file():
    with pytest.raises(useby.ContractError, match=r"contracts/prod\.toml"):
        useby.Cache("memory://", contract=Path("contracts/prod.toml"))
    Path("useby.toml").write_text("not TOML")
    assert useby.Cache("memory://", contract=None).tool(name="one", volatility="real-time")(lambda: 1)() == 1
