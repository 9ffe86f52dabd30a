import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.tsa.arima.model import ARIMA
from statsmodels.tsa.arima_process import arma_generate_sample
from statsmodels.tsa.statespace.sarimax import SARIMAX

from rulray.core.errors import RulrayError
from rulray.forecasting.arima import arima
from rulray.forecasting.arma import fit_arma
from rulray.forecasting.backtest import backtest, origins
from rulray.forecasting.diagnosis import diagnose
from rulray.forecasting.grid import Grid, Series
from rulray.forecasting.methods import run_method
from rulray.forecasting.outlook import ForecastRequest, look_ahead
from rulray.forecasting.settings import ForecastSettings
from rulray.forecasting.structure import find_season
from rulray.forecasting.transforms import Steps, Transform

PRICES = np.array([10.0, 11, 18, 14, 15])


def noise(count, seed=0):
    return np.random.default_rng(seed).normal(size=count)


def arma(ar=(), ma=(), count=400):
    draw = np.random.default_rng(1).standard_normal
    return arma_generate_sample([1, *(-a for a in ar)], [1, *ma], count, distrvs=draw)


def waves(count, season=6):
    """A rising level with a season in proportion to it."""
    steps = np.arange(count)
    return (50 + steps) * (1 + 0.3 * np.sin(2 * np.pi * steps / season))


def outlook(values, horizon, holdout=False, **flags):
    series = Series(values, Grid("number", 1.0, len(values)))
    return look_ahead(series, ForecastRequest(ForecastSettings(horizon, **flags), holdout=holdout))


def test_worked_values():
    average = run_method(PRICES, ForecastSettings(1, "moving-average", window=3))
    assert round(average.forecast[0], 2) == 15.67
    smooth = run_method(PRICES, ForecastSettings(1, "exponential", alpha=0.5))
    assert [*smooth.fitted[1:], *smooth.forecast] == pytest.approx([10, 10.5, 14.25, 14.125, 14.5625])
    repeated = run_method(PRICES, ForecastSettings(3, "seasonal-naive", season=2))
    assert repeated.forecast.tolist() == [14, 15, 14]


def test_holt_weights_are_those_of_the_textbook():
    values = np.cumsum(1 + noise(200))
    level, trend = values[0], 1.0
    for value in values[1:]:
        level, before = 0.5 * value + 0.5 * (level + trend), level
        trend = 0.2 * (level - before) + 0.8 * trend
    path = run_method(values, ForecastSettings(2, "exponential", alpha=0.5, beta=0.2, trend="additive"))
    assert path.forecast == pytest.approx([level + trend, level + 2 * trend])


@pytest.mark.parametrize("order", [(1, 0, 1), (1, 1, 0)])
def test_given_orders_match_the_library_on_its_own(order):
    values = 100 + 7 * (np.cumsum(arma([0.6])) if order[1] else arma([0.6], [0.3]))
    expected = ARIMA(values, order=order).fit().get_forecast(5)
    path = arima(values, ForecastSettings(5, "arima", order=order))
    assert path.forecast == pytest.approx(expected.predicted_mean, abs=0.05)
    assert path.high == pytest.approx(expected.conf_int(alpha=0.1)[:, 1], abs=0.1)


def test_a_seasonal_fit_has_the_librarys_parameters_and_score():
    values = 30 + 2 * arma([0.5, 0, 0, 0.4, -0.2], [0.3, 0, 0, 0.5, 0.15])
    model = SARIMAX(values, order=(1, 0, 1), seasonal_order=(1, 0, 1, 4), trend="c")
    fit = fit_arma(values, (1, 1, 1, 1, 1), 4)
    assert fit.aicc == pytest.approx(model.filter(fit.params).aicc, abs=1e-4)
    assert model.fit(fit.params, disp=False).aicc > fit.aicc - 0.05


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ModelWarning")
def test_found_orders_forecast_like_the_true_model():
    values = np.cumsum(0.5 + arma(ma=[-0.6])) - 50
    expected = ARIMA(values, order=(0, 1, 1), trend="t").fit().get_forecast(20)
    path = arima(values, ForecastSettings(20, "arima"))
    assert path.forecast == pytest.approx(expected.predicted_mean, abs=0.5)
    assert path.high - path.low == pytest.approx(np.ptp(expected.conf_int(alpha=0.1), axis=1), rel=0.15)


@pytest.mark.parametrize("method", ["exponential", "arima"])
def test_trend_and_season_are_found_and_continued(method):
    result = outlook(waves(72) + 0.3 * noise(72), 6, method=method)
    assert result.season == 6
    assert result.path.forecast == pytest.approx(waves(78)[72:], rel=0.03)


@pytest.mark.parametrize("method", ["exponential", "arima", "wear"])
def test_a_long_season_is_continued_in_phase(method):
    truth = 10 * np.sin(2 * np.pi * np.arange(380) / 60)
    path = outlook(truth[:320] + 0.5 * noise(320), 60, method=method, season=60).path
    assert path.forecast == pytest.approx(truth[320:], abs=1)


def test_noise_and_random_walks_rarely_get_a_season():
    found = [find_season(f(noise(120, seed)), ()) for seed in range(30) for f in (np.cumsum, np.array)]
    assert np.mean(np.array(found) > 1) <= 0.05


@pytest.mark.parametrize("method", ["naive", "moving-average", "exponential"])
def test_intervals_cover_nine_in_ten_on_random_walks(method):
    flags = {"trend": "none"} if method == "exponential" else {}
    results = [outlook(np.cumsum(noise(65, seed)), 5, True, method=method, **flags) for seed in range(80)]
    assert 0.83 <= np.mean([result.holdout.coverage for result in results]) <= 0.96


@pytest.mark.parametrize("method", ["auto", "exponential", "arima", "mlp", "wear"])
@pytest.mark.parametrize(("start", "slope"), [(0, 0), (1e9, 2), (1e-9, 1e-10)])
def test_flat_and_straight_series_are_continued_at_any_scale(method, start, slope):
    path = outlook(start + slope * np.arange(30.0), 3, method=method).path
    assert path.forecast - start == pytest.approx(
        slope * np.arange(30, 33), rel=0.01, abs=0 if slope else 1e-6
    )


@pytest.mark.parametrize("method", ["naive", "moving-average", "exponential", "arima"])
@pytest.mark.parametrize(
    "series",
    [
        lambda seed: 0.01 * np.arange(30) ** 2 + noise(30, seed),
        lambda seed: noise(108, seed) * np.where(np.arange(108) < 88, 1, 4),
    ],
    ids=["short and taking off", "rougher lately"],
)
def test_intervals_cover_when_the_past_misleads(method, series):
    flags = {"order": (1, 0, 0)} if method == "arima" and len(series(0)) > 30 else {}  # a search is slow
    results = [outlook(series(seed), 8, True, method=method, season=1, **flags) for seed in range(12)]
    assert np.mean([result.holdout.coverage for result in results]) >= 0.8


def test_auto_is_not_the_worst_when_the_backtest_is_close():
    among = ("naive", "moving-average")
    for seed in range(20):
        values = np.cumsum(noise(80, seed)) + noise(80, seed + 100)
        errors = [outlook(values, 6, True, method=method).holdout.rmse for method in among]
        assert outlook(values, 6, True, among=among).holdout.rmse < max(errors)


def test_backtest_errors_by_hand():
    values = np.arange(1.0, 41)
    cuts, steps = origins(40, 4)
    errors = backtest(values, ForecastSettings(4, "naive"))
    assert steps == 4 and len(set(cuts)) > 1 and max(cuts) == 36
    assert errors.rmse == pytest.approx(np.sqrt((1 + 4 + 9 + 16) / 4))
    assert errors.mase == pytest.approx(2.5)
    assert errors.mape == pytest.approx(100 * np.mean([k / (cut + k) for cut in cuts for k in (1, 2, 3, 4)]))


@pytest.mark.parametrize("method", ["auto", "mlp"])
def test_held_out_values_choose_nothing_and_fill_no_gap(method):
    values = 20 + np.cumsum(noise(36))
    values[29] = np.nan
    other = np.concatenate([values[:30], -5 * values[30:]])
    first, second = (outlook(each, 6, True, method=method).path for each in (values, other))
    assert first.forecast.tolist() == second.forecast.tolist()


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.floats(0.01, 1e6), min_size=4, max_size=80), st.booleans(), st.sampled_from([1, 25]))
def test_transforms_are_undone(values, log, season):
    values = np.array(values)
    transform = Transform.fit(values, log, season)
    levels = transform.apply(values)
    steps = Steps.fit(levels, difference=True)
    restored = transform.undo(steps.undo(steps.apply(levels)[None], levels[:1])[0], start=1)
    assert restored == pytest.approx(values[1:], rel=1e-9, abs=1e-7)


@pytest.mark.parametrize(
    ("values", "order"), [(arma([0.8]), "1,0,0"), (np.cumsum(noise(400)) - 99, "0,1,0")], ids=["ar", "walk"]
)
def test_the_diagnosis_suggests_the_process(values, order):
    diagnosis = diagnose(values, 1)
    assert f"--order {order}" in diagnosis.suggestions[-1]
    assert (diagnosis.adf_p < 0.05) == (order == "1,0,0")
    assert diagnosis.acf[1] == pytest.approx(np.corrcoef(values[1:], values[:-1])[0, 1], abs=0.03)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"method": "arima", "log": True}, "--no-log"),
        ({"method": "seasonal-naive"}, "--season"),
        ({"method": "moving-average", "window": 9}, "needs 9 steps"),
        ({"method": "arima", "order": (5, 1, 5)}, "steps of history"),
        ({"method": "lstm"}, "steps of history"),
        ({"method": "prophet"}, "Choose from"),
        ({"alpha": float("nan")}, "--alpha"),
        ({"order": (1, 1)}, "--order"),
    ],
)
def test_what_cannot_be_done_is_named(flags, message):
    with pytest.raises(RulrayError, match=message):
        outlook(PRICES - 10, 2, **flags)
