"""Tell which partition each row belongs to."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from blocks.errors import LakewardError
from blocks.warehouse import Partition, Table
from blocks.warehouse.buckets import ordinals
from blocks.warehouse.partitions import UNDATED, Bound

_NOWHERE = pa.scalar(None, pa.int32())


class Labeller:
    """Gives each row the position of its partition in `partitions`, or NULL."""

    def __init__(self, table: Table, partitions: Sequence[Partition]) -> None:
        self._table, self.partitions = table, partitions
        if table.partition_by:
            self._values = [
                pa.array([partition.values[i] for partition in partitions], table.schema.field(name).type)
                for i, name in enumerate(table.partition_by)
            ]
        else:
            name = table.partitioning.column
            self._finder = RangeFinder(partitions, table.schema.field(name) if name else None)

    def __call__(self, batch: pa.RecordBatch) -> pa.Int32Array:
        if by := self._table.partition_by:
            return pc.index_in(_as_one([batch.column(name) for name in by]), _as_one(self._values))
        return self._finder(batch)

    def strictly(self, batch: pa.RecordBatch) -> pa.Int32Array:
        """The same, refusing a row that is in none of the partitions."""
        positions = self(batch)
        if positions.null_count:
            columns = self._table.partition_by or [self._table.partitioning.column]
            (row,) = batch.select(columns).filter(positions.is_null()).slice(0, 1).to_pylist()
            found = ", ".join(f"{name} {value}" for name, value in row.items())
            raise LakewardError(f"The reply has a row with {found}, which is outside what was asked for.")
        return positions


class RangeFinder:
    """Gives each row the position in `ranges` of the one that holds its value of a column, or NULL."""

    def __init__(self, ranges: Sequence[Partition], column: pa.Field | None) -> None:
        self._ranges, self._is_whole = ranges, Partition.whole() in ranges
        self._column = None if self._is_whole else column
        if not self._column:
            return
        starting_at = {each.start: i for i, each in enumerate(ranges) if each.is_range}
        edges = sorted({edge for each in ranges for edge in (each.start, each.end)} - {None})
        # The edges cut the values into stretches, each owned by the range that starts there, or by none.
        kind = self._column.type
        self._kind = kind if pa.types.is_temporal(kind) or pa.types.is_string(kind) else pa.int64()
        self._edges = ordinals(pa.array(edges, self._kind))
        self._owners = pa.array([starting_at.get(edge) for edge in (None, *edges)], pa.int32())
        undated = [i for i, each in enumerate(ranges) if each.id == UNDATED]
        self._undated = pa.scalar(undated[0], pa.int32()) if undated else _NOWHERE

    def __call__(self, batch: pa.RecordBatch) -> pa.Int32Array:
        return self.places(self.ordinals(batch))

    def within(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """The rows that one of the ranges holds."""
        places = self(batch)
        return batch.filter(places.is_valid()) if places.null_count else batch

    def holding(self, batch: pa.RecordBatch) -> set[Partition]:
        """The ranges that hold some of the rows."""
        return {self._ranges[place] for place in self(batch).unique().drop_null().to_pylist()}

    def ordinals(self, batch: pa.RecordBatch) -> pa.Array:
        return ordinals(batch.column(self._column.name)) if self._column else pa.repeat(0, len(batch))

    def bound(self, ordinal: int | str) -> Bound:
        """The value that an ordinal stands for."""
        return pa.scalar(ordinal, self._kind).as_py()

    def starts(self) -> pa.Array:
        """The ordinal at which each range starts, or NULL."""
        return ordinals(pa.array([each.start for each in self._ranges], self._kind))

    def places(self, ordinals: pa.Array) -> pa.Int32Array:
        if self._is_whole:
            return pa.repeat(pa.scalar(0, pa.int32()), len(ordinals))
        places = self._owners.take(pc.search_sorted(self._edges, ordinals, side="right"))
        return pc.if_else(ordinals.is_null(), self._undated, places) if ordinals.null_count else places


def _as_one(columns: Sequence[pa.Array]) -> pa.Array:
    if len(columns) == 1:
        return columns[0]
    return pc.binary_join_element_wise(*(column.cast(pa.string()) for column in columns), "\0")
