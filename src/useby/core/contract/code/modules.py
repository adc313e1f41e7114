"""Tells the application's modules from installed ones, and reads what their source says at the top level.

A module's own statements have run and gone by the time of a call, so its imports and the environment variables that it
names are found in its source.
"""

import os
import re
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from msgspec import Struct

from useby.core.base.codec import digest
from useby.core.base.project import calling_module, is_installed, package_of
from useby.core.contract.code.bytecode import Import
from useby.core.contract.code.objects import process

Namespace = dict[str, Any]

_MOST_FILES = 2000
_STARTED_AT = time.time()

_FROM_IMPORT = re.compile(r"^[ \t]*from[ \t]+(\.*)([\w.]*)[ \t]+import[ \t]+(\([^)]*\)|.*)", re.MULTILINE)
_IMPORT = re.compile(r"^[ \t]*import[ \t]+([\w., \t]+)", re.MULTILINE)
_READ_VARIABLE = re.compile(r"""(?:environ(?:\.\w+)?|getenv)\s*[\[(]\s*["'](\w+)["']""")
_UPPER_CASE_TEXT = re.compile(r"""["']([A-Z][A-Z0-9_]+)["']""")
_SETTINGS_FIELD = re.compile(r"^[ \t]+(\w+)[ \t]*:", re.MULTILINE)
_SETTINGS_PREFIX = re.compile(r"""env_prefix\s*=\s*["'](\w*)["']""")
_ENV_FILE = re.compile(r"""["']([\w./-]*\.env(?:\.[\w.-]+)?)["']""")
# Every shell sets these, so as a bare string they more likely mean something else, as in `role = "USER"`.
SHELL_VARIABLES = frozenset(
    [
        "USER",
        "HOME",
        "PATH",
        "PWD",
        "SHELL",
        "TERM",
        "LANG",
        "LANGUAGE",
        "HOST",
        "HOSTNAME",
        "NAME",
        "MAIL",
        "DISPLAY",
        "EDITOR",
    ]
)

# An application may itself be installed, as it often is in an image.
_own_packages: set[str] = set()


def note_application(namespace: Namespace | None = None) -> None:
    """Count the package that is calling useby as the application's. With `namespace`, only if that is in it too."""
    package = package_of(calling_module())
    if package not in sys.stdlib_module_names and (namespace is None or package_of(namespace) == package):
        _own_packages.add(package)


def is_application(namespace: Namespace) -> bool:
    """Whether the module with these globals is the application's own."""
    file = namespace.get("__file__")
    if isinstance(file, str):
        return _is_application_file(file, package_of(namespace))
    return namespace.get("__spec__") is None  # a notebook or a prompt, and not one of Python's built-in modules


def _is_application_file(file: str, package: str) -> bool:
    return package != "useby" and (package in _own_packages or not is_installed(file))


def is_application_class(cls: type) -> bool:
    """Whether the application defines this class."""
    module = sys.modules.get(str(getattr(cls, "__module__", "builtins")))
    if module is None:  # a script that was run without being imported, or a type that is written in C
        return any(hasattr(member, "__globals__") for member in vars(cls).values()) or "__dict__" in vars(cls)
    return is_application(namespace_of(module))


def namespace_of(module: object) -> Namespace:
    """A module's globals. Asking in the usual way would make a lazy module load."""
    return object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {"__spec__": ""}


def application_namespaces() -> Iterator[Namespace]:
    """The globals of each loaded module of the application."""
    return filter(is_application, map(namespace_of, list(sys.modules.values())))


class Source(Struct, frozen=True):
    """What the text of one module says."""

    digest: str
    imports: tuple[Import, ...]
    variables: frozenset[str]
    """The environment variables that it may read."""
    env_files: tuple[Path, ...]
    """Where the files may be that it reads settings from without putting them in the environment."""
    is_newer_than_process: bool


def read_source(file: str) -> Source | None:
    """None if there is no source to read."""
    try:
        return _read_source(file, os.stat(file).st_mtime) if file.endswith(".py") else None
    except OSError:
        return None


@lru_cache(maxsize=2 * _MOST_FILES)
def _read_source(file: str, changed_at: float) -> Source:
    with open(file, "rb") as source:
        data = source.read()
    text = data.decode(errors="replace")
    imports = [
        Import(module, len(dots), tuple(re.findall(r"\w+", names)))
        for dots, module, names in _FROM_IMPORT.findall(text)
    ]
    imports += [Import(part.split()[0]) for line in _IMPORT.findall(text) for part in line.split(",") if part.strip()]
    # Any upper-case string may be handed to a helper that reads it. It counts only while such a variable is set.
    variables = set(_UPPER_CASE_TEXT.findall(text))
    if "BaseSettings" in text:  # pydantic-settings reads a variable for each field
        prefixes = ["", *_SETTINGS_PREFIX.findall(text)]
        variables |= {(prefix + field).upper() for prefix in prefixes for field in _SETTINGS_FIELD.findall(text)}
    variables = variables - SHELL_VARIABLES | set(_READ_VARIABLE.findall(text))
    names = [] if "load_dotenv" in text else _ENV_FILE.findall(text)  # what that loads is seen as variables
    env_files = tuple(folder / name for name in names for folder in (Path(), *Path(file).parents))
    return Source(digest(data), tuple(imports), frozenset(variables), env_files, changed_at > _STARTED_AT)


def read_env_files(source: Source) -> Iterator[str]:
    """The digest of each `.env` file that a module names, in the working folder or in one above the module."""
    for path in source.env_files:
        with suppress(OSError):
            if path.is_file():
                yield digest(path.read_bytes())
                if path.stat().st_mtime > _STARTED_AT:  # this process may have read an earlier text
                    yield digest(process["token"])


def imported_names(statement: Import, package: str) -> list[str]:
    """The full name of each module that a statement in `package` may import."""
    module = statement.module
    if statement.level:
        parent = package.rsplit(".", statement.level - 1)[0]
        module = f"{parent}.{module}".strip(".")
    return [module, *(f"{module}.{name}" for name in statement.names)] if module else []


def application_file(name: str) -> str | None:
    """The source of the application's module of this name, found without importing it or its packages."""
    parts = name.split(".")
    if parts[0] in sys.stdlib_module_names and parts[0] not in sys.modules:
        return None
    file: str | None = None
    folders: Any = None
    for index, part in enumerate(parts):
        if index and not folders:
            return None
        if (module := sys.modules.get(".".join(parts[: index + 1]))) is not None:
            file = namespace_of(module).get("__file__")
            folders = namespace_of(module).get("__path__")
        elif (spec := PathFinder.find_spec(part, folders and list(folders))) is not None:
            file = spec.origin
            folders = spec.submodule_search_locations and list(spec.submodule_search_locations)
        else:
            return None
        if isinstance(file, str) and not _is_application_file(file, parts[0]):
            return None
    return file if isinstance(file, str) else None


def sources_imported_by(names: Iterable[str]) -> dict[str, Source]:
    """The application's modules among these names, and all that they import in turn."""
    found: dict[str, Source] = {}
    pending = sorted(names)
    met = set(pending)
    for name in pending:
        if (file := application_file(name)) is None or (source := read_source(file)) is None:
            continue
        found[name] = source
        if len(found) == _MOST_FILES:
            break
        package = name if os.path.basename(file) == "__init__.py" else name.rpartition(".")[0]
        for statement in source.imports:
            new = [each for each in imported_names(statement, package) if each not in met]
            met.update(new)
            pending += new
    return found
