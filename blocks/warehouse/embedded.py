"""A warehouse in a DuckDB file."""

import glob
import hashlib
import logging
import re
import string
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import duckdb
import pyarrow as pa
import tenacity
from filelock import FileLock

from blocks.errors import BadInput, Fatal, LakewardError
from blocks.lake import Lake
from blocks.sql import Rows, literal, literals, quote
from blocks.warehouse.base import Batches, Warehouse, unknown_type
from blocks.warehouse.commits import COMMITS, Commit
from blocks.warehouse.loads import LEDGER, rows_of
from blocks.warehouse.row_hashes import ArrowStream, hashed
from blocks.warehouse.tables import JSON, StoredTable

T = TypeVar("T")

_CONFIG: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    # BI tools whose driver is still DuckDB 1.x can then open the file.
    "storage_compatibility_version": "v1.4.0",
    # Otherwise an unknown table name is looked up among this module's variables.
    "python_enable_replacements": False,
}
# Past this, a load spills to disk, so that memory does not grow with the table.
LOAD_MEGABYTES_A_THREAD = 72
# A quarter of DuckDB's default: it compresses a row group in memory on one thread, and the last few of a load in turn.
ROW_GROUP_ROWS = 30_720

_TYPES = {
    pa.string(): "VARCHAR",
    JSON: "JSON",
    pa.binary(): "BLOB",
    pa.bool_(): "BOOLEAN",
    pa.int16(): "SMALLINT",
    pa.int32(): "INTEGER",
    pa.int64(): "BIGINT",
    pa.float32(): "FLOAT",
    pa.float64(): "DOUBLE",
    pa.date32(): "DATE",
    pa.time64("us"): "TIME",
    pa.timestamp("us"): "TIMESTAMP",
    pa.timestamp("us", "UTC"): "TIMESTAMP WITH TIME ZONE",
}
_ARROW_TYPES = {name: kind for kind, name in _TYPES.items()}
# DuckDB ignores the case of ASCII letters only.
_FOLDED = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_VIEW_MARK = "Made by Lakeward, definition "
_BATCH_ROWS = 30_720


class EmbeddedWarehouse(Warehouse):
    """DuckDB lets one process at a time write to a file, so it is open only during a session."""

    dialect = "duckdb"

    def __init__(self, path: Path, wait_seconds: float = 60) -> None:
        self._path = self.local_path = path.expanduser().absolute()
        self.location = str(self._path)
        if "?" in self.location:
            raise BadInput(f"DuckDB cannot write to {self.location}, as it has a '?' in it. Choose another folder.")
        self._wait_seconds = wait_seconds
        self._threads = threading.RLock()
        self._exits: ExitStack | None = None
        self._engine: duckdb.DuckDBPyConnection | None = None
        self._connection: duckdb.DuckDBPyConnection | None = None
        self._writable = False
        # Good while the connection lasts, since nobody else can change the file meanwhile.
        self._columns: dict[str, dict[str, str]] = {}
        self._views: dict[str, tuple[str, str]] | None = None

    @contextmanager
    def session(self) -> Iterator[None]:
        with self._threads:
            if self._exits is not None:
                yield
                return
            with ExitStack() as self._exits:
                try:
                    yield
                finally:
                    self._disconnect()
                    self._exits = None

    def lent(self) -> FileLock:
        return FileLock(f"{self._path}.lock", is_singleton=True)

    @contextmanager
    def _connected(self, *, write: bool) -> Iterator[duckdb.DuckDBPyConnection]:
        """The session's connection: read-only until something is written, so that reading creates nothing."""
        with self.session():
            try:
                if self._connection is None or (write and not self._writable):
                    self._connect(write)
                assert self._connection
                yield self._connection
            except duckdb.Error as error:
                raise LakewardError(str(error).split("\n\nLINE ")[0].strip()) from None

    def _connect(self, write: bool) -> None:
        assert self._exits is not None
        self._disconnect()
        self._engine = self._engine or duckdb.connect(config={**_CONFIG, "temp_directory": f"{self._path}.tmp"})
        connection = self._engine.cursor()
        connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        if write or self._path.exists():
            # Our own runs queue for as long as it takes; only another program's hold has a deadline.
            self._exits.enter_context(self.lent())
            self._attach_file(connection, write)
        self._connection, self._writable = connection, write

    def _attach_file(self, connection: duckdb.DuckDBPyConnection, write: bool) -> None:
        def is_held(error: BaseException) -> bool:
            return "Could not set lock" in str(error) or isinstance(error, duckdb.ResourceInUseException)

        def announce(state: tenacity.RetryCallState) -> None:
            if state.attempt_number == 1:
                logging.getLogger("prefect.lakeward").warning("Waiting for another program to close %s", self._path)

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(is_held),
            stop=tenacity.stop_after_delay(self._wait_seconds),
            wait=tenacity.wait_fixed(0.2),
            before_sleep=announce,
            reraise=True,
        )
        # Only ATTACH takes a row group size.
        settings = f"ROW_GROUP_SIZE {ROW_GROUP_ROWS}" if write else "READ_ONLY"
        try:
            if write and not self._path.exists():
                self._draft_file().replace(self._path)
            retrying(connection.execute, f"ATTACH {literal(self.location, self.dialect)} AS warehouse ({settings})")
            connection.execute("USE warehouse")
        except duckdb.Error as error:
            if not is_held(error):
                raise Fatal(f"The warehouse {self._path} cannot be opened: {error}") from None
            holder = re.search(r"held in (.*?\(PID \d+\))", str(error))
            raise Fatal(
                f"{self._path} is still open in {holder[1] if holder else 'this process'} after "
                f"{self._wait_seconds:g} s. Close it and run again: what was fetched is kept."
            ) from None

    def _draft_file(self) -> Path:
        # Made aside and renamed: a kill or a full disk during creation would leave a file that never opens.
        draft = Path(f"{self._path}.new")
        for leftover in (draft, Path(f"{draft}.wal")):
            leftover.unlink(missing_ok=True)
        duckdb.connect(draft, config=_CONFIG).close()
        return draft

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        # Starting DuckDB takes longer than planning a run, so it is kept after a read. A load's settings must go.
        if self._engine and (self._writable or not _detach_file(self._engine)):
            self._engine.close()
            self._engine = None
        self._connection, self._writable, self._views = None, False, None
        self._columns.clear()

    def _transact(self, work: Callable[[duckdb.DuckDBPyConnection], T], *, write: bool) -> T:
        def attempt() -> T:
            connection.execute("BEGIN" if write else "BEGIN TRANSACTION READ ONLY")
            try:
                result = work(connection)
            except BaseException:
                connection.execute("ROLLBACK")
                raise
            connection.execute("COMMIT")
            return result

        with self._connected(write=write) as connection:
            # Very wide rows, or millions of groups, need more than a load's limit even with spilling.
            for more_memory in (_limiting(4 * LOAD_MEGABYTES_A_THREAD), "RESET memory_limit"):
                with suppress(duckdb.OutOfMemoryException):
                    return attempt()
                connection.execute(more_memory)
            return attempt()

    def query(self, sql: str, max_rows: int | None = None) -> Rows:
        def fetch(connection: duckdb.DuckDBPyConnection) -> Rows:
            result = connection.execute(sql)
            columns = [column[0] for column in result.description]
            return Rows(columns, result.fetchall() if max_rows is None else result.fetchmany(max_rows))

        return self._transact(fetch, write=False)

    def batches(self, sql: str) -> Batches:
        with self._connected(write=False) as connection:
            connection.execute("BEGIN TRANSACTION READ ONLY")
            try:
                reader: Any = connection.sql(sql).to_arrow_reader(_BATCH_ROWS)
                yield from reader
            finally:
                connection.execute("ROLLBACK")

    def row_count(self, name: str) -> int | None:
        with self.session():
            if self.columns(name) is None or self._view(name):
                return None
            return int(self.query(f"SELECT COUNT(*) FROM main.{self.relation(name)}").rows[0][0])

    def row_counts(self, names: Sequence[str]) -> dict[str, int | None]:
        listed = (
            "SELECT table_name FROM duckdb_tables() WHERE database_name = current_database() AND schema_name = 'main'"
        )
        with self.session():
            present = {self.fold(table) for (table,) in self.query(listed).rows}
            tables = [name for name in names if self.fold(name) in present]
            counts = " UNION ALL ".join(
                f"SELECT {n}, COUNT(*) FROM main.{self.relation(name)}" for n, name in enumerate(tables)
            )
            return dict.fromkeys(names) | {tables[n]: count for n, count in (self.query(counts).rows if tables else ())}

    def relation(self, name: str) -> str:
        return quote(name, self.dialect)

    def fold(self, name: str) -> str:
        return name.translate(_FOLDED)

    def _row_hash(self, columns: str) -> str:
        return f"hash({columns})"

    def _hashed(self, value: str, kind: pa.DataType) -> str:
        return hashed(value, kind)

    def arrow_type(self, sql_type: str) -> pa.DataType:
        if sql_type.endswith("[]"):
            return pa.list_(self.arrow_type(sql_type[:-2]))
        if decimal := re.fullmatch(r"DECIMAL\((\d+),(\d+)\)", sql_type):
            return pa.decimal128(int(decimal[1]), int(decimal[2]))
        if sql_type not in _ARROW_TYPES:
            raise unknown_type(sql_type)
        return _ARROW_TYPES[sql_type]

    def sql_type(self, kind: pa.DataType) -> str:
        if pa.types.is_list(kind):
            return f"{self.sql_type(kind.value_type)}[]"
        if pa.types.is_decimal128(kind):
            return f"DECIMAL({kind.precision},{kind.scale})"
        if kind not in _TYPES:
            raise LakewardError(f"The type {kind} cannot be stored. Use one of {', '.join(map(str, _TYPES))}.")
        return _TYPES[kind]

    def columns(self, name: str) -> dict[str, str] | None:
        with self._connected(write=False) as connection:
            if name in self._columns:
                return self._columns[name]
            try:
                # The schema is named, or a missing table called `x.csv` would be read as that file.
                found = connection.table_function("pragma_table_info", [f"main.{self.relation(name)}"]).fetchall()
            except (duckdb.CatalogException, duckdb.BinderException):
                # A view that no longer fits its tables still has its name.
                return {} if self._view(name) else None
            self._columns[name] = {column: kind for _, column, kind, *_ in found}
            return self._columns[name]

    def prepare(self, table: StoredTable) -> None:
        # Locked before looking: a session that began with no file has not seen what a rival made since.
        with self._connected(write=True):
            super().prepare(table)

    def append(self, table: StoredTable, rows: pa.Table) -> None:
        with self._connected(write=True) as connection:
            self.prepare(table)
            self._insert(connection, table, rows)

    def _insert(self, connection: duckdb.DuckDBPyConnection, table: StoredTable, rows: pa.Table) -> None:
        connection.register("_appended", ArrowStream(rows))
        connection.execute(f"INSERT INTO {self.relation(table.name)} BY NAME SELECT * FROM _appended")
        connection.unregister("_appended")

    def _view(self, name: str) -> tuple[str, str] | None:
        """A view's comment and its query, as DuckDB spells it."""
        with self._connected(write=False) as connection:
            if self._views is None:
                listed = (
                    "SELECT view_name, comment, sql FROM duckdb_views() WHERE NOT internal AND schema_name = 'main'"
                )
                self._views = {
                    self.fold(view): (comment or "", sql.partition(" AS ")[2])
                    for view, comment, sql in connection.execute(listed).fetchall()
                }
            return self._views.get(self.fold(name))

    def owns_view(self, name: str, sql: str) -> bool:
        with self._connected(write=False) as connection:
            if not (view := self._view(name)):
                return self.columns(name) is None
            if view[0].startswith(_VIEW_MARK):
                return True
            # Format 1 left its views unmarked.
            ((spelt,),) = connection.execute(
                "SELECT json_deserialize_sql(json_serialize_sql(?::TEXT))", [sql]
            ).fetchall()
            return bool(view[1].rstrip(";") == spelt)

    def replace_view(self, name: str, sql: str) -> None:
        mark = _VIEW_MARK + hashlib.sha256(sql.encode()).hexdigest()[:16]
        with self.session():
            if (self._view(name) or ("",))[0] != mark:
                comment = f"COMMENT ON VIEW {self.relation(name)} IS {literal(mark, self.dialect)}"
                self.execute([f"CREATE OR REPLACE VIEW {self.relation(name)} AS {sql}", comment])
                self._views = None

    def _create(self, table: StoredTable) -> None:
        self.execute(self._recreating(table))

    def _recreating(self, table: StoredTable) -> list[str]:
        columns = ", ".join(map(self._definition, table.schema))
        self._columns.pop(table.name, None)
        return [f"CREATE OR REPLACE TABLE {self.relation(table.name)} ({columns})"]

    def _add_columns(self, table: StoredTable, fields: Sequence[pa.Field]) -> None:
        self.execute([f"ALTER TABLE {self.relation(table.name)} ADD COLUMN {self._definition(f)}" for f in fields])

    def drop(self, name: str) -> None:
        self.execute([f"DROP TABLE IF EXISTS {self.relation(name)}"])

    def execute(self, statements: Sequence[str]) -> None:
        self._transact(lambda connection: [connection.execute(each) for each in statements], write=True)
        self._columns.clear()

    def wipe_free_space(self) -> None:
        # DuckDB leaves deleted rows in its blocks until it happens to reuse them, so the file is written anew.
        with self._connected(write=True) as connection:
            draft = self._draft_file()
            connection.execute(f"RESET memory_limit; ATTACH {literal(str(draft), self.dialect)} AS wiped")
            connection.execute("COPY FROM DATABASE warehouse TO wiped; DETACH wiped")
            self._disconnect()
            draft.replace(self._path)

    def _definition(self, field: pa.Field) -> str:
        return f"{quote(field.name, self.dialect)} {self.sql_type(field.type)}"

    @contextmanager
    def _staging(self, name: str, schema: pa.Schema, lake: Lake, files: Sequence[str]) -> Iterator[str]:
        # DuckDB reads the files where they are, so the rows are copied once, straight into the table.
        with lake.reading(files) as paths:
            yield self.over_files(paths)

    def over_files(self, paths: Sequence[Path]) -> str:
        with self._connected(write=True) as connection:
            connection.execute(_limiting(LOAD_MEGABYTES_A_THREAD))
            connection.execute("SET preserve_insertion_order = false; SET disable_parquet_prefetching = true")
            connection.execute("SET write_buffer_row_group_count = 1")
        listed = ", ".join(literals([glob.escape(str(path)) for path in paths], self.dialect))
        return f"(SELECT * FROM read_parquet([{listed}], hive_partitioning = false))"

    def _commit(self, commit: Commit, statements: Sequence[str]) -> bool:
        def publish(connection: duckdb.DuckDBPyConnection) -> bool:
            mine = f"table_name = {literal(commit.table.name, self.dialect)} AND number >= {commit.number}"
            if connection.execute(f"SELECT 1 FROM {COMMITS.name} WHERE {mine}").fetchall():
                return False
            for statement in statements:
                connection.execute(statement)
            self._insert(connection, LEDGER, rows_of(LEDGER, commit.loads))
            self._insert(connection, COMMITS, rows_of(COMMITS, [commit.row()]))
            return True

        return self._transact(publish, write=True)


class ScratchWarehouse(EmbeddedWarehouse):
    """DuckDB in memory, spilling to a folder: where commits are replayed, whichever warehouse they were made in."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder / "scratch.duckdb")
        self._connection = duckdb.connect(config={**_CONFIG, "temp_directory": str(folder)})
        self._connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        self._writable = True

    def _disconnect(self) -> None:
        self._columns.clear()

    def close(self) -> None:
        assert self._connection
        self._connection.close()

    def prepare(self, table: StoredTable) -> None:
        super().prepare(table)
        # BigQuery has one type where DuckDB has several, so a column can widen here that did not change there.
        existing = self.columns(table.name) or {}
        for field in table.schema:
            if existing.get(field.name, wanted := self.sql_type(field.type)) != wanted:
                self.execute(
                    [f"ALTER TABLE {self.relation(table.name)} ALTER {self.relation(field.name)} TYPE {wanted}"]
                )

    def apply(self, commit: Commit, paths: Mapping[str, Path]) -> None:
        """Change the rows as the commit did, and keep no ledger. `paths` has its files by their names."""

        def stage(name: str, schema: pa.Schema, files: Sequence[str]) -> str:
            return self.over_files([paths[file] for file in files]) if files else self.no_rows(schema)

        with self.session():
            self.execute(self._statements(commit, stage))


def _limiting(megabytes_a_thread: int) -> str:
    return f"SET memory_limit = ({megabytes_a_thread} * GREATEST(2, current_setting('threads'))) || 'MB'"


def _detach_file(engine: duckdb.DuckDBPyConnection) -> bool:
    """False if an internal error has left DuckDB unusable."""
    try:
        engine.execute("DETACH DATABASE IF EXISTS warehouse")
    except duckdb.Error:
        return False
    return True
