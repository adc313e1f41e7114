"""Writes a report to the file that the user named."""

from pathlib import Path

from useby.core.errors import ContractError


def write_file(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise ContractError(f"Cannot write {path.absolute()}: {error.strerror}.") from None
