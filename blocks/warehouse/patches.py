"""The SQL that finds how a mirror differs from the rows that were read, and that applies the difference."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from functools import cached_property

import pyarrow as pa

from blocks.sql import literal
from blocks.warehouse.buckets import bucket_sql
from blocks.warehouse.commits import KeyRange, Patch
from blocks.warehouse.partitions import Partition
from blocks.warehouse.statements import Statements
from blocks.warehouse.tables import (
    AS_OF,
    DELETED_AT,
    HISTORY_SUFFIX,
    PARTITION,
    VALID_FROM,
    VALID_TO,
    StoredTable,
)


class Change(StrEnum):
    """What becomes of a row of a patch. It stands where a staged row has its partition's id."""

    ADD = "add"
    CHANGE = "change"
    # The old version of a row that changes, or of a marked one that is added again.
    REPLACE = "replace"
    REMOVE = "remove"
    MARK = "mark"
    # A row that was marked, and now goes.
    PURGE = "purge"
    # Equal rows without a key can only be deleted together, so those that the source still has are put back.
    PUT_BACK = "put back"
    # The source has lost a row without a key, and it stays. This is only counted.
    STAY = "stay"


GOING = (Change.REPLACE, Change.REMOVE, Change.PURGE)


@dataclass(frozen=True)
class Extent:
    """Where the staged rows are all that the source has.

    Attributes:
        ranges: Those of the mirror's column that were read.
        shift: If not None, that holds only in the `whole` ranges, and in the buckets that have a staged row.
    """

    ranges: Sequence[Partition]
    whole: Sequence[Partition] = ()
    shift: int | None = None


@dataclass(frozen=True)
class Scope:
    """Which rows a read speaks for.

    Attributes:
        passed: The partitions to publish. Staged rows outside them were held, or a later read has replaced them.
        keeping: Those of `passed` in which a row stays when the source has lost it.
        key_range: As in a commit.
        overtaken_after: If another run has published meanwhile, the time of this run's read.
        has_moved_keys: False once `any_moved` has shown that no staged key is published outside these rows.
    """

    read: Extent
    passed: Sequence[Partition]
    keeping: Sequence[Partition]
    key_range: KeyRange | None = None
    overtaken_after: datetime | None = None
    has_moved_keys: bool = True


@dataclass(frozen=True)
class Patches:
    """`stored` is the table as the warehouse has it, whose types may be wider than the declared ones."""

    sql: Statements
    stored: StoredTable
    sql_type: Callable[[pa.DataType], str]

    @cached_property
    def schema(self) -> pa.Schema:
        """That of a patch's rows. They also have the columns that the source has dropped."""
        return pa.schema([*self.declared, *self._dropped, pa.field(PARTITION, pa.string())])

    @cached_property
    def declared(self) -> pa.Schema:
        types = {field.name.lower(): field.type for field in self.stored.schema}
        return pa.schema((name, types[name.lower()]) for name in self.sql.table.schema.names)

    @cached_property
    def _dropped(self) -> pa.Schema:
        return pa.schema(self.sql.table.dropped_columns(self.stored))

    @property
    def _has_marks(self) -> bool:
        return DELETED_AT in self.stored.schema.names and DELETED_AT not in self.declared.names

    @property
    def is_marked(self) -> str:
        return f"t.{DELETED_AT} IS NOT NULL" if self._has_marks else "FALSE"

    def within(self, ranges: Sequence[Partition]) -> str:
        assert self.sql.table.mirror
        return self.sql.in_ranges(self.sql.table.mirror.column, ranges)

    def _is_read(self, staged: str, read: Extent) -> str:
        if read.shift is None:
            return self.within(read.ranges)
        assert self.sql.table.mirror and self.sql.table.mirror.column
        sql, column = self.sql, self.declared.field(self.sql.table.mirror.column)
        ours, theirs = (sql.columns([column.name], alias) for alias in "ts")
        bucket, buckets = (bucket_sql(value, column.type, read.shift, sql.dialect) for value in (ours, theirs))
        has_come = f"{bucket} IN (SELECT {buckets} FROM {staged} AS s WHERE {theirs} IS NOT NULL)"
        return f"({self.within(read.ranges)} AND ({self.within(read.whole)} OR {has_come}))"

    def whole_partitions(self, staged: str, partitions: Sequence[Partition], read: Extent) -> str:
        """For checks, which judge whole partitions: the staged rows, and the published ones that were not read."""
        sql, names = self.sql, self.declared.names
        ids = " ".join(f"WHEN {n} THEN {literal(each.id, sql.dialect)}" for n, each in enumerate(partitions))
        as_of = f"t.{AS_OF}" if sql.table.rows_move else "NULL"
        return f"""(
            SELECT {sql.columns([*names, AS_OF, PARTITION], "s")} FROM {staged} AS s UNION ALL
            SELECT {sql.columns(names, "t")}, {as_of}, CASE ({sql.position(partitions)}) {ids} END
            FROM {sql.target} AS t
            WHERE {sql.in_partitions(partitions)} AND NOT {self.is_marked}
                AND NOT COALESCE({self._is_read(staged, read)}, FALSE)
        )"""

    def with_twins(self, staged: str, unchanged: Sequence[Partition], read: Extent, key_range: KeyRange | None) -> str:
        """For the check of the key: a staged row comes twice if the source has its key among unchanged rows too."""
        sql = self.sql
        is_unchanged = self.within(unchanged)
        if read.shift is not None:
            is_unchanged += f" OR {self.within(read.ranges)} AND NOT COALESCE({self._is_read(staged, read)}, FALSE)"
        twin = f"{sql.near_keys(key_range)} AND ({is_unchanged}) AND NOT {self.is_marked}"
        rows = f"SELECT s.* FROM {staged} AS s"
        return f"({rows} UNION ALL {rows} WHERE {sql.key_is_in(sql.target, 't', twin)})"

    def any_published(self, staged: str, scope: Scope) -> str:
        """A query that has a row if the staged rows could replace any."""
        return f"SELECT 1 FROM {self._published(staged, scope)} AS t LIMIT 1"

    def any_moved(self, staged: str, scope: Scope) -> str:
        """A query that has a row if a staged key is published outside the scope. It reads only the key and the time."""
        return f"SELECT 1 FROM {self.sql.target} AS t WHERE {self._is_moved(staged, scope)} LIMIT 1"

    def difference(self, staged: str, scope: Scope) -> str:
        """A query for the rows of the patch."""
        sql, declared = self.sql, self.sql.table.schema
        values = (
            f"CAST({name} AS {self.sql_type(new.type)}) AS {sql.columns([new.name])}"
            if self.sql_type(new.type) != self.sql_type(old.type)
            else name
            for old, new in zip(declared, self.declared, strict=True)
            for name in [sql.columns([old.name], "s")]
        )
        fresh = f"(SELECT {', '.join(values)} FROM {staged} AS s)"
        return (self._by_key if sql.table.key else self._by_value)(fresh, self._published(staged, scope), scope)

    def _published(self, staged: str, scope: Scope) -> str:
        rows = f"SELECT t.* FROM {self.sql.target} AS t"
        if not (self.sql.table.rows_move and scope.has_moved_keys):
            return f"({rows} WHERE {self._in_scope(staged, scope)})"
        return f"({rows} WHERE {self._in_scope(staged, scope)} UNION ALL {rows} WHERE {self._is_moved(staged, scope)})"

    def _in_scope(self, staged: str, scope: Scope) -> str:
        passed = self.sql.in_partitions(scope.passed) if self.sql.table.partitioning.column else "TRUE"
        return f"{self._is_read(staged, scope.read)} AND {passed}"

    def _is_moved(self, staged: str, scope: Scope) -> str:
        is_staged = self.sql.key_is_in(staged, "s")
        is_elsewhere = f"NOT COALESCE({self._in_scope(staged, scope)}, FALSE)"
        return f"{self.sql.near_keys(scope.key_range)} AND {is_elsewhere} AND {is_staged}"

    def _by_key(self, fresh: str, published: str, scope: Scope) -> str:
        sql, names, key = self.sql, self.declared.names, self.sql.table.key
        is_later = "FALSE"
        if scope.overtaken_after and sql.table.rows_move:
            is_later = f"t.{AS_OF} > {literal(scope.overtaken_after, sql.dialect)}"
        goes = f"NOT COALESCE({sql.in_partitions(scope.keeping)}, FALSE) OR {sql.null_key('t')}"
        dropped, old_values = "".join(f", {sql.columns([name], 't')}" for name in self._dropped.names), ""
        if dropped:
            first = f"ROW_NUMBER() OVER ({sql.per_key}) = 1"
            old_rows = f"SELECT t.* FROM {published} AS t WHERE TRUE QUALIFY {first}"
            old_values = f"LEFT JOIN ({old_rows}) AS t ON {sql.same_key()}"
        # A key is left alone if its new row is held, or if a later read has published it.
        return f"""WITH _differing AS (
                SELECT {sql.columns(key, "_r")}, SUM(_r._is_new) AS _new, SUM(_r._is_live) AS _live FROM (
                    SELECT {sql.columns(key, "s")}, 1 AS _is_new, 0 AS _is_live,
                        {sql.digest(names, "s", self.declared)} AS _digest,
                        {_count(f"NOT COALESCE({sql.in_partitions(scope.passed, 's')}, FALSE)")} AS _is_left
                    FROM {fresh} AS s UNION ALL
                    SELECT {sql.columns(key, "t")}, 0, {_count(f"NOT {self.is_marked}")},
                        {sql.digest(names, "t", self.declared)}, {_count(is_later)}
                    FROM {published} AS t
                ) AS _r GROUP BY {sql.columns(key, "_r")}
                HAVING MAX(_r._is_left) = 0 AND NOT (
                    COUNT(*) = 2 AND SUM(_r._is_new) = 1 AND SUM(_r._is_live) = 1 AND MIN(_r._digest) = MAX(_r._digest)
                )
            )
            SELECT {sql.columns(names, "s")}{dropped},
                CASE WHEN _d._live > 0 THEN '{Change.CHANGE}' ELSE '{Change.ADD}' END AS {PARTITION}
            FROM {fresh} AS s JOIN _differing AS _d ON {sql.same_key("_d")} {old_values}
            UNION ALL
            SELECT {sql.columns(names, "t")}{dropped}, CASE
                WHEN s._new > 0 THEN '{Change.REPLACE}' WHEN {self.is_marked} THEN '{Change.PURGE}'
                WHEN {goes} THEN '{Change.REMOVE}' ELSE '{Change.MARK}' END
            FROM {published} AS t LEFT JOIN _differing AS s ON {sql.same_key()}
            WHERE (s._new IS NOT NULL OR {sql.null_key("t")}) AND (s._new > 0 OR NOT {self.is_marked} OR {goes})"""

    def _by_value(self, fresh: str, published: str, scope: Scope) -> str:
        """Without a key, a lost row is taken to have changed, and so goes, if a new row has its very time."""
        sql, names = self.sql, self.declared.names
        new, old = (sql.digest(names, alias, self.declared) for alias in "st")
        column = sql.table.partitioning.column
        times = [sql.columns([column], alias) if column else "0" for alias in "st"]
        fresh = f"(SELECT s.* FROM {fresh} AS s WHERE {sql.in_partitions(scope.passed, 's')})"
        nulls = "".join(f", CAST(NULL AS {self.sql_type(f.type)}) AS {sql.columns([f.name])}" for f in self._dropped)
        return f"""WITH _differing AS (
                SELECT _digest, _new, _old,
                    _old > _new AND (_keeps = 0 OR MAX({_count("_new > _old")}) OVER (PARTITION BY _at) = 1) AS _goes
                FROM (
                    SELECT _r._digest, SUM(_r._is_new) AS _new, SUM(1 - _r._is_new) AS _old,
                        MAX(_r._is_kept) AS _keeps, MIN(_r._time) AS _at
                    FROM (
                        SELECT {new} AS _digest, 1 AS _is_new, 0 AS _is_kept, {times[0]} AS _time FROM {fresh} AS s
                        UNION ALL
                        SELECT {old}, 0, {_count(sql.in_partitions(scope.keeping))}, {times[1]} FROM {published} AS t
                    ) AS _r GROUP BY _r._digest HAVING 2 * SUM(_r._is_new) <> COUNT(*)
                ) AS counted
            )
            SELECT {sql.columns(names, "s")}{nulls},
                CASE WHEN _d._goes THEN '{Change.PUT_BACK}' ELSE '{Change.ADD}' END AS {PARTITION}
            FROM {fresh} AS s JOIN _differing AS _d ON {new} = _d._digest WHERE TRUE
            QUALIFY ROW_NUMBER() OVER (PARTITION BY _d._digest) <= _d._new - CASE WHEN _d._goes THEN 0 ELSE _d._old END
            UNION ALL
            SELECT {sql.columns([*names, *self._dropped.names], "t")},
                CASE WHEN _d._goes THEN '{Change.REMOVE}' ELSE '{Change.STAY}' END
            FROM {published} AS t JOIN _differing AS _d ON {old} = _d._digest WHERE TRUE
            QUALIFY _d._goes OR ROW_NUMBER() OVER (PARTITION BY _d._digest) <= _d._old - _d._new"""

    def apply(self, rows: str, patch: Patch) -> list[str]:
        """What one transaction runs. A row is marked by deleting it and inserting it again."""
        sql, table, at = self.sql, self.sql.table, literal(patch.read_at, self.sql.dialect)
        names = self.declared.names if patch.only_adds else self.schema.names[:-1]
        history, statements = sql.relation(table.name + HISTORY_SUFFIX), []

        def labelled(*changes: Change) -> str:
            return sql.among(f"s.{PARTITION}", [change.value for change in changes])

        def insert(target: str, own: dict[str, str], condition: str) -> str:
            values = ", ".join([sql.columns(names, "s"), *own.values()])
            selected = f"SELECT {values} FROM {rows} AS s WHERE {condition}"
            return f"INSERT INTO {target} ({sql.columns([*names, *own])}) {selected}"

        if patch.leaving:
            near = self.within(list(map(Partition.of_range, patch.leaving)))
            is_going = labelled(*GOING, Change.MARK)
            if table.key:
                leaves = f"{near} AND {sql.key_is_in(rows, 's', is_going)}"
            else:
                old, new = (sql.digest(self.declared.names, alias, self.declared) for alias in "ts")
                leaves = f"{near} AND {old} IN (SELECT {new} FROM {rows} AS s WHERE {is_going})"
            statements.append(f"DELETE FROM {sql.target} AS t WHERE {leaves}")
            if patch.drops_null_keys:
                statements.append(f"DELETE FROM {sql.target} AS t WHERE {near} AND {sql.null_key('t')}")
            if table.has_history:
                closing = f"SET {VALID_TO} = GREATEST({at}, t.{VALID_FROM}) WHERE t.{VALID_TO} IS NULL AND {leaves}"
                statements.append(f"UPDATE {history} AS t {closing}")
        own = {AS_OF: at} if table.rows_move else {}
        if table.marks_deletes:
            own[DELETED_AT] = f"CASE WHEN {labelled(Change.MARK)} THEN {at} END"
        statements.append(insert(sql.target, own, f"NOT {labelled(*GOING)}"))
        if table.has_history:
            statements.append(insert(history, {VALID_FROM: at}, f"NOT {labelled(*GOING, Change.MARK)}"))
        return statements


def _count(condition: str) -> str:
    return f"CASE WHEN {condition} THEN 1 ELSE 0 END"
