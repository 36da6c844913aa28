"""Which days the partitions that are due fall on."""

from collections.abc import Iterable
from datetime import date, datetime, timedelta, tzinfo

from blocks.warehouse import Partition
from flows.engine.day_runs import days_between


def days_of(partitions: Iterable[Partition], zone: tzinfo, start: date, end: date) -> set[date]:
    """The days from `start` to `end` that the partitions touch. Those with no place in time touch none."""
    days = set()
    for partition in partitions:
        if partition.is_range:
            first = max(start, _day(partition.start, zone)) if partition.start else start
            last = min(end, _day_before(partition.end, zone)) if partition.end else end
            days.update(days_between(first, last))
        elif partition.day:
            days.add(partition.day)
    return days


def _day(moment: date, zone: tzinfo) -> date:
    if not isinstance(moment, datetime):
        return moment
    return (moment.astimezone(zone) if moment.tzinfo else moment).date()


def _day_before(end: date, zone: tzinfo) -> date:
    return _day(end - (timedelta(microseconds=1) if isinstance(end, datetime) else timedelta(days=1)), zone)
