"""What a pipeline tells the engine."""

import hashlib
from collections.abc import Awaitable, Callable, Generator, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from functools import cached_property
from typing import Any, Literal

import msgspec
import pyarrow as pa

from blocks.warehouse import Load, Partition, Table
from flows.engine.intervals import TimeRanges
from flows.engine.landings import Landed, Landing, Request
from flows.engine.storage.exports import Export, Exporter, ExportFile, Published

__all__ = [
    "Export",
    "ExportFile",
    "Exporter",
    "Mirroring",
    "Parsed",
    "Published",
    "Request",
    "Scan",
    "Source",
    "Whereabouts",
    "batch_of",
]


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


@dataclass(frozen=True)
class Scan:
    """One snapshot of a mirror's source. Ranges are of the mirror's column, and come in order.

    Attributes:
        read: The rows of some ranges, in the table's types. It may give other rows too, but none twice.
        probe: If the source can tell cheaply that rows are unchanged: the count of each range's rows, and the sum of
            a 64-bit number that changes with the row. `read` then gives that number as one more column.
        salt: Anything else that could change the rows while those numbers stay.
        outline: Like `read`, with only the mirror's column and that number. `read` may then get thousands of ranges.
    """

    read: Callable[[Sequence[Partition]], Generator[pa.RecordBatch, None, None]]
    probe: Callable[[Sequence[Partition]], Sequence[tuple[int, int]]] | None = None
    salt: str = ""
    outline: Callable[[Sequence[Partition]], Generator[pa.RecordBatch, None, None]] | None = None


Whereabouts = Literal["present", "respelt", "gone"]


@dataclass(frozen=True)
class Mirroring:
    """How a table that declares a `Mirror` is compared with its source. It takes the place of fetch and parse.

    Attributes:
        compare_seconds: For how long a run goes on to compare settled partitions, the least recent first.
        cuts_freely: The source can be asked for any range. Otherwise it is asked for each partition as it is.
        is_key_enforced: The source cannot have a key twice.
        seek: Says what has become of keys that their ranges no longer have.
        hash: What the source's values of a hashed column become.
    """

    open: Callable[[], AbstractContextManager[Scan]]
    compare_seconds: float = 30
    cuts_freely: bool = True
    is_key_enforced: bool = False
    seek: Callable[[pa.RecordBatch], Sequence[Whereabouts]] | None = None
    hash: Callable[[pa.Array], pa.Array] | None = None


def one_request_each(partitions: Sequence[Partition]) -> Iterable[Request]:
    return (Request(partition.id, [partition]) for partition in partitions)


@dataclass(frozen=True, eq=False)
class Source:
    """How one table is filled. A source says what it wants and how to get it, and the engine does the planning.

    Attributes:
        partitions: What this run wants; the engine leaves out those that are not due. They must not overlap.
            A rebuild takes the whole table, whatever they are.
        fetch: Keeps the replies to `landing.request` in the landing. It runs on the run's I/O loop. If it
            raises PlanAgain, the table is left as it is and has no outcomes, and the flow must sync it again.
        parse: Turns what was kept into rows, touching nothing else. A source with no raw form other than its
            rows has none, and its fetch calls `landing.write`.
        requests: Groups the due partitions into requests.
        request_settings: What shapes the reply (a filter, a cap), as JSON-able values or a function from a
            partition to them. When it changes, the partition is fetched again.
        parse_settings: Likewise what shapes the rows. When it changes, they are rebuilt from the raw files.
        settles_at: A partition stays due until it is published from a fetch made at or after this time.
        max_age: A partition is due again once its fetch is this old.
        paid: Replies cost money: they are reused and kept for ever, runs take turns, and no partition is emptied
            without `--allow-empty`.
        approve: Sees the planned requests before any is made, in a dry run too, and may raise BadInput.
        concurrency: Requests under way at once.
        tag: The Prefect tag of the tasks, so that users can limit them.
        prepare: Work that all the requests need, done once before the first of them.
        identity: What tells this source from another of its kind, such as an account's number. A table takes rows
            from one source only.
        route: Which way into the table this is, if the pipeline has several. It is kept with each load.
        leaves: Whether a published partition is to be left as it is, though it would be due. `--refresh` overrides it.
        irreplaceable: Whether a published partition's rows could not be had again. It is then not emptied without
            `--allow-empty`, whatever the source confirms.
        catch_up_from: For a table that is partitioned by calendar: the first day to which a run goes back, to fill
            the gaps before a wanted partition; None for no catch-up. By default that is 90 days, in a run that was
            given no date and pays nothing.
        resume_within: For how long a crashed run's landing of data that may still change is as good as a new fetch.
        views: Views over the table by name, in DuckDB's SQL.
        exports: Makes what keeps lake files with fixed names equal to the table.
        with_columns: For a source whose columns are known only from its replies. `table` then has the columns known
            so far. Once the landings are in, this returns the source again, with a table and a parse that fit them.
    """

    table: Table
    partitions: Sequence[Partition] | TimeRanges
    fetch: Callable[[Landing], Awaitable[None]] | None
    parse: Callable[[Landed], Parsed] | None
    requests: Callable[[Sequence[Partition]], Iterable[Request]] = one_request_each
    request_settings: Any = None
    parse_settings: Any = None
    settles_at: Callable[[Partition], datetime | None] = lambda _: None
    max_age: timedelta | None = None
    paid: bool = False
    approve: Callable[[Sequence[Request]], Awaitable[None]] | None = None
    concurrency: int = 4
    tag: str = "lakeward"
    prepare: Callable[[Sequence[Request]], Awaitable[None]] | None = None
    identity: Mapping[str, str] = field(default_factory=dict)
    route: str | None = None
    leaves: Callable[[Partition, Load], bool] = lambda *_: False
    irreplaceable: Callable[[Partition, Load], bool] = lambda *_: False
    catch_up_from: Callable[[Partition], date | None] | None = None
    resume_within: timedelta = timedelta(hours=1)
    views: Mapping[str, str] = field(default_factory=dict)
    exports: Callable[[Published], Exporter] | None = None
    with_columns: "Callable[[Sequence[Landed]], Source] | None" = None
    mirroring: Mirroring | None = None

    @cached_property
    def full_identity(self) -> dict[str, str]:
        return {**self.identity, **({"origin": self.table.origin} if self.table.origin else {})}

    def is_irreplaceable(self, partition: Partition, load: Load) -> bool:
        return load.row_count != 0 and (self.paid or self.irreplaceable(partition, load))

    def request_fingerprint(self, partition: Partition) -> str:
        return self._fingerprints[0](partition)

    def parse_fingerprint(self, partition: Partition) -> str:
        return self._fingerprints[1](partition)

    def basis(self, salt: str) -> str:
        """A mirror's digests say nothing of its rows once this has changed."""
        whole, table = Partition.whole(), self.table
        return _digest([self.request_fingerprint(whole), self.parse_fingerprint(whole), table.key, table.mirror, salt])

    @cached_property
    def _fingerprints(self) -> tuple[Callable[[Partition], str], Callable[[Partition], str]]:
        # A column that a later reply brought is in none of the earlier ones, so those need no new parse.
        columns = "" if self.with_columns else _digest([f"{column.name} {column.type}" for column in self.table.schema])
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
