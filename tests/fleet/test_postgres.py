import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Barrier, Event

import psycopg
import pytest
from interrupting import at_every_point
from servers import PostgresServer, free_port

import useby
from useby.core.errors import LedgerUnavailable
from useby.ledger import connection, open_ledger, postgres
from useby.testing.ledger_contract import LedgerContract


@pytest.fixture
def url(postgres_server):
    """A schema of its own is quicker to make than a database."""
    return f"{postgres_server.url}?schema=test_{os.urandom(4).hex()}"


@pytest.fixture
def ledger(url):
    with closing(open_ledger(url)) as ledger:
        yield ledger


def execute(url, sql):
    with psycopg.connect(url, autocommit=True) as database:
        cursor = database.execute(sql)
        return cursor.description and cursor.fetchall()


class TestPostgres(LedgerContract):
    pass


def test_hosts_that_start_at_once_make_one_schema(postgres_url):
    barrier = Barrier(12)

    def start(_):
        with closing(open_ledger(postgres_url)) as ledger:
            barrier.wait()
            return ledger.open_run(("", "first"), 1.0).openings

    with ThreadPoolExecutor(12) as pool:
        assert sorted(pool.map(start, range(12))) == list(range(1, 13))


CHARGE = """
import sys, useby
cache = useby.Cache(sys.argv[1], ledger=sys.argv[2])

@cache.action(writes="card:{order}", idempotency_key="{order}")
def charge(order: int) -> str:
    with open("charges", "a") as charges:
        print(order, file=charges)
    return f"receipt {order}"

print([charge(order) for order in range(10)])
"""


def test_an_idempotent_action_runs_once_across_hosts(redis_url, url, tmp_path):
    (tmp_path / "host.py").write_text(CHARGE)
    command = [sys.executable, "host.py", redis_url, url]
    hosts = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    assert {host.communicate()[0] for host in hosts} == {f"{[f'receipt {order}' for order in range(10)]}\n"}
    assert sorted((tmp_path / "charges").read_text().split()) == list("0123456789")


def test_a_short_script_writes_its_snapshots_as_it_exits(url, ledger):
    script = """import sys, useby
cache = useby.Cache("memory://", ledger=sys.argv[1])
print(cache.tool(name="seven", volatility="static")(lambda: 7).result().cache_id)"""
    assert ledger.snapshot(subprocess.check_output([sys.executable, "-c", script, url], text=True).strip())


def test_a_run_recorded_on_one_host_replays_on_another(redis_url, url):
    def host(stock):
        cache = useby.Cache(redis_url, ledger=url)
        return cache, cache.tool(name="get_stock", volatility="real-time")(lambda sku: stock)

    first, get_stock = host(7)
    with first, first.run("ticket"):
        get_stock("A-1")
    second, get_stock = host(0)
    with second, second.replay("ticket"):
        assert get_stock("A-1") == 7


def test_a_newer_format_is_left_untouched(ledger, url, postgres_server):
    ledger.runs()
    execute(postgres_server.url, f"UPDATE {ledger.connection.schema}.useby_format SET version = 99")
    with closing(open_ledger(url)) as later, pytest.raises(LedgerUnavailable, match="format version 99"):
        later.open_run(("", "run"), 1.0)
    assert execute(postgres_server.url, f"SELECT * FROM {ledger.connection.schema}.runs") == []


def test_hosts_that_start_at_once_migrate_it_once_and_a_running_older_host_stops_writing(ledger, url, monkeypatch):
    now = postgres.FORMAT
    assert list(postgres.UPGRADES) == list(range(2, now + 1))
    ledger.open_run(("", "old"), 1.0)
    barrier = Barrier(6)

    def start(_):
        with closing(open_ledger(url)) as newer:
            barrier.wait()
            return newer.connection.transact("read", lambda session: session.query("SELECT id, label FROM runs"))

    with monkeypatch.context() as release:
        for module in (postgres, connection):
            release.setattr(module, "FORMAT", now + 1)
        release.setitem(postgres.UPGRADES, now + 1, "ALTER TABLE runs ADD label TEXT DEFAULT 'new'")
        with ThreadPoolExecutor(6) as pool:
            assert list(pool.map(start, range(6))) == [[("old", "new")]] * 6
    with pytest.raises(LedgerUnavailable, match="upgrade useby"):
        ledger.open_run(("", "late"), 1.0)


def test_anothers_tables_are_left_untouched(postgres_url):
    execute(postgres_url, "CREATE TABLE runs AS SELECT 'theirs'")
    with (
        closing(open_ledger(f"{postgres_url}?schema=public")) as ledger,
        pytest.raises(LedgerUnavailable, match="runs"),
    ):
        ledger.runs()
    assert execute(postgres_url, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == [("runs",)]


def test_a_role_needs_only_a_schema_of_its_own(postgres_url):
    execute(postgres_url, "CREATE ROLE agent LOGIN; CREATE SCHEMA useby AUTHORIZATION agent")
    with closing(open_ledger(postgres_url.replace("useby@", "agent@"))) as ledger:
        assert not ledger.connection.exists()
        assert ledger.open_run(("", "run"), 1.0).openings == 1
        assert ledger.connection.exists()


def test_it_outlives_a_restart_of_the_server():
    with PostgresServer() as server, closing(open_ledger(server.url)) as ledger:
        ledger.open_run(("", "run"), 1.0)
        assert ledger.hold(("", "run"))
        server.kill()
        server.start()
        assert ledger.run(("", "run")).is_held


def test_a_frozen_server_is_an_error_and_not_a_hang(ledger):
    ledger.runs()
    (backend,) = ledger.connection.ask("SELECT pg_backend_pid()")
    os.kill(backend, signal.SIGSTOP)
    try:
        with pytest.raises(LedgerUnavailable, match="said nothing"):
            ledger.lacks(["a"])
        with pytest.raises(LedgerUnavailable, match="a moment ago"):
            ledger.lacks(["a"])
    finally:
        os.kill(backend, signal.SIGCONT)
    assert ledger.runs() == []
    assert ledger.lacks(["a"]) == {"a"}


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_leaves_its_parents_connection_alone(ledger):
    before = ledger.connection.ask("SELECT pg_backend_pid()")
    if not (child := os.fork()):
        try:
            ledger.open_run(("", "child"), 1.0)
            ledger.close()
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert ledger.connection.ask("SELECT pg_backend_pid()") == before
    assert [run.id for run in ledger.runs()] == ["child"]


@pytest.mark.parametrize("login", ["u:hunter2@", "u:hun@ter2/hunter2#?@", "u:hunter2%zz@"])
def test_no_error_shows_the_password(login):
    with pytest.raises(LedgerUnavailable, match="refused") as raised:
        open_ledger(f"postgres://{login}127.0.0.1:{free_port()}/db?retention=30d").runs()
    assert "ter2" not in f"{raised.value} {raised.value.__cause__}"


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("127.0.0.1/db?shema=a", "'schema'"),
        ("127.0.0.1/db?schema=a;b", "lower-case"),
        ("u:hunter2/db", "valid host"),
        ("127.0.0.1/db&password=hunter2", "options start"),
        ("127.0.0.1/db password=hunter2", "options start"),
        ("127.0.0.1/db?sslmode=require?password=hunter2", "between them"),
    ],
)
def test_a_mistyped_url_names_its_fault(rest, message):
    with pytest.raises(useby.ContractError, match=message) as raised:
        open_ledger(f"postgresql://{rest}")
    assert "hunter2" not in str(raised.value)


def test_while_it_is_down_only_what_must_be_recorded_raises():
    with useby.Cache("memory://", ledger=f"postgresql://useby@127.0.0.1:{free_port()}/db") as cache:
        seven = cache.tool(name="seven", volatility="static")(lambda: 7)
        charge = cache.action(name="charge", writes="card", idempotency_key="{order}")(lambda order: pytest.fail("ran"))
        assert [seven.result().source for _ in range(2)] == ["live", "cached"]
        with pytest.raises(LedgerUnavailable, match="refused"):
            charge(1)
        with pytest.raises(LedgerUnavailable, match="refused"), cache.run("ticket"):
            seven()


def test_a_host_is_reached_by_name_and_a_silent_name_server_is_no_hang(url, monkeypatch):
    look_up, may_answer = socket.getaddrinfo, Event()

    def name_server(host, *args, **kwargs):
        if host == "unknown.test":
            raise socket.gaierror("no such name")
        if host == "silent.test":
            may_answer.wait(30)
        return look_up("127.0.0.1", *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", name_server)
    with closing(open_ledger(url.replace("127.0.0.1", "unknown.test:1,ledger.test"))) as ledger:
        assert ledger.runs() == []
    with pytest.raises(LedgerUnavailable, match=r"timed out while looking up silent\.test"):
        open_ledger(url.replace("127.0.0.1", "silent.test")).runs()
    may_answer.set()


def test_a_connect_function_opens_each_connection(postgres_url):
    opened = []
    is_token_service_up = True

    def connect():
        if not is_token_service_up:
            raise RuntimeError("hunter2")
        opened.append(psycopg.connect(postgres_url.partition("?")[0], row_factory=psycopg.rows.dict_row))
        opened[-1].execute("SET application_name = 'theirs'")
        return opened[-1]

    options = postgres_url.partition("?")[2]
    ledger = open_ledger(f"postgresql://only-a-name/agents?{options}", connect=connect)
    with useby.Cache("memory://", ledger=ledger) as cache:
        paid = []
        pay = cache.action(name="pay", idempotency_key="{order}")(lambda order: paid.append(order))
        pay(1)
        ledger.close()
        is_token_service_up = False
        with pytest.raises(useby.StoreUnavailable, match=r"connect function raised RuntimeError$"):
            pay(2)
        is_token_service_up = True
        pay(1)
        assert paid == [1]
        assert ledger.connection.ask("SHOW application_name") == ("theirs",)
    assert len(opened) >= 2
    assert all(each.closed for each in opened)
    with pytest.raises(useby.ContractError, match="postgresql://"):
        open_ledger("memory://", connect=connect)


def test_an_interrupt_at_any_point_leaves_no_slot_or_lock_held(ledger):
    transact = ledger.connection.transact

    def write(_=None):
        transact("exclusive", lambda session: session.query("UPDATE totals SET amount = amount"))

    write()
    for _ in at_every_point(write, "ledger/postgres.py", "locking.py", "threading.py", "contextlib.py"):
        write()
    all_in = Barrier(postgres.MOST_CONNECTIONS)
    with ThreadPoolExecutor(all_in.parties) as pool:
        places = pool.map(lambda _: transact("read", lambda _: all_in.wait(10)), range(all_in.parties))
        assert len(set(places)) == all_in.parties
