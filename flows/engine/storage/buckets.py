"""Counts and digests of buckets of a few dozen rows, which tell where within a piece its rows have changed.

The file only saves work, and may be out of date. A piece's buckets count only while they add up to its digest.
"""

from bisect import bisect_left
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from blocks.lake import Lake, MissingFile
from blocks.warehouse.buckets import LARGEST_SHIFT, bucket_of
from flows.engine.storage import layout


@dataclass(frozen=True)
class Buckets:
    """Sums of rows by range and bucket.

    Attributes:
        sums: The range's `place` in some list, the bucket's `start`, and its `rows` and their `digest`.
    """

    sums: pa.Table
    shift: int

    def summed(self) -> "Buckets":
        """One row for each range and bucket, in order."""
        # Sorted and not grouped: Arrow's hashing takes five times the memory, and minutes for some round numbers.
        rows = self.sums.combine_chunks().to_batches() or [pa.RecordBatch.from_pylist([], self.sums.schema)]
        buckets = Buckets(pa.table(rows[0].sort_by([("start", "ascending"), ("place", "ascending")])), self.shift)
        return buckets.joined()

    def joined(self) -> "Buckets":
        """One row for each run of rows of one range and bucket. Rows that come in order need no more than this."""
        if not len(self.sums):
            return self
        places, starts = self.sums["place"].combine_chunks(), bucket_of(self.sums["start"].combine_chunks(), self.shift)
        is_last = pc.or_kleene(*(pc.not_equal(each[:-1], each[1:]) for each in (places, starts)))
        # Only the undated rows have no start, and they have a place of their own.
        lasts = pc.indices_nonzero(pa.concat_arrays([is_last, pa.array([True])]))
        columns = {"place": places.take(lasts), "start": starts.take(lasts)}
        for name in ("rows", "digest"):
            running = pc.cumulative_sum(self.sums[name].combine_chunks()).take(lasts)
            columns[name] = pc.coalesce(pc.pairwise_diff(running), running)
        return Buckets(pa.table(columns), self.shift)

    def widened(self, most: int) -> "Buckets":
        """For buckets that are summed: the narrowest of which there are no more than `most`, the ranges aside."""
        if len(self.sums) <= most:
            return self
        starts = self.sums["start"].combine_chunks()

        def are_few(shift: int) -> bool:
            buckets = bucket_of(starts, shift)
            return bool(pc.not_equal(buckets[:-1], buckets[1:]).true_count < most)

        return Buckets(self.sums, bisect_left(range(LARGEST_SHIFT), True, self.shift, key=are_few)).joined()


def write_buckets(lake: Lake, table_name: str, basis: str, buckets: Buckets) -> None:
    import pyarrow.parquet as pq

    sums = buckets.sums.replace_schema_metadata({"basis": basis, "shift": str(buckets.shift)})
    with lake.writing(layout.buckets_name(table_name)) as path:
        pq.write_table(sums, path, use_dictionary=["place", "rows"], compression="zstd", write_page_checksum=True)


def read_buckets(lake: Lake, table_name: str, basis: str) -> Buckets | None:
    import pyarrow.parquet as pq

    with suppress(MissingFile, OSError, pa.ArrowException):
        file = pq.ParquetFile(
            pa.BufferReader(lake.read(layout.buckets_name(table_name))), page_checksum_verification=True
        )
        sums = file.read(use_threads=False)
        if sums.schema.metadata[b"basis"].decode() == basis:
            return Buckets(sums.replace_schema_metadata(), int(sums.schema.metadata[b"shift"]))
    return None
