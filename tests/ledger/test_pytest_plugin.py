import json
import os
import subprocess
import sys
from pathlib import Path

TESTS = """
import os, pytest, useby
cache = useby.Cache("memory://")

@cache.tool(volatility="real-time")
def get(sku):
    assert os.environ["SOURCE"] == "up"
    return {"sku": sku, "sizes": (1, 2)}

@cache.action()
async def buy(sku):
    assert os.environ["SOURCE"] == "up"
    return "bought"

@pytest.mark.useby
@pytest.mark.parametrize("sku", ["a/1", "a:1"])
def test_get(sku):
    assert get(sku) == {"sku": sku, "sizes": (1, 2)}

@pytest.mark.useby
@pytest.mark.asyncio
async def test_buy():
    get("extra")
    assert await buy("A") == "bought"

@pytest.mark.useby
def test_old():
    get("old")
"""


def run(*arguments, **settings):
    plugins = ["-p", "useby.ledger.pytest_plugin", "-p", "pytest_asyncio.plugin", "-p", "xdist.plugin"]
    environment = os.environ | {"CI": "", "SOURCE": "down", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"} | settings
    command = [sys.executable, "-m", "pytest", "-q", "--strict-markers", *plugins, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True).stdout


def test_a_test_is_recorded_then_replayed_and_stale_recordings_are_listed():
    (module := Path("test_shop.py")).write_text(TESTS)
    assert "There is no recording" in run(CI="true", SOURCE="up")
    assert "4 failed" in run()
    assert not Path("recordings").exists()
    assert "4 passed" in run(SOURCE="up")
    step = json.loads(Path("recordings/test_shop/test_old.json").read_text())["steps"][0]
    assert (step["arguments"], step["value"]) == ({"sku": "old"}, {"sku": "old", "sizes": {"$tuple": [1, 2]}})
    for selection in (["-k", "get"], ["test_shop.py::test_get"]):
        assert "2 passed" in (output := run(*selection, CI="true"))
        assert "stale" not in output

    module.write_text(TESTS.replace('    get("extra")\n', "").replace("def test_old", "def helper"))
    output = run("-n", "1", CI="true")
    assert "3 passed" in output
    assert "test_old.json: no marked test" in output
    assert "test_buy.json: the test no longer makes 1 of its calls" in output

    module.write_text(TESTS.replace('get("old")', 'get("new")'))
    assert 'sku was "old", now "new"' in run("-k", "old")
    assert "1 passed" in run("-k", "old", "--useby-record=all", SOURCE="up")
    assert '"new"' in Path("recordings/test_shop/test_old.json").read_text()


def test_the_plugin_is_installed(pytestconfig):
    assert pytestconfig.pluginmanager.has_plugin("useby-recordings")
