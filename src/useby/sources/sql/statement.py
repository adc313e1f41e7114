"""Reads one statement: whether it only reads, whether its result can repeat, and the text of its conditions."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any, Literal

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.tokenizer_core import Token

from useby.sources.errors import Refused

Dialect = Literal["sqlite", "postgres"]
Parameters = Sequence[Any] | Mapping[str, Any]

MAX_ANALYSED = 100_000  # characters; a longer statement just runs
MAX_LENGTH = 10_000_000

_PLACEHOLDERS = {
    "sqlite": re.compile(
        r"""'[^']*'|"[^"]*"|`[^`]*`|\[[^\]]*\]|--[^\n]*|/\*.*?(?:\*/|$)|(?P<mark>\?\d*|(?<![\w$])[:@$](?P<name>\w+))""",
        re.DOTALL,
    ),
    # psycopg looks for these inside quotes too.
    "postgres": re.compile(r"%%|(?P<mark>%(?:\((?P<name>[^)]+)\))?[sbt])"),
}
_QUERIES = frozenset({"select", "with", "values", "table", "("})
_DESCRIBES = re.compile(
    r"\s*(explain\s+(?!.*\bpragma\b)|show\s|pragma\s+(\w+\.)?(table_(x?info|list)|index_(x?info|list)|foreign_key_list)\b)",
    re.IGNORECASE | re.DOTALL,
)
_MOMENT = re.compile(
    r"[\s\d:.]*+([ap]m\s+)?(now|today|tomorrow|yesterday|subsec(ond)?)\b[\s\d:.+-]*+([ap]m|utc|z|allballs)?\s*",
    re.IGNORECASE,
)
_ALWAYS_UNREPEATABLE = re.compile(r"current_(date|time(stamp)?|user|role|schema|catalog)|localtime(stamp)?|tablesample")
_UNREPEATABLE = re.compile(
    r"now|random\w*|\w*uuid\w*|current_\w+|localtime(stamp)?|(clock|statement|transaction)_timestamp|timeofday"
    r"|tablesample|(session|system)_user|user"
)
# PostgreSQL runs these in a read-only transaction, and a rollback does not undo them all.
_ACTS = re.compile(
    r"dblink_exec|set_config|lo_(creat|create|export|from_bytea|import|put|truncate(64)?|unlink)|lowrite"
    r"|pg_((try_)?advisory_\w+|(cancel|terminate)_backend|(copy|create|drop)_\w+|file_(write|rename|unlink)|notify"
    r"|logical_(emit_message|slot_get_\w+)|promote|reload_conf|replication_slot_advance|stat_\w*reset\w*|switch_wal)"
)
_EXPLAINED = re.compile(r"explain\s*(\([\w\s,']*\)|(analy[sz]e\s+)?(verbose\s)?)", re.IGNORECASE)
_CLAUSE_ENDS = frozenset(
    {"group", "having", "window", "order", "limit", "offset", "fetch", "for", "union", "intersect", "except", ";"}
)
# What may come before a parenthesis in a query whose result depends on its tables alone.
_PURE = frozenset(
    """
    all and any array as between by case distinct else except exists filter from group having ilike in intersect is
    join lateral like limit materialized not offset on or over row select sets some then union using values when where
    cube rollup grouping cast char decimal numeric varchar
    array_agg avg bool_and bool_or corr count covar_pop covar_samp every group_concat json_agg json_group_array
    json_group_object jsonb_agg max min mode percentile_cont percentile_disc regr_intercept regr_slope stddev stddev_pop
    stddev_samp string_agg sum total var_pop var_samp variance
    cume_dist dense_rank first_value lag last_value lead nth_value ntile percent_rank rank row_number
    abs ceil ceiling exp floor greatest least ln log log10 mod pow power round sign sqrt trunc width_bucket
    btrim char_length coalesce concat concat_ws format glob hex ifnull iif initcap instr left length lower lpad ltrim
    md5 nullif position printf quote regexp_replace replace right rpad rtrim split_part strpos substr substring trim
    typeof upper json_array json_build_object json_extract json_object jsonb_build_object
    date date_bin date_part date_trunc datetime extract julianday make_date strftime time to_char to_date unixepoch
    """.split()  # noqa: SIM905
)


@dataclass(frozen=True)
class Placeholder:
    at: int
    name: str | int | None  # None where only the whole statement's parameters make sense of it


@dataclass(frozen=True)
class Span:
    start: int
    end: int


class Statement:
    """Conditions are cut from the text, never written back from the tree, which could change their meaning."""

    def __init__(self, text: str, dialect: Dialect, has_parameters: bool, *, is_explained: bool = False) -> None:
        self.text, self.dialect, self._is_explained = text, dialect, is_explained
        self.placeholders: list[Placeholder] = []
        # Each placeholder becomes a number of the same width, so that positions hold for both texts.
        is_bare = dialect == "postgres" and not has_parameters
        self._plain = text if is_bare else _PLACEHOLDERS[dialect].sub(self._stand_in, text)
        self._tokens: list[Token] = []
        self._words: list[str] = []
        self.tree = self._parse()

    def _stand_in(self, found: re.Match[str]) -> str:
        if found["mark"] is None:
            return "% " if found[0] == "%%" else found[0]
        position = None if found[0][1:].isdigit() else len(self.placeholders)
        self.placeholders.append(Placeholder(found.start(), found["name"] or position))
        return "0".ljust(len(found[0]))

    def _parse(self) -> exp.Expr | None:
        try:
            self._tokens = sqlglot.tokenize(self._plain, self.dialect)
        except SqlglotError:
            if ";" in self.text.rstrip("; \t\r\n") or not re.match(r"\s*(select|with)\b", self.text, re.IGNORECASE):
                raise Refused("The SQL cannot be read. Is a quote or a comment left open?") from None
            return None
        # From the text, in which a string or a quoted name still has its quotes.
        words = self._words = [(self._plain[t.start : t.end + 1].lower().split() or [""])[0] for t in self._tokens]
        if not words:
            raise Refused("The SQL is empty.")
        if any(word == ";" and following != ";" for word, following in pairwise(words)):
            raise Refused("Send one statement at a time.")
        if self.dialect == "postgres":
            self._refuse_side_effects()
        if _DESCRIBES.match(self._plain, self._tokens[0].start):
            return None
        if words[0] not in _QUERIES:
            raise Refused(f"This tool only reads, so it runs no {self._tokens[0].text.upper()[:40]} statement.")
        if len(self.text) > MAX_ANALYSED:
            return None
        try:
            tree = sqlglot.Dialect.get_or_raise(self.dialect).parser().parse(self._tokens, self._plain)[0]
        except (SqlglotError, RecursionError):
            return None
        if tree is not None and tree.find(exp.Insert, exp.Update, exp.Delete, exp.Merge, exp.Into, exp.Lock):
            raise Refused("This tool only reads, and the statement writes or locks rows.")
        return tree if isinstance(tree, exp.Query | exp.Values) else None

    def _refuse_side_effects(self) -> None:
        words = self._words
        for word, following in pairwise(words):
            if following == "(" and _ACTS.fullmatch(name := word.strip('"')):
                raise Refused(f"This tool only reads, so it does not call {name}().")
        if words[0] == "explain":  # which may run what it explains
            found = _EXPLAINED.match(self._plain, self._tokens[0].start)
            if found is None or self._is_explained:
                raise Refused("EXPLAIN must be followed by one query.")
            Statement(self._plain[found.end() :], self.dialect, False, is_explained=True)

    @cached_property
    def can_repeat(self) -> bool:
        """False if it asks for the time or for chance."""
        words = [*self._words, "", "", ""]
        for index, token in enumerate(self._tokens):
            word, is_call = words[index], words[index + 1] == "("
            # SQLite reads a name in double quotes as a string, if no column has it.
            is_quoted = token.token_type.name.endswith("STRING") or (self.dialect == "sqlite" and word[:1] == '"')
            if is_quoted and _MOMENT.fullmatch(token.text):
                return False
            if (_UNREPEATABLE if is_call else _ALWAYS_UNREPEATABLE).fullmatch(word):
                return False
            # Given no moment, SQLite's date functions take the present one.
            if is_call and word in ("date", "time", "datetime", "julianday", "unixepoch") and words[index + 2] == ")":
                return False
            if is_call and word == "strftime" and not self._has_second_argument(index + 1):
                return False
        return self.tree is not None

    def _has_second_argument(self, opening: int) -> bool:
        depth = 0
        for word in map(self._words.__getitem__, range(opening, len(self._words))):
            depth += (word == "(") - (word == ")")
            if depth == 0 or (depth == 1 and word == ","):
                break
        return depth == 1

    @cached_property
    def words(self) -> frozenset[str]:
        """Its keywords, operators and names, in lower case."""
        return frozenset(token.text.lower() for token in self._tokens)

    @cached_property
    def calls(self) -> frozenset[str]:
        """The words that come before a parenthesis, apart from names that the query gives to its own parts."""
        assert self.tree is not None
        own = {alias.this.meta.get("start") for alias in self.tree.find_all(exp.TableAlias) if alias.this}
        pairs = zip(self._tokens, pairwise(self._words), strict=False)
        return frozenset(
            word for token, (word, then) in pairs if then == "(" and re.search(r"\w", word) and token.start not in own
        )

    @cached_property
    def reads_only_tables(self) -> bool:
        """False if it calls a function that might read something else."""
        if self.tree is None or not self.can_repeat or not self.calls <= _PURE:
            return False
        unseen = any(node.args.get("field") for node in self.tree.find_all(exp.In))  # SQLite's `x IN table`
        # The parser drops or rewrites the arguments of some functions.
        unseen |= self._words.count("select") > len(list(self.tree.find_all(exp.Select)))
        return not unseen and not {"table", "regexp", "match", "user", "session_user", "xmax"} & set(self._words)

    def span_of(self, condition: exp.Expr) -> Span | None:
        """Where one of the conditions that a WHERE clause joins with AND is written."""
        column = condition.find(exp.Column)
        if column is None or (at := column.this.meta.get("start")) is None:
            return None
        spans = [span for span in self._conditions if span.start <= at < span.end]
        if (span := min(spans, key=lambda each: each.end - each.start, default=None)) is None:
            return None
        try:
            return span if sqlglot.condition(self._plain[span.start : span.end], self.dialect) == condition else None
        except SqlglotError:
            return None

    @cached_property
    def _conditions(self) -> list[Span]:
        return [span for index, word in enumerate(self._words) if word == "where" for span in self._split(index)]

    def _split(self, where: int) -> Iterator[Span]:
        start, end, depth, betweens = self._tokens[where].end + 1, len(self.text), 0, 0
        spans, has_or = [], False
        for token, word in zip(self._tokens[where + 1 :], self._words[where + 1 :], strict=True):
            depth += (word in ("(", "case")) - (word in (")", "end"))
            if depth < 0 or (depth == 0 and word in _CLAUSE_ENDS):
                end = token.start
                break
            if depth == 0:
                has_or |= word == "or"
                betweens += word == "between"
                if word == "and" and betweens:
                    betweens -= 1
                elif word == "and":
                    spans.append(Span(start, token.start))
                    start = token.end + 1
        spans.append(Span(start, end))
        yield from [Span(spans[0].start, end)] if has_or else spans

    def names_in(self, span: Span) -> list[str | int | None]:
        return [each.name for each in self.placeholders if span.start <= each.at < span.end]


def read_statement(text: str, dialect: Dialect, has_parameters: bool) -> Statement:
    """Raises Refused unless it is one statement that reads."""
    if not isinstance(text, str) or "\0" in text or len(text) > MAX_LENGTH:
        raise Refused(f"The SQL must be text of at most {MAX_LENGTH:,} characters, with no NUL.")
    return (_remembered if len(text) <= MAX_ANALYSED // 10 else Statement)(text, dialect, has_parameters)


_remembered = lru_cache(maxsize=512)(Statement)


def names_a_moment(parameters: Parameters) -> bool:
    values = parameters.values() if isinstance(parameters, Mapping) else parameters
    return any(isinstance(value, str) and _MOMENT.fullmatch(value) for value in values)
