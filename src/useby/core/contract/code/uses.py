"""Reads from bytecode what a function does with each thing that it names: which items it reads, and which it writes.

A thing is known by its last name. That is `stock` for both `stock` and `shop.stock`, `db['orders']` for an item, and
`sell:order` for a local of the function `sell`. A function's name also stands for what it returns, and `sell(0)` or
`sell(sku)` for one of its arguments.
"""

import dis
from bisect import bisect_left
from collections.abc import Iterator
from types import CodeType
from typing import Any, Literal, NamedTuple

GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME")
ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
ITEM_STORES = ("STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE")
ATTRIBUTE_STORES = ("STORE_ATTR", "DELETE_ATTR")
CHANGING_METHODS = frozenset(
    {"add", "append", "appendleft", "clear", "discard", "extend", "insert", "move_to_end", "pop", "popitem"}
    | {"popleft", "remove", "setdefault", "sort", "subtract", "update"}
)
CONSTRUCTORS = frozenset({"__init__", "__new__", "__post_init__", "__init_subclass__", "model_post_init"})

_CALLS = ("CALL", "CALL_KW", "CALL_FUNCTION_EX")
_SCANNING_METHODS = frozenset(
    {"count", "difference", "index", "intersection", "isdisjoint", "issubset", "issuperset", "items", "keys", "union"}
    | {"most_common", "values"}
)
_SCANNING_FUNCTIONS = frozenset(
    {"all", "any", "enumerate", "filter", "iter", "len", "list", "map", "max", "min", "reversed", "sorted", "sum"}
    | {"set", "tuple", "zip"}
)
_LONGEST_ARGUMENTS = 256  # instructions

How = Literal["read", "write", "pick", "scan", "pass"]


class Use(NamedTuple):
    """One thing that code does with a container or an object."""

    subject: str
    how: How
    """It reads or writes the item `detail`, picks an item by a computed key, scans them all, or passes the whole on."""
    detail: Any = None
    """A constant key or an attribute, or the name that the subject is passed on to. None if that is not known."""


def item_name(subject: str, key: object) -> str:
    """What the item of `subject` under a constant key is known by."""
    return f"{subject}[{key!r}]"


def parameters_of(code: CodeType) -> list[str]:
    """The names of a function's parameters, without a method's first."""
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return [name for name in names if name not in ("self", "cls")]


def variable_name(code: CodeType, name: str) -> str:
    """What a function's local or captured variable is known by."""
    return name if name in code.co_cellvars or name in code.co_freevars else f"{code.co_name}:{name}"


def start_of(step: dis.Instruction) -> object:
    """Where an instruction's expression begins in the source.

    `stock[sku] = 0` begins where `stock` does, which ties a change to its subject without a model of the stack.
    """
    return step.positions and (step.positions.lineno, step.positions.col_offset)


def loads_in(steps: list[dis.Instruction]) -> Iterator[tuple[int, str, bool, object]]:
    """Each variable that is read: the instruction's index, the name, whether it is a global, and where it starts."""
    for index, step in enumerate(steps):
        is_global = step.opname in GLOBAL_LOADS
        if not is_global and "LOAD_FAST" not in step.opname and step.opname != "LOAD_DEREF":
            continue
        # From Python 3.13, one instruction may load two locals. It then has the first one's place in the source.
        if isinstance(step.argval, tuple):
            yield index, step.argval[-1], False, start_of(steps[index + 1])
        else:
            yield index, step.argval, is_global, start_of(step)


class UseReader:
    """Follows each expression of one code object that begins with a variable, for as long as its keys are constant."""

    def __init__(self, code: CodeType, steps: list[dis.Instruction], changed_at: set[object]) -> None:
        """`changed_at` holds where each expression begins whose value is changed in place."""
        self._code = code
        self._steps = steps
        self._changed_at = changed_at
        self._callees: dict[int, str] = {}  # by the index of their call
        self._consumers: dict[object, list[int]] = {}  # the calls and subscripts that begin at each place
        for index, step in enumerate(steps):
            if step.opname in _CALLS or _is_subscript(step):
                self._consumers.setdefault(start_of(step), []).append(index)

    def uses(self) -> Iterator[Use]:
        """All that it does with what it names."""
        code = self._code
        for position, name in enumerate(parameters_of(code)):
            yield Use(f"{code.co_name}({position})", "pass", variable_name(code, name))
            yield Use(f"{code.co_name}({name})", "pass", variable_name(code, name))
        for index, step in enumerate(self._steps):
            if step.opname == "IMPORT_FROM":
                yield self._last_use(step.argval, index, index + 1, ())
        for index, name, is_global, start in loads_in(self._steps):
            yield from self._follow(name if is_global else variable_name(code, name), index, start)
            if isinstance(pair := self._steps[index].argval, tuple) and self._steps[index].opname.startswith("LOAD"):
                yield self._last_use(variable_name(code, pair[0]), index, index, start_of(self._steps[index]))

    def _follow(self, subject: str, first: int, start: object) -> Iterator[Use]:
        steps = self._steps
        at = first + 1
        while at + 1 < len(steps):
            step = steps[at]
            following = steps[at + 1]
            consumer = self._next_consumer(start, at)
            is_called = consumer is not None and steps[consumer].opname in _CALLS
            if step.opname in ATTRIBUTE_STORES or (step.opname == "COPY" and following.opname == "LOAD_ATTR"):
                if self._code.co_name not in CONSTRUCTORS:
                    yield Use(subject, "write", following.argval if step.opname == "COPY" else step.argval)
                return
            if _is_key(step) and following.opname in (*ITEM_STORES, "COPY"):  # COPY, as in `calls["n"] += 1`
                yield Use(subject, "write", step.argval)
                return
            if _is_key(step) and _is_subscript(following):
                yield Use(subject, "read", step.argval)
                subject = item_name(subject, step.argval)
                at += 2
            elif step.opname in ATTRIBUTE_LOADS:
                has_key = is_called and _is_key(following) and _is_whole_argument(following, steps[at + 2])
                if step.argval == "get" and has_key and consumer is not None:
                    yield Use(subject, "read", following.argval)
                    subject = item_name(subject, following.argval)
                    self._callees[consumer] = "get"
                    at = consumer + 1
                    continue
                yield _use_by_attribute(subject, step.argval, following.argval if has_key else None)
                subject = step.argval
                at += 1
            elif is_called and consumer is not None:
                self._callees[consumer] = subject.rpartition(":")[2]
                at = consumer + 1
            else:
                break
        yield self._last_use(subject, first, at, start)

    def _last_use(self, subject: str, first: int, at: int, start: object) -> Use:
        """What becomes of the value that the instructions from `first` until `at` have worked out."""
        step = self._steps[at]
        if start in self._changed_at:
            return Use(subject, "write")
        if step.opname == "CONTAINS_OP" and _is_key(self._steps[first - 1]):
            return Use(subject, "read", self._steps[first - 1].argval)
        if step.opname == "CONTAINS_OP" or self._next_consumer(start, at) is not None:
            return Use(subject, "pick")
        if step.opname == "GET_ITER" or step.opname.startswith(("POP_JUMP", "TO_BOOL", "UNARY_NOT")):
            return Use(subject, "scan")
        if step.opname.startswith(("STORE_FAST", "STORE_DEREF")):
            name = step.argval[0] if isinstance(step.argval, tuple) else step.argval
            return Use(subject, "pass", variable_name(self._code, name))
        if step.opname == "RETURN_VALUE":
            return Use(subject, "pass", self._code.co_name)
        callee, argument = self._argument_at(at) or (None, None)
        if callee in _SCANNING_FUNCTIONS:
            return Use(subject, "scan")
        return Use(subject, "pass", callee and f"{callee}({argument})")

    def _next_consumer(self, start: object, at: int) -> int | None:
        consumers = self._consumers.get(start, ())
        position = bisect_left(consumers, at)
        return consumers[position] if position < len(consumers) else None

    def _argument_at(self, at: int) -> tuple[str, int | str] | None:
        """If the value on top before instruction `at` is an argument: the callee, and its position or keyword."""
        above = 0  # how many values lie on top of it on the stack
        keywords: tuple[str, ...] = ()
        for index, step in enumerate(self._steps[at : at + _LONGEST_ARGUMENTS], at):
            if step.opname == "KW_NAMES":
                keywords = self._code.co_consts[step.arg or 0]
            elif step.opname in ("CALL", "CALL_KW"):
                count = step.arg or 0
                if step.opname == "CALL_KW":
                    keywords = self._steps[index - 1].argval
                    above -= 1
                if above < count:
                    argument = keywords[-above - 1] if above < len(keywords) else count - above - 1
                    return (self._callees[index], argument) if index in self._callees else None
                above -= count + 1
                keywords = ()
            elif step.opcode in dis.hasjrel or step.opname.startswith(("STORE", "RETURN")):
                return None
            elif step.opname != "PRECALL":
                above += dis.stack_effect(step.opcode, step.arg)
                if above < 0 or (above == 0 and step.opname != "NOP"):  # it has become a part of another value
                    return None
        return None


def _use_by_attribute(subject: str, method: str, key: object) -> Use:
    """`key` is the method's first argument, if that is a constant."""
    if method in CHANGING_METHODS:
        return Use(subject, "write", key if method in ("pop", "setdefault") else None)
    if method in _SCANNING_METHODS:
        return Use(subject, "scan")
    if method == "get":
        return Use(subject, "pick")
    if method == "copy":
        return Use(subject, "pass")
    return Use(subject, "read", method)  # some dicts give their items as attributes


def _is_key(step: dis.Instruction) -> bool:
    return step.opname in ("LOAD_CONST", "LOAD_SMALL_INT") and type(step.argval) in (str, int)


def _is_whole_argument(constant: dis.Instruction, following: dis.Instruction) -> bool:
    """False for the start of an f-string, whose instructions have the whole string's place before Python 3.12."""
    return following.opname not in ATTRIBUTE_LOADS and not _encloses(constant, following)


def _is_subscript(step: dis.Instruction) -> bool:
    return step.opname in ("BINARY_SUBSCR", "BINARY_SLICE") or (step.opname == "BINARY_OP" and step.argrepr == "[]")


def _encloses(outer: dis.Instruction, inner: dis.Instruction) -> bool:
    around: Any = outer.positions
    place: Any = inner.positions
    if not around or not place or None in around or None in place:
        return False
    begins_before = (around.lineno, around.col_offset) <= (place.lineno, place.col_offset)
    return begins_before and (place.end_lineno, place.end_col_offset) <= (around.end_lineno, around.end_col_offset)
