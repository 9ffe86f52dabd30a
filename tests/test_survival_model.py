"""The default model as a whole: against age alone, and on histories with holes."""

import numpy as np
import pandas as pd
import pytest

import rulray
from pumps import SETTINGS, trained
from rulray.engine.cluster import off_ray
from rulray.fleet.simulator import SENSORS, simulate


@pytest.fixture(scope="module")
def failing():
    """Pumps 3 cycles from failure."""
    frame = simulate(150, 7, life=60).readings
    frame = frame.assign(before=frame.groupby("unit").time.transform("max") - 3 - frame.time)
    return frame[frame.before >= 0]


def covers(table):
    return ((table.rul_low <= 3) & (table.rul_high >= 3)).mean()


def width(table):
    return (table.rul_high - table.rul_low).mean()


def test_the_verdict_says_that_good_sensors_help(model):
    verdict = model.training["verdict"]
    assert verdict["sensors_help"] and verdict["rmse"] < 0.7 * verdict["rmse_by_age"]


def test_sensors_of_pure_noise_give_the_age_only_curve_and_say_so():
    frame = simulate(40, life=60).readings
    frame[list(SENSORS)] = np.random.default_rng(0).normal(size=(len(frame), len(SENSORS)))
    model = trained(frame, steps=100)
    assert not model.training["verdict"]["sensors_help"]
    assert "age alone" in model.training["verdict"]["text"]
    table, lives = model.predict(frame, every_reading=True), frame.groupby("unit").size() - 1
    young = table[table.time == table.time.min()]
    assert young.rul.nunique() == 1 and young.rul.iloc[0] == pytest.approx(lives.mean(), rel=0.03)


@pytest.mark.parametrize("deleted", [False, True])
def test_a_blank_stretch_or_an_outage_does_not_make_a_failing_pump_healthy(model, failing, deleted):
    hole = failing.before.between(1, 15)
    frame = (
        failing[~hole] if deleted else failing.assign(**{name: failing[name].mask(hole) for name in SENSORS})
    )
    table = model.predict(frame)
    assert table.rul.mean() < 10 and covers(table) > 0.8
    assert width(table) > width(model.predict(failing))


def test_logs_that_all_begin_in_mid_life_still_cover_whole_lives_near_failure(failing):
    frame = simulate(60, 1, life=60).readings
    share = frame.unit.map(pd.Series(np.random.default_rng(0).uniform(0.3, 0.6, 60), frame.unit.unique()))
    model = trained(frame[frame.time > share * frame.groupby("unit").time.transform("max")], steps=300)
    assert covers(model.predict(failing)) > 0.8


@pytest.mark.slow
def test_finetuning_scales_the_cap_to_lives_of_another_length(model):
    with off_ray():
        tuned = rulray.finetune(model, simulate(4, 3, life=600).readings, None, True, SETTINGS, steps=30)
    assert 300 < tuned.cap < 550
    fleet = simulate(50, 5, life=600, running=True)
    assert (tuned.predict(fleet.readings).rul - fleet.truth.rul.clip(upper=tuned.cap)).abs().mean() < 70
