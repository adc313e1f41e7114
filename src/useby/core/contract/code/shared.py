"""Lets equal definitions share one walk, so that a tool that is defined in each request does not read all the code.

A fingerprint has two parts. `OwnReach` reads what one definition holds, which may be a request's own, and stops at
code. `SharedWalk` goes on from that code, and so holds only what lasts. They take turns: code names the members of a
captured object, and those may lead to more code. The rule: a shared walk serves another definition only if that one
hands it the same code at every turn, and nothing that it read has changed.
"""

import sys
from collections import deque
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import lru_cache, partial
from types import CellType, FunctionType
from typing import Any

from msgspec import Struct

from useby.core.base.classes import class_name, is_importable
from useby.core.contract.code import modules
from useby.core.contract.code.modules import is_application, is_application_class
from useby.core.contract.code.objects import process
from useby.core.contract.code.reach import Reach
from useby.core.contract.code.state import Owner, State
from useby.core.contract.code.watches import Watches

Starts = dict[Hashable, FunctionType | type]
"""Code at which a definition's own walk has stopped, under keys that are equal for the same code."""

_MOST_DEFINITIONS = 1024
_MOST_VARIANTS = 8  # walks that begin alike, and part ways at the members of captured objects


class Diverged(Exception):
    """A definition leads to other code than the finished walk went through."""


class Turn(Struct, frozen=True):
    """What a shared walk knew after one of its turns."""

    digested: object
    names: frozenset[str]
    taken_whole: frozenset[Owner]


class SharedWalk(Reach):
    """The walk from some functions and classes. Once it is finished, it only repeats its turns."""

    def __init__(self, known_state: State) -> None:
        self.watches = Watches()
        super().__init__(self.watches, known_state)
        self.watches.entry(process, "epoch")
        self._is_finished = False
        self.derived: dict[Hashable, Any] = {}
        """What fingerprints have worked out from this walk and from the source of its modules."""
        self._turns: list[tuple[Hashable, Turn]] = []

    def finish(self) -> None:
        """From now on it takes no new turn, and other definitions may use it."""
        self._is_finished = True
        self._state = self._state.for_later_walk()  # which lets go of what only this walk needed

    def holds(self) -> bool:
        """Whether a new walk would find the same."""
        with suppress(Exception):  # a new walk will meet it too, and say so
            return self.watches.hold(thorough=True) and self.watches.contents_hold()
        return False

    def go_on_from(self, number: int, starts: Starts) -> Turn:
        """As turn `number`, walk on from more code."""
        return self._turn(number, frozenset(starts), partial(self._walk_from, starts))

    def go_through_imports(self, number: int) -> Turn:
        """As turn `number`, read the modules that functions import when they run."""
        return self._turn(number, "imports", self._walk_imports)

    def end(self, number: int) -> None:
        """Say that a definition needs no turn `number`."""
        if number != len(self._turns):
            raise Diverged

    def _turn(self, number: int, key: Hashable, walk: Callable[[], object]) -> Turn:
        if not self._is_finished:
            self._turns.append((key, Turn(walk(), frozenset(self._names), frozenset(self._taken_whole))))
        if number == len(self._turns) or self._turns[number][0] != key:
            raise Diverged
        return self._turns[number][1]

    def _walk_from(self, starts: Starts) -> str:
        for start in starts.values():
            if isinstance(start, FunctionType):
                self._enter_later(_without_values(start))
            else:
                self.add_value(class_name(start), start)
        return self.run()

    def _walk_imports(self) -> list[object]:
        # A module that a function imports may not be loaded yet. Its source stands for it, loaded or not.
        parts: list[object] = []
        sources = modules.sources_imported_by(self.imports)
        for name, source in sorted(sources.items()):
            parts.append(source.digest)
            if source.is_newer_than_process and name in sys.modules:  # what runs here may not be what the file says
                parts.append(process["token"])
        files = {name: modules.application_file(name) or "" for name in sources}
        self.watches.contents(lambda: [(name in sys.modules, modules.read_source(files[name])) for name in files])
        # Once it is loaded, it is walked too, for the context variables and mocks in it.
        for name in sorted(filter(modules.application_file, self.imports)):
            if self.watches.entry(sys.modules, name) is sys.modules.get(name):
                self.add_value(name, sys.modules[name])
        if self.imports:
            self.run()
        return parts


class OwnReach(Reach):
    """The walk over what one definition holds. It hands each function's code, and each lasting class, to another."""

    def __init__(self, watches: Watches) -> None:
        super().__init__(watches, State())
        self.starts: Starts = {}
        self._handed_over: set[Hashable] = set()
        self._turns_taken = 0

    def run_beside(self, shared: SharedWalk) -> list[object]:
        """Take turns with `shared`. Gives what to digest, or raises `Diverged`."""
        self._state = shared._state.for_later_walk()
        parts = self._settle(shared)
        parts.append(self._learn(shared.go_through_imports(self._turns_taken)))
        if shared.imports:  # what is found from here on is not digested, since those modules may not be loaded
            self._settle(shared)
        shared.end(self._turns_taken)
        return parts

    def _settle(self, shared: SharedWalk) -> list[object]:
        parts = []
        while True:
            if new := {key: start for key, start in self.starts.items() if key not in self._handed_over}:
                self._handed_over.update(new)
                parts.append(self._learn(shared.go_on_from(self._turns_taken, new)))
            own = self.run()
            if len(self._handed_over) == len(self.starts):
                return [*parts[-1:], own]  # a turn's digest covers the turns before it

    def _learn(self, turn: Turn) -> object:
        self._turns_taken += 1
        self._names = set(turn.names)
        self._taken_whole = set(turn.taken_whole)
        return turn.digested

    def include(self, shared: SharedWalk) -> None:
        """Add what the shared walk found, and watches, to this one's own."""
        self.variables = shared.variables | self.variables
        self.proxies += shared.proxies
        self.callees += shared.callees
        self.namespaces |= shared.namespaces
        self.imports |= shared.imports
        self.classes |= shared.classes
        self.code += shared.code
        self.tokens += shared.tokens
        self.mocks += shared.mocks
        self.reads_date |= shared.reads_date
        self.zones += shared.zones
        self.has_opaque_objects |= shared.has_opaque_objects
        self.made |= shared.made
        self.roots += shared.roots
        self.keys |= shared.keys
        self.why_cut_short = self.why_cut_short or shared.why_cut_short
        self._watches.include(shared.watches)

    def _enter_later(self, function: FunctionType) -> None:
        if is_application(function.__globals__):
            self._watches.attribute(function, "__code__", function.__code__)
            names = (function.__name__, function.__qualname__, function.__module__)
            self.starts[function.__code__, id(function.__globals__), names] = function

    def _describe_class(self, cls: type, room: int) -> object:
        if not is_application_class(cls) or not is_importable(cls):  # one made in a request may hold that request
            return super()._describe_class(cls, room)
        self.starts[id(cls)] = cls
        return class_name(cls)


@lru_cache(maxsize=_MOST_DEFINITIONS)
def walks_from(first_starts: frozenset[Hashable]) -> deque[SharedWalk]:
    """The finished walks that began at this code, latest first. The caller adds to them."""
    return deque(maxlen=_MOST_VARIANTS)


def _without_values(function: FunctionType) -> FunctionType:
    """A function with the same code and globals that holds nothing of a request."""
    cells = tuple(CellType() for _ in function.__code__.co_freevars)
    copy = FunctionType(function.__code__, function.__globals__, function.__name__, None, cells)
    copy.__qualname__ = function.__qualname__
    copy.__module__ = function.__module__
    return copy
