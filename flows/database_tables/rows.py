"""Read an extract's rows, and look for those that have left their range."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from blocks.database.conversion import Outgrown
from blocks.database.keys import still_present
from blocks.database.snapshot import Snapshot
from blocks.errors import LakewardError
from blocks.warehouse import Partition
from flows.database_tables import probes
from flows.database_tables.extract import EARLIEST, LATEST, Extract
from flows.database_tables.hashing import hashed
from flows.engine.source import Scan, Whereabouts

KEYS_AT_ONCE = 900


@contextmanager
def scan(extract: Extract, *, may_probe: bool = True) -> Iterator[Scan]:
    reader, by = extract.reader, extract.ranged_by
    is_plain = extract.shape.takes_everything and (not by or by.column.type == by.column.catalogue_type)
    may_probe = may_probe and is_plain and extract.name.name in probes.tables_worth_probing(reader)
    # Another key gives other hashes, though no row has changed.
    key_mark = hashed(extract.hash_key, pa.array([""]))[0].as_py() if extract.settings.hash_columns else ""
    with reader.snapshot(extract.name, extract.query(EARLIEST, EARLIEST)) as snapshot:
        salt = probes.salt_of(reader, snapshot, extract.name) if may_probe else None
        probe = partial(probes.probe, snapshot, reader.quote_table(extract.name), by) if salt else None
        outline = partial(_outline, extract, snapshot) if salt and by else None
        yield Scan(partial(_read, extract, snapshot, bool(salt)), probe, f"{salt} {key_mark} {reader.zone}", outline)


def fit(extract: Extract, ranges: Sequence[Partition]) -> None:
    """Widen the columns until they hold these rows, for a caller that cannot start again. It takes a read."""
    extract.plan(extract.reader.fitted(extract.columns, _sources(extract, ranges, is_versioned=False)))


def _sources(extract: Extract, ranges: Sequence[Partition], *, is_versioned: bool) -> list[str]:
    if extract.template.uses_bounds:
        return [_interval(extract, each) for each in ranges]
    return [_all(extract, ranges, is_versioned)]


def _read(
    extract: Extract, snapshot: Snapshot, is_versioned: bool, ranges: Sequence[Partition]
) -> Generator[pa.RecordBatch, None, None]:
    columns, one_by_one = [*extract.columns, *[probes.VERSION] * is_versioned], extract.template.uses_bounds
    sources = _sources(extract, ranges, is_versioned=is_versioned)
    with _noting_outgrown(extract), closing(snapshot.read(columns, sources)) as batches:
        for index, batch in batches:
            own = zip(extract.columns, batch.columns, strict=False)
            values = [hashed(extract.hash_key, each) if extract.is_hashed(column) else each for column, each in own]
            if extract.time and extract.time.ticks:
                values.append(extract.time.times(batch))
            if one_by_one and ranges[index].is_range:
                _refuse_strays(extract, batch, ranges[index])
            rows = pa.RecordBatch.from_arrays(values, schema=extract.table.schema)
            yield rows.append_column(probes.VERSION.name, batch.column(probes.VERSION.name)) if is_versioned else rows


def _outline(
    extract: Extract, snapshot: Snapshot, ranges: Sequence[Partition]
) -> Generator[pa.RecordBatch, None, None]:
    by, mirror = extract.ranged_by, extract.table.mirror
    assert by and mirror
    columns = [*(c for c in extract.columns if by.column.name in (c.name, c.original_of)), probes.VERSION]
    sources = _sources(extract, ranges, is_versioned=True)
    with _noting_outgrown(extract), closing(snapshot.read(columns, sources)) as batches:
        for _, batch in batches:
            yield pa.record_batch([by.times(batch), batch.columns[-1]], [mirror.column, probes.VERSION.name])


@contextmanager
def _noting_outgrown(extract: Extract) -> Iterator[None]:
    try:
        yield
    except Outgrown as outgrown:
        needed = {column.name: column for column in (*extract.columns, *outgrown.columns) if column != probes.VERSION}
        extract.outgrown = list(needed.values())
        raise


def _all(extract: Extract, ranges: Sequence[Partition], is_versioned: bool) -> str:
    """One query for all the ranges, so that a table with no index on the column is scanned once."""
    rows = extract.relation()
    if is_versioned:
        table = extract.reader.quote_table(extract.name)
        rows = f"(\nSELECT *, {probes.VERSION_SQL} AS {probes.VERSION.name} FROM {table}\n) source"
    condition = extract.ranged_by.within(list(ranges)) if extract.ranged_by else None
    return f"{rows} WHERE {condition}" if condition else rows


def _interval(extract: Extract, interval: Partition) -> str:
    assert extract.axis and extract.time
    earliest, latest = map(extract.axis.value, (EARLIEST, LATEST))
    if not interval.is_range:
        return f"{extract.relation(earliest, earliest)} WHERE {extract.time.undated}"
    return f"{extract.relation(interval.start or earliest, interval.end or latest)} WHERE NOT ({extract.time.undated})"


def _refuse_strays(extract: Extract, batch: pa.RecordBatch, interval: Partition) -> None:
    assert extract.time
    name = extract.time.column.name
    for found in filter(None, pc.min_max(extract.time.times(batch)).as_py().values()):
        if (interval.end and found >= interval.end) or (interval.start and found < interval.start):
            raise LakewardError(
                f"For {interval.id} the query returned a row of {found}. Write its condition as "
                f"{name} >= {{interval_start}} AND {name} < {{interval_end}}."
            )


def undated_rows(extract: Extract) -> int:
    """How many rows of the table itself, whatever the template leaves of it, have no time."""
    reader, time = extract.reader, extract.time
    if not time or time.column.name not in (column.name for column in reader.columns(extract.name)):
        return 0
    return int(reader.query(f"SELECT COUNT(*) FROM {reader.quote_table(extract.name)} WHERE {time.undated}").rows[0][0])


def seek(extract: Extract, window: Partition, keys: pa.RecordBatch) -> list[Whereabouts]:
    """Whether the source has the keys anywhere in the window, or among its undated rows."""
    assert extract.axis and extract.time
    reader, wanted = extract.reader, _tuples(keys)
    rows = extract.relation(*map(extract.axis.value, (EARLIEST, LATEST)))
    within = extract.time.within([window, Partition.undated()]) or "1 = 1"
    names = ", ".join(reader.quote(column.name) for column in extract.key)
    lists = (
        ", ".join(f"({', '.join(map(reader.constant, key))})" for key in wanted[first : first + KEYS_AT_ONCE])
        for first in range(0, len(wanted), KEYS_AT_ONCE)
    )
    sources = [f"{rows} WHERE ({names}) IN ({listed}) AND ({within})" for listed in lists]
    with reader.snapshot(extract.name, extract.query(EARLIEST, EARLIEST)) as snapshot:
        present = {key for _, batch in snapshot.read(extract.key, sources) for key in _tuples(batch)}
        absent = [key for key in wanted if key not in present]
        # The source has matched some key that is spelt otherwise, as it may under a collation.
        is_loose = not present.issubset(wanted)
        respelt = set(still_present(reader, snapshot, rows, extract.key, absent) if is_loose else ())
    return ["present" if key in present else "respelt" if key in respelt else "gone" for key in wanted]


def _tuples(batch: pa.RecordBatch) -> list[tuple[object, ...]]:
    return list(zip(*batch.to_pydict().values(), strict=True))
