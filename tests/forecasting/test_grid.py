import numpy as np
import pandas as pd
import pytest

from rulray.forecasting.grid import parse_step, to_series


def micros(stamps):
    return pd.DatetimeIndex(stamps).as_unit("us").asi8.astype(float)


@pytest.mark.parametrize("frequency", ["MS", "ME", "QS", "YE", "W", "D", "B", "30D", "h", "15min"])
@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_future_times_follow_the_calendar(frequency, zone):
    stamps = micros(pd.date_range("2024-02-25", periods=60, freq=frequency, tz=zone))
    kept = np.delete(np.arange(20), 7)
    series = to_series(stamps[kept], kept.astype(float), "zoned" if zone else "local", zone=zone)
    assert series.grid.times(np.arange(1, 41)).tolist() == stamps[20:].tolist()
    assert np.flatnonzero(np.isnan(series.values)).tolist() == [7]


@pytest.mark.parametrize(("step", "rule"), [("1h", "h"), ("days", "D"), ("month", "MS"), ("week", "W-MON")])
def test_resampling_matches_pandas(step, rule):
    random = np.random.default_rng(0)
    stamps = pd.Timestamp("2024-01-03") + pd.to_timedelta(np.sort(random.uniform(0, 70, 900)), "D").round("s")
    readings = pd.Series(random.normal(size=900), stamps)
    expected = readings.resample(rule, closed="left", label="left").mean()
    series = to_series(micros(stamps), readings.to_numpy(), "local", parse_step(step, "local"))
    np.testing.assert_allclose(series.values, expected)
    assert series.grid.last == micros(expected.index)[-1]


def test_a_stray_reading_long_before_the_rest_is_left_out():
    series = to_series(np.array([0.0, 900, 901, 902, 903]), np.arange(5.0), "number")
    assert series.values.tolist() == [1, 2, 3, 4]
