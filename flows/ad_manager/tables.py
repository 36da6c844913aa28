"""A report's table."""

from collections.abc import Iterable, Sequence

import pyarrow as pa

from blocks.warehouse import Table, Warehouse
from flows.ad_manager.fields import ARROW_TYPES, DAY, Field, schema_of


def table_name(report: str) -> str:
    return f"ad_manager_{report}"


def report_table(report: str, fields: Iterable[Field], warehouse: Warehouse) -> Table:
    """The table for these fields. It keeps the columns that another way in gave it, as old files often differ."""
    by_column = {field.column: field for field in fields}
    declared = schema_of(list(by_column.values()))
    types = {warehouse.sql_type(kind): kind for kind in ARROW_TYPES.values()}
    stored = warehouse.columns(table_name(report)) or {}
    columns = {name: types[kind] for name, kind in stored.items() if kind in types}
    columns.update(zip(declared.names, declared.types, strict=True))
    return Table(
        table_name(report),
        pa.schema(columns),
        partition_by=(DAY.column,),
        date_column=DAY.column,
        totals=tuple(column for column, field in by_column.items() if field.adds_up),
    )


def unfilled(table: Table, fields: Sequence[Field]) -> list[str]:
    """The table's columns for which rows of these fields have nothing."""
    return [name for name in table.schema.names if name not in schema_of(fields).names]
