"""Snapshots as JSON or as their exact bytes, at the pace of an eval harness.

Recent ones are kept encoded. The ledger is still asked about each request, so an erased one is never served.
"""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from useby.core.ledger import Ledger, Snapshot
from useby.ledger.sql import SQLLedger
from useby.ledger.sqlite import SQLiteConnection
from useby.server.formats import bytes_headers, replay_report

T = TypeVar("T")
Format = Literal["json", "bytes"]
Key = tuple[str, Format]  # with a cache_id

KEPT_BYTES = 16 * 2**20
KEPT_SECONDS = 60.0  # an earlier sighting may yet be written, and change its times
_BYTES_EACH = 1_000
_LONGEST_ON_THE_LOOP = 2**17
_MOST_AT_ONCE = 32
_JSON_HEADERS = {"content-type": "application/json"}


class Replay(Struct, gc=False):
    scope: Snapshot  # its tenant and sharing
    body: bytes
    headers: dict[str, str]
    until: float


def _encoded(snapshot: Snapshot, format: Format) -> Replay:
    scope = Snapshot(kind=snapshot.kind, tenant=snapshot.tenant, sharing=snapshot.sharing)
    until = time.monotonic() + KEPT_SECONDS
    if format == "bytes":
        return Replay(scope, snapshot.value, bytes_headers(snapshot.value), until)
    return Replay(scope, msgspec.json.encode(replay_report(snapshot)), _JSON_HEADERS, until)


def _read(ledger: Ledger, wanted: Sequence[Key], known: dict[Key, Replay]) -> dict[Key, Replay | Snapshot]:
    """A long snapshot is left for its own request to encode, so that the others do not wait for it."""
    gone = ledger.lacks([id for id, _ in known])
    found: dict[Key, Replay | Snapshot] = {key: replay for key, replay in known.items() if key[0] not in gone}
    if unknown := {*wanted} - known.keys():
        read = {kept.snapshot.cache_id: kept.snapshot for kept in ledger.snapshots_by_id([id for id, _ in unknown])}
        for id, format in unknown:
            if (snapshot := read.get(id)) is not None:
                is_short = len(snapshot.value) + len(snapshot.arguments) <= _LONGEST_ON_THE_LOOP
                found[id, format] = _encoded(snapshot, format) if is_short else snapshot
    return found


async def _in_place(work: Callable[..., T], *args: Any) -> T:
    return work(*args)


class Replays:
    """Requests that arrive together share one query. Only the event loop's thread uses it."""

    def __init__(self, ledger: Ledger) -> None:
        connection = getattr(ledger, "connection", None)
        path = connection.path if isinstance(connection, SQLiteConnection) else None
        # With a connection of its own, a SQLite reader waits for nobody, and is done before a thread could wake.
        self._ledger = SQLLedger(SQLiteConnection(path)) if path else ledger
        self._perform: Any = _in_place if path else asyncio.to_thread
        # A query over the network costs more than a request. Three turns of the loop let more arrive to share it.
        self._turns_to_gather = 0 if path else 3
        self._recent: OrderedDict[Key, Replay] = OrderedDict()
        self._bytes = 0
        self._waiting: list[tuple[Key, asyncio.Future[Replay | Snapshot | None]]] = []
        self._reader: asyncio.Task[None] | None = None

    async def find(self, cache_id: str, format: Format) -> Replay | None:
        key = (cache_id, format)
        answer: asyncio.Future[Replay | Snapshot | None] = asyncio.get_running_loop().create_future()
        self._waiting.append((key, answer))
        if self._reader is None or self._reader.done():
            self._reader = asyncio.create_task(self._answer_all())
        try:
            found = await answer
        except Exception:  # it may have been another request's snapshot that was damaged
            found = (await self._perform(_read, self._ledger, [key], {})).get(key)
        if isinstance(found, Snapshot):
            found = await asyncio.to_thread(_encoded, found, format)
        if found is not self._recent.get(key):
            self._remember(key, found)
        return found

    def close(self) -> None:
        self._ledger.close()

    async def _answer_all(self) -> None:
        while self._waiting:
            for _ in range(self._turns_to_gather):
                await asyncio.sleep(0)
            batch = self._waiting[:_MOST_AT_ONCE]
            del self._waiting[:_MOST_AT_ONCE]
            keys, now = [key for key, _ in batch], time.monotonic()
            known = {key: replay for key in keys if (replay := self._recent.get(key)) and now < replay.until}
            found, failure = {}, None
            try:
                found = await self._perform(_read, self._ledger, keys, known)
            except Exception as error:
                failure = error
            for key, answer in batch:
                if not answer.cancelled():
                    answer.set_exception(failure) if failure else answer.set_result(found.get(key))

    def _remember(self, key: Key, replay: Replay | None) -> None:
        self._forget(key)
        if replay is not None and len(replay.body) < KEPT_BYTES // 2:
            self._recent[key] = replay
            self._bytes += _BYTES_EACH + len(replay.body)
        while self._bytes > KEPT_BYTES:
            self._forget(next(iter(self._recent)))

    def _forget(self, key: Key) -> None:
        if (replay := self._recent.pop(key, None)) is not None:
            self._bytes -= _BYTES_EACH + len(replay.body)
