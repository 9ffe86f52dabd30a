"""Counts, counters, coarse steps, directions, weather and settings, from a frame to a forecast and a plan."""

import numpy as np
import pandas as pd
import pytest

import rulray
from rulray.forecasting import chronos

DAYS = pd.date_range("2026-01-01", periods=180)


def frame(values, time=DAYS, name="y", **more):
    return pd.DataFrame({"time": time[: len(values)], name: values, **more})


def fleet(values):
    return pd.concat(frame(own, unit=f"U{n}") for n, own in enumerate(values))


def test_a_count_stays_above_zero_and_a_counter_does_not_fall():
    counts = np.random.default_rng(0).poisson(0.4, 100) * 5
    assert rulray.forecast(frame(counts), horizon=5).forecast_low.min() == 0
    assert rulray.forecast(frame(700 + counts.cumsum()), horizon=5).forecast_low.min() >= 700 + counts.sum()
    assert rulray.forecast(frame(np.arange(40.0, 0, -1)), horizon=5).forecast.iloc[-1] == pytest.approx(
        -4, abs=0.5
    )


@pytest.mark.parametrize(("start", "pace"), [(70.4, 0.03), (55.9, 0.07), (20.2, 0.3)])
def test_wear_in_whole_percent_reaches_its_limit_when_its_line_does(run, start, pace):
    rulray.forecast(
        frame(np.floor(start + pace * np.arange(150))), horizon=2000, threshold=100, table="table"
    )
    assert pd.read_parquet("table").rul.item() == pytest.approx((100 - start) / pace - 149, rel=0.1)


def test_north_averages_to_north_and_an_unfinished_day_is_not_a_whole_one(run):
    hours = pd.date_range("2026-01-01", periods=24 * 20 + 6, freq="h")
    north = np.random.default_rng(0).normal(0, 8, len(hours)) % 360
    rows = frame(north, hours, "WindDir", heat=50 + 10.0 * (hours.hour >= 12), unit="A")
    said = rulray.forecast(rows, horizon=3, sensor="WindDir", resample="1d")
    assert (
        np.minimum(said.forecast, 360 - said.forecast).between(0, 3)
        & (said.forecast_high - said.forecast_low < 20)
    ).all()
    said = rulray.forecast(rows, horizon=1, sensor="heat", resample="1d", method="naive")
    assert said[["time", "forecast"]].to_numpy().tolist() == [["2026-01-21", 55]]
    rulray.import_fleet(rows, "fleet", resample="1d")
    assert rulray.forecast("fleet", horizon=1, sensor="heat", method="naive").forecast.item() == 55
    assert (
        abs(
            (rulray.forecast("fleet", horizon=1, sensor="WindDir", method="naive").forecast.item() + 180)
            % 360
            - 180
        )
        < 5
    )


def test_spring_is_not_wear_and_wear_in_spring_still_is(run):
    random = np.random.default_rng(0)
    weather = 50 - 8 * np.cos(2 * np.pi * (DAYS.day_of_year.to_numpy() - 22) / 365)
    swings = [np.convolve(random.normal(0, 1.2, 183), np.ones(4), "valid") for _ in range(8)]
    worn = weather + swings[0] + 35 * np.expm1(np.arange(180) / 45) / np.expm1(4)
    rows = fleet([*(weather + own for own in swings), worn])
    said = rulray.forecast(rows, horizon=180, threshold=100, table="table", date="2026-06-29")
    plan = rulray.plan("table", horizon=170)
    assert (
        list(plan.unit[plan.action == "service"]) == ["U8"]
        and said.query("unit != 'U8'").forecast_high.max() < 90
    )


def test_with_settings_the_forecast_is_for_the_usual_load():
    random = np.random.default_rng(0)
    load = np.append(random.normal(50, 10, 170), [75] * 10)
    rows = frame(20 + 0.5 * load + random.normal(0, 0.2, 180), load=load)
    said = rulray.forecast(rows, horizon=5, sensor="y", settings="load")
    assert said.forecast.to_numpy() == pytest.approx(20 + 0.5 * load.mean(), abs=0.2)
    assert (said.forecast_high - said.forecast_low).max() < 1.2


def test_chronos_continues_each_units_season_in_a_batch_as_alone():
    try:
        chronos.loaded("amazon/chronos-bolt-tiny", "cpu")
    except rulray.RulrayError as error:
        if "couldn't connect" not in str(error):
            raise
        pytest.skip("Hugging Face cannot be reached")
    waves = [level + np.sin(np.arange(187) * 2 * np.pi / 7 + level) for level in (0, 1e6)]
    options = {"horizon": 7, "method": "chronos", "model": "amazon/chronos-bolt-tiny"}
    said = rulray.forecast(fleet(own[:180] for own in waves), **options)
    assert said.forecast.to_numpy() == pytest.approx(np.concatenate([own[180:] for own in waves]), abs=0.2)
    assert said.forecast[7:].to_numpy() == pytest.approx(
        rulray.forecast(frame(waves[1][:180]), **options).forecast, abs=1e-3
    )


def test_chronos_says_what_to_install_and_what_it_cannot_load(run, monkeypatch, tmp_path):
    frame(np.arange(20.0)).to_csv("y.csv", index=False)
    line = f"forecast y.csv out.csv --horizon 2 --method chronos --model {tmp_path}"
    assert "cannot be loaded" in run.error(line)
    monkeypatch.setattr(chronos, "find_spec", lambda _: None)
    assert "pip install '.[chronos]'" in run.error(line)


def test_a_limit_names_the_sensor_and_its_threshold():
    rows = frame(np.arange(100.0), other=1.0)
    assert rulray.forecast(rows, horizon=80, limit="y=150").attrs["run"]["crossing"] == 1
    with pytest.raises(rulray.RulrayError, match="Give it alone"):
        rulray.forecast(rows, horizon=80, limit="y=150", sensor="other")


def test_a_forecast_takes_the_alarms_that_other_commands_take():
    rows, alarms = (
        frame(np.arange(50.0), unit="A"),
        pd.DataFrame({"unit": ["A"], "time": "2025-01-03", "code": "E1"}),
    )
    assert rulray.forecast(rows, horizon=3, alarms=alarms).equals(rulray.forecast(rows, horizon=3))
    with pytest.raises(rulray.RulrayError, match="time"):
        rulray.forecast(rows, horizon=3, alarms=alarms.drop(columns="time"))


def test_vibration_that_rises_in_spring_is_wear_at_each_duty(run):
    random = np.random.default_rng(0)
    duty = random.choice(["low", "high"], 180)
    rising = 2 + (duty == "high") + np.arange(180) / 180 + random.normal(0, 0.2, 180)
    rulray.import_fleet(frame(rising, name="vibration", duty=duty, unit="A"), "fleet", settings="duty")
    rulray.forecast("fleet", horizon=400, limit="vibration=4", settings="duty", table="table")
    assert pd.read_parquet("table").rul.item() == pytest.approx(90, rel=0.3)
