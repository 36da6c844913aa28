"""A warehouse in a BigQuery dataset."""

import hashlib
import random
import re
import shlex
import tempfile
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import sqlglot
from google.api_core import exceptions
from google.cloud import bigquery

from blocks.errors import BadInput, LakewardError
from blocks.google_cloud import cached_client, saved_credentials
from blocks.lake import Lake
from blocks.sql import Rows
from blocks.warehouse import bigquery_publishing as publishing
from blocks.warehouse import bigquery_schema as schemas
from blocks.warehouse.base import Warehouse
from blocks.warehouse.bigquery_jobs import Jobs, Overtaken, explaining_errors
from blocks.warehouse.block import DataWarehouse
from blocks.warehouse.ledger import LEDGER, Load
from blocks.warehouse.tables import Table

MAX_URIS_IN_A_LOAD = 10_000
STAGING_LIFE = timedelta(days=1)
DEFAULT_LOCATION = "US"
DEFINITION_LABEL = "lakeward_definition"
REQUEST_SECONDS = 120


class BigQueryWarehouse(Warehouse):
    dialect = "bigquery"

    def __init__(self, settings: DataWarehouse) -> None:
        self._settings = settings
        *project, dataset = re.split(r"[.:](?=\w+$)", str(settings.dataset))
        credentials = saved_credentials(settings.gcp_credentials)
        self._client = cached_client(bigquery.Client, "BIGQUERY_EMULATOR_HOST", credentials, *project)
        self._jobs = Jobs(self._client, settings.labels, settings.wait_seconds)
        self._patience: dict[str, Any] = {"retry": self._jobs.retry, "timeout": REQUEST_SECONDS}
        self._dataset = bigquery.DatasetReference(self._client.project, dataset)
        self.location = f"{self._client.project}.{dataset}"
        self._found: dict[str, bigquery.Table] = {}
        self._dataset_location: str | None = None
        self._prepared: dict[str, Table] = {}

    def query(self, sql: str, max_rows: int | None = None) -> Rows:
        publishing.refuse_changes(sql)
        job = self._run_sql(sql)
        with explaining_errors(f"Reading the result of BigQuery job {job.job_id}"):
            # Plain rows: an Arrow result would open a second client, for the Storage API.
            result = job.result(max_results=max_rows, retry=self._jobs.retry, job_retry=None)
            rows = [tuple(row) for row in result]
        return Rows([column.name for column in result.schema], rows[:max_rows])

    def ask(self, sql: str) -> Sequence[tuple[Any, ...]]:
        return self.query(sqlglot.transpile(sql, "duckdb", self.dialect)[0]).rows

    def relation(self, name: str) -> str:
        return f"`{self.location}.{self._reference(name).table_id}`"

    def sql_type(self, kind: pa.DataType) -> str:
        return schemas.sql_type(kind)

    def columns(self, name: str) -> dict[str, str] | None:
        existing = self._existing(name)
        return None if existing is None else {column.name: schemas.stored_type(column) for column in existing.schema}

    def prepare(self, table: Table) -> None:
        if self._prepared.get(table.name) == table:
            return
        # Another worker may have added a column while this run was fetching.
        self._found.pop(table.name, None)
        if (existing := self._existing(table.name)) is not None:
            self._refuse_other_layout(table, existing)
        super().prepare(table)
        self._prepared[table.name] = table

    def append(self, table: Table, rows: pa.Table) -> None:
        self.prepare(table)
        with _scratch_file() as path:
            pq.write_table(rows.select(table.schema.names).cast(table.schema), path)
            # No schema is sent: the table's own applies, whatever the order of its columns.
            self._load(path, self._reference(table.name), None, "WRITE_APPEND")

    def replace_view(self, name: str, sql: str) -> None:
        view, query = self._existing(name), schemas.view_query(sql, self._dataset.project, self._dataset.dataset_id)
        if view is not None and view.table_type != "VIEW":
            raise LakewardError(f"{self.location}.{name} is a table, where a view belongs. Rename it.")
        # BigQuery rations changes to a view, and replacing one drops its grants, so an unchanged one is left alone.
        digest = hashlib.sha256(query.encode()).hexdigest()[:16]
        if view is None or view.labels.get(DEFINITION_LABEL) != digest:
            self._ensure_dataset()
            options = f"OPTIONS (labels = [('{DEFINITION_LABEL}', '{digest}')])"
            self._run_sql(f"CREATE OR REPLACE VIEW {self.relation(name)} {options} AS {query}")
            self._found.pop(name, None)

    def how_to_query(self, sql: str) -> str:
        dataset = f"--dataset_id={self._dataset.project}:{self._dataset.dataset_id}"
        return shlex.join(["bq", dataset, "query", "--nouse_legacy_sql", sql])

    def usage(self) -> str | None:
        billed = self._jobs.bytes_billed
        return f"BigQuery ran {self._jobs.finished} jobs, with {billed:,} bytes billed ({billed / 2**30:.2f} GiB)."

    def _refuse_other_layout(self, table: Table, existing: bigquery.Table) -> None:
        partitioning = existing.time_partitioning or existing.range_partitioning
        found = partitioning and (partitioning.field or "ingestion time")
        wanted = schemas.partition_column(table)
        if existing.table_type != "TABLE":
            problem = f"is a {existing.table_type.lower().replace('_', ' ')} and not a plain table"
        elif (found or "").lower() != (wanted or "").lower():
            problem = f"is partitioned by {found or 'nothing'}, and Lakeward partitions it by {wanted or 'nothing'}"
        else:
            return
        raise LakewardError(
            f"{self.location}.{table.name} {problem}. It was left alone: rename it, or use another dataset."
        )

    def _create(self, table: Table) -> None:
        definition = bigquery.Table(self._reference(table.name), schemas.schema_fields(table.name, table.stored_schema))
        self._ensure_dataset()
        if not self._settings.create_missing and not table.name.startswith("_"):
            raise LakewardError(
                f"{self.location}.{table.name} does not exist, and the Block's create_missing is off. "
                f"Create it with: {schemas.create_statement(table, self.relation(table.name))}"
            )
        if column := schemas.partition_column(table):
            definition.time_partitioning = bigquery.TimePartitioning("DAY", column)
        definition.clustering_fields = schemas.clustering_columns(table) or None
        with explaining_errors(f"Creating {self.location}.{table.name}"):
            self._client.create_table(definition, exists_ok=True, **self._patience)

    def _add_columns(self, table: Table, fields: Sequence[pa.Field]) -> None:
        schemas.schema_fields(table.name, pa.schema(fields))
        # IF NOT EXISTS, as another worker may be adding the same ones.
        added = ", ".join(f"ADD COLUMN IF NOT EXISTS `{new.name}` {self.sql_type(new.type)}" for new in fields)
        self._run_sql(f"ALTER TABLE {self.relation(table.name)} {added}")
        self._found.pop(table.name)

    @contextmanager
    def _staging(self, table: Table, lake: Lake, files: Sequence[str]) -> Iterator[str]:
        schema = schemas.schema_fields(table.name, table.staged_schema)
        staging = bigquery.Table(self._reference(f"_stage_{table.name}_{uuid.uuid4().hex}"), schema)
        staging.expires = datetime.now(UTC) + STAGING_LIFE
        uris = [lake.uri(name) for name in files]
        external = self._settings.staging == "external"
        if external and lake.local_path:
            raise BadInput("External staging needs a lake in GCS. Set the warehouse Block's staging to load.")
        if external:
            staging.external_data_configuration = _external_parquet(uris)
        with explaining_errors(f"Creating the staging table of {table.name}"):
            self._client.create_table(staging, exists_ok=True, **self._patience)
        try:
            if lake.local_path:
                with lake.reading(files) as paths, _scratch_file() as joined:
                    _join_parquet(paths, table.staged_schema, joined)
                    self._load(joined, staging.reference, schema, "WRITE_TRUNCATE")
            elif not external:
                for first in range(0, len(uris), MAX_URIS_IN_A_LOAD):
                    some = uris[first : first + MAX_URIS_IN_A_LOAD]
                    self._load(some, staging.reference, schema, "WRITE_APPEND" if first else "WRITE_TRUNCATE")
            yield self.relation(staging.table_id)
        finally:
            # It expires by itself, so failing to drop it must not fail the run or hide another error.
            with suppress(LakewardError), explaining_errors("Dropping the staging table"):
                self._client.delete_table(staging, not_found_ok=True, **self._patience)

    def _batches(self, loads: Sequence[Load]) -> Sequence[Sequence[Load]]:
        return publishing.batches(self.sql(self._prepared[loads[0].table_name]), loads) if loads else [loads]

    def _commit(self, table: Table, statements: Sequence[str], loads: Sequence[Load]) -> bool:
        guard = f"_guard_{table.name}"
        if self._existing(guard) is None:
            # One statement, so that the guard never exists without its row.
            self._run_sql(f"CREATE TABLE IF NOT EXISTS {self.relation(guard)} AS SELECT 0 AS publishes")
        script = publishing.transaction(
            table.name, statements, guard=self.relation(guard), ledger=self.relation(LEDGER.name)
        )
        started = time.monotonic()
        try:
            self._run_sql(script, [bigquery.ScalarQueryParameter("loads", "STRING", publishing.loads_parameter(loads))])
        except Overtaken:
            # The winner needs about as long as this try took. The chance element keeps losers from meeting again.
            time.sleep(random.uniform(1, 3) * min(time.monotonic() - started, 20))
            return False
        return True

    def _run_sql(self, sql: str, parameters: Sequence[bigquery.ScalarQueryParameter] = ()) -> bigquery.QueryJob:
        location = self._find_dataset()
        config = bigquery.QueryJobConfig(labels=self._jobs.labels, query_parameters=list(parameters))
        if location:
            config.default_dataset = self._dataset
        if self._settings.max_bytes_billed:
            config.maximum_bytes_billed = self._settings.max_bytes_billed
        location = location or self._settings.location or DEFAULT_LOCATION
        submit = partial(self._client.query, sql, config, location=location, job_retry=None, **self._patience)
        return self._jobs.run(lambda job_id: submit(job_id=job_id), location)

    def _load(
        self,
        source: Path | list[str],
        target: bigquery.TableReference,
        schema: list[bigquery.SchemaField] | None,
        disposition: str,
    ) -> None:
        config = bigquery.LoadJobConfig(
            source_format="PARQUET",
            create_disposition="CREATE_NEVER",
            write_disposition=disposition,
            parquet_options=_parquet_options(),
            decimal_target_types=["NUMERIC", "BIGNUMERIC"],
            labels=self._jobs.labels,
            schema=schema,
        )
        location = self._ensure_dataset()
        options = {"location": location, "job_config": config, "timeout": REQUEST_SECONDS}

        def submit(job_id: str) -> bigquery.LoadJob:
            if isinstance(source, list):
                return self._client.load_table_from_uri(source, target, job_id, retry=self._jobs.retry, **options)
            with source.open("rb") as file:
                return self._client.load_table_from_file(
                    file, target, size=source.stat().st_size, job_id=job_id, **options
                )

        self._jobs.run(submit, location)

    def _reference(self, name: str) -> bigquery.TableReference:
        # A dot would name another dataset, and `$` or `*` one partition or many tables.
        if not re.fullmatch(r"[\w -]{1,1024}", name):
            raise BadInput(f"BigQuery does not take the table name {name!r}. Use letters, digits and underscores.")
        return self._dataset.table(name)

    def _existing(self, name: str) -> bigquery.Table | None:
        """A table that was found is not looked up again in this run, unless the run changes it."""
        if name not in self._found:
            with explaining_errors(f"Looking up {self.location}.{name}"), suppress(exceptions.NotFound):
                self._found[name] = self._client.get_table(self._reference(name), **self._patience)
        return self._found.get(name)

    def _find_dataset(self) -> str | None:
        """The dataset's location, or None while there is no dataset."""
        if self._dataset_location is None:
            with explaining_errors(f"Looking up the dataset {self.location}"), suppress(exceptions.NotFound):
                found = self._client.get_dataset(self._dataset, **self._patience).location
                if found.lower() != (self._settings.location or found).lower():
                    raise BadInput(
                        f"The dataset {self.location} is in {found}, but the Block's location is "
                        f"{self._settings.location}. A dataset cannot move: set location to {found}, or leave it empty."
                    )
                self._dataset_location = found
        return self._dataset_location

    def _ensure_dataset(self) -> str:
        if location := self._find_dataset():
            return location
        if not self._settings.create_missing:
            raise BadInput(
                f"The dataset {self.location} does not exist, and the Block's create_missing is off. "
                f"Create it with `bq mk --dataset {self._dataset.project}:{self._dataset.dataset_id}`."
            )
        dataset = bigquery.Dataset(self._dataset)
        dataset.location = self._settings.location or DEFAULT_LOCATION
        with explaining_errors(f"Creating the dataset {self.location}"):
            return self._client.create_dataset(dataset, exists_ok=True, **self._patience).location


def _parquet_options() -> bigquery.ParquetOptions:
    options = bigquery.ParquetOptions()
    # Otherwise a list arrives wrapped in records called `list` and `element`.
    options.enable_list_inference = True
    return options


def _external_parquet(uris: list[str]) -> bigquery.ExternalConfig:
    config = bigquery.ExternalConfig("PARQUET")
    config.source_uris = uris
    config.parquet_options = _parquet_options()
    config.decimal_target_types = ["NUMERIC", "BIGNUMERIC"]
    return config


@contextmanager
def _scratch_file() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="lakeward-") as folder:
        yield Path(folder) / "rows.parquet"


def _join_parquet(paths: Sequence[Path], schema: pa.Schema, joined: Path) -> None:
    """An upload takes one file, so one file makes one job."""
    with pq.ParquetWriter(joined, schema, compression="zstd") as writer:
        for path in paths:
            with pq.ParquetFile(path) as file:
                for batch in file.iter_batches(columns=schema.names):
                    writer.write_batch(batch.cast(schema))
