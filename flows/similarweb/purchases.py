"""Which requests buy the missing figures, and what they cost."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import groupby
from typing import NamedTuple

from blocks.similarweb import Series


class MetricMonth(NamedTuple):
    """One metric of one series for one month: the unit that is bought, checked and replaced."""

    series: Series
    metric: str
    month: date


@dataclass(frozen=True, order=True)
class Purchase:
    """Some metrics of one series, for a run of months."""

    series: Series
    first: date
    last: date
    metrics: tuple[str, ...]

    def covers(self) -> list[MetricMonth]:
        return [
            MetricMonth(self.series, metric, month)
            for metric in self.metrics
            for month in months_between(self.first, self.last)
        ]

    def __str__(self) -> str:
        months = f"{self.first:%Y-%m}" + (f" to {self.last:%Y-%m}" if self.last != self.first else "")
        return f"{self.series.domain} {self.series.country} {self.series.device} {months} {', '.join(self.metrics)}"


def months_between(first: date, last: date) -> list[date]:
    """The first day of each month, both ends included."""
    return [date(n // 12, n % 12 + 1, 1) for n in range(_month_number(first), _month_number(last) + 1)]


def periods_between(first: date, last: date, granularity: str) -> int:
    """The most periods that a reply for these months can hold. A week counts if any of its days does."""
    if granularity == "monthly":
        return _month_number(last) - _month_number(first) + 1
    days = ((last.replace(day=1) + timedelta(days=31)).replace(day=1) - first).days
    return days if granularity == "daily" else -(-(first.weekday() + days) // 7)


def plan_purchases(missing: Iterable[MetricMonth], *, join_metrics: bool) -> list[Purchase]:
    """Buy each missing figure once and no other, joining neighbouring months and metrics that lack the same ones."""
    months: dict[tuple[Series, str], set[date]] = defaultdict(set)
    for series, metric, month in missing:
        months[series, metric].add(month)

    metrics: dict[tuple[Series, date, date], list[str]] = defaultdict(list)
    for (series, metric), lacking in months.items():
        for _, neighbours in groupby(enumerate(sorted(lacking)), lambda pair: _month_number(pair[1]) - pair[0]):
            run = [month for _, month in neighbours]
            metrics[series, run[0], run[-1]].append(metric)

    return sorted(
        Purchase(*span, together)
        for span, names in metrics.items()
        for together in ([tuple(sorted(names))] if join_metrics else [(name,) for name in names])
    )


def _month_number(day: date) -> int:
    return day.year * 12 + day.month - 1
