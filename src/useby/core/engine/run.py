"""Runs alongside a read's body: a frame collects what the body reads, and then its value is stored if it may be."""

import os
import time
from contextlib import suppress
from copy import deepcopy
from typing import Any

from msgspec.structs import replace

from useby.core.base import codec
from useby.core.base.codec import ANY, TooLarge, Undecodable, Unencodable, canonical, digest
from useby.core.base.io import IO
from useby.core.base.units import next_midnight
from useby.core.contract.tags import OwnTag, clean_tag
from useby.core.engine.admission import (
    TO_STORE_IT,
    UNSTORABLE,
    check_key,
    check_value,
    refuse_unstorable,
    run_added_checks,
)
from useby.core.engine.bypass import STORE_DOWN
from useby.core.engine.call import Call
from useby.core.engine.hold_off import apply_hold_off
from useby.core.engine.lookup import have_callees_changed, look_up
from useby.core.engine.report import deliver, report_error
from useby.core.engine.save import NOT_STORED, make_entry, settle
from useby.core.engine.surroundings import Surroundings
from useby.core.errors import StoreUnavailable
from useby.core.model.entry import Decay, Entry
from useby.core.model.freshness import Lookup, Verdict, may_serve_stale
from useby.core.model.lifetimes import CLASS_RATES, deadline
from useby.core.model.result import Result
from useby.core.runtime.store_client import Lease
from useby.core.scope.context import freshness_of
from useby.core.scope.floor import Floor
from useby.core.scope.frame import Frame
from useby.core.scope.read_set import ReadSet

TOO_LARGE = f"it is larger than {codec.MAX_VALUE_BYTES // 2**20} MiB"


class PendingRead:
    """A read whose body must run. It is a `PendingCall`."""

    __slots__ = ("call", "why", "lease", "previous", "is_bypass", "frame", "context", "_began", "_timer")

    def __init__(
        self,
        call: Call,
        why: Verdict,
        lease: Lease | None,
        previous: Lookup | None,
        tags: list[str] | None = None,
        *,
        is_bypass: bool = False,
    ) -> None:
        """Open the body's frame.

        Args:
            why: The reason that the body runs.
            lease: The right to store its value. Without one, nothing is stored.
            previous: What the store held, if it was asked.
            tags: The call's declared tags, if they have been rendered already.
            is_bypass: `why` is also the reason that neither this value nor any that is made from it is stored.
        """
        self.call = call
        self.why = why
        self.lease = lease
        self.previous = previous
        self.is_bypass = is_bypass
        try:
            self.frame = frame = Frame(call, tags or call.declared_tags())
            if (search := call.search()) is not None:
                frame.until = search.deadline(call.started, has_read_tool=True)  # until its reads are known
            if call.function.kind == "answer" and call.function.versions.reads_date:
                midnight = next_midnight(call.started, call.function.versions.time_zones)
                frame.until = min(frame.until, midnight)  # its model may be told today's date
            if call.function.kind == "answer" and not is_bypass:
                frame.surroundings = Surroundings(call).take_stock()
        except BaseException:
            if lease is not None:
                call.engine.client.abandon(lease)
            raise
        if lease is not None:
            lease.frame = frame
        if is_bypass:
            frame.mark_uncacheable(why.detail, remedy=why.remedy, cause=why.cause)

        outer = call.context
        # A model sees what an answer reads, but not what a tool reads on its way.
        read_set = ReadSet(outer.read_set, passes_up=call.function.kind != "tool")
        self.context = replace(outer, frame=frame, read_set=read_set, is_plain=False)
        if call.function.has_floor_or_risk and (least := call.engine.policy.floor(call)):
            self.context = replace(self.context, floor=Floor(frame, outer.floor, least))
        self._began = call.engine.clock()
        self._timer = time.perf_counter()

    def mark_uncacheable(self, reason: str) -> None:
        """Keep the value out of the store."""
        self.frame.mark_uncacheable(reason)

    def idle(self, is_idle: bool) -> None:
        """The lease of a stream that nobody is reading is left to lapse, so that other callers stop waiting for it."""
        if self.lease is not None:
            self.lease.idle_since = time.monotonic() if is_idle else None

    async def finish(self, io: IO, value: Any, encoded: bytes | None = None) -> Result[Any]:
        """The body returned: make its entry, store that if it may be, and deliver the result."""
        call = self.call
        frame = self.frame
        self._close()
        try:
            entry = await self._with_learned_lifetime(io, self._make_entry(value, encoded))
            entry = await apply_hold_off(io, call, self.lease, frame, entry)
        except BaseException as error:  # from the user's store_if or compare
            await self.fail(io, error, may_fall_back=False)
            raise
        try:
            entry = await self.save(io, entry)
            if frame.is_rejected:
                await self._drop_models(io)
        except BaseException as error:
            report_error(call, error, frame.usd)
            raise
        self._count_miss(entry)
        is_stale = frame.inherited is not None and frame.inherited.is_stale
        result = Result(value, "live", self._reason(), entry, entry.stored_at, is_stale)
        return deliver(
            call,
            result,
            uncacheable_reason=frame.uncacheable_reason,
            usd_spent=frame.usd,
            input_entry=self.input_entry(entry),
        )

    async def fail(self, io: IO, error: BaseException, *, may_fall_back: bool = True) -> Result[Any] | None:
        """The body raised: end the lease. Under `stale-ok`, returns the old value if that may stand in."""
        call = self.call
        client = call.engine.client
        self._close()
        self._count_spending()
        result = None
        try:
            if self.lease is not None and isinstance(error, GeneratorExit):
                client.abandon(self.lease)  # this may be a finalizer, which must not wait on a lock
            else:
                await client.give_up(io, self.lease)
                if self.frame.is_rejected:
                    await self._drop_models(io)
            if may_fall_back and isinstance(error, Exception) and freshness_of(call.context) == "stale-ok":
                result = await self._stale_result(io, error)
        finally:
            if result is None:
                report_error(call, error, self.frame.usd)
        return result

    def input_entry(self, entry: Entry) -> Entry:
        """The entry that the enclosing function inherits from."""
        return entry

    async def save(self, io: IO, entry: Entry) -> Entry:
        """End the lease, storing the entry unless the frame forbids it. Returns the entry as it was offered."""
        call = self.call
        frame = self.frame
        lease = self.lease
        counts = call.tally.counts
        if lease is None:
            if self.why is STORE_DOWN:
                await call.engine.client.report(io, call.key, entry.digest)
            return entry
        if frame.uncacheable_reason or call.unstorable_reason:
            if not self.is_bypass:
                lease.was_uncacheable = True
                counts[f"not_stored_by_reason:{self._cause_not_stored()}"] += 1
            await settle(io, call, lease, entry, store=False)
            return entry
        outcome = await settle(io, call, lease, entry, store=True)
        if outcome == "stored":
            counts["stored"] += 1
            if (search := call.search()) is not None:
                with suppress(StoreUnavailable):
                    await io.block(search.answered, entry)
        else:
            lease.was_uncacheable = outcome == "too large"
            counts[f"not_stored_by_reason:{outcome}"] += 1
            frame.mark_uncacheable(NOT_STORED[outcome])
        return entry

    def _close(self) -> None:
        self.frame.close()
        if self.context.read_set is not None:
            self.context.read_set.is_open = False

    def _make_entry(self, value: Any, encoded: bytes | None) -> Entry:
        call = self.call
        frame = self.frame
        function = call.function
        contract = function.contract
        seconds = time.perf_counter() - self._timer
        usd = frame.usd
        if frame.inherited is not None:
            seconds += frame.inherited.seconds_saved
            usd += frame.inherited.usd

        if (search := call.search()) is not None:
            has_read_tool = any(each.kind == "tool" for each in frame.inherit().inputs.values())
            frame.until = min(frame.until, search.deadline(call.started, has_read_tool=has_read_tool))

        check_value(call, frame, value)
        if not frame.uncacheable_reason:
            check_key(call, frame, self._timer)
        if encoded is None:
            encoded = self._encode(value)
        if len(encoded) > codec.MAX_VALUE_BYTES and not function.is_real_time:
            refuse_unstorable(call, frame, TOO_LARGE, value)
        if not frame.uncacheable_reason and not call.unstorable_reason:
            run_added_checks(call, encoded)

        # A value with no encoding equals no other.
        value_digest = digest(encoded or os.urandom(16))
        compared_digest = value_digest
        if contract.compare is not None and not frame.is_rejected:
            compared_digest = self._digest_of_projection(value) or value_digest

        began = self._began
        if function.is_real_time:
            own_until = began
            window = None
            decay = None
            if call.parent is not None:  # it has no deadline to pass on, but its body may have set one
                call.parent.until = min(call.parent.until, frame.until)
        else:
            own_until, window = deadline(contract, call.key, began)
            decay = Decay(began, CLASS_RATES[contract.volatility])
        return make_entry(
            call,
            frame,
            value=encoded,
            digest=compared_digest,
            cache_id=call.cache_id(window, value_digest),
            window=window,
            made_at=began,
            read_at=began,
            own_until=own_until,
            decay=decay,
            seconds=seconds,
            usd=usd,
            now=call.engine.clock(),
        )

    async def _with_learned_lifetime(self, io: IO, entry: Entry) -> Entry:
        call = self.call
        frame = self.frame
        is_refetch = self.previous is not None and self.previous.entry is not None
        has_lesson = is_refetch or call.function.has_floor_or_risk or frame.prior
        if not has_lesson or self.lease is None or frame.uncacheable_reason or call.unstorable_reason:
            return entry
        lifetime = await call.engine.policy.fetched(io, call, self.previous, entry, frame.prior)
        return lifetime.applied_to(entry)

    def _encode(self, value: Any) -> bytes:
        """The value's bytes. One that could not be restored is not stored, but the ledger may still show it."""
        call = self.call
        try:
            if call.function.is_real_time:  # it is only ever compared, so it needs no annotation
                return ANY.encode(value)
            return call.function.values.encode(value, codec.MAX_VALUE_BYTES)
        except Unencodable as error:
            refuse_unstorable(call, self.frame, str(error), value)
            if isinstance(error, TooLarge) and not call.context.interceptors:  # only a run records so much
                return b""
        with suppress(Unencodable):
            return ANY.encode(value)
        return b""

    def _digest_of_projection(self, value: Any) -> str | None:
        """None if `compare` gives None: a forgotten `return` or a misspelt `get` must not hide every change."""
        compare = self.call.function.contract.compare
        assert compare is not None
        with suppress(TypeError):  # a copy if there can be one, since a projection may pop what it leaves out
            value = deepcopy(value)
        try:
            part = compare(value)
            return None if part is None else digest(canonical(part))
        except Unencodable as error:
            self.frame.mark_uncacheable(f"compare must return plain data, but {error}")
            return digest(os.urandom(16))

    def _count_spending(self) -> None:
        call = self.call
        call.tally.counts["usd_spent"] += self.frame.usd
        if call.background is not None:
            call.background.costs.append(self.frame.usd)

    def _count_miss(self, entry: Entry) -> None:
        call = self.call
        frame = self.frame
        counts = call.tally.counts
        counts[f"misses_by_reason:{self.why.cause}"] += 1
        if frame.usd:
            self._count_spending()
        if entry.usd:
            counts["usd_made"] += entry.usd
        # A real-time function is never stored, so it has lost no hit unless something was being made from it.
        has_lost_hit = not call.function.is_real_time or call.parent is not None
        if call.unstorable_reason and not frame.uncacheable_reason:
            call.engine.advise(call.function, UNSTORABLE, call.unstorable_reason, TO_STORE_IT)
        if frame.remedy and frame.uncacheable_reason and has_lost_hit:
            call.engine.advise(call.function, frame.uncacheable_cause, frame.uncacheable_reason, frame.remedy)
        if self.why.remedy and not self.is_bypass:
            call.engine.advise(call.function, self.why.cause, self.why.detail, self.why.remedy)

    def _reason(self) -> str:
        not_stored = self.frame.uncacheable_reason or self.call.unstorable_reason
        if not_stored and not self.is_bypass and not self.call.function.is_real_time:
            return f"{self.why}; not stored: {not_stored}"
        return str(self.why)

    def _cause_not_stored(self) -> str:
        frame = self.frame
        if frame.is_rejected and not frame.remedy:
            return "rejected"
        return frame.uncacheable_cause or UNSTORABLE

    async def _drop_models(self, io: IO) -> None:
        """A rejected value's model calls are dropped too, or a retry would be given the same reply."""
        inherited = self.frame.inherited
        if inherited is not None and inherited.models:
            with suppress(StoreUnavailable):
                await self.call.engine.client.invalidate(
                    io, [clean_tag(OwnTag.VALUE + model) for model in inherited.models]
                )

    async def _stale_result(self, io: IO, error: Exception) -> Result[Any] | None:
        call = self.call
        if self.is_bypass or call.function.is_real_time or call.engine.mode != "on":
            return None
        try:
            # Look again: the entry may have been invalidated while the source was failing.
            lookup = await look_up(io, call, call.key)
            entry = lookup.entry
            if entry is None:
                return None
            callees_changed = have_callees_changed(call, entry)
            if not may_serve_stale(entry, call.function.contract, lookup.lapsed, callees_changed, lookup.now):
                return None
            data = call.function.values.decode(entry.value)
        except (StoreUnavailable, Undecodable):
            return None
        if not call.accepts(data):
            return None
        call.tally.counts["stale"] += 1
        result = Result(data, "stale", f"the source raised {type(error).__name__}", entry, lookup.now, True)
        return deliver(call, result, uncacheable_reason="it is stale", usd_spent=self.frame.usd)
