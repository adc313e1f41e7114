"""Snapshots as JSON, at the pace of an eval harness.

Recent ones are kept encoded. The ledger is still asked about each request, so an erased one is never served.
"""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from useby.core.ledger import Ledger, Snapshot
from useby.ledger.reports import decoded, value_report
from useby.ledger.sql import SQLLedger
from useby.ledger.sqlite import SQLiteConnection

T = TypeVar("T")

KEPT_BYTES = 16 * 2**20
KEPT_SECONDS = 60.0  # an earlier sighting may yet be written, and change its times
_BYTES_EACH = 1_000
_LONGEST_ON_THE_LOOP = 2**17
_MOST_AT_ONCE = 32


class Replay(Struct, gc=False):
    scope: Snapshot  # its tenant and sharing
    json: bytes
    until: float


def replay_report(snapshot: Snapshot) -> dict[str, Any]:
    """For msgspec to encode."""
    report = value_report(replace(snapshot, value=b""))
    return report | {"data": _as_json(snapshot.value), "sha256": sha256(snapshot.value).hexdigest()}


def _as_json(value: bytes) -> Any:
    """Most values are JSON's own kinds. A round trip proves it, many times faster than a walk in Python."""
    with suppress(TypeError, ValueError, msgspec.MsgspecError):
        text = msgspec.json.encode(msgspec.msgpack.decode(value))
        if msgspec.msgpack.encode(msgspec.json.decode(text)) == value:
            return msgspec.Raw(text)
    return decoded(value)


def _encoded(snapshot: Snapshot) -> Replay:
    scope = Snapshot(kind=snapshot.kind, tenant=snapshot.tenant, sharing=snapshot.sharing)
    return Replay(scope, msgspec.json.encode(replay_report(snapshot)), time.monotonic() + KEPT_SECONDS)


def _read(ledger: Ledger, ids: Sequence[str], known: dict[str, Replay]) -> dict[str, Replay | Snapshot]:
    """A long snapshot is left for its own request to encode, so that the others do not wait for it."""
    gone = ledger.lacks(list(known))
    found: dict[str, Replay | Snapshot] = {id: replay for id, replay in known.items() if id not in gone}
    for kept in ledger.snapshots_by_id([id for id in ids if id not in known]):
        snapshot = kept.snapshot
        is_short = len(snapshot.value) + len(snapshot.arguments) <= _LONGEST_ON_THE_LOOP
        found[snapshot.cache_id] = _encoded(snapshot) if is_short else snapshot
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
        self._recent: OrderedDict[str, Replay] = OrderedDict()
        self._bytes = 0
        self._waiting: list[tuple[str, asyncio.Future[Replay | Snapshot | None]]] = []
        self._reader: asyncio.Task[None] | None = None

    async def find(self, cache_id: str) -> Replay | None:
        answer: asyncio.Future[Replay | Snapshot | None] = asyncio.get_running_loop().create_future()
        self._waiting.append((cache_id, answer))
        if self._reader is None or self._reader.done():
            self._reader = asyncio.create_task(self._answer_all())
        try:
            found = await answer
        except Exception:  # it may have been another request's snapshot that was damaged
            found = (await self._perform(_read, self._ledger, [cache_id], {})).get(cache_id)
        if isinstance(found, Snapshot):
            found = await asyncio.to_thread(_encoded, found)
        if found is not self._recent.get(cache_id):
            self._remember(cache_id, found)
        return found

    def close(self) -> None:
        self._ledger.close()

    async def _answer_all(self) -> None:
        while batch := self._waiting[:_MOST_AT_ONCE]:
            del self._waiting[:_MOST_AT_ONCE]
            ids, now = [id for id, _ in batch], time.monotonic()
            known = {id: replay for id in ids if (replay := self._recent.get(id)) and now < replay.until}
            found, failure = {}, None
            try:
                found = await self._perform(_read, self._ledger, ids, known)
            except Exception as error:
                failure = error
            for id, answer in batch:
                if not answer.cancelled():
                    answer.set_exception(failure) if failure else answer.set_result(found.get(id))

    def _remember(self, cache_id: str, replay: Replay | None) -> None:
        self._forget(cache_id)
        if replay is not None and len(replay.json) < KEPT_BYTES // 2:
            self._recent[cache_id] = replay
            self._bytes += _BYTES_EACH + len(replay.json)
        while self._bytes > KEPT_BYTES:
            self._forget(next(iter(self._recent)))

    def _forget(self, cache_id: str) -> None:
        if (replay := self._recent.pop(cache_id, None)) is not None:
            self._bytes -= _BYTES_EACH + len(replay.json)
