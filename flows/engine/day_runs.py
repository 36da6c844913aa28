"""Runs of consecutive days."""

from collections.abc import Iterable
from datetime import date, timedelta


def days_between(first: date, last: date) -> list[date]:
    return [first + timedelta(offset) for offset in range((last - first).days + 1)]


def windows(days: Iterable[date], longest: int | None = None) -> list[list[date]]:
    """Runs of consecutive days, in order."""
    runs: list[list[date]] = []
    for day in sorted(days):
        if runs and (day - runs[-1][-1]).days == 1 and len(runs[-1]) != longest:
            runs[-1].append(day)
        else:
            runs.append([day])
    return runs


def spans(days: Iterable[date]) -> str:
    """Days for a message: "2026-03-01 to 2026-03-04, 2026-03-09"."""
    return ", ".join(str(run[0]) if len(run) == 1 else f"{run[0]} to {run[-1]}" for run in windows(days))
