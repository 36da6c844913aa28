"""What a pipeline tells the engine."""

import hashlib
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec
import pyarrow as pa

from blocks.warehouse import Partition, Table

if TYPE_CHECKING:
    from flows.engine.landings import Landed, Landing


@dataclass(frozen=True)
class Request:
    """The unit of fetch and retry. `params` is stored as JSON beside the reply, so it holds no secret."""

    name: str
    partitions: Sequence[Partition]
    params: Mapping[str, Any] = field(default_factory=dict)
    cost: float = 0


@dataclass(frozen=True)
class Parsed:
    """A landing's rows.

    Attributes:
        batches: Rows with the table's columns. It may be a generator, and a large one should be.
        confirms_empty: The source says that a partition with no rows really has none. Without this, emptying
            a partition that had rows is held.
        failed: Reasons, by partition id, why some of the request's partitions cannot be published. Like
            `warnings`, it is read after the last batch.
    """

    batches: Iterable[pa.RecordBatch]
    confirms_empty: bool = False
    warnings: Sequence[str] = ()
    failed: Mapping[str, str] = field(default_factory=dict)


def one_request_each(partitions: Sequence[Partition]) -> Iterable[Request]:
    return (Request(partition.id, [partition]) for partition in partitions)


@dataclass(frozen=True, eq=False)
class Source:
    """How one table is filled.

    Attributes:
        partitions: What this run wants; the engine leaves out those that are not due. They must not overlap.
            In a rebuild, none means all that the lake has.
        fetch: Keeps the replies to `landing.request` in the landing. It runs on the run's I/O loop.
        parse: Turns what was kept into rows, touching nothing else. A source with no raw form other than its
            rows has none, and its fetch calls `landing.write`.
        requests: Groups the due partitions into requests.
        request_settings: What shapes the reply (a filter, a cap), as JSON-able values or a function from a
            partition to them. When it changes, the partition is fetched again.
        parse_settings: Likewise what shapes the rows. When it changes, they are rebuilt from the raw files.
        settles_at: A partition stays due until it is published from a fetch made at or after this time.
        max_age: A partition is due again once its fetch is this old.
        paid: Replies cost money: they are reused and kept for ever, and runs on one machine take turns.
        approve: Sees the planned requests before any is made, in a dry run too, and may raise BadInput.
        keep_copies: Prune superseded files at once, beyond this many published copies.
        concurrency: Requests under way at once.
        tag: The Prefect tag of the tasks, so that users can limit them.
    """

    table: Table
    partitions: Sequence[Partition]
    fetch: Callable[["Landing"], Awaitable[None]]
    parse: Callable[["Landed"], Parsed] | None
    requests: Callable[[Sequence[Partition]], Iterable[Request]] = one_request_each
    request_settings: Any = None
    parse_settings: Any = None
    settles_at: Callable[[Partition], datetime | None] = lambda _: None
    max_age: timedelta | None = None
    paid: bool = False
    approve: Callable[[Sequence[Request]], Awaitable[None]] | None = None
    keep_copies: int | None = None
    concurrency: int = 4
    tag: str = "lakeward"

    def request_fingerprint(self, partition: Partition) -> str:
        return self._fingerprints[0](partition)

    def parse_fingerprint(self, partition: Partition) -> str:
        return self._fingerprints[1](partition)

    @cached_property
    def _fingerprints(self) -> tuple[Callable[[Partition], str], Callable[[Partition], str]]:
        columns = _digest([f"{column.name} {column.type}" for column in self.table.schema])
        return _fingerprinter(self.request_settings, ""), _fingerprinter(self.parse_settings, columns)


def _fingerprinter(settings: Any, also: str) -> Callable[[Partition], str]:
    if callable(settings):
        return lambda partition: _digest([settings(partition), also])
    constant = _digest([settings, also])
    return lambda _: constant


def _digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="deterministic")).hexdigest()[:16]


def batch_of(rows: Sequence[tuple[Any, ...] | dict[str, Any]], table: Table) -> pa.RecordBatch:
    """Rows, as tuples in column order or as dicts, in the table's types."""
    return pa.RecordBatch.from_struct_array(pa.array(rows, table.row_type))
