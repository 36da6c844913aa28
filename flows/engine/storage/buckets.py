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

    def summed(self, most: int | None = None) -> "Buckets":
        """One row for each range and bucket. The buckets are widened until there are no more than `most`."""
        sums = self.sums.set_column(1, "start", bucket_of(self.sums["start"], self.shift))
        summed = sums.group_by(["place", "start"], use_threads=False).aggregate([("rows", "sum"), ("digest", "sum")])
        sums = summed.select(["place", "start", "rows_sum", "digest_sum"]).rename_columns(sums.column_names)
        if most is None or len(sums) <= most:
            return Buckets(sums, self.shift)

        def are_few(shift: int) -> bool:
            return bool(pc.count_distinct(bucket_of(sums["start"], shift)).as_py() <= most)

        return Buckets(sums, bisect_left(range(LARGEST_SHIFT), True, self.shift, key=are_few)).summed()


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
