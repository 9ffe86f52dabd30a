import csv
import io
import itertools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pumps import latest, save
from rulray.core.sheets import spreadsheet_csv
from rulray.decisions.costs import Costs, ServiceOptions
from rulray.decisions.plan import Workshop, make_plan
from rulray.decisions.predictions import is_due
from rulray.decisions.replay import Replay
from rulray.decisions.replay import replay_readings as replay
from rulray.decisions.survival_curves import SurvivalCurves
from rulray.models.curve import LEVELS
from rulray.scoring.quantiles import QUANTILES
from rulray.scoring.table import COLUMNS, complete

PRICE = 1 / 150


def three_numbers(rul, half=5.0):
    rul = np.array(rul, float)
    ends = {"rul_low": np.maximum(rul - half, 0), "rul_high": np.minimum(rul + half, 100)}
    rows = pd.DataFrame({"unit": [f"u{i}" for i in range(len(rul))], "time": 0.0, "rul": rul, **ends})
    return rows.assign(at_least=False, status="ok", detail="", cap=100.0, rul_unit="days", model="m")


def table(rul, half=5.0):
    return complete(pa.Table.from_pandas(three_numbers(rul, half))).to_pandas()


def with_curves(distribution, cap):
    """`distribution` has a row of parameters for each unit."""
    quantiles = np.minimum(np.atleast_2d(distribution.ppf(LEVELS)), cap)
    rows = table(np.full(len(quantiles), 50.0)).assign(cap=cap)
    rows[list(QUANTILES)] = quantiles
    return rows


@pytest.mark.parametrize(
    "life", [stats.weibull_min(3, scale=40), stats.expon(scale=80), stats.expon(scale=4000)]
)
def test_the_stored_quantiles_give_back_the_curve(life):
    times = np.array([1.0, 7, 30, 60, 100])
    chance, unused = SurvivalCurves.of(with_curves(life, 100)).at(times[None])
    np.testing.assert_allclose(chance[0], life.cdf(times), rtol=0.05, atol=5e-4)
    left = [np.trapezoid(life.sf(grid := np.linspace(time, 100, 999)), grid) for time in times]
    np.testing.assert_allclose(unused[0], left, rtol=0.02, atol=0.05)


def test_three_numbers_give_a_curve_through_them():
    rows = complete(pa.Table.from_pandas(three_numbers([50]).assign(rul_high=70.0))).to_pandas()
    np.testing.assert_allclose(rows[["rul_b5", "rul_b50", "rul_b95"]], [[45, 50, 70]])


@given(st.lists(st.floats(20, 60), min_size=2, max_size=5))
def test_the_plan_is_the_cheapest_that_fits(ruls):
    rows, costs = table(ruls), Costs()
    plan = make_plan(rows, costs, Workshop(1, 10, 30), PRICE)
    cost = ServiceOptions.weigh(
        SurvivalCurves.of(rows), np.tile(np.arange(4) * 10.0, (len(ruls), 1)), costs, PRICE
    ).cost
    choices = itertools.product(range(4), repeat=len(ruls))
    fitting = (c for c in choices if all(c.count(period) <= 1 for period in range(3)))
    assert plan.expected_cost.sum() == pytest.approx(min(cost[range(len(ruls)), c].sum() for c in fitting))
    assert plan.period.dropna().is_unique


def test_every_unit_gets_an_action():
    rows = table([30, 20, 100, np.nan, 1, 100]).assign(status=["ok"] * 5 + ["dead_sensor"])
    plan = make_plan(rows, Costs(lead_time=8), Workshop(1, 30, 30), PRICE).set_index("unit").sort_index()
    assert plan.action.tolist() == ["no_room", "service", "later", "no_estimate", "no_room", "check"]
    assert plan.service_in["u1"] == 8


def test_a_unit_that_cannot_be_reached_in_time_is_still_seen_to_first():
    plan = make_plan(table([1], 1), Costs(lead_time=30), Workshop(None, 1, 20), PRICE)
    assert (plan.action[0], plan.period[0]) == ("service", 1) and plan.failure_risk[0] > 0.99


def test_where_failures_are_rare_only_units_far_above_the_usual_risk_are_serviced():
    age = np.arange(1, 301.0)
    price = Costs().price_of_life({"age": age, "alive": np.exp(-age / 1000)}, 300)
    rows = with_curves(stats.expon(scale=np.array([[3000], [1000], [800], [100]])), 300)
    plan = make_plan(rows, Costs(), Workshop(None, 1, 90), price).set_index("unit").sort_index()
    assert plan.action.tolist() == ["later", "later", "later", "service"]


def test_the_replay_orders_work_when_the_plan_would():
    rows, costs = table(np.arange(0, 40.0)), Costs(lead_time=3)
    first = make_plan(rows, costs, Workshop(None, 1, 50), PRICE).query("period == 1").unit
    due = is_due(rows, 1, costs, PRICE)
    assert set(rows.unit[due]) == set(first) and 3 < due.sum() < 20


def test_the_best_fixed_interval():
    # Just before 100: 4 services in 400. Just before 200: one failure and 3 services, 13 in 700.
    def best(lengths, failed, costs):
        return Replay.of(readings(lengths, failed, lengths), costs).best_ages()[""]

    assert 80 < best([100, 200, 210, 220], [True] * 4, Costs(10, 1)) < 100
    assert 170 < best([100, 200, 210, 220], [True] * 4, Costs(2, 1)) < 200
    assert best([100, *[900] * 9], np.arange(10) == 0, Costs()) == np.inf


def readings(lengths, failed, due):
    """Each life is due from its age in `due`."""
    return pd.concat(
        pd.DataFrame({"unit": unit, "life": 0, "age": np.arange(n + 1.0), "failed": fails}).assign(
            to_end=n - np.arange(n + 1.0), due=np.arange(n + 1) >= age
        )
        for unit, (n, fails, age) in enumerate(zip(lengths, failed, due))
    )


def test_the_replay_counts_the_time_and_the_needless_services_of_survivors():
    frame = readings([100, 100, 300, 300], [True, True, False, False], [90, 999, 10, 999])
    policies = replay(frame, Costs())["policies"]
    assert policies["run_to_failure"]["cost_rate"] == 20 / 800
    assert policies["plan"]["cost_rate"] == (1 + 10 + 1) / (90 + 100 + 10 + 300)
    assert policies["perfect_foresight"]["cost_rate"] == 2 / 798


def test_a_plan_under_which_nothing_runs_has_no_cost_rate():
    assert np.isnan(replay(readings([9, 9], [True] * 2, [0, 0]), Costs())["policies"]["plan"]["cost_rate"])


def test_the_command_names_what_it_cannot_fit_and_keeps_names_as_text(run, with_model, today):
    save(today.readings.assign(unit="=" + today.readings.unit), "log.parquet")
    run("score model log.parquet table")
    result, plan = run("plan table plan.csv --capacity 1 --period 10"), pd.read_csv("plan.csv")
    assert result["services"] == 2 and len(result["no_room"]) == (plan.action == "no_room").sum() > 0
    assert len(plan) == 30 and plan.unit.str.startswith("'=P-").all()
    assert "no room" not in run.text("plan table plan.csv")
    Path("mine.csv").write_text("mine")
    assert "not a plan" in run.error("plan table mine.csv")
    assert "must cost more" in run.error("plan table plan.csv --failure-cost 0.5")


def test_units_with_a_dead_sensor_are_to_be_checked(run, with_model, today):
    save(today.readings.assign(vibration=np.nan), "log.parquet")
    run("score model log.parquet table")
    assert "30 to check, 0 can wait" in run.text("plan table plan.csv")


def test_no_line_break_in_a_name_starts_a_row():
    names = ["a\r=1+1", "b\n=2", 'c"\r\n=3']
    content = spreadsheet_csv(pd.DataFrame({"unit": names, "rul": 1})).decode()
    assert list(csv.reader(io.StringIO(content, newline=""))) == [["unit", "rul"], *([n, "1"] for n in names)]


def test_a_night_of_format_1_gets_its_curve_and_its_silence(run):
    rows = three_numbers([30, 30]).assign(time=pd.to_datetime(["2026-03-10", "2026-03-06"]))
    record = {
        "format": "rulray table",
        "version": 1,
        "date": "2026-03-10",
        "published": "2026-03-11T02:30:00+00:00",
    }
    Path("table/date=2026-03-10").mkdir(parents=True)
    stored = pa.Table.from_pandas(rows[list(COLUMNS)]).replace_schema_metadata({"rulray": json.dumps(record)})
    pq.write_table(stored, "table/date=2026-03-10/rul.parquet", coerce_timestamps="us")
    assert latest("table")[["rul_b50", "silent_for"]].to_numpy().tolist() == [[30, 0], [30, 4]]
    assert "days old" in run.text("plan table plan.csv")
    assert pd.read_csv("plan.csv").service_in.diff()[1] == 4
