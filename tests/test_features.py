import numpy as np
import pandas as pd
import pytest

from pumps import COLUMNS, lives_of, tracker_for
from rulray.features import kernel
from rulray.features.lifetimes import median_life
from rulray.features.screening import screen
from rulray.features.survey import merge, survey
from rulray.fleet.rows import Columns
from rulray.fleet.simulator import simulate


@pytest.fixture
def frame():
    return simulate(20, life=100).readings


def scaled(frame, sensors=(), settings=COLUMNS.settings, categories=()):
    columns = Columns((*COLUMNS.sensors, *sensors), settings, categories=categories)
    lives = lives_of(frame, True, columns)
    scaler, dropped = screen(lives, columns)
    return (
        scaler,
        dropped,
        pd.DataFrame(tracker_for(frame, columns).measure(lives).z.T, columns=scaler.columns.sensors),
    )


@pytest.mark.parametrize("scale", [1, 1e-6, 1e6])
def test_conditions_are_found_at_any_scale_of_the_settings(frame, scale):
    scaler, dropped, z = scaled(frame.assign(speed=frame.speed * scale, load=frame.load * scale))
    assert len(scaler.conditions) == 3
    assert list(dropped) == ["supply_voltage"]
    by_duty = frame.groupby(frame.speed.round(-3)).flow
    np.testing.assert_allclose(
        z.flow, (frame.flow - by_duty.transform("mean")) / by_duty.transform("std"), atol=0.01, rtol=0.01
    )


def test_settings_that_are_only_noise_give_one_condition(frame):
    frame["wobble"] = np.random.default_rng(0).normal(size=len(frame)).round(1)
    assert len(scaled(frame, settings=("wobble",))[0].conditions) == 1


def test_a_category_can_set_the_condition(frame):
    frame["mode"] = pd.cut(frame.speed, 3, labels=["low", "mid", "high"]).astype(str)
    scaler, _, z = scaled(frame, settings=("mode",), categories=("mode",))
    assert len(scaler.conditions) == 3
    np.testing.assert_allclose(z.flow, scaled(frame)[2].flow, atol=1e-5)


def test_a_setting_that_varies_smoothly_is_taken_out(frame):
    frame["heat"] = np.random.default_rng(0).uniform(0, 40, len(frame))
    z = scaled(frame.assign(seal_leak=frame.seal_leak + frame.heat), settings=("speed", "heat"))[2]
    assert np.corrcoef(z.seal_leak, scaled(frame)[2].seal_leak)[0, 1] > 0.95


def test_nearly_constant_empty_and_spiked_sensors_do_not_blow_up_the_scaling(frame):
    clean = scaled(frame)[2]
    frame = frame.assign(
        rare=np.where(frame.index % 97 == 0, 21.60, 21.61), empty=np.nan, huge=1e9 + frame.flow
    )
    frame.loc[500, "vibration"] = 1e12
    _, dropped, z = scaled(frame, ("rare", "empty", "huge"))
    assert dropped["empty"] == "no values"
    assert z.drop(500).abs().max().max() < 10
    np.testing.assert_allclose(z.huge, z.flow, atol=1e-3)
    np.testing.assert_allclose(z.vibration.drop(500), clean.vibration.drop(500), atol=0.02)


def test_columns_that_give_the_answer_away_are_left_out_but_clocks_and_clean_wear_stay(frame):
    length = frame.groupby("unit").time.transform("max")
    left, noise = length - frame.time, np.random.default_rng(0).normal(0, 0.02, len(frame))
    leaks = {
        "a": left * 24.0,
        "b": left.clip(upper=50),
        "c": frame.time / length,
        "d": left < 15,
        "e": length,
        "RUL": noise,
    }
    honest = {"hours": frame.time * 8.0, "wear": frame.time / length + noise, "ruler": noise}
    dropped = scaled(frame.assign(**leaks, **honest), (*leaks, *honest))[1]
    assert {name for name, why in dropped.items() if "answer" in why} == set(leaks)


def test_a_counter_that_leaves_zero_and_a_huge_jump_both_stay_visible(frame):
    frame["errors"] = np.where(frame.index % 20 == 0, 2.0 ** (frame.index % 320 // 20), 0)
    columns = Columns(("errors",), ())
    new = pd.DataFrame({"unit": "a", "time": range(4), "errors": [0, 8, 1e5, 1e6]})
    z = (
        tracker_for(frame, columns)
        .advance(lives_of(new, columns=columns), np.arange(4))
        .sensors[:, 0, kernel.LAST]
    )
    assert (np.diff(z) > 0.2).all() and z[-1] < 30


def test_the_sample_does_not_depend_on_how_the_fleet_is_batched(frame):
    lives = lives_of(frame, True)
    whole, parts = (
        merge([survey(lives, COLUMNS)]),
        merge([survey(part, COLUMNS) for part in lives.batches(300)][::-1]),
    )
    np.testing.assert_array_equal(whole.sample.values(COLUMNS.sensors), parts.sample.values(COLUMNS.sensors))
    assert sorted(whole.sample.remaining) == sorted(lives.remaining)


def test_censored_lives_count_in_the_median():
    # Kaplan-Meier by hand: 4/5 survive 10, 8/15 survive 30, 4/15 survive 40.
    assert median_life(np.array([10, 20, 30, 40, 50]), np.array([1, 0, 1, 1, 0], bool)) == 40


def test_a_counter_that_only_some_makes_report_may_rest():
    unit, time = np.divmod(np.arange(20_000), 50)
    errors = np.where(unit % 2, np.nan, (unit % 100 == 0) * (time // 20) * 8.0)
    frame, columns = pd.DataFrame({"unit": unit, "time": time, "errors": errors}), Columns(("errors",))
    z = tracker_for(frame, columns).measure(lives_of(frame, columns=columns)).z[0]
    assert (np.isnan(z) == np.isnan(errors)).all()
