import numpy as np
import pandas as pd
import pytest

from rulray.forecasting.grid import parse_step, to_series


def micros(stamps):
    return pd.DatetimeIndex(stamps).as_unit("us").asi8.astype(float)


@pytest.mark.parametrize("frequency", ["MS", "ME", "QS", "YE", "W", "D", "B", "30D", "h", "15min", "bh"])
@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_future_times_follow_the_calendar(frequency, zone):
    stamps = micros(pd.date_range("2024-02-25", periods=160, freq=frequency, tz=zone))
    kept = np.delete(np.arange(120), 7)
    series = to_series(stamps[kept], kept.astype(float), "zoned" if zone else "local", zone=zone)
    assert series.grid.times(np.arange(1, 41)).tolist() == stamps[120:].tolist()
    assert np.flatnonzero(np.isnan(series.values)).tolist() == [7]


@pytest.mark.parametrize(("step", "rule"), [("1h", "h"), ("days", "D"), ("month", "MS"), ("week", "W-MON")])
def test_resampling_matches_pandas(step, rule):
    random = np.random.default_rng(0)
    stamps = pd.Timestamp("2024-01-03") + pd.to_timedelta(np.sort(random.uniform(0, 70, 900)), "D").round("s")
    readings = pd.Series(random.normal(size=900), stamps)
    expected = readings.resample(rule, closed="left", label="left").mean()
    expected = expected[:-1] if step in ("week", "month") else expected  # the readings end early in those
    series = to_series(micros(stamps), readings.to_numpy(), "local", parse_step(step, "local"))
    np.testing.assert_allclose(series.values, expected)
    assert series.grid.last == micros(expected.index)[-1]


def hours(days, times, zone=None):
    stamps = pd.date_range("2025-02-24", "2025-04-30", freq="h", tz=zone)
    return micros(stamps[stamps.day_of_week.isin(days) & stamps.hour.isin(times)])


@pytest.mark.parametrize(
    ("days", "times"),
    [
        (range(5), range(24)),
        (range(6), range(6, 22)),
        (range(7), range(8, 17)),
        ([6, 0, 1, 2, 3], [0]),
        ([0, 3], [9]),
    ],
    ids=["weekdays", "two shifts", "daytime", "Sunday to Thursday", "two rounds a week"],
)
@pytest.mark.parametrize("zone", [None, "Europe/London", "America/Chicago"])
def test_steps_skip_the_hours_that_are_not_worked(days, times, zone):
    stamps = hours(days, times, zone)
    seen = len(stamps) * 2 // 3
    series = to_series(stamps[:seen], np.arange(seen) * 1.0, "zoned" if zone else "local")
    assert series.values.tolist() == list(range(seen))
    assert series.grid.times(np.arange(1 - seen, len(stamps) - seen + 1)).tolist() == stamps.tolist()


@pytest.mark.parametrize("frequency", ["MS", "ME", "W", "D", "B", "h"])
@pytest.mark.parametrize("zone", ["Europe/London", "Europe/Berlin", "America/New_York", "Australia/Sydney"])
def test_times_with_offsets_follow_their_clocks_with_no_zone_given(frequency, zone):
    stamps = micros(pd.date_range("2024-03-01", periods=300, freq=frequency, tz=zone))
    series = to_series(stamps[:56], np.ones(56), "zoned")
    assert series.grid.times(np.arange(1, 101)).tolist() == stamps[56:156].tolist()


def test_a_holiday_is_a_gap_and_overtime_makes_no_shift():
    stamps = hours(range(5), [12])[:40]
    read = np.sort([*np.delete(stamps, 12), stamps[4] + 86_400e6])
    series = to_series(read, np.ones(40), "local")
    assert (len(series.values), np.flatnonzero(np.isnan(series.values)).tolist()) == (40, [12])


@pytest.mark.parametrize(("frequency", "count"), [("D", 20), ("D", 60), ("h", 72), ("h", 400)])
def test_lost_readings_and_outages_make_no_shifts(frequency, count):
    stamps = micros(pd.date_range("2025-03-03", periods=count, freq=frequency))
    kept = [np.random.default_rng(seed).random(count) > 0.1 for seed in range(30)]
    kept += [abs(np.arange(count) - middle) > count / 10 for middle in range(count // 4, count, count // 7)]
    assert not any(to_series(stamps[each], stamps[each], "local").grid.shifts for each in kept)


def test_a_stray_reading_long_before_the_rest_is_left_out():
    series = to_series(np.array([0.0, 900, 901, 902, 903]), np.arange(5.0), "number")
    assert series.values.tolist() == [1, 2, 3, 4]
