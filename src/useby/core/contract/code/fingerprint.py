"""What a function amounts to: the digest of all that it can reach, and what to watch for a change in that."""

import os
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from typing import NamedTuple, TypeVar

from useby.core.base.codec import canonical, digest
from useby.core.contract.code import modules
from useby.core.contract.code.bytecode import read_code
from useby.core.contract.code.captures import Captures
from useby.core.contract.code.items import Items
from useby.core.contract.code.objects import is_ignored, process
from useby.core.contract.code.origins import origin_of
from useby.core.contract.code.reach import Reach
from useby.core.contract.code.shared import Diverged, OwnReach, SharedWalk, walks_from
from useby.core.contract.code.state import State
from useby.core.contract.code.tokens import Token
from useby.core.contract.code.usage import Usages
from useby.core.contract.code.uses import parameters_of, variable_name
from useby.core.contract.code.watches import Watches

T = TypeVar("T")


class _Walked(NamedTuple):
    code: str
    reach: Reach
    watches: Watches
    shared: SharedWalk
    has_failed: bool = False


class _Environment(NamedTuple):
    """The names that some code may read from its environment."""

    variables: frozenset[str]
    read_by_code: list[str]
    with_env_files: list[modules.Source]


class Fingerprint:
    """One reading of a function. The long walk is made only when `code` or `reach` is first asked for."""

    def __init__(self, body: object, *, tokens: bool, classes: Iterable[object] = (), is_shallow: bool = False) -> None:
        """Without `tokens`, declared versions stand for captured objects. `classes` are those of its arguments.

        With `is_shallow`, only what it captures counts.
        """
        self._is_shallow = is_shallow
        self.captured = Captures(body, tokens=tokens)
        self.captures = self.captured.digest
        self._classes = list(classes)
        self._walk_result: _Walked | None = None

    @property
    def own_code(self) -> str:
        """The digest of the function's own bytecode alone."""
        functions = self.captured.functions
        return read_code(functions[0].__code__).digest if functions else ""

    @property
    def code(self) -> str:
        """The digest of all the code and settings that it can reach."""
        return self._walked().code

    @property
    def reach(self) -> Reach:
        """What else the walk found."""
        return self._walked().reach

    @property
    def watches(self) -> Watches:
        """They hold for as long as this reading does."""
        return self._walked().watches

    def _walked(self) -> _Walked:
        # Not a `cached_property`: before Python 3.12, that would hold one lock across every function's walk.
        if self._walk_result is None:
            self._walk_result = self._walk()
        return self._walk_result

    def _walk(self) -> _Walked:
        finished = self._finished_walks()
        for earlier in list(finished):
            if earlier.holds():
                with suppress(Diverged):
                    return self._walk_beside(earlier)
            else:
                with suppress(ValueError):  # another thread was first
                    finished.remove(earlier)
        # A name may be described before the code that changes it is met. The walk is then made again without it.
        known_state = State()
        while True:
            known_before = len(known_state)
            walked = self._walk_beside(SharedWalk(known_state))
            if walked.has_failed:
                return walked
            if len(known_state) == known_before:
                walked.shared.finish()
                finished.appendleft(walked.shared)
                return walked

    def _finished_walks(self) -> deque[SharedWalk]:
        """Those of earlier definitions that began at the same code."""
        own = OwnReach(Watches())
        with suppress(Exception):  # the walk itself will meet it again, and say so
            self._add_starting_points(own)
        return walks_from(frozenset(own.starts))

    def _walk_beside(self, shared: SharedWalk) -> _Walked:
        watches = Watches()
        watches.entry(process, "epoch")
        for cell, value in self.captured.cells:
            watches.attribute(cell, "cell_contents", value)
        own = OwnReach(watches)
        try:
            self._add_starting_points(own)
            parts = own.run_beside(shared)
        except Diverged:
            raise
        except Exception as error:  # an object that is like no other must not make the call fail
            own.why_cut_short = f"its code could not all be read ({error!r})"
            own.include(shared)
            return _Walked(self.own_code, own, watches, shared, has_failed=True)
        own.include(shared)
        code = self.own_code if self._is_shallow else digest(canonical([parts, sorted(own.mocks)]))
        return _Walked(code, own, watches, shared)

    def _add_starting_points(self, reach: Reach) -> None:
        if self._is_shallow:
            return
        for function in self.captured.functions:
            reach.add_function(function)
        for body in self.captured.functions[:1]:  # its defaults are keyed as arguments, but may have code of their own
            for value in (*(body.__defaults__ or ()), *(body.__kwdefaults__ or {}).values()):
                if callable(value):
                    reach.add_value("a default", value, is_captured=True)
        for name, value in self.captured.values:
            reach.add_value(name, value, is_captured=True)
            if not is_ignored(name):
                reach.note_container(name, value, *self._names_of_captured(name))
        for each in self._classes:
            reach.add_value("argument", each)

    def _derived(self, key: Hashable, derive: Callable[[], T]) -> T:
        """What `derive` gave for an earlier definition that shares this one's walk, or else gives now."""
        derived = self._walked().shared.derived
        if key not in derived:
            derived[key] = derive()
        found: T = derived[key]
        return found

    def _names_of_captured(self, name: str) -> list[str]:
        """What is not in a closure is a default or a partial's argument, and may be any parameter."""
        codes = [function.__code__ for function in self.captured.functions]
        if any(name in code.co_freevars for code in codes):
            return [name]
        return [variable_name(code, parameter) for code in codes for parameter in parameters_of(code)]

    def items(self, *, has_tags: bool) -> Items | None:
        """The reader of what may be changed in place in the containers that it names. None if nothing can."""
        reach = self.reach
        if not reach.roots:
            return None
        usages = self._derived(("usages", has_tags), lambda: Usages(reach.code, has_tags=has_tags))
        return Items(reach.roots, usages, reach.keys) or None

    def origins(self) -> str | None:
        """The digest of the statements that made the library objects that it names, and of all that those name.

        This walk stands apart. What it meets ran once, at import, so none of it is watched or read on each call.
        """
        if not self.reach.has_opaque_objects:
            return None
        found, why_cut_short, tokens = self._derived(("origins", frozenset(self.reach.made)), self._read_origins)
        self.reach.why_cut_short = self.reach.why_cut_short or why_cut_short
        self.reach.tokens += tokens
        return found

    def _read_origins(self) -> tuple[str, str | None, list[Token]]:
        reach = Reach(Watches(), State())
        statements: dict[str, list[str]] = {}
        pending = dict(self.reach.made)
        code = None
        try:
            while pending:
                for label, place in sorted(pending.items()):
                    origin = origin_of(*place)
                    statements[label] = [statement for statement, _ in origin]
                    for _, function in origin:
                        reach.add_function(function)
                code = reach.run()
                pending = {label: place for label, place in reach.made.items() if label not in statements}
        except Exception as error:  # as in the main walk
            reach.why_cut_short = f"its objects could not all be read ({error!r})"
        return digest(canonical([statements, code])), reach.why_cut_short, reach.tokens

    def environment(self) -> dict[str, str]:
        """A digest of each environment variable that is set, and each `.env` file, that the code's modules name."""
        variables = frozenset(os.environ)  # a text in the code counts as a name only if such a variable is set
        key = ("environment", frozenset(self.reach.namespaces), self.reach.has_opaque_objects, variables)
        named = self._derived(key, self._read_environment)
        for name in named.read_by_code:
            self.watches.variable(name)
        found = {
            f"environment variable {name}": digest(canonical(os.environ[name]))
            for name in sorted(named.variables & variables)
            if not is_ignored(name) and not name.startswith("USEBY_")
        }
        if files := sorted({each for source in named.with_env_files for each in modules.read_env_files(source)}):
            found["settings files"] = digest(canonical(files))
        return found

    def _read_environment(self) -> _Environment:
        reach = self.reach
        own = [namespace.get("__file__") for namespace in reach.namespaces.values()]
        sources = [source for file in own if isinstance(file, str) and (source := modules.read_source(file))]
        further = set(reach.imports)
        if reach.has_opaque_objects:  # a connection may have been made in any module that these import
            for namespace in reach.namespaces.values():
                if isinstance(file := namespace.get("__file__"), str) and (source := modules.read_source(file)):
                    for statement in source.imports:
                        further.update(modules.imported_names(statement, namespace.get("__package__") or ""))
        sources += modules.sources_imported_by(further).values()
        read_by_code = self._variables_read_by_code()
        variables = frozenset(read_by_code.union(*(source.variables for source in sources)))
        return _Environment(variables, sorted(read_by_code), [source for source in sources if source.env_files])

    def _variables_read_by_code(self) -> set[str]:
        """Those that a function may read while it runs, so that a change in this process counts too."""
        readers = [
            facts
            for facts in self.reach.code
            if not {"environ", "getenv"}.isdisjoint({*facts.attributes, *(path[0] for path in facts.paths)})
        ]
        names = {text for facts in readers for text in facts.texts if text.isupper() or text in os.environ}
        if any(not facts.texts for facts in readers):  # a helper, which its callers tell the name
            others = {text for facts in self.reach.code for text in facts.texts if text.isupper()}
            names |= {text for text in others - modules.SHELL_VARIABLES if "_" in text or text in os.environ}
        return {name for name in names if not is_ignored(name)}
