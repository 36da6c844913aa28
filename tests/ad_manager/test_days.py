from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from blocks.errors import BadInput
from flows.ad_manager.days import chosen_days, old_gaps, recent_days, settles_at
from flows.engine.day_runs import days_between, spans, windows

TODAY = date(2026, 6, 10)
past_days = st.sets(st.integers(1, 200).map(lambda age: TODAY - timedelta(age)))


def test_a_first_run_takes_the_last_three_complete_days():
    assert spans(recent_days([], TODAY)) == "2026-06-07 to 2026-06-09"


@given(past_days.filter(bool))
def test_every_day_since_the_first_is_done_or_wanted_or_reported(done):
    wanted, gaps = recent_days(done, TODAY), old_gaps(done, done, TODAY)
    assert set(days_between(min(done), TODAY - timedelta(1))) <= {*done, *wanted, *gaps}
    assert len(wanted) <= 90
    assert not set(gaps) & {*done, *wanted}


@given(past_days, st.integers(1, 40))
def test_windows_hold_each_day_once_and_no_other(days, longest):
    runs = windows(days, longest)
    assert [day for run in runs for day in days_between(run[0], run[-1])] == sorted(days)
    assert all(len(run) <= longest for run in runs)


def test_a_day_settles_at_the_networks_midnight_across_a_clock_change():
    assert settles_at(date(2026, 3, 1), ZoneInfo("America/New_York"), 15) == datetime(2026, 3, 17, 4, tzinfo=UTC)


def test_one_bound_is_enough():
    assert spans(chosen_days(date(2026, 6, 1), None, TODAY)) == "2026-06-01 to 2026-06-09"
    assert spans(chosen_days(None, date(2026, 6, 3), TODAY)) == "2026-06-01 to 2026-06-03"


@pytest.mark.parametrize(
    ("start", "end"), [(TODAY, date(2026, 6, 1)), (None, date(2026, 6, 11)), (date(26, 6, 1), None), (None, date.min)]
)
def test_impossible_bounds_are_refused(start, end):
    with pytest.raises(BadInput):
        chosen_days(start, end, TODAY)
