"""Turns what the engine did into the ledger's records.

Times are made floats here, as decoding would make them, so that a step has the same hash when it is read back.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec.structs import asdict

from useby.core.errors import ContractError
from useby.core.ext import Call, Decay, Entry, KeyScope, OwnTag, Result, codec
from useby.core.ledger import Citation, Ingredient, Snapshot, Step, label
from useby.ledger.restore import Replayed
from useby.ledger.shelf import short, whole

MAX_RECORDED_BYTES = 2**28
TOO_LARGE = f"larger than {MAX_RECORDED_BYTES // 2**20} MiB"
_SHORTEST_SECRET = 4
_NOBODY = codec.canonical([None, None])

_RECEIVERS = ("self", "cls")


class CallKey(NamedTuple):
    """What makes two calls the same one, whatever the code is now."""

    name: str
    arguments: bytes  # as `shelf.short` gives them
    owner: str
    sample: str


@lru_cache(maxsize=1024)
def owner_hash(owner: bytes) -> str:
    """A record's `walls`, from an encoded tenant and principal. It is empty where there is neither."""
    return "" if owner == _NOBODY else codec.digest(owner)


def key_of(step: Step) -> CallKey:
    """The key of a recorded call."""
    return CallKey(step.name, short(step.arguments), step.walls, step.sample)


def key_of_call(call: Call, arguments: bytes) -> CallKey:
    """The key of a live call."""
    return CallKey(call.function.name, short(arguments), owner_hash(call.key_scope.owner), sample_of(call.key_scope))


def sample_of(key_scope: KeyScope) -> str:
    """A short hash of the scope's sample. It is empty where there is none."""
    if key_scope.sample is None:
        return ""
    return codec.digest(key_scope.whole.removeprefix(key_scope.owner))[:16]


def arguments_of(call: Call, without: frozenset[str] = frozenset()) -> bytes:
    """The arguments as they are recorded. An action needs no key, so one that has no encoding stands as its type."""
    function = call.function
    try:
        return function.encode_call(_bound(call, without)).arguments
    except ContractError:
        if function.kind != "action":
            raise
    keyed = function.arguments.for_key(_bound(call, without))
    return codec.canonical_arguments({name: _or_its_type(value) for name, value in keyed.items()})[0]


def shown(arguments: bytes) -> dict[str, Any]:
    """Recorded arguments, fit for a message: the first release's records hold secrets in clear."""
    hidden, _ = codec.canonical_arguments(codec.ANY.decode(whole(arguments)))
    decoded: dict[str, Any] = codec.ANY.decode(hidden)
    return decoded


def arguments_in_clear(call: Call, without: frozenset[str] = frozenset()) -> bytes:
    """The arguments as the first release recorded them, secrets and all. They are for comparing, and never stored."""
    keyed = call.function.arguments.for_key(_bound(call, without))
    return codec.canonical({name: _or_its_type(value) for name, value in keyed.items()}, room=codec.MAX_DEPTH + 1)


def check_comparable(call: Call) -> None:
    """Raise ContractError if an argument other than `self` has no encoding, so that two calls could pass for one."""
    call.function.encode_call(_bound(call, frozenset(_RECEIVERS)))


def _bound(call: Call, without: frozenset[str]) -> dict[str, Any]:
    if not without:
        return call.bound
    return {name: value for name, value in call.bound.items() if name not in without}


def _or_its_type(value: object) -> object:
    try:
        codec.canonical(value)
    except codec.Unencodable:
        return f"<{type(value).__name__}>"
    return value


def secrets_of(call: Call, *, with_ignored: bool = True) -> list[str]:
    """The text of the secrets among the arguments, and of those under `ignore`, which an exception may quote."""
    ignored = [call.bound[name] for name in call.function.contract.ignore if with_ignored and name in call.bound]
    texts = {*codec.secrets.texts_in(call.bound), *codec.secrets.texts_in(ignored, is_secret=True)}
    return sorted((text for text in texts if len(text) >= _SHORTEST_SECRET), key=len, reverse=True)


def scope_fields(key_scope: KeyScope, sharing: int) -> dict[str, Any]:
    """The fields of a record that say whose it is."""
    if key_scope.tenant is None and key_scope.principal is None:
        return {"sharing": int(sharing)}
    walls = owner_hash(key_scope.owner)
    return {
        "tenant": label(key_scope.tenant),
        "principal": label(key_scope.principal),
        "walls": walls,
        "sharing": int(sharing),
    }


def snapshot_of(entry: Entry, arguments: bytes, key_scope: KeyScope, sharing: int) -> Snapshot:
    """The snapshot of an entry, as the call with these arguments and this scope got it."""
    snapshot = Snapshot(
        kind=entry.kind,
        name=entry.name,
        arguments=arguments,
        value=entry.value,
        cache_id=entry.cache_id,
        sharing=int(sharing),
        window=entry.window,
        as_of=float(entry.as_of),
        expires_at=float(entry.expires_at) if entry.expires_at > 0 else 0.0,
        decays=tuple(map(_decay_fields, entry.decays.values())),
    )
    if key_scope.tenant is not None or key_scope.principal is not None:
        snapshot.tenant = label(key_scope.tenant)
        snapshot.principal = label(key_scope.principal)
        snapshot.walls = owner_hash(key_scope.owner)
    if entry.sources:
        snapshot.sources = tuple(
            [Citation(float(each.fetched_at), each.publisher, each.url, each.field) for each in entry.sources]
        )
    if entry.inputs:
        snapshot.inputs = tuple([Ingredient(each.name, each.cache_id, float(each.as_of)) for each in entry.inputs])
    return snapshot


def _decay_fields(decay: Decay) -> tuple[float, ...]:
    fields = float(decay.since), float(decay.rate), float(decay.spread)
    return fields if decay.chance == 1 else (*fields, float(decay.chance))


def declared_tags(tags: Iterable[str]) -> tuple[str, ...]:
    """Without the tags that the engine gives to every entry."""
    return tuple([tag for tag in tags if not tag.startswith((OwnTag.CALL, OwnTag.VALUE))])


def call_fields(call: Call, arguments: bytes) -> dict[str, Any]:
    """The fields of a step that are known before its call has ended."""
    function = call.function
    return scope_fields(call.key_scope, function.sharing) | {
        "kind": function.kind,
        "name": function.name,
        "arguments": arguments,
        "sample": sample_of(call.key_scope),
        "is_stream": function.is_stream,
        "at": float(call.engine.clock()),
    }


def result_fields(call: Call, result: Result[Any]) -> dict[str, Any]:
    """The fields of a step that its result gives. The arguments are taken earlier, before the body can change them."""
    entry = result.entry
    fields = asdict(snapshot_of(entry, b"", call.key_scope, call.function.sharing))
    del fields["arguments"]
    fields |= {
        "at": float(result.read_at),
        "source": result.source,
        "reason": result.reason and codec.valid_text(result.reason),
        "matched": result.matched and codec.valid_text(result.matched),
        "confidence": float(result.confidence),
        "is_stale": result.is_stale,
        "tags": declared_tags(entry.tags),
    }
    if isinstance(result, Replayed):  # a stream may have ended in an error, after the items that it holds
        fields |= {"raised": result.step.raised, "interrupted": result.step.interrupted}
    if not entry.value:
        fields["missing"] = f"a value of type {type(result.data).__name__}, or a part of it, has no encoding"
    elif len(entry.value) > MAX_RECORDED_BYTES:
        fields |= {"value": b"", "missing": f"its value is {TOO_LARGE}"}
    return fields
