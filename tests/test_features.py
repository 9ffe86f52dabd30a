from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from pumps import COLUMNS, lives_of
from rulray.features import cleaning
from rulray.features.inputs import FeatureSet
from rulray.features.lifetimes import median_life
from rulray.features.screening import screen
from rulray.features.survey import merge, survey
from rulray.fleet.rows import Columns
from rulray.fleet.simulator import simulate

POSITION = np.array([0, 1, 0, 1, 2, 3, 4])


@pytest.fixture
def frame():
    return simulate(20, life=100).readings


def scaled(frame, sensors=(), settings=COLUMNS.settings, categories=()):
    columns = Columns((*COLUMNS.sensors, *sensors), settings, categories=categories)
    lives = lives_of(frame, True, columns)
    scaler, dropped = screen(lives, columns)
    return scaler, dropped, pd.DataFrame(scaler.transform(lives).measured.T, columns=scaler.columns.sensors)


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


def test_smoothing_equals_pandas_within_each_life():
    z, position = np.random.default_rng(0).normal(size=(2, 300)), np.r_[np.arange(200), np.arange(100)]
    expected = np.hstack(
        [pd.DataFrame(part.T).ewm(alpha=0.4, adjust=False).mean().T for part in np.split(z, [200], 1)]
    )
    np.testing.assert_allclose(cleaning.smooth(z, position, 0.4), expected, atol=1e-6)


def test_a_gap_is_carried_over_and_then_implied_by_the_other_sensors():
    z = np.array([[1.0] + [np.nan] * 7, [2.0] * 8])
    filled = cleaning.fill(z, np.arange(8), np.linalg.inv([[1, 0.8], [0.8, 1]]))
    np.testing.assert_allclose(filled[0], [1] * 6 + [1.6] * 2)


def test_a_lone_spike_goes_and_a_lasting_jump_stays():
    z = np.array([[0, 0.5, 1, 9, 1, 1, 7, 7, 7]])
    assert cleaning.clean(z, np.arange(9), np.eye(1)).tolist() == [[0, 0.5, 1, 1, 1, 1, 1, 7, 7]]


@pytest.mark.parametrize("packed", [False, True])
def test_a_window_holds_means_less_the_baseline_and_the_age(packed):
    features = FeatureSet(("moved", "baseline", "share", "age"), 4, pool=2, early=3, age_scale=10)
    series = features.series(np.float32([[9, 9, 1, 2, 6, 4, 8]]), POSITION, POSITION * 1.0, np.zeros(7))
    runs = features.runs(series.packed() if packed else series, torch.tensor([2]), torch.tensor([5]))
    np.testing.assert_allclose(
        features.inputs(runs).history[0],
        [[0, 0, 0, 0], [0, 1, 0.5, 0.1], [1, 3, 1, 0.3], [3, 3, 1, 0.5]],
        atol=1e-6,
    )


def test_missing_values_are_marked_and_never_become_the_average_or_another_units_value():
    features = FeatureSet(("level", "unseen"), 3, pool=2)
    z = np.float32([[9, 9, np.nan, 6, np.nan, np.nan, np.nan]])
    series = features.series(z, POSITION, POSITION * 1.0, np.zeros(7))
    x = features.inputs(features.runs(series, torch.tensor([2]), torch.tensor([5]))).history[0]
    assert x.tolist() == [[0, 1], [6, 0.5], [6, 1]]


def test_a_slope_is_the_change_per_run_and_less_in_a_short_history():
    features, position = FeatureSet(("level",), 1, pool=4, latest=("slope",)), np.arange(40)
    series = features.series(np.float32([0.5 * position]), position, position * 1.0, np.zeros(40))
    runs = features.runs(series, torch.tensor([0, 0, 0, 0]), torch.tensor([1, 3, 10, 40]))
    assert features.inputs(runs).latest.flatten().tolist() == pytest.approx([0, 0.5 / 2.25, 2.5 / 2.25, 2])


def test_a_counter_that_leaves_zero_and_a_huge_jump_both_stay_visible(frame):
    frame["errors"] = np.where(frame.index % 20 == 0, 2.0 ** (frame.index % 320 // 20), 0)
    columns = Columns(("errors",), ())
    scaler = screen(lives_of(frame, True, columns), columns)[0]
    new = pd.DataFrame({"unit": "a", "time": range(4), "errors": [0, 8, 1e5, 1e6]})
    z = scaler.transform(lives_of(new, columns=columns)).z[0]
    assert (np.diff(z) > 0.2).all() and z[-1] < 20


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


@pytest.mark.parametrize("watched", [False, True])
def test_scaling_looks_back_no_further_than_it_says(model, watched):
    limits, random = model.scaler.limits, np.random.default_rng(0)
    limits = replace(limits, shift=np.full_like(limits.shift, 0.3 * watched), step=limits.step / 4)
    limits = replace(limits, repeats=np.full_like(limits.repeats, 9))
    scaler, frame = replace(model.scaler, limits=limits), simulate(40, life=200).readings
    values = frame[list(scaler.columns.sensors)].to_numpy(copy=True)
    for row in random.integers(0, len(values), len(values) // 15):
        sensor = random.choice([slice(None), random.integers(values.shape[1])])
        values[row : row + random.integers(2, 14), sensor] = values[row, sensor]
    frame[list(scaler.columns.sensors)] = values
    lives, back = lives_of(frame), scaler.lookback
    at = np.flatnonzero(lives.position >= back)
    short = lives.pieces(
        lives.life[at], (at[:, None] - np.arange(back, -1, -1)).ravel(), np.full(len(at), back + 1)
    )
    whole, alone = scaler.transform(lives).at(at), scaler.transform(short).at(short.last)
    np.testing.assert_array_equal(whole.z, alone.z)
    np.testing.assert_array_equal(whole.marks, alone.marks)
