"""The checks that a new value must pass to be stored, once its body has returned.

A hit must look like a miss. So a value is kept out if it is a failure, or if running the body did something that a
hit would skip. Each check gives its reason to the frame.
"""

from typing import Any

from useby.core.engine.call import Call
from useby.core.model.failures import describe_failure, describe_failure_in_stream, is_blank, is_failure_object
from useby.core.scope.frame import Frame

_IF_IT_IS_GOOD = "If such a value is good, give the function a store_if that accepts it."
UNSTORABLE = "unstorable value"
TO_STORE_IT = "Return less or plainer data, name its class in the return annotation, or use useby.register_type."


def check_value(call: Call, frame: Frame, value: Any) -> None:
    """Reject a value that is bad in itself. The user's `store_if` may raise, which rejects it too."""
    function = call.function
    store_if = function.contract.store_if
    if value is None and function.kind == "answer":
        frame.reject("the answer is None")
    elif store_if is not None:
        is_good = False
        try:
            is_good = bool(store_if(value))
        finally:
            if not is_good:
                frame.reject("store_if rejected it")
    elif function.kind == "answer" and is_blank(value, is_stream=function.is_stream):
        _reject(frame, "the answer is blank", "blank")
    elif function.kind != "model":  # a wrapped client checks replies by their own format
        failure = describe_failure_in_stream(value) if function.is_stream else describe_failure(value)
        if failure is not None:
            _reject(frame, f"it looks like an error, since {failure}", "error value")


def check_key(call: Call, frame: Frame, body_began: float) -> None:
    """Keep a value out if its key no longer says what it was made from. `body_began` is by `perf_counter`."""
    # Another call may have seen a setting that has since been put back.
    if call.has_version_changed() or call.function.versions.changed_at > body_began:
        frame.mark_uncacheable(
            "its version changed while it ran",
            cause="version changed",
            remedy="If this happens on every call, the function changes a setting or a context variable that it also "
            "reads. Where no result depends on that, pass it to useby.ignore_in_keys(...).",
        )
    elif call.have_arguments_changed():
        frame.mark_uncacheable(
            "an argument changed while it ran, which a hit would not repeat",
            cause="changed argument",
            remedy="Have the function work on a copy, and change the argument outside it.",
        )


def refuse_unstorable(call: Call, frame: Frame, reason: str, value: Any) -> None:
    """Keep out a value that has no encoding, or too long a one.

    A tool's deadline and tags still say how long such a value is right, so what is made from it may be stored.
    """
    if call.function.kind == "tool" and not call.function.is_real_time and not is_failure_object(value):
        call.unstorable_reason = reason
    else:
        frame.mark_uncacheable(reason, cause=UNSTORABLE, remedy=TO_STORE_IT)


def run_added_checks(call: Call, encoded: bytes) -> None:
    """Run the checks that adapters added while the body ran, with `Call.value_check`."""
    for check in list(call.value_checks.values()):
        check(encoded)


def _reject(frame: Frame, reason: str, cause: str) -> None:
    frame.mark_uncacheable(reason, cause=cause, remedy=_IF_IT_IS_GOOD)
    frame.reject(reason)
