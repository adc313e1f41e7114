"""Records as rows. Long arguments and values go to the table of blobs, where equal bytes are kept once."""

import zlib
from hashlib import sha256
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from useby.core.ledger import Snapshot, Step

R = TypeVar("R", bound=Snapshot)

_LONGEST_INLINE = 128
_SHORTEST_SQUEEZED = 400
_PLAIN, _DEFLATED = b"\0", b"\1"
_CRC_OF_INTACT = 0x2144DF1C  # what any bytes give when followed by their own CRC

_encode = msgspec.msgpack.Encoder().encode
SNAPSHOTS, STEPS = msgspec.msgpack.Decoder(Snapshot), msgspec.msgpack.Decoder(Step)

# The digests of its arguments and its value, unless they are short enough to be in its body; and that body.
Packed = tuple[bytes | None, bytes | None, bytes]


class Damaged(Exception):
    pass


class Blobs:
    """The blobs of one write."""

    def __init__(self) -> None:
        self._data: dict[bytes, bytes] = {}

    def pack(self, record: Snapshot) -> Packed:
        arguments = value = None
        if len(record.arguments) > _LONGEST_INLINE:
            self._data[arguments := sha256(record.arguments).digest()] = record.arguments
            record = replace(record, arguments=b"")
        if len(record.value) > _LONGEST_INLINE:
            self._data[value := sha256(record.value).digest()] = record.value
            record = replace(record, value=b"")
        return arguments, value, seal(record)

    def rows(self, *, squeeze: bool) -> list[tuple[bytes, bytes]]:
        """Sorted, like every batch of rows, so that two writers cannot deadlock."""
        data = self._data
        return [(digest, _squeezed(data[digest]) if squeeze else _PLAIN + data[digest]) for digest in sorted(data)]


def seal(record: Snapshot) -> bytes:
    body = _encode(record)
    return body + zlib.crc32(body).to_bytes(4, "little")


def unseal(decoder: "msgspec.msgpack.Decoder[R]", body: bytes) -> R:
    try:
        if zlib.crc32(body) == _CRC_OF_INTACT:
            return decoder.decode(memoryview(body)[:-4])
    except (msgspec.DecodeError, TypeError):
        pass
    raise Damaged("a record does not match its checksum")


def unpack(
    decoder: "msgspec.msgpack.Decoder[R]",
    body: bytes,
    arguments_digest: bytes | None,
    arguments: bytes | None,
    value_digest: bytes | None,
    value: bytes | None,
) -> R:
    record = unseal(decoder, body)
    if arguments_digest is not None:
        record.arguments = _opened(arguments_digest, arguments)
    if value_digest is not None:
        record.value = _opened(value_digest, value)
    return record


def _squeezed(data: bytes) -> bytes:
    if len(data) >= _SHORTEST_SQUEEZED and len(deflated := zlib.compress(data, 1)) < len(data):
        return _DEFLATED + deflated
    return _PLAIN + data


def _opened(digest: bytes, stored: bytes | None) -> bytes:
    try:
        if stored is not None:
            data = zlib.decompress(stored[1:]) if stored[:1] == _DEFLATED else stored[1:]
            if sha256(data).digest() == digest:
                return data
    except (zlib.error, TypeError):
        pass
    raise Damaged("a value is missing, or does not match its hash")
