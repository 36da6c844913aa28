"""Count and sum rows by range as they stream past, in constant memory."""

from collections.abc import Sequence

import pyarrow as pa

from blocks.warehouse import Partition
from blocks.warehouse.partitions import Bound
from flows.engine.planning.pieces import DIGESTS
from flows.engine.storage.buckets import Buckets
from flows.engine.storage.labels import RangeFinder

MAX_BUCKETS = 200_000
# A piece is cut between wider buckets, as those are gone through one by one.
MAX_WIDE_BUCKETS = 16_384


class Tally:
    """Within each range, rows are summed by buckets of values, so that a large range can be cut afterwards.

    The values are not known beforehand, so the buckets start as narrow as `shift` says, and widen when there are many.
    """

    def __init__(self, ranges: Sequence[Partition], column: pa.Field | None, shift: int = 0) -> None:
        self.finder, self._ranges = RangeFinder(ranges, column), len(ranges)
        self._shift = shift
        self._sums: list[pa.Table] = []
        self._summed: Buckets | None = None

    def add(self, batch: pa.RecordBatch, hashes: pa.Int64Array) -> pa.RecordBatch:
        """Return the rows that are in one of the ranges."""
        values = self.finder.ordinals(batch)
        places = self.finder.places(values)
        rows = pa.table({"place": places, "start": values, "rows": pa.repeat(1, len(batch)), "digest": hashes})
        if places.null_count:
            rows, batch = (each.filter(places.is_valid()) for each in (rows, batch))
        self._sums.append(Buckets(rows, self._shift).joined().sums)
        self._summed = None
        if sum(map(len, self._sums)) > len(self._sums[0]) + MAX_BUCKETS:
            self.buckets()
        return batch

    def buckets(self) -> Buckets | None:
        """None if there were no rows."""
        if self._sums and not self._summed:
            self._summed = Buckets(pa.concat_tables(self._sums), self._shift).summed().widened(MAX_BUCKETS)
            self._sums, self._shift = [self._summed.sums], self._summed.shift
        return self._summed

    def wide_buckets(self) -> list[tuple[int, Bound, int, int]]:
        """Each bucket's range by its place, its least value, its rows and its digest."""
        buckets = self.buckets()
        columns = buckets.widened(MAX_WIDE_BUCKETS).sums.to_pydict().values() if buckets else ()
        return [(place, start, rows, digest % DIGESTS) for place, start, rows, digest in zip(*columns, strict=True)]
