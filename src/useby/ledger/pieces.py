"""Cuts a long MessagePack value into a tree of pieces, so that values which share messages share their pieces.

Each request of a conversation repeats the one before it. Cut between its messages, it adds only its new messages
and the few nodes above them. Where a piece or a node ends depends on its content and not on its position, so a
message that is dropped or edited changes only its neighbours. The leaves, joined in order, are the exact bytes.
"""

from collections.abc import Sequence
from zlib import crc32

import msgspec

from useby.core.ext import encryption

NAME_BYTES = 16
SHORTEST_CUT = 2048

_USUAL_LEAF = 1024  # short items are joined into leaves of about this many bytes
_SHORTEST_CUT_MESSAGE = 32 * 1024  # an item of a list seldom changes by parts, so only a very long one is cut
_SHORTEST_CUT_TEXT = 8 * 1024
_SHORTEST_MEAN_ITEM = 16  # a list of numbers is not worth a look at each
_LONGEST_RECORD = 3  # the codec writes an instance as a list of three
_USUAL_NODE = 6
_WIDEST_NODE = 64
_DEEPEST = 16

# By first byte: how many bytes give the length.
_ARRAYS = {0xDC: 2, 0xDD: 4} | dict.fromkeys(range(0x90, 0xA0), 0)
_MAPS = {0xDE: 2, 0xDF: 4} | dict.fromkeys(range(0x80, 0x90), 0)
_TEXTS = {0xDA: 2, 0xDB: 4, 0xC5: 2, 0xC6: 4}
_EXTENSIONS = {0xC8: 2, 0xC9: 4}

_raw_items = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode


class Tree:
    """One value's leaves and nodes, by name. `top` names the pieces that make up the whole."""

    def __init__(self, data: bytes, namer: encryption.Namer) -> None:
        self.length = len(data)
        self.leaves: dict[bytes, bytes | memoryview] = {}
        self.nodes: dict[bytes, list[bytes]] = {}
        self._namer = namer
        self.top = self._cut(memoryview(data), _DEEPEST)

    def _cut(self, data: memoryview, room: int) -> list[bytes]:
        """The names of the pieces of one MessagePack value. There are none if it is best kept whole."""
        head, items, shortest_cut = _take_apart(data)
        if not room or not items or len(data) < _SHORTEST_MEAN_ITEM * len(items):
            return []
        names = []
        run: list[memoryview] = []
        for item in items:
            if len(item) < _USUAL_LEAF:
                run.append(item)
                if crc32(item) % _USUAL_LEAF >= len(item):
                    continue
            if run:
                names.append(self._leaf(b"".join(run)))
                run = []
            if len(item) >= _USUAL_LEAF:
                inner = self._cut(item, room - 1) if len(item) >= shortest_cut else []
                names.append(self._node(inner) if inner else self._leaf(item))
        if run:
            names.append(self._leaf(b"".join(run)))
        # The head holds the length, which changes with every turn.
        return [self._leaf(head), *self._gathered(names)]

    def _gathered(self, names: list[bytes]) -> list[bytes]:
        """A few names that stand for all of these, through levels of nodes."""
        while len(names) > _USUAL_NODE:
            level = []
            group: list[bytes] = []
            for name in names:
                group.append(name)
                if len(group) == _WIDEST_NODE or (len(group) > 1 and name[0] % _USUAL_NODE == 0):
                    level.append(self._node(group))
                    group = []
            names = level + ([self._node(group)] if len(group) > 1 else group)
        return names

    def _leaf(self, data: bytes | memoryview) -> bytes:
        name = self._namer(data)[:NAME_BYTES]
        self.leaves[name] = data
        return name

    def _node(self, children: list[bytes]) -> bytes:
        name = self._namer(b"".join(children))[NAME_BYTES:]  # the other half, so that no leaf can pass for a node
        self.nodes[name] = children
        return name


def _take_apart(data: memoryview) -> tuple[memoryview, Sequence[memoryview], float]:
    """A value's head, its items, and the length from which an item is itself cut. A text's items are its lines."""
    first = data[0]
    if first in _EXTENSIONS:  # the codec's hold MessagePack, after a byte for their type
        end = 2 + _EXTENSIONS[first]
        return data[:end], [data[end:]], SHORTEST_CUT
    if first in _TEXTS and len(data) >= _SHORTEST_CUT_TEXT:
        end = 1 + _TEXTS[first]
        lines = bytes(data[end:]).splitlines(keepends=True)
        return data[:end], [memoryview(line) for line in lines], float("inf")
    width = _ARRAYS.get(first, _MAPS.get(first))
    if width is None:
        return data, [], 0
    end = 1 + width
    count = int.from_bytes(data[1:end]) if width else first & 0x0F
    is_record = first in _MAPS or count <= _LONGEST_RECORD
    if first in _MAPS:
        count *= 2  # read as a list, its keys keep their bytes
    try:
        items = [memoryview(item) for item in _raw_items(b"\xdd" + count.to_bytes(4) + data[end:])]
    except (msgspec.DecodeError, OverflowError, RecursionError):  # not MessagePack after all
        return data, [], 0
    return data[:end], items, SHORTEST_CUT if is_record else _SHORTEST_CUT_MESSAGE
