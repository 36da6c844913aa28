"""The SQL that selects a table's partitions, in the part of the language that both engines share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import prod

import pyarrow as pa

from blocks.sql import literal, literals, position_among, quote, within_any
from blocks.warehouse.commits import KeyRange
from blocks.warehouse.partitions import UNDATED, WHOLE, Bound, Partition, joined
from blocks.warehouse.tables import AS_OF, Table


@dataclass(frozen=True)
class Selection:
    """SQL for one table. `t` is always the published table, and `s` the staged rows.

    GROUP BY, HAVING, QUALIFY and ORDER BY must name columns bare. There, BigQuery takes `t` for a selected column
    of that name, if the table has one.
    """

    table: Table
    dialect: str

    def columns(self, names: Iterable[str], alias: str = "") -> str:
        return ", ".join(f"{alias}{'.' * bool(alias)}{quote(name, self.dialect)}" for name in names)

    def among(self, column: str, values: Sequence[object]) -> str:
        return f"{column} IN ({', '.join(literals(values, self.dialect))})" if values else "FALSE"

    def same_key(self, other: str = "t") -> str:
        return " AND ".join(f"{self.columns([c], 's')} = {self.columns([c], other)}" for c in self.table.key)

    def key_is_in(self, rows: str, alias: str, where: str = "TRUE", *, as_of: str | None = None) -> str:
        """Whether `rows`, as `s` or `t`, have the other one's key. `as_of` is a condition on the `_as_of` of both.

        The subquery sees the key under new names. A column called `s` or `t` would hide the outer row from it.
        """
        outer, names = "t" if alias == "s" else "s", list(enumerate(self.table.key))
        shown = [f"{self.columns([name], alias)} AS _key_{n}" for n, name in names]
        same = [f"{alias}._key_{n} = {self.columns([name], outer)}" for n, name in names]
        if as_of:
            shown, same = [*shown, f"{alias}.{AS_OF}"], [*same, as_of]
        keys = f"(SELECT {', '.join(shown)} FROM {rows} AS {alias} WHERE {where})"
        return f"EXISTS (SELECT 1 FROM {keys} AS {alias} WHERE {' AND '.join(same)})"

    @property
    def per_key(self) -> str:
        """A window's clause. BigQuery groups and joins by a float, but does not partition a window by one."""
        keys = (
            f"CAST({name} AS STRING)" if pa.types.is_floating(self.table.schema.field(column).type) else name
            for column in self.table.key
            for name in [self.columns([column])]
        )
        return f"PARTITION BY {', '.join(keys)}"

    def in_partitions(self, partitions: Sequence[Partition], alias: str = "t") -> str:
        """A condition made of constants, so that engines can skip other partitions' storage."""
        if not partitions:
            return "FALSE"
        if self.table.partition_by:
            return self._having_values(partitions, alias)
        return self.in_ranges(self.table.partitioning.column, partitions, alias)

    def in_ranges(self, name: str | None, ranges: Sequence[Partition], alias: str = "t") -> str:
        if any(each.id == WHOLE for each in ranges):
            return "TRUE"
        column = self.columns([str(name)], alias)

        def within(start: Bound, end: Bound) -> str:
            ends = ((">=", start), ("<", end))
            bounds = [f"{column} {sign} {literal(at, self.dialect)}" for sign, at in ends if at is not None]
            return " AND ".join(bounds) or f"{column} IS NOT NULL"

        conditions = [f"{column} IS NULL" for each in ranges if each.id == UNDATED]
        if spans := joined(ranges):
            conditions.append(within_any([(span.start, span.end) for span in spans], within))
        return f"({' OR '.join(conditions)})" if conditions else "FALSE"

    def near_keys(self, key_range: KeyRange | None) -> str:
        """A condition made of constants that holds for any row of `t` whose key is staged."""
        if not key_range:
            return "TRUE"
        return f"{self.columns(self.table.key[:1], 't')} BETWEEN {' AND '.join(literals(key_range, self.dialect))}"

    def _having_values(self, partitions: Sequence[Partition], alias: str) -> str:
        names = self.table.partition_by
        by_column = [list(dict.fromkeys(p.values[i] for p in partitions)) for i in range(len(names))]
        conditions = [self.among(self.columns([n], alias), values) for n, values in zip(names, by_column, strict=True)]
        if prod(map(len, by_column)) > len(partitions):
            spelt = [dict(zip(values, literals(values, self.dialect), strict=True)) for values in by_column]
            tuples = (", ".join(sql[v] for sql, v in zip(spelt, p.values, strict=True)) for p in partitions)
            conditions.append(f"({self.columns(names, alias)}) IN (({'), ('.join(tuples)}))")
        return f"({' AND '.join(conditions)})"

    def position(self, partitions: Sequence[Partition], alias: str = "t") -> str:
        """For a table that is not partitioned by value: which of `partitions` holds the row of `t`, or NULL."""
        if Partition.whole() in partitions:
            return "CAST(0 AS INT64)"
        column = self.columns([str(self.table.partitioning.column)], alias)
        ranges = sorted(((p.low, n, p) for n, p in enumerate(partitions) if p.is_range))
        undated = partitions.index(Partition.undated()) if Partition.undated() in partitions else "NULL"
        within = position_among(
            [(n, p.start, p.end) for _, n, p in ranges], lambda bound: f"{column} < {literal(bound, self.dialect)}"
        )
        return f"CASE WHEN {column} IS NULL THEN {undated} ELSE {within} END"
