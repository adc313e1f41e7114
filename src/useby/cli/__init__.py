"""The `useby` command.

Each module of `commands` is one subcommand, and is imported only when it runs. So `useby --help` loads no engine,
and a command whose extra is missing breaks no other.
"""

import io
import os
import sys
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from useby.core.errors import Error

_COMMANDS = Path(__file__).with_name("commands")


def _modules() -> dict[str, Path]:
    """The file of each subcommand, by its name. A keyword, such as `import`, has an underscore after it."""
    return {path.stem.rstrip("_"): path for path in sorted(_COMMANDS.glob("[a-z]*.py"))}


class _Commands(TyperGroup):
    """Finds subcommands in the folder, and builds only the one that is asked for."""

    _is_listing = False

    def list_commands(self, ctx: Any) -> list[str]:
        self._is_listing = True
        return list(_modules())

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if (path := _modules().get(cmd_name)) is None:
            return None
        if self._is_listing:  # the first line of its docstring is enough for --help
            with path.open(encoding="utf-8") as source:
                return TyperCommand(cmd_name, short_help=source.readline().strip().strip('"'))
        module = import_module(f"{__name__}.commands.{path.stem}")
        single = typer.Typer(add_completion=False, rich_markup_mode=None)
        register = single.command(cmd_name, help=module.__doc__, context_settings=getattr(module, "SETTINGS", None))
        register(_expanding_paths(module.command))
        return typer.main.get_command(single)


def _expanding_paths(command: Callable[..., None]) -> Callable[..., None]:
    """Expand `~` in each path. A shell leaves it as it is in `--plot=~/a.svg`, within quotes, and on Windows."""

    @wraps(command)
    def run(**arguments: Any) -> None:
        for name, value in arguments.items():
            if isinstance(value, Path):
                arguments[name] = Path(os.path.expanduser(value))
        command(**arguments)

    return run


app = typer.Typer(
    cls=_Commands, add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False
)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version  # slow to import

        print(f"useby {version('useby')}")
        raise typer.Exit


@app.callback()
def _useby(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """A cache for LLM agents that knows when it is wrong."""


def main() -> None:
    """Run the command. One of useby's own errors is a line on standard error and the status 1, with no traceback."""
    # Names and values are the user's, in any script. What the terminal cannot encode is shown as an escape.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="useby")
    except (Error, ImportError) as error:
        print(f"useby: {error}", file=sys.stderr)
        sys.exit(1)
