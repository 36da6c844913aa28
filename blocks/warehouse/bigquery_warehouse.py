"""A warehouse in a BigQuery dataset."""

import hashlib
import random
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import partial

import pyarrow as pa
import sqlglot
from google.cloud import bigquery

from blocks.errors import LakewardError
from blocks.google_cloud import CONNECTIONS
from blocks.lake import Lake
from blocks.sql import Rows
from blocks.warehouse import bigquery_costs as costs
from blocks.warehouse import bigquery_expiry as expiry
from blocks.warehouse import bigquery_layout as layouts
from blocks.warehouse import bigquery_publishing as publishing
from blocks.warehouse import bigquery_schema as schemas
from blocks.warehouse.base import Batches, Warehouse
from blocks.warehouse.bigquery_dataset import Dataset
from blocks.warehouse.bigquery_jobs import Jobs, Overtaken, TooManyPartitions, explaining_errors
from blocks.warehouse.bigquery_loading import STAGING_PREFIX, Loader
from blocks.warehouse.commits import COMMITS, Commit
from blocks.warehouse.loads import LEDGER, Load, rows_of
from blocks.warehouse.partitions import Partition
from blocks.warehouse.settings import WarehouseSettings
from blocks.warehouse.tables import JSON, StoredTable, Table

DEFINITION_LABEL = "lakeward_definition"
GUARD_PREFIX = "_guard_"


class BigQueryWarehouse(Warehouse):
    """Threads may share it, as long as each table is written by one of them at a time."""

    dialect = "bigquery"
    # A job mostly waits. This is also well below the 110 inserts into one table that BigQuery will run or queue.
    tables_at_once = CONNECTIONS

    def __init__(self, settings: WarehouseSettings) -> None:
        self._settings = settings
        self.dataset = Dataset(settings)
        self.location = self.dataset.name
        self._jobs = Jobs(self.dataset.client, settings.labels, self.dataset.retry)
        self.loader = Loader(self.dataset, self._jobs, external=settings.staging == "external")
        self._commit_pace = publishing.Pace()
        self._prepared: dict[str, StoredTable] = {}
        self._preparing: dict[str, threading.Lock] = defaultdict(threading.Lock)

    # Reading

    def query(self, sql: str, max_rows: int | None = None) -> Rows:
        publishing.refuse_changes(sql)
        job = self._run_sql(sql)
        with explaining_errors(f"Reading the result of BigQuery job {job.job_id}"):
            # Plain rows: an Arrow result would open a second client, for the Storage API.
            result = job.result(max_results=max_rows, job_retry=None, **self.dataset.patience)
            rows = [tuple(row) for row in result]
        return Rows([column.name for column in result.schema], rows[:max_rows])

    def translated(self, sql: str) -> str:
        return sqlglot.transpile(sql, "duckdb", self.dialect, unsupported_level=sqlglot.ErrorLevel.IGNORE)[0]

    def batches(self, sql: str) -> Batches:
        publishing.refuse_changes(sql)
        job = self._run_sql(sql)
        with explaining_errors(f"Reading the result of BigQuery job {job.job_id}"):
            # With no client for the Storage API, this goes through the result's pages.
            yield from job.result(job_retry=None, **self.dataset.patience).to_arrow_iterable()

    @contextmanager
    def result(self, name: str, schema: pa.Schema, sql: str) -> Iterator[tuple[str | None, Batches]]:
        def rows() -> Batches:
            with explaining_errors(f"Reading {self.location}.{staging.table_id}"):
                listed = self.dataset.client.list_rows(staging.reference, **self.dataset.patience)
                yield from (batch.cast(schema) for batch in listed.to_arrow_iterable())

        publishing.refuse_changes(sql)
        with self.loader.staging_table(name, schema) as staging, closing(rows()) as batches:
            self._run_sql(sql, destination=staging.reference, write_disposition="WRITE_TRUNCATE")
            yield self.relation(staging.table_id), batches

    def columns(self, name: str) -> dict[str, str] | None:
        existing = self.dataset.table(name)
        return None if existing is None else {column.name: schemas.stored_type(column) for column in existing.schema}

    def row_count(self, name: str) -> int | None:
        existing = self.dataset.table(name, fresh=True)
        return int(existing.num_rows or 0) if existing is not None and existing.table_type == "TABLE" else None

    # Money

    def usage(self) -> str | None:
        billed = self._jobs.bytes_billed
        return f"BigQuery ran {self._jobs.finished} jobs, with {billed:,} bytes billed ({costs.size(billed)})."

    def estimate(self, due: Sequence[tuple[Table, Sequence[Partition]]]) -> str:
        def old_bytes(table: Table, partitions: Sequence[Partition]) -> int:
            sql = self.sql(table)
            if not self._is_laid_out_as(table.stored[0]):
                return self._size(table.name)
            # A merged row is looked for by its key, in whichever partition it is.
            within = "TRUE" if table.merge else sql.in_partitions(partitions)
            if len(within) > publishing.MAX_SQL_CHARACTERS:
                return self._size(table.name)
            return self.rehearse(f"SELECT * FROM {sql.target} AS t WHERE {within}")

        with ThreadPoolExecutor(self.tables_at_once) as threads:
            sizes = list(threads.map(lambda pair: old_bytes(*pair), due))
        return costs.estimate(self._size(LEDGER.name) + self._size(COMMITS.name), sizes)

    def _size(self, name: str) -> int:
        return int(existing.num_bytes or 0) if (existing := self.dataset.table(name)) is not None else 0

    def rehearse(self, sql: str) -> int:
        """Have BigQuery check a statement and the right to run it, which is free. Return the bytes it would read."""
        with explaining_errors(f"A dry run in {self.location}"):
            return int(self._submit(sql, bigquery.QueryJobConfig(dry_run=True)).total_bytes_processed or 0)

    # Names, types and SQL

    def relation(self, name: str) -> str:
        return self.dataset.relation(name)

    def fold(self, name: str) -> str:
        found = self.dataset.find(again=False)
        return name.lower() if found and found.is_case_insensitive else name

    def table_name(self, name: str) -> str:
        return schemas.plain_name(name)

    def _column_name(self, name: str) -> str:
        return schemas.column_name(name)

    def holds_exactly(self, kind: pa.DataType) -> bool:
        # An array can neither be NULL nor hold one, and the JSON type rounds long numbers.
        return not (pa.types.is_list(kind) or kind == JSON)

    def sorts_by_code_point(self, name: str) -> bool:
        if (existing := self.dataset.table(name)) is not None:
            return not any(column.to_api_repr().get("collation") for column in existing.schema)
        found = self.dataset.find(again=False)
        return not (found and found.to_api_repr().get("defaultCollation"))

    def sql_type(self, kind: pa.DataType) -> str:
        return schemas.sql_type(kind)

    def arrow_type(self, sql_type: str) -> pa.DataType:
        return schemas.arrow_type(sql_type)

    def _row_hash(self, columns: str) -> str:
        return f"FARM_FINGERPRINT(TO_JSON_STRING(STRUCT({columns})))"

    # Tables and views

    def refuse_expiry(self, names: Sequence[str]) -> None:
        expiry.refuse_expiry(self.dataset, names)

    def own_tables(self) -> list[str]:
        """The tables that Lakeward has published to or keeps for itself, without a query of the ledger."""
        names = self.dataset.table_names()
        own = (name for name in names if name.startswith("_") or GUARD_PREFIX + name in names)
        return sorted(name for name in own if not name.startswith((GUARD_PREFIX, STAGING_PREFIX)))

    def prepare(self, table: StoredTable) -> None:
        # Every commit prepares the ledger, and BigQuery allows a table five such changes in ten seconds.
        with self._preparing[table.name]:
            if self._prepared.get(table.name) == table:
                return
            # Another worker may have added a column while this run was fetching.
            existing = self.dataset.table(table.name, fresh=True)
            if existing is not None and (problem := layouts.other_layout(table, existing)):
                raise LakewardError(
                    f"{self.location}.{table.name} {problem}. It was left alone: rename it, or use another dataset."
                )
            super().prepare(table)
            self._prepared[table.name] = table

    def _is_laid_out_as(self, table: StoredTable) -> bool:
        existing = self.dataset.table(table.name)
        return existing is not None and self.has_columns(table) and not layouts.other_layout(table, existing)

    def _create(self, table: StoredTable, period: layouts.Period = "DAY") -> None:
        definition = layouts.definition(table, self.dataset.table_reference(table.name), period)
        self.dataset.ensure()
        self._refuse_to_create(table)
        self.dataset.create(definition)

    def _recreating(self, table: StoredTable, period: layouts.Period | None = None) -> list[str]:
        # A transaction cannot change a table's columns. If the run dies here, the next one finds the table empty
        # and replays it from the lake.
        if (existing := self.dataset.table(table.name)) is not None:
            self._refuse_to_create(table)
            self.drop(table.name)
            period = period or (existing.time_partitioning and existing.time_partitioning.type_)
        self._create(table, period or "DAY")
        return []

    def _refuse_to_create(self, table: StoredTable) -> None:
        if not self._settings.create_missing and not table.name.startswith("_"):
            raise LakewardError(
                f"{self.location}.{table.name} does not exist with these columns, and the Block's create_missing is "
                f"off. Create it with: {layouts.create_statement(table, self.relation(table.name))}"
            )

    def _add_columns(self, table: StoredTable, fields: Sequence[pa.Field]) -> None:
        schemas.schema_fields(table.name, pa.schema(fields))
        # IF NOT EXISTS, as another worker may be adding the same ones.
        added = ", ".join(f"ADD COLUMN IF NOT EXISTS `{new.name}` {self.sql_type(new.type)}" for new in fields)
        self._run_sql(f"ALTER TABLE {self.relation(table.name)} {added}")
        self.dataset.changed(table.name)

    def drop(self, name: str) -> None:
        self.dataset.drop(name)
        self._prepared.pop(name, None)

    def owns_view(self, name: str, sql: str) -> bool:
        existing = self.dataset.table(name)
        return existing is None or (existing.table_type == "VIEW" and DEFINITION_LABEL in existing.labels)

    def replace_view(self, name: str, sql: str) -> None:
        view, place = self.dataset.table(name), self.dataset.reference
        query = schemas.view_query(sql, place.project, place.dataset_id)
        # BigQuery rations changes to a view, and replacing one drops its grants, so an unchanged one is left alone.
        digest = hashlib.sha256(query.encode()).hexdigest()[:16]
        if view is None or view.labels.get(DEFINITION_LABEL) != digest:
            self.dataset.ensure()
            options = f"OPTIONS (labels = [('{DEFINITION_LABEL}', '{digest}')])"
            self._run_sql(f"CREATE OR REPLACE VIEW {self.relation(name)} {options} AS {query}")
            self.dataset.changed(name)

    # Writing

    def append(self, table: StoredTable, rows: pa.Table) -> None:
        self.prepare(table)
        rows = rows.select(table.schema.names).cast(table.schema)
        # A load job counts against a table's 1,500 changes a day, and is refused just after a burst of commits.
        if text := publishing.rows_as_parameter(rows):
            values = publishing.parameter_rows("loads", table)
            self._run_sql(publishing.insert(table, values, self.relation), {"loads": text})
        else:
            self.loader.append(table.name, rows)

    def execute(self, statements: Sequence[str]) -> None:
        self._run_sql(";\n".join(statements))

    def wipe_free_space(self) -> str:
        return "BigQuery's time travel and fail-safe storage keep deleted rows for up to 14 days, and then drop them."

    def _staging(self, name: str, schema: pa.Schema, lake: Lake, files: Sequence[str]) -> AbstractContextManager[str]:
        return self.loader.staged_files(name, schema, lake, files)

    def split(self, table: Table, loads: Sequence[Load]) -> Sequence[Sequence[Load]]:
        return publishing.batches(self.sql(table), loads)

    def commit(self, commit: Commit, lake: Lake, staged: str | None = None, *, apply: bool = True) -> bool:
        if apply and commit.stored:
            period = self._longer_period(commit, lake)
            # Before a table is dropped to be made anew, which no rollback would undo.
            is_risky = (period or commit.snapshot is not None) and self.columns(COMMITS.name) is not None
            if is_risky and self.query(publishing.overtaking(commit, self.relation)).rows:
                return False
            if period:
                self._recreating(commit.stored[0], period)
        try:
            return super().commit(commit, lake, staged, apply=apply)
        except TooManyPartitions as error:
            cure = layouts.monthly_statements(commit.stored[0], self.relation(commit.table.name))
            raise LakewardError(f"{error} Partition the table by month, while no run is going: {cure}") from None

    def _longer_period(self, commit: Commit, lake: Lake) -> layouts.Period | None:
        """The period to make a table anew with, if the commit gives it all its rows and they span too many days."""
        table = commit.stored[0]
        files = [*(commit.snapshot or {}).get(table.name, ()), *commit.files]
        if not (column := layouts.partition_column(table)) or commit.row_count <= layouts.MOST_FIRST_PARTITIONS:
            return None
        if commit.snapshot is None and (commit.row_count > commit.added or self.row_count(table.name)):
            return None
        if (existing := self.dataset.table(table.name)) is not None:
            is_daily = not existing.time_partitioning or existing.time_partitioning.type_ == "DAY"
            if not (is_daily and layouts.OWN_LABELS.items() <= existing.labels.items()):
                return None
        period = layouts.fitting_period(lake, files, column)
        return None if period == "DAY" else period

    def _commit(self, commit: Commit, statements: Sequence[str]) -> bool:
        guard, rows = GUARD_PREFIX + commit.table.name, rows_of(LEDGER, commit.loads)
        values = {"record": publishing.rows_parameter([commit.row()])}
        with ExitStack() as exits:
            if text := publishing.rows_as_parameter(rows, beside=len(values["record"])):
                values["loads"], loads = text, publishing.parameter_rows("loads", LEDGER)
            else:
                loads = exits.enter_context(self.loader.staged_rows(LEDGER.name, rows))
            script = publishing.transaction(commit, statements, guard=guard, loads=loads, relation=self.relation)
            if self.dataset.table(guard) is None:
                script = f"{publishing.create_guard(self.relation(guard))};\n{script}"
            self._commit_pace.wait()
            started = time.monotonic()
            try:
                self._run_sql(script, values)
            except Overtaken:
                # The winner needs about as long as this try took. The chance element keeps losers from meeting again.
                time.sleep(random.uniform(1, 3) * min(time.monotonic() - started, 20))
                return False
        return True

    def _run_sql(self, sql: str, texts: Mapping[str, str] | None = None, **options: object) -> bigquery.QueryJob:
        parameters = [bigquery.ScalarQueryParameter(name, "STRING", text) for name, text in (texts or {}).items()]
        config = bigquery.QueryJobConfig(query_parameters=parameters, **options)
        if self._settings.max_bytes_billed:
            config.maximum_bytes_billed = self._settings.max_bytes_billed
        return self._jobs.run(partial(self._submit, sql, config), self.dataset.location)

    def _submit(self, sql: str, config: bigquery.QueryJobConfig, job_id: str | None = None) -> bigquery.QueryJob:
        dataset, config.labels = self.dataset, self._jobs.labels
        if dataset.find():
            config.default_dataset = dataset.reference
        return dataset.client.query(sql, config, job_id, location=dataset.location, job_retry=None, **dataset.patience)
