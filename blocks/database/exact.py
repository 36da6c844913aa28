"""Turn what a driver returns into a column's declared type, or refuse: nothing is rounded, wrapped or dropped."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import date, datetime, timedelta
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from blocks.database.columns import INSTANT, MAX_DECIMAL_DIGITS, TEXT, WALL_TIME, Column
from blocks.errors import LakewardError

_EPOCH = datetime(1970, 1, 1)  # noqa: DTZ001
_MICROSECOND = timedelta(microseconds=1)
# What both warehouses hold. PostgreSQL's `infinity` wraps around to a value outside these ranges.
_TIMESTAMPS = ((datetime.min - _EPOCH) // _MICROSECOND, (datetime.max - _EPOCH) // _MICROSECOND)  # noqa: DTZ901
_DATES = ((date.min - _EPOCH.date()).days, (date.max - _EPOCH.date()).days)
_TIMES = (0, timedelta(days=1) // _MICROSECOND - 1)
_OFFSET = r":\d\d(\.\d+)?(Z|[+-]\d\d(:?\d\d)?)$"


class Inexact(LakewardError):
    """A column holds a value that its type cannot."""

    def __init__(self, column: Column, problem: str) -> None:
        remedy = "a query that encodes it" if column.type == TEXT else f'column_types {{"{column.name}": "text"}}'
        super().__init__(
            f'Column "{column.name}" holds a value that does not fit {column.type}: {problem}. '
            f"Correct the value, or load the column with {remedy}."
        )


def from_arrow(values: pa.Array, column: Column, zone: str) -> pa.Array:
    """`values` as the column's type. `zone` is the time zone of times that name none."""
    with _blaming(column):
        return _in_range(_cast(values, column.type, zone))


def from_python(values: Sequence[Any], column: Column, zone: str) -> pa.Array:
    """The same for a driver's Python objects, which in SQLite may be of any mix of kinds."""
    with _blaming(column):
        return from_arrow(_array(values, column.type), column, zone)


@contextmanager
def _blaming(column: Column) -> Iterator[None]:
    try:
        yield
    except (ValueError, pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
        raise Inexact(column, str(error)[:200].rstrip(".")) from None


def _array(values: Sequence[Any], target: pa.DataType) -> pa.Array:
    # Times go through text: Arrow would read a number as microseconds, and drop the offset of a time of day.
    try:
        return pa.array(values, TEXT if target == TEXT or pa.types.is_temporal(target) else None)
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):
        return pa.array(map(_text, values), TEXT)


def _text(value: Any) -> str | None:
    if value is None:
        return None
    if isinstance(value, bytes | memoryview):
        return bytes(value).decode()
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)


def _cast(values: pa.Array, target: pa.DataType, zone: str) -> pa.Array:
    if values.type == target:
        return values
    if values.null_count == len(values):
        return pa.nulls(len(values), target)
    if pa.types.is_binary(values.type):
        return _cast(values.cast(TEXT), target, zone)
    if pa.types.is_decimal(target):
        return _decimals(values, target)
    if values.type == TEXT and (pa.types.is_timestamp(target) or pa.types.is_date(target)):
        return _moments(values, target, zone)
    if values.type == TEXT and pa.types.is_time(target):
        day = pc.binary_join_element_wise("1970-01-01", values, " ")
        return day.cast(WALL_TIME).cast(target)
    if values.type == TEXT:
        return values.cast(target)
    return _reversible(values, target)


def _reversible(values: pa.Array, target: pa.DataType) -> pa.Array:
    """Arrow's own safe cast lets 2 become true and a timestamp its date, so cast back and compare."""
    result = values.cast(target)
    if not pa.types.is_nested(target):
        changed = values.filter(pc.not_equal(result.cast(values.type), values))
        if len(changed):
            raise ValueError(str(changed[0]))
    return result


def _decimals(values: pa.Array, target: pa.DataType) -> pa.Array:
    # A float's shortest spelling is the number that was written; its binary expansion is not.
    text = values.cast(TEXT)
    # Arrow wraps around silently when the digits, or the number once scaled, overflow 128 bits.
    largest = pc.max(pc.abs(text.cast(pa.float64()))).as_py()
    if largest > 1.1 * 10 ** (target.precision - target.scale):
        raise ValueError(f"a number near {largest:g}")
    if _longest(text) > MAX_DECIMAL_DIGITS:
        text = pc.replace_substring_regex(text, r"(\.\d+?)0+$", r"\1")
        digits = pc.replace_substring_regex(text, r"^-?[0.]*|\.0$|\.", "")
        if _longest(digits) > MAX_DECIMAL_DIGITS:
            raise ValueError(f"a number of {_longest(digits)} digits")
        text = pc.replace_substring_regex(text, r"\.0$", "")
    return text.cast(target)


def _longest(text: pa.Array) -> int:
    return pc.max(pc.binary_length(text)).as_py()


def _moments(text: pa.Array, target: pa.DataType, zone: str) -> pa.Array:
    with suppress(pa.ArrowInvalid):
        return text.cast(target)
    text = pc.replace_substring_regex(text, r"(\.\d{6})0+", r"\1")
    text = pc.replace_substring_regex(text, r" ([+-][\d:]+)$", r"\1")
    zoned = pc.match_substring_regex(text, _OFFSET)
    instants = pc.if_else(zoned, text, None).cast(INSTANT)
    wall_times = pc.if_else(zoned, None, text).cast(WALL_TIME)
    if target == INSTANT:
        return pc.coalesce(instants, pc.assume_timezone(wall_times, zone).cast(INSTANT))
    wall_times = pc.coalesce(wall_times, pc.local_timestamp(instants.cast(pa.timestamp("us", zone))))
    return _reversible(wall_times, target)


def _in_range(values: pa.Array) -> pa.Array:
    if not pa.types.is_temporal(values.type) or values.null_count == len(values):
        return values
    if pa.types.is_date(values.type):
        numbers, (lowest, highest) = values.view(pa.int32()), _DATES
    else:
        numbers, (lowest, highest) = values.view(pa.int64()), _TIMES if pa.types.is_time(values.type) else _TIMESTAMPS
    found = pc.min_max(numbers).as_py()
    if found["min"] < lowest or found["max"] > highest:
        raise ValueError("24:00" if pa.types.is_time(values.type) else "infinity, or a year outside 1 to 9999")
    return values
