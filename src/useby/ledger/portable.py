"""The ledger's records as JSON that people can read and diff, and that gives back the same bytes."""

import base64
import math
from typing import Any, TypeVar

import msgspec
from msgspec.msgpack import Ext

from useby.core.ledger import Snapshot

R = TypeVar("R", bound=Snapshot)

# The codec's extensions. Both the codes and these names are stored data.
_NAMES = {1: "$int", 2: "$text", 3: "$pairs", 4: "$instance", 5: "$class", 10: "$tuple", 11: "$set"}
_NAMES |= {12: "$frozenset", 13: "$bytearray", 14: "$complex", 15: "$range", 16: "$datetime", 17: "$time"}
_NAMES |= {18: "$date", 19: "$timedelta", 20: "$decimal", 21: "$uuid", 22: "$ordered", 23: "$counter"}
_NAMES |= {24: "$deque", 25: "$path", 26: "$posixpath"}
_CODES = {name: code for code, name in _NAMES.items()}
_ENCODED_FIELDS = ("arguments", "value")

_pack, _unpack = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder().decode


class Malformed(Exception):
    pass


def to_document(record: Snapshot) -> dict[str, Any]:
    document: dict[str, Any] = msgspec.to_builtins(record, builtin_types=(bytes,))
    for field in _ENCODED_FIELDS:
        if field in document:
            document[field] = _readable(document[field])
    if "state" in document.get("raised", ()):
        document["raised"]["state"] = _readable(document["raised"]["state"])
    return document


def from_document(document: Any, cls: type[R]) -> R:
    try:
        fields = document | {field: _exact(document[field]) for field in _ENCODED_FIELDS if field in document}
        if "state" in (raised := fields.get("raised") or {}):
            fields["raised"] = raised | {"state": _exact(raised["state"])}
        return msgspec.convert(fields, cls)
    except (TypeError, ValueError, LookupError, OverflowError, RecursionError, msgspec.MsgspecError) as error:
        raise Malformed(str(error)) from None


def _readable(data: bytes) -> Any:
    try:
        if _exact(document := _lift(_unpack(data))) == data:
            return document
    except (LookupError, TypeError, msgspec.MsgspecError):
        pass
    return {"$msgpack": base64.b64encode(data).decode()}


def _exact(document: Any) -> bytes:
    return _pack(_lower(document))


def _lift(value: Any) -> Any:
    cls = type(value)
    if cls is list:
        return [_lift(item) for item in value]
    if cls is dict:
        lifted = {key: _lift(item) for key, item in value.items()}
        if any(type(key) is not str for key in value) or _is_tagged(value):
            return {"$dict": [[_lift(key), item] for key, item in lifted.items()]}
        return lifted
    if cls is Ext:
        return {_NAMES[value.code]: _lift(_unpack(value.data))}
    if cls is bytes:
        try:
            return {"$bytes": value.decode()}
        except UnicodeDecodeError:
            return {"$base64": base64.b64encode(value).decode()}
    return {"$float": str(value)} if cls is float and not math.isfinite(value) else value


def _lower(value: Any) -> Any:
    if type(value) is list:
        return [_lower(item) for item in value]
    if type(value) is not dict:
        return value
    if not _is_tagged(value):
        return {key: _lower(item) for key, item in value.items()}
    [(tag, inner)] = value.items()
    match tag:
        case "$dict":
            return {_lower(key): _lower(item) for key, item in inner}
        case "$bytes":
            return str.encode(inner)
        case "$base64":
            return base64.b64decode(inner, validate=True)
        case "$msgpack":
            return msgspec.Raw(base64.b64decode(inner, validate=True))
        case "$float":
            return float(inner)
    return Ext(_CODES[tag], _exact(inner))


def _is_tagged(mapping: dict[str, Any]) -> bool:
    return len(mapping) == 1 and next(iter(mapping)).startswith("$")
