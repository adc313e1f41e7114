"""The ledger's connection to PostgreSQL, which hosts share. A frozen server is an error, never a hang."""

import re
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import count
from typing import Any, TypeVar
from zlib import crc32

from useby.core.errors import ContractError, LedgerUnavailable, missing_extra
from useby.core.ext import fork, interrupts
from useby.core.ledger import FORMAT
from useby.ledger.connection import (
    DURABLE,
    IN_BACKGROUND,
    READ_ONLY,
    SCHEMA,
    TIMEOUT,
    UPGRADES,
    Access,
    Connection,
    Row,
    Session,
    check_format,
    lock_timeout,
    new_schema,
)
from useby.stores.locking import LockBusy, Slots
from useby.stores.server_url import split_url

try:
    import psycopg

    from useby.ledger.postgres_settings import libpq_settings, looked_up_hosts
except ImportError as error:
    raise missing_extra("postgres", error) from error

T = TypeVar("T")

MOST_CONNECTIONS = 8
_DEFAULT_SCHEMA = "useby"
_LEDGER_OPTIONS = ("retention", "max_bytes")
_LOCK_CLASS = int.from_bytes(b"usby")
_TRIES = 5
_TABLES = re.findall(r"CREATE TABLE (\w+)", SCHEMA)
# How long a server may say nothing before it counts as frozen. The worker has leases to renew, so it waits least.
_SILENCE: dict[Access, float] = {"glance": 2.0, "lazy": 2.0, "tidy": 3.0, "exclusive": 3600.0}
_USUAL_SILENCE = TIMEOUT + 5
_RESTING_SECONDS = 5.0


class _TryAgain(Exception):
    """A transaction ended with nothing committed, for a reason that a new connection may not meet."""


class _Database(psycopg.Connection[Row]):
    """libpq would wait for ever on a server that is frozen but still connected."""

    most_silence = _USUAL_SILENCE
    taken_from: object = None  # the application's connection, which would warn if it were collected while open

    def wait(self, gen: Generator[Any, Any, T], *args: Any, **kwargs: Any) -> T:
        return super().wait(self._watched(gen), *args, **kwargs)

    def _watched(self, steps: Generator[Any, Any, T]) -> Generator[Any, Any, T]:
        heard_at = time.monotonic()
        try:
            wanted = next(steps)
            while True:
                if ready := (yield wanted):
                    heard_at = time.monotonic()
                elif time.monotonic() - heard_at > self.most_silence:
                    self.pgconn.finish()
                    raise psycopg.errors.ConnectionTimeout(f"it said nothing for {self.most_silence:g} s")
                wanted = steps.send(ready)
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]


_parents_connections: list[_Database] = []


def _take_over(connect: Callable[[], object]) -> _Database:
    """The session that the application's function opens, without its row factory and other client settings."""
    try:
        theirs = connect()
    except psycopg.Error:
        raise
    except Exception as error:  # such as a token service that is down. Its message may hold a secret
        raise psycopg.OperationalError(f"its connect function raised {type(error).__name__}") from error
    if not isinstance(theirs, psycopg.Connection):
        kind = f"{type(theirs).__module__}.{type(theirs).__name__}"
        raise ContractError(f"The ledger's connect function must return a psycopg.Connection, not a {kind}.")
    theirs.execute("SET client_encoding = 'UTF8'")
    theirs.commit()  # which keeps what the function has set, such as a role
    database = _Database(theirs.pgconn)
    database.taken_from = theirs
    return database


@lru_cache(256)
def _translated(sql: str, schema: str | None) -> bytes:
    """With numbered parameters and, if a schema is given, with it before each table."""
    numbers = count(1)
    if schema is not None:
        sql = re.sub(rf"\b(FROM|JOIN) ({'|'.join(_TABLES)})\b", rf'\1 "{schema}".\2', sql)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql).encode()


class _Session:
    def __init__(self, database: _Database, schema: str | None = None) -> None:
        """Outside a transaction there is no search path, so it needs the schema."""
        self._cursor = psycopg.RawCursor(database)
        self._schema = schema

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        self._cursor.execute(_translated(sql, self._schema), parameters, binary=True)
        return [] if self._cursor.rownumber is None else self._cursor.fetchall()

    def each(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        if len(rows) == 1:
            self.query(sql, rows[0])
        elif rows:
            self._cursor.executemany(_translated(sql, self._schema), rows)


class PostgresConnection(Connection, fork.ForkAware):
    """Settings and locks last for one transaction, so it also works behind a pooler such as PgBouncer.

    It keeps its idle connections itself, because psycopg_pool connects only in threads of its own. There, a server
    that is down or refuses the login costs each caller the whole timeout and hides the cause. And Python 3.12 starts
    no thread at exit, which is when a short script first writes its snapshots.
    """

    for_update = "FOR UPDATE"

    def __init__(self, url: str, connect: Callable[[], object] | None = None) -> None:
        self._connect_function = connect
        keywords = [option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()]
        place, options = split_url(url, "PostgreSQL", ["schema", "ssl", *_LEDGER_OPTIONS, *keywords])
        self.ledger_options = {name: options.pop(name) for name in _LEDGER_OPTIONS if name in options}
        self.schema = options.pop("schema", _DEFAULT_SCHEMA)
        if not re.fullmatch(r"[a-z_][a-z0-9_]{0,62}", self.schema):
            raise ContractError("The PostgreSQL URL's schema takes up to 63 lower-case letters, digits and _.")
        self._settings = libpq_settings(place, options)
        self.where = f"postgresql://{place}"
        if self.schema != _DEFAULT_SCHEMA:
            self.where += f"?schema={self.schema}"
        self._lock = f"{_LOCK_CLASS}, {crc32(self.schema.encode()) >> 1}"
        self._start_unconnected()
        self.watch_forks()

    def forked(self) -> None:
        """The parent's connections are neither used nor closed: closing one would end the parent's session."""
        _parents_connections.extend(self._idle)
        self._start_unconnected()

    def _start_unconnected(self) -> None:
        self._idle: list[_Database] = []
        self._slots = Slots(MOST_CONNECTIONS)
        self._is_prepared = False
        self._resting_until = 0.0

    def exists(self) -> bool:
        return self._use("read", self._format) is not None

    def is_current(self) -> bool:
        return self._use("read", self._format) == FORMAT

    def transact(self, access: Access, work: Callable[[Session], T]) -> T:
        for _ in range(_TRIES - 1):
            with suppress(_TryAgain):
                return self._use(access, partial(self._try, access, work, may_retry=True))
        return self._use(access, partial(self._try, access, work, may_retry=False))

    def _try(self, access: Access, work: Callable[[Session], T], database: _Database, *, may_retry: bool) -> T:
        if not self._is_prepared:
            self._prepare(database)
        try:
            if access in READ_ONLY:  # one round trip, where a transaction takes three
                return work(_Session(database, self.schema))
            self._begin(database, access)
            result = work(_Session(database))
        except psycopg.OperationalError as error:
            # Nothing was committed: it lost a deadlock, or the server had dropped this connection.
            is_timeout = isinstance(error, psycopg.errors.ConnectionTimeout)
            is_deadlock = isinstance(error, psycopg.errors.DeadlockDetected)
            if may_retry and not is_timeout and (database.closed or is_deadlock):
                self.close()
                raise _TryAgain from error
            raise
        database.commit()
        return result

    def ask(self, sql: str) -> Row:
        """One row about the server. It creates nothing."""
        return self._use("read", lambda database: _Session(database).query(sql)[0])

    def scrub(self) -> None:
        """VACUUM FULL would stop the whole fleet while it ran, so the freed space is only made reusable."""
        tables = ", ".join(f'"{self.schema}".{name}' for name in _TABLES)
        self._use("exclusive", lambda database: database.execute(f"VACUUM {tables}".encode()))

    def close(self) -> None:
        idle = self._idle
        self._idle = []
        for database in idle:
            database.close()

    def _begin(self, database: _Database, access: Access) -> None:
        """A newer useby on another host may migrate the ledger at any time, so every write checks its format."""
        cursor = database.execute(self._beginning(access) + b"; SELECT version FROM useby_format")
        while cursor.nextset():
            pass
        check_format(cursor.fetchall()[0][0], self.where)

    def _beginning(self, access: Access) -> bytes:
        """Writers share one lock, which a removal takes for itself."""
        statements = [
            "BEGIN ISOLATION LEVEL READ COMMITTED",
            f'SET LOCAL search_path = "{self.schema}"',
            f"SET LOCAL lock_timeout = {int(lock_timeout(access) * 1000)}",
            "SET LOCAL idle_in_transaction_session_timeout = '30s'",  # a frozen host must not keep its locks
        ]
        if access in DURABLE:
            is_off = "current_setting('synchronous_commit') = 'off'"
            statements.append(f"SELECT set_config('synchronous_commit', 'on', true) WHERE {is_off}")
        else:
            statements.append("SET LOCAL synchronous_commit = off")
        kind = "" if access in ("exclusive", "tidy") else "_shared"
        statements.append(f"SELECT pg_advisory_xact_lock{kind}({self._lock})")
        return "; ".join(statements).encode()

    def _use(self, access: Access, work: Callable[[_Database], T]) -> T:
        """Run one transaction's `work` once there is room for its connection. Its errors become LedgerUnavailable.

        It is no context manager, since an interrupt can come between one's code and its block.
        """
        if access in IN_BACKGROUND and time.monotonic() < self._resting_until:
            raise LedgerUnavailable(f"The ledger {self.where} is unavailable: it timed out a moment ago.")
        try:
            return self._slots.call(lock_timeout(access), self._on_connection, access, work)
        except LockBusy:
            raise LedgerUnavailable(f"The ledger {self.where} is unavailable: all its connections are busy.") from None
        except psycopg.Error as error:
            interrupts.pass_on_interrupt(error)
            if isinstance(error, psycopg.errors.ConnectionTimeout):
                self._resting_until = time.monotonic() + _RESTING_SECONDS
            if isinstance(error, psycopg.errors.UndefinedTable):
                self._is_prepared = False
            # The server's further lines may quote a row.
            cause = error.diag.message_primary or str(error).partition("\n")[0]
            raise LedgerUnavailable(f"The ledger {self.where} is unavailable: {cause}") from error

    def _on_connection(self, access: Access, work: Callable[[_Database], T]) -> T:
        """A connection is used again only if `work` returns. An error may have left it anywhere in an exchange."""
        database = None
        with suppress(IndexError):
            database = self._idle.pop()
        database = database or self._connect()
        database.most_silence = _SILENCE.get(access, _USUAL_SILENCE)
        try:
            result = work(database)
        except BaseException:
            database.close()  # which rolls back, without waiting for a server that may be gone
            raise
        self._resting_until = 0.0
        self._idle.append(database)
        return result

    def _connect(self) -> _Database:
        if self._connect_function is None:
            settings: dict[str, Any] = self._settings | looked_up_hosts(self._settings)
            database = _Database.connect(**settings)
        else:
            database = _take_over(self._connect_function)
        database.autocommit = True
        # A prepared statement outlives its transaction, which many poolers cannot follow.
        database.prepare_threshold = None
        return database

    def _format(self, database: _Database) -> int | None:
        """The ledger's format version, or None if there is no ledger yet."""
        session = _Session(database)
        sql = "SELECT 1 FROM pg_tables WHERE schemaname = ? AND tablename = 'useby_format'"
        if not session.query(sql, (self.schema,)):
            return None
        found: int = session.query(f'SELECT version FROM "{self.schema}".useby_format')[0][0]
        check_format(found, self.where)
        return found

    def _prepare(self, database: _Database) -> None:
        """Of the hosts that start at once, one creates or migrates it in one transaction. The rest find that done."""
        if self._format(database) != FORMAT:
            session = _Session(database)
            database.execute(self._beginning("exclusive"))
            if (found := self._format(database)) is None:
                # IF NOT EXISTS would need the right to create schemas, even where one has been made for us.
                if not session.query("SELECT 1 FROM pg_namespace WHERE nspname = ?", (self.schema,)):
                    session.query(f'CREATE SCHEMA "{self.schema}"')
                tables = new_schema(serial="BIGSERIAL PRIMARY KEY", bytes="BYTEA", keyed="")
                tables = tables.replace(" TEXT", ' TEXT COLLATE "C"')  # pages come in the same order as SQLite's
                database.execute(f"{tables} CREATE TABLE useby_format AS SELECT {FORMAT} AS version".encode())
            for version in range((found or FORMAT) + 1, FORMAT + 1):
                upgrade = UPGRADES[version].format(bytes="BYTEA", keyed="")
                try:
                    database.execute(f"{upgrade}; UPDATE useby_format SET version = {version}".encode())
                except (psycopg.errors.InsufficientPrivilege, psycopg.errors.ReadOnlySqlTransaction) as error:
                    raise LedgerUnavailable(
                        f"The ledger {self.where} has format version {found}, and this role may not upgrade it "
                        f"({error}). Run `useby runs` once as the role that owns its schema."
                    ) from error
            database.commit()
        self._is_prepared = True
