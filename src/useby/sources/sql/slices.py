"""Finds the rows that a query's result can depend on: for each use of a table, a condition that they all meet."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from sqlglot import exp

from useby.sources.errors import Refused
from useby.sources.sql.bounds import Box, box_of
from useby.sources.sql.session import Relation, Session, quoted
from useby.sources.sql.statement import Parameters, Span, Statement, read_statement

_DEEPEST_VIEW = 16
_MOST_SLICES = 64


class Opaque(Exception):
    """The query may read something that no probe would see."""


@dataclass(frozen=True)
class Slice:
    relation: Relation
    rows: str | None  # what follows FROM in its probe; None for a view, whose tables have slices of their own
    parameters: Parameters = ()
    boxes: tuple[Box, ...] = ()  # a row is inside only if it is in them all


@dataclass(frozen=True)
class _Use:
    """One mention of a table, and the conditions around it that might narrow it."""

    schema: str
    name: str
    alias: str
    may_be_cte: bool
    owns_bare_columns: bool  # those that it has, that is
    conditions: tuple[tuple[exp.Expr, Span, frozenset[tuple[str, str]]], ...]


def slices_of(session: Session, statement: Statement, parameters: Parameters, depth: int = 0) -> list[Slice]:
    if depth > _DEEPEST_VIEW or not statement.reads_only_tables or session.has_own_code_for(statement.words):
        raise Opaque
    slices: list[Slice] = []
    for use in _uses(statement):
        if (relation := session.relation(use.schema, use.name)) is None:
            # Only where no table has the name can it be nothing but the query's own.
            if use.may_be_cte and not session.has(use.name):
                continue
            raise Opaque
        if relation.view is None:
            slices.append(_narrowed(relation, use, statement, parameters))
        else:
            slices += [Slice(relation, None), *slices_of(session, _view(session, relation.view), (), depth + 1)]
        if len(slices) > _MOST_SLICES:
            raise Opaque
    return slices


def _view(session: Session, definition: str) -> Statement:
    try:
        return read_statement(definition, session.dialect, False)
    except Refused:
        raise Opaque from None


@lru_cache(maxsize=512)
def _uses(statement: Statement) -> list[_Use]:
    assert statement.tree is not None

    def name_of(node: Any) -> str:
        if node is None:
            return ""
        if not isinstance(node, exp.Identifier) or not (node.name.isascii() or node.quoted):
            raise Opaque  # a function that returns rows, or a name whose case the database folds in its own way
        if statement.dialect == "sqlite" and not node.name.isascii():
            raise Opaque
        return node.name if node.quoted and statement.dialect == "postgres" else node.name.lower()

    ctes = {name_of(cte.args["alias"].this) for cte in statement.tree.find_all(exp.CTE)}
    uses = []
    for table in statement.tree.find_all(exp.Table):
        schema, name, alias = name_of(table.args.get("db")), name_of(table.this), table.args.get("alias")
        may_be_cte, select = not schema and name in ctes, _select_that_filters(table)
        conditions = []
        if select is not None and not may_be_cte and (where := select.args.get("where")):
            for condition in _conjuncts(where.this):
                columns = list(condition.find_all(exp.Column))
                if condition.find(exp.Query, exp.Star) or any(column.args.get("db") for column in columns):
                    continue
                if (span := statement.span_of(condition)) is not None:
                    names = frozenset((name_of(column.args.get("table")), name_of(column.this)) for column in columns)
                    conditions.append((condition, span, names))
        joins = (select and select.args.get("joins")) or ()
        merges_columns = any(join.args.get("using") or join.method for join in joins)
        known_as = name_of(alias.this) if alias else name
        uses.append(_Use(schema, name, known_as, may_be_cte, not merges_columns, tuple(conditions)))
    return uses


def _select_that_filters(table: exp.Table) -> exp.Select | None:
    """The SELECT whose WHERE a row must pass to matter. Under an outer join, a row matters by being there."""
    holder = table.parent
    if not isinstance(holder, exp.From | exp.Join) or not isinstance(select := holder.parent, exp.Select):
        return None
    if table.args.get("joins") or table.alias_column_names or (isinstance(holder, exp.Join) and holder.side):
        return None
    if any(join.side not in ("", "LEFT") or join.this.args.get("joins") for join in select.args.get("joins") or ()):
        return None
    same_name = [each for each in select.find_all(exp.Table) if each.parent_select is select]
    return select if sum(each.alias_or_name.lower() == table.alias_or_name.lower() for each in same_name) == 1 else None


def _conjuncts(condition: exp.Expr) -> Iterator[exp.Expr]:
    pending = [condition]
    while pending:
        if isinstance(each := pending.pop(), exp.And):
            pending += [each.expression, each.this]
        else:
            yield each


def _narrowed(relation: Relation, use: _Use, statement: Statement, parameters: Parameters) -> Slice:
    by_name = isinstance(parameters, Mapping)
    is_plain = all(isinstance(each.name, str if by_name else int) for each in statement.placeholders)
    given: Any = parameters
    values = {each.at: given[each.name] for each in statement.placeholders} if is_plain else {}
    types = {name.lower(): type_ for name, type_ in relation.columns.items()}
    known = relation.columns if statement.dialect == "postgres" else types

    def value_of(node: exp.Expr) -> object:
        if isinstance(node, exp.Cast) and node.to.is_type("date", "timestamp") and statement.dialect == "postgres":
            value = value_of(node.this)
            return value if len(str(value)) == len("2000-01-01") else None
        if not isinstance(node, exp.Literal) or (at := node.meta.get("start")) is None:
            return None
        return values[at] if at in values else node.to_py()

    texts, names, boxes = [], [], []
    for condition, span, columns in use.conditions:
        is_its_own = all(
            name in known and (table == use.alias or (not table and use.owns_bare_columns)) for table, name in columns
        )
        if is_its_own and (is_plain or not statement.names_in(span)):
            texts.append(f"({statement.text[span.start : span.end]}\n)")
            names += statement.names_in(span)
            boxes.append(box_of(condition, lambda column: types[column.name.lower()], value_of))
    rows = f"{relation.reference} AS {quoted(use.alias)}" + (f" WHERE {' AND '.join(texts)}" if texts else "")
    if statement.dialect == "postgres" and parameters and not names:
        rows = rows.replace("%%", "%")  # with no parameters, the driver leaves the text alone
    own = {name: given[name] for name in names} if by_name else [given[name] for name in names]
    return Slice(relation, rows, own, tuple(filter(None, boxes)))  # type: ignore[arg-type]
