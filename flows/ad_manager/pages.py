"""Pages of the REST API's fetchRows as Arrow batches."""

from collections.abc import Sequence
from datetime import date
from functools import cache
from operator import attrgetter
from typing import Any

import msgspec
import pyarrow as pa

from blocks.errors import LakewardError
from flows.ad_manager import money
from flows.ad_manager.fields import ARROW_TYPES, Field, Kind, batch_of

_NOT_APPLICABLE = {"", "-", "N/A", "(Not applicable)"}


class _Message(msgspec.Struct, rename="camel", gc=False, omit_defaults=True):
    pass


class _Integers(_Message):
    values: tuple[int, ...] = ()


class _Strings(_Message):
    values: tuple[str, ...] = ()


class _Value(_Message, forbid_unknown_fields=True):
    """A member that is not listed here must fail, or it would read as null."""

    int_value: int | None = None
    double_value: float | None = None
    string_value: str | None = None
    bool_value: bool | None = None
    int_list_value: _Integers | None = None
    string_list_value: _Strings | None = None


class _Group(_Message):
    primary_values: tuple[_Value, ...] = ()


class _Row(_Message):
    dimension_values: tuple[_Value, ...] = ()
    metric_value_groups: tuple[_Group, ...] = ()


class _Page(_Message):
    rows: tuple[_Row, ...] = ()


# Not strict, because 64-bit integers and NaN travel as strings.
_decode = msgspec.json.Decoder(_Page, strict=False).decode
_USUAL_MEMBER = {
    "text": "string_value",
    "integer": "int_value",
    "number": "double_value",
    "money": "double_value",
    "boolean": "bool_value",
}


def parse_page(body: bytes, fields: Sequence[Field], currency: str | None) -> pa.RecordBatch:
    """A page has no column names: its values follow the order of `fields`."""
    try:
        rows = _decode(body).rows
    except msgspec.MsgspecError as error:
        raise LakewardError(f"Ad Manager sent a page of rows that cannot be read: {error}") from None
    dimensions = sum(field.role == "dimension" for field in fields)
    cells: list[_Value] = []
    for row in rows:
        groups = row.metric_value_groups
        values = row.dimension_values + (groups[0].primary_values if groups else ())
        if len(row.dimension_values) != dimensions or len(values) != len(fields) or len(groups) > 1:
            raise LakewardError(f"Ad Manager sent a row that does not fit the report's {len(fields)} fields.")
        cells += values
    columns = [_column(cells[index :: len(fields)], field) for index, field in enumerate(fields)]
    return batch_of(fields, columns, currency)


def _column(cells: list[_Value], field: Field) -> pa.Array:
    member = _USUAL_MEMBER.get(field.kind)
    values = list(map(attrgetter(member), cells)) if member else [None] * len(cells)
    try:
        if None in values:
            values = [_other(cell, field.kind) if got is None else got for cell, got in zip(cells, values, strict=True)]
        if field.kind == "money":
            return money.from_doubles(pa.array(values, pa.float64()))
        return pa.array(values, ARROW_TYPES[field.kind])
    except (ValueError, OverflowError, LakewardError) as error:
        raise LakewardError(f"Ad Manager sent a value of {field.name} that is not {field.kind}: {error}") from None


def _other(cell: _Value, kind: Kind) -> Any:
    """A value that did not come in its kind's usual member, if it still means one thing only."""
    integer, double, text = cell.int_value, cell.double_value, cell.string_value
    match kind:
        case "date" if integer is not None:
            return _day(integer)
        case "date" if text and text not in _NOT_APPLICABLE:
            return date.fromisoformat(text)
        case "text" if integer is not None:
            return str(integer)
        case "integer" if double is not None and double.is_integer() and abs(double) <= 2**53:
            return int(double)
        case "integer" if text and text.isdecimal():
            return int(text)
        case "number" if integer is not None:
            return float(integer)
        # Any other whole number might be micros or units, a million times apart.
        case "money" if integer == 0:
            return 0.0
        case "text_list" if members := cell.string_list_value or cell.int_list_value:
            return [str(member) for member in members.values]
        case "integer_list" if cell.int_list_value:
            return cell.int_list_value.values
    if cell == _Value() or text in _NOT_APPLICABLE:
        return None
    raise ValueError(msgspec.json.encode(cell).decode()[:200])


@cache
def _day(yyyymmdd: int) -> date | None:
    return date(yyyymmdd // 10_000, yyyymmdd // 100 % 100, yyyymmdd % 100) if yyyymmdd else None
