"""What every warehouse does. An engine supplies the few abstract methods; the rest is written here, once."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from blocks.errors import LakewardError
from blocks.format_version import refuse_newer
from blocks.lake import Lake
from blocks.sql import Rows, literal, quote
from blocks.warehouse.ledger import LEDGER, Load, PartitionState, latest_loads_sql
from blocks.warehouse.partitions import Partition
from blocks.warehouse.statements import Statements
from blocks.warehouse.tables import AS_OF, PARTITION, Table

MAX_PUBLISH_ATTEMPTS = 10
_UNKNOWN = PartitionState()


@dataclass(frozen=True)
class Staged:
    """A run's rows for one table, where SQL can see them and readers cannot.

    `rows` is a relation with the table's columns, `_as_of`, and `_load_partition`, which holds the partition's id.
    """

    table: Table
    partitions: Sequence[Partition]
    rows: str
    sql: Statements

    @property
    def after(self) -> str:
        """A relation of the whole table, as it would be with every staged partition published."""
        return self.sql.after_publishing(self.rows, self.partitions)

    def without(self, ids: Sequence[str]) -> "Staged":
        """The same, less the rows of partitions that shared a file with ours."""
        others = self.sql.among(f"s.{PARTITION}", ids)
        return replace(self, rows=f"(SELECT s.* FROM {self.rows} AS s WHERE NOT {others})")


class Warehouse(ABC):
    dialect: str
    location: str
    local_path: Path | None = None

    def session(self) -> AbstractContextManager[object]:
        """Group calls, made from one thread, that may share a connection. Keep it short: it can lock others out."""
        return nullcontext()

    @abstractmethod
    def query(self, sql: str, max_rows: int | None = None) -> Rows:
        """Run one statement read-only. Bare table names mean this warehouse's tables."""

    def ask(self, sql: str) -> Sequence[tuple[Any, ...]]:
        """The rows of a query that is written in DuckDB's dialect."""
        return self.query(sql).rows

    @abstractmethod
    def relation(self, name: str) -> str:
        """A table's or view's name as SQL."""

    @abstractmethod
    def sql_type(self, kind: pa.DataType) -> str:
        """The engine's type for an Arrow type, spelt as `columns` reports it."""

    @abstractmethod
    def columns(self, name: str) -> dict[str, str] | None:
        """A table's or view's column types by name, or None if there is no such thing."""

    @abstractmethod
    def append(self, table: Table, rows: pa.Table) -> None:
        """Add rows to an insert-only table, and create it if it is missing."""

    @abstractmethod
    def replace_view(self, name: str, sql: str) -> None:
        """Define a view. `sql` is in DuckDB's dialect, with bare table names."""

    @abstractmethod
    def how_to_query(self, sql: str) -> str:
        """A shell command that runs `sql` here."""

    @abstractmethod
    def _create(self, table: Table) -> None:
        """Create a table with `table.stored_schema`."""

    @abstractmethod
    def _add_columns(self, table: Table, fields: Sequence[pa.Field]) -> None: ...

    @abstractmethod
    def _staging(self, table: Table, lake: Lake, files: Sequence[str]) -> AbstractContextManager[str]:
        """A relation over Parquet files that have `table.staged_schema`."""

    @abstractmethod
    def _commit(self, table: Table, statements: Sequence[str], loads: Sequence[Load]) -> bool:
        """Run `statements` and add `loads` to the ledger, in one transaction.

        Return False, having changed nothing, if another worker got in first: the caller then reads the ledger again.
        """

    def _batches(self, loads: Sequence[Load]) -> Sequence[Sequence[Load]]:
        """`loads` in as few groups as one transaction can take."""
        return [loads]

    def usage(self) -> str | None:
        """What this run has cost so far, where queries cost money."""
        return None

    def sql(self, table: Table) -> Statements:
        return Statements(table, self.dialect, self.relation(table.name), self.relation(f"_seen_{table.name}"))

    def prepare(self, table: Table) -> None:
        """Create the table, or add its new columns. Refuse any other difference."""
        existing = self.columns(table.name)
        if existing is None:
            self._create(table)
        elif added := self._new_fields(table, existing):
            self._add_columns(table, added)
        if table.first_seen:
            self.prepare(table.sightings)

    def _new_fields(self, table: Table, existing: Mapping[str, str]) -> list[pa.Field]:
        declared = {field.name.lower(): self.sql_type(field.type) for field in table.stored_schema}
        for name, kind in existing.items():
            if name != AS_OF and (wanted := declared.get(name.lower())) != kind:
                change = f"would change from {kind} to {wanted}" if wanted else "is no longer in the source"
                raise LakewardError(
                    f"Column {name!r} of {table.name} {change}. Only new columns are added by themselves: "
                    "alter the table to match, or rename it to have it loaded afresh."
                )
        present = {name.lower() for name in existing}
        return [field for field in table.stored_schema if field.name.lower() not in present]

    def states(self, table_name: str, ids: Sequence[str] | None = None) -> dict[str, PartitionState]:
        """What the ledger says of a table's partitions: all of them, or those that sort within the span of `ids`."""
        condition = f"table_name = {literal(table_name, self.dialect)}"
        if ids is not None:
            if not ids:
                return {}
            first, last = literal(min(ids), self.dialect), literal(max(ids), self.dialect)
            condition += f" AND partition_id BETWEEN {first} AND {last}"
        states: dict[str, PartitionState] = {}
        if self.columns(LEDGER.name) is not None:
            for load in map(Load._make, self.query(latest_loads_sql(self.relation(LEDGER.name), condition)).rows):
                states[load.partition_id] = states.get(load.partition_id, _UNKNOWN).including(load)
        return states

    def origin(self, table_name: str) -> str | None:
        """Where the rows that were last published to an existing table came from. Empty if no origin was given."""
        if self.columns(table_name) is None or self.columns(LEDGER.name) is None:
            return None
        latest = self.query(
            f"SELECT COALESCE(origin, '') FROM {self.relation(LEDGER.name)} WHERE status = 'published'"
            f" AND table_name = {literal(table_name, self.dialect)} ORDER BY recorded_at DESC LIMIT 1"
        )
        return latest.rows[0][0] if latest.rows else None

    def check_format(self) -> None:
        """Refuse a ledger that a later release wrote to."""
        if self.columns(LEDGER.name) is not None:
            ((version,),) = self.query(f"SELECT MAX(format_version) FROM {self.relation(LEDGER.name)}").rows
            refuse_newer(f"The ledger in {self.location}", version or 0)

    @contextmanager
    def stage(
        self, table: Table, partitions: Sequence[Partition], lake: Lake, files: Sequence[str]
    ) -> Iterator[Staged]:
        with self.session():
            self.prepare(LEDGER)
            self.prepare(table)
            with self._staging(table, lake, files) if files else nullcontext(self._no_rows(table)) as rows:
                yield Staged(table, partitions, rows, self.sql(table))

    def _no_rows(self, table: Table) -> str:
        nulls = (f"CAST(NULL AS {self.sql_type(f.type)}) AS {quote(f.name, self.dialect)}" for f in table.staged_schema)
        return f"(SELECT {', '.join(nulls)} LIMIT 0)"

    def publish(self, staged: Staged, loads: Sequence[Load]) -> Iterator[Sequence[Load]]:
        """Put in place the partitions that `loads` name, and yield the loads of each transaction as it commits.

        A load is left out if the ledger has a later read of its partition.
        """
        for batch in self._batches(loads):
            for _ in range(MAX_PUBLISH_ATTEMPTS):
                states = self.states(staged.table.name, [load.partition_id for load in batch])
                current = {id: state.published.as_of for id, state in states.items() if state.published}
                winners = [load for load in batch if current.get(load.partition_id, load.as_of) <= load.as_of]
                first = [load.partition_id for load in winners if load.partition_id not in current]
                everything = len(winners) == len(staged.partitions)
                if not winners or self._commit(
                    staged.table, staged.sql.publish(staged.rows, winners, first, all_staged=everything), winners
                ):
                    yield winners
                    break
            else:
                raise LakewardError(f"Other workers keep publishing to {staged.table.name} first. Run again.")
