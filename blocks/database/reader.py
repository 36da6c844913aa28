"""Read any database that SQLAlchemy can reach. PostgreSQL, MySQL and SQLite refine this plain route."""

import os
import re
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import date
from functools import cache, cached_property, partial
from itertools import pairwise
from typing import Any

import pyarrow as pa
import sqlalchemy
from sqlalchemy import types
from sqlglot.dialects.dialect import Dialect
from sqlglot.errors import TokenError
from sqlglot.tokens import TokenType

from blocks import sql
from blocks.database.columns import INSTANT, TEXT, WALL_TIME, Column, TableName
from blocks.database.conversion import Conversion, Outgrown
from blocks.database.snapshot import Batches, RawBatches, Snapshot
from blocks.errors import BadInput, Fatal, LakewardError, Transient

BATCH_BYTES = 8 << 20
# More Python objects than this at once fall out of the processor's cache.
FETCH_ROWS = 8_000
_SQLGLOT_NAMES = {"postgresql": "postgres", "mssql": "tsql", "mariadb": "mysql"}
_QUERY_STARTS = {TokenType.SELECT, TokenType.WITH, TokenType.VALUES, TokenType.L_PAREN}
_PLAIN_TYPES = (
    (types.Boolean, pa.bool_()),
    (types.Integer, pa.int64()),
    (types.Float, pa.float64()),
    (types.Date, pa.date32()),
    ((types.LargeBinary, types.BINARY, types.VARBINARY), pa.binary()),
)


def dialect_of(url: sqlalchemy.URL) -> str:
    """The database's name in sqlglot, or "" for standard SQL."""
    name = _SQLGLOT_NAMES.get(url.get_backend_name(), url.get_backend_name())
    return name if Dialect.get(name) else ""


class Reader:
    """A pool of connections to one database, safe to share between threads. Nothing is ever committed."""

    # How many ranges of a large table are read side by side, and the size from which that pays.
    lanes = min(os.cpu_count() or 1, 4)
    side_by_side_bytes = 32 << 20

    def __init__(self, url: sqlalchemy.URL, zone: str = "UTC", *, accept_row_security: bool = False) -> None:
        self.url = url
        self.zone = zone
        self.accept_row_security = accept_row_security
        self.dialect = dialect_of(url)
        self._star = cache(self._spell_star)
        self.engine = self._create_engine()

    def close(self) -> None:
        self.engine.dispose()

    def query(self, statement: str, max_rows: int | None = None) -> sql.Rows:
        """Run one SELECT."""
        with self._transaction() as connection:
            return self._rows(connection, statement, max_rows)

    def _rows(self, connection: sqlalchemy.Connection, statement: str, max_rows: int | None = None) -> sql.Rows:
        with self._execute(connection, self.one_select(statement)) as result:
            rows = result.fetchall() if max_rows is None else result.fetchmany(max_rows) if max_rows else []
            return sql.Rows(list(result.keys()), [tuple(row) for row in rows])

    def one_select(self, statement: str) -> str:
        """The statement without its closing semicolon, if it is a single query."""
        try:
            tokens = Dialect.get_or_raise(self.dialect).tokenize(statement)
        except TokenError:
            raise LakewardError("The query has a quote or comment that is never closed. Close it.") from None
        while tokens and tokens[-1].token_type == TokenType.SEMICOLON:
            statement = statement[: tokens.pop().start]
        kinds = [token.token_type for token in tokens]
        if not kinds or kinds[0] not in _QUERY_STARTS or TokenType.SEMICOLON in kinds:
            raise LakewardError("The database is opened read-only. Give a single SELECT statement.")
        return statement

    # The catalogue

    @cached_property
    def default_schema(self) -> str | None:
        with self._transaction() as connection:
            return sqlalchemy.inspect(connection).default_schema_name

    def schemas(self) -> list[str]:
        """Schemas other than the system's own."""
        system = {"information_schema", "mysql", "performance_schema", "sys"}
        with self._transaction() as connection:
            return [name for name in sqlalchemy.inspect(connection).get_schema_names() if name.lower() not in system]

    def tables(self, schema: str | None) -> list[str]:
        """The tables that a pattern can match."""
        with self._transaction() as connection:
            return sqlalchemy.inspect(connection).get_table_names(schema)

    def other_relations(self, schema: str | None) -> list[str]:
        """What is read only when named: views."""
        with self._transaction() as connection:
            return sqlalchemy.inspect(connection).get_view_names(schema)

    def primary_key(self, table: TableName) -> list[str]:
        with self._transaction() as connection:
            return sqlalchemy.inspect(connection).get_pk_constraint(table.name, table.schema)["constrained_columns"]

    def remarks(self, table: TableName) -> list[str]:
        """What a user should know about the rows that a read of this table returns."""
        return []

    def columns(self, table: TableName, query: str | None = None) -> list[Column]:
        """The columns of a table, or of a query over it. No row is read."""
        query = query or self.spell_out(f"SELECT * FROM {self.quote_table(table)}", table)
        with self._transaction() as connection:
            described = self._describe(connection, table, query)
        names = [column.name for column in described]
        if twice := [name for name in set(names) if names.count(name) > 1]:
            raise LakewardError(f'The query returns two columns named "{twice[0]}". Rename one with AS.')
        return described

    def _describe(self, connection: sqlalchemy.Connection, table: TableName, query: str) -> list[Column]:
        reflected = sqlalchemy.inspect(connection).get_columns(table.name, table.schema)
        declared = {column["name"]: column["type"] for column in reflected}
        with self._execute(connection, self._no_rows(query)) as result:
            return [_plain_column(name, declared.get(name)) for name in result.keys()]  # noqa: SIM118

    def spell_out(self, query: str, table: TableName, excluded: Collection[str] = ()) -> str:
        """A query that selects `*` from the table alone, with the columns by name where `*` would not do.

        A `*` leaves out MySQL's invisible columns, and is refused to a user who may not read the `excluded` ones.
        """
        whole = rf"\s*(?i:SELECT)\s+(\*)\s*(?i:FROM)\s+{re.escape(self.quote_table(table))}\s*(;|$|(?i:WHERE)\b)"
        if not (found := re.match(whole, query)):
            return query
        star = self._star(table, frozenset(name.lower() for name in excluded))
        return query[: found.start(1)] + star + query[found.end(1) :]

    def _spell_star(self, table: TableName, excluded: frozenset[str]) -> str:
        return "*"

    @staticmethod
    def _no_rows(query: str) -> str:
        return f"SELECT * FROM (\n{query}\n) source WHERE 1 = 0"

    # SQL text

    def quote(self, name: str) -> str:
        return sql.quote(name, self.dialect)

    def quote_table(self, table: TableName) -> str:
        return ".".join(self.quote(part) for part in (table.schema, table.name) if part)

    def constant(self, value: object) -> str:
        """A value as a constant of its own type. The fast routes stream with COPY, which takes no parameters."""
        if isinstance(value, date):
            return str(sqlalchemy.literal(value).compile(self.engine, compile_kwargs={"literal_binds": True}))
        if not self.dialect and "\\" in str(value):
            raise BadInput(f"How {self.url.drivername} reads a backslash is not known. Leave it out of query_params.")
        return sql.literal(value, self.dialect)

    def moment(self, column: Column) -> str:
        """An expression for the time that a column's value is loaded as. It compares with a `constant`."""
        return self.quote(column.name)

    def can_range_by(self, column: Column) -> bool:
        """Whether a table may be cut by a text column. A reader that is asked for only some rows must sort as we do."""
        return True

    def within_any(self, column: Column, spans: Sequence[tuple[Any, Any]]) -> str:
        """A condition that holds at least for the rows in some spans, which are in order."""
        if column.type == TEXT:
            # The database's order of texts is not known to be ours.
            return f"{self.quote(column.name)} IS NOT NULL"
        return " OR ".join(f"({self.within(column, *span)})" for span in spans)

    def place_among(self, column: Column, edges: Sequence[Any]) -> str:
        """An expression for how many of the edges, which are in order, a value has reached. It is a binary search."""
        value = self.moment(column)
        stretches = [(place, *ends) for place, ends in enumerate(pairwise([None, *edges, None]))]
        search = sql.position_among(stretches, lambda edge: f"{value} < {self.constant(edge)}")
        return f"CASE WHEN {value} IS NOT NULL THEN {search} END"

    def undated(self, column: Column) -> str:
        """A condition that holds for the rows that are `within` no interval."""
        return f"{self.moment(column)} IS NULL"

    def within(self, column: Column, start: object, end: object) -> str:
        """A condition that holds for `start <= column < end`. Either bound may be None."""
        return " AND ".join(self._bounds(self.moment(column), start, end)) or f"{self.moment(column)} IS NOT NULL"

    def _bounds(self, value: str, start: object, end: object) -> list[str]:
        return [f"{value} {sign} {self.constant(at)}" for sign, at in ((">=", start), ("<", end)) if at is not None]

    # Rows

    @contextmanager
    def snapshot(self, table: TableName | None, query: str | None = None) -> Iterator[Snapshot]:
        """One read-only transaction in which to read `table`, or `query` over it."""
        with self._connection() as connection:
            with self._explaining_errors():
                self._begin(connection)
                if table:
                    self._hold(connection, table, query)
            read = partial(self._read, connection, table)
            snapshot = Snapshot(partial(self._rows, connection), read, self._converter(table), self._explaining_errors)
            yield snapshot
            if snapshot.is_busy:
                connection.invalidate()

    def _hold(self, connection: sqlalchemy.Connection, table: TableName, query: str | None) -> None:
        """Keep the tables from being emptied or rewritten, before the transaction has seen any row."""

    def _converter(self, table: TableName | None) -> Callable[[Sequence[Column]], Conversion]:
        return lambda columns: Conversion(columns, self.zone, lambda: self.primary_key(table) if table else [])

    def read(self, columns: Sequence[Column], sources: Sequence[str], table: TableName | None = None) -> Batches:
        """`Snapshot.read` in a snapshot of its own."""
        with self.snapshot(table) as snapshot:
            yield from snapshot.read(columns, sources)

    def fitted(self, columns: Sequence[Column], sources: Sequence[str]) -> list[Column]:
        """The columns that these rows need, for a caller that cannot start again. Finding out takes a read."""
        while True:
            try:
                deque(self.read(columns, sources), maxlen=0)
                return list(columns)
            except Outgrown as outgrown:
                columns = outgrown.columns

    def _read(
        self, connection: sqlalchemy.Connection, table: TableName | None, columns: Sequence[Column], source: str
    ) -> RawBatches:
        yield from self._fetched(self._execute(connection, self._select(columns, source)).fetchmany)

    def _select(self, columns: Sequence[Column], source: str) -> str:
        return f"SELECT {', '.join(self._expression(c) for c in columns if not c.original_of)} FROM {source}"

    def _expression(self, column: Column) -> str:
        return self.quote(column.name)

    @staticmethod
    def _fetched(fetch: Callable[[int], Sequence[Any]]) -> RawBatches:
        size = 8
        while rows := fetch(size):
            sample = rows[:: len(rows) // 32 + 1]
            weight = sum(len(value) if isinstance(value, str | bytes) else 8 for row in sample for value in row)
            # Sized by bytes, and grown by steps, so that a table of large values stays within memory.
            size = max(1, min(size * 8, FETCH_ROWS, BATCH_BYTES * len(sample) // max(weight, 1)))
            yield list(zip(*rows, strict=True))

    # Connections

    def _create_engine(self) -> sqlalchemy.Engine:
        return self._engine_for(self.url)

    def _engine_for(self, url: sqlalchemy.URL, **options: Any) -> sqlalchemy.Engine:
        try:
            return sqlalchemy.create_engine(
                url, poolclass=sqlalchemy.QueuePool, pool_size=0, pool_pre_ping=True, **options
            )
        except (ImportError, sqlalchemy.exc.NoSuchModuleError) as error:
            raise BadInput(f"No driver for {url.drivername} is installed ({error}). Install one.") from None

    def _begin(self, connection: sqlalchemy.Connection) -> None:
        """Start a transaction whose statements all see the same rows, as far as the database offers one."""
        for level in ("REPEATABLE READ", "SERIALIZABLE"):
            with suppress(sqlalchemy.exc.ArgumentError, NotImplementedError):
                connection.execution_options(isolation_level=level)
                return

    @staticmethod
    def _execute(connection: sqlalchemy.Connection, statement: str) -> sqlalchemy.CursorResult:
        return connection.exec_driver_sql(statement, execution_options={"stream_results": True, "no_parameters": True})

    @contextmanager
    def _transaction(self) -> Iterator[sqlalchemy.Connection]:
        with self._connection() as connection, self._explaining_errors():
            self._begin(connection)
            yield connection

    @contextmanager
    def _connection(self) -> Iterator[sqlalchemy.Connection]:
        try:
            connection = self.engine.connect()
        except (sqlalchemy.exc.SQLAlchemyError, TypeError) as error:
            raise self._unreachable(error) from None
        with connection:
            try:
                yield connection
            except BaseException:
                # A connection in the middle of a result would read all the rest of it before it could be used again.
                connection.invalidate()
                raise

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        driver_error = self.engine.dialect.loaded_dbapi.Error
        try:
            yield
        except (sqlalchemy.exc.SQLAlchemyError, driver_error) as error:
            cause = getattr(error, "orig", error)
            lost = isinstance(cause, driver_error) and self._may_pass(cause)
            raise self._failure(cause, lost or getattr(error, "connection_invalidated", False)) from None

    def _may_pass(self, error: Any) -> bool:
        return self.engine.dialect.is_disconnect(error, None, None)

    def _unreachable(self, error: Exception) -> LakewardError:
        address = self.url.set(query={}).render_as_string(hide_password=True)
        reason = self._message(getattr(error, "orig", error))
        return Fatal(f"Cannot connect to {address}: {reason}. Check the database Block's url.")

    def _failure(self, error: BaseException, may_pass: bool) -> LakewardError:
        if may_pass:
            return Transient(f"The read was cut short: {self._message(error)}. Run again.")
        return LakewardError(f"The database refused: {self._message(error)}. {self._cure(error)}".rstrip())

    def _cure(self, error: BaseException) -> str:
        """The next step after a refusal, where the database's own message gives none."""
        return ""

    @staticmethod
    def _message(error: BaseException) -> str:
        """The first line: later ones quote the statement."""
        return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")


def _plain_column(name: str, declared: types.TypeEngine | None) -> Column:
    if isinstance(declared, types.DateTime):
        return Column.declared(name, INSTANT if declared.timezone else WALL_TIME)
    if isinstance(declared, types.Numeric) and not isinstance(declared, types.Float):
        return Column.number(name, declared.precision, declared.scale)
    return Column.declared(name, next((arrow for kind, arrow in _PLAIN_TYPES if isinstance(declared, kind)), TEXT))
