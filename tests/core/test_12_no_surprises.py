"""Promise 12: nothing happens by surprise."""

import logging
import os
import subprocess
import sys
from pathlib import Path

import pytest
from ways import both

import useby


def test_importing_and_defining_write_nothing_start_nothing_and_load_no_extra(tmp_path):
    code = """
import sys, threading, useby
useby.Cache().tool(volatility="static")(lambda: 1)
print(*sys.modules)
assert threading.active_count() == 1
"""
    environment = os.environ | {"HOME": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", code], env=environment, stdout=subprocess.PIPE, text=True, check=True)
    loaded = {name.split(".")[0] for name in done.stdout.split() if not name.startswith("_")}
    assert loaded - set(sys.stdlib_module_names) <= {"useby", "msgspec", "apsw", "typing_extensions", "sitecustomize"}
    assert "asyncio" not in loaded
    assert list(tmp_path.iterdir()) == []


def test_the_default_store_is_private_and_ignores_itself_in_git():
    with useby.Cache() as cache:
        cache.tool(volatility="static", name="one")(lambda: 1)()
        paths = [Path(".useby"), *Path(".useby").rglob("*")]
        assert {path: oct(path.stat().st_mode) for path in paths if path.stat().st_mode & 0o077} == {}
    assert os.listdir() == [".useby"]
    assert Path(".useby/.gitignore").read_text() == "*\n"


def test_a_directory_of_the_users_is_not_hidden_from_git():
    Path("project").mkdir()
    Path("project/app.py").touch()
    with useby.Cache("sqlite:///project") as cache:
        cache.tool(volatility="static", name="one")(lambda: 1)()
    assert not Path("project/.gitignore").exists()


def test_a_cache_keeps_its_store_when_the_directory_changes():
    with useby.Cache() as cache:
        os.mkdir("elsewhere")
        os.chdir("elsewhere")
        cache.tool(volatility="static", name="one")(lambda: 1)()
    assert os.listdir() == []


@both
async def test_an_ignored_argument_reaches_no_store_log_or_hook(make_shop, store, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    written, events = [], []
    for name in ("settle", "set_note", "hold", "invalidate", "count", "claim"):
        plain = getattr(store, name)
        monkeypatch.setattr(store, name, lambda *args, plain=plain: written.append(args) or plain(*args))
    shop = make_shop(hooks=[events.append])

    @shop.tool(ignore="token", reads="page:{url}")
    async def page(url, token):
        return "text"

    @shop.action(ignore="token", writes="page:{url}")
    async def edit(url, token):
        return "saved"

    @shop.answer(ignore="token")
    async def ask(token):
        return await page("/public", token)

    results = [await ask.result("hunter2"), await edit.result("/public", "hunter2"), await ask.result("hunter2")]
    shop.cache.close()
    everything = repr([written, events, caplog.text, [result.envelope() for result in results], ask.explain("hunter2")])
    assert "/public" in everything
    assert "hunter2" not in everything


def test_a_tag_may_not_hold_an_ignored_argument(cache):
    with pytest.raises(useby.ContractError, match="under ignore="):
        cache.tool(volatility="static", name="page", ignore="token", reads="page:{token}")(lambda token: 1)


def test_a_bad_url_is_refused_without_showing_its_password():
    for url in ("rediz://user:hunter2@cache.invalid", "user:hunter2@cache.invalid"):
        with pytest.raises(useby.ContractError, match="scheme") as caught:
            useby.Cache(url)
        assert "hunter2" not in str(caught.value)
