"""Which files are the application's, and where its root is.

The root picks the default store and contract file. It is found from the application's own code, so that a web server
and a cron job that start in different folders share one store, and see each other's invalidations.
"""

import os
import re
import sys
from contextlib import suppress
from functools import lru_cache
from pathlib import Path, PurePath
from types import FrameType
from typing import Any

import msgspec

from useby.core.errors import ContractError

STORE_FOLDER = ".useby"
CONTRACT_FILE = "useby.toml"
MAX_BYTES = 4 * 2**20
_MARKERS = (CONTRACT_FILE, "pyproject.toml", ".git")
_PACKAGE_FOLDERS = frozenset({"site-packages", "dist-packages"})
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


@lru_cache(maxsize=8192)
def is_installed(file: str) -> bool:
    """Whether a source file belongs to Python or to an installed package."""
    if file.startswith(_STANDARD_LIBRARY) or not _PACKAGE_FOLDERS.isdisjoint(file.split(os.sep)):
        return True
    # `pip install --target` fills any folder: a Lambda layer, `vendor/`, or the application's own.
    path = PurePath(os.path.abspath(file))
    return any(path.relative_to(folder).as_posix() in _installed_in(str(folder)) for folder in path.parents)


@lru_cache(maxsize=1024)
def _installed_in(folder: str) -> frozenset[str]:
    """The source files that installers have recorded putting into this folder, by their paths in it."""
    files: set[str] = set()
    for record in Path(folder).glob("*.dist-info/RECORD"):
        with suppress(OSError), record.open(encoding="utf-8", errors="replace") as lines:
            files.update(line.rsplit(",", 2)[0] for line in lines if ".py," in line)
    return frozenset(files)


def package_of(namespace: dict[str, object]) -> str:
    """The top-level package of the module that has these globals."""
    return str(namespace.get("__name__")).partition(".")[0]


def calling_module() -> dict[str, object]:
    """The globals of the nearest caller outside useby."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if package_of(frame.f_globals) != "useby":
            return frame.f_globals
        frame = frame.f_back
    return {}


def project_root() -> str:
    """$USEBY_ROOT, or else the nearest folder with a project's marker above the file that is calling useby.

    Installed code and a prompt have no place in the project, so for them the search starts in the working folder.
    """
    if chosen := os.environ.get("USEBY_ROOT"):
        return os.path.abspath(os.path.expanduser(chosen))
    file = calling_module().get("__file__")
    if isinstance(file, str) and os.path.isfile(file) and not is_installed(file):
        start = os.path.dirname(os.path.realpath(file))
    else:
        start = os.getcwd()
    if (root := _nearest_marked_folder(start)) is not None:
        return root
    # A lone script has no marker, but one that has run in its own folder has left its store there.
    return start if os.path.isdir(os.path.join(start, STORE_FOLDER)) else os.getcwd()


def _nearest_marked_folder(folder: str) -> str | None:
    while not any(os.path.lexists(os.path.join(folder, marker)) for marker in _MARKERS):
        parent = os.path.dirname(folder)
        if parent == folder:
            return None
        folder = parent
    return folder


def default_store_folder() -> str:
    """In the root. Where none is there and none can be made, as in a read-only image, it is in the working folder."""
    root = project_root()
    folder = os.path.join(root, STORE_FOLDER)
    is_read_only = os.path.isdir(root) and not os.access(root, os.W_OK)
    if is_read_only and not os.path.isdir(folder):
        return os.path.abspath(STORE_FOLDER)
    return folder


def default_contract_file() -> str | None:
    """The root's, or else the working folder's: a contract that a deployment supplies there is never dropped."""
    for path in (os.path.join(project_root(), CONTRACT_FILE), CONTRACT_FILE):
        if os.path.lexists(path):
            return CONTRACT_FILE if os.path.dirname(path) == os.getcwd() else path
    return None


def read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    """A contract file as a dict. Whatever is wrong with it is a ContractError that names the place."""
    text = ""
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
        if len(text) > MAX_BYTES:
            raise ContractError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MiB.")
        document: dict[str, Any] = msgspec.toml.decode(text)
    except UnicodeDecodeError as error:
        raise ContractError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except OSError as error:
        raise ContractError(f"Cannot read the contract {os.path.abspath(path)}: {error.strerror}.") from error
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        # As a repr, the line shows what an editor hides, such as a no-break space.
        at = re.search(r"at line (\d+)", str(error))
        shown = "The line is " + repr(text.split("\n")[int(at[1]) - 1][:120]) + ". " if at else ""
        raise ContractError(
            f"{path} is not valid TOML: {error}. {shown}A line is a [heading], or an option such as "
            'ttl = "15m" or compact = true, with straight quotes and plain spaces.'
        ) from error
    return document
