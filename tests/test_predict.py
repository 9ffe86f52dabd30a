import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rulray
from pumps import assert_same
from rulray.core.storage import Location
from rulray.fleet.simulator import SENSORS, simulate
from rulray.models import store

FLEET = simulate(8, 7, life=150, running=True).readings
seeds = st.integers(0, 2**32 - 1)


def holed(seed):
    """With missing values and wild spikes."""
    draw = np.random.default_rng(seed).random((len(FLEET), len(SENSORS)))
    return FLEET.assign(**FLEET[list(SENSORS)].mask(draw < 0.15).mask(draw > 0.99, 1e5))


@given(seeds)
def test_row_order_and_repeats_change_nothing(model, seed):
    frame = holed(seed)
    jumbled = pd.concat([frame, frame.sample(30, random_state=seed)]).sample(frac=1, random_state=seed)
    assert_same(model.predict(jumbled), model.predict(frame))


@given(seeds, st.sampled_from(list(FLEET.unit.unique())))
def test_batch_mates_change_nothing(model, seed, unit):
    frame = holed(seed)
    assert_same(model.predict(frame[frame.unit == unit]), model.predict(frame).query("unit == @unit"))


@given(seeds, st.integers(1, 140))
def test_a_reading_never_changes_an_earlier_prediction(model, seed, time):
    frame = holed(seed)
    with_hindsight = model.predict(frame, every_reading=True).query("time <= @time").groupby("unit").tail(1)
    assert list(with_hindsight) == list(model.predict(frame.head(1)))
    assert_same(model.predict(frame[frame.time <= time]), with_hindsight)


def test_a_unit_with_one_reading_gets_a_row(model):
    row = model.predict(FLEET.head(1)).iloc[0]
    assert row.status == "short_history" and 0 <= row.rul_low <= row.rul <= row.rul_high <= 40


def test_a_new_unit_reads_at_least_and_a_worn_one_is_likely_to_fail(model):
    life = simulate(1, 3, life=90).readings
    new, worn = (model.predict(part, horizon=10).iloc[0] for part in (life.head(8), life))
    assert new.at_least and new.rul_high == 40 and new.failure_probability < 0.05
    assert not worn.at_least and worn.failure_probability > 0.9
    with pytest.raises(rulray.RulrayError, match="sees from 0 to 40"):
        model.predict(life, horizon=41)


def test_a_dead_sensor_does_not_ruin_the_answer(model, today):
    frame, clean = today.readings, model.predict(today.readings)
    assert (model.predict(frame.assign(bearing_temp=np.nan)).rul - clean.rul).abs().mean() < 2


@pytest.mark.parametrize(
    ("change", "status", "detail"),
    [
        ({"flow": np.nan}, "dead_sensor", "dead_sensor: flow"),
        ({"bearing_temp": 65.0}, "stuck_sensor", "stuck_sensor: bearing_temp"),
        ({"speed": 5000.0}, "unseen_condition", ""),
        ({"current": lambda rows: rows.current + 50}, "out_of_range", "out_of_range: current"),
        ({"time": lambda rows: rows.time * 10}, "different_step", ""),
    ],
)
def test_status_says_when_not_to_trust_a_row(model, change, status, detail):
    frame = simulate(2, 3, life=60).readings
    recent = (frame.unit == "P-001") & (frame.time > 25)
    table = model.predict(pd.concat([frame[~recent], frame[recent].assign(**change)]))
    assert status in table.status[0].split(",") and detail in table.detail[0]
    assert table.status[1] == "ok" and table.rul.notna().all()


def test_a_missing_setting_is_not_an_unseen_condition(model):
    frame = simulate(6, 3, life=60).readings
    assert set(model.predict(frame.assign(speed=frame.speed.where(frame.time % 2 == 0))).status) == {"ok"}


def test_scoring_uses_the_current_life(model):
    old, new = simulate(1, 3, life=60).readings, simulate(1, 4, life=60).readings.head(20)
    alone, new = model.predict(new), new.assign(time=new.time + 100)
    events = pd.DataFrame({"unit": ["P-001"], "time": [90], "event": ["failure"]})
    assert_same(model.predict(pd.concat([old, new]), events=events), alone.drop(columns="time"))
    repaired = model.predict(old, events=events).iloc[0]
    assert repaired.status == "no_readings" and repaired.rul > 30


def test_a_missing_sensor_is_named(model):
    with pytest.raises(rulray.RulrayError, match="no column flow"):
        model.predict(FLEET.drop(columns="flow"))


def test_predicting_needs_no_ray(model_path):
    code = "import sys, rulray; from rulray.fleet.simulator import simulate\n"
    code += "assert len(rulray.load_model(sys.argv[1]).predict(simulate(3).readings)) == 3 and 'ray' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, model_path], check=True)


@pytest.mark.parametrize("damage", ["cut weights", "no weights", "cut json", "edited json", "newer"])
def test_a_damaged_model_is_refused(tmp_path, with_model, damage):
    weights, description = next(tmp_path.glob("model/*.safetensors")), tmp_path / "model/model.json"
    record = json.loads(description.read_text())
    {
        "cut weights": lambda: weights.write_bytes(weights.read_bytes()[:-9]),
        "no weights": weights.unlink,
        "cut json": lambda: description.write_text("{"),
        "edited json": lambda: description.write_text(json.dumps(record | {"clock": {"step": 2}})),
        "newer": lambda: description.write_text(json.dumps(record | {"version": 99})),
    }[damage]()
    with pytest.raises(rulray.RulrayError, match="Upgrade" if damage == "newer" else "damaged"):
        rulray.load_model(tmp_path / "model")


def test_a_save_that_fails_leaves_the_earlier_model(tmp_path, with_model, model, monkeypatch):
    other = store.load(Location(tmp_path / "model"))
    next(other.predictor.network.parameters()).data += 1
    write = Location.write_bytes
    monkeypatch.setattr(
        Location, "write_bytes", lambda file, data: 1 / 0 if "json" in file.name else write(file, data)
    )
    with pytest.raises(ZeroDivisionError):
        store.save(other, Location(tmp_path / "model"))
    assert rulray.load_model(tmp_path / "model").id == model.id
