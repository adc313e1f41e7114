"""Joins what each function does with a name into what all the reachable code does with one container.

A container is followed into locals, parameters and return values by name alone. Where it is passed to code that was not
read, such as a library's, all of it may count.
"""

from collections import defaultdict
from typing import Any

from msgspec import Struct

from useby.core.contract.code.bytecode import CodeFacts
from useby.core.contract.code.uses import Use


class Usage(Struct):
    """What the reachable code does with one container or object, under all its names."""

    names: set[str]
    read: set[Any] = set()
    """The constant keys by which it reads items."""
    written: set[Any] = set()
    """The keys and attributes that it writes. None stands for any key that is not a constant."""
    is_picked: bool = False
    """It reads items by keys that are computed."""
    is_taken_whole: bool = False


class Usages:
    """An index of the code of one walk."""

    def __init__(self, code: list[CodeFacts], *, has_tags: bool) -> None:
        """Where a function `has_tags`, a container that it scans is the data that they stand for."""
        self._uses: dict[str, list[Use]] = defaultdict(list)
        for use in set().union(*(facts.uses for facts in code)):
            self._uses[use.subject].append(use)
        self.keys: set[Any] = set().union(*(facts.keys for facts in code))
        self.attributes: set[str] = set().union(*(facts.attributes for facts in code))
        self._has_tags = (
            has_tags or "depends_on" in self.attributes or any(("depends_on",) in facts.paths for facts in code)
        )
        self._known: dict[frozenset[str], Usage] = {}

    def of(self, names: frozenset[str]) -> Usage:
        """What the code does with the thing that has these names. The result must not be changed."""
        if (known := self._known.get(names)) is not None:
            return known
        usage = Usage(set(names))
        pending = list(names)
        for name in pending:
            for _, how, detail in self._uses.get(name, ()):
                if how == "read":
                    usage.read.add(detail)
                elif how == "write":
                    usage.written.add(detail)
                elif how == "pick":
                    usage.is_picked = True
                elif how == "scan":
                    usage.is_picked = True
                    usage.is_taken_whole |= not self._has_tags
                elif detail not in self._uses:  # it goes to a library, or to the function's caller
                    usage.is_taken_whole = True
                elif detail not in usage.names:
                    usage.names.add(detail)
                    pending.append(detail)
        if not self._uses.keys().isdisjoint(names):  # other names come from the data, and have no bound
            self._known[names] = usage
        return usage
