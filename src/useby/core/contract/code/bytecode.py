"""Reads one function's bytecode: its digest, the names that it uses, and which of them it changes."""

import dis
import sys
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType

from msgspec import Struct

from useby.core.base.codec import Unencodable, canonical, digest
from useby.core.contract.code.uses import (
    ATTRIBUTE_LOADS,
    ATTRIBUTE_STORES,
    CHANGING_METHODS,
    ITEM_STORES,
    Use,
    UseReader,
    loads_in,
    start_of,
)
from useby.core.contract.code.zones import names_a_zone

Path = tuple[str, ...]
"""A name and the attributes that follow it: `config.tax.RATE` is `("config", "tax", "RATE")`."""

_OWN_NAMES = ("self", "cls")
_LONGEST_KEY = 64


class Import(Struct, frozen=True, order=True):
    """An import statement. `level` counts the dots of a relative one."""

    module: str
    level: int = 0
    names: tuple[str, ...] = ()


class CodeFacts(Struct):
    """What one function, with the functions and comprehensions inside it, does with names."""

    digest: str = ""
    """Of what it does: comments, line numbers and its own name are left out."""
    paths: set[Path] = set()
    """The globals that it reads."""
    attributes: set[str] = set()
    """Every attribute that it reads, of whatever object."""
    texts: set[str] = set()
    """Its string constants that could be names."""
    zones: set[str] = set()
    """Those that name a time zone."""
    imports: set[Import] = set()
    assigned: set[Path] = set()
    """The globals, and attributes of globals, that it assigns."""
    changed: set[Path] = set()
    """Those that it changes in place, as in `stock[sku] = 0`, `calls.append(x)` or `stats.calls += 1`."""
    own_assigned: set[str] = set()
    """The attributes of `self` or `cls` that it assigns."""
    own_changed: set[str] = set()
    """Those that it changes in place."""
    others_changed: set[str] = set()
    """The attributes of any other object that it changes in place."""
    locals_changed: set[str] = set()
    """The parameters, locals and captured variables that it changes in place."""
    cells_assigned: set[str] = set()
    """The captured variables that it assigns."""
    uses: set[Use] = set()
    """What it does with the items of each thing that it names."""
    keys: set[str] = set()
    """Its string constants that are short enough to be a dict's keys."""


@lru_cache(maxsize=16384)
def read_code(code: CodeType) -> CodeFacts:
    """The facts of a code object. They are shared, and must not be changed."""
    facts = CodeFacts()
    _read_instructions(code, [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"], facts)
    constants: list[object] = []
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner = read_code(constant)
            for field in CodeFacts.__struct_fields__[1:]:
                getattr(facts, field).update(getattr(inner, field))
            constants.append([inner.digest])
        else:
            constants.append(_literal(constant))
            if may_be_key(constant):
                facts.keys.add(constant)
            if isinstance(constant, str) and constant.isidentifier():
                facts.texts.add(constant)
            elif names_a_zone(constant):
                facts.zones.add(constant)
    facts.cells_assigned &= set(code.co_freevars)
    names = [code.co_names, code.co_varnames, code.co_freevars]
    counts = [code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount]
    whole = [sys.version_info[:2], code.co_code, code.co_exceptiontable, names, counts, constants]
    facts.digest = digest(canonical(whole))
    return facts


def names_in(code: CodeType) -> set[str]:
    """The globals and attributes that occur in it at all. This is a hundred times quicker than `read_code`."""
    inner = (names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)


def may_be_key(constant: object) -> bool:
    """Whether it is a text that could name a setting, and not a sentence."""
    return type(constant) is str and 0 < len(constant) <= _LONGEST_KEY and " " not in constant


def _literal(constant: object) -> object:
    try:
        return canonical(constant)
    except Unencodable:  # the compiler's own constants, such as ... and slices
        return repr(constant)


def _read_instructions(code: CodeType, steps: list[dis.Instruction], facts: CodeFacts) -> None:
    changed_at: set[object] = set()  # where an expression begins whose value is changed in place
    assigned_at: dict[object, str] = {}  # where one begins that is assigned an attribute, and which
    for index, step in enumerate(steps):
        operation = step.opname
        if operation in (*ATTRIBUTE_LOADS, "LOAD_SUPER_ATTR", "IMPORT_FROM"):
            facts.attributes.add(step.argval)
            if step.argval in CHANGING_METHODS:
                changed_at.add(start_of(step))
        elif operation in ITEM_STORES:
            changed_at.add(start_of(step))
        elif operation in ATTRIBUTE_STORES:
            assigned_at[start_of(step)] = step.argval
        elif operation in ("STORE_GLOBAL", "DELETE_GLOBAL"):
            facts.assigned.add((step.argval,))
        elif operation in ("STORE_DEREF", "DELETE_DEREF"):
            facts.cells_assigned.add(step.argval)
        elif operation == "IMPORT_NAME":
            level, names = steps[index - 2].argval, steps[index - 1].argval
            facts.imports.add(Import(step.argval, level or 0, tuple(names or ())))
    facts.uses.update(UseReader(code, steps, changed_at).uses())
    for path, is_global, start, following in _paths(steps):
        if is_global:
            facts.paths.add(path)
        changed = assigned = None
        if start in changed_at:
            changed = path[:-1] if len(path) > 1 and path[-1] in CHANGING_METHODS else path
        elif start in assigned_at:
            assigned = (*path, assigned_at[start])
            if following == "COPY":  # the object is needed twice, as in `stats.calls += 1`
                changed = assigned
        if changed:
            _note_change(facts, changed, is_global)
        if assigned and is_global:
            facts.assigned.add(assigned)
        elif assigned and len(assigned) == 2 and path[0] in _OWN_NAMES:
            facts.own_assigned.add(assigned[1])


def _note_change(facts: CodeFacts, path: Path, is_global: bool) -> None:
    if is_global:
        facts.changed.add(path)
    elif len(path) == 1:
        facts.locals_changed.add(path[0])
    elif len(path) == 2 and path[0] in _OWN_NAMES:
        facts.own_changed.add(path[1])
    else:
        facts.others_changed.add(path[-1])


def _paths(steps: list[dis.Instruction]) -> Iterator[tuple[Path, bool, object, str]]:
    """Each path that is read: whether it is a global's, where it starts, and the operation after it."""
    for index, name, is_global, start in loads_in(steps):
        end = index + 1
        while steps[end].opname in ATTRIBUTE_LOADS:
            end += 1
        path = (name, *(each.argval for each in steps[index + 1 : end]))
        yield path, is_global, start, steps[end].opname
