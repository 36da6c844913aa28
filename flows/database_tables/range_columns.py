"""The column by whose ranges a table is read: a time, a Unix time or a key."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from statistics import median_low
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

from blocks.database.columns import INSTANT, Column
from blocks.database.reader import Reader
from blocks.errors import LakewardError
from blocks.warehouse import Partition
from blocks.warehouse.partitions import Bound, joined

# The column that a table gets beside a Unix time, and the key of its unit in that column's metadata.
UNIX_TIME, TICKS = "_time", b"ticks_a_second"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECONDS = 10**6
# In seconds, the years 1973 and 5138. A time in any unit lies between them in just one.
_PLAUSIBLE = range(10**8, 10**11)
_LARGEST = 2**63 - 1
_LEAST_UUID = str(UUID(int=0))


@dataclass(frozen=True)
class RangeColumn:
    """`ticks` is how much a Unix time grows in a second. Bounds are then times, though the column holds integers."""

    reader: Reader
    column: Column
    ticks: int | None = None

    def value(self, bound: Bound) -> Bound:
        """The least value of the column that is not before a bound."""
        if isinstance(bound, str) and self.column.source_type == "uuid":
            return bound + _LEAST_UUID[len(bound) :]
        if not self.ticks or bound is None:
            return bound
        ticks = -(-((bound - _EPOCH) // timedelta(microseconds=1)) * self.ticks // _MICROSECONDS)
        return max(-_LARGEST, min(ticks, _LARGEST))

    def within(self, ranges: list[Partition]) -> str | None:
        """A condition that holds at least for the rows in the ranges. None stands for all rows."""
        spans = [(self.value(span.start), self.value(span.end)) for span in joined(ranges)]
        is_undated = Partition.undated() in ranges
        if Partition.whole() in ranges or (is_undated and spans == [(None, None)]):
            return None
        dated = [self.reader.within_any(self.column, spans)] if spans else []
        return " OR ".join([*dated, *[self.undated] * is_undated])

    @property
    def undated(self) -> str:
        return self.reader.undated(self.column)

    def times(self, batch: pa.RecordBatch) -> pa.Array:
        values = batch.column(self.column.name)
        if not self.ticks:
            return values
        try:
            values = values.cast(pa.int64())
            if self.ticks > _MICROSECONDS:
                return pc.divide(values, self.ticks // _MICROSECONDS).cast(INSTANT)
            times = pc.multiply_checked(values, _MICROSECONDS // self.ticks).cast(INSTANT)
            pc.min_max(times).as_py()
        except (pa.ArrowInvalid, OverflowError):
            raise LakewardError(
                f'The time column "{self.column.name}" holds {pc.min_max(values).as_py()["max"]}, which is no Unix '
                "time in the unit of its other values. Correct it, or make a time in a query template."
            ) from None
        return times


def is_integer(kind: pa.DataType) -> bool:
    """MySQL's unsigned BIGINT arrives as a decimal."""
    return pa.types.is_integer(kind) or kind == pa.decimal128(20, 0)


def ticks_a_second(samples: list[int]) -> int | None:
    """The unit of Unix times, going by their size. None if they are too small or too large to be any."""
    typical = median_low(samples)
    return next((ticks for ticks in (1, 10**3, 10**6, 10**9) if typical // ticks in _PLAUSIBLE), None)
