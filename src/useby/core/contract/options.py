"""What a function promises about its freshness, checked once when it is defined."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from inspect import iscoroutinefunction
from typing import Any, Literal, TypedDict, TypeVar

from msgspec import Struct

from useby.core.base.units import DAY, HOUR, WEEK, Duration, seconds
from useby.core.errors import ContractError, did_you_mean

Kind = Literal["tool", "answer", "model", "action"]
Volatility = Literal["real-time", "minutes-fresh", "hours-fresh", "days-fresh", "static"]
Tags = str | Sequence[str] | Callable[..., str | Iterable[str] | None]
Word = TypeVar("Word", bound=str)


class VolatilityClass(Struct, frozen=True):
    """A class's default lifetime and its usual range, in seconds."""

    lifetime: float
    shortest: float
    longest: float


CLASSES: dict[Volatility, VolatilityClass] = {
    "real-time": VolatilityClass(0, 0, 0),
    "minutes-fresh": VolatilityClass(60, 30, 300),
    "hours-fresh": VolatilityClass(HOUR, HOUR, 12 * HOUR),
    "days-fresh": VolatilityClass(DAY, DAY, 7 * DAY),
    "static": VolatilityClass(30 * DAY, 7 * DAY, 90 * DAY),
}


class CommonOptions(TypedDict, total=False):
    """The options of every decorator. A duration is seconds, a `timedelta`, or text such as "90s", "15m" or "7d"."""

    name: str
    """Its name in useby.toml, the statistics and ids. Default: `get_stock`, or `Shop.get_stock` for a method."""
    owner: str
    """Who answers for it. `useby contract` shows this."""
    ignore: str | Sequence[str]
    """Arguments that the result does not depend on, such as a client. They are neither keyed nor stored."""
    key: Mapping[str, Callable[[Any], object]]
    """What stands for an argument in the key, by its name: `{"session": lambda session: session.user_id}`."""


class ToolOptions(CommonOptions, total=False):
    """The options of `cache.tool`."""

    volatility: Volatility
    """How fast the value changes. It sets the default lifetime: none, 60 s, 1 h, 1 d or 30 d. Required."""
    reads: Tags
    """Tags such as "stock:{sku}", filled from the arguments, or a function that gives them. A write to one ends it."""
    feed: str | Sequence[str]
    """The change feed that reports writes to what it reads. It is cached only while that is alive and caught up."""
    ttl: Duration
    """The lifetime, in place of the default for its volatility."""
    window: Duration
    """End the value with the current UTC-aligned window, such as "PT15M" or "P1D", in place of a `ttl`."""
    max_stale: Duration
    """How far past its deadline `freshness="stale-ok"` may serve it. Default: one more lifetime."""
    max_wait: Duration
    """How long a caller waits for another's fetch of the same key. Default: 30 s, or 5 min for an answer."""
    corpus: object
    """The version of an index or a set of documents: plain data, or a function that is asked on every call."""
    versions: Mapping[str, object]
    """Any other versions by name, each plain data or a function. They also stand for a closure's captured objects."""
    store_if: Callable[[Any], object]
    """Whether a value may be stored. It replaces the built-in tests for returned errors and blank answers."""
    shared: Literal["tenant", "all"]
    """Share entries among a tenant's principals, or among everyone. By default, each principal has its own."""
    risk: float
    """The share of reads that may be stale, such as 0.01. Each key's lifetime is then learned."""
    min_confidence: float
    """The least chance of still being right, such as 0.9, at which a value is served."""
    audit: float
    """The share of hits to check against the source in the background, to measure staleness."""
    refresh_ahead: bool
    """Fetch or renew an entry that is being read in the background, late in its life and after an invalidation."""
    prefetch: bool
    """For a tool: it may be called in the background, where the traffic so far suggests that it will be asked for."""
    compare: Callable[[Any], object]
    """Gives the part of a value that counts when two are compared, leaving out a timestamp, say."""
    question: str
    """Names the argument that is a question. Its spacing and Unicode form are then no part of the key."""
    fold_case: bool
    """Leave the question's letter case out of the key too."""
    semantic: bool
    """Also serve rewordings of the question."""
    embedder: str | os.PathLike[str] | Callable[[str], Any]
    """For `semantic`: a model's name, its folder, or a function from text to a vector."""
    same_answer: Callable[[Any, Any], object]
    """For `semantic`: whether two values say the same. It is how wrong matches are found and learned from."""
    max_error: float
    """For `semantic`: the share of matches that may be wrong, such as 0.01."""
    verify: Any
    """For `semantic`: `judge(stored, asked)`, or a `semantic.Judge`. It says if two questions have one answer."""
    verify_later: bool
    """Wait for no judge: the call runs, and the verdict serves later calls."""
    verify_timeout: Duration
    """How long a call waits for its judge before it runs. The default is five seconds."""


class AnswerOptions(ToolOptions, total=False):
    """The options of `cache.answer`. Each of these four is plain data, or a function that is asked on every call."""

    model: object
    """The model's name, so that a new model does not get old answers. Required."""
    prompt: object
    """The system prompt, its template or its version. Required."""
    tools: object
    """The tools' schemas. A function in the list counts as its name, docstring and signature."""
    params: object
    """The temperature and the like."""


class ActionOptions(CommonOptions, total=False):
    """The options of `cache.action`."""

    writes: Tags
    """Tags such as "stock:{sku}", filled from the arguments, or a function that gives them. It invalidates them."""
    requires_fresh: Tags
    """Tags whose reads in this scope are asked again first. If one has changed, `StaleRead` is raised instead."""
    idempotency_key: str | Callable[..., object]
    """A template, an argument's name or a function. It runs once for each key, and a repeat gets the first result."""
    shared: Literal["tenant", "all"]
    """It may be called with no principal, or with no tenant either, where other calls have them."""


OPTIONS: dict[Kind, list[str]] = {
    "tool": list(ToolOptions.__annotations__),
    "model": list(ToolOptions.__annotations__),
    "answer": list(AnswerOptions.__annotations__),
    "action": list(ActionOptions.__annotations__),
}


class Contract(Struct, frozen=True, kw_only=True):
    """One function's options once they are checked, with durations in seconds. The classes above explain each."""

    kind: Kind
    name: str
    owner: str | None = None
    volatility: Volatility = "real-time"
    ttl: float | None = None
    window: float | None = None
    max_stale: float | None = None
    max_wait: float = 30.0
    risk: float | None = None
    min_confidence: float | None = None
    audit: float | None = None
    refresh_ahead: bool = False
    prefetch: bool = False
    compare: Callable[[Any], object] | None = None
    reads: Tags = ()
    feed: tuple[str, ...] = ()
    writes: Tags = ()
    requires_fresh: Tags = ()
    idempotency_key: Tags | None = None
    ignore: tuple[str, ...] = ()
    key: Mapping[str, Callable[[Any], object]] = {}
    store_if: Callable[[Any], object] | None = None
    shared: Literal["tenant", "all"] | None = None
    question: str | None = None
    fold_case: bool = False
    semantic: bool = False
    embedder: str | os.PathLike[str] | Callable[[str], Any] | None = None
    same_answer: Callable[[Any, Any], object] | None = None
    max_error: float | None = None
    verify: Any = None
    verify_later: bool = False
    verify_timeout: float | None = None
    model: object = None
    prompt: object = None
    tools: object = None
    params: object = None
    corpus: object = None
    versions: Mapping[str, object] | None = None

    @property
    def lifetime(self) -> float:
        """The longest that a value of this function may be served."""
        usual = CLASSES[self.volatility]
        return self.window or self.ttl or (usual.longest if self.risk else usual.lifetime)


def one_of(value: object, choices: Iterable[Word], what: str) -> Word:
    """The choice that `value` spells, in any letter case and with any separator."""
    known = list(choices)
    spelled = "-".join(str(value).lower().replace("_", " ").replace("-", " ").split())
    for choice in known:
        if spelled == choice.replace("_", "-"):
            return choice
    raise ContractError(f"{what} {value!r} is unknown. {did_you_mean(value, known)}")


def _checked(test: Callable[[Any], object], wanted: str) -> Callable[[Any, str], Any]:
    def check(value: Any, what: str) -> Any:
        if not test(value):
            given = f"the text {value!r}" if isinstance(value, str) else repr(value)
            raise ContractError(f"{what} must be {wanted}, not {given}.")
        return value

    return check


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())


def _is_texts(value: object) -> bool:
    return isinstance(value, list | tuple | set | frozenset) and all(map(_is_text, value))


def _texts(value: Any, what: str) -> tuple[str, ...]:
    if _is_text(value):
        return (value,)
    return tuple(sorted(_checked(_is_texts, "a string or a list of strings")(value, what)))


def _tags(value: Any, what: str) -> Any:
    return value if callable(value) else _texts(value, what)


def feed_name(value: object, what: str) -> str:
    """A feed's name. Its writer and its readers must spell it alike, so nothing that is hard to see is allowed."""
    if not isinstance(value, str) or not re.fullmatch(r"[\w.:-]{1,100}", value):
        raise ContractError(f'{what} must be up to 100 letters, digits and "-_.:", such as "shop", not {value!r}.')
    return value


def _lifetime(value: Any, what: str) -> float:
    if not (length := seconds(value, what)):
        raise ContractError(f'{what} is zero. For a value that is never reused, use volatility = "real-time".')
    return length


def _timeout(value: Any, what: str) -> float:
    if not (length := seconds(value, what)):
        raise ContractError(f"{what} is zero. To wait for no judge, use verify_later=True.")
    return length


def _window(value: Any, what: str) -> float:
    length = _lifetime(value, what)
    if length % 1 or (DAY % length and length != WEEK):
        raise ContractError(f'{what} = {value!r} must divide a day into whole seconds, or be one week ("P1W").')
    return length


def _share(test: Callable[[float], bool], wanted: str) -> Callable[[Any, str], float]:
    check = _checked(lambda value: isinstance(value, int | float) and type(value) is not bool and test(value), wanted)
    return lambda value, what: float(check(value, what))


_text = _checked(_is_text, "a string")
_flag = _checked(lambda value: isinstance(value, bool), "true or false")
_function = _checked(callable, "a function")
_READERS: dict[str, Callable[[Any, str], Any]] = {
    "name": _checked(lambda name: _is_text(name) and name.isprintable() and len(name) <= 200, "a short string"),
    "owner": _text,
    "question": _text,
    "volatility": lambda value, what: one_of(value, CLASSES, what),
    "shared": lambda value, what: one_of(value, ("tenant", "all"), what),
    "ttl": _lifetime,
    "window": _window,
    "max_stale": seconds,
    "max_wait": seconds,
    "risk": _share(lambda share: 0 < share < 1, "a number above 0 and below 1, such as 0.01 for 1%"),
    "min_confidence": _share(lambda share: 0 <= share <= 1, "a number from 0 to 1, such as 0.9"),
    "audit": _share(lambda share: 0 <= share <= 1, "a number from 0 to 1, such as 0.01 for 1%"),
    "compare": _function,
    "reads": _tags,
    "feed": lambda value, what: tuple(feed_name(name, what) for name in _texts(value, what)),
    "writes": _tags,
    "requires_fresh": _tags,
    "idempotency_key": _checked(lambda key: _is_text(key) or callable(key), 'a template, such as "{order_id}"'),
    "ignore": _texts,
    "refresh_ahead": _flag,
    "prefetch": _flag,
    "fold_case": _flag,
    "semantic": _flag,
    "embedder": _checked(
        lambda value: _is_text(value) or isinstance(value, os.PathLike) or callable(value),
        "a model's name, a folder or a function",
    ),
    "same_answer": _function,
    "verify": _checked(
        lambda judge: callable(getattr(judge, "compare", judge)) and not isinstance(judge, type),
        "a function of two questions, or a judge such as useby.semantic.model_judge(client, model)",
    ),
    "verify_later": _flag,
    "verify_timeout": _timeout,
    "max_error": _checked(lambda value: type(value) in (int, float) and 0 <= value < 1, "a share, such as 0.01"),
    "store_if": _checked(lambda test: callable(test) and not iscoroutinefunction(test), "a function that is not async"),
    "key": _checked(
        lambda value: isinstance(value, Mapping) and all(map(callable, value.values())),
        'a dict of functions, such as {"ctx": lambda c: c.user_id}',
    ),
    "versions": _checked(lambda value: isinstance(value, Mapping), "a dict"),
}


def _advice_on_unknown(option: str, kind: Kind) -> str:
    if takers := [f"@cache.{other}" for other in ("tool", "answer", "action") if option in OPTIONS[other]]:
        return f"It is an option of {' and '.join(takers)}."
    return did_you_mean(option, OPTIONS[kind])


def read_options(kind: Kind, options: Mapping[str, object], where: str) -> dict[str, Any]:
    """Check each option alone, and give it its one spelling."""
    read = {}
    for option, value in options.items():
        if option not in OPTIONS[kind]:
            raise ContractError(f"{where}: unknown option {option!r}. {_advice_on_unknown(option, kind)}")
        if value is not None:
            read[option] = _READERS[option](value, f"{where}: {option}") if option in _READERS else value
    return read


def make_contract(kind: Kind, name: str, in_code: Mapping[str, Any], in_file: Mapping[str, Any]) -> Contract:
    """Join options that `read_options` has passed. The file wins."""
    options = dict(in_code)
    # A lifetime in the file replaces the code's, in whichever form each gave it.
    if "ttl" in in_file or "window" in in_file or in_file.get("volatility") == "real-time":
        options.pop("ttl", None)
        options.pop("window", None)
    if in_file.get("volatility") == "real-time":
        for option in ("risk", "refresh_ahead", "prefetch"):
            options.pop(option, None)
    options |= in_file
    options["name"] = name
    if kind in ("answer", "model"):
        options.setdefault("max_wait", 300.0)
    if kind != "action" and "volatility" not in options:
        raise ContractError(
            f"{name} needs a volatility, in its decorator or in useby.toml. Choose from: {', '.join(CLASSES)}."
        )
    for needed in ("model", "prompt") if kind == "answer" else ():
        if needed not in options:
            raise ContractError(f"{name} needs {needed}=, so that a new {needed} does not get old answers.")
    contract = Contract(kind=kind, **options)
    _check_together(contract, options)
    return contract


def _check_together(contract: Contract, options: Mapping[str, Any]) -> None:
    """Raise if options that are each good alone contradict one another."""
    name = contract.name
    if contract.ttl and contract.window:
        raise ContractError(f"{name} has both ttl and window. Each sets the lifetime: keep one.")
    if contract.volatility == "real-time" and contract.lifetime:
        raise ContractError(f"{name} is real-time, so it has no lifetime. Remove its ttl or window.")
    if contract.volatility == "real-time" and contract.risk:
        raise ContractError(f"{name} is real-time, so none of its reads is stale. Remove its risk.")
    for option in ("refresh_ahead", "prefetch"):
        if contract.volatility == "real-time" and getattr(contract, option):
            raise ContractError(f"{name} is real-time, so nothing that is fetched ahead is kept. Remove its {option}.")
    if contract.prefetch and contract.kind != "tool":
        raise ContractError(f"{name} has prefetch, which is only for tools: it would pay a model on a guess.")
    if contract.audit and (contract.ignore or contract.key):
        raise ContractError(f"{name} has audit, but a call with arguments under ignore= or key= cannot be asked again.")
    for option in ("fold_case", "semantic"):
        if getattr(contract, option) and not contract.question:
            raise ContractError(f'{name} has {option}, which needs question="<argument>".')
    for option in ("embedder", "same_answer", "max_error", "verify"):
        if option in options and "semantic" not in options:
            raise ContractError(f"{name} has {option}, which needs semantic=True.")
    for option in ("verify_later", "verify_timeout"):
        if getattr(contract, option) and contract.verify is None:
            raise ContractError(f"{name} has {option}, which needs a judge in verify=.")
    if contract.verify is not None and contract.same_answer:
        raise ContractError(f"{name} has both verify and same_answer. It learns from its judge, so remove same_answer.")
    if both := set(contract.ignore) & set(contract.key):
        raise ContractError(f"{name} has {min(both)!r} under both ignore= and key=. Keep one.")
