"""The table of blobs: the long arguments and values of records, where equal bytes are kept once.

A blob's first byte says how it is stored: as it is, deflated, encrypted, or as a node that lists other blobs. A node
holds only names, so it is never encrypted, and what is expired or erased can be removed without reading it.
Whenever a node is in the table, so is everything beneath it, and `pieces` has a row for each of its children.
"""

import zlib
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache

from useby.core.ext import encryption
from useby.ledger.connection import Session
from useby.ledger.pieces import NAME_BYTES, SHORTEST_CUT, Tree
from useby.ledger.sql.statements import select_in

NODE = b"\2"  # then the length of all that is beneath it, if it is a record's own blob, and the names of its children
_PLAIN = b"\0"
_DEFLATED = b"\1"
_LENGTH_END = 9
_SHORTEST_COMPRESSED = 400


class Damaged(Exception):
    """Stored bytes are not those that were written."""


@lru_cache(maxsize=256)
def _namers(keyring: encryption.Keyring, tenant: str) -> list[encryption.Namer]:
    return keyring.namers(tenant)


def children_of(node: bytes) -> list[bytes]:
    """The names that a stored node lists."""
    return [node[start : start + NAME_BYTES] for start in range(_LENGTH_END, len(node), NAME_BYTES)]


def is_node_longer_than(stored: bytes, length: int) -> bool:
    """Whether a record's blob is a node that stands for more than so many bytes."""
    return stored[:1] == NODE and int.from_bytes(stored[1:_LENGTH_END]) > length


class BlobWriter:
    """The blobs of one write. All that can be is made ready outside the transaction."""

    def __init__(self, keyring: encryption.Keyring, *, compress: bool) -> None:
        self._keyring = keyring
        self._compress = compress
        self._rows: dict[bytes, bytes] = {}
        self._trees: dict[bytes, Tree] = {}

    def add(self, data: bytes, tenant: str, *, may_cut: bool) -> bytes:
        """Take a tenant's bytes, and return their digest."""
        namer = _namers(self._keyring, tenant)[0]
        digest = namer(data)
        if digest not in self._rows and digest not in self._trees:
            if may_cut and len(data) >= SHORTEST_CUT and (tree := Tree(data, namer)).top:
                self._trees[digest] = tree
            else:
                self._rows[digest] = self._stored(digest, data, compress=self._compress)
        return digest

    def write(self, session: Session) -> dict[bytes, int]:
        """Write them. Returns, for each that was cut into pieces, how many bytes were new to the table."""
        rows = dict(self._rows)
        links: set[tuple[bytes, bytes]] = set()
        added = {}
        for digest, tree in self._trees.items():
            added[digest] = 0
            for name, stored in self._missing_blobs(session, digest, tree, rows):
                rows[name] = stored
                added[digest] += len(stored)
                if stored[:1] == NODE:
                    links.update((child, name) for child in children_of(stored))
        # In order, so that two writers lock them in the same order and cannot deadlock.
        session.each("INSERT INTO blobs VALUES (?, ?) ON CONFLICT DO NOTHING", sorted(rows.items()))
        session.each("INSERT INTO pieces VALUES (?, ?) ON CONFLICT DO NOTHING", sorted(links))
        return added

    def _missing_blobs(
        self, session: Session, digest: bytes, tree: Tree, written: Collection[bytes]
    ) -> Iterator[tuple[bytes, bytes]]:
        """Go down a level at a time, and only beneath the nodes that the table lacks."""
        level = {digest}
        while level := {name for name in level if name not in written}:
            level -= {name for (name,) in select_in(session, "SELECT digest FROM blobs WHERE digest IN ({})", level)}
            beneath: set[bytes] = set()
            for name in level:
                if name in tree.leaves:
                    yield name, self._stored(name, bytes(tree.leaves[name]), compress=True)
                    continue
                children = tree.top if name == digest else tree.nodes[name]
                length = tree.length if name == digest else 0
                yield name, NODE + length.to_bytes(_LENGTH_END - 1) + b"".join(children)
                beneath.update(children)
            level = beneath

    def _stored(self, name: bytes, data: bytes, *, compress: bool) -> bytes:
        if compress and len(data) >= _SHORTEST_COMPRESSED and len(deflated := zlib.compress(data, 1)) < len(data):
            return self._keyring.encrypt(_DEFLATED + deflated, name)
        return self._keyring.encrypt(_PLAIN + data, name)


class BlobReader:
    """Puts blobs together again, for one page of records. A piece that several of them share is read once."""

    def __init__(self, keyring: encryption.Keyring) -> None:
        self._keyring = keyring
        self._pieces: dict[bytes, bytes] = {}
        self._opened: dict[bytes, bytes] = {}

    def fetch_beneath(self, session: Session, blobs: Iterable[bytes | None]) -> None:
        """Read every piece of those of these stored blobs that are nodes."""
        level = list(blobs)
        while names := {name for each in level if each and each[:1] == NODE for name in children_of(each)}:
            wanted = names - self._pieces.keys()
            rows = select_in(session, "SELECT digest, data FROM blobs WHERE digest IN ({})", wanted)
            found: dict[bytes, bytes] = dict(rows)
            self._pieces |= found
            level = list(found.values())

    def read(self, digest: bytes, stored: bytes | None, tenant: str) -> bytes:
        """The bytes that `BlobWriter.add` was given. Raises Damaged."""
        try:
            data = self._joined(stored) if stored and stored[:1] == NODE else self._open(digest, stored)
            if any(namer(data) == digest for namer in _namers(self._keyring, tenant)):
                return data
        except (zlib.error, TypeError, KeyError):
            pass
        raise Damaged("a value is missing, or does not match its hash")

    def _joined(self, root: bytes) -> bytes:
        leaves = []
        # A damaged node may lead back to itself. No tree has more nodes, or more bytes, than its value's length.
        room = 2 * int.from_bytes(root[1:_LENGTH_END])
        waiting = children_of(root)[::-1]
        while waiting and room >= 0:
            name = waiting.pop()
            stored = self._pieces[name]
            if stored[:1] == NODE:
                waiting += children_of(stored)[::-1]
                room -= 1
                continue
            if name not in self._opened:
                self._opened[name] = self._open(name, stored)
            leaves.append(self._opened[name])
            room -= len(leaves[-1])
        return b"".join(leaves)

    def _open(self, name: bytes, stored: bytes | None) -> bytes:
        plain = None if stored is None else self._keyring.decrypt(stored, name)
        if plain is None:
            raise KeyError(name)
        return zlib.decompress(plain[1:]) if plain[:1] == _DEFLATED else plain[1:]
