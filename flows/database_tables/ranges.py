"""Cut a time column into partitions that never overlap, around those that the ledger already has."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pyarrow as pa

from blocks.warehouse.partitions import Partition

# Of a longer stretch that was never loaded, the oldest part is one partition.
MAX_INTERVALS = 5_000
DAY = timedelta(days=1)
# A Monday, so that weeks begin on one.
_ORIGIN = datetime(2001, 1, 1)  # noqa: DTZ001


@dataclass(frozen=True)
class Axis:
    """The values of a time column, and a grid of intervals on them.

    A column without a zone is cut by its own wall clock. An hour that daylight saving repeats is then one interval,
    and an hour that it skips is an empty one.
    """

    type: pa.DataType
    zone: ZoneInfo
    step: timedelta

    def floor(self, instant: datetime) -> date:
        """The start of the interval that holds `instant`."""
        return self._on_grid(self.value(instant))

    def ceiling(self, instant: datetime) -> date:
        """The first edge of an interval at or after `instant`."""
        value = self.value(instant, up=True)
        edge = self._on_grid(value)
        return edge if edge == value else edge + self.step

    def value(self, instant: datetime, *, up: bool = False) -> date:
        """What the column holds at `instant`. A date is rounded down, or `up`."""
        if pa.types.is_timestamp(self.type) and self.type.tz:
            return instant.astimezone(UTC)
        wall = instant.astimezone(self.zone).replace(tzinfo=None, fold=0)
        if pa.types.is_date(self.type):
            return wall.date() + DAY * (up and wall.time() != time.min)
        return wall

    def instant(self, value: date) -> datetime:
        """The last instant at which the column holds `value`."""
        moment = value if isinstance(value, datetime) else datetime.combine(value, time.min)
        if moment.tzinfo:
            return moment
        return max(moment.replace(tzinfo=self.zone, fold=fold).astimezone(UTC) for fold in (0, 1))

    def holds(self, partition: Partition) -> bool:
        """Whether a ledger's partition is a range of such values, and not one of an earlier time column."""
        sample, end = self.value(_ORIGIN.replace(tzinfo=UTC)), partition.end
        return type(end) is type(sample) and getattr(end, "tzinfo", None) == getattr(sample, "tzinfo", None)

    def cut(self, start: date, end: date) -> Iterator[Partition]:
        """`[start, end)` in intervals, of which the first and last may be short."""
        first, last = self._on_grid(start) + self.step, self._on_grid(end)
        count = (last - first) // self.step + 1
        inner = (first + self.step * n for n in range(max(0, count - MAX_INTERVALS), count))
        edges = dict.fromkeys([start, *inner, end])
        return (Partition.between(*bounds) for bounds in pairwise(edges))

    def _on_grid(self, value: date) -> date:
        origin = _ORIGIN.replace(tzinfo=value.tzinfo) if isinstance(value, datetime) else _ORIGIN.date()
        return origin + (value - origin) // self.step * self.step


def cover(
    axis: Axis, known: Iterable[Partition], start: date | None, end: date, history_end: date | None = None
) -> list[Partition]:
    """Partitions, in order, that between them hold `[start, end)`. The first and last may reach beyond it.

    Known partitions are kept as they are, and the gaps between them are cut into intervals. With `history_end`, all
    that comes before both it and the first known partition is one partition.
    """
    partitions: list[Partition] = []
    reached = start

    def fill_to(bound: date) -> None:
        at = reached
        if history_end and not partitions and (at is None or at < history_end):
            at = min(history_end, bound)
            partitions.append(Partition.between(reached, at))
        assert at is not None, "an open start needs a history_end"
        partitions.extend(axis.cut(at, bound))

    for partition in _outermost(known):
        assert partition.end is not None
        if reached is not None and partition.end <= reached:
            continue
        if partition.start is not None and partition.start >= end:
            break
        if partition.start is not None and (reached is None or reached < partition.start):
            fill_to(partition.start)
        elif partitions and partition.start != reached:
            # Two runs that planned at once left partitions that overlap.
            partition = Partition.between(reached, partition.end)
        partitions.append(partition)
        reached = partition.end
        if reached is not None and reached >= end:
            break
    if reached is None or reached < end:
        fill_to(end)
    return partitions


def clipped(partition: Partition, start: date | None, end: date) -> Partition:
    """The part of a partition inside `[start, end)`."""
    assert partition.end is not None
    starts = [bound for bound in (partition.start, start) if bound is not None]
    return Partition.between(max(starts, default=None), min(partition.end, end))


def stretches(partitions: Iterable[Partition]) -> list[tuple[date | None, date | None]]:
    """The bounds of each run of ranges that follow one another. The ranges are in order."""
    ranges = [partition for partition in partitions if partition.is_range]
    joints = {partition.start for partition in ranges} & {partition.end for partition in ranges}
    starts, ends = (p.start for p in ranges if p.start not in joints), (p.end for p in ranges if p.end not in joints)
    return list(zip(starts, ends, strict=True))


def _outermost(partitions: Iterable[Partition]) -> list[Partition]:
    """By start, and the longest first, so that a partition comes before those it contains."""
    longest_first = sorted(partitions, key=lambda partition: partition.end or date.max, reverse=True)
    return sorted(longest_first, key=lambda partition: (partition.start is not None, partition.start))
