"""What every warehouse does. An engine supplies the abstract methods; the rest is written here, once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from itertools import starmap
from pathlib import Path
from typing import Any

import pyarrow as pa

from blocks.errors import LakewardError
from blocks.lake import Lake
from blocks.sql import Rows, quote
from blocks.warehouse.commits import COMMITS, Commit
from blocks.warehouse.loads import LEDGER, Load
from blocks.warehouse.partitions import Partition
from blocks.warehouse.patches import Patches
from blocks.warehouse.statements import Statements
from blocks.warehouse.tables import AS_OF, PARTITION, StoredTable, Table

Batches = Generator[pa.RecordBatch, None, None]


@dataclass(frozen=True)
class Staged:
    """A run's rows for one table, where SQL can see them and readers cannot.

    `rows` is a relation with the table's columns, `_as_of`, and `_load_partition`, which holds the partition's id.
    """

    table: Table
    partitions: Sequence[Partition]
    rows: str
    sql: Statements
    is_narrowed: bool = False

    @property
    def after(self) -> str:
        """A relation of the whole table, as it would be with every staged partition published."""
        return self.sql.after_publishing(self.rows, self.partitions)

    def without(self, ids: Sequence[str]) -> "Staged":
        """The same, less the rows of partitions that shared a file with ours."""
        others = self.sql.among(f"s.{PARTITION}", ids)
        return replace(self, rows=f"(SELECT s.* FROM {self.rows} AS s WHERE NOT {others})", is_narrowed=True)


class Warehouse(ABC):
    dialect: str
    location: str
    local_path: Path | None = None
    # How many tables a run plans and publishes side by side.
    tables_at_once = 1

    def session(self) -> AbstractContextManager[object]:
        """Group calls, made from one thread, that may share a connection. Keep it short: it can lock others out."""
        return nullcontext()

    def lent(self) -> AbstractContextManager[object]:
        """While another program, such as dbt, works in the warehouse. Runs that it would lock out wait their turn."""
        return nullcontext()

    # Reading

    @abstractmethod
    def query(self, sql: str, max_rows: int | None = None) -> Rows:
        """Run one statement read-only. Bare table names mean this warehouse's tables."""

    def ask(self, sql: str) -> Sequence[tuple[Any, ...]]:
        """The rows of a query that is written in DuckDB's dialect."""
        return self.query(self.translated(sql)).rows

    def translated(self, sql: str) -> str:
        """A query that is written in DuckDB's dialect, in this warehouse's."""
        return sql

    @abstractmethod
    def batches(self, sql: str) -> Batches:
        """Stream a read-only query's result. Make no other call from this thread until it has ended."""

    def read(self, table: StoredTable) -> Batches:
        """All the rows of a table, in its stored types."""
        columns = ", ".join(f"t.{quote(name, self.dialect)}" for name in table.schema.names)
        return self.batches_as(table.schema, f"SELECT {columns} FROM {self.relation(table.name)} AS t")

    def batches_as(self, schema: pa.Schema, sql: str) -> Batches:
        with closing(self.batches(sql)) as batches:
            for batch in batches:
                yield batch.cast(schema)

    @contextmanager
    def result(self, name: str, schema: pa.Schema, sql: str) -> Iterator[tuple[str | None, Batches]]:
        """The rows of a query about the table `name`, and a relation over them if that saves staging them again."""
        with closing(self.batches_as(schema, sql)) as batches:
            yield None, batches

    def read_partitions(self, table: Table, partitions: Sequence[Partition]) -> Batches:
        """The rows of some ranges, one range after another, in an order that does not change from run to run."""
        sql = self.sql(table)
        sortable = [field.name for field in table.schema if not pa.types.is_nested(field.type)]
        order = ", ".join(filter(None, (sql.position(partitions, ""), sql.columns(table.key or sortable))))
        rows = f"SELECT {sql.columns(table.schema.names, 't')} FROM {sql.target} AS t"
        return self.batches_as(table.schema, f"{rows} WHERE {sql.in_partitions(partitions)} ORDER BY {order}")

    @abstractmethod
    def columns(self, name: str) -> dict[str, str] | None:
        """A table's or view's column types by name, or None if there is no such thing."""

    @abstractmethod
    def row_count(self, name: str) -> int | None:
        """A table's rows, at no cost. None if the name is not a plain table's."""

    def row_counts(self, names: Sequence[str]) -> dict[str, int | None]:
        return {name: self.row_count(name) for name in names}

    def count_by_partition(self, table: Table, partitions: Sequence[Partition]) -> dict[str, int]:
        """The rows in each partition by its id, with any that are in none of them under other ids."""
        sql = self.sql(table)
        counts = {partition.id: 0 for partition in partitions}
        if table.partition_by:
            by, bare = (sql.columns(table.partition_by, alias) for alias in ("t", ""))
            found = self.query(f"SELECT COUNT(*), {by} FROM {sql.target} AS t GROUP BY {bare}").rows
            return counts | {Partition.of(*values).id: count for count, *values in found}
        if not partitions:
            return counts
        placed = f"SELECT {sql.position(partitions)} AS place FROM {sql.target} AS t"
        found = self.query(f"SELECT place, COUNT(*) FROM ({placed}) AS placed GROUP BY place").rows
        return counts | {"other rows" if place is None else partitions[place].id: count for place, count in found}

    def schema(self, name: str, likely: Sequence[pa.Field] = ()) -> pa.Schema | None:
        """An existing table's columns. Where several Arrow types are stored alike, the one in `likely` is taken."""
        if (columns := self.columns(name)) is None:
            return None
        known = {(field.name, self.sql_type(field.type)): field.type for field in likely}
        return pa.schema(
            {column: known.get((column, kind)) or self.arrow_type(kind) for column, kind in columns.items()}
        )

    def has_columns(self, table: StoredTable) -> bool:
        """Whether the table exists with just these columns and types, in any order."""
        existing = {name.lower(): kind for name, kind in (self.columns(table.name) or {}).items()}
        return existing == {field.name.lower(): self.sql_type(field.type) for field in table.schema}

    def usage(self) -> str | None:
        """What this run has cost so far, where queries cost money."""
        return None

    def estimate(self, due: Sequence[tuple[Table, Sequence[Partition]]]) -> str | None:
        """What publishing these partitions would cost, where queries cost money."""
        return None

    def refuse_expiry(self, names: Sequence[str]) -> None:
        """Refuse to go on if the warehouse is set to delete rows of these tables by itself, or to hide them."""
        return

    # Names, types and SQL

    @abstractmethod
    def relation(self, name: str) -> str:
        """A table's or view's name as SQL."""

    @abstractmethod
    def fold(self, name: str) -> str:
        """The same text for any two table names that the warehouse cannot tell apart."""

    def table_name(self, name: str) -> str:
        """The nearest table name that the warehouse takes."""
        return name

    def column_names(self, names: Sequence[str], reserved: Sequence[str] = ()) -> list[str]:
        """The nearest names that the warehouse takes. Of two that it cannot tell apart, the later gets a number."""
        taken, result = {AS_OF, PARTITION, *reserved}, []
        for stem in map(self._column_name, names):
            free, number = stem, 1
            while free.lower() in taken:
                number += 1
                free = f"{stem}_{number}"
            taken.add(free.lower())
            result.append(free)
        return result

    def _column_name(self, name: str) -> str:
        return name or "_"

    def holds_exactly(self, kind: pa.DataType) -> bool:
        """Whether every value of an Arrow type that can be stored comes back as it was."""
        return True

    def sorts_by_code_point(self, name: str) -> bool:
        """Whether a table's texts compare as they do in Python, so that a range of them means the same in SQL."""
        return True

    @abstractmethod
    def sql_type(self, kind: pa.DataType) -> str:
        """The engine's type for an Arrow type, spelt as `columns` reports it."""

    @abstractmethod
    def arrow_type(self, sql_type: str) -> pa.DataType:
        """The reverse of `sql_type`."""

    @abstractmethod
    def _row_hash(self, columns: str) -> str:
        """A 64-bit hash of a list of columns, as SQL."""

    def _hashed(self, value: str, kind: pa.DataType) -> str:
        """What to list in `_row_hash` for a value, so that no two values are likely to hash alike."""
        return value

    def sql(self, table: Table) -> Statements:
        def row_hash(values: Sequence[tuple[str, pa.DataType]]) -> str:
            return self._row_hash(", ".join(starmap(self._hashed, values)))

        return Statements(table, self.dialect, self.relation, row_hash)

    # Tables and views

    def prepare(self, table: StoredTable) -> None:
        """Create the table, or add the columns that it lacks."""
        if (existing := self.columns(table.name)) is None:
            self._create(table)
            return
        present = {name.lower() for name in existing}
        if added := [field for field in table.schema if field.name.lower() not in present]:
            self._add_columns(table, added)

    @abstractmethod
    def _create(self, table: StoredTable) -> None: ...

    @abstractmethod
    def _add_columns(self, table: StoredTable, fields: Sequence[pa.Field]) -> None: ...

    @abstractmethod
    def _recreating(self, table: StoredTable) -> list[str]:
        """Replace a table by an empty one with other columns: by statements for the transaction, or else at once."""

    @abstractmethod
    def drop(self, name: str) -> None:
        """Remove a table, if it exists."""

    @abstractmethod
    def owns_view(self, name: str, sql: str) -> bool:
        """Whether the name is free, or that of a view that Lakeward made."""

    @abstractmethod
    def replace_view(self, name: str, sql: str) -> None:
        """Define a view. `sql` is in DuckDB's dialect, with bare table names."""

    # Writing

    @abstractmethod
    def append(self, table: StoredTable, rows: pa.Table) -> None:
        """Add rows to an insert-only table, and create it if it is missing."""

    def delete(self, name: str, condition: str) -> None:
        """Delete rows from one of Lakeward's own tables, if it exists."""
        if self.columns(name) is not None:
            self.execute([f"DELETE FROM {self.relation(name)} WHERE {condition}"])

    def wipe_free_space(self) -> str | None:
        """Make deleted rows unrecoverable. Where that cannot be done, say where they stay and for how long."""
        return None

    @abstractmethod
    def execute(self, statements: Sequence[str]) -> None:
        """Run statements that change something, outside any commit."""

    @contextmanager
    def staging(self, name: str, schema: pa.Schema, lake: Lake, files: Sequence[str]) -> Iterator[str]:
        """A relation over Parquet files that hold rows for the table `name`."""
        with self.session(), self._staging(name, schema, lake, files) if files else nullcontext() as rows:
            yield rows or self.no_rows(schema)

    @abstractmethod
    def _staging(
        self, name: str, schema: pa.Schema, lake: Lake, files: Sequence[str]
    ) -> AbstractContextManager[str]: ...

    def no_rows(self, schema: pa.Schema) -> str:
        nulls = (f"CAST(NULL AS {self.sql_type(f.type)}) AS {quote(f.name, self.dialect)}" for f in schema)
        return f"(SELECT {', '.join(nulls)} LIMIT 0)"

    def split(self, table: Table, loads: Sequence[Load]) -> Sequence[Sequence[Load]]:
        """`loads` in as few groups as one transaction can take."""
        return [loads]

    def commit(self, commit: Commit, lake: Lake, staged: str | None = None, *, apply: bool = True) -> bool:
        """Apply a commit and add it to the ledger, in one transaction. `staged` is its files, if they are staged.

        Return False, having changed nothing, if the ledger already has a commit of that number or a later one.
        """
        with self.session(), ExitStack() as stagings:
            self.prepare(LEDGER)
            self.prepare(COMMITS)

            def stage(name: str, schema: pa.Schema, files: Sequence[str]) -> str:
                return stagings.enter_context(self.staging(name, schema, lake, files))

            return self._commit(commit, self._statements(commit, stage, staged) if apply else [])

    def _statements(
        self, commit: Commit, stage: Callable[[str, pa.Schema, Sequence[str]], str], staged: str | None = None
    ) -> list[str]:
        statements: list[str] = []
        for table in commit.stored:
            if commit.snapshot is None:
                self.prepare(table)
                continue
            files = list(commit.snapshot.get(table.name, ()))
            rows, target = stage(table.name, table.schema, files), self.relation(table.name)
            statements += (
                [f"DELETE FROM {target} WHERE TRUE"] if self._is_laid_out_as(table) else self._recreating(table)
            )
            if files:
                names = self.sql(commit.table).columns(table.schema.names)
                statements.append(f"INSERT INTO {target} ({names}) SELECT {names} FROM {rows} AS _snapshot")
        if commit.replaced:
            staged = staged or stage(commit.table.name, commit.table.staged_schema, list(commit.files))
            statements += self.sql(commit.table).publish(staged, commit)
        if commit.patch and commit.files:
            patches = Patches(self.sql(commit.table), commit.stored[0], self.sql_type)
            schema = commit.table.staged_schema if commit.patch.only_adds else patches.schema
            statements += patches.apply(staged or stage(commit.table.name, schema, list(commit.files)), commit.patch)
        return statements

    def _is_laid_out_as(self, table: StoredTable) -> bool:
        return self.has_columns(table)

    @abstractmethod
    def _commit(self, commit: Commit, statements: Sequence[str]) -> bool: ...


def unknown_type(sql_type: str) -> LakewardError:
    return LakewardError(f"A column has the type {sql_type}, which Lakeward does not store. Alter or drop that column.")
