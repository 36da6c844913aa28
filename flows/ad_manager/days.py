"""Which of the network's days a run looks at."""

from collections.abc import Collection
from datetime import UTC, date, datetime, time, timedelta, tzinfo

from blocks.errors import BadInput
from flows.engine.day_runs import days_between

FIRST_RUN_DAYS = 3
CATCH_UP_DAYS = 90
EARLIEST_DAY = date(2000, 1, 1)


def chosen_days(start: date | None, end: date | None, today: date) -> list[date]:
    """The days of --start and --end, of which at least one is given."""
    last = end or today - timedelta(1)
    for day in (start or last, last):
        if not EARLIEST_DAY <= day <= today:
            raise BadInput(
                f"There is no report for {day}: choose days from {EARLIEST_DAY} to the network's today, {today}."
            )
    first = start or last - timedelta(FIRST_RUN_DAYS - 1)
    if first > last:
        raise BadInput(f"--start {first} is after {'--end' if end else 'the last complete day,'} {last}.")
    return days_between(first, last)


def recent_days(known: Collection[date], today: date) -> list[date]:
    """The last complete days, and before them every day since the first that is `known`, within the catch-up span."""
    first = min((today - timedelta(FIRST_RUN_DAYS), *known))
    return days_between(max(first, today - timedelta(CATCH_UP_DAYS)), today - timedelta(1))


def old_gaps(known: Collection[date], done: Collection[date], today: date) -> list[date]:
    """Days since the first that is `known` which are not done, and which are too old to be caught up."""
    too_old = days_between(max(min(known, default=today), EARLIEST_DAY), today - timedelta(CATCH_UP_DAYS + 1))
    return [day for day in too_old if day not in done]


def settles_at(day: date, zone: tzinfo, settle_days: int) -> datetime:
    """`settle_days` after the day has ended in the network's time zone."""
    return datetime.combine(day + timedelta(settle_days + 1), time(), zone).astimezone(UTC)
