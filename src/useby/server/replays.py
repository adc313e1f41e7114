"""Snapshots as JSON, at the pace of an eval harness.

Recent ones are kept encoded. The ledger is still asked about each request, so an erased one is never served.
"""

import asyncio
import time
from collections import OrderedDict
from hashlib import sha256
from typing import Any

import msgspec
from msgspec import Struct

from useby.core.ledger import Ledger, Snapshot
from useby.ledger.reports import value_report
from useby.ledger.sql import SQLLedger
from useby.ledger.sqlite import SQLiteConnection

KEPT_BYTES = 32 * 2**20
KEPT_SECONDS = 60.0  # an earlier sighting may yet be written, and change its times
_BYTES_EACH = 600
_LONGEST_ON_THE_LOOP = 2**15
_MOST_AT_ONCE = 2_000


class Replay(Struct, gc=False):
    scope: Snapshot  # its tenant and sharing
    json: bytes
    until: float


def replay_report(snapshot: Snapshot) -> dict[str, Any]:
    return value_report(snapshot) | {"sha256": sha256(snapshot.value).hexdigest()}


def _encoded(snapshot: Snapshot) -> Replay:
    scope = Snapshot(kind=snapshot.kind, tenant=snapshot.tenant, sharing=snapshot.sharing)
    return Replay(scope, msgspec.json.encode(replay_report(snapshot)), time.monotonic() + KEPT_SECONDS)


class Replays:
    """Only the event loop's thread uses it."""

    def __init__(self, ledger: Ledger) -> None:
        connection = getattr(ledger, "connection", None)
        path = connection.path if isinstance(connection, SQLiteConnection) else None
        # With a connection of its own, a SQLite reader waits for nobody, and is done before a thread could wake.
        self._ledger, self._is_local = (SQLLedger(SQLiteConnection(path)), True) if path else (ledger, False)
        self._recent: OrderedDict[str, Replay] = OrderedDict()
        self._bytes = 0
        self._questions: list[tuple[str, asyncio.Future[bool]]] = []
        self._asking: asyncio.Task[None] | None = None

    async def find(self, cache_id: str) -> Replay | None:
        if (known := self._recent.get(cache_id)) is not None and time.monotonic() < known.until:
            if not self._ledger.lacks([cache_id]) if self._is_local else await self._is_still_there(cache_id):
                return known
        self._forget(cache_id)
        kept = (
            self._ledger.snapshot(cache_id)
            if self._is_local
            else await asyncio.to_thread(self._ledger.snapshot, cache_id)
        )
        if kept is None:
            return None
        snapshot = kept.snapshot
        is_short = len(snapshot.value) + len(snapshot.arguments) <= _LONGEST_ON_THE_LOOP
        replay = _encoded(snapshot) if is_short else await asyncio.to_thread(_encoded, snapshot)
        self._remember(cache_id, replay)
        return replay

    def close(self) -> None:
        self._ledger.close()

    def _remember(self, cache_id: str, replay: Replay) -> None:
        self._forget(cache_id)
        self._recent[cache_id] = replay
        self._bytes += _BYTES_EACH + len(replay.json)
        while self._bytes > KEPT_BYTES:
            self._forget(next(iter(self._recent)))

    def _forget(self, cache_id: str) -> None:
        if (replay := self._recent.pop(cache_id, None)) is not None:
            self._bytes -= _BYTES_EACH + len(replay.json)

    async def _is_still_there(self, cache_id: str) -> bool:
        """Requests that arrive during one query share the next."""
        answer: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._questions.append((cache_id, answer))
        if self._asking is None or self._asking.done():
            self._asking = asyncio.create_task(self._ask())
        return await answer

    async def _ask(self) -> None:
        while batch := self._questions[:_MOST_AT_ONCE]:
            del self._questions[:_MOST_AT_ONCE]
            ids = {cache_id for cache_id, _ in batch}
            try:
                lacking = await asyncio.to_thread(self._ledger.lacks, list(ids))
            except Exception:
                lacking = ids  # each request then reads for itself, and reports its own error
            for cache_id, answer in batch:
                if not answer.done():
                    answer.set_result(cache_id not in lacking)
