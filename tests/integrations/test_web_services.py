"""The ASGI and WSGI middleware: a request's blocks cover all of that request, and no other."""

import asyncio
import os
import socket
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from importlib import import_module
from pathlib import Path

import anyio
import httpx
import pytest
from fastapi import BackgroundTasks, Depends, FastAPI, Header, WebSocket
from fastapi.concurrency import contextmanager_in_threadpool
from fastapi.responses import StreamingResponse
from fastapi.testclient import TestClient
from flask import Flask

import useby
from useby.core.ext import Timings
from useby.integrations import asgi, wsgi

UVICORN = "uvicorn --lifespan off --log-level critical --fd {fd} "
GUNICORN = "gunicorn --threads 3 --no-control-socket --log-level critical --bind fd://{fd} "
SERVERS = [
    UVICORN + "on_fastapi:app",
    UVICORN + "on_django:over_asgi",
    GUNICORN + "on_flask:app",
    GUNICORN + "on_django:over_wsgi",
]


@contextmanager
def serving(command):
    paths = [str(Path(__file__).parent / "web"), str(Path(useby.__file__).parent.parent)]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = subprocess.Popen(
            [sys.executable, "-m", *command.format(fd=listener.fileno()).split()],
            pass_fds=[listener.fileno()],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
        )
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
    try:
        with httpx.Client(base_url=address, timeout=60, trust_env=False) as client:
            yield client
    finally:
        server.terminate()
        server.wait()


@pytest.mark.parametrize("command", SERVERS, ids=lambda command: command.split()[-1])
def test_a_bank_on_a_real_server(command):
    balances = {f"t{number}": number for number in range(1, 7)}
    with closing(sqlite3.connect("bank.db")) as db, db:
        db.execute("create table accounts (tenant, amount)")
        db.executemany("insert into accounts values (?, ?)", balances.items())

    with serving(command) as client:

        def get(path, tenant=None):
            return client.get(path, headers={"x-tenant": tenant} if tenant else {}).text

        assert get("/stream", "t1") == "t1 1 live\nt1 1 cached\n"
        assert get("/stream") == "None 0 live\nNone 0 live\n"  # on the same connection
        tenants = list(balances) * 4
        with ThreadPoolExecutor(6) as pool:
            bodies = list(pool.map(lambda tenant: get("/stream", tenant), tenants))
        for tenant, body in zip(tenants, bodies, strict=True):
            assert [line.split()[:2] for line in body.splitlines()] == [[tenant, str(balances[tenant])]] * 2
        assert get("/pay/10", "t1") == "t1 11 live\n"
        assert get("/balance", "t1") == "t1 11 live\n"
        assert client.get("/pay/-5", headers={"x-tenant": "t1", "connection": "close"}).status_code == 500
        assert get("/balance", "t1") == "t1 11 live\n"
        assert get("/balance", "t2") == "t2 2 cached\n"


@pytest.fixture
def cache():
    with useby.Cache("memory://") as cache:
        yield cache


def owner():
    return f"{useby.tenant()}/{useby.principal()} "


def service(cache, **options):
    app = FastAPI()
    app.add_middleware(asgi.ScopeMiddleware, cache=cache, **options)
    return app


def from_header(request):
    return request.headers.get("x-tenant")


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_def_dependency_covers_later_ones_the_handler_the_body_and_background_tasks(cache, backend):
    app = service(cache, tenant=from_header)
    seen = []

    def user(x_user: str = Header()):
        with cache.scope(principal=x_user):
            yield
            seen.append(owner())

    async def outermost():
        yield
        seen.append(owner())

    async def chunks():
        yield owner()

    @app.middleware("http")
    async def another(request, call_next):
        return await call_next(request)

    @app.get("/", dependencies=[Depends(outermost), Depends(user), Depends(lambda: seen.append(owner()))])
    async def handler(tasks: BackgroundTasks):
        seen.append(owner())
        tasks.add_task(lambda: seen.append(owner()))
        return StreamingResponse(chunks())

    reply = TestClient(app, backend=backend).get("/", headers={"x-tenant": "acme", "x-user": "u1"})
    assert [reply.text, *seen] == ["acme/u1 "] * 5 + ["acme/None "]


def test_a_def_dependency_records_and_replays_its_request(cache):
    app = service(cache, tenant=lambda request: "acme")
    numbers = iter(range(9))
    draw = cache.tool(volatility="real-time")(lambda: next(numbers))

    def recorded(how: str):
        with getattr(cache, how)("r"):
            yield

    app.get("/plain")(lambda: draw())
    app.get("/{how}", dependencies=[Depends(recorded)])(lambda: StreamingResponse(str(draw()) for _ in range(2)))
    with TestClient(app) as client:
        assert [client.get(path).text for path in ("/run", "/plain", "/replay", "/plain")] == ["01", "2", "01", "3"]


async def test_one_transaction_object_serves_overlapping_requests(cache):
    app = service(cache)
    transaction = cache.transaction()
    read = cache.tool(volatility="static")(lambda: 1)
    entered = {name: asyncio.Event() for name in "ab"}
    may_end = {name: asyncio.Event() for name in "ab"}

    def writing():
        with transaction:
            yield

    @app.get("/{name}", dependencies=[Depends(writing)])
    async def handler(name: str):
        entered[name].set()
        await may_end[name].wait()
        return read.result().reason

    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://app") as client:
        requests = {}
        for name in "ab":
            requests[name] = asyncio.create_task(client.get(f"/{name}"))
            await entered[name].wait()
        assert [read.result().source for _ in range(2)] == ["live", "cached"]
        for name in "ab":
            may_end[name].set()
            assert "uncommitted" in (await requests[name]).text


def test_tasks_of_one_request_keep_their_own_blocks(cache):
    app = service(cache)

    @app.get("/")
    async def handler():
        both_inside = asyncio.Barrier(2)

        async def work(tenant):
            async with contextmanager_in_threadpool(cache.scope(tenant=tenant)):
                await both_inside.wait()
                return await anyio.to_thread.run_sync(owner)

        return [*await asyncio.gather(work("a"), work("b")), owner()]

    assert TestClient(app).get("/").json() == ["a/None ", "b/None ", "None/None "]


def test_a_request_that_is_started_from_another_takes_nothing_from_it(cache):
    app = service(cache, tenant=from_header)
    app.get("/owner")(lambda: owner())
    inner = service(cache, principal=lambda request: "u1")
    inner.get("/owner")(lambda: owner())
    app.mount("/inner", inner)

    @app.get("/relay")
    async def relay():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://app") as client:
            return (await client.get("/owner")).json()

    client = TestClient(app, headers={"x-tenant": "acme"})
    assert client.get("/relay").json() == "None/None "
    assert client.get("/inner/owner").json() == "acme/u1 "


def test_websockets_and_async_options(cache):
    async def tenant(request):
        return request.query_params["tenant"]

    app = service(cache, tenant=tenant)

    @app.websocket("/")
    async def talk(socket: WebSocket):
        await socket.accept()
        await socket.send_text(owner())

    with TestClient(app) as client, client.websocket_connect("/?tenant=acme") as connection:
        assert connection.receive_text() == "acme/None "


@pytest.mark.parametrize("headers", [{}, {"x-tenant": ""}])
def test_even_the_first_requests_that_name_nobody_share_nothing(cache, headers):
    app = service(cache, tenant=from_header)
    read = cache.tool(volatility="static")(lambda: 1)
    app.get("/")(lambda: read.result().source)
    client = TestClient(app, headers=headers)
    assert [client.get("/").json() for _ in range(2)] == ["live", "live"]


def test_wsgi_leaves_nothing_on_the_servers_thread(cache):
    app = Flask(__name__)
    app.wsgi_app = wsgi.ScopeMiddleware(app.wsgi_app, cache, tenant=from_header)

    @app.get("/")
    def forgetful():
        cache.scope(principal="u1").__enter__()
        return (owner() for _ in range(2))

    replies = [app.test_client().get("/", headers={"x-tenant": tenant}) for tenant in "ab"]
    assert owner() == "None/None "
    chunks = zip(*(reply.response for reply in replies), strict=True)
    assert list(chunks) == [(b"a/u1 ", b"b/u1 ")] * 2


def test_a_tenant_that_is_no_function_is_refused(cache):
    with pytest.raises(useby.ContractError, match="function of the request"):
        wsgi.ScopeMiddleware(Flask(__name__), cache, tenant="acme")


def test_the_last_counts_are_written_when_the_application_shuts_down(tmp_path):
    url = f"sqlite:///{tmp_path}"
    cache = useby.Cache(url, timings=Timings(tick=3600))
    app = FastAPI()
    app.add_middleware(asgi.ScopeMiddleware, cache=cache)

    @cache.tool(volatility="hours-fresh")
    def greeting() -> str:
        return "Hello"

    app.get("/")(lambda: greeting())
    with TestClient(app) as browser:
        assert [browser.get("/").json() for _ in range(3)] == ["Hello"] * 3
    with useby.Cache(url) as other:
        assert other.stats()["total"]["hits"] == 2


@pytest.mark.parametrize(("extra", "needs"), [("asgi", "starlette.requests"), ("wsgi", "werkzeug.wrappers")])
def test_a_missing_package_is_named_with_its_extra(extra, needs, monkeypatch):
    monkeypatch.setitem(sys.modules, needs, None)
    monkeypatch.delitem(sys.modules, f"useby.integrations.{extra}")
    with pytest.raises(ImportError, match=f"install useby's '{extra}' extra"):
        import_module(f"useby.integrations.{extra}")
