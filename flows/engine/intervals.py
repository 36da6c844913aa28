"""Stretches of time."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from blocks.errors import BadInput

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Interval:
    """`[start, end)`, zone-aware."""

    start: datetime
    end: datetime

    def __post_init__(self) -> None:
        if self.start >= self.end:
            raise BadInput(f"The start ({self.start}) must be before the end ({self.end}).")

    @classmethod
    def before(cls, moment: datetime, period: timedelta) -> "Interval":
        """The last whole period that had ended at `moment`."""
        end = floor(moment, period)
        return cls(end - period, end)

    def steps(self, period: timedelta) -> Iterator["Interval"]:
        """The whole periods that touch this interval."""
        start = floor(self.start, period)
        while start < self.end:
            yield Interval(start, start := start + period)


def floor(moment: datetime, period: timedelta) -> datetime:
    """The start of the period that holds `moment`. Periods count from 1970 in UTC, so clock changes move none."""
    return _EPOCH + (moment - _EPOCH) // period * period
