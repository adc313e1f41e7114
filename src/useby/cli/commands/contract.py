"""Write the freshness contract of a module's tools, answers and actions as Markdown."""

import re
from typing import Any

from useby.cli.options import AsJson, print_json
from useby.cli.review.application import Application, Module, load
from useby.cli.review.clauses import Clause, clauses_of
from useby.core.ext import units

_Row = dict[str, Any]


def command(module: Module, as_json: AsJson = False) -> None:
    report = contract_report(load(module))
    if as_json:
        print_json(report)
    else:
        print("\n\n".join(_markdown(report)))


def contract_report(application: Application) -> dict[str, list[_Row]]:
    """The terms of each tool, answer and action. The Markdown, `--json` and the dashboard all show this."""
    clauses = clauses_of(application)
    return {
        "tools": [_reader(clause, clauses) for clause in clauses if clause.contract.kind in ("tool", "model")],
        "answers": [_reader(clause, clauses) for clause in clauses if clause.contract.kind == "answer"],
        "actions": [_action(clause, clauses) for clause in clauses if clause.contract.kind == "action"],
    }


def _reader(clause: Clause, clauses: list[Clause]) -> _Row:
    contract = clause.contract
    writers = [other for other in clauses if other.invalidates(clause)]
    guarded = [other.name for other in clauses if other.relies_on(clause)]
    bypass = "strict scope; inside an action or transaction"
    if contract.volatility == "real-time":
        bypass = "always"
    elif guarded:
        bypass += f"; before {', '.join(guarded)}"
    return {
        "name": clause.name,
        "owner": contract.owner,
        "volatility": contract.volatility if clause.has_volatility else None,
        "lifetime_seconds": contract.lifetime if clause.has_volatility else contract.window or contract.ttl,
        "is_window": contract.window is not None,
        "reads": clause.reads,
        "shared": contract.shared,
        "bypass": bypass,
        "invalidated_by": [writer.name for writer in writers],
        "feeds": list(contract.feed),
        "defined": clause.is_defined,
    }


def _action(clause: Clause, clauses: list[Clause]) -> _Row:
    return {
        "name": clause.name,
        "owner": clause.contract.owner,
        "writes": clause.writes,
        "requires_fresh": clause.requires_fresh,
        "invalidates": [other.name for other in clauses if clause.invalidates(other)],
        "defined": clause.is_defined,
    }


def _markdown(report: dict[str, list[_Row]]) -> list[str]:
    blocks = ["# Freshness contract"]
    for section in ("tools", "answers"):
        if rows := report[section]:
            header = ["Name", "Owner", "Class", "Lifetime", "Tags", "Shared", "Bypass", "Invalidated by"]
            blocks += [f"## {section.title()}", _table(header, [_reader_cells(row) for row in rows])]
    if report["answers"]:
        blocks.append("An answer also takes the deadlines and tags of every tool that it calls.")
    if rows := report["actions"]:
        cells = [
            [_name(row), _text(row["owner"]), *(_code(row[key]) for key in ("writes", "requires_fresh", "invalidates"))]
            for row in rows
        ]
        blocks += ["## Actions", _table(["Name", "Owner", "Writes", "Requires fresh", "Invalidates"], cells)]
    return blocks


def _lifetime(row: _Row) -> str | None:
    seconds = row["lifetime_seconds"]
    if seconds is None:  # it is left to the code
        return None
    if not seconds:
        return "none"
    return f"{units.short(seconds)} window" if row["is_window"] else units.short(seconds)


def _reader_cells(row: _Row) -> list[str]:
    return [
        _name(row),
        *map(_text, (row["owner"], row["volatility"], _lifetime(row))),
        _code(row["reads"]),
        _text(row["shared"] or "no"),
        _text(row["bypass"]),
        _code(row["invalidated_by"] + [f"feed {name}" for name in row["feeds"]]),
    ]


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _name(row: _Row) -> str:
    return _code([row["name"]]) + ("" if row["defined"] else " (contract file only)")


def _text(text: str | None) -> str:
    """Text for a Markdown cell, with its markup escaped. An underscore inside a word is not markup."""
    return re.sub(r"([\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(text.split())) if text else "-"


def _code(items: list[str]) -> str:
    """Each item as a code span, fenced by more backticks than it holds in a row."""

    def span(item: str) -> str:
        longest = max(map(len, re.findall("`+", item)), default=0)
        fence = "`" * (longest + 1)
        pad = " " if longest else ""
        return fence + pad + " ".join(item.split()).replace("|", r"\|") + pad + fence

    return ", ".join(map(span, items)) or "-"
