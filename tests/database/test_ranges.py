from datetime import UTC, date, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from blocks.database.columns import INSTANT, WALL_TIME
from blocks.warehouse.partitions import Partition
from flows.database_tables.ranges import DAY, MAX_INTERVALS, Axis, clipped, cover

HOUR = timedelta(hours=1)
MADRID = ZoneInfo("Europe/Madrid")
HOURLY = Axis(INSTANT, MADRID, HOUR)


def at(hours):
    return None if hours is None else datetime(2026, 1, 1, tzinfo=UTC) + HOUR * hours


def between(start, end):
    return Partition.between(at(start), at(end))


def test_a_first_run_has_one_partition_of_history():
    assert cover(HOURLY, [], None, at(3), at(1)) == [between(None, 1), between(1, 2), between(2, 3)]


def test_missed_intervals_are_caught_up_one_by_one():
    known = [between(None, 1), between(2, 2.5)]
    expected = [between(None, 1), between(1, 2), between(2, 2.5), between(2.5, 3), between(3, 4), between(4, 5)]
    assert cover(HOURLY, known, None, at(5), at(4)) == expected


def test_a_window_inside_a_known_partition():
    (history,) = cover(HOURLY, [between(1, 2), between(None, 9)], at(1), at(3))
    assert history == between(None, 9)
    assert clipped(history, at(1), at(3)) == between(1, 3)


def test_the_oldest_part_of_a_long_gap_is_one_partition():
    partitions = cover(HOURLY, [], at(-1_000_000), at(0))
    assert len(partitions) == MAX_INTERVALS
    assert partitions[0] == between(-1_000_000, 1 - MAX_INTERVALS)


quarters = st.integers(0, 40).map(lambda n: n / 4)
spans = st.tuples(st.none() | quarters, quarters).filter(lambda span: span[0] is None or span[0] < span[1])


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(spans, max_size=6), spans, quarters, st.booleans())
def test_partitions_cover_the_window_once_and_are_kept_by_the_next_run(known, window, history_end, explicit):
    start, end = map(at, window)
    known = [between(*span) for span in known]
    history = None if explicit and start else at(history_end)
    partitions = cover(HOURLY, known, start, end, history)
    inside = [clipped(partition, start, end) for partition in partitions]
    assert (inside[0].start, inside[-1].end) == (start, end)
    assert all(left.end == right.start for left, right in pairwise(inside))
    assert all(partition.start is None or partition.start < partition.end for partition in inside)
    assert cover(HOURLY, partitions, start, end, history) == partitions


def test_a_repeated_hour_ends_when_it_has_passed_twice():
    axis = Axis(WALL_TIME, MADRID, timedelta(minutes=30))
    assert axis.floor(datetime(2026, 10, 25, 0, 40, tzinfo=UTC)) == datetime(2026, 10, 25, 2, 30)
    assert axis.instant(datetime(2026, 10, 25, 2, 30)) == datetime(2026, 10, 25, 1, 30, tzinfo=UTC)


def test_dates_follow_the_databases_zone():
    axis = Axis(pa.date32(), MADRID, DAY)
    assert (axis.floor(at(23.5)), axis.ceiling(at(23.5)), axis.ceiling(at(23))) == (
        date(2026, 1, 2),
        date(2026, 1, 3),
        date(2026, 1, 2),
    )
    assert not axis.holds(between(0, 1))
    assert not Axis(WALL_TIME, MADRID, HOUR).holds(between(0, 1))
