"""The questions whose answers are stored, found by similarity. One index holds one function in one scope."""

import threading
from contextlib import suppress
from importlib import import_module
from typing import Any, Protocol

import msgspec
import numpy as np
from msgspec import Struct

from useby.core.link import Link
from useby.semantic.embedder import Vector
from useby.semantic.feed import Feed

MOST_QUESTIONS = 250_000
# Up to this many, comparing with every one is quicker than a graph, and exact.
_SCANNED = 512
_SHORTLIST = 48
_PURGE_SECONDS = 60.0


class Known(Struct, frozen=True, array_like=True, gc=False):
    key: str
    question: str
    until: float
    digest: str  # of its answer
    # Questions that share one of these were seen to have the same answer.
    groups: tuple[str, ...]


Neighbours = list[tuple[float, Known]]


class Index(Protocol):
    @property
    def held(self) -> int:
        """How many vectors it keeps in this process."""

    def nearest(self, vector: Vector, count: int, now: float) -> Neighbours:
        """With their similarities, the highest first."""

    def add(self, known: Known, vector: Vector, now: float) -> None: ...

    def remove(self, known: Known, now: float) -> None: ...


_decode = msgspec.msgpack.Decoder(tuple[Known, bytes]).decode


def _new_graph(bits: int) -> Any:
    import_module("onnxruntime")  # which crashes the process if it is first imported after usearch 2.26
    from usearch.index import Index

    return Index(ndim=bits, metric="hamming", dtype="b1", expansion_add=64, expansion_search=_SHORTLIST)


class LocalIndex:
    """The store's notes hold the vectors. Each process follows them into a usearch graph of their signs."""

    def __init__(self, link: Link, space: str) -> None:
        self._feed = Feed(link, space)
        self._lock = threading.Lock()
        self._purged_at = -np.inf
        self._empty()

    def _empty(self) -> None:
        self._rows: dict[str, int] = {}
        self._known: list[Known | None] = []
        self._vectors: Any = None
        self._scales: Any = None  # one over the length of each
        self._graph: Any = None

    @property
    def held(self) -> int:
        return len(self._known)

    def add(self, known: Known, vector: Vector, now: float) -> None:
        small = np.rint(vector * (127 / np.abs(vector).max())).astype(np.int8)
        self._feed.write(known.key, msgspec.msgpack.encode((known, small.tobytes())), now, known.until)

    def remove(self, known: Known, now: float) -> None:
        """An empty note tells the other processes."""
        self._feed.write(known.key, b"-", now, max(known.until, now))

    def nearest(self, vector: Vector, count: int, now: float) -> Neighbours:
        with self._lock:
            self._catch_up(len(vector), now)
            if not self._rows:
                return []
            if self._graph is None:
                rows = np.fromiter(self._rows.values(), np.intp)
            else:
                rows = self._graph.search(np.packbits(vector > 0), _SHORTLIST, threads=1).keys.astype(np.intp)
            similarities = self._vectors.take(rows, 0).astype(np.float32).dot(vector) * self._scales[rows]
            best = similarities.argsort()[: -2 * count - 1 : -1]
            found = zip(similarities[best].tolist(), [self._known[row] for row in rows[best].tolist()], strict=True)
            return [(similarity, known) for similarity, known in found if known and known.until > now][:count]

    def _catch_up(self, width: int, now: float) -> None:
        is_fresh, notes = self._feed.news()
        if is_fresh:
            self._empty()
        new = []
        for _, key, blob in notes:
            self._drop(key)
            with suppress(msgspec.DecodeError):
                known, vector = _decode(blob)
                if known.key == key and known.until > now and len(vector) == width and any(vector):
                    new.append((known, vector))
        if new:
            vectors = np.frombuffer(b"".join(vector for _, vector in new), np.int8).reshape(-1, width)
            self._append([known for known, _ in new], vectors)
        if now - self._purged_at > _PURGE_SECONDS or len(self._known) > MOST_QUESTIONS:
            self._purge(now)

    def _append(self, known: list[Known], vectors: Any) -> None:
        start, end = len(self._known), len(self._known) + len(known)
        if self._vectors is None or end > len(self._vectors):
            grown, scales = np.empty((2 * end, vectors.shape[1]), np.int8), np.empty(2 * end, np.float32)
            if start:
                grown[:start], scales[:start] = self._vectors[:start], self._scales[:start]
            self._vectors, self._scales = grown, scales
        self._vectors[start:end] = vectors
        self._scales[start:end] = 1 / np.linalg.norm(vectors.astype(np.float32), axis=1)
        self._known += known
        self._rows |= {each.key: row for row, each in enumerate(known, start)}
        rows = np.arange(start, end)
        if self._graph is None and len(self._rows) > _SCANNED:
            self._graph = _new_graph(-(-vectors.shape[1] // 8) * 8)
            rows = np.fromiter(self._rows.values(), np.intp)
        if self._graph is not None:
            self._graph.add(rows, np.packbits(self._vectors[rows] > 0, axis=1), threads=1)

    def _drop(self, key: str) -> None:
        if (row := self._rows.pop(key, None)) is not None:
            self._known[row] = None
            if self._graph is not None:
                self._graph.remove(row)

    def _purge(self, now: float) -> None:
        self._purged_at = now
        live = [(row, known) for row, known in enumerate(self._known) if known and known.until > now]
        if 2 * len(live) < len(self._known) or len(self._known) > MOST_QUESTIONS:
            live, vectors = live[-MOST_QUESTIONS * 3 // 4 :], self._vectors
            self._empty()
            if live:
                self._append([known for _, known in live], vectors[[row for row, _ in live]])
        elif len(live) < len(self._rows):
            for known in self._known:
                if known and known.until <= now:
                    self._drop(known.key)
