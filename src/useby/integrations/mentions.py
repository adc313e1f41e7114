"""What a tool's code names, since frameworks let it reach its run's context without taking it as an argument."""

import inspect
from types import CodeType


def mentions(*functions: object) -> frozenset[str]:
    """The names, attributes and strings in these functions, and in the plain functions of their modules that they use.

    A function that is imported under another name counts under its own as well.
    """
    found: set[str] = set()
    seen: set[CodeType] = set()
    waiting = [inspect.unwrap(getattr(each, "__func__", each)) for each in functions if callable(each)]
    while waiting:
        function = waiting.pop()
        if not inspect.isfunction(function) or function.__code__ in seen:
            continue
        seen.add(function.__code__)
        found |= (words := _words(function.__code__))
        for used in filter(inspect.isfunction, map(function.__globals__.get, words)):
            found.add(used.__name__)
            if used.__module__ == function.__module__:
                waiting.append(inspect.unwrap(used))
    return frozenset(found)


def _words(code: CodeType) -> set[str]:
    words = {*code.co_names, *(each for each in code.co_consts if isinstance(each, str))}
    return words.union(*(_words(each) for each in code.co_consts if isinstance(each, CodeType)))
