"""The questions whose answers are stored, found by similarity. One index holds one function in one scope.

An index only proposes keys. The entry under a key faces every check that an exact hit does, so an index that is
behind or damaged can cost a hit, and cannot serve a value that has ended.
"""

import threading
from contextlib import suppress
from itertools import islice
from statistics import median
from typing import Any, Protocol

import numpy as np
from msgspec import Struct

from useby.core.ext import Engine
from useby.semantic.embedder import Vector
from useby.semantic.feed import NoteFeed
from useby.semantic.graph import SHORTLIST, Graph, scan, signs

MOST_QUESTIONS = 250_000
# Up to this many, comparing with every one is quicker than a graph, and exact.
_MOST_WITHOUT_GRAPH = 512
# How many join the graph at one lookup. No call waits long for it, and the rest are still found by a scan.
_LEAST_LINKED = 16
_MOST_LINKED = 500
_PURGE_SECONDS = 60.0


class StoredQuestion(Struct, frozen=True, array_like=True, gc=False):
    """A question that has an entry of its own."""

    key: str
    question: str
    group: str = ""  # it shares this with the questions whose outdated answers its own has replaced


class IndexedQuestion(Struct, frozen=True, array_like=True, gc=False):
    """A question, and the key of the entry that answers it."""

    key: str
    question: str
    until: float  # when that entry's own lifetime ends
    digest: str  # of its answer
    # Questions that share one of these were seen to have the same answer.
    groups: tuple[str, ...]
    # For a rewording, which has no entry of its own: the questions whose answers a judge allowed it.
    matches: tuple[StoredQuestion, ...] = ()


# Questions with their cosine similarities, the highest first.
Neighbours = list[tuple[float, IndexedQuestion]]


class Index(Protocol):
    """Its methods block, and may raise `StoreUnavailable`. Vectors are of unit length."""

    @property
    def held(self) -> int:
        """How many vectors it keeps in this process."""

    def nearest(self, vector: Vector, count: int, now: float) -> Neighbours:
        """Up to `count` of the nearest questions that have not ended."""

    def add(self, known: IndexedQuestion, vector: Vector, now: float) -> None:
        """Add a question for every process, in place of any that has its key."""

    def remove(self, known: IndexedQuestion, now: float) -> None:
        """Remove a question for every process."""


class _Note(Struct, array_like=True, gc=False):
    question: IndexedQuestion
    vector: bytes  # one signed byte for each dimension. It is empty once the question has been removed.


def _id(key: str) -> int:
    """A key as the integer that usearch needs. It is the same in every process."""
    return int(key[-15:], 16)


class LocalIndex:
    """The store's notes hold the vectors. Each process reads them all, and searches a usearch graph of their signs."""

    def __init__(self, engine: Engine, space: str) -> None:
        self._notes = engine.notes(space, _Note)
        self._graph_notes = engine.notes(f"{space}:graph", bytes)
        self._feed = NoteFeed(self._notes)
        self._lock = threading.Lock()
        self._purged_at = -np.inf
        self._graph: Graph | None = None
        self._empty()

    def _empty(self) -> None:
        self._rows: dict[int, int] = {}  # by id
        self._unlinked: dict[int, int] = {}  # those of `_rows` that the graph lacks, which are scanned
        # These four have a row for each question. One that is dropped leaves None, until a purge closes the gaps.
        self._known: list[IndexedQuestion | None] = []
        self._vectors: Any = None
        self._signs: Any = None
        self._scales: Any = None  # one over the length of each

    @property
    def held(self) -> int:
        return len(self._known)

    def add(self, known: IndexedQuestion, vector: Vector, now: float) -> None:
        # Only a vector's direction matters, so it is scaled to fill a byte. That takes a quarter of the room.
        small = np.rint(vector * (127 / np.abs(vector).max())).astype(np.int8)
        self._notes.put(known.key, _Note(known, small.tobytes()), known.until - now)

    def remove(self, known: IndexedQuestion, now: float) -> None:
        # The other processes follow what is written, and would not see a note that was only deleted.
        self._notes.put(known.key, _Note(known, b""), max(known.until - now, 0.0))

    def nearest(self, vector: Vector, count: int, now: float) -> Neighbours:
        with self._lock:
            self._catch_up(len(vector), now)
            most_unlinked = _MOST_WITHOUT_GRAPH if self._graph is None else _LEAST_LINKED
            if len(self._unlinked) > most_unlinked:
                self._link_some(len(vector), now)
            if not (rows := self._shortlist(vector)):
                return []
            similarities = self._vectors.take(rows, 0).astype(np.float32).dot(vector) * self._scales.take(rows)
            best = similarities.argsort()[::-1][: 2 * count]  # with some to spare for those that have ended
            found = zip(similarities[best].tolist(), [self._known[rows[n]] for n in best.tolist()], strict=True)
            return [(similarity, known) for similarity, known in found if known and known.until > now][:count]

    def _shortlist(self, vector: Vector) -> list[int]:
        """The rows that are worth comparing in full: the graph's nearest, and the nearest that it lacks."""
        rows = list(self._unlinked.values())
        if self._graph is None:
            return rows
        wanted = signs(vector)
        if len(rows) > SHORTLIST:
            rows = [rows[n] for n in scan(self._signs.take(rows, 0), wanted).tolist()]
        return rows + [self._rows[each] for each in self._graph.search(wanted) if each in self._rows]

    def _link_some(self, width: int, now: float) -> None:
        """Move a batch of the scanned questions into the graph."""
        if self._graph is None:
            self._graph = Graph(self._graph_notes, width)
            self._reconcile()
        if ids := list(islice(self._unlinked, _MOST_LINKED)):
            rows = [self._unlinked.pop(each) for each in ids]
            self._graph.add(ids, self._signs.take(rows, 0))
            # A saved graph is discarded once half of its entries have expired.
            self._graph.save_if_due(lambda: median(known.until for known in self._known if known) - now)

    def _reconcile(self) -> None:
        """Make the graph and the scanned questions together cover exactly those that are held."""
        if self._graph is not None:
            self._graph.remove(self._graph.ids - self._rows.keys())
            self._unlinked = {each: row for each, row in self._rows.items() if each not in self._graph.ids}

    def _catch_up(self, width: int, now: float) -> None:
        """Take in what any process has added or removed since the last lookup."""
        changes = self._feed.changes()
        if changes.is_reset:
            self._empty()
        new: dict[str, _Note] = {}
        for key, note in changes.notes:
            with suppress(ValueError):  # a damaged key
                self._drop(_id(key))
                new.pop(key, None)
                if note is not None and note.question.until > now and len(note.vector) == width:
                    new[key] = note
        if new:
            vectors = np.frombuffer(b"".join(note.vector for note in new.values()), np.int8).reshape(-1, width)
            self._append([note.question for note in new.values()], vectors)
        if changes.is_reset:
            self._reconcile()
        if now - self._purged_at > _PURGE_SECONDS or len(self._known) > MOST_QUESTIONS:
            self._purge(now)

    def _append(self, known: list[IndexedQuestion], vectors: Any) -> None:
        start = len(self._known)
        end = start + len(known)
        scales = np.einsum("ij,ij->i", vectors, vectors, dtype=np.float32) ** -0.5
        self._vectors = _extended(self._vectors, start, vectors)
        self._signs = _extended(self._signs, start, signs(vectors))
        self._scales = _extended(self._scales, start, scales)
        self._known += known
        rows = dict(zip((_id(each.key) for each in known), range(start, end), strict=True))
        self._rows |= rows
        self._unlinked |= rows

    def _drop(self, id_: int) -> None:
        if (row := self._rows.pop(id_, None)) is not None:
            self._known[row] = None
            if self._unlinked.pop(id_, None) is None and self._graph is not None:
                self._graph.remove([id_])

    def _purge(self, now: float) -> None:
        """Drop the questions that have ended. Once most rows are gaps, or there are too many, build them anew."""
        self._purged_at = now
        live = [(row, known) for row, known in enumerate(self._known) if known and known.until > now]
        if 2 * len(live) < len(self._known) or len(self._known) > MOST_QUESTIONS:
            live = live[-MOST_QUESTIONS * 3 // 4 :]  # the newest, with room to grow before the next purge
            vectors = self._vectors
            self._empty()
            if live:
                self._append([known for _, known in live], vectors[[row for row, _ in live]])
            self._reconcile()
        elif len(live) < len(self._rows):
            for known in self._known:
                if known and known.until <= now:
                    self._drop(_id(known.key))


def _extended(array: Any, used: int, rows: Any) -> Any:
    """The array with `rows` after its first `used`. It doubles when it is full, so that adding stays cheap."""
    end = used + len(rows)
    if array is None or end > len(array):
        old = array
        array = np.empty((2 * end, *rows.shape[1:]), rows.dtype)
        if used:
            array[:used] = old[:used]
    array[used:end] = rows
    return array
