import datetime as dt
import shutil

import pandas as pd
import pytest
from nights import night

from pumps import save
from rulray.core.storage import Location


def changes(day, table="table"):
    return pd.read_csv(f"{table}/date={dt.date(2025, 1, 1) + dt.timedelta(day)}/_changes.csv")


def raised(**columns):
    """Publishes a night for each of one unit's values, and returns (night, change) for all that are listed."""
    rows = pd.DataFrame({"risk": 0.0, **columns}).to_dict("records")
    for day, row in enumerate(rows):
        night(day, unit=["A"], **row)
    return [(day, change) for day in range(len(rows)) for change in changes(day).change]


pytestmark = pytest.mark.usefixtures("run")


def test_a_unit_that_hovers_at_the_threshold_is_raised_once():
    assert raised(risk=[0.08, 0.11, 0.09, 0.12, 0.04, 0.13] + [0.07] * 12 + [0.11]) == [
        (1, "needs_attention")
    ]


def test_a_unit_is_raised_again_after_a_long_recovery_or_in_a_new_life():
    assert raised(risk=[0.11] + [0.01] * 9 + [0.11]) == [(0, "needs_attention"), (10, "needs_attention")]
    assert raised(risk=[0.5, 0.5, 0.2], age=[50, 51, 0]) == [(0, "needs_attention"), (2, "needs_attention")]


def test_a_jump_is_listed_once_and_a_slow_rise_never():
    assert raised(risk=[0.15, 0.2, 0.25, 0.7, 0.3, 0.7]) == [(0, "needs_attention"), (3, "risk_rose")]
    assert changes(3).reason[0] == "Its risk of failing within 10 days rose from 25% to 70%."
    assert raised(risk=[0.001, 0.004, 0.08]) == [(2, "risk_rose")]


def test_a_fault_that_comes_and_goes_is_listed_once_and_a_new_one_too():
    status = (
        ["short_history", "stuck_sensor", "ok", "stuck_sensor", "stale,stuck_sensor"] + ["ok"] * 7 + ["stale"]
    )
    assert raised(status=status, detail="flow") == [(1, "data_bad"), (4, "data_bad"), (12, "data_bad")]
    assert changes(1).reason[0] == "Its data went bad: stuck sensor (flow)."


def test_a_night_that_is_run_again_or_follows_one_without_a_list_repeats_nothing():
    night(0, unit=["A", "=B"], risk=[0.5, 0.0])
    (Location("table") / "date=2025-01-01/_changes.arrow").remove()
    for _ in range(2):
        record = night(1, unit=["A", "=B"], risk=[0.5, 0.5])
        assert changes(1).unit.tolist() == ["'=B"] and record["changes"]["needs_attention"] == 1
    assert len(pd.read_parquet("table")) == 4


def test_score_lists_the_units_above_the_threshold(run, with_model, today):
    save(today.readings, "log.parquet")
    for horizon in ("--horizon 10", ""):
        record = run(f"score model log.parquet table --date 2025-01-01 --threshold 0.4 {horizon}")
        rows = pd.read_parquet("table")
        # 40% have failed by rul_b40, so it is the same question.
        risky = rows.failure_probability >= 0.4 if horizon else rows.rul_b40 <= record["changes"]["horizon"]
        assert 0 < risky.sum() < len(rows) and set(changes(0).query("change != 'alert'").unit) == set(
            rows.unit[risky]
        )
        shutil.rmtree("table")
    assert "10%" in run.error("score model log.parquet table --threshold 40")
