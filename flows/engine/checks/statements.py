"""Reading the SQL that users write: it must be whole, be one piece, and only read.

What reaches the database is the user's own text, since a parser's rewriting could change its meaning.
"""

import logging
import re
from collections.abc import Iterator
from functools import lru_cache

import sqlglot
from sqlglot import exp
from sqlglot.dialects.dialect import Dialect
from sqlglot.errors import ParseError, TokenError
from sqlglot.tokens import Token, TokenType

from blocks.errors import BadInput, LakewardError
from blocks.sql import quote

_WRITES = (exp.DML, exp.DDL, exp.Drop, exp.Alter, exp.Command, exp.Into, exp.Lock)
# Connections are read-only too. These are named so that they are refused early, or because that does not stop them.
_WRITING_FUNCTION = re.compile(
    r"nextval|setval|set_config|dblink\w*|lo_(creat|create|import|export|unlink|put|from_bytea)|load_extension"
    r"|pg_(terminate|cancel)_backend|pg_\w*(reset|reload|replication_slot$)\w*|(force_)?checkpoint|\w+_execute",
    re.IGNORECASE,
)
_WORD = re.compile(r"\w+")

# sqlglot logs a warning for statements that it knows only as commands; they get a message of their own here.
logging.getLogger("sqlglot").setLevel(logging.ERROR)


class Unreadable(LakewardError):
    """A check's SQL has a mistake. That check is an error, and the others still run."""


def tokenize(sql: str, dialect: str) -> list[Token]:
    try:
        return sqlglot.tokenize(sql, dialect)
    except TokenError:
        raise Unreadable(f"a quote or comment is never closed in {sql.strip()[:200]!r}") from None


@lru_cache(maxsize=4096)
def parse(sql: str, dialect: str) -> exp.Expr:
    """The tree of one statement or expression. It is shared, so copy it before changing it."""
    try:
        parsed = Dialect.get_or_raise(dialect).parser().parse(tokenize(sql, dialect), sql)
    except ParseError as error:
        near = f" near {error.errors[0]['highlight']!r}" if error.errors else ""
        raise Unreadable(f"syntax error{near} in {sql.strip()[:200]!r}") from None
    except RecursionError:
        raise Unreadable("the SQL is nested too deeply; move part of it into a view") from None
    trees = [tree for tree in parsed if tree and not isinstance(tree, exp.Semicolon)]
    if not trees:
        raise Unreadable("the SQL is empty")
    if len(trees) > 1:
        raise BadInput("checks only read, with one statement each; remove what follows the semicolon")
    tree = trees[0]
    if (
        not isinstance(tree, exp.Query | exp.Values | exp.Condition | exp.Alias | exp.Tuple)
        and not isinstance(tree, exp.Filter | exp.WithinGroup | exp.AtTimeZone | exp.IgnoreNulls | exp.Interval)
    ) or _writes(tree, sql, dialect):
        raise BadInput(f"checks only read, so {sql.strip()[:200]!r} is refused; use a plain SELECT")
    return tree


def _writes(tree: exp.Expr, sql: str, dialect: str) -> bool:
    return bool(
        tree.find(*_WRITES)
        or any(_WRITING_FUNCTION.fullmatch(call.name) for call in tree.find_all(exp.Anonymous))
        or (dialect == "mysql" and re.search(r"/\*M?!", sql))  # MySQL runs what these comments hold.
    )


def _trimmed(sql: str, dialect: str) -> str:
    """Without the comments and semicolon at its ends, so that it can be part of a longer statement."""
    tokens = [token for token in tokenize(sql, dialect) if token.token_type != TokenType.SEMICOLON]
    sql = sql[: tokens[-1].end + 1]
    if dialect == "sqlite":
        # SQLite reads a misspelt "column" as a string, which is never NULL. In backticks it is an error.
        for token in reversed(tokens):
            if token.token_type == TokenType.IDENTIFIER:
                sql = f"{sql[: token.start]}`{token.text.replace('`', '``')}`{sql[token.end + 1 :]}"
    return sql.strip()


@lru_cache(maxsize=4096)
def query(sql: str, dialect: str) -> str:
    if not isinstance(parse(sql, dialect), exp.Query | exp.Values):
        raise Unreadable(f"{sql.strip()[:200]!r} is not a query; start it with SELECT")
    return _trimmed(sql, dialect)


@lru_cache(maxsize=4096)
def expression(sql: str, dialect: str) -> str:
    if isinstance(parse(sql, dialect), exp.Select | exp.SetOperation | exp.Alias):
        raise Unreadable(f"{sql.strip()[:200]!r} is not one expression; a subquery needs parentheses")
    return _trimmed(sql, dialect)


def _identifier(word: str, dialect: str) -> str:
    """A bare name, meaning what it would unquoted, but safe when it is a reserved word."""
    return _trimmed(quote(word.lower() if dialect == "postgres" else word, dialect), dialect)


@lru_cache(maxsize=4096)
def column(name: str, dialect: str) -> str:
    """A column as SQL: a bare name, a name with spaces, or any expression."""
    if _WORD.fullmatch(name):
        return _identifier(name, dialect)
    if re.fullmatch(r"[\w ]+", name) and not name.lower().startswith("case "):
        return _trimmed(quote(name, dialect), dialect)
    return f"({expression(name, dialect)})"


@lru_cache(maxsize=4096)
def table(name: str, dialect: str, schema: str | None = None) -> str:
    """A table as SQL: a bare name, or anything that may follow FROM."""
    prefix = f"{quote(schema, dialect)}." if schema else ""
    if _WORD.fullmatch(name):
        return prefix + _identifier(name, dialect)
    return prefix + query(f"SELECT * FROM {name}", dialect).removeprefix("SELECT * FROM ")


def tables_read(tree: exp.Expr) -> Iterator[exp.Table]:
    """References to stored tables, leaving out those to the statement's own WITH clauses."""
    for reference in tree.find_all(exp.Table):
        if reference.db or reference.name.lower() not in _names_in_scope(reference):
            yield reference


def _names_in_scope(node: exp.Expr) -> Iterator[str]:
    while parent := node.parent:
        if isinstance(parent, exp.With):
            yield from (cte.alias.lower() for cte in parent.expressions[: None if parent.recursive else node.index])
        elif not isinstance(node, exp.With) and isinstance(parent, exp.Query):
            yield from (cte.alias.lower() for cte in parent.ctes)
        node = parent


def _aggregates(node: exp.Expr) -> bool:
    if isinstance(node, exp.Max | exp.Min):
        return not node.expressions  # With two arguments they are SQLite's GREATEST and LEAST.
    if isinstance(node, exp.Anonymous):
        return node.name.lower() in ("total", "every", "product", "entropy", "mad", "std", "fsum", "favg")
    return isinstance(node, exp.AggFunc | exp.Filter | exp.WithinGroup)


def outline(sql: str, dialect: str) -> tuple[bool, bool, list[str]]:
    """Whether an expression aggregates, whether it uses a window, and the columns that it reads row by row."""
    nodes = list(parse(sql, dialect).walk(prune=lambda n: _aggregates(n) or isinstance(n, exp.Query | exp.Window)))
    columns = dict.fromkeys(node.sql(dialect) for node in nodes if isinstance(node, exp.Column))
    return any(map(_aggregates, nodes)), any(isinstance(node, exp.Window) for node in nodes), list(columns)
