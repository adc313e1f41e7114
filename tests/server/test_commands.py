"""`useby serve` and `useby token`, as a user runs them."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from server.serving import TOKEN, Shop, client_of, started
from typer.testing import CliRunner

import useby
from useby.cli import app


def invoke(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


@pytest.fixture
def answer():
    with useby.Cache() as cache, cache.scope(tenant="acme"):
        return Shop(cache).ask.result("kettle")


def test_by_default_it_is_on_loopback_with_a_token_that_it_prints(answer):
    Path("useby.toml").write_text('[tools.price]\nvolatility = "static"\nowner = "the catalogue team"')
    with started("serve", "--port", "0", until="Evidence links are off") as server:
        address, token = (re.search(rf"{name} (\S+)", server.said)[1] for name in ("Serving at", "Token:"))
        assert address.startswith("http://127.0.0.1:") and len(token) >= 32
        with client_of(address) as browser:
            assert browser.get("/contract").status_code == 401
            assert browser.get(re.search(r"Sign in: (\S+)", server.said)[1], follow_redirects=True).status_code == 200
            assert "the catalogue team" in browser.get("/contract").text
            assert browser.get(f"/api/replay/{answer.cache_id}").json()["data"] == answer.data
    assert server.returncode == 0
    assert "401" in server.log and token not in server.log and "Traceback" not in server.log


def test_a_chosen_token_is_not_printed_and_signs_those_of_tenants(answer, monkeypatch):
    with pytest.raises(useby.ContractError, match="USEBY_TOKEN"):
        invoke("token", "acme")
    monkeypatch.setenv("USEBY_TOKEN", f"{TOKEN}\n")
    with pytest.raises(useby.ContractError, match="name of a tenant"):
        invoke("token", "")
    Path("agent.py").write_text(
        'import useby\ncache = useby.Cache()\ncache.action(name="order", writes="stock:{sku}")(lambda sku: None)'
    )
    with started("serve", "--port", "0", "--app", "agent", until="Evidence links are off") as server:
        address = re.search(r"Serving at (\S+)", server.said)[1]
        for tenant, status in (("acme", 200), ("globex", 404)):
            with client_of(address, invoke("token", tenant).strip()) as client:
                assert client.get(f"/api/replay/{answer.cache_id}").status_code == status
        with client_of(address, TOKEN) as operator:
            assert "stock:{sku}" in operator.get("/contract").text
    assert TOKEN not in server.said + server.log


def test_it_makes_no_store_or_ledger_in_the_wrong_place(answer):
    with pytest.raises(useby.StoreUnavailable, match="no store in"):
        invoke("serve", "--url", "sqlite:///typo")
    with pytest.raises(useby.StoreUnavailable, match="no ledger at"):
        invoke("serve", "--ledger", "sqlite:///typo")
    assert os.listdir() == [".useby"]


def test_it_says_why_it_cannot_listen(answer, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        with pytest.raises(useby.ContractError, match="--port"):
            invoke("serve", "--port", port)
        for name in ("USEBY_SIGNING_KEY", "USEBY_TOKEN"):
            monkeypatch.setenv(name, "short")
            with pytest.raises(useby.ContractError, match=f"{name} could be guessed"):
                invoke("serve", "--host", "0.0.0.0", "--port", port)
        monkeypatch.setenv("USEBY_TOKEN", "two words")
        with pytest.raises(useby.ContractError, match="no spaces"):
            invoke("serve", "--port", port)


@pytest.mark.parametrize("arguments", [["serve"], ["demo", "--serve"]])
def test_without_the_extra_it_names_it(arguments):
    code = "import sys; sys.modules['uvicorn'] = None; from useby.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert (done.returncode, "useby[server]" in done.stderr, "Traceback" in done.stderr) == (1, True, False)
