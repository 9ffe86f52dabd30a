from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from nights import night

import rulray
from benchmarks.plant import date, plant, until
from pumps import IMPORT, save
from rulray.fleet.simulator import SETTINGS, simulate

QUICK = {"horizon": 10, "every": 15, "retrain_every": 30, "steps": 20, "settings": SETTINGS}


def test_the_command_scores_the_running_units_on_each_date_that_has_a_model(run):
    readings, events = plant(12, 130, life=30)
    save(readings[(readings.unit != "P-001") | (readings.time < date(70))], "log.parquet")
    save(events := events[(events.unit != "P-001") | (events.time < date(70))], "events.csv")
    Path("quick.toml").write_text('steps = 20\nmodel = "linear"')
    run("import log.parquet fleet --events events.csv --settings speed,load")
    line = (
        "backtest fleet out --from 2025-01-06 --every 40 --horizon 10 --retrain-every 80 --config quick.toml"
    )
    result = run(line, "--to", "2025-07-01")
    assert (
        list(result["skipped"]) == ["2025-01-06", "2025-06-15"]
        and "no failures" in result["skipped"]["2025-01-06"]
    )
    assert [(model["date"], model["failures"]) for model in result["models"]] == [
        (str(date(day).date()), len(until(events, day))) for day in (45, 125)
    ]
    table = pd.read_parquet("out/table")
    for day, rows in zip((45, 85, 125), dict(list(table.groupby("date"))).values(), strict=True):
        down = {*events.unit[events.time == date(day)], *["P-001"] * (day > 70)}
        assert set(rows.unit) == set(readings.unit) - down and (rows.time == date(day)).all()

    listed = pd.DataFrame(result["each_failure"])
    assert sorted(zip(listed.unit, pd.to_datetime(listed.time))) == sorted(
        map(tuple, events[events.time > date(45)][["unit", "time"]].to_numpy())
    )
    for failure in result["each_failure"]:
        days = [(pd.Timestamp(failure["time"]) - pd.Timestamp(said["date"])).days for said in failure["said"]]
        assert [said["life_left"] for said in failure["said"]] == days
    audited = run("audit out/table --events events.csv")
    assert all(
        audited[key] == result[key] for key in ("failures", "caught", "warning_time", "predicted_risk")
    )
    assert run("plan out/table plan.csv")["date"] == "2025-05-06"
    assert "1 nights" in run.text(line, "--to", "2025-03-01") and len(list(Path("out/table").iterdir())) == 1


def renewed():
    """Later, a new sensor appears, a flat one comes alive, all are scaled, and readings come twice a day."""
    readings, events = plant(10, 200, life=30)
    late = readings.time > date(75)
    readings["oil"] = readings.vibration.where(late)
    readings.loc[late, "supply_voltage"] += readings.flow[late]
    readings.loc[late, "flow"] *= 3
    twice = readings[late].assign(time=readings.time[late] + pd.Timedelta(hours=12))
    events.loc[events.time > date(75), "time"] += pd.Timedelta(hours=13)
    return pd.concat([readings, twice]).sort_values(["unit", "time"]), events


def run_to_failure():
    readings = simulate(30, life=25).readings
    return readings.assign(time=date(readings.time + 3 * pd.factorize(readings.unit)[0])), None


def in_cycles():
    readings, events = plant(10, 120, life=30)
    cycles = [frame.assign(time=(frame.time - date(0)).dt.days) for frame in (readings, events)]
    return cycles[0].assign(date=readings.time), cycles[1]


@pytest.mark.parametrize("fleet", [renewed, run_to_failure, in_cycles])
@pytest.mark.slow
def test_deleting_the_future_changes_no_prediction(run, fleet):
    readings, events = fleet()
    options = QUICK | {"start": date(45), "time": "time", "rul_unit": "1" if fleet is in_cycles else "days"}
    options |= {"retrain_every": 60} if fleet is renewed else {"model": "linear"}  # either saves time
    whole = rulray.backtest(readings, "whole", events, events is None, end=date(90), **options)

    def cut(frame):
        return frame if frame is None else frame[frame.time <= (75 if fleet is in_cycles else date(75))]

    past = rulray.backtest(cut(readings), "past", cut(events), events is None, end=date(75), **options)
    assert len(list(Path("past/table").iterdir())) == 3 and past["models"] == whole["models"]
    for folder in Path("past/table").iterdir():
        pd.testing.assert_frame_equal(pd.read_parquet(folder), pd.read_parquet(f"whole/table/{folder.name}"))
    if events is None:
        ended = readings.groupby("unit").time.max()
        assert [model["failures"] for model in past["models"]] == [
            np.sum(ended <= date(day - 3)) for day in (45, 75)
        ]


def test_bad_input_is_refused(run):
    readings, events = plant(6, 70, life=30)
    for name, frame in {"log": readings, "events": events, "cycles": simulate(3, life=20).readings}.items():
        save(frame, f"{name}.parquet")
    run("import log.parquet fleet --events events.parquet")
    run(f"import cycles.parquet cycles {IMPORT}")
    dates = "--from 2025-02-01 --to 2025-03-01"
    for line, cause in {
        f"cycles out {dates} --every 7": "no calendar to replay",
        f"fleet out {dates} --every 0.5": "less than a day",
        f"fleet out {dates} --every 7 --cap 5": "would see only 5 days",
        f"fleet fleet {dates} --every 7": "not part of a backtest",
        "fleet out --from 2025-03-01 --to 2025-02-01 --every 7": "Swap them",
        "fleet out --from 2024-01-01 --to 2025-01-03 --every 7": "no model can be trained",
        "fleet out --from 2026-01-01 --to 2026-02-01 --every 7": "readings end on 2025-03-11",
    }.items():
        assert cause in run.error(f"backtest {line} --horizon 10")
    assert not list(Path().glob("out*"))


def test_a_published_table_is_never_replaced(run):
    night(0, unit=["A"], risk=0.5)
    with pytest.raises(rulray.RulrayError, match="really published"):
        rulray.backtest("fleet", ".", start="2025-01-01", end="2025-02-01", every=7, horizon=10)
