"""A source table's columns, and the Arrow type that holds each one exactly."""

import re
from dataclasses import dataclass

import pyarrow as pa

TEXT = pa.string()
WALL_TIME = pa.timestamp("us")
INSTANT = pa.timestamp("us", "UTC")
MAX_DECIMAL_DIGITS = 38

NAMED_TYPES = {
    "text": TEXT,
    "boolean": pa.bool_(),
    "integer": pa.int64(),
    "double": pa.float64(),
    "date": pa.date32(),
    "timestamp": WALL_TIME,
    "timestamptz": INSTANT,
}
_DECIMAL = re.compile(r"(?:decimal|numeric)\s*\(\s*(\d+)\s*(?:,\s*(\d+)\s*)?\)")


@dataclass(frozen=True)
class TableName:
    """A table or view. `schema` is None in the connection's default schema."""

    schema: str | None
    name: str

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}" if self.schema else self.name


@dataclass(frozen=True)
class Column:
    """A column of a table or query. It is read as `type`, which is `catalogue_type` unless the user chose another."""

    name: str
    catalogue_type: pa.DataType
    type: pa.DataType
    source_type: str = ""


def decimal_or_text(precision: int | None, scale: int | None) -> pa.DataType:
    """A decimal if the warehouses have one that is wide enough, else text."""
    if precision is None or scale is None:
        return TEXT
    digits, places = max(precision - min(scale, 0), scale), max(scale, 0)
    return pa.decimal128(digits, places) if 0 < digits <= MAX_DECIMAL_DIGITS else TEXT


def named_type(name: str) -> pa.DataType | None:
    """The type that `decimal(12,2)` or one of NAMED_TYPES stands for."""
    name = name.strip().lower()
    if decimal := _DECIMAL.fullmatch(name):
        return decimal_or_text(int(decimal[1]), int(decimal[2] or 0))
    return NAMED_TYPES.get(name)
