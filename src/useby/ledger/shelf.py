"""Holds the steps of a long run in memory that grows with its conversation, and not with the square of it.

Each request to a model repeats the one before it. So long arguments are held as a digest that knows their pieces, and
a `Shelf` keeps each piece once. Two digests are equal only if their bytes are. Whoever reads such arguments calls
`whole` first.
"""

from collections.abc import Iterator
from hashlib import sha256

from msgspec.structs import replace

from useby.core.ledger import Step
from useby.ledger.pieces import Tree

_LONGEST_WHOLE = 4096
_NO_MESSAGEPACK = b"\xc1"  # no encoded value begins with it, so a digest equals none


class _Digest(bytes):
    """Stands for the bytes that its pieces make up."""

    pieces: tuple[bytes, ...]


def short(arguments: bytes) -> bytes:
    """Short bytes that are equal for equal arguments, whether or not those are on a shelf."""
    return arguments if len(arguments) <= _LONGEST_WHOLE else _digest(arguments, (arguments,))


def whole(arguments: bytes) -> bytes:
    """The bytes that `short` or a shelf was given."""
    return b"".join(arguments.pieces) if isinstance(arguments, _Digest) else arguments


def whole_step(step: Step) -> Step:
    """The step as it was recorded."""
    return replace(step, arguments=whole(step.arguments)) if isinstance(step.arguments, _Digest) else step


class Shelf:
    """The pieces of many steps' arguments."""

    def __init__(self) -> None:
        self._pieces: dict[bytes, bytes] = {}

    def put(self, step: Step) -> Step:
        """The step, with long arguments in their short form."""
        if len(step.arguments) <= _LONGEST_WHOLE:
            return step
        tree = Tree(step.arguments, _name_of)
        pieces = tuple(self._kept(tree, tree.top)) or (step.arguments,)
        return replace(step, arguments=_digest(step.arguments, pieces))

    def _kept(self, tree: Tree, names: list[bytes]) -> Iterator[bytes]:
        for name in names:
            if name in tree.nodes:
                yield from self._kept(tree, tree.nodes[name])
                continue
            if name not in self._pieces:
                self._pieces[name] = bytes(tree.leaves[name])
            yield self._pieces[name]


def _digest(arguments: bytes, pieces: tuple[bytes, ...]) -> _Digest:
    digest = _Digest(_NO_MESSAGEPACK + _name_of(arguments))
    digest.pieces = pieces
    return digest


def _name_of(data: bytes | memoryview) -> bytes:
    return sha256(data).digest()
