"""The two forms in which a snapshot leaves the server: JSON, and its exact bytes."""

import base64
from contextlib import suppress
from hashlib import sha256
from typing import Any

import msgspec
from msgspec.structs import replace

from useby.core.ledger import Snapshot
from useby.ledger.reports import decoded, value_report

BYTES = "application/vnd.msgpack"


def json_of(value: bytes) -> bytes:
    """Most values are JSON's own kinds. A round trip proves it, many times faster than a walk in Python."""
    with suppress(TypeError, ValueError, msgspec.MsgspecError):
        text = msgspec.json.encode(msgspec.msgpack.decode(value))
        if msgspec.msgpack.encode(msgspec.json.decode(text)) == value:
            return text
    return msgspec.json.encode(decoded(value))


def replay_report(snapshot: Snapshot) -> dict[str, Any]:
    """For msgspec to encode."""
    report = value_report(replace(snapshot, value=b""))
    return report | {"data": msgspec.Raw(json_of(snapshot.value)), "sha256": sha256(snapshot.value).hexdigest()}


def bytes_headers(value: bytes) -> dict[str, str]:
    return {
        "content-type": BYTES,
        "content-disposition": 'attachment; filename="value.msgpack"',
        "repr-digest": f"sha-256=:{base64.b64encode(sha256(value).digest()).decode()}:",
    }
