"""Life left counts running only, so a unit's dates follow its own working week."""

import datetime as dt
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from pumps import assert_same, changed, latest, save
from rulray.fleet.clock import DAY, Clock
from rulray.fleet.simulator import simulate

END = "2026-06-30"  # a Tuesday
WEEKS = {"P-001": "1111100", "P-002": "1111111", "P-003": "1110000"}
DATES = {"rul_b50": "failure_date", "rul_low": "failure_date_low", "rul_high": "failure_date_high"}


@pytest.fixture
def daily(run, model):
    return changed(model, Clock("local", DAY, DAY, idle_after=2.5)).save("model")


def working(left=12, life=60):
    """Each pump of WEEKS runs on its own days up to END, and is read within 20 minutes of six o'clock."""
    frame = simulate(3, 5, life=life).readings
    before = frame.groupby("unit").time.transform("max") - frame.time - left
    frame, before = frame[before >= 0], before[before >= 0]
    days = [np.busday_offset(END, -n, weekmask=WEEKS[unit]) for unit, n in zip(frame.unit, before)]
    minutes = np.random.default_rng(0).integers(340, 380, len(frame))
    return frame.assign(time=pd.to_datetime(days) + pd.to_timedelta(minutes, "min"))


def test_failure_dates_count_each_units_own_working_days(daily):
    table = daily.predict(working()).set_index("unit")
    assert table.failure_date.notna().all()
    for unit, week in WEEKS.items():
        row = table.loc[unit]
        assert row["use_mon":"use_sun"].tolist() == list(map(int, week))
        for life, date in DATES.items():
            expected = np.busday_offset(END, round(row[life]), weekmask=week).item()
            assert row[date] == (expected if row[life] < row.cap else None)


def test_dates_follow_a_recent_change_of_usage(daily):
    frame = working(life=200).query("unit == 'P-002'")
    weekends = (frame.time.dt.day_of_week > 4) & (frame.time > "2026-05-25")
    row = daily.predict(frame[~weekends]).iloc[0]
    assert row["use_mon":"use_sun"].tolist() == [1, 1, 1, 1, 1, 0, 0]


def test_dates_are_the_plants_own_in_its_time_zone(daily):
    frame, zone = working(), "Pacific/Auckland"  # where six in the morning is the day before in UTC
    zoned = replace(
        changed(daily, replace(daily.clock, kind="zoned")), layout=replace(daily.layout, timezone=zone)
    )
    table = zoned.predict(frame.assign(time=frame.time.dt.tz_localize(zone)))
    assert table.failure_date.tolist() == daily.predict(frame).failure_date.tolist()


def test_a_unit_that_has_stopped_or_outlasts_the_cap_has_no_failure_date(daily):
    frame = working(left=0, life=200)
    frame = frame[(frame.unit != "P-001") | (frame.groupby("unit").cumcount() < 12)]
    events = pd.DataFrame({"unit": ["P-002"], "time": [pd.Timestamp(f"{END} 09:00")], "event": "failure"})
    table = daily.predict(frame, events=events)
    assert table.at_least[0] and table.failure_date_high[0] is None and table.failure_date_low[0]
    assert table.failure_date.isna().tolist() == [True, True, False]


def test_nights_give_the_dates_of_a_rescore_and_the_plan_keeps_to_working_days(run, daily):
    frame = working(life=300)
    save(frame[frame.time < "2026-06-27"], "logs/2026-06-26/rows.parquet")
    save(frame[frame.time >= "2026-06-27"], f"logs/{END}/rows.parquet")
    run("nightly model logs table --date 2026-06-26")
    run(f"nightly model logs table --date {END}")
    assert_same(latest("table"), daily.predict(frame, date=dt.date.fromisoformat(END)))
    run("plan table plan.csv --lead-time 4 --failure-cost 100")
    plan = pd.read_csv("plan.csv").query("action == 'service'").set_index("unit")
    assert len(plan) == 3
    for unit, row in plan.iterrows():
        assert row.service_date == str(np.busday_offset(END, int(row.service_in) + 1, weekmask=WEEKS[unit]))
        assert row.failure_date == str(latest("table").set_index("unit").failure_date[unit])
