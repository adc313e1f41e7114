"""The store's files: creating them, and noticing when they are damaged, replaced or restored from a copy."""

import mmap
import os
import random
import time
from contextlib import suppress

import apsw

from useby.stores.database import make_private_directory, make_private_file

# In the name, so that releases with different layouts can share a directory. The store is disposable.
DATABASE = "store-1.db"

# The words of the signal file, which every process maps.
GENERATION = 0  # changes when what a process remembers may be outdated
COMMITS = 1  # changes at every commit
LAST_INVALIDATION = 2  # a database that knows of none this late has been put back from a copy
_SIGNAL_BYTES = 64
PAGE_BYTES = 4096

# `leases` also holds the store's counter, under the empty key: a claim then writes one page, not two.
_SCHEMA = """
CREATE TABLE meta (floor INTEGER NOT NULL, changed INTEGER NOT NULL, tags INTEGER NOT NULL, born TEXT NOT NULL);
CREATE TABLE entries (
    id INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, stamp INTEGER NOT NULL, keep_until REAL NOT NULL,
    digest TEXT, family TEXT NOT NULL, tags TEXT, pins TEXT, blob BLOB NOT NULL
);
CREATE INDEX notes ON entries (family, stamp) WHERE digest IS NULL;
CREATE TABLE leases (key TEXT PRIMARY KEY, ticket INTEGER NOT NULL, since INTEGER, until REAL) WITHOUT ROWID;
CREATE TRIGGER draw_ticket AFTER INSERT ON leases BEGIN
    UPDATE leases SET ticket = max(ticket, new.ticket) WHERE key = '';
END;
CREATE TABLE tags (tag TEXT PRIMARY KEY, stamp INTEGER NOT NULL) WITHOUT ROWID;
CREATE INDEX tags_by_age ON tags (stamp);
CREATE TRIGGER count_tags AFTER INSERT ON tags BEGIN UPDATE meta SET tags = tags + 1; END;
CREATE TABLE holds (owner TEXT PRIMARY KEY, until REAL NOT NULL, tags TEXT NOT NULL);
CREATE TABLE counts (hour INTEGER, counter TEXT, amount REAL NOT NULL, PRIMARY KEY (hour, counter)) WITHOUT ROWID;
INSERT INTO meta VALUES (0, 0, 0, '');
INSERT INTO leases VALUES ('', 0, NULL, NULL);
PRAGMA user_version = 1;
"""

_random = random.SystemRandom()


class Files:
    def __init__(self, directory: str, log_pages: int) -> None:
        self.directory = directory
        self.path = os.path.join(directory, DATABASE)
        self.words: memoryview | None = None
        self._signal_path = os.path.join(directory, "signal")
        self._log_pages = log_pages
        self._inodes: tuple[int, ...] | None = None

    def connect(self) -> apsw.Connection:
        make_private_directory(self.directory)
        make_private_file(self.path)
        self._map_signal()
        self._inodes = self._read_inodes()
        connection = apsw.Connection(self.path)
        try:
            self._prepare(connection)
        except BaseException:
            connection.close(force=True)
            raise
        return connection

    def have_moved(self) -> bool:
        """Whether the directory was removed or its files replaced, so that others no longer see ours."""
        return self._inodes is not None and self._inodes != self._read_inodes()

    def outdate(self) -> None:
        """Any new value will do, so two processes need not take turns."""
        if self.words is not None:
            self.words[GENERATION] = _random.getrandbits(62)

    def forget(self) -> None:
        self.outdate()
        self._inodes = None

    def reset(self) -> None:
        """Empty a damaged file in place, under SQLite's own locks, so that other processes follow."""
        connection = apsw.Connection(self.path)
        try:
            with suppress(apsw.CorruptError, apsw.NotADBError, apsw.SQLError):
                connection.execute("SELECT 1 FROM sqlite_schema").fetchall()
            connection.config(apsw.SQLITE_DBCONFIG_RESET_DATABASE, 1)
            connection.execute("VACUUM")
        finally:
            connection.close(force=True)
        self.outdate()

    def _read_inodes(self) -> tuple[int, ...]:
        try:
            return os.stat(self.path).st_ino, os.stat(self._signal_path).st_ino
        except OSError:
            return ()

    def _map_signal(self) -> None:
        if self._inodes != self._read_inodes():
            self.outdate()
        descriptor = os.open(self._signal_path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            if os.fstat(descriptor).st_size < _SIGNAL_BYTES:
                # Written, not truncated to size: a full disk must fail here, and not as a bus error later.
                os.lseek(descriptor, 0, os.SEEK_END)
                os.write(descriptor, bytes(_SIGNAL_BYTES))
            self.words = memoryview(mmap.mmap(descriptor, _SIGNAL_BYTES)).cast("q")
        finally:
            os.close(descriptor)

    def _born(self) -> str:
        """A file that is written once. A copy of it cannot have its change time."""
        path = os.path.join(self.directory, "born")
        make_private_file(path)
        status = os.stat(path)
        return f"{status.st_ino}:{status.st_ctime_ns}"

    def _prepare(self, db: apsw.Connection) -> None:
        assert self.words is not None
        if db.pragma("journal_mode") != "wal":
            db.pragma("page_size", PAGE_BYTES)
            db.pragma("journal_mode", "wal")
        db.pragma("synchronous", "NORMAL")
        db.pragma("cache_size", -8192)
        db.pragma("wal_autocheckpoint", self._log_pages)
        db.pragma("journal_size_limit", self._log_pages * PAGE_BYTES)
        if self._is_intact(db):
            return
        db.execute("BEGIN IMMEDIATE")
        if not db.pragma("user_version"):
            db.execute(_SCHEMA).fetchall()
        if not self._is_intact(db):
            # Counting from the time puts a new history ahead of any ticket drawn from a lost one.
            now = time.time_ns() // 1000
            floor = db.execute(
                "UPDATE leases SET ticket = max(ticket, ?) + 1 WHERE key = '' RETURNING ticket", (now,)
            ).get
            db.execute("UPDATE meta SET floor = ?1, changed = ?1, born = ?2", (floor, self._born()))
            self.words[LAST_INVALIDATION] = 0
        db.execute("COMMIT")
        self.outdate()

    def _is_intact(self, db: apsw.Connection) -> bool:
        assert self.words is not None
        announced = self.words[LAST_INVALIDATION]  # first: it is written after the commit
        if not db.pragma("user_version"):
            return False
        changed, born = db.execute("SELECT changed, born FROM meta").get
        return bool(born == self._born() and changed >= announced)
