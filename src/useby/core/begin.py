"""Where every call enters the engine, from a decorator or an adapter."""

from typing import Any

from useby.core.act import begin_action
from useby.core.call import Call, Work
from useby.core.io import IO
from useby.core.read import BodyNeeded, read
from useby.core.result import Result


async def begin(io: IO, call: Call) -> Result[Any] | Work:
    """The call's result, or the work whose body the driver must run and then `finish` or `fail`."""
    call.enter()
    try:
        return await (begin_action(io, call) if call.function.kind == "action" else read(io, call))
    except BodyNeeded:
        if call.parent is not None:
            call.parent.leave()
        raise
    except BaseException as error:
        call.report_error(error)
        raise
