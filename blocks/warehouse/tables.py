"""How a table is declared, and what the warehouse stores for it."""

import json
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from blocks.errors import BadInput
from blocks.warehouse.partitioning import Partitioning
from blocks.warehouse.partitions import Partition

INSTANT = pa.timestamp("us", "UTC")
JSON = pa.json_()

# Staged rows carry their partition's id, and the time at which they were read.
PARTITION = "_load_partition"
AS_OF = "_as_of"
SIGHTINGS_PREFIX = "_seen_"
DELETED_AT = "_deleted_at"
HISTORY_SUFFIX = "_history"
VALID_FROM, VALID_TO = "_valid_from", "_valid_to"


@dataclass(frozen=True)
class StoredTable:
    """A table as the warehouse has it, with Lakeward's own columns. The last two fields say how to lay it out."""

    name: str
    schema: pa.Schema
    date_column: str | None = None
    looked_up_by: tuple[str, ...] = ()


@dataclass(frozen=True)
class Mirror:
    """Declares a table that is compared with its source, and then takes only the rows that differ.

    Attributes:
        column: The time, integer or text by whose ranges it is compared. With none, it is compared as a whole.
        keeps_lost_rows: A row that the source loses from a settled partition, or from a merged table, stays. If the
            table has a key, the row gets a `_deleted_at`.
        history: A companion keeps every version of every row.
        excluded: Columns that nothing may hold, not even the table's past.
        hashed: Columns that nothing may hold in the clear.
        hidden: The source's own names for those of both kinds that it has.
    """

    column: str | None = None
    keeps_lost_rows: bool = False
    history: bool = False
    excluded: tuple[str, ...] = ()
    hashed: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()


@dataclass(frozen=True)
class Table:
    """A warehouse table. `partition_by` and `date_column` declare its partitioning, and `merge` its write strategy.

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
        incidental: Columns that tell how a row was read. A row that differs only in them has not changed.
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
    mirror: Mirror | None = None
    incidental: tuple[str, ...] = ()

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
    def partitioning(self) -> Partitioning:
        named = Partitioning.of_layout(json.dumps({"partition_by": self.partition_by, "date_column": self.date_column}))
        columns = named.by or filter(None, [named.column])
        return Partitioning(named.by, named.column, tuple(self.schema.field(name).type for name in columns))

    def partition(self, id: str) -> Partition:
        return self.partitioning.partition(id)

    @cached_property
    def rows_move(self) -> bool:
        """Whether a key can turn up in another partition. Such a table stores `_as_of`, so the later read wins."""
        placed_by = set(self.partition_by or filter(None, [self.partitioning.column]))
        return self.merge or (bool(self.key) and not placed_by <= set(self.key))

    @property
    def marks_deletes(self) -> bool:
        return bool(self.mirror and self.mirror.keeps_lost_rows and self.key)

    @property
    def has_history(self) -> bool:
        return bool(self.mirror and self.mirror.history)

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
    def stored(self) -> list[StoredTable]:
        """The table itself, then its companions, which are written in the same transactions."""
        added = filter(None, (AS_OF if self.rows_move else None, self.first_seen, self.marks_deletes and DELETED_AT))
        columns = dict(zip(self.schema.names, self.schema.types, strict=True))
        schema = pa.schema(columns | dict.fromkeys(added, INSTANT))
        # Partitions are looked up by their own columns, so those come first.
        ranged_by = (self.mirror.column,) if self.mirror and self.mirror.column and not self.date_column else ()
        looked_up_by = tuple(dict.fromkeys(self.partition_by + ranged_by + self.key))
        tables = [StoredTable(self.name, schema, self.date_column, looked_up_by)]
        if self.first_seen:
            # Insert-only. `first_load` marks the keys that came with a partition's first load.
            seen = {name: columns[name] for name in self.key} | {"first_seen_at": INSTANT, "first_load": pa.bool_()}
            tables.append(StoredTable(SIGHTINGS_PREFIX + self.name, pa.schema(seen), None, self.key))
        if self.has_history:
            versions = pa.schema(columns | dict.fromkeys((VALID_FROM, VALID_TO), INSTANT))
            tables.append(StoredTable(self.name + HISTORY_SUFFIX, versions, self.date_column, looked_up_by))
        return tables

    def dropped_columns(self, stored: StoredTable) -> list[pa.Field]:
        """The columns of the stored table that are neither declared nor Lakeward's own."""
        known = {name.lower() for name in (*self.schema.names, AS_OF, DELETED_AT, self.first_seen or AS_OF)}
        return [field for field in stored.schema if field.name.lower() not in known]
