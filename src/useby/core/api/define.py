"""Makes a `Function` from a body, its decorator's options and the contract file."""

from collections.abc import Callable, Mapping
from typing import Any

from useby.core.api.decorate import decorate
from useby.core.contract.definition import default_name, local_names
from useby.core.contract.file import SECTIONS, ContractFile
from useby.core.contract.options import Kind, make_contract, read_options
from useby.core.engine.engine import Engine, Function
from useby.core.errors import ContractError


def define(
    engine: Engine,
    file: ContractFile,
    kind: Kind,
    body: Callable[..., Any],
    options: Mapping[str, object],
    *,
    names: Mapping[str, Any] | None = None,
    can_be_asked_again: bool = True,
) -> Function:
    """Check the options, join them with the contract file's, and register the function with its engine.

    `names` are the local names where it was defined, which its annotations may use. An adapter whose `body` only
    stands for the real one passes `can_be_asked_again=False`.
    """
    if isinstance(body, staticmethod | classmethod | property):
        raise ContractError(f"Put @{type(body).__name__} above @cache.{kind}(...), not below it.")
    if not callable(body) or isinstance(body, type):
        raise ContractError(f"@cache.{kind}(...) takes a function, not {body!r}.")
    in_code = read_options(kind, options, str(options.get("name") or default_name(body)))
    name = in_code.get("name") or default_name(body)
    for section, other in SECTIONS.items():
        if other != kind and (other, name) in file:
            raise ContractError(
                f"The contract file lists {name} under [{section}]. Move it to [{kind}s], as in the code."
            )
    contract = make_contract(kind, name, in_code, file.get((kind, name), {}))
    # Functions of one name in two modules are told apart, unless the user has chosen that name.
    label = in_code.get("name")
    function = Function(body, contract, engine, label=label, names=names, can_be_asked_again=can_be_asked_again)
    engine.registry.add(function)
    if contract.refresh_ahead or contract.prefetch:
        engine.work_ahead().add(function)
    return function


def decorator(engine: Engine, file: ContractFile, kind: Kind, bare: object, options: Mapping[str, object]) -> Any:
    """What `cache.tool(...)` and its siblings return. `bare` is the function, if there were no parentheses."""
    names = local_names(2)

    def apply(body: Callable[..., Any]) -> Any:
        return decorate(define(engine, file, kind, body, options, names=names))

    if bare is not None and not callable(bare):
        raise ContractError(f"cache.{kind} takes its options by name, as in volatility=, not {bare!r}.")
    return apply if bare is None else apply(bare)
