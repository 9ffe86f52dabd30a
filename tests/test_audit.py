import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from nights import night, orders

import rulray
from benchmarks.plant import date, plant, until
from pumps import save, trained
from rulray.models.curve import LEVELS
from rulray.scoring.quantiles import quantile_columns

pytestmark = pytest.mark.usefixtures("run")


def test_failures_alarms_and_costs_worked_out_by_hand(run):
    risks = {
        "caught": [0.0, 0.5, 0.9],
        "missed": [0.0, 0.0, 0.05],
        "serviced": [0.0, 0.0, 0.9],
        "false": [0.0, 0.5, 0.0, 0.0, 0.0],
        "sound": [0.0] * 5,
    }
    for n in range(5):
        said = {unit: each[n] for unit, each in risks.items() if n < len(each)}
        night(10 * n, unit=list(said), risk=list(said.values()))
    events = orders(("caught", 24, "failure"), ("missed", 27, "failure"), ("serviced", 22, "maintenance"))
    save(events, "events.csv")
    result = run("audit table --events events.csv --threshold 0.1")
    counts = [
        result[key] for key in ("failures", "caught", "missed", "censored", "false_alarms", "warning_time")
    ]
    assert counts == [2, 1, 1, 1, 1, 14]
    assert result["false_alarms_per_unit_year"] == pytest.approx(365.25 / (24 + 27 + 22 + 40 + 40))
    policies = result["cost"]["policies"]
    assert (policies["run_to_failure"]["cost"], policies["run_to_failure"]["time_run"]) == (20, 153)
    assert (policies["alarms"]["cost"], policies["alarms"]["time_run"]) == (13, 10 + 27 + 20 + 10 + 40)
    saved = result["cost"]["saving"]["run_to_failure"]
    assert saved["high"] > saved["share"] == pytest.approx(1 - 13 / 107 / (20 / 153))
    first = result["each_failure"][0]
    assert (first["unit"], first["time"]) == ("caught", "2025-01-25")
    assert [(said["life_left"], said["risk"]) for said in first["said"]] == [(24, 0), (14, 0.5), (4, 0.9)]
    assert "caught 1 of 2 failures" in run.text("audit table --events events.csv")


def test_a_warning_after_the_failure_is_none_and_later_orders_count():
    night(0, unit=["A", "B", "C"], risk=[0.0, 0.0, 0.0])
    night(5, unit=["A", "B", "C"], risk=[0.9, 0.9, 0.0], time=date(np.array([3, 5, 5])), age=[3, 5, 5])
    result = rulray.audit("table", orders(("A", 3, "failure"), ("B", 15, "failure"), ("C", 90, "failure")))
    assert [(failure["unit"], failure["caught"]) for failure in result["each_failure"]] == [
        ("A", False),
        ("B", True),
    ]


def test_life_is_counted_in_use_for_a_unit_that_runs_half_the_time():
    for day in (0, 10, 20):
        night(day, unit=["A"], risk=0.5, age=day / 2)
    said = rulray.audit("table", orders(("A", 28, "failure")))["each_failure"][0]["said"]
    assert [row["life_left"] for row in said] == [14, 9, 4]


def test_a_counter_that_starts_again_ends_the_life_that_reached_the_failure():
    for day, count in enumerate([80, 95, 5, 60, 110]):
        night(day, unit=["A"], risk=0.9 * (count == 95), time=count, age=count, rul_unit="cycles")
    result = rulray.audit("table", pd.DataFrame({"unit": ["A"], "time": [100], "event": ["failure"]}))
    assert [row["life_left"] for row in result["each_failure"][0]["said"]] == [20, 5]
    assert (result["failures"], result["caught"], result["each_failure"][0]["time"]) == (1, 1, "100")


def publish_exponential(seed, units, faster=1.0):
    """Each unit fails at a steady rate that the table states. From day 100 on, rates are `faster` times as high.

    Risky units are serviced more often, which must not bias any figure. Returns the work orders.
    """
    random, events = np.random.default_rng(seed), []
    names, mean = np.array([f"U{n}" for n in range(units)]), random.choice([30.0, 200.0], units)
    for day in range(0, 200, 10):
        low, high = mean * -np.log(0.95), mean * -np.log(0.05)
        curve = quantile_columns(np.minimum(mean[:, None] * -np.log(1 - LEVELS), 1000))
        night(
            day,
            unit=names,
            risk=1 - np.exp(-10 / mean),
            rul=mean,
            rul_low=low,
            rul_high=high,
            age=np.nan,
            **curve,
        )
        failure, service = (
            random.exponential(mean / (faster if day >= 100 else 1)),
            random.exponential(3 * mean),
        )
        ends = np.minimum(failure, service)
        kinds = np.where(failure < service, "failure", "maintenance")
        events += [(names[n], day + np.ceil(ends[n]), kinds[n]) for n in np.flatnonzero(ends < 10)]
    return orders(*events)


def test_true_risks_and_intervals_come_out_right_despite_services():
    result = rulray.audit("table", publish_exponential(0, 400), threshold=0.1)
    assert result["observed_risk"] == pytest.approx(result["predicted_risk"], rel=0.1)
    assert result["coverage"] == pytest.approx(0.9, abs=0.04) and not result["drift"]["drifted"]
    suggested, saved = result["suggested"], result["cost"]["saving"]["run_to_failure"]
    assert suggested["chosen_on"][1] < suggested["judged_on"][0] and saved["low"] < saved["high"]


@pytest.mark.parametrize("faster", [2, 0.5])
def test_a_changed_rate_of_failure_is_drift(faster):
    drift = rulray.audit("table", publish_exponential(0, 400, faster))["drift"]
    assert drift["drifted"] and drift["calibration"]


def test_bad_input_is_refused(run):
    save(orders(("pump 1", 3, "failure")), "events.csv")
    assert "holds no RUL table" in run.error("audit table --events events.csv")
    night(0, unit=["A"], risk=0.5)
    assert "Spell them alike" in run.error("audit table --events events.csv")
    assert "no night in that period" in run.error("audit table --events events.csv --from 2025-02-01")
    save(orders(("A", 3, "failure")), "events.csv")
    assert "Give a length above 0" in run.error("audit table --events events.csv --horizon 0")
    assert run("audit table --events events.csv")["caught"] == 1


def test_a_table_of_the_first_release_is_audited():
    table = Path(__file__).parent / "stored/version-1/table"
    row = pd.read_parquet(table).iloc[0]
    later = row.time + (pd.Timedelta(days=2) if isinstance(row.time, pd.Timestamp) else 2)
    result = rulray.audit(table, pd.DataFrame({"unit": [row.unit], "time": [later], "event": ["failure"]}))
    assert result["each_failure"][0]["said"][0]["rul"] == pytest.approx(row.rul, abs=1e-3)


@pytest.fixture(scope="module")
def plant_model(tmp_path_factory):
    """Trained on another plant of the same pumps."""
    path = tmp_path_factory.mktemp("plant") / "model"
    return trained(*plant(30, 150, seed=9, life=40), steps=100).save(path).location


@pytest.mark.parametrize("change", [None, 60])
@pytest.mark.slow
def test_wear_that_changes_is_noticed_and_only_then_is_the_model_replaced(run, plant_model, change):
    readings, events = plant(30, 150, life=40, change=change, factor=0.4)
    save(readings, "log/readings.parquet")
    save(events, "events.csv")
    first = rulray.load_model(plant_model).save("model")
    for day in range(20, 150, 16):
        run(f"nightly model log table --events events.csv --horizon 10 --date {date(day).date()}")
    running = json.loads(Path(f"table/date={date(148).date()}/_run.json").read_text())["audit"]
    assert (
        running["drift"]["drifted"]
        == bool(change)
        == run("audit table --events events.csv")["drift"]["drifted"]
    )
    assert running["failures"] == len(until(events, 148)) - len(until(events, 20))

    result = run("retrain model log --events events.csv")
    assert result["promoted"] == bool(change) == (rulray.load_model("model").id != first.id)
    assert result["comparison"]["failures"] == len(events) and not Path("model.work").exists()
    if not change:
        assert "no earlier model" in run.error("restore model")
        return
    assert rulray.load_model(result["earlier"]).id == first.id
    assert "0 lives that it was not trained on" in run.text("retrain model log --events events.csv")
    assert first.id in run.error("restore model 0123")
    assert run("restore model")["id"] == first.id == rulray.load_model("model").id
    Path("model/model.json").write_text("{")
    assert run(f"restore model {result['id']}")["id"] == rulray.load_model("model").id


def test_the_threshold_is_chosen_on_the_earlier_dates_alone():
    """At first a risk of 25% means a failure; later it means nothing, and failures come unannounced."""
    names, events = [f"U{n}" for n in range(30)], []
    for n in range(10):
        night(10 * n, unit=names, risk=[0.25 * (i == n) + 0.12 for i in range(30)])
        events.append((names[n if n < 5 else n + 10], 10 * n + 8, "failure"))
    result = rulray.audit("table", orders(*events))
    suggested = result["suggested"]
    assert (suggested["threshold"], suggested["judged_on"][0]) == (0.3, "2025-02-20")
    assert [suggested["policies"]["alarms"][key] for key in ("failures", "services")] == [5, 5]
    assert "did not hold up" in result["verdict"]


def test_the_saving_is_also_given_against_the_services_that_were_really_done(run):
    """A is serviced after 10 days and runs on; B fails after 20, unless an alarm has it serviced after 15."""
    for day in range(0, 35, 5):
        units = ["A", "B"][: 1 + (day < 20)]
        night(
            day,
            unit=units,
            risk=[0, 0.9 * (day == 15)][: len(units)],
            age=[day - 10 * (day > 10), day][: len(units)],
        )
    save(orders(("A", 10, "maintenance"), ("B", 20, "failure")), "events.csv")
    found = run("audit table --events events.csv --threshold 0.5")
    ours, theirs = (found["cost"]["policies"][name]["time_run"] for name in ("alarms", "run_to_failure"))
    assert found["cost"]["saving"]["as_recorded"]["share"] == pytest.approx(1 - (2 / ours) / (11 / theirs))
    assert "less than what was really done" in found["verdict"].split(" and ")[0]
