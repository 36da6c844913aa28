"""The ledger check: does each partition still have the rows that were published?"""

import json
from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from blocks.errors import LakewardError
from blocks.sql import literal, quote
from blocks.warehouse import LEDGER, Load, Partition
from blocks.warehouse.ledger import latest_loads_sql
from blocks.warehouse.partitions import OPEN_END, UNDATED, WHOLE
from flows.engine.checks.kinds import LedgerCheck
from flows.engine.checks.measures import Connection
from flows.engine.checks.values import as_instant
from flows.engine.checks.verdicts import Finding, no_rows

Span = tuple[datetime, datetime]
_ALL_TIME = (datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC))
_PARTITIONS_SHOWN = 5


def compare(check: LedgerCheck, warehouse: Connection) -> Finding:
    condition = f"LOWER(table_name) = {literal(check.table.lower(), warehouse.dialect)} AND status = 'published'"
    found = warehouse.query(latest_loads_sql(quote(LEDGER.name, warehouse.dialect), condition), None)
    loads = sorted(map(Load._make, found.rows), key=lambda load: (load.recorded_at, load.as_of), reverse=True)
    if not loads:
        return no_rows(check.allow_empty, where=f" in the ledger for the table {check.table}")
    if not loads[0].layout:
        raise LakewardError(f"the ledger does not say how {check.table} is partitioned; publish to it once more")
    layout = json.loads(loads[0].layout)
    table = quote(loads[0].table_name, warehouse.dialect)
    if layout["partition_by"]:
        counts, compared = _count_by_value(warehouse, table, layout["partition_by"]), {i.partition_id for i in loads}
    else:
        counts = _count_by_range(warehouse, table, layout["date_column"], list(_not_overwritten(loads)))
        compared = set(counts)

    wrong: list[dict[str, Any]] = []
    published_later = 0
    for load in loads:
        published, present = load.row_count or 0, counts.get(load.partition_id, 0)
        # A later load may have taken a key from this partition, and a merge leaves earlier rows in place.
        too_few = present < published - (published_later if layout["rows_move"] else 0)
        if load.partition_id in compared and (too_few or (present > published and not layout["merge"])):
            wrong.append({"partition": load.partition_id, "published": published, "present": present})
        published_later += published
    wrong += [{"partition": id, "published": 0, "present": n} for id, n in counts.items() if id not in compared]

    message = f"{len(wrong):,} of {len(compared | counts.keys()):,} partitions differ from the ledger"
    if wrong:
        message += ": {partition} has {present:,} rows, expected {published:,}".format_map(wrong[0])
        message += "; load them again with --refresh"
    return Finding(not wrong, message, len(wrong), "= 0", sum(counts.values()), wrong[:_PARTITIONS_SHOWN])


def _count_by_value(warehouse: Connection, table: str, names: Sequence[str]) -> dict[str, int]:
    columns = ", ".join(quote(name, warehouse.dialect) for name in names)
    found = warehouse.query(f"SELECT COUNT(*), {columns} FROM {table} GROUP BY {columns}", None)
    return {Partition.of(*values).id: count for count, *values in found.rows}


def _span(id: str) -> Span:
    if id == WHOLE:
        return _ALL_TIME
    start, end = (as_instant(bound) or open_end for bound, open_end in zip(id.split("/"), _ALL_TIME, strict=True))
    return start, end


def _not_overwritten(newest_first: Sequence[Load]) -> Iterator[str]:
    """The ranges that no later load overlaps. The counts of the others no longer describe the table."""
    starts: list[datetime] = []
    ends: list[datetime] = []
    for load in newest_first:
        if load.partition_id == UNDATED:
            yield UNDATED
            continue
        start, end = _span(load.partition_id)
        if bisect_left(starts, end) == bisect_right(ends, start):  # Every range begun by its end is over by its start.
            yield load.partition_id
        if load.partition_id == WHOLE:
            return
        insort(starts, start)
        insort(ends, end)


def _count_by_range(warehouse: Connection, table: str, date_column: str | None, ids: Sequence[str]) -> dict[str, int]:
    if WHOLE in ids:
        return {WHOLE: warehouse.query(f"SELECT COUNT(*) FROM {table}", None).rows[0][0]}
    column = quote(str(date_column), warehouse.dialect)
    ranges = sorted((id for id in ids if id != UNDATED), key=_span)

    def bound(sign: str, text: str) -> str:
        return "TRUE" if text == OPEN_END else f"{column} {sign} {literal(text.replace('T', ' '), warehouse.dialect)}"

    def position(first: int, last: int) -> str:
        """A binary search, so that the work for a row hardly grows with the number of partitions."""
        if first == last:
            start, end = ranges[first].split("/")
            return f"CASE WHEN {bound('>=', start)} AND {bound('<', end)} THEN {first} END"
        middle = (first + last) // 2
        before = bound("<", ranges[middle].split("/")[1])
        return f"CASE WHEN {before} THEN {position(first, middle)} ELSE {position(middle + 1, last)} END"

    place = f"CASE WHEN {column} IS NULL THEN -1 ELSE {position(0, len(ranges) - 1) if ranges else 'NULL'} END"
    counts = dict(warehouse.query(f"SELECT {place}, COUNT(*) FROM {table} GROUP BY 1", None).rows)
    undated = {UNDATED: counts.get(-1, 0)} if UNDATED in ids else {}
    return {id: counts.get(number, 0) for number, id in enumerate(ranges)} | undated
