"""The plan keeps the sickest units, and acts only on what the model has earned."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from disks import disks
from nights import night, orders

import rulray
from benchmarks.plant import date, plant, until
from pumps import latest, save, trained
from rulray.engine.cluster import off_ray
from rulray.fleet.simulator import simulate

NO_ORDERS = pd.DataFrame(columns=["unit", "time", "event"])


@pytest.fixture(scope="module")
def of_disks():
    with off_ray():
        return rulray.train(*disks(320, 0), steps=200)


def test_counters_that_rest_or_that_a_make_lacks_are_no_fault_and_wear_begins_when_they_move(of_disks):
    readings, failures = disks(80, 1)
    rows = of_disks.predict(readings, events=NO_ORDERS, explain=True, horizon=20).set_index("unit")
    assert set(rows.status) == {"ok"} and set(rows.failure_probability.nlargest(10).index) == set(
        failures.unit
    )
    moved = readings[readings.errors > 0].groupby("unit").time.min()
    assert not (rows.onset[moved.index] < moved - 1e-3).any() and rows.onset[moved.index].count() >= 5
    assert rows.top_sensors[failures.unit].str.contains("errors|retries").all()
    assert (rows.top_sensors.drop(failures.unit) == "").mean() > 0.95


def test_a_unit_that_was_always_unlike_the_fleet_gets_its_reason(of_disks):
    readings = disks(3, 2)[0].query("unit == 'D2'").assign(errors=60.0)
    row = of_disks.predict(readings, events=NO_ORDERS, explain=True).iloc[0]
    assert row.top_sensors.startswith("errors") and row.alert_reason.startswith("errors runs 60 above")


def test_where_few_fail_the_verdict_says_what_replacements_would_catch(of_disks):
    verdict = of_disks.training["verdict"]
    assert "riskiest at any one time would catch" in verdict["text"] and "RMSE" not in verdict["text"]
    assert [top["replacements"] for top in verdict["top"]] == [3, 20, 60]
    judged = rulray.evaluate(of_disks, *disks(200, 3), horizon=10)
    few, _, many = judged["horizon"]["catches"]
    assert few["caught"] <= few["replacements"] == 2 and many["caught"] == pytest.approx(many["failures"])


def test_a_fault_gets_a_status_only_in_a_sensor_that_can_move_the_answer(of_disks):
    readings = disks(1, 4)[0]
    late = readings.time > readings.time.max() - 12
    dead = {name: readings.assign(**{name: readings[name].mask(late)}) for name in ("heat", "errors")}
    assert [of_disks.predict(each, events=NO_ORDERS).status[0] for each in dead.values()] == [
        "ok",
        "dead_sensor",
    ]


def test_a_sick_unit_with_doubtful_data_leads_the_plan_and_a_sound_one_does_not(run, with_model, today):
    sick, sound = today.truth.unit[[today.truth.rul.idxmin(), today.truth.rul.idxmax()]]
    frame = today.readings
    save(frame.assign(flow=frame.flow.mask(frame.unit.isin([sick, sound]))), "log.parquet")
    run("score model log.parquet table")
    result, plan = run("plan table plan.csv"), pd.read_csv("plan.csv")
    assert result["urgent"] == [sick] and (plan.unit[0], plan.action[0], plan.action[1]) == (
        sick,
        "check",
        "service",
    )
    assert plan.set_index("unit").action[sound] == "check" and result["rests_on"] == ["sensors"]
    assert 0 < result["saving_over_interval"] == pytest.approx(plan.saving_over_interval.sum(), abs=0.01)
    assert "over the best fixed interval" in run.text("plan table plan.csv")


@pytest.mark.parametrize("failures", [[40], [30, 170], [15, 25, 60, 150, 260]])
def test_failures_that_nothing_foretold_order_no_work(run, failures):
    random, days = np.random.default_rng(0), np.arange(365)
    season = np.sin(days / 58)[:, None] * random.normal(size=12)
    readings = pd.concat(
        pd.DataFrame(season + random.normal(0, 0.3, season.shape))
        .add_prefix("s")
        .assign(unit=name, time=date(days))
        for name in "ABCD"
    )
    events = orders(*((unit, day, "failure") for unit, day in zip("ABABA", failures)))
    with off_ray():
        model = rulray.train(readings, events, steps=100)
    assert "rate of failure alone" in model.rests_on and not model.training["verdict"]["sensors_help"]
    rulray.score(model, readings.assign(s0=np.nan), "table", events=events, date=date(364))
    assert set(latest("table").rests_on) == {"failure_rate"} and set(latest("table").status) == {"ok"}
    assert run("plan table plan.csv")["services"] == 0
    assert "no fixed interval beats" in run.text("plan table plan.csv")


def test_the_only_failure_is_not_taken_for_a_broken_sensor():
    frame = simulate(4, life=200).readings
    left = frame.groupby("unit").time.transform("max") - frame.time
    frame = frame.assign(vibration=frame.vibration * np.where((frame.unit == "P-001") & (left < 4), 6, 1))
    worn = frame[frame.unit == "P-001"]
    model = trained(frame, worn.tail(1)[["unit", "time"]].assign(event="failure"))
    assert model.predict(worn, events=NO_ORDERS).status[0] == "ok"


@pytest.mark.slow
def test_the_replay_of_the_plan_orders_what_each_nights_plan_does(run):
    readings, events = plant(10, 260, life=50)
    model = trained(until(readings, 150), until(events, 150), steps=200)
    days, first = range(152, 260, 6), {}
    for day in days:
        rulray.score(model, readings, "table", events=events, date=date(day))
        run("plan table plan.csv --lead-time 1")
        for unit, wait in pd.read_csv("plan.csv").query("service_in < 7")[["unit", "service_in"]].to_numpy():
            end = events.time[(events.unit == unit) & (events.time > date(day))].min()
            first.setdefault((unit, end), date(day + wait) < end)
    cost = rulray.audit("table", events, lead_time=1)["cost"]
    saved = sum(first.values())
    assert (
        cost["policy"] == "plan"
        and saved > 10
        and saved <= cost["policies"]["plan"]["services"] <= saved + 10
    )
    assert cost["policies"]["plan"]["failures"] == cost["policies"]["run_to_failure"]["failures"] - saved
    assert rulray.audit("table", events, threshold=0.2)["cost"]["policy"] == "alarms"


def test_risks_that_are_right_on_average_and_wrong_at_the_top_are_drift(run):
    names, random, events = np.array([f"U{n}" for n in range(4000)]), np.random.default_rng(0), []
    top = np.arange(4000) < 100
    for day in range(0, 60, 10):
        night(day, unit=names, risk=np.where(top, 0.06, 0.004), age=np.nan)
        events += [
            (name, day + 5, "failure") for name in names[random.random(4000) < np.where(top, 0.17, 0.0015)]
        ]
    result = rulray.audit("table", orders(*events))
    assert result["observed_risk"] == pytest.approx(result["predicted_risk"], rel=0.2)
    assert (
        result["at_the_top"]["observed_risk"] > 0.12 and "for the riskiest units" in result["drift"]["text"]
    )


@pytest.mark.slow
def test_a_limit_model_is_audited_by_the_crossings_that_its_nights_show(run):
    readings = plant(16, 330, life=50)[0]
    age = readings.groupby("unit").cumcount()
    length = 40 + 3 * readings.unit.str[-2:].astype(int) % 17
    readings["wear"] = 1.06 * (age % length) / length + np.random.default_rng(0).normal(0, 0.005, len(age))
    readings = readings[["unit", "time", "wear"]]
    with off_ray():
        model = rulray.train(until(readings, 220), limit="wear=1", steps=300)
    save(readings, "log.parquet")
    for day in range(222, 330, 3):
        record = rulray.nightly(model, "log.parquet", "table", date=date(day), horizon=8).attrs["run"]
    for result in (record["audit"], run("audit table")):
        assert result["caught"] == result["failures"] > 25 and result["false_alarms"] <= 2
        assert not result["drift"]["drifted"], result["drift"]["text"]


def test_an_audit_places_a_part_however_it_is_spelt_and_claims_no_drift_from_orders_that_fit_none(
    run, caplog
):
    names = np.repeat([f"U{n}" for n in range(200)], 2)
    for day in (0, 10, 20):
        night(day, unit=names, component=["gear", "oil seal"] * 200, risk=[0.001, 0.2] * 200, age=np.nan)
    events = orders(*((f"U{n + 4 * day}", day + 5, "failure") for day in (0, 10, 20) for n in range(40)))
    assert rulray.audit("table", events.assign(component="Oil_Seals"))["caught"] == 120
    assert not caplog.text
    for part, words in (("gasket", "120 work orders are for gasket"), ("", "120 failures name no part")):
        drift = rulray.audit("table", events.assign(component=part))["drift"]
        assert not drift["drifted"] and words in drift["text"] and words in caplog.text
    assert "--events" in run.error("audit table") and Path("table").exists()
