import numpy as np
import pytest

from rulray.forecasting.crossing import Threshold, time_until
from rulray.forecasting.grid import Grid, Series
from rulray.forecasting.outlook import ForecastRequest, look_ahead
from rulray.forecasting.settings import ForecastSettings

LIFE = np.arange(1, 201) / 200
SHAPES = {
    "steady": LIFE,
    "running in": np.sqrt(LIFE),
    "exponential": np.expm1(4 * LIFE) / np.expm1(4),
    "crack growth": 0.15 * LIFE / (1 - 0.85 * LIFE),
}


def noise(count, seed=0):
    return np.random.default_rng(seed).normal(size=count)


def rul(values, limit, side="above", horizon=300, **flags):
    """The forecast, the soonest and the latest."""
    request = ForecastRequest(ForecastSettings(horizon, **flags).towards_limit())
    return time_until(look_ahead(Series(values, Grid("number", 1.0)), request), Threshold(limit, side))[0][:3]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("sign", "side"), [(1, "above"), (-1, "below")])
def test_the_time_to_a_limit_is_near_the_truth_and_inside_the_interval(shape, sign, side):
    histories = [5 + sign * SHAPES[shape][:150] + 0.003 * noise(150, seed) for seed in range(10)]
    middle, low, high = np.array([rul(values, 5 + sign, side) for values in histories]).T
    assert 40 < np.median(middle) < 55
    assert np.mean((low <= 50) & (high >= 50)) >= 0.9
    assert np.median(high / low) < 4


def test_a_steady_sensor_is_not_sent_to_its_limit():
    results = np.array([rul(noise(100, seed), 10, horizon=100) for seed in range(20)])
    assert np.isinf(results[:, 0]).all()
    assert np.isinf(results[:, 1]).mean() >= 0.8


def test_the_peaks_of_a_season_reach_the_limit_first():
    steps = np.arange(400)
    truth = 0.02 * steps + 3 * (steps % 7 == 0)
    assert rul(truth[:200] + 0.05 * noise(200), 8.25)[0] == pytest.approx(266 - 199, abs=8)


@pytest.mark.parametrize("method", ["auto", "naive", "moving-average", "exponential"])
def test_one_wild_last_reading_moves_only_the_soonest_time(method):
    values = LIFE[:100] + 0.005 * noise(100)
    middle, low, high = rul(np.append(values, 3), 1, method=method)
    assert middle == pytest.approx(rul(values, 1, method=method)[0], rel=0.1)
    assert low == 0 and high > 99


def test_a_wild_last_reading_hides_no_season():
    truth = LIFE + 0.1 * np.sin(np.arange(200) * np.pi / 6)
    values = np.append(truth[:100] + 0.005 * noise(100), 5)
    assert rul(values, 0.97)[0] == pytest.approx(np.argmax(truth >= 0.97) - 100, abs=13)


def test_a_drift_in_heavy_noise_is_still_followed():
    middles = [rul(LIFE[:100] + 0.1 * noise(100, seed), 1)[0] for seed in range(20)]
    assert np.median(middles) == pytest.approx(100, rel=0.25)


def test_ordinary_noise_that_touches_the_limit_is_not_a_failure():
    assert rul(np.append(noise(100), 3.5), 3.4).tolist() == [np.inf, 0, np.inf]


def test_three_readings_past_the_limit_are_a_failure():
    assert rul(np.append(noise(100), [20, 21, 20]), 10).tolist() == [0, 0, 0]


def test_dropouts_of_a_reading_or_two_are_ignored():
    values = LIFE[:100] + 0.005 * noise(100)
    values[[0, 40, 97, 98]] = -50
    assert rul(values, 1, season=1)[0] == pytest.approx(100, rel=0.1)


def test_flags_for_other_methods_keep_those_methods():
    assert ForecastSettings(5, among=("arima",)).towards_limit().methods == ("arima",)
    assert "exponential" in ForecastSettings(5, trend="additive").towards_limit().methods
