"""The ledger protocol in SQL, once for every database."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any, TypeVar

import msgspec

from useby.core.errors import ContractError, LedgerUnavailable
from useby.core.ledger import (
    DEFAULT_RETENTION,
    Action,
    ChainedStep,
    KeptSnapshot,
    Ledger,
    Run,
    RunKey,
    Snapshot,
    Step,
)
from useby.core.store import DEFAULT_MAX_BYTES
from useby.ledger import removal
from useby.ledger.chain import digest_of, erased, first_hash, next_hash
from useby.ledger.connection import Access, Connection, Row, Session
from useby.ledger.packing import SNAPSHOTS, STEPS, Blobs, Damaged, Packed, seal, unpack, unseal

T = TypeVar("T")

_ROW_BYTES = 250  # what a snapshot's columns and indexes take
_LONGEST_EVICTION = 0.5


def _later(table: str, column: str) -> str:
    old, new = f"{table}.{column}", f"excluded.{column}"
    return f"{column} = CASE WHEN {new} > {old} THEN {new} ELSE {old} END"


def _of_first_sighting(column: str) -> str:
    is_earlier = "excluded.first_seen < snapshots.first_seen"
    return f"{column} = CASE WHEN {is_earlier} THEN excluded.{column} ELSE snapshots.{column} END"


_PUT_BLOB = "INSERT INTO blobs VALUES (?, ?) ON CONFLICT DO NOTHING"
_PUT_SNAPSHOT = (
    "INSERT INTO snapshots VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (cache_id) DO UPDATE SET "
    + (
        ", ".join(
            [_later("snapshots", column) for column in ("last_seen", "keep_until", "promised_until", "in_run")]
            + [_of_first_sighting(column) for column in ("first_seen", "arguments", "body")]
        )
    )
)
_PUT_STEP = "INSERT INTO steps VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
_RUN = "id, tenant, started_at, updated_at, steps, head, attempts, openings, is_held"
_PUT_RUN = f"INSERT INTO runs ({_RUN}, keep_until) VALUES (?, ?, ?, ?, 0, ?, ?, ?, ?, ?) ON CONFLICT (id, tenant) "
_THE_RUN = "tenant = ? AND id = ?"
_ADVANCE = "UPDATE runs SET steps = ?, head = ?, updated_at = ?, keep_until = ? WHERE number = ?"
_WHOLE = "t.body, t.arguments, a.data, t.value, v.data"
_SHORT = "t.body" + "".join(
    f", CASE WHEN length({blob}.data) > {{0}} THEN NULL ELSE {column} END"
    for blob, column in (("a", "t.arguments"), ("a", "a.data"), ("v", "t.value"), ("v", "v.data"))
)
_WITH_BLOBS = "t LEFT JOIN blobs a ON a.digest = t.arguments LEFT JOIN blobs v ON v.digest = t.value"
_SNAPSHOTS = f"SELECT t.first_seen, t.last_seen, t.promised_until, {_WHOLE} FROM snapshots {_WITH_BLOBS} WHERE "
_ACTIONS = "SELECT id, key, state, owner, alive_until, body FROM actions WHERE "
_UNSETTLED = "state IN ('running', 'failed')"


class _Batch:
    """Steps made ready outside the transaction, so that others wait on it for less."""

    def __init__(self, retention: float) -> None:
        self._retention = retention
        self.blobs = Blobs()
        self.snapshots: list[Row] = []
        self.steps: dict[RunKey, list[tuple[str, Step, Packed]]] = defaultdict(list)

    def add_snapshot(self, kept: KeptSnapshot, in_run: int = 0) -> int:
        snapshot = kept.snapshot
        arguments, value, body = self.blobs.pack(snapshot)
        size = _ROW_BYTES + len(body) + len(snapshot.arguments) + len(snapshot.value)
        # Repeated hits go unnoticed, so the time counts from the last moment that there could be one.
        keep_until = max(kept.last_seen, snapshot.expires_at) + self._retention
        seen = (snapshot.cache_id, snapshot.tenant, kept.first_seen, kept.last_seen)
        self.snapshots.append((*seen, keep_until, kept.promised_until, in_run, size, arguments, value, body))
        return size

    def add_step(self, key: RunKey, step: Step, digest: str) -> None:
        self.steps[key].append((digest, step, self.blobs.pack(step)))
        if step.cache_id and step.value:
            snapshot = Snapshot(**{name: getattr(step, name) for name in Snapshot.__struct_fields__})
            # A semantic hit has another call's value, and that call's snapshot must come first.
            first_seen = math.nextafter(step.as_of, math.inf) if step.matched else step.as_of
            self.add_snapshot(KeptSnapshot(snapshot, first_seen, step.at), in_run=1)

    def seal(self, *, squeeze: bool) -> None:
        self._blob_rows = self.blobs.rows(squeeze=squeeze)
        self.snapshots.sort(key=itemgetter(0))

    def write_values(self, session: Session) -> None:
        session.each(_PUT_BLOB, self._blob_rows)
        session.each(_PUT_SNAPSHOT, self.snapshots)


class SQLLedger(Ledger):
    def __init__(
        self, connection: Connection, *, retention: float = DEFAULT_RETENTION, max_bytes: int = DEFAULT_MAX_BYTES
    ) -> None:
        self.connection, self.retention, self.max_bytes = connection, retention, max_bytes
        self.where = connection.where
        self._excess = 0  # bytes still to evict

    def put_snapshots(self, snapshots: Sequence[KeptSnapshot]) -> None:
        batch = _Batch(self.retention)
        size = sum(map(batch.add_snapshot, snapshots))
        batch.seal(squeeze=False)  # it would cost more than the miss that made the value

        def put(session: Session) -> int:
            batch.write_values(session)
            # Only an upper bound, since some were here already. The true sum is taken when this passes the cap.
            sql = "UPDATE totals SET amount = amount + ? WHERE name = 'loose bytes' RETURNING amount"
            return int(session.query(sql, (size,))[0][0])

        if self._transact("lazy", put) > self.max_bytes or self._excess:
            with suppress(LedgerUnavailable):  # they are written, and the next batch tries again
                self._evict("tidy")

    def lacks(self, cache_ids: Sequence[str]) -> set[str]:
        # Nearly all are there, and each row that comes back costs a turn at the GIL.
        sql = f"""SELECT column1 FROM (VALUES {",".join(["(?)"] * len(cache_ids))}) asked
            WHERE NOT EXISTS (SELECT 1 FROM snapshots WHERE cache_id = column1)"""
        rows = self._transact("glance", lambda session: session.query(sql, cache_ids)) if cache_ids else []
        return {row[0] for row in rows}

    def snapshot(self, cache_id: str) -> KeptSnapshot | None:
        return next(iter(self._select(_kept, f"{_SNAPSHOTS}t.cache_id = ?", cache_id)), None)

    def snapshots_by_id(self, cache_ids: Sequence[str]) -> list[KeptSnapshot]:
        sql = f"{_SNAPSHOTS}t.cache_id IN ({','.join('?' * len(cache_ids))})"
        return self._select(_kept, sql, *cache_ids) if cache_ids else []

    def snapshots(self, after: str = "", limit: int = 1000) -> list[KeptSnapshot]:
        return self._select(_kept, f"{_SNAPSHOTS}t.cache_id > ? ORDER BY t.cache_id LIMIT ?", after, limit)

    def keep(self, cache_id: str, until: float) -> bool:
        sql = """UPDATE snapshots SET promised_until = CASE WHEN promised_until < ? THEN ? ELSE promised_until END
            WHERE cache_id = ? RETURNING 1"""
        return self._change("durable", sql, float(until), float(until), cache_id)

    def promised_until(self, cache_id: str) -> float | None:
        sql = "SELECT promised_until FROM snapshots WHERE cache_id = ?"
        return next((row[0] for row in self._transact("glance", lambda session: session.query(sql, (cache_id,)))), None)

    def open_run(self, key: RunKey, now: float, *, is_retry: bool = False) -> Run:
        sql = f"""{_PUT_RUN} DO UPDATE SET openings = runs.openings + 1, attempts = runs.attempts + ?,
            {_later("runs", "keep_until")} RETURNING {_RUN}"""
        values = (key[1], key[0], now, now, first_hash(key), 1, 1, 0, now + self.retention, int(is_retry))
        # The first step's commit makes it durable.
        return _run(self._transact("eager", lambda session: session.query(sql, values))[0])

    def append(self, steps: Sequence[tuple[RunKey, Step]]) -> set[RunKey]:
        batch = _Batch(self.retention)
        for key, step in steps:
            batch.add_step(key, step, digest_of(step))
        batch.seal(squeeze=True)

        def append(session: Session) -> set[RunKey]:
            heads = {key: self._lock_run(session, key) for key in sorted(batch.steps)}
            if gone := {key for key, head in heads.items() if head is None}:
                return gone
            batch.write_values(session)
            for key, head in heads.items():
                assert head is not None
                self._chain(session, key, head, batch.steps[key])
            return set()

        if (gone := self._transact("durable", append)) and (rest := [each for each in steps if each[0] not in gone]):
            gone |= self.append(rest)
        return gone

    def run(self, key: RunKey) -> Run | None:
        return next(iter(self._select(_run, f"SELECT {_RUN} FROM runs WHERE {_THE_RUN}", *key)), None)

    def runs(
        self,
        *,
        id: str | None = None,
        tenant: str | None = None,
        saw: str | None = None,
        since: float | None = None,
        until: float | None = None,
        after: tuple[float, RunKey] | None = None,
        limit: int = 50,
    ) -> list[Run]:
        filters = {
            "id = ?": id,
            "tenant = ?": tenant,
            "number IN (SELECT run FROM steps WHERE cache_id = ?)": saw,
            "started_at >= ?": since,
            "started_at < ?": until,
        }
        terms = [term for term, value in filters.items() if value is not None]
        values = [value for value in filters.values() if value is not None]
        if after is not None:
            terms.append("(started_at, tenant, id) < (?, ?, ?)")
            values += [after[0], *after[1]]
        order = "ORDER BY started_at DESC, tenant DESC, id DESC LIMIT ?"
        return self._select(
            _run, f"SELECT {_RUN} FROM runs WHERE {' AND '.join(terms) or 'TRUE'} {order}", *values, limit
        )

    def steps(self, key: RunKey, after: int = 0, limit: int = 1000, *, longest: int | None = None) -> list[ChainedStep]:
        columns = _WHOLE if longest is None else _SHORT.format(int(longest))
        sql = f"""SELECT t.position, t.digest, t.hash, {columns} FROM steps {_WITH_BLOBS}
            WHERE t.run = (SELECT number FROM runs WHERE {_THE_RUN}) AND t.position > ? ORDER BY t.position LIMIT ?"""
        return self._select(_chained, sql, *key, after, limit)

    def hold(self, key: RunKey, is_held: bool = True) -> bool:
        return self._change("durable", f"UPDATE runs SET is_held = ? WHERE {_THE_RUN} RETURNING 1", int(is_held), *key)

    def restore(self, run: Run, steps: Sequence[ChainedStep], now: float) -> None:
        key, keep_until = run.key, max(now, run.updated_at) + self.retention
        merge = ", ".join(
            _later("runs", column) for column in ("updated_at", "attempts", "openings", "is_held", "keep_until")
        )
        counts = (run.attempts, run.openings, int(run.is_held), keep_until)

        def restore(session: Session) -> None:
            values = (run.id, run.tenant, run.started_at, run.updated_at, first_hash(key), *counts)
            session.query(f"{_PUT_RUN} DO UPDATE SET {merge}", values)
            head = self._lock_run(session, key)
            assert head is not None
            if not (new := [each for each in steps if each.position > head[1]]):
                return
            if next_hash(head[2], new[0].digest) != new[0].hash:
                raise ContractError(f"The ledger {self.where} already has a run {run.id!r}, with other steps.")
            batch = _Batch(self.retention)
            for each in new:
                batch.add_step(key, each.step, each.digest)
            batch.seal(squeeze=True)
            batch.write_values(session)
            self._chain(session, key, head, batch.steps[key])

        self._transact("durable", restore)

    def claim_action(self, action: Action) -> Action | None:
        sql = "INSERT INTO actions VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING RETURNING 1"
        row = (action.id, action.step.tenant, action.key, action.state, action.owner, action.alive_until)
        while not self._change("durable", sql, *row, seal(action.step)):
            if (found := self.action(action.id)) is not None:  # unless it was released meanwhile
                return found
        return None

    def change_action(self, id: str, owner: str, to: Action | None, *, durable: bool = True) -> bool:
        access: Access = "durable" if durable else "eager"
        where = f"WHERE id = ? AND owner = ? AND {_UNSETTLED} RETURNING 1"
        if to is None:
            return self._change(access, f"DELETE FROM actions {where}", id, owner)
        sql = f"UPDATE actions SET state = ?, body = ? {where}"
        return self._change(access, sql, to.state, seal(to.step), id, owner)

    def extend_actions(self, owned: Sequence[tuple[str, str]], until: float) -> None:
        sql = "UPDATE actions SET alive_until = ? WHERE id = ? AND owner = ? AND state = 'running'"
        self._transact("lazy", lambda session: session.each(sql, [(until, *each) for each in sorted(owned)]))

    def action(self, id: str) -> Action | None:
        return next(iter(self._select(_action, f"{_ACTIONS}id = ?", id)), None)

    def actions(self, after: str = "", limit: int = 1000, *, unsettled: bool = False) -> list[Action]:
        sql = f"{_ACTIONS}id > ? AND {_UNSETTLED if unsettled else 'TRUE'} ORDER BY id LIMIT ?"
        return self._select(_action, sql, after, limit)

    def collect(self, now: float) -> dict[str, int]:
        removed = self._transact("tidy", lambda session: removal.drop_expired(session, now))
        if not any(removed.values()):
            removed["snapshots"] = self._evict("tidy")
        return removed

    def erase(self, tenant: str, now: float) -> dict[str, int]:
        if not tenant:
            raise ContractError("Erasing needs the name of a tenant.")

        def erase(session: Session) -> dict[str, int]:
            runs = session.query("SELECT number FROM runs WHERE tenant = ?", (tenant,))
            steps = sum(removal.drop_run(session, number) for (number,) in runs)
            steps += self._blank_steps(session, tenant, now)
            # The hash of each key stays, so that the action still cannot run twice.
            actions = session.query(
                "UPDATE actions SET tenant = '', key = '', state = 'erased', body = ? WHERE tenant = ? RETURNING 1",
                (seal(Step(kind="erased", at=now)), tenant),
            )
            snapshots = removal.drop_tenants_snapshots(session, tenant)
            return {"runs": len(runs), "steps": steps, "snapshots": snapshots, "actions": len(actions)}

        removed = self._transact("exclusive", erase)
        self.connection.scrub()
        return removed

    def close(self) -> None:
        self.connection.close()

    def _blank_steps(self, session: Session, tenant: str, now: float) -> int:
        """Empty a tenant's steps in others' runs. Their digests stay, and a new step says which they were."""
        rows = session.query(
            """SELECT s.cache_id, s.arguments, s.value, s.body, s.run, s.position, r.tenant, r.id, r.attempts
            FROM steps s JOIN runs r ON r.number = s.run WHERE s.guest = ? ORDER BY s.run, s.position""",
            (tenant,),
        )
        session.each(
            """UPDATE steps SET guest = NULL, cache_id = NULL, arguments = NULL, value = NULL, body = ?
            WHERE run = ? AND position = ?""",
            [(seal(erased(unseal(STEPS, row[3]))), *row[4:6]) for row in rows],
        )
        removal.release(session, rows)
        positions: dict[tuple[str, str, int], list[int]] = defaultdict(list)
        for row in rows:
            positions[row[6:]].append(row[5])
        for (owner, id, attempt), blanked in positions.items():
            step = Step(
                kind="erasure", at=float(now), attempt=attempt, opening=0, value=msgspec.msgpack.encode(blanked)
            )
            head = self._lock_run(session, (owner, id))
            assert head is not None
            self._chain(session, (owner, id), head, [(digest_of(step), step, (None, None, seal(step)))])
        return len(rows)

    def _lock_run(self, session: Session, key: RunKey) -> Row | None:
        sql = f"SELECT number, steps, head, updated_at, keep_until FROM runs WHERE {_THE_RUN}"
        return next(iter(session.query(f"{sql} {self.connection.for_update}", key)), None)

    def _chain(self, session: Session, key: RunKey, head: Row, steps: Sequence[tuple[str, Step, Packed]]) -> None:
        number, position, last_hash, updated_at, keep_until = head
        rows = []
        for digest, step, packed in steps:
            position, last_hash, updated_at = position + 1, next_hash(last_hash, digest), max(updated_at, step.at)
            guest = step.tenant if step.tenant not in ("", key[0]) else None
            hashes = (bytes.fromhex(digest), bytes.fromhex(last_hash))
            rows.append((number, position, *hashes, guest, step.cache_id or None, *packed))
        session.each(_PUT_STEP, rows)
        session.query(_ADVANCE, (position, last_hash, updated_at, max(keep_until, updated_at + self.retention), number))

    def _evict(self, access: Access) -> int:
        """In short transactions, and not for long: the keeper has leases to renew."""
        if not self._excess:
            self._excess = self._transact(access, lambda session: removal.measure_excess(session, self.max_bytes))
        evicted, give_up_at = 0, time.monotonic() + _LONGEST_EVICTION
        while self._excess and time.monotonic() < give_up_at:
            count, freed = self._transact(access, lambda session: removal.evict(session, self._excess))
            evicted, self._excess = evicted + count, max(self._excess - freed, 0) if count else 0
        return evicted

    def _select(self, build: Callable[[Row], T], sql: str, *parameters: Any) -> list[T]:
        rows = self._transact("read", lambda session: session.query(sql, parameters))
        try:
            return [build(row) for row in rows]
        except Damaged as error:
            raise self._damaged(error) from None

    def _change(self, access: Access, sql: str, *parameters: Any) -> bool:
        return bool(self._transact(access, lambda session: session.query(sql, parameters)))

    def _transact(self, access: Access, work: Callable[[Session], T]) -> T:
        try:
            return self.connection.transact(access, work)
        except Damaged as error:
            raise self._damaged(error) from None

    def _damaged(self, error: Damaged) -> LedgerUnavailable:
        return LedgerUnavailable(f"The ledger {self.where} is damaged, and was left untouched: {error}.")


def _kept(row: Row) -> KeptSnapshot:
    return KeptSnapshot(unpack(SNAPSHOTS, *row[3:]), *row[:3])


def _chained(row: Row) -> ChainedStep:
    return ChainedStep(row[0], row[1].hex(), row[2].hex(), unpack(STEPS, *row[3:]))


def _run(row: Row) -> Run:
    fields: dict[str, Any] = dict(zip(_RUN.split(", "), (*row[:-1], bool(row[-1])), strict=True))
    return Run(**fields)


def _action(row: Row) -> Action:
    return Action(id=row[0], key=row[1], state=row[2], owner=row[3], alive_until=row[4], step=unseal(STEPS, row[5]))
