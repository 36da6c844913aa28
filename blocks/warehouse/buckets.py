"""Buckets of neighbouring values. Arrow and SQL must put exactly the same rows together, so both are written here.

Of an integer or a time, a `shift` drops that many bits. Of a text, it drops as many of the first 64 characters.
"""

import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

LARGEST_SHIFT = 63
_LEAST, _GREATEST = -(2**63), 2**63 - 1


def ordinals(values: pa.Array) -> pa.Array:
    """Text as it is, and anything else as 64-bit integers in the same order."""
    if pa.types.is_string(values.type):
        return values
    if pa.types.is_decimal(values.type):
        # An unsigned key can pass 63 bits. All such values then lie at the last edge or beyond it.
        least, most = (pa.scalar(end, pa.decimal128(38, 0)) for end in (_LEAST, _GREATEST))
        values = pc.max_element_wise(values.cast(least.type), least, skip_nulls=False)
        values = pc.min_element_wise(values, most, skip_nulls=False)
    return (values.view(pa.int32()) if pa.types.is_date(values.type) else values).cast(pa.int64())


def bucket_of(ordinals: pa.Array, shift: int) -> pa.Array:
    """The least value of each one's bucket."""
    if pa.types.is_string(ordinals.type):
        return pc.utf8_slice_codeunits(ordinals, 0, LARGEST_SHIFT + 1 - shift)
    return pc.bit_wise_and(ordinals, -(1 << shift))


def bucket_sql(value: str, kind: pa.DataType, shift: int, dialect: str) -> str:
    """The same for a value that is not NULL."""
    if pa.types.is_string(kind):
        return f"LEFT({value}, {LARGEST_SHIFT + 1 - shift})"
    if pa.types.is_date(kind):
        value = exp.UnixDate(this=exp.var(value)).sql(dialect)
    elif pa.types.is_timestamp(kind):
        value = exp.UnixMicros(this=exp.cast(exp.var(value), "TIMESTAMPTZ")).sql(dialect)
    elif pa.types.is_decimal(kind):
        value = f"GREATEST(LEAST({value}, {_GREATEST}), {_LEAST})"
    return f"(CAST({value} AS INT64) & ~{(1 << shift) - 1})"
