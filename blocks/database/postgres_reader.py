"""PostgreSQL: the catalogue through psycopg, and the rows through ADBC."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import adbc_driver_manager as adbc
import psycopg
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy

from blocks import sql
from blocks.database import postgres_types, urls
from blocks.database.columns import BYTES, TEXT, Column, TableName
from blocks.database.fitting import Misfit
from blocks.database.postgres_copy import Pool, Session
from blocks.database.reader import Reader
from blocks.database.snapshot import RawBatches, Snapshot
from blocks.errors import LakewardError, Transient
from blocks.read_ahead import interleaved

_BEGIN = "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY"
_SETTINGS = {
    "TimeZone": "UTC",
    "DateStyle": "ISO",
    "IntervalStyle": "postgres",
    "extra_float_digits": "3",
    "bytea_output": "hex",
    "standard_conforming_strings": "on",
    # Compiling a long list of ranges takes longer than reading them.
    "jit": "off",
}
# Lost connections, shutdowns, and conflicts with a replica's recovery.
_PASSING_STATES = ("08", "57P", "40")
# A user with grants on single columns may not lock a table, and nobody may lock a materialized view or foreign table.
_NO_LOCK_STATES = ("42501", "42809")
# The snapshot sees `pg_class` as it was, and the functions see it as it is. Where they differ, the table was truncated,
# rewritten or swapped for another since, and the snapshot sees none of its rows.
_REWRITTEN = """
    SELECT relation::regclass::text FROM pg_locks LEFT JOIN pg_class c ON c.oid = relation
    WHERE pid = pg_backend_pid() AND locktype = 'relation' AND pg_relation_filenode(relation) IS NOT NULL AND (
        c.oid IS NULL OR relkind IN ('r', 'm') AND relfilenode <> 0 AND (
            relfilenode <> pg_relation_filenode(relation)
            OR relname <> (pg_identify_object_as_address('pg_class'::regclass, relation, 0)).object_names[2]))
"""
# A child whose rows, with all their columns, come with a parent in the same schema.
_IN_PARENT = """EXISTS (
    SELECT FROM pg_inherits JOIN pg_class parent ON parent.oid = inhparent
    WHERE inhrelid = c.oid AND parent.relnamespace = c.relnamespace AND NOT EXISTS (
        SELECT FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND attinhcount = 0 AND NOT attisdropped))
"""
# The start of a source whose outermost query selects straight from the table that follows.
_SELECT_LIST = re.compile(r"\(\s*SELECT\b(?!.*\bFROM\b).*", re.IGNORECASE | re.DOTALL)
_PLAIN_TEXTS = ("text", "varchar")
_MOST_LISTED_SPANS = 256
_AS_BYTES = {TEXT: BYTES, pa.list_(TEXT): pa.list_(BYTES)}
_CURES = {
    "row-level security": (
        "A row policy would hide rows from this user. Give the user BYPASSRLS; or, to load just the rows that the "
        "policy shows, set accept_row_security in the database's Block (LAKEWARD_TRANSACTION_DB_ACCEPT_ROW_SECURITY"
        "=true for the default one)."
    ),
    "statement timeout": (
        "To lift the limit for Lakeward, add options=-c+statement_timeout%3D0 to the url's parameters, or run "
        "ALTER ROLE ... SET statement_timeout = 0."
    ),
}


class PostgresReader(Reader):
    def close(self) -> None:
        self._pool.close()
        super().close()

    # The catalogue

    def tables(self, schema: str | None) -> list[str]:
        # The rows of a partition, or of an inheriting table, are read through the parent.
        return self._relations(schema, f"relkind IN ('r', 'p') AND NOT (relispartition OR {_IN_PARENT})")

    def other_relations(self, schema: str | None) -> list[str]:
        children = f"relkind IN ('r', 'p') AND (relispartition OR {_IN_PARENT})"
        return self._relations(schema, f"relkind IN ('v', 'm', 'f') OR {children}")

    def _relations(self, schema: str | None, kinds: str) -> list[str]:
        place = "pg_table_is_visible(c.oid) AND nspname NOT IN ('pg_catalog', 'information_schema')"
        if schema:
            place = f"nspname = {self.constant(schema)}"
        relations = "pg_class c JOIN pg_namespace n ON n.oid = relnamespace"
        return [name for (name,) in self._ask(f"SELECT relname FROM {relations} WHERE {place} AND ({kinds})")]

    def primary_key(self, table: TableName) -> list[str]:
        """A parent's key does not hold across the tables that inherit from it, so such a parent has none."""
        found = self._ask(
            "SELECT attname FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY(conkey) "
            f"WHERE conrelid = {self._oid(table)} AND contype = 'p' AND NOT EXISTS (SELECT FROM pg_inherits "
            "JOIN pg_class c ON c.oid = inhrelid WHERE inhparent = conrelid AND NOT relispartition) "
            "ORDER BY array_position(conkey, attnum)"
        )
        return [name for (name,) in found]

    def remarks(self, table: TableName) -> list[str]:
        children = self._heirs and self._heirs.get(self._ask(f"SELECT {self._oid(table)}::oid")[0][0])
        return [f"{table} includes the rows of the tables that inherit from it: {children}."] if children else []

    @cached_property
    def _heirs(self) -> dict[int, str]:
        return dict(
            self._ask(
                "SELECT inhparent, string_agg(c.oid::regclass::text, ', ' ORDER BY relname) FROM pg_inherits "
                "JOIN pg_class c ON c.oid = inhrelid WHERE NOT relispartition GROUP BY inhparent"
            )
        )

    def _spell_star(self, table: TableName, excluded: frozenset[str]) -> str:
        listed = self._ask(
            "SELECT attname, has_column_privilege(attrelid, attnum, 'SELECT') FROM pg_attribute "
            f"WHERE attrelid = {self._oid(table)} AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
        )
        readable = [name for name, is_readable in listed if is_readable]
        if len(readable) in (0, len(listed)):
            return "*"
        if denied := [name for name, is_readable in listed if not is_readable and name.lower() not in excluded]:
            raise LakewardError(
                f"The database user may not read {', '.join(denied)}. "
                f"Grant SELECT on that, or load the rest with exclude_columns: [{', '.join(denied)}]."
            )
        return ", ".join(map(self.quote, readable))

    def _describe(self, connection: sqlalchemy.Connection, table: TableName, query: str) -> list[Column]:
        cursor: Any = connection.connection.cursor()
        result = cursor.execute(self._no_rows(query)).pgresult
        described = []
        for index, field in enumerate(cursor.description):
            known = psycopg.postgres.types.get(field.type_code)
            if known and known.oid == field.type_code:
                described.append(postgres_types.scalar_column(field.name, known.name, result.fmod(index)))
                continue
            array = cursor.execute(
                "SELECT CASE typtype WHEN 'e' THEN 'enum' ELSE typname::text END, coalesce((SELECT attndims "
                "FROM pg_attribute WHERE attrelid = %s::oid AND attnum = %s), 1) FROM pg_type WHERE typarray = %s::oid",
                [result.ftable(index), result.ftablecol(index), field.type_code],
            ).fetchone()
            if array:
                described.append(postgres_types.array_column(field.name, array[0], result.fmod(index), array[1]))
            else:
                described.append(postgres_types.scalar_column(field.name, "", -1))
        return described

    def _ask(self, query: str) -> list[Any]:
        with self._transaction() as connection:
            cursor: Any = connection.connection.cursor()
            return cursor.execute(query).fetchall()

    def _oid(self, table: TableName) -> str:
        return f"{self.constant(self.quote_table(table))}::regclass"

    def constant(self, value: object) -> str:
        return sql.literal(value, self.dialect)

    def can_range_by(self, column: Column) -> bool:
        return column.source_type == "uuid" or (column.source_type in _PLAIN_TEXTS and self._encoding == "UTF8")

    def moment(self, column: Column) -> str:
        return self.quote(column.name) + ' COLLATE "C"' * (column.source_type in _PLAIN_TEXTS)

    def within_any(self, column: Column, spans: Sequence[tuple[Any, Any]]) -> str:
        """An index serves a short list of spans. Without one, each would be tried on every row."""
        if len(spans) <= _MOST_LISTED_SPANS and column.source_type not in _PLAIN_TEXTS:
            return " OR ".join(f"({self.within(column, *span)})" for span in spans)
        place = self.place_among(column, [edge for span in spans for edge in span if edge is not None])
        return f"({self.within(column, spans[0][0], spans[-1][1])} AND {place} % 2 = {int(spans[0][0] is not None)})"

    def place_among(self, column: Column, edges: Sequence[Any]) -> str:
        if column.source_type in _PLAIN_TEXTS:
            # `width_bucket` would walk through an array of texts from its start.
            return super().place_among(column, edges)
        kind = "int8" if pa.types.is_integer(column.type) else column.source_type
        listed = self.constant("{" + ",".join(f'"{edge}"' for edge in edges) + "}")
        return f"width_bucket({self.moment(column)}::{kind}, {listed}::{kind}[])"

    # Rows

    @contextmanager
    def snapshot(self, table: TableName | None, query: str | None = None) -> Iterator[Snapshot]:
        session = self._locking(table)
        snapshot = Snapshot(
            lambda statement: session.rows(f"SELECT * FROM (\n{self.one_select(statement)}\n) source"),
            partial(self._copy, session, table),
            self._converter(table),
            partial(self._whole, session),
        )
        try:
            with self._explaining_copy():
                session.run(self._settings)
            yield snapshot
            if not snapshot.is_busy:
                with self._explaining_copy():
                    self._pool.end(session)
        except BaseException:
            session.close()
            raise
        if snapshot.is_busy:
            session.close()

    def _locking(self, table: TableName | None) -> Session:
        """A transaction that holds the table's lock, and has no snapshot yet."""
        try:
            session = self._pool.begin(_BEGIN)
        except adbc.Error as error:
            raise self._unreachable(error) from None
        with ExitStack() as on_failure, self._explaining_copy():
            on_failure.callback(session.close)
            try:
                session.run(*[self._lock(table)] if table else [])
            except adbc.Error as error:
                if error.sqlstate not in _NO_LOCK_STATES:
                    raise
                session.run("ROLLBACK", _BEGIN)
            on_failure.pop_all()
        return session

    def _lock(self, table: TableName) -> str:
        return f"LOCK TABLE {self.quote_table(table)} IN ACCESS SHARE MODE"

    @contextmanager
    def _whole(self, session: Session) -> Iterator[None]:
        """Fail a statement that met a rewritten table. It can, if it joins one or if its own could not be locked."""
        with self._explaining_copy():
            yield
            if rewritten := session.rows(_REWRITTEN).rows:
                raise Transient(f"{rewritten[0][0]} was emptied or rewritten just as the read began. Run again.")

    def _copy(self, session: Session, table: TableName | None, columns: Sequence[Column], source: str) -> RawBatches:
        if not (table and (pages := self._pages_to_share(session, table, source))):
            yield from self._stream(session, columns, source)
            return
        with ExitStack() as stack:
            sessions = [session, *(stack.enter_context(closing(each)) for each in self._sharing(session, table))]
            edges = [f"'({pages * n // len(sessions)},0)'" for n in range(len(sessions) + 1)]
            head, _, tail = source.rpartition(ending := f"FROM {self.quote_table(table)}\n)")
            parts = [f"{head}{ending[:-1]}WHERE ctid >= {a} AND ctid < {b}\n){tail}" for a, b in pairwise(edges)]
            streams = [self._stream(each, columns, part) for each, part in zip(sessions, parts, strict=True)]
            yield from interleaved(streams)

    def _pages_to_share(self, session: Session, table: TableName, source: str) -> int:
        """The table's length, if the source is a plain scan of a large table. Otherwise 0."""
        head, found, _ = source.rpartition(f"FROM {self.quote_table(table)}\n)")
        if self.lanes == 1 or not (found and _SELECT_LIST.fullmatch(head)):
            return 0
        # Only from version 14 on does a range of pages spare the server the others.
        ((size, page_size, is_able),) = session.rows(
            "SELECT pg_relation_size(oid), current_setting('block_size')::int, relkind = 'r' AND NOT relhassubclass "
            f"AND current_setting('server_version_num')::int >= 140000 FROM pg_class WHERE oid = {self._oid(table)}"
        ).rows
        if not is_able or size < self.side_by_side_bytes:
            return 0
        with self._transaction() as connection:
            cursor: Any = connection.connection.cursor()
            # This connection must not queue behind someone who waits for the session's lock.
            cursor.execute("SET LOCAL max_parallel_workers_per_gather = 0; SET LOCAL lock_timeout = 100")
            try:
                plan = cursor.execute(f"EXPLAIN (FORMAT JSON) SELECT * FROM {source}").fetchone()[0][0]["Plan"]
            except psycopg.errors.LockNotAvailable:
                return 0
        return size // page_size if plan["Node Type"] == "Seq Scan" and "Plans" not in plan else 0

    def _sharing(self, session: Session, table: TableName) -> Iterator[Session]:
        """More sessions in the same snapshot, as many as the server gives without a wait."""
        ((name,),) = session.rows("SELECT pg_export_snapshot()").rows
        joining = (_BEGIN, f"SET TRANSACTION SNAPSHOT '{name}'", f"{self._lock(table)} NOWAIT", self._settings)
        for _ in range(self.lanes - 1):
            try:
                other = self._pool.begin(*joining)
            except adbc.Error:
                return
            yield other

    def _stream(self, session: Session, columns: Sequence[Column], source: str) -> RawBatches:
        with_originals = {column.original_of for column in columns}
        columns = [column for column in columns if not column.original_of]
        values = [
            postgres_types.expression(self.quote(c.name), c, keeps_originals=c.name in with_originals) for c in columns
        ]
        # PostgreSQL does not hold an array to its declared shape, and ADBC flattens whatever comes.
        lists = {n: self.quote(column.name) for n, column in enumerate(columns) if pa.types.is_list(column.type)}
        odd = [f"CASE WHEN array_ndims({c}) > 1 OR array_lower({c}, 1) <> 1 THEN {c}::text END" for c in lists.values()]
        # Such a database stores whatever bytes it is given, and would fail on the first that is no UTF-8.
        if is_unchecked := self._encoding == "SQL_ASCII":
            session.run("SET LOCAL client_encoding = 'SQL_ASCII'")
        with session.batches(f"SELECT {', '.join([*values, *odd])} FROM {source}") as batches:
            for batch in batches:
                arrays: list[pa.Array | Misfit] = batch.columns[: len(columns)]
                if is_unchecked:
                    arrays = [each.cast(_AS_BYTES.get(each.type, each.type)) for each in batch.columns[: len(columns)]]
                for position, misshapen in zip(lists, batch.columns[len(columns) :], strict=True):
                    if misshapen.null_count < len(misshapen):
                        row = pc.index(misshapen.is_valid(), True).as_py()
                        arrays[position] = Misfit(row, misshapen[row].as_py())
                yield arrays

    # Connections

    @cached_property
    def _settings(self) -> str:
        """Local to the transaction, so that nothing outlives it on a connection that a pooler shares out."""
        # With row security off, a query that a policy would filter fails.
        settings = {**_SETTINGS, "row_security": "on" if self.accept_row_security else "off"}
        return "SELECT " + ", ".join(f"set_config('{name}', '{value}', true)" for name, value in settings.items())

    @cached_property
    def _encoding(self) -> str:
        return self._ask("SHOW server_encoding")[0][0]

    @cached_property
    def _pool(self) -> Pool:
        _, arguments = self.engine.dialect.create_connect_args(self.engine.url)
        arguments.pop("context", None)
        return Pool(psycopg.conninfo.make_conninfo(**arguments))

    def _create_engine(self) -> sqlalchemy.Engine:
        url = urls.for_libpq(self.url)
        return self._engine_for(url, use_native_hstore=False, connect_args={"prepare_threshold": None})

    def _begin(self, connection: sqlalchemy.Connection) -> None:
        connection.exec_driver_sql(f"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY; {self._settings}")

    @contextmanager
    def _explaining_copy(self) -> Iterator[None]:
        try:
            yield
        except (adbc.Error, OSError, pa.ArrowException) as error:
            text = self._message(error)
            lost = self._may_pass(error) or "connection" in text or "conflict with recovery" in text
            raise self._failure(error, lost) from None

    def _may_pass(self, error: Any) -> bool:
        state = getattr(error, "sqlstate", None)
        return state.startswith(_PASSING_STATES) if state else isinstance(error, psycopg.OperationalError)

    def _cure(self, error: BaseException) -> str:
        return next((cure for sign, cure in _CURES.items() if sign in str(error)), "")

    @staticmethod
    def _message(error: BaseException) -> str:
        """Without the words that ADBC puts before the server's own."""
        return re.sub(r"^.*?\b(ERROR|FATAL):  ", "", Reader._message(error))
