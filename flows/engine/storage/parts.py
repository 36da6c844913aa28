"""Typed rows in the lake: Parquet files in which each row knows its partition and when it was read."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from blocks.errors import LakewardError
from blocks.lake import Lake
from blocks.lake.checksums import file_checksum
from blocks.warehouse import INSTANT, JSON, Partition, Table
from blocks.warehouse.commits import Files
from blocks.warehouse.partitions import Bound
from blocks.warehouse.tables import AS_OF, PARTITION
from flows.engine.storage.labels import Labeller

GROUP_ROWS = 122_880
GROUP_BYTES = 32 * 2**20
# A batch takes some 20 KB of memory however few its rows.
GROUP_BATCHES = 128
PART_BYTES = 512 * 2**20


@dataclass(frozen=True)
class Written:
    """Row counts by partition id, and the files that hold the rows once their `Parts` is closed.

    `key_ends` are the least and greatest value of the key's first column, if that is an integer or text.
    """

    counts: Counter[str]
    files: Files
    key_ends: tuple[Bound, ...] = ()


class Parts:
    """Writes numbered files in a thread of its own, so that reading and writing overlap. Use from one thread."""

    def __init__(self, lake: Lake, name_part: Callable[[int], str], table: Table | None = None) -> None:
        self._lake, self._name_part = lake, name_part
        placed_by = (*table.partition_by, table.date_column, table.partitioning.column) if table else ()
        self._skipped_by = list(filter(None, placed_by))
        first = table.schema.field(table.key[0]) if table and table.rows_move else None
        self._key = first.name if first and (pa.types.is_integer(first.type) or first.type == pa.string()) else None
        self._files: Files = {}
        self._group: list[pa.RecordBatch] = []
        self._group_rows = self._group_bytes = self._part_bytes = 0
        self._thread = ThreadPoolExecutor(1, "parquet")
        self._in_flight: Future[None] | None = None
        self._part = ExitStack()
        self._writer: Any = None

    def add(self, batches: Iterable[pa.RecordBatch]) -> Written:
        """Add rows. Those that `labelled` made are counted by partition."""
        counts: Counter[str] = Counter()
        ends: list[Bound] = []
        for batch in batches:
            if self._key:
                ends += (end for end in pc.min_max(batch.column(self._key)).as_py().values() if end is not None)
            if pa.types.is_dictionary(batch.schema[-1].type):
                counts.update(partition_counts(batch))
            self._group.append(batch)
            self._group_rows += batch.num_rows
            self._group_bytes += batch.get_total_buffer_size()
            if self._group_rows >= GROUP_ROWS or self._group_bytes >= GROUP_BYTES or len(self._group) >= GROUP_BATCHES:
                self._flush()
        return Written(counts, self._files, (min(ends), max(ends)) if ends else ())

    def add_whole(self, batches: Iterable[pa.RecordBatch]) -> Written:
        """For files that several requests share: add all of one's rows, or none if making them fails."""
        return self.add(list(batches))

    def _flush(self) -> None:
        group, self._group, self._group_rows, self._group_bytes = self._group, [], 0, 0
        if self._in_flight:
            self._in_flight.result()
        if group:
            self._in_flight = self._thread.submit(self._write, group)

    def _write(self, group: list[pa.RecordBatch]) -> None:
        import pyarrow.parquet as pq

        rows = pa.Table.from_batches(group)
        # Every call into Arrow, and its work on every chunk, costs as much as a hundred rows do.
        rows = rows.combine_chunks() if rows.num_rows < 1000 * len(group) else rows.unify_dictionaries()
        if self._writer is None:
            path = self._part.enter_context(self._writing(self._name_part(len(self._files))))
            self._writer = self._part.enter_context(
                pq.ParquetWriter(
                    path,
                    rows.schema,
                    store_schema=False,
                    use_dictionary=_repetitive(rows),
                    store_decimal_as_integer=True,
                    # A quarter of the time of writing, so only for the columns that readers skip by.
                    write_statistics=self._skipped_by,
                )
            )
        self._writer.write_table(rows, row_group_size=2 * GROUP_ROWS)
        self._part_bytes += rows.nbytes
        if self._part_bytes >= PART_BYTES:
            self._part.close()
            self._writer, self._part_bytes = None, 0

    @contextmanager
    def _writing(self, name: str) -> Iterator[Path]:
        with self._lake.writing(name) as path:
            yield path
            self._files[name] = file_checksum(path)

    def close(self) -> None:
        with self._part, self._thread:
            self._flush()
            if self._in_flight:
                self._in_flight.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *error: Any) -> None:
        if error_type is None:
            self.close()
        else:
            self._thread.shutdown()
            self._part.__exit__(error_type, *error)


def labelled(
    table: Table,
    batches: Iterable[pa.RecordBatch],
    asked: Sequence[Partition],
    as_of: datetime,
    wanted: Sequence[Partition] | None = None,
) -> Iterator[pa.RecordBatch]:
    """The rows in the declared types, with the engine's two columns.

    Every row must lie in one of the `asked` partitions. With `wanted`, the rows outside those are left out.
    """
    label = check = Labeller(table, asked)
    if wanted is not None and list(wanted) != list(asked):
        label = Labeller(table, wanted)
    ids = pa.array([partition.id for partition in label.partitions], pa.string())
    read_at = pa.scalar(as_of, INSTANT)
    for batch in batches:
        if not batch.num_rows:
            continue
        batch = conformed(batch, table)
        positions = check.strictly(batch)
        if label is not check:
            positions = label(batch)
            batch, positions = batch.filter(positions.is_valid()), positions.drop_null()
        batch = batch.append_column(AS_OF, pa.repeat(read_at, batch.num_rows))
        yield batch.append_column(PARTITION, pa.DictionaryArray.from_arrays(positions, ids, safe=False))


def conformed(batch: pa.RecordBatch, table: Table) -> pa.RecordBatch:
    if batch.schema.equals(table.schema):
        return batch
    if extra := set(batch.schema.names) - {*table.schema.names, AS_OF, PARTITION}:
        raise LakewardError(f"The rows have a column {min(extra)!r} that table {table.name} does not declare.")
    columns = []
    for field in table.schema:
        # Rows that were written before a column was added have nothing for it.
        column = batch.column(field.name) if field.name in batch.schema.names else pa.nulls(batch.num_rows)
        try:
            columns.append(column.cast(field.type))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise LakewardError(f"Column {field.name!r} does not fit its type {field.type}: {error}") from None
    return pa.RecordBatch.from_arrays(columns, schema=table.schema)


def partition_counts(batch: pa.RecordBatch) -> dict[str, int]:
    """The rows of a labelled batch by partition id, in order of first appearance."""
    labels = batch.column(PARTITION)
    if len(labels.dictionary) == 1:
        return {labels.dictionary[0].as_py(): len(labels)}
    positions, counts = labels.indices.value_counts().flatten()
    return dict(zip(labels.dictionary.take(positions).to_pylist(), counts.to_pylist(), strict=True))


def _repetitive(rows: pa.Table) -> list[str]:
    """Columns that a Parquet dictionary would shrink, going by a sample. Trying it on the others is slow."""
    sample = rows.slice(0, 2000)
    flat = (field.name for field in rows.schema if not (pa.types.is_nested(field.type) or field.type == JSON))
    return [name for name in flat if name == PARTITION or len(sample.column(name).unique()) * 2 <= len(sample)]


def read_parts(lake: Lake, files: Mapping[str, int | None]) -> Iterator[pa.RecordBatch]:
    import pyarrow.parquet as pq

    for name, checksum in files.items():
        with lake.verified({name: checksum}) as (path,), pq.ParquetFile(path) as file:
            yield from file.iter_batches()
