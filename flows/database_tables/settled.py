"""Have the warehouse find where a table's settled history ends, so that planning does not grow with the years."""

from datetime import date, datetime, timedelta

import pyarrow as pa

from blocks.sql import literal
from blocks.warehouse import LEDGER, Partition, Warehouse
from blocks.warehouse.partitions import OPEN_END
from flows.database_tables.ranges import Axis
from flows.engine.source import Source

# So that a report still counts the recent intervals that are current.
ALWAYS_PLANNED = timedelta(days=7)


def settled_until(
    warehouse: Warehouse, source: Source, axis: Axis, lookback: timedelta, start: date | None, now: datetime
) -> date | None:
    """The start of an interval before which, from `start` on, nothing is missing or due. In doubt it is too early."""
    name = source.table.name
    if warehouse.columns(name) is None or warehouse.columns(LEDGER.name) is None:
        return None
    first, last = (
        _text(bound.isoformat() if bound else OPEN_END) for bound in (start, axis.floor(now - ALWAYS_PLANNED))
    )
    is_good = f"status = 'published' AND request_fingerprint = {_text(source.request_fingerprint(Partition.whole()))}"
    margin = -(-(lookback + _furthest_behind_utc(axis, now)) // timedelta(seconds=1))
    # An interval's id is its two ends, in ISO 8601, which sorts as time does.
    ((edge,),) = warehouse.ask(f"""
        WITH reads AS (
            SELECT SUBSTR(partition_id, 1, STRPOS(partition_id, '/') - 1) AS since,
                SUBSTR(partition_id, STRPOS(partition_id, '/') + 1) AS until,
                MAX(CASE WHEN {is_good} THEN as_of END) AS read_at,
                MAX(CASE WHEN {is_good} THEN recorded_at END) AS published_at,
                MAX(CASE WHEN NOT ({is_good}) THEN as_of END) AS other_read_at,
                MAX(CASE WHEN NOT ({is_good}) THEN recorded_at END) AS other_recorded_at
            FROM {LEDGER.name} WHERE table_name = {_text(name)} AND partition_id < {last} AND partition_id LIKE '%/%'
            GROUP BY partition_id
        ), intervals AS (
            SELECT since,
                MAX(until) OVER (ORDER BY since, until ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS reached,
                read_at >= TRY_CAST(until AS TIMESTAMPTZ) + INTERVAL ({margin}) SECOND AND (
                    other_read_at IS NULL OR other_read_at <= read_at AND other_recorded_at < published_at
                ) AS is_settled
            FROM reads WHERE until > {first}
        )
        SELECT MAX(since) FROM intervals WHERE since = reached AND since <= (
            SELECT COALESCE(MIN(since), {last}) FROM intervals
            WHERE NOT COALESCE(is_settled, FALSE) OR COALESCE(reached, {first}) < since
        )""")
    return source.table.partition(f"{OPEN_END}/{edge}").end if edge else None


def _furthest_behind_utc(axis: Axis, now: datetime) -> timedelta:
    """The SQL reads a bound with no zone as UTC. The true instant is at most this much later."""
    if pa.types.is_timestamp(axis.type) and axis.type.tz:
        return timedelta()
    moments = (now - timedelta(weeks=weeks) for weeks in range(0, 1040, 2))
    return max(-(moment.astimezone(axis.zone).utcoffset() or timedelta()) for moment in moments)


def _text(value: str) -> str:
    return literal(value, "duckdb")
