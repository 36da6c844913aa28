"""Names and values as SQL text, and the one thing that checks need from any database."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from functools import cache
from typing import Any, Protocol

from sqlglot import exp
from sqlglot.dialects.dialect import Dialect


@dataclass(frozen=True)
class Rows:
    """The result of a query."""

    columns: Sequence[str]
    rows: Sequence[tuple[Any, ...]]

    def dicts(self) -> list[dict[str, Any]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]


class Queryable(Protocol):
    """A warehouse or a source database."""

    @property
    def dialect(self) -> str:
        """The engine's name in sqlglot."""

    def query(self, sql: str, max_rows: int | None = None) -> Rows:
        """Run one statement read-only. A database error is raised as a LakewardError."""


@cache
def quote(name: str, dialect: str) -> str:
    """A name as a quoted identifier."""
    return exp.to_identifier(name, quoted=True).sql(dialect)


def literals(values: Sequence[object], dialect: str) -> list[str]:
    """Values as constants of their own types."""
    generator = Dialect.get_or_raise(dialect).generator()
    return [generator.sql(_constant(value)) for value in values]


def literal(value: object, dialect: str) -> str:
    return literals([value], dialect)[0]


def _constant(value: object) -> exp.Expr:
    if isinstance(value, datetime):
        return exp.cast(exp.Literal.string(value.isoformat(" ")), "TIMESTAMPTZ" if value.tzinfo else "DATETIME")
    if isinstance(value, date):
        return exp.cast(exp.Literal.string(value.isoformat()), "DATE")
    if isinstance(value, Decimal):
        return exp.Literal.number(format(value, "f"))
    return exp.convert(value)
