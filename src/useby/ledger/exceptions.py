"""Records an exception, and makes it again.

No secret of the call is recorded with it, nor one inside a URL that it quotes. Nothing is imported to make it again,
and its constructor does not run.
"""

import builtins
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from useby.core.errors import Error, StaleRead
from useby.core.ext import classes, codec
from useby.core.ledger import Raised
from useby.ledger.classes import LoadedClasses, loaded_class
from useby.ledger.library_errors import problems_of, rebuild_response, rebuild_validation_error, response_of

_LONGEST_PART = 2**20
_HIDDEN = "<ignored>"


class RecordedError(Error):
    """A recorded exception whose own class is not imported here. It has that class's name and message."""


class _Redactor:
    """Keeps a call's secrets out of what is recorded of its exception."""

    def __init__(self, secrets: Sequence[str]) -> None:
        self._secrets = secrets

    def hide(self, value: Any) -> Any:
        """Text with each secret replaced, and any other value as it is."""
        if type(value) is str:
            value = codec.secrets.struck_out(value)
            for secret in self._secrets:
                value = value.replace(secret, _HIDDEN)
        return value

    def encode(self, value: Any) -> bytes | None:
        """None if the value has no encoding, is too long, or still holds a secret somewhere inside."""
        try:
            data = codec.ANY.encode(value)
        except codec.Unencodable:
            return None
        if len(data) > _LONGEST_PART or any(codec.valid_text(secret).encode() in data for secret in self._secrets):
            return None
        return None if codec.secrets.is_inside(data) else data


def record_exception(error: BaseException, secrets: Sequence[str]) -> Raised:
    """Its classes, message, arguments and plain attributes, without any of `secrets`."""
    redactor = _Redactor(secrets)
    try:
        message = codec.valid_text(redactor.hide(str(error)))
    except Exception:  # the user's own __str__
        message = ""
    members: tuple[Raised, ...] = ()
    if isinstance(error, ExceptionGroup):
        members = tuple(record_exception(each, secrets) for each in error.exceptions)
    arguments = redactor.encode([redactor.hide(each) for each in _arguments_of(error)])
    state = [arguments or codec.ANY.encode([message]), _attributes_of(error, redactor)]
    if extra := _library_part_of(error, redactor):
        state.append(extra)
    bases: list[type] = [cls for cls in type(error).__mro__ if issubclass(cls, Exception) and cls is not Exception]
    return Raised(tuple(map(classes.class_name, bases or [type(error)])), message, codec.join_items(state), members)


def _arguments_of(error: BaseException) -> Any:
    if isinstance(error, ExceptionGroup):  # its members are recorded apart
        return (error.message,)
    if isinstance(error, OSError):  # only this way does it give its file names
        return OSError.__reduce__(error)[1]
    return error.args


def _attributes_of(error: BaseException, redactor: _Redactor) -> bytes:
    """Each is encoded alone, so that one with no encoding does not cost the others."""
    attributes = dict(vars(error))
    if isinstance(error, StaleRead):
        attributes["changed"] = [result.cache_id for result in error.changed]
    pairs = [redactor.encode([name, redactor.hide(value)]) for name, value in attributes.items()]
    return codec.join_items([pair for pair in pairs if pair])


def _library_part_of(error: BaseException, redactor: _Redactor) -> bytes | None:
    """An HTTP response or a list of validation problems: whole if it may be kept, and else in outline."""
    if response := response_of(error):
        return redactor.encode({"response": response}) or redactor.encode({"response": response | {"body": b""}})
    if found := problems_of(error):
        outlines = [{name: redactor.hide(each[name]) for name in ("type", "loc", "msg")} for each in found["problems"]]
        return redactor.encode({"validation": found}) or redactor.encode({"validation": found | {"problems": outlines}})
    return None


def name_of(raised: Raised) -> str:
    """The name of its class, without a module or an outer class."""
    return raised.classes[0].partition(":")[2].rpartition(".")[2]


def rebuild_exception(raised: Raised) -> Exception:
    """As its own class where that is imported, and else as a `RecordedError` that its known bases catch."""
    try:
        args, pairs, *extras = LoadedClasses().decode(raised.state)
    except codec.Undecodable:
        args = [raised.message]
        pairs = []
        extras = []
    for extra in extras:
        with suppress(Exception):  # the library may have changed since
            if "response" in extra:
                pairs.append(["response", rebuild_response(**extra["response"])])
            elif (invalid := rebuild_validation_error(**extra["validation"])) is not None:
                return invalid
    if raised.members:
        args.append([rebuild_exception(each) for each in raised.members])
    for name in raised.classes:
        if (cls := loaded_class(name, Exception)) is None:
            continue
        is_own = name == raised.classes[0]
        if is_own:  # the class itself will do, if it gives the same message
            with suppress(Exception):
                if str(error := _without_its_constructor(cls, args, pairs)) == raised.message:
                    return error
        with suppress(Exception):
            bases = (cls,) if is_own else _with_recorded_error(cls)
            return _without_its_constructor(_stand_in(raised, bases), args, pairs)
    return _without_its_constructor(_stand_in(raised, (RecordedError,)), args, pairs)


def _with_recorded_error(base: type) -> tuple[type, ...]:
    return (RecordedError,) if base is Error else (RecordedError, base)


def _stand_in(raised: Raised, bases: tuple[type, ...]) -> type:
    """A class with the recorded name and message."""
    module = raised.classes[0].partition(":")[0]
    return type(name_of(raised), bases, {"__str__": lambda _: raised.message, "__module__": module})


def _without_its_constructor(cls: Any, args: list[Any], pairs: list[Any]) -> Exception:
    """A constructor may want what was not recorded, such as a response, and recorded bytes must not drive one."""
    builtin: Any = next(base for base in cls.__mro__ if vars(builtins).get(base.__name__) is base)
    error: Exception = builtin.__new__(cls, *args)
    builtin.__init__(error, *args)
    vars(error).update(pairs)
    return error
