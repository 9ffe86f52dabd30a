"""Bad data must never make a failing machine look healthy."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rulray
from pumps import assert_same, lives_of, tracker_for, trained
from rulray.features.kernel import JUMPED
from rulray.fleet.simulator import SENSORS, simulate

ALL = [name for name in SENSORS if name != "supply_voltage"]
LEFT = 3
STORED = Path(__file__).parent / "stored/version-1"


@pytest.fixture(scope="module")
def failing():
    """Pumps that have LEFT cycles left; `back` counts from each one's last reading."""
    frame = simulate(40, 6, life=60).readings
    back = frame.groupby("unit").cumcount(ascending=False) - LEFT
    return frame.assign(back=back).query("back >= 0")


def damaged(frame, where, sensors, change):
    return frame.assign(
        **{name: frame[name].mask(frame.eval(where), change(frame[name])) for name in sensors}
    )


@pytest.mark.parametrize(
    ("where", "sensors", "change"),
    [
        ("back == 0", ["flow"], lambda values: -9999),
        ("2 <= back <= 3", ALL, lambda values: 0),
        ("time <= 8", ALL, lambda values: 0),
        ("4 <= back <= 18", ["pressure"], lambda values: values * 14.5),
        ("4 <= back <= 9", ["bearing_temp"], lambda values: values * 1.8 + 32),
    ],
)
def test_impossible_values_count_as_missing_anywhere_in_the_history(model, failing, where, sensors, change):
    table = model.predict(damaged(failing, where, sensors, change))
    blank = model.predict(damaged(failing, where, sensors, lambda values: np.nan))
    assert_same(table, blank.filter(regex="^rul|status|detail"))
    assert (table.status == "ok").all() and table.rul.max() < 20


def test_a_long_blank_before_one_good_reading_is_not_taken_for_health(model, failing):
    table = model.predict(damaged(failing, "1 <= back <= 9", ALL, lambda values: np.nan), horizon=15)
    assert table.rul.mean() < 12 and table.failure_probability.min() > 0.2
    assert set(table.status) == {"missing_readings"}


def test_intervals_cover_and_widen_after_an_outage(model, failing):
    clean, table = model.predict(failing), model.predict(failing.query("not 3 <= back <= 16"))
    assert ((table.rul_low <= LEFT) & (table.rul_high >= LEFT)).mean() >= 0.85
    assert (table.rul_high - table.rul_low).mean() > (clean.rul_high - clean.rul_low).mean()


def test_a_logger_that_froze_counts_as_missing_from_its_first_repeat(model, failing):
    blank = damaged(failing, "back <= 4", ALL, lambda values: np.nan)
    assert_same(model.predict(blank.ffill()), model.predict(blank)[["rul", "rul_low", "rul_high"]])


def test_clean_units_stay_ok(model):
    table = model.predict(simulate(300, 8, life=60, running=True).readings)
    assert (table.status == "ok").mean() >= 0.97


def test_a_lasting_leap_within_the_range_is_flagged_until_it_has_held_and_a_lone_one_is_left_out(failing):
    def precise(frame):
        return frame.assign(ambient_temp=20 + frame.time / 10 + frame.ambient_temp / 1000)

    model, frame = trained(precise(simulate(15, life=60).readings), steps=10, cap=40), precise(failing)
    model = replace(model, predictor=replace(model.predictor, sway=None))  # every sensor counts
    lately, long_ago = (
        model.predict(damaged(frame, rows, ["ambient_temp"], lambda values: values - 2))
        for rows in ("back <= 5", "back <= 20")
    )
    assert set(lately.detail) == {"sensor_jump: ambient_temp"} and set(long_ago.status) == {"ok"}
    lone, gone = (
        damaged(frame, "back == 5", ["ambient_temp"], each) for each in (lambda v: v - 2, lambda v: np.nan)
    )
    assert_same(model.predict(lone), model.predict(gone))


def test_a_jump_before_failure_is_kept_and_the_training_fleets_own_bad_values_are_not():
    frame = simulate(20, life=100).readings
    last = (frame.groupby("unit").cumcount(ascending=False) < 2).to_numpy()
    marked, dropped = frame.index % 20 == 3, frame.index % 25 == 7
    frame = frame.assign(
        vibration=frame.vibration.mask(last, 20 * frame.vibration),
        flow=frame.flow.mask(marked, 9999),
        bearing_temp=frame.bearing_temp.mask(dropped, 0),
    )
    tracker = tracker_for(frame)
    z = pd.DataFrame(tracker.measure(lives_of(frame)).z.T, columns=tracker.scaler.columns.sensors)
    assert z.vibration[last].min() > z.vibration[~last].max() and z.vibration.notna().all()
    assert (z.flow.isna() == marked).all() and (z.bearing_temp.isna() == dropped).all()


def test_the_end_of_a_burst_is_no_jump_but_a_change_of_units_is():
    frame = simulate(12, life=100).readings
    worn = frame.time / frame.groupby("unit").time.transform("max")
    noise = np.random.default_rng(0).normal(1, 0.02, len(frame))
    frame = frame.assign(vibration=noise * (1 + worn + 40 * worn**40))
    tracker = tracker_for(frame)
    unit = frame[(frame.unit == "P-001") & (frame.time <= 40)]

    def jumps(later):
        levels = np.select([unit.time < 20, unit.time < 30], [1, 8], later) * unit.vibration
        return (tracker.measure(lives_of(unit.assign(vibration=levels))).flags & JUMPED).any()

    assert not jumps(3) and jumps(8 / 14.5)


def test_a_format_1_model_flags_the_old_damage_that_it_cannot_leave_out():
    model, frame = rulray.load_model(STORED / "model"), pd.read_parquet(STORED / "fleet")
    table = model.predict(damaged(frame, "5 <= time <= 8", ["flow"], lambda values: values * 14.5))
    assert table.detail.str.contains("out_of_range: flow").all()
