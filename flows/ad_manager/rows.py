"""From a landing to rows. Each landing says how to read it, so one table can be rebuilt from all three ways in."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from datetime import date
from typing import Any, Literal, Self

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from isal import igzip

from blocks.errors import LakewardError
from flows.ad_manager.csv_dump import CsvDump
from flows.ad_manager.fields import DAY, Field
from flows.ad_manager.pages import parse_page
from flows.engine.landings import Landed
from flows.engine.source import Parsed


class Reading(msgspec.Struct, frozen=True):
    """A request's stored `params`. `skipped` are days of a user's file that this request leaves alone."""

    way: Literal["api", "script", "file"]
    fields: list[Field]
    currency: str | None
    date_format: str | None = None
    skipped: list[date] = []
    network: str | None = None

    @classmethod
    def of(cls, params: dict[str, Any]) -> Self:
        return msgspec.convert(params, cls)

    def params(self) -> dict[str, Any]:
        return dict(msgspec.to_builtins(self))


def file_label(number: int, name: str) -> str:
    return f"{number}.{name}"


def parse(landed: Landed) -> Parsed:
    reading = Reading.of(landed.params)
    if reading.way == "api":
        pages = (igzip.decompress(landed.read(label)) for label in landed.labels)
        # The run completed and its total was verified, so a day with no rows has none.
        return Parsed((parse_page(page, reading.fields, reading.currency) for page in pages), confirms_empty=True)
    failed: dict[str, str] = {}
    return Parsed(_file_rows(landed, reading, failed), failed=failed)


def _file_rows(landed: Landed, reading: Reading, failed: dict[str, str]) -> Iterator[pa.RecordBatch]:
    skipped = pa.array(reading.skipped, pa.date32())
    with ExitStack() as paths:
        dumps = [
            CsvDump(
                paths.enter_context(landed.path(label)),
                label.partition(".")[2],
                reading.fields,
                {},
                reading.date_format,
            )
            for label in landed.labels
        ]
        for dump in dumps:
            _check_columns(dump, reading)
        failed.update({str(day): reason for day, reason in _clashes(dumps).items()})
        for dump in dumps:
            for batch in dump.batches(reading.fields, reading.currency):
                yield batch.filter(pc.invert(pc.is_in(batch[DAY.column], skipped))) if reading.skipped else batch


def _check_columns(dump: CsvDump, reading: Reading) -> None:
    found, declared = set(dump.fields), set(reading.fields)
    if found - declared or (reading.way == "script" and found != declared):
        differing = ", ".join(sorted(field.name for field in found ^ declared))
        names = {
            role: ", ".join(field.name for field in dump.fields if field.role == role)
            for role in ("dimension", "metric")
        }
        raise LakewardError(
            f"{dump.label} and the report's definition differ in {differing}. "
            f"The file has `dimensions: [{names['dimension']}]` and `metrics: [{names['metric']}]`."
        )


def _clashes(dumps: Sequence[CsvDump]) -> dict[date, str]:
    """Files may each hold a part of a day. Two that describe the same thing would have it counted twice."""
    holders: dict[date, list[CsvDump]] = {}
    for dump in dumps if len(dumps) > 1 else ():
        for day in dump.days():
            holders.setdefault(day, []).append(dump)
    shared = {day: files for day, files in holders.items() if len(files) > 1}
    clashing = {day for day, files in shared.items() if len({frozenset(dump.fields) for dump in files}) > 1}
    if compared := shared.keys() - clashing:
        clashing |= _days_with_a_row_twice(dumps, pa.array(compared, pa.date32()))
    return {
        day: f"{' and '.join(dump.label for dump in shared[day])} overlap, and loading both would count it twice. "
        "Load only the one to keep."
        for day in clashing
    }


def _days_with_a_row_twice(dumps: Sequence[CsvDump], days: pa.Array) -> set[date]:
    every = dict.fromkeys(field for dump in dumps for field in dump.fields)
    # Arrow cannot group by a list. Leaving one out can only find more clashes, never fewer.
    dimensions = [field for field in every if field.role == "dimension" and not field.kind.endswith("_list")]
    keys = pa.Table.from_batches(
        batch.append_column("_file", pa.repeat(number, len(batch))).filter(pc.is_in(batch[DAY.column], days))
        for number, dump in enumerate(dumps)
        for batch in dump.batches(dimensions, None)
    )
    files = keys.group_by(keys.column_names[:-1]).aggregate([("_file", "min"), ("_file", "max")])
    return set(files[DAY.column].filter(pc.not_equal(files["_file_min"], files["_file_max"])).unique().to_pylist())
