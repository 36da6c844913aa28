"""`_loads`, the insert-only record of what was published, held or failed."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Literal, NamedTuple

import pyarrow as pa

from blocks.format_version import FORMAT_VERSION
from blocks.warehouse.tables import INSTANT, Table


class Load(NamedTuple):
    """One verdict on one partition."""

    table_name: str
    partition_id: str
    day: date | None
    status: Literal["published", "held", "failed"]
    row_count: int | None
    as_of: datetime
    recorded_at: datetime
    run_id: str
    request_fingerprint: str
    parse_fingerprint: str
    landing: str | None
    reason: str | None = None
    layout: str | None = None
    origin: str | None = None
    format_version: int = FORMAT_VERSION


_TYPES = {
    "day": pa.date32(),
    "row_count": pa.int64(),
    "as_of": INSTANT,
    "recorded_at": INSTANT,
    "format_version": pa.int64(),
}
LEDGER = Table("_loads", pa.schema([(name, _TYPES.get(name, pa.string())) for name in Load._fields]))


def ledger_rows(loads: Sequence[Load]) -> pa.Table:
    return pa.Table.from_struct_array(pa.array(loads, LEDGER.row_type))


@dataclass(frozen=True, slots=True)
class PartitionState:
    """The load whose rows are in the table, and a held or failed attempt made after it."""

    published: Load | None = None
    problem: Load | None = None

    def including(self, load: Load) -> "PartitionState":
        published, problem = (load, self.problem) if load.status == "published" else (self.published, load)
        if published and problem and (problem.as_of, problem.recorded_at) < (published.as_of, published.recorded_at):
            problem = None
        return PartitionState(published, problem)


def latest_loads_sql(ledger: str, condition: str) -> str:
    """For each partition, its latest published load and its latest load of another status."""
    columns = ", ".join(f"l.{name}" for name in Load._fields)
    return f"""
        SELECT {columns} FROM {ledger} AS l WHERE {condition}
        QUALIFY ROW_NUMBER() OVER (
            PARTITION BY table_name, partition_id, status = 'published' ORDER BY as_of DESC, recorded_at DESC
        ) = 1"""
