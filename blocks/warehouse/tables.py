"""How a table is declared."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property
from urllib.parse import unquote

import pyarrow as pa

from blocks.errors import BadInput
from blocks.warehouse.partitions import OPEN_END, UNDATED, WHOLE, Partition

INSTANT = pa.timestamp("us", "UTC")

# Staged rows carry their partition's id, and the time at which they were read.
PARTITION = "_load_partition"
AS_OF = "_as_of"


@dataclass(frozen=True)
class Table:
    """A warehouse table.

    Attributes:
        key: Columns that are never NULL and, together, unique.
        partition_by: Columns whose values tell a row's partition. With none, partitions are ranges of
            `date_column`, or the whole table.
        date_column: The column that dates a row. BigQuery partitions its storage by it.
        merge: Replace rows by key and delete none, where the default replaces whole partitions.
        totals: Columns whose sums before and after a publish are reported for each partition.
        first_seen: The name of an added column that holds when each key was first published, even if it left
            and came back.
        origin: Where the rows come from, if tables of one name could come from two places. The second is refused.
    """

    name: str
    schema: pa.Schema
    key: tuple[str, ...] = ()
    partition_by: tuple[str, ...] = ()
    date_column: str | None = None
    merge: bool = False
    totals: tuple[str, ...] = ()
    first_seen: str | None = None
    origin: str | None = None

    def __post_init__(self) -> None:
        taken = {PARTITION, AS_OF}
        for column in self.schema.names:
            if column.lower() in taken:
                raise BadInput(f"Table {self.name}: the column name {column!r} is reserved or used twice. Rename it.")
            taken.add(column.lower())
        for column in filter(None, (*self.key, *self.partition_by, *self.totals, self.date_column)):
            if column not in self.schema.names:
                raise BadInput(f"Table {self.name} has no column {column!r}. It has {', '.join(self.schema.names)}.")
        if (self.merge or self.first_seen) and not self.key:
            raise BadInput(f"Table {self.name} needs a key, to be merged or to remember when rows were first seen.")

    @cached_property
    def rows_move(self) -> bool:
        """Whether a key can turn up in another partition. Such a table stores `_as_of`, so the later read wins."""
        placed_by = set(self.partition_by or filter(None, [self.date_column]))
        return self.merge or (bool(self.key) and not placed_by <= set(self.key))

    @cached_property
    def layout(self) -> str:
        """How rows fall into partitions, for readers of the ledger that lack this declaration."""
        return json.dumps({name: getattr(self, name) for name in ("partition_by", "date_column", "merge", "rows_move")})

    @cached_property
    def row_type(self) -> pa.StructType:
        return pa.struct(self.schema)

    @cached_property
    def staged_schema(self) -> pa.Schema:
        return pa.schema([*self.schema, pa.field(AS_OF, INSTANT), pa.field(PARTITION, pa.string())])

    @cached_property
    def stored_schema(self) -> pa.Schema:
        added = [AS_OF if self.rows_move else None, self.first_seen]
        return pa.schema([*self.schema, *(pa.field(name, INSTANT) for name in added if name)])

    @cached_property
    def sightings(self) -> "Table":
        """The insert-only companion of a table with `first_seen`. `first_load` marks a partition's first keys."""
        fields = [*map(self.schema.field, self.key), ("first_seen_at", INSTANT), ("first_load", pa.bool_())]
        return Table(f"_seen_{self.name}", pa.schema(fields), key=self.key)

    def partition(self, id: str) -> Partition:
        """The partition that a ledger row or a manifest names."""
        if self.partition_by:
            texts = [unquote(text) for text in id.split("/")] if len(self.partition_by) > 1 else [id]
            return Partition(id, tuple(read(text) for read, text in zip(self._readers, texts, strict=True)))
        if id in (WHOLE, UNDATED):
            return Partition(id)
        start, end = (None if bound == OPEN_END else _moment(bound) for bound in id.split("/"))
        return Partition(id, (), start, end)

    @cached_property
    def _readers(self) -> list[Callable[[str], object]]:
        def reader(kind: pa.DataType) -> Callable[[str], object]:
            if pa.types.is_boolean(kind):
                return "true".__eq__
            return int if pa.types.is_integer(kind) else _moment if pa.types.is_temporal(kind) else str

        return [reader(self.schema.field(column).type) for column in self.partition_by]


def _moment(text: str) -> date:
    return datetime.fromisoformat(text) if ":" in text else date.fromisoformat(text)
