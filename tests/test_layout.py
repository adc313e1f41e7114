"""Imports point down."""

import ast
from pathlib import Path

import pytest

import useby

PACKAGE = Path(useby.__file__).parent
MODULES = sorted(PACKAGE.rglob("*.py"))


def parts_imported_by(path):
    names = set()
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            names |= {f"{node.module}.{alias.name}" for alias in node.names}
    return {name.split(".")[1] if "." in name else "cache" for name in names if name.split(".")[0] == "useby"}


def importers_of(part):
    return {path.relative_to(PACKAGE).parts[0] for path in MODULES if part in parts_imported_by(path)} - {part}


def test_core_imports_no_other_part():
    assert set().union(*(parts_imported_by(path) for path in (PACKAGE / "core").rglob("*.py"))) == {"core"}


@pytest.mark.parametrize(("part", "allowed"), [("cli", {"__main__.py"}), ("server", {"cli"})])
def test_the_outer_parts_are_imported_only_from_above(part, allowed):
    assert importers_of(part) <= allowed


def test_the_package_exports_under_twenty_names():
    assert len(useby.__all__) < 20
