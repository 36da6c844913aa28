"""What the ledger says of each table, summed up by the warehouse so that a long history costs little."""

import json
from collections import Counter
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from typing import Any, Literal

from blocks.sql import literal
from blocks.warehouse import LEDGER, Load, Warehouse
from flows.engine.day_runs import days_between

MAX_PROBLEMS = 10_000
MONTHS_SHOWN = 24
# Yesterday may not have ended where the vendor is, nor today's run have happened.
GRACE = timedelta(days=2)

# From best to worst. A day shows the worst state of its partitions, but is empty only if all of them are.
STATES = ("empty", "loaded", "missing", "held", "failed")

_LATEST = "ROW_NUMBER() OVER (PARTITION BY table_name, partition_id ORDER BY as_of DESC, recorded_at DESC) = 1"
_STATE = "CASE WHEN status <> 'published' THEN status WHEN row_count = 0 THEN 'empty' ELSE 'loaded' END"


@dataclass
class TableStatus:
    """`calendar` has a state for each day, or first of a month, that is or should be loaded."""

    name: str
    layout: dict[str, Any]
    origin: str
    fetched_at: datetime | None
    first_day: date | None
    last_day: date | None
    counts: Counter[str] = field(default_factory=Counter)
    calendar: dict[date, str] = field(default_factory=dict)
    problems: list[Load] = field(default_factory=list)

    @property
    def unit(self) -> Literal["month", "day", "interval"] | None:
        column, by = self.layout.get("date_column"), self.layout.get("partition_by")
        if not column or (by and column not in by) or not (by or self.origin or self.first_day):
            return None
        return "interval" if not by else "month" if column == "month" else "day"

    def mark(self, day: date, state: str) -> None:
        self.calendar[day] = max(self.calendar.get(day, state), state, key=STATES.index)

    @property
    def missing(self) -> list[date]:
        return sorted(day for day, state in self.calendar.items() if state == "missing")


def first_month(start: date, end: date) -> date:
    year, month = divmod(end.year * 12 + end.month - MONTHS_SHOWN, 12)
    return min(date(year, month + 1, 1), start.replace(day=1))


def read_status(warehouse: Warehouse, start: date, end: date, today: date) -> list[TableStatus]:
    if warehouse.columns(LEDGER.name) is None:
        return []
    overview = f"""
        SELECT table_name, MAX_BY(layout, recorded_at), MAX(origin),
            MAX(CASE WHEN status = 'published' THEN as_of END), MIN(day), MAX(day)
        FROM {LEDGER.name} GROUP BY table_name ORDER BY table_name"""
    tables = {
        name: TableStatus(name, json.loads(layout or "{}"), origin or "", *times)
        for name, layout, origin, *times in warehouse.ask(overview)
    }
    shown = _shown(list(tables.values()), start, end)
    reached = _fill_calendars(warehouse, tables, shown)
    _mark_gaps_between_intervals(warehouse, tables, shown)
    for table in tables.values():
        first = first_month(start, end) if table.unit == "month" else start
        _mark_absent(table, first, min(end, today - GRACE), reached.get(table.name))
        table.calendar = {day: state for day, state in sorted(table.calendar.items()) if first <= day <= end}
    problems = f"""
        SELECT {", ".join(f"l.{name}" for name in Load._fields)} FROM {LEDGER.name} AS l
        WHERE partition_id IN (SELECT partition_id FROM {LEDGER.name} WHERE status <> 'published')
        QUALIFY {_LATEST} AND status <> 'published' ORDER BY table_name, partition_id LIMIT {MAX_PROBLEMS}"""
    for load in map(Load._make, warehouse.ask(problems)):
        tables[load.table_name].problems.append(load)
    return list(tables.values())


def _shown(tables: list[TableStatus], start: date, end: date) -> str:
    """The latest load of each partition that the calendars touch. An interval's id is its two ends."""

    def among(unit: str) -> str:
        names = [literal(table.name, "duckdb") for table in tables if table.unit == unit]
        return f"table_name IN ({', '.join(names)})" if names else "FALSE"

    since, until = (
        f"CASE WHEN {among('interval')} THEN {part} END" for part in (_end_of_id("^[^/]*"), _end_of_id("[^/]*$"))
    )
    return f"""(
        SELECT table_name, day, {_STATE} AS state, {since} AS since, {until} AS until FROM {LEDGER.name}
        WHERE day IS NULL OR day <= DATE '{end}' AND (
            day >= DATE '{start}' OR {among("month")} AND day >= DATE '{first_month(start, end)}'
            OR {among("interval")} AND SUBSTR(partition_id, STRPOS(partition_id, '/') + 1) >= '{start}'
        )
        QUALIFY {_LATEST}
    )"""


def _end_of_id(pattern: str) -> str:
    return f"CASE WHEN STRPOS(partition_id, '/') > 0 THEN REGEXP_EXTRACT(partition_id, '{pattern}') END"


def _fill_calendars(warehouse: Warehouse, tables: dict[str, TableStatus], shown: str) -> dict[str, date]:
    """Returns the last day that each table's intervals reach."""
    reached: dict[str, date] = {}
    cells = f"SELECT table_name, day, state, COUNT(*), MAX(until) FROM {shown} AS shown GROUP BY table_name, day, state"
    for name, day, state, count, until in warehouse.ask(cells):
        table = tables[name]
        table.counts[state] += count
        last = _last_day(until) if until and until[0].isdigit() else day
        if last:
            reached[name] = max(last, reached.get(name, last))
            # An interval with no start holds all of history, of which the calendar shows a year at most.
            for covered in days_between(day or last - timedelta(days=366), last):
                table.mark(covered, state)
    return reached


def _mark_gaps_between_intervals(warehouse: Warehouse, tables: dict[str, TableStatus], shown: str) -> None:
    if not any(table.unit == "interval" for table in tables.values()):
        return
    gaps = f"""
        SELECT table_name, since, MAX(until) OVER (
            PARTITION BY table_name ORDER BY since, until ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        ) AS covered_until
        FROM {shown} AS shown WHERE since IS NOT NULL QUALIFY covered_until < since"""
    for name, resumes, stops in warehouse.ask(gaps):
        for day in days_between(date.fromisoformat(stops[:10]), _last_day(resumes)):
            tables[name].mark(day, "missing")


def _mark_absent(table: TableStatus, first: date, last: date, reached: date | None) -> None:
    """Days with no partition at all, from the table's first one on."""
    if not (table.unit and table.first_day and table.last_day):
        return
    # Which month should be out by now is the vendor's to say.
    last = table.last_day if table.unit == "month" else max(last, reached or last)
    for day in days_between(max(first, table.first_day), last):
        if day not in table.calendar and (table.unit != "month" or day.day == 1):
            table.mark(day, "missing")


def _last_day(end: str) -> date:
    return (datetime.fromisoformat(end) - timedelta(microseconds=1)).date()
