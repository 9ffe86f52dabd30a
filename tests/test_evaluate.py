import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as reference

import rulray
from pumps import IMPORT, latest, save, trained
from rulray.decisions import metrics, predictions, risk
from rulray.fleet.simulator import simulate


def test_point_metrics():
    truth, rul = np.array([100.0, 50, 20]), np.array([87.0, 60, 20])
    found = metrics.point_metrics(truth, rul)
    assert found["phm08"] == pytest.approx(2 * (math.e - 1))
    assert found["rmse"] == pytest.approx(reference.root_mean_squared_error(truth, rul))
    assert found["mae"] == pytest.approx(reference.mean_absolute_error(truth, rul))
    assert found["r2"] == pytest.approx(reference.r2_score(truth, rul))
    assert found["mape"] == pytest.approx(100 * reference.mean_absolute_percentage_error(truth, rul))


def test_prognostic_metrics_on_a_worked_life():
    age = np.arange(0, 101, 10.0)
    rul = 100 - age + [0, 0, 0, 0, 30, 15, 5, 0, 3, 3, 0]
    life = pd.DataFrame({"unit": "a", "life": 0, "age": age, "truth": 100 - age, "rul": rul})
    assert metrics.alpha_lambda(life, 200) == {"0.5": 0, "0.75": 1, "0.9": 0}
    assert metrics.prognostic_horizon(life, 200) == 40


def test_the_interval_score_adds_twenty_times_each_miss_to_the_width():
    frame = pd.DataFrame({"rul_low": 10.0, "rul_high": 20.0, "cap": 99.0}, range(3))
    assert metrics.interval_metrics(frame, pd.Series([15, 9, 22]), 99)["interval_score"] == 10 + 20


def test_concordance_counts_only_pairs_whose_order_is_known():
    # a before b, c and d is known, and c before d. b was censored before c and d ended.
    frame = pd.DataFrame({"unit": list("abcd"), "to_end": [1, 2, 3, 4], "failed": [True, False, True, False]})
    assert risk.concordance(frame, pd.Series([5, 0, 5, 9]), np.inf) == (0 + 0.5 + 1 + 1) / 4


def test_alarms_on_two_worked_lives():
    age = np.tile(np.arange(101.0), 2)
    frame = pd.DataFrame({"unit": np.repeat([0, 1], 101), "life": 0, "age": age, "to_end": 100 - age})
    frame["failed"] = frame.unit == 0
    # Both ring at 20 and 22, and from 96. The survivor's last alarm has no known outcome.
    found = risk.alarm_metrics(frame, np.isin(age, [20, 22]) | (age >= 96), 9, 400)
    assert list(found.values()) == [5 / 9, 0.5, 1, 4, 2, 4]


def test_a_fleet_with_one_failure_is_judged_on_its_survivors_too(model, today):
    failed = simulate(1, 3, life=60, prefix="F-").readings
    events = failed[["unit", "time"]].tail(1).assign(event="failure")
    result = rulray.evaluate(model, pd.concat([today.readings, failed]), events, horizon=10)
    assert (result["failures"], result["censored"], result["horizon"]["length"]) == (1, 30, 10)
    assert result["horizon"]["auc"] > 0.95 and result["horizon"]["failures_warned"] == 1
    ran = len(today.readings) + len(failed) - 31
    assert result["maintenance"]["policies"]["run_to_failure"]["cost_rate"] == pytest.approx(10 / ran)
    assert "only 1 failure" in result["verdict"]["text"]


def test_a_model_with_no_cap_is_judged_against_the_whole_truth():
    model, frame = (
        trained(simulate(20, life=60).readings, model="linear", steps=40),
        simulate(5, 9, life=60).readings,
    )
    result = rulray.evaluate(model, frame, run_to_failure=True)
    truth = frame.groupby("unit").time.transform("max") - frame.time
    rul = model.predict(frame, every_reading=True).rul
    assert "truth uncapped" in result["protocol"]
    assert result["rmse"] == pytest.approx(reference.root_mean_squared_error(truth, rul), abs=1e-3)


def test_the_verdict_says_when_the_sensors_mislead(model):
    frame = simulate(20, 9, life=60).readings
    backwards = frame.assign(time=frame.groupby("unit").time.transform("max") - frame.time)
    verdict = rulray.evaluate(model, backwards, run_to_failure=True)["verdict"]
    assert "worse than age alone" in verdict["text"] and not verdict["sensors_help"]


@pytest.mark.parametrize("factor", [0.1, 1, 60])
def test_a_truth_in_another_unit_of_time_is_named(model, today, factor):
    result = rulray.evaluate(model, today.readings, truth=today.truth.assign(rul=today.truth.rul * factor))
    assert ("another unit of time" in result["verdict"]["text"]) == (factor != 1)


def test_truth_lines_match_units_by_number(run, with_model, model, today):
    frame = today.readings.assign(unit=today.readings.unit.str[2:].astype(int).astype(str))
    save(frame.sort_values("unit", kind="stable"), "log.csv")
    Path("truth.txt").write_text("".join(f"{rul}\n" for rul in today.truth.rul))
    result, table = run("evaluate model log.csv --truth truth.txt"), model.predict(today.readings)
    assert result["protocol"].startswith("last reading, truth capped at 40")
    assert result["rmse"] == pytest.approx(
        reference.root_mean_squared_error(today.truth.rul.clip(upper=40), table.rul), abs=1e-3
    )
    assert result["last_reading"]["uncapped"]["mae"] == pytest.approx(
        (today.truth.rul - table.rul).abs().mean(), abs=1e-3
    )
    assert result["all_readings"]["capped"]["count"] == len(frame)
    assert "near failure" in run.text("evaluate model log.csv --truth truth.txt")
    assert "--truth" in run.error("evaluate model log.csv")


def test_new_failed_lives_are_replayed(run, with_model):
    save(simulate(60, 9, life=60).readings, "log.parquet")
    run(f"import log.parquet fleet {IMPORT}")
    result = run("evaluate model fleet")
    assert "not trained on" in result["protocol"] and result["maintenance"]["gap_closed"] > 0.5
    text = run.text("evaluate model fleet")
    assert "perfect foresight" in text and text.splitlines()[-1].startswith(
        "The model is better than age alone"
    )


def test_the_training_fleet_is_cross_validated_even_under_other_names(run):
    frame = simulate(12, life=60).readings
    trained(frame, model="linear", steps=40).save("model")
    save(frame.assign(unit="x" + frame.unit), "log.csv")
    run(f"import log.csv fleet {IMPORT}")
    result = run("evaluate model fleet")
    assert "5-fold cross-validation" in result["protocol"] and result["count"] == len(frame)
    assert sorted(path.name for path in Path().iterdir()) == ["fleet", "log.csv", "model"]


def test_explanations_find_the_true_onset_and_the_faulty_sensor(run, with_model):
    fleet = simulate(80, 8, life=60, running=True)
    save(fleet.readings, "log.parquet")
    run("score model log.parquet table --explain")
    rows = latest("table").merge(fleet.truth, on="unit", suffixes=("", "_true"))
    worn, healthy = rows[rows.rul_true < 15], rows[rows.time < rows.onset_true]
    assert (worn.onset - worn.onset_true).abs().median() < 6 and worn.health.median() < 0.5
    assert (worn.top_sensors.str.split(", ").str[0] == worn.sensor).mean() > 0.7
    assert healthy.onset.isna().mean() > 0.9 and healthy.health.mean() > 0.97


def test_a_selection_of_the_readings_gives_the_figures_of_them_all(model, monkeypatch):
    lives = simulate(600, seed=9, life=25).readings
    whole = rulray.evaluate(model, lives, run_to_failure=True)
    monkeypatch.setattr(predictions, "MOST_READINGS", len(lives) // 12)
    some = rulray.evaluate(model, lives, run_to_failure=True)
    assert (whole["readings_taken_every"], some["failures"]) == (1, 600) and some["readings_taken_every"] > 11
    assert some["rmse"] == pytest.approx(whole["rmse"], rel=0.06)
    assert some["horizon"]["observed_risk"] == pytest.approx(whole["horizon"]["observed_risk"], rel=0.06)
