"""A function's version: everything in its key but the scope and the arguments.

That is its contract, its declared versions, the code and settings that it can reach, the items that this code reads
from dicts and lists, the environment variables that its modules name, and the values of the context variables that it
names. A change to any of them is a miss.
"""

import inspect
import logging
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from datetime import tzinfo
from itertools import count
from time import perf_counter
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from useby.core.base.codec import Unencodable, canonical, canonical_arguments, digest
from useby.core.contract.code.captures import Captures
from useby.core.contract.code.fingerprint import Fingerprint
from useby.core.contract.code.items import Contents, Items
from useby.core.contract.code.modules import is_application_class
from useby.core.contract.code.objects import Transparent, is_ignored, is_mock, process
from useby.core.contract.code.watches import Watches
from useby.core.contract.code.zones import zones_of
from useby.core.contract.options import Contract
from useby.core.errors import ContractError

log = logging.getLogger("useby")

_DECLARED = ("model", "prompt", "tools", "params", "corpus")
_TERMS = (
    *("kind", "volatility", "ttl", "window", "reads", "ignore", "shared", "question", "fold_case", "semantic"),
    *("store_if", "risk", "min_confidence", "compare"),
)
_MOST_REMEMBERED = 512
_numbers = count()


class Version(Struct, frozen=True):
    """One function's version, as of one call."""

    identity: str
    """Of its name and captured values: which definition this is."""
    digest: str
    """Of the whole version. It goes into the key."""
    for_callers: str
    """The same without the context variables, which a caller has in its own key. A caller's entry lapses with it."""
    parts: bytes
    """A short hash of each part by name, for `explain`."""
    local: str
    """The digest, for one definition only: an equal one may decode to other classes."""
    context: dict[ContextVar[Any], bytes | None] = {}
    """Each context variable's encoded value, or None if it has no encoding."""


class Obstacle(Struct, frozen=True):
    """Why a call may depend on something that is in no key, and what to do about that."""

    cause: str
    detail: str
    remedy: str


class _Reading(Struct):
    """What holds for as long as one fingerprint does, and the contents of its containers."""

    fingerprint: Fingerprint
    watches: Watches
    parts: dict[str, str]
    version: Version
    """Without the parts that are asked on every call."""
    fixed: Version
    """Without the contents either."""
    variables: dict[ContextVar[Any], str]
    items: Items | None
    contents: Contents | None = None
    """None if there are no items to read."""
    remembered: dict[tuple[object, ...], Version] = {}


class Versions:
    """Keeps one function's version up to date."""

    def __init__(
        self,
        body: Callable[..., Any],
        contract: Contract,
        *,
        label: str,
        defaults: dict[str, bytes],
        classes: Callable[[], Iterable[object]],
        has_deploy: bool,
        identity_changed: Callable[[str], None],
    ) -> None:
        """Nothing is read until it is needed: the names that a function uses may be defined after it.

        Args:
            defaults: Its encoded default arguments.
            classes: Gives its annotations and, for a method, its class.
            has_deploy: The cache has a `deploy`, which stands for the environment.
            identity_changed: Is told the old identity when a captured variable has been bound anew.
        """
        self._body = body
        self._contract = contract
        self._label = label
        self._defaults = defaults
        self._classes = classes
        self._has_deploy = has_deploy
        self._identity_changed = identity_changed
        self._uses_tokens = contract.versions is None
        declared = {option: getattr(contract, option) for option in _DECLARED}
        declared |= {f"versions[{name!r}]": value for name, value in (contract.versions or {}).items()}
        self._asked = {part: value for part, value in declared.items() if callable(value)}
        self._fixed = {
            part: self._hash(part, value)
            for part, value in declared.items()
            if value is not None and not callable(value)
        }
        self._fixed["contract"] = _digest_of_terms(contract)
        self.changed_at = 0.0
        """When a call last found that a setting had changed, by `perf_counter`."""
        self._number = next(_numbers)
        self._first_captures: Captures | None = None
        self._identity: str | None = None
        self._fingerprint: Fingerprint | None = None
        self._reading: _Reading | None = None
        # What only a call can show: the classes of its arguments, and the tools that its body comes to call.
        self._by_classes: dict[frozenset[type], tuple[Fingerprint, Contents, bytes]] = {}
        self._learned_variables: dict[ContextVar[Any], str] = {}
        self._learned_proxies: dict[str, None] = {}
        self._has_learned_date = False
        self._has_warned = False

    def current(self, thorough: bool = False) -> Version:
        """The version as of now. This runs on every hit. A value is stored only after a `thorough` look."""
        reading = self._reading
        if reading is None or not reading.watches.hold(thorough):
            reading = self._read()
        elif reading.contents is not None and not reading.contents.watches.hold(thorough):
            reading = self._adopt(self._with_contents(reading))
        if self._asked or reading.variables:
            return self._with_asked_parts(reading)
        return reading.version

    def fixed(self) -> Version:
        """The version as last read, without the parts that may differ on every call."""
        return (self._reading or self._read()).fixed

    def identity(self) -> str:
        """Which definition this is. It needs no walk over the application's code."""
        if self._identity is None:
            # Its tokens are the same only for as long as something holds them.
            self._first_captures = Captures(self._body, tokens=self._uses_tokens)
            self._identity = self.identity_from(self._first_captures)
        return self._identity

    def identity_from(self, captures: Captures) -> str:
        """Its identity, given what it captures."""
        standing_in = sorted(item for item in self._fixed.items() if item[0].startswith("versions"))
        return digest(
            canonical([self._label, captures.digest, self._defaults, standing_in if captures.objects else []])
        )

    def fingerprint(self) -> Fingerprint:
        """Its fingerprint as of now."""
        if self._fingerprint is None or not self._fingerprint.watches.hold(thorough=True):
            if self._contract.kind == "action":  # it has no entries, so its code does not matter
                self._fingerprint = Fingerprint(self._body, tokens=self._uses_tokens, is_shallow=True)
            else:
                self._fingerprint = Fingerprint(self._body, tokens=self._uses_tokens, classes=self._classes())
        return self._fingerprint

    @property
    def captured_objects(self) -> list[str]:
        """The captured objects that keep its entries to this process."""
        return self.fingerprint().captured.objects if self._uses_tokens else []

    @property
    def reads_date(self) -> bool:
        """Whether its code reads today's date."""
        return self._has_learned_date or (self._reading or self._read()).fingerprint.reach.reads_date

    @property
    def time_zones(self) -> list[tzinfo]:
        """The time zones that its code and settings name."""
        return zones_of((self._reading or self._read()).fingerprint.reach.zones)

    def obstacle(self, version: Version, tenant: object, principal: object) -> Obstacle | None:
        """Why a call under this version and scope may not be cached, or None."""
        for variable, value in version.context.items():
            if value is None:
                return Obstacle(
                    "context variable",
                    f"its code names the context variable {variable.name!r}, whose value cannot be part of a key",
                    "Keep plain data in it, such as an id. If no result depends on it, or cache.scope(...) already "
                    "says the same, pass the variable to useby.ignore_in_keys(...).",
                )
        proxies = (self._reading or self._read()).fingerprint.reach.proxies or self._learned_proxies
        if not proxies or principal is not None:
            return None
        if self._contract.shared == "all" or (self._contract.shared == "tenant" and tenant is not None):
            return None
        return Obstacle(
            "request proxy",
            f"its code names {next(iter(proxies))}, which differs by request or thread, and no principal is in scope",
            "Call it inside cache.scope(principal=...), or pass what it needs as an argument. If no result depends "
            "on that object, pass it to useby.ignore_in_keys(...).",
        )

    def learn_variables(self, variables: Iterable[ContextVar[Any]]) -> None:
        """From now on, these context variables are in its key too."""
        for variable in variables:
            if variable not in self._learned_variables:
                self._learned_variables[variable] = f"{variable.name} {len(self._learned_variables)}"
                self._reading = None

    def digest_of_classes(self, classes: Iterable[type]) -> bytes:
        """What a call's key needs for those of its arguments' classes that the version does not cover."""
        covered = (self._reading or self._read()).fingerprint.reach.classes
        others = frozenset(cls for cls in classes if id(cls) not in covered and _has_code_that_counts(cls))
        if not others:
            return b""
        known = self._by_classes.get(others)
        if known is not None and known[0].watches.hold() and known[1].watches.hold():
            return known[2]
        in_order = sorted(others, key=lambda cls: (cls.__module__, cls.__qualname__))
        fingerprint = Fingerprint(self._body, tokens=self._uses_tokens, classes=[*self._classes(), *in_order])
        self._has_learned_date |= fingerprint.reach.reads_date
        self._learned_proxies |= dict.fromkeys(fingerprint.reach.proxies)
        own = (self._reading or self._read()).variables
        self.learn_variables(variable for variable in _variables_of(fingerprint) if variable not in own)
        if len(self._by_classes) >= _MOST_REMEMBERED:
            self._by_classes.clear()
        items = self._items_of(fingerprint)
        contents = items.read() if items else Contents({}, Watches())
        found = digest(canonical(self._parts_of(fingerprint) | contents.parts)).encode()
        self._by_classes[others] = (fingerprint, contents, found)
        return found

    def _read(self) -> _Reading:
        fingerprint = self.fingerprint()
        identity = self.identity_from(fingerprint.captured)
        parts = self._fixed | {"captured values": identity} | self._parts_of(fingerprint)
        variables = self._learned_variables | _variables_of(fingerprint)
        variables = {variable: label for variable, label in variables.items() if not is_ignored(variable)}
        version = self._make_version(identity, parts)
        items = self._items_of(fingerprint)
        reading = _Reading(fingerprint, fingerprint.watches, parts, version, version, variables, items)
        reading = self._adopt(self._with_contents(reading))
        old_identity = self._identity
        self._identity = identity
        self._first_captures = None
        if old_identity not in (None, identity):
            self._identity_changed(str(old_identity))
        return reading

    def _items_of(self, fingerprint: Fingerprint) -> Items | None:
        contract = self._contract
        if contract.volatility == "real-time":  # it is asked on every read, whatever has changed
            return None
        return fingerprint.items(has_tags=bool(contract.reads or contract.feed))

    def _with_contents(self, reading: _Reading) -> _Reading:
        if reading.items is None:
            return reading
        contents = reading.items.read()
        version = self._make_version(reading.fixed.identity, reading.parts | contents.parts)
        return replace(reading, version=version, contents=contents, remembered={})

    def _adopt(self, reading: _Reading) -> _Reading:
        if self._reading is not None and self._reading.version.digest != reading.version.digest:
            self.changed_at = perf_counter()
        self._reading = reading
        return reading

    def _parts_of(self, fingerprint: Fingerprint) -> dict[str, str]:
        parts = {"code": fingerprint.code}
        if self._has_deploy:
            return parts
        parts |= fingerprint.environment()
        if (origins := fingerprint.origins()) is not None:
            parts["how its objects were made"] = origins
        if reason := fingerprint.reach.why_cut_short:
            parts["process"] = digest(process["token"])
            self._warn(f"{reason}, so its entries serve this process only. Set USEBY_DEPLOY to share them.")
        return parts

    def _with_asked_parts(self, reading: _Reading) -> Version:
        asked = {part: self._hash(part, ask()) for part, ask in self._asked.items()}
        context = {variable: _encoded_value(variable) for variable in reading.variables}
        facts = (*asked.values(), *context.values())
        if (version := reading.remembered.get(facts)) is not None:
            return version
        if len(reading.remembered) >= _MOST_REMEMBERED:
            reading.remembered.clear()
            if context:
                self._warn(
                    f"its key has the context variables {sorted(each.name for each in context)}, which have had over "
                    f"{_MOST_REMEMBERED} values. If one is only for logs, pass it to useby.ignore_in_keys(...)."
                )
        in_context: dict[str, str] = {}
        for variable, label in sorted(reading.variables.items(), key=lambda item: item[1]):
            part = f"context variable {variable.name}"  # two variables may have one name
            in_context[part] = digest(canonical([in_context.get(part), label, context[variable]]))
        parts = reading.parts | (reading.contents.parts if reading.contents else {}) | asked
        version = self._make_version(reading.version.identity, parts, in_context, context)
        reading.remembered[facts] = version
        return version

    def _make_version(
        self,
        identity: str,
        parts: dict[str, str],
        in_context: dict[str, str] | None = None,
        context: dict[ContextVar[Any], bytes | None] | None = None,
    ) -> Version:
        every_part = parts | (in_context or {})
        whole = digest(canonical(every_part))
        return Version(
            identity=identity,
            digest=whole,
            for_callers=digest(canonical(parts)) if in_context else whole,
            parts=canonical({part: value[:8] for part, value in every_part.items()}),
            local=f"{whole}{self._number}",
            context=context or {},
        )

    def _hash(self, part: str, value: object) -> str:
        if part == "tools" and isinstance(value, list | tuple):
            value = [_describe_tool(tool) if inspect.isroutine(tool) else tool for tool in value]
        try:
            # A model is shown a schema's properties, or a prompt's parts, in their order.
            return digest(canonical(value, keep_order=part in ("tools", "prompt")))
        except Unencodable as error:
            raise ContractError(
                f"{self._contract.name}: {part} must be plain data, or a function that returns some, but {error}."
            ) from None

    def _warn(self, message: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning("%s: %s", self._contract.name, message)


def _variables_of(fingerprint: Fingerprint) -> dict[ContextVar[Any], str]:
    """The context variables that its code names, and those of each cached function that it names in turn."""
    variables = dict(fingerprint.reach.variables)
    callees = list(fingerprint.reach.callees)
    met = set()
    for callee in callees:
        if id(callee) not in met and callee.kind != "action":
            met.add(id(callee))
            reach = callee.versions.fingerprint().reach
            variables = reach.variables | variables
            callees += reach.callees
    return variables


def _encoded_value(variable: ContextVar[Any]) -> bytes | None:
    try:
        value = variable.get()
    except LookupError:
        return b""
    try:
        return canonical_arguments({"": value})[1]
    except Unencodable:
        return None


def _has_code_that_counts(cls: type) -> bool:
    return is_mock(cls) or (is_application_class(cls) and not issubclass(cls, Transparent))


def _digest_of_terms(contract: Contract) -> str:
    """An entry made under other terms may lack a tag or outlive the new lifetime, so they are in the key."""
    terms = [getattr(contract, term) for term in _TERMS]
    terms += contract.feed
    terms += [part for pair in sorted(contract.key.items()) for part in pair]
    return digest(canonical([Fingerprint(term, tokens=False).own_code if callable(term) else term for term in terms]))


def _describe_tool(tool: Callable[..., Any]) -> list[object]:
    """What a framework would show a model of a function."""
    return [tool.__name__, inspect.getdoc(tool), str(inspect.signature(tool))]
