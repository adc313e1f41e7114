"""What a running body inherits from each cached call that it makes.

This is the one idea: a value is never fresher than the stalest thing it read. It takes on the deadline, the tags and
the versions of each of its inputs, and records how to ask that input again.
"""

import inspect
import threading

from msgspec.structs import replace

from useby.core.contract.tags import OwnTag
from useby.core.engine.call import Call
from useby.core.engine.closures import ends_with_call
from useby.core.engine.injection import NotRestorable, record_injected
from useby.core.ledger import Sharing
from useby.core.loops import is_on_asyncio
from useby.core.model.entry import Decay, Entry, Input
from useby.core.scope.frame import MAX_INPUTS, MAX_SOURCES, Frame, Inherited


def add_input(frame: Frame, child: Call, entry: Entry, *, was_made: bool, is_stale: bool) -> None:
    """The body that runs in `frame` has read `entry` through the call `child`."""
    inherited = frame.inherit()
    is_transient = entry.kind != "model" and ends_with_call(child.function, frame.call, frame.surroundings)
    record = _record_of(frame, child, entry, is_transient=is_transient)
    _check_owner(frame, child)
    _check_context_variables(frame, child)
    with inherited.lock:
        if not frame.is_open:
            return
        inherited.as_of = min(inherited.as_of, entry.as_of)
        inherited.is_stale |= is_stale
        inherited.usd += entry.usd
        if not was_made:  # otherwise its time is already part of the body's own
            inherited.seconds_saved += entry.seconds
        if len(inherited.inputs) > MAX_INPUTS:  # the value will not be stored, so the rest need not be held
            return
        _inherit_provenance(inherited, entry)
        digests = _inherit_freshness(frame, inherited, child, entry, record)
        if entry.kind == "model":
            _make_part_of_body(frame, entry, digests)
        elif not (is_transient and inspect.isfunction(child.function.body)):  # its code is in the body's own key
            _note_callees(frame, inherited, {child.version.identity: child.version.for_callers})
        inherited.inputs.setdefault((child.key, entry.digest), record)


def _record_of(frame: Frame, child: Call, entry: Entry, *, is_transient: bool) -> Input:
    injected = None
    obstacle = "it is defined around an object of a finished call" if is_transient else _obstacle(frame.call, child)
    if not obstacle:
        try:
            injected = record_injected(child, frame.surroundings)
        except NotRestorable as error:
            obstacle = str(error)
    return Input(
        name=entry.name,
        kind=entry.kind,
        identity=child.version.identity,
        key=child.key,
        arguments=None if obstacle else child.arguments_as_given,
        digest=entry.digest,
        cache_id=entry.cache_id,
        as_of=entry.as_of,
        tags=[tag for tag in entry.tags if not tag.startswith((OwnTag.CALL, OwnTag.VALUE))],
        concurrency_group=child.concurrency_group,
        on_loop=child.is_on_loop() or _is_on_bodys_own_loop(frame, child),
        injected=injected,
        obstacle=obstacle,
    )


def _obstacle(parent: Call, child: Call) -> str:
    """A renewal finds the function by its identity, and calls it in the parent's own scope and engine."""
    function = child.function
    if not function.has_real_body:
        return "only its adapter can make it"
    if child.engine is not parent.engine:
        return "it belongs to another cache"
    if child.key_scope.whole != parent.context.key_scopes[function.sharing].whole:
        return "it was made in another scope"
    if not child.version.context.items() <= parent.version.context.items():
        return "it depends on a context variable that the body set"
    if child.engine.registry.is_replaced(function, child.version.identity):
        return "another function has taken its name"
    return ""


def _is_on_bodys_own_loop(frame: Frame, child: Call) -> bool:
    """Whether a sync answer ran this async call in its own thread, as a framework's `run_sync` does."""
    if frame.surroundings is None or frame.call.function.is_async or not child.function.is_async:
        return False
    return frame.surroundings.thread == threading.get_ident() and is_on_asyncio()


def _check_owner(frame: Frame, child: Call) -> None:
    """A value may hold only what everyone who shares its key may see."""
    parent: Call = frame.call
    read = child.key_scope
    if read.owner == parent.key_scope.owner or (read.tenant is None and read.principal is None):
        return
    whole_tenant = parent.context.key_scopes[Sharing.TENANT]
    if parent.key_scope.tenant is None or read.owner != whole_tenant.owner:
        frame.mark_uncacheable(
            f"it read {child.function.name} under a tenant or principal that is not in its own key",
            cause="private read",
            remedy="If the same users may see both values, give both the same `shared`, which `wrap` takes too. "
            "Otherwise open the scope around the outer call, and do not share it.",
        )


def _check_context_variables(frame: Frame, child: Call) -> None:
    """What is in an input's key must be in its caller's too, even if the caller's code does not name that input."""
    parent: Call = frame.call
    if missing := [variable for variable in child.version.context if variable not in parent.version.context]:
        parent.function.versions.learn_variables(missing)
        frame.mark_uncacheable(
            f"{child.function.name} depends on the context variable {missing[0].name!r}, which was not in its own key",
            cause="context variable",
            remedy="It is in the key from the next call on. To have it there at once, call that function by its name.",
        )


def _note_callees(frame: Frame, inherited: Inherited, callees: dict[str, str]) -> None:
    """A value that is made from two versions of one function, as under two users, is right for neither."""
    for identity, version in callees.items():
        if inherited.callees.setdefault(identity, version) != version:
            frame.mark_uncacheable(
                "a setting of a function that it called changed while it ran",
                cause="version changed",
                remedy="If the body changes that setting itself, pass it to the function as an argument instead.",
            )


def _inherit_provenance(inherited: Inherited, entry: Entry) -> None:
    if len(inherited.sources) < MAX_SOURCES:
        inherited.sources |= dict.fromkeys(entry.sources)
    if entry.kind != "tool":
        inherited.models |= dict.fromkeys((entry.cache_id, *entry.models))


def _inherit_freshness(frame: Frame, inherited: Inherited, child: Call, entry: Entry, record: Input) -> dict[str, str]:
    """Returns the digest, by key, of the input and of each entry behind it."""
    inherited.tags |= dict.fromkeys(entry.tags)
    inherited.decays |= _named_decays(frame, child, entry)
    _note_callees(frame, inherited, entry.callees or {})
    inherited.real_time |= entry.real_time
    digests = dict(entry.input_digests or {})
    if child.function.is_real_time:
        # It has no entry and no deadline. Instead, it is asked again on every read of what is made from it.
        inherited.real_time = True
        if entry.kind != "tool" or record.arguments is None:
            frame.mark_uncacheable(f"it read {entry.name}, which is real-time and cannot be asked again")
    else:
        inherited.expires_at = min(inherited.expires_at, entry.expires_at)
        if child.unstorable_reason is None:  # otherwise the store has no entry to compare
            digests[child.key] = entry.digest
    for key, digest in digests.items():
        if inherited.input_digests.setdefault(key, digest) != digest:
            frame.mark_uncacheable(f"{entry.name} gave two different values while it ran")
    return digests


def _named_decays(frame: Frame, child: Call, entry: Entry) -> dict[str, Decay]:
    """The input's decays, with its own marked as its function's, so that later hits count as reads of that."""
    own = entry.decays.get(child.key)
    if own is None or entry.kind == "model" or child.engine is not frame.call.engine:
        return entry.decays
    tally = child.engine.statistics.tally(*child.function.counted)
    return entry.decays | {child.key: replace(own, fetched_by=tally.prefix)}


def _make_part_of_body(frame: Frame, entry: Entry, digests: dict[str, str]) -> None:
    """A model is never asked again just to renew, so whatever ends its reply ends the body's value too."""
    frame.direct_tags += [*entry.tags, *digests]
    frame.until = min(frame.until, entry.expires_at)
    frame.cited += entry.sources
    if entry.real_time:
        frame.mark_uncacheable(f"{entry.name} read a real-time tool")
