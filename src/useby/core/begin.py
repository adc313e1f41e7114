"""Where every call enters the engine, from a decorator or an adapter."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Protocol

from useby.core.act import begin_action
from useby.core.call import Call, Work
from useby.core.entry import Entry
from useby.core.fetch import Fetch
from useby.core.io import IO
from useby.core.read import BodyNeeded, read
from useby.core.result import Result
from useby.core.scope import Lane

Begin = Callable[[IO, Call], Awaitable[Result[Any] | Work]]


class Interceptor(Protocol):
    """An open run or replay. It sees each call made inside it, and may answer in the engine's place."""

    is_open: bool

    async def begin(self, io: IO, call: Call, proceed: Begin) -> Result[Any] | Work: ...

    def will_keep(self, witness: object) -> bool:
        """Whether it writes the calls made inside it to that witness's ledger."""


class Witness(Protocol):
    """An engine's side of its ledger."""

    is_behind: bool

    def saw(self, call: Call, entry: Entry, read_at: float, is_hit: bool) -> None:
        """Take a snapshot, to be written later. It neither waits nor fails."""

    def links(self, arguments: bytes, lane: Lane, sharing: int, result: Result[Any]) -> dict[str, str | None]:
        """An envelope's `evidence_url` and `replay_endpoint`, or nothing if evidence links are off."""

    def catch_up(self) -> None:
        """Write what is waiting. It never fails."""

    async def act_once(self, io: IO, call: Call) -> Result[Any] | Work:
        """Begin an action that has an idempotency key."""


async def begin(io: IO, call: Call, depth: int = 0) -> Result[Any] | Work:
    """The call's result, or the work whose body the driver must run and then `finish` or `fail`."""
    if interceptors := call.context.interceptors:
        for inner, interceptor in enumerate(interceptors[depth:], depth + 1):
            if interceptor.is_open:
                return await interceptor.begin(io, call, partial(begin, depth=inner))
    call.enter()
    try:
        if (witness := call.engine.witness).is_behind:
            await io.block(witness.catch_up)
        if call.function.kind != "action":
            work = await read(io, call)
            if io.is_async and type(work) is Fetch and work.lease is not None and call.has_other_arguments_now():
                work.spoil("another task changed its arguments while it waited for the store")
            return work
        return await (begin_action(io, call) if call.function.idempotency_key is None else witness.act_once(io, call))
    except BodyNeeded:
        if call.parent is not None:
            call.parent.leave()
        raise
    except BaseException as error:
        call.report_error(error)
        raise
