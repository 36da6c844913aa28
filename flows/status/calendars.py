"""Calendars as rows of cells, for the terminal and for the page."""

import calendar
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime

from flows.status.ledger_view import TableStatus

SIGNS = {"loaded": "#", "empty": "o", "missing": "?", "held": "H", "failed": "F", "": "."}
LEGEND = "  ".join(f"{sign} {state or 'not expected'}" for state, sign in SIGNS.items())


@dataclass(frozen=True)
class Cell:
    label: str
    number: int
    state: str


def calendar_rows(table: TableStatus) -> list[tuple[str, list[Cell]]]:
    """A row for each month of days, or for each year of months."""
    if table.unit == "month":
        years = sorted({day.year for day in table.calendar})
        return [(str(year), [_cell(table, date(year, month, 1)) for month in range(1, 13)]) for year in years]
    months = sorted({day.replace(day=1) for day in table.calendar})
    return [
        (
            f"{month:%Y-%m}",
            [_cell(table, month.replace(day=n + 1)) for n in range(calendar.monthrange(month.year, month.month)[1])],
        )
        for month in months
    ]


def _cell(table: TableStatus, day: date) -> Cell:
    label, number = (f"{day:%Y-%m}", day.month) if table.unit == "month" else (str(day), day.day)
    return Cell(label, number, table.calendar.get(day, ""))


def as_text(tables: Sequence[TableStatus]) -> str:
    lines = []
    for table in tables:
        if rows := calendar_rows(table):
            lines.append(f"{table.name}, by {'month' if table.unit == 'month' else 'day'}")
            lines += [f"  {title:<8}{''.join(SIGNS[cell.state] for cell in cells)}" for title, cells in rows]
    return "\n".join([*lines, LEGEND]) if lines else ""


def age(moment: datetime | None, now: datetime) -> str:
    if moment is None:
        return "never"
    minutes = max(0, int((now - moment).total_seconds() // 60))
    if minutes < 120:
        return f"{minutes} min ago"
    return f"{minutes // 60} h ago" if minutes < 2880 else f"{minutes // 1440} days ago"
