"""What is known tonight: silent feeds, rows and events in the future, and units that have stopped."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest

import rulray
from pumps import IMPORT, assert_same, changed, latest, save
from rulray.fleet.clock import DAY, Clock
from rulray.fleet.simulator import simulate

TODAY = pd.Timestamp(dt.datetime.now(dt.UTC).date())
COMMANDS = ("score", "nightly")


@pytest.fixture
def daily(run, model):
    """The folder `model`, for pumps that are read daily."""
    return changed(model, Clock("local", DAY, DAY, idle_after=2.5)).save("model")


def dated(frame, silent=0):
    """Each unit's last reading is `silent` days old."""
    before = frame.groupby("unit").time.transform("max") - frame.time + silent
    return frame.assign(time=TODAY - pd.to_timedelta(before, "D"))


def orders(*rows):
    return pd.DataFrame(rows, columns=["unit", "time", "event"])


def agreed(run, model, frame, events=None):
    """The table, which is the same from score, nightly and predict."""
    save(frame, "logs/a.parquet")
    if events is not None:
        save(events, "events.parquet")
    table = model.predict(frame, events=events)
    for command in COMMANDS:
        run(
            f"{command} model logs {command}", *(["--events", "events.parquet"] if events is not None else [])
        )
        assert_same(latest(command), table)
    return table.set_index("unit")


def planned(run):
    return run("plan score plan.csv"), pd.read_csv("plan.csv", index_col="unit")


@pytest.mark.parametrize("command", COMMANDS)
def test_a_feed_that_stopped_is_stale_tonight(run, daily, today, command):
    save(dated(today.readings, 60), "logs/a.parquet")
    run(f"{command} model logs table")
    assert latest("table").status.str.startswith("stale").all() and set(latest("table").silent_for) == {60}
    assert len(run("plan table plan.csv")["check"]) == 30


def test_predict_takes_an_old_frame_as_of_its_end_or_of_the_date_given(daily, today):
    frame = dated(today.readings, 60)
    slip = frame.head(1).assign(time=TODAY - pd.Timedelta(days=20))
    booked = orders(("P-002", TODAY - pd.Timedelta(days=30), "maintenance"))
    then = daily.predict(pd.concat([frame, slip]), events=booked)
    assert_same(then[1:], daily.predict(frame)[1:])
    assert not then.status.str.contains("stale").any() and set(then.silent_for) == {0}
    assert daily.predict(frame, date=TODAY).status.str.startswith("stale").all()


def test_a_row_dated_in_the_future_is_left_out_and_named(run, daily, today):
    frame = dated(today.readings)
    clean = daily.predict(frame).set_index("unit")
    slips = frame.head(2).assign(time=pd.Timestamp("2072-03-04"), unit=["P-001", "ghost"])
    table = agreed(run, daily, pd.concat([frame, slips]))
    np.testing.assert_allclose(table.rul[clean.index], clean.rul, atol=2e-3)
    assert table.status[clean.index[1:]].equals(clean.status[1:])
    for unit in ("P-001", "ghost"):
        assert "future_rows" in table.status[unit] and "2072-03-04" in table.detail[unit]
    assert {"P-001", "ghost"} <= set(planned(run)[0]["check"])


def test_a_row_dated_in_the_future_is_not_trained_on(run):
    frame = simulate(6, life=60).readings
    frame = frame.assign(time=pd.Timestamp("2025-01-01") + pd.to_timedelta(frame.time, "D"))
    save(pd.concat([frame, frame.head(1).assign(time=pd.Timestamp("2072-03-04"))]), "log.csv")
    summary = run(f"import log.csv fleet {IMPORT} --always-running")
    assert "up to 2072-03-04" in " ".join(summary["notes"])
    clean = rulray.train(frame, None, True, ["speed", "load"], always_running=True, steps=20)
    assert rulray.train("fleet", steps=20).training["lifetimes"] == clean.training["lifetimes"]


def test_the_plan_counts_the_time_since_the_last_reading(run, daily):
    life = simulate(1, 3, life=60).readings[:-28]
    agreed(run, daily, pd.concat(dated(life, days).assign(unit=f"silent {days}") for days in (0, 4, 40)))
    plan = planned(run)[1]
    assert plan.service_in["silent 4"] == plan.service_in["silent 0"] - 4
    assert plan.action["silent 40"] == "check" and plan.failure_risk["silent 40"] > 0.8


@pytest.mark.parametrize("dates", [False, True])
def test_booked_work_changes_nothing_and_units_that_stopped_are_not_due(
    run, with_model, model, request, dates
):
    frame = simulate(5, 3, life=60).readings
    model, frame = (request.getfixturevalue("daily"), dated(frame, 1)) if dates else (model, frame)
    last, step = frame.groupby("unit").time.max(), pd.Timedelta(days=1) if dates else 1
    events = [(30, "maintenance"), (30, "retired"), (1, "failure"), (1, "retired"), (0, "maintenance")]
    events = orders(*((unit, last[unit] + n * step, kind) for unit, (n, kind) in zip(last.index, events)))
    table, (result, plan) = agreed(run, model, frame, events), planned(run)
    assert_same(table[:2], model.predict(frame).set_index("unit")[:2])
    assert table.status[2:].tolist() == ["no_readings", "retired", "no_readings"] and np.isnan(
        table.rul["P-004"]
    )
    assert table.stopped_by[2:].tolist() == ["failure", "retired", "maintenance"]
    assert plan.action["P-001"] in ("service", "check") and result["retired"] == ["P-004"]
    assert sorted(result["not_running"]) == ["P-003", "P-005"]
    run("report model logs page.html --events events.parquet")


def test_a_unit_that_failed_long_ago_is_not_running_and_one_silent_since_its_service_needs_a_check(
    run, daily
):
    events = orders(
        *((f"P-00{n}", TODAY - pd.Timedelta(days=50), e) for n, e in ((1, "failure"), (2, "maintenance")))
    )
    save(dated(simulate(2, 3, life=60).readings, 50), "log.parquet")
    rulray.score(daily, "log.parquet", "score", events=events)
    assert planned(run)[1].action.to_dict() == {"P-001": "not_running", "P-002": "check"}


def test_an_earlier_night_does_not_know_of_later_failures(model):
    life = simulate(1, 3, life=60).readings
    events = orders(("P-001", life.time.max(), "failure"))
    assert rulray.score(model, life[:-10], events=events, date="2026-03-01").stopped_by.isna().all()
    assert rulray.score(model, life[:-1], events=events, date="2026-03-01").stopped_by[0] == "failure"


@pytest.mark.parametrize("command", COMMANDS)
def test_a_counter_that_starts_again_begins_the_life_that_is_scored(run, with_model, model, command):
    old, new = simulate(1, 3, life=60).readings, simulate(1, 4, life=60).readings.head(20)
    for day, rows in ((1, old), (2, new[:8]), (3, new[8:])):
        save(rows, f"logs/2026-03-0{day}/a.parquet")
        run(f"{command} model logs table --date 2026-03-0{day}")
    assert_same(latest("table"), model.predict(new))


def test_work_orders_that_match_no_unit_are_never_dropped_in_silence(run, with_model, model, today):
    frame = today.readings.assign(unit=today.readings.unit.str[2:])
    wrong, some_wrong = orders(("7", 5, "failure")), orders(*((u, 5, "failure") for u in ("7", "008", "fan")))
    save(frame, "logs/a.parquet")
    save(wrong, "wrong.csv")
    save(some_wrong, "some.csv")
    for command in COMMANDS:
        assert "none of its units (7)" in run.error(f"{command} model logs table --events wrong.csv")
        assert run(f"{command} model logs table --events some.csv")["unmatched_events"] == ["7", "fan"]
        assert latest("table").query("status.str.contains('unmatched_event')").unit.tolist() == ["007"]
    with pytest.raises(rulray.RulrayError, match="none of its units"):
        model.predict(frame, events=wrong)
    with pytest.warns(UserWarning, match="7, fan"):
        assert "unmatched_event" in model.predict(frame, events=some_wrong).status[6]


@pytest.mark.parametrize("trained_on_words", [False, True])
def test_the_running_state_is_read_in_any_spelling_and_missed_when_it_goes(
    run, model, today, trained_on_words
):
    model = changed(model, Clock(idle_after=1.5), running="on", categories=("on",) * trained_on_words).save(
        "model"
    )
    running = today.readings.assign(on=1)
    frame = pd.concat([running, running.assign(time=running.time - 0.5, on=0, flow=0.0, vibration=0.0)])
    frame, expected = frame.sort_values(["unit", "time"], ignore_index=True), model.predict(running)
    for name, (off, on) in enumerate(
        [(0, 1), (-1.0, 1450.5), (False, True), ("OFF", "on"), ("0", "Running")]
    ):
        spelled = frame.assign(on=frame.on.map({0: off, 1: on}))
        assert_same(model.predict(spelled), expected)
        save(spelled[spelled.index % 5 == name], f"logs/{name}.csv")
    run("score model logs table")
    assert_same(latest("table"), expected)
    with pytest.raises(rulray.RulrayError, match="no column on"):
        model.predict(frame.drop(columns="on"))
    save(running.query("unit == 'P-001'").tail(4).drop(columns="on").eval("time = time + 4"), "logs/late.csv")
    for command in COMMANDS:
        run(f"{command} model logs table")
        assert latest("table").status.str.contains("unknown_state").tolist() == [True] + [False] * 29
