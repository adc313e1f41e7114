"""`cache.replay`: answers each call from a recording, and reaches no source."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, get_args

from useby.core.errors import ContractError, ReplayMiss, StaleRead
from useby.core.ext import (
    IO,
    Begin,
    Call,
    Context,
    PendingCall,
    Result,
    Verdict,
    begin_uncached,
    codec,
    deliver,
    one_of,
    report_error,
)
from useby.core.ledger import Ledger, Step, label
from useby.ledger.block import Block
from useby.ledger.capture import CallKey, arguments_of
from useby.ledger.chain import shelved_attempt
from useby.ledger.compare import brief_call
from useby.ledger.exceptions import rebuild_exception
from useby.ledger.restore import Replayed, value_of
from useby.ledger.shelf import whole, whole_step
from useby.ledger.tape import StepId, Tape, id_of

Model = Literal["recorded", "live"]
OnMiss = Literal["error", "raise", "live"]  # the first two are the same

_LIVE_MODEL = Verdict("run", "replay", "the replay runs models afresh")
_LIVE_MISS = Verdict("run", "replay", "the call is not in the recording")
_NOT_KEPT = "it was replayed"


class Replay(Block):
    """An open replay, as `cache.replay` gives it. That documents `model` and `on_miss`.

    `misses` holds each ReplayMiss that it raised, since a framework may swallow them. `load` gives the recorded steps,
    from the id and the context around the block.
    """

    def __init__(
        self,
        id: object,
        load: Callable[[str, Context], Iterable[Step]],
        *,
        model: Model = "recorded",
        on_miss: OnMiss = "error",
    ) -> None:
        super().__init__(id)
        self._load = load
        self._is_model_live = one_of(model, get_args(Model), "model") == "live"
        self._is_miss_live = one_of(on_miss, get_args(OnMiss), "on_miss") == "live"
        self.misses: list[ReplayMiss] = []

    def unused(self) -> list[Step]:
        """The recorded calls that nothing has asked for, without those of a tenant or principal other than its own."""
        tenant, principal = self._opened_by
        return [
            whole_step(step)
            for step in self._tape.unused()
            if (not tenant or step.tenant in ("", tenant)) and (not principal or step.principal in ("", principal))
        ]

    async def begin(self, io: IO, call: Call, proceed: Begin) -> Result[Any] | PendingCall:
        self._has_seen_a_call = True
        function = call.function
        tape = self._tape
        arguments = arguments_of(call)
        key = tape.key_for(call, arguments)
        may_repeat = self._is_model_live and function.kind == "tool"  # a new model may ask twice
        step = tape.take(key, self._live_caller(call), may_repeat=may_repeat)
        if self._is_model_live and function.kind in ("answer", "model"):
            if step is not None:
                self._live[call] = id_of(step)
            return begin_uncached(call, _LIVE_MODEL)
        is_unrecorded = step is None or (step.missing and not step.raised)
        if is_unrecorded and self._is_miss_live and function.kind != "action":
            return begin_uncached(call, _LIVE_MISS)
        call.enter()
        try:
            if step is None:
                raise self._miss(key, f"is not in the recording. {tape.why_not(key)}")
            tape.skip_inside(step)
            if step.interrupted in ("CancelledError", "Cancelled") and io.is_async and not step.value:
                await io.sleep(2 * step.seconds + 1)  # whoever cancelled it then will do so again
            result = self._result(call, key, step)
        except BaseException as error:
            report_error(call, self._noted(error))
            raise
        call.identify_as(step.cache_id, arguments)
        return deliver(call, result, uncacheable_reason=_NOT_KEPT)

    def _result(self, call: Call, key: CallKey, step: Step) -> Result[Any]:
        """The step as this call's result. If the step ended in an error, that is raised."""
        ending = None
        if step.raised is not None:
            ending = self._exception(call, step)
        elif step.missing:
            raise self._miss(key, f"was recorded without its value: {step.missing}.")
        elif step.interrupted:
            ending = self._miss(key, f"got no further when it was recorded: {step.interrupted} stopped it.")
        if ending is not None and not (call.function.is_stream and step.value):
            raise ending
        data = value_of(step.value, [call.function])
        return Replayed(step, data if ending is None else self._ending_in(data, ending))

    def _ending_in(self, items: list[Any], error: Exception) -> Iterator[Any]:
        yield from items
        raise self._noted(error)

    def _noted(self, error: BaseException) -> BaseException:
        if isinstance(error, ReplayMiss):
            self.misses.append(error)
        return error

    def _exception(self, call: Call, step: Step) -> Exception:
        """The recorded exception. A StaleRead gets back the results that it pointed to."""
        assert step.raised is not None
        error = rebuild_exception(step.raised)
        if isinstance(error, StaleRead):
            wanted: Any = getattr(error, "changed", ())
            asked = {each.cache_id: each for each in self._tape.calls.values() if each.cache_id in wanted}
            functions = call.engine.registry.functions()
            error.changed = tuple(
                Replayed(each, value_of(each.value, [function for function in functions if function.name == each.name]))
                for each in asked.values()
            )
        return error

    def _miss(self, key: CallKey, problem: str) -> ReplayMiss:
        call = brief_call(key.name, codec.ANY.decode(whole(key.arguments)))
        return ReplayMiss(f"Replaying {self.id!r}: {call} {problem}")

    def _live_caller(self, call: Call) -> StepId | None:
        """The recorded call that stands for the innermost answer or model call that is running afresh."""
        frame = call.parent
        while frame is not None and frame.call not in self._live:
            frame = frame.parent
        return None if frame is None else self._live[frame.call]

    def _open(self, outer: Context) -> None:
        self._tape = Tape(self._load(self.id, outer))
        self._opened_by = label(outer.tenant), label(outer.principal)
        self._live: dict[Call, StepId] = {}

    def _place_in(self, others: tuple[Block, ...]) -> tuple[Block, ...]:
        return (*(block for block in others if not isinstance(block, Replay)), self)


def from_ledger(ledger: Ledger, attempt: int | None) -> Callable[[str, Context], list[Step]]:
    """Loads one attempt of a run, by default the last."""

    def load(id: str, context: Context) -> list[Step]:
        tenant = label(context.tenant)
        run = ledger.run((tenant, id)) or ledger.run(("", id))
        # The scope may be opened inside the replay. Each step still answers only its own tenant.
        if run is None and not tenant and (runs := ledger.runs(id=id, limit=2)):
            if len(runs) > 1:
                raise ReplayMiss(f"Several tenants have a run {id!r}. Replay it inside cache.scope(tenant=...).")
            run = runs[0]
        if run is None:
            whose = " for this tenant" if tenant else ""
            raise ReplayMiss(f"The ledger {ledger.where} has no run {id!r}{whose}.")
        if attempt is not None and attempt not in range(1, run.attempts + 1):
            raise ContractError(f"The run {id!r} has attempts 1 to {run.attempts}, and no attempt {attempt!r}.")
        return shelved_attempt(ledger, run, attempt or run.attempts)

    return load
