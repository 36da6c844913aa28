"""A table whose columns follow the replies, as a Source of the engine."""

from collections.abc import AsyncIterable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple

import pyarrow as pa

from blocks.errors import LakewardError
from blocks.warehouse import Table
from flows.engine.landings import SMALL_LANDING_BYTES, Landed, Landing
from flows.engine.run import Run
from flows.engine.source import Parsed, Source
from flows.rest_api.api_file import suggestion
from flows.rest_api.column_types import decode
from flows.rest_api.columns import Batches, Columns, Fields, flattened, plain_name, widened_to_text
from flows.rest_api.pages import records_in
from flows.rest_api.placeholders import DAY, column_of
from flows.rest_api.shaping import Shape, distinct

# In an incremental table: the mark that the row's request began at, or `start` for the first, whole read.
SINCE = "_since"
BATCH_RECORDS = 5_000
# The memory for rows that are made during the fetch. Past it, replies are read from the lake again.
EARLY_BYTES = 96 * 2**20
# The rows of small requests are converted together, once their replies have this many bytes.
WAITING_BYTES = 2**19


class _Request(NamedTuple):
    partition_id: str
    values: Mapping[str, Any]
    rows: list[dict[str, Any]]


class ShapedTable:
    """`by` are the columns whose values tell one request from another."""

    def __init__(self, run: Run, name: str, shape: Shape, by: Mapping[str, pa.DataType]) -> None:
        self.name, self.shape, self._by = name, shape, by
        self._is_merged = shape.resource.is_merged
        self._own = {**by, **({SINCE: pa.string()} if self._is_merged else {})}
        stored = definition.table.schema if (definition := run.definition(name)) else pa.schema([])
        self.columns = Columns(self._own, stored, shape.declared, shape.required, run.warehouse.column_names)
        self._surveyed: set[str] = set()
        self._early: dict[str, pa.RecordBatch] = {}
        self._waiting: list[_Request] = []
        self._early_bytes = self._waiting_bytes = 0

    def source(self, **fields: Any) -> Source:
        table = self._table()
        return Source(
            table,
            parse=self._parser(table),
            parse_settings=self._parse_settings(table),
            with_columns=lambda landings: self._fitted(landings, fields),
            **fields,
        )

    async def keep(self, landing: Landing, pages: AsyncIterable[tuple[bytes, Any]]) -> None:
        """Keep a request's replies, each given as it came and decoded, and learn their fields.

        This is done while other replies are awaited. The rows of a small request are made here too, in the types that
        are known so far, and those are nearly always the final ones.
        """
        (partition,), size, numbers = landing.request.partitions, 0, count()
        values, waiting = dict(zip(self._own, partition.values, strict=True)), list[Any]()
        async for body, document in pages:
            await landing.keep(f"page{next(numbers)}.json", body)
            landing.params.setdefault("is_listed", records_in(self.shape.resource, document) is not None)
            waiting.append(document)
            if (size := size + len(body)) > SMALL_LANDING_BYTES:
                self._survey(waiting, values)
                waiting.clear()
        if size <= SMALL_LANDING_BYTES and self._early_bytes < EARLY_BYTES:
            with suppress(LakewardError):
                rows = [row for some in self._rows(waiting, values) for row in some]
                self._waiting.append(_Request(partition.id, values, rows))
                self._waiting_bytes += size
            if self._waiting_bytes >= WAITING_BYTES:
                self._convert_waiting()
        else:
            self._survey(waiting, values)
        self._surveyed.add(partition.id)

    def _survey(self, replies: Iterable[Any], values: Mapping[str, Any]) -> None:
        # The parse will meet the same fault, and fail only that request.
        with suppress(LakewardError):
            for document in replies:
                self.columns.add(self.fields(self.shape.rows(records_in(self.shape.resource, document) or [], values)))

    def _convert_waiting(self) -> None:
        waiting, self._waiting, self._waiting_bytes = self._waiting, [], 0
        try:
            self._convert(waiting)
        except LakewardError:
            # Only the request that is at fault may go without its say in the columns.
            for request in waiting:
                with suppress(LakewardError):
                    self._convert([request])

    def _convert(self, requests: Sequence[_Request]) -> None:
        if not (rows := [row for request in requests for row in request.rows]):
            return
        self.columns.add(fields := self.fields(rows))
        batch = Batches(self.columns.schema()).of(
            fields, [request.values for request in requests for _ in request.rows]
        )
        self._early_bytes += batch.get_total_buffer_size() + 300 * batch.num_columns * len(requests)
        for partition_id, _, own in requests:
            self._early[partition_id], batch = batch.slice(0, len(own)), batch.slice(len(own))

    def fields(self, rows: Sequence[dict[str, Any]]) -> Fields:
        return dict(flattened(rows, self.columns.declared))

    def _fitted(self, landings: Sequence[Landed], fields: dict[str, Any]) -> Source:
        self._convert_waiting()
        for landed in landings:
            if landed.partitions[0].id not in self._surveyed:
                self._survey(documents(landed), self._values(landed))
        return self.source(**fields)

    def _table(self) -> Table:
        key, day = self.shape.key, column_of(DAY)
        return Table(
            self.name,
            self.columns.schema(),
            # An id may be unique only among the records of one parent.
            key=(*self._by, *(name for name in key if name not in self._by)) if key else (),
            partition_by=tuple(self._own),
            date_column=day if day in self._by else None,
            merge=self._is_merged,
            incidental=(SINCE,) if self._is_merged else (),
        )

    def _parse_settings(self, table: Table) -> Any:
        # Once a column is text, earlier replies are parsed again, so that their values are spelt as the API spelt them.
        return [self.shape.settings, widened_to_text(table.schema)]

    def _values(self, landed: Landed) -> dict[str, Any]:
        return dict(zip(self._own, landed.partitions[0].values, strict=True))

    def _parser(self, table: Table) -> Any:
        batches = Batches(table.schema)

        def parse(landed: Landed) -> Parsed:
            values, warnings = self._values(landed), list[str]()

            def converted() -> Iterator[pa.RecordBatch]:
                early = self._early.pop(landed.partitions[0].id, None)
                if early and early.schema.equals(table.schema, check_metadata=True):
                    self.refuse_missing_key()
                    yield early
                    return
                for rows in self._rows(documents(landed), values):
                    fields = self.fields(rows)
                    self.refuse_missing_key()
                    yield batches.of(fields, [values] * len(rows))

            is_listed = landed.params.get("is_listed", True)
            if not is_listed and self.shape.is_own:
                warnings.append(f"The reply has nothing at `records: {self.shape.resource.records}`.")
            return Parsed(converted(), confirms_empty=is_listed, warnings=warnings)

        return parse

    def refuse_missing_key(self) -> None:
        incremental, seen = self.shape.resource.incremental, self.columns.names_seen()
        for name in (*self.shape.key, *([plain_name(incremental.field)] if incremental and self.shape.is_own else [])):
            if name not in seen and name not in self._by:
                advice = "" if self.shape.resource.records else " If the reply wraps them in an object, add `records`."
                raise LakewardError(f"The records have no field {name}.{advice} {suggestion(name, seen)}")

    def _rows(self, replies: Iterable[Any], values: Mapping[str, Any]) -> Iterator[list[dict[str, Any]]]:
        rows: list[dict[str, Any]] = []
        for records in distinct(self.shape.resource, replies, values):
            rows += self.shape.rows(records, values)
            if len(rows) >= BATCH_RECORDS:
                yield rows
                rows = []
        if rows:
            yield rows


def documents(landed: Landed) -> Iterator[Any]:
    return (document_in(landed.read(label)) for label in landed.labels)


def document_in(body: bytes) -> Any:
    return decode(body) if body else []
