"""Reads useby.toml, the contract file. Whatever it cannot be sure of is an error that names the place."""

import os
from typing import Any

from useby.core.base.project import CONTRACT_FILE, default_contract_file, read_toml
from useby.core.contract.options import OPTIONS, Kind, one_of, read_options
from useby.core.errors import ContractError

SECTIONS: dict[str, Kind] = {"tools": "tool", "answers": "answer", "actions": "action"}
_OTHER_SECTIONS = ("feeds", "gateway")  # each is read by the part that it is for
_CODE_ONLY = {"name", "key", "store_if", "compare", "same_answer", "verify"}

ContractFile = dict[tuple[Kind, str], dict[str, Any]]


def load_contract_file(path: str | os.PathLike[str] | None) -> ContractFile:
    """Each entry's options by kind and name. Only the default file may be absent."""
    if path == CONTRACT_FILE:
        path = default_contract_file()
    if path is None:
        return {}
    entries: ContractFile = {}
    for section, tables in read_toml(path).items():
        if not isinstance(tables, dict | list):
            raise ContractError(f"{path}: {section} needs a heading above it, such as [gateway] or [tools.NAME].")
        heading = one_of(section, [*SECTIONS, *_OTHER_SECTIONS], f"{path}: the section")
        if heading in _OTHER_SECTIONS:
            continue
        kind = SECTIONS[heading]
        if not isinstance(tables, dict):
            raise ContractError(f"{path}: write each of the {section} as a table, [{section}.NAME].")
        for name, table in tables.items():
            where = f"{path} [{section}.{name}]"
            if any((other, name) in entries for other in SECTIONS.values()):
                raise ContractError(f"{where}: {name} has two entries. Keep one.")
            entries[kind, name] = _read_table(kind, table, where)
    return entries


def _read_table(kind: Kind, table: object, where: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise ContractError(f"{where}: expected a table of options under this heading, not {table!r}.")
    options: dict[str, Any] = {}
    for written, value in table.items():
        if isinstance(value, dict) and written not in OPTIONS[kind] and set(value) & set(OPTIONS[kind]):
            raise ContractError(f'{where}: a name with a dot needs quotes, as in [{kind}s."shop.{written}"].')
        option = one_of(written, OPTIONS[kind], f"{where}: the key")
        if option in _CODE_ONLY:
            raise ContractError(f"{where}: {option} can only be set in the decorator.")
        if option in options:
            raise ContractError(f"{where}: {option} is set twice. Keep one.")
        options[option] = value
    return read_options(kind, options, where)
