"""Imports the user's module and finds the caches that it makes."""

import gc
import os
import sys
import traceback
from contextlib import redirect_stdout
from dataclasses import dataclass
from importlib import import_module
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from types import ModuleType
from typing import Annotated

import typer

from useby.cache import Cache
from useby.core.errors import ContractError, Error

Module = Annotated[
    str, typer.Argument(metavar="MODULE", help="What defines or imports your functions: shop.agent or shop/agent.py.")
]


@dataclass(frozen=True)
class Application:
    """What importing the user's module brought into being."""

    caches: list[Cache]
    modules: list[ModuleType]  # the one that was named, and those that came with it


def load(target: str) -> Application:
    """Import a module, by name or by path.

    A cache is found wherever the import left it: it need not have a name in the module itself.
    """
    caches_before = _live_caches()
    modules_before = set(sys.modules)
    try:
        with redirect_stdout(sys.stderr):  # what the module prints is no part of the report
            module = _import(target)
    except Error:
        raise
    except (Exception, SystemExit) as error:
        raise ContractError(f"Cannot import {target}: {_cause(error)}") from error
    named = [value for value in vars(module).values() if issubclass(type(value), Cache)]
    caches = [cache for cache in _live_caches() if cache in named or cache not in caches_before]
    if not caches:
        raise ContractError(f"Importing {target} makes no useby.Cache. Name the module that defines your functions.")
    return Application(caches, [module, *(sys.modules[name] for name in sorted(sys.modules.keys() - modules_before))])


def _live_caches() -> list[Cache]:
    """It goes by `type`, since `isinstance` would wake every lazy proxy in the process."""
    return [thing for thing in gc.get_objects() if issubclass(type(thing), Cache)]


def _import(target: str) -> ModuleType:
    sys.path.insert(0, os.getcwd())
    if not target.lower().endswith(".py") and "/" not in target and os.sep not in target:
        return import_module(target)
    path = Path(os.path.expanduser(target)).absolute()
    if path.is_dir():
        path /= "__init__.py"
    if not path.is_file():
        raise ContractError(f"There is no file {path}.")
    root = path.parent
    parts = [] if path.stem == "__init__" else [path.stem]
    while (root / "__init__.py").is_file():
        parts.insert(0, root.name)
        root = root.parent
    sys.path.insert(0, str(root))
    if root != path.parent:  # in a package, which its relative imports need
        return import_module(".".join(parts))
    name = f"{path.stem}_" if path.stem in sys.modules else path.stem
    loader = SourceFileLoader(name, str(path))
    spec = spec_from_loader(name, loader)
    assert spec is not None
    module = sys.modules[name] = module_from_spec(spec)
    loader.exec_module(module)
    return module


def _cause(error: BaseException) -> str:
    places = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    where = f" ({places[-1].filename}, line {places[-1].lineno})" if places else ""
    return f"{type(error).__name__}: {error}{where}"
