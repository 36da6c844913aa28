"""The SQL that selects and replaces partitions, in the part of the language that both engines share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date

from blocks.sql import literal, literals, quote
from blocks.warehouse.ledger import Load
from blocks.warehouse.partitions import UNDATED, WHOLE, Partition
from blocks.warehouse.tables import AS_OF, PARTITION, Table


@dataclass(frozen=True)
class Statements:
    """SQL for one table. `t` is always the published table, and `s` the staged rows."""

    table: Table
    dialect: str
    target: str
    sightings: str

    def columns(self, names: Iterable[str], alias: str = "") -> str:
        return ", ".join(f"{alias}{'.' * bool(alias)}{quote(name, self.dialect)}" for name in names)

    def among(self, column: str, values: Sequence[object]) -> str:
        return f"{column} IN ({', '.join(literals(values, self.dialect))})" if values else "FALSE"

    def in_partitions(self, partitions: Sequence[Partition]) -> str:
        """A condition on `t`, made of constants so that engines can skip other partitions' storage."""
        if not partitions:
            return "FALSE"
        if self.table.partition_by:
            return self._having_values(partitions)
        if any(partition.id == WHOLE for partition in partitions):
            return "TRUE"
        column = self.columns([str(self.table.date_column)], "t")
        conditions = [f"{column} IS NULL" for partition in partitions if partition.id == UNDATED]
        for start, end in _joined([partition for partition in partitions if partition.is_range]):
            bounds = [f"{column} {op} {literal(b, self.dialect)}" for op, b in ((">=", start), ("<", end)) if b]
            conditions.append(f"({' AND '.join(bounds) or f'{column} IS NOT NULL'})")
        return f"({' OR '.join(conditions)})"

    def _having_values(self, partitions: Sequence[Partition]) -> str:
        names = self.table.partition_by
        by_column = [list(dict.fromkeys(p.values[i] for p in partitions)) for i in range(len(names))]
        conditions = [self.among(self.columns([n], "t"), values) for n, values in zip(names, by_column, strict=True)]
        combinations = 1
        for values in by_column:
            combinations *= len(values)
        if combinations > len(partitions):
            spelt = [dict(zip(values, literals(values, self.dialect), strict=True)) for values in by_column]
            tuples = (", ".join(sql[v] for sql, v in zip(spelt, p.values, strict=True)) for p in partitions)
            conditions.append(f"({self.columns(names, 't')}) IN (({'), ('.join(tuples)}))")
        return f"({' AND '.join(conditions)})"

    def same_key(self, other: str = "t") -> str:
        return " AND ".join(f"{self.columns([c], 's')} = {self.columns([c], other)}" for c in self.table.key)

    def latest_rows(self, staged: str) -> str:
        """The staged rows without those whose key a later read found in another partition."""
        order = f"PARTITION BY {self.columns(self.table.key, 's')} ORDER BY s.{AS_OF} DESC"
        return f"(SELECT s.* FROM {staged} AS s WHERE TRUE QUALIFY RANK() OVER ({order}) = 1)"

    def after_publishing(self, staged: str, partitions: Sequence[Partition]) -> str:
        names = self.table.schema.names
        kept = "TRUE" if self.table.merge else f"NOT COALESCE({self.in_partitions(partitions)}, FALSE)"
        if self.table.rows_move:
            staged = self.latest_rows(staged)
            kept += f" AND NOT EXISTS (SELECT 1 FROM {staged} AS s WHERE {self.same_key()})"
        return (
            f"(SELECT {self.columns(names, 't')} FROM {self.target} AS t WHERE {kept}"
            f" UNION ALL SELECT {self.columns(names, 's')} FROM {staged} AS s)"
        )

    def publish(self, staged: str, loads: Sequence[Load], first_loads: Sequence[str], *, all_staged: bool) -> list[str]:
        """What one transaction runs to put the staged rows of `loads` in place."""
        table, ids = self.table, [load.partition_id for load in loads]
        if not all_staged:
            staged = f"(SELECT s.* FROM {staged} AS s WHERE {self.among(f's.{PARTITION}', ids)})"
        statements, new = [], "TRUE"
        if not table.merge:
            replaced = self.in_partitions([table.partition(id) for id in ids])
            statements.append(f"DELETE FROM {self.target} AS t WHERE {replaced}")
        if table.rows_move:
            if len({load.as_of for load in loads}) > 1:
                staged = self.latest_rows(staged)
            later = (
                f"SELECT 1 FROM {staged} AS s WHERE {self.same_key()} AND s.{AS_OF} >= COALESCE(t.{AS_OF}, s.{AS_OF})"
            )
            statements.append(f"DELETE FROM {self.target} AS t WHERE EXISTS ({later})")
            new = f"NOT EXISTS (SELECT 1 FROM {self.target} AS t WHERE {self.same_key()})"
        values = self.columns([name for name in table.stored_schema.names if name != table.first_seen], "s")
        source = f"{staged} AS s"
        if table.first_seen:
            statements.append(self._record_sightings(staged, first_loads, len(loads)))
            values += ", seen.first_seen_at"
            source += f" JOIN {self.sightings} AS seen ON {self.same_key('seen')}"
        columns = self.columns(table.stored_schema.names)
        return [*statements, f"INSERT INTO {self.target} ({columns}) SELECT {values} FROM {source} WHERE {new}"]

    def _record_sightings(self, staged: str, first_loads: Sequence[str], partitions: int) -> str:
        is_first = "TRUE" if len(first_loads) == partitions else self.among(f"s.{PARTITION}", first_loads)
        return (
            f"INSERT INTO {self.sightings} ({self.columns(self.table.sightings.schema.names)})"
            f" SELECT {self.columns(self.table.key, 's')}, s.{AS_OF}, {is_first} FROM {staged} AS s"
            f" WHERE NOT EXISTS (SELECT 1 FROM {self.sightings} AS t WHERE {self.same_key()})"
        )


def _joined(ranges: Sequence[Partition]) -> list[tuple[date | None, date | None]]:
    """Ranges in order, with neighbours made one."""
    joined: list[tuple[date | None, date | None]] = []
    for partition in sorted(ranges, key=lambda partition: (partition.start is not None, partition.start)):
        if joined and partition.start is not None and joined[-1][1] == partition.start:
            joined[-1] = (joined[-1][0], partition.end)
        else:
            joined.append((partition.start, partition.end))
    return joined
