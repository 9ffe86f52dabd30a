"""Spares and budget, a plan that holds still, and why a risk moved."""

import re

import numpy as np
import pandas as pd
import pytest
from nights import night

import rulray
from rulray.models.curve import LEVELS
from rulray.scoring.quantiles import QUANTILES

AGES = np.arange(1, 2001) / 2


def quantiles(age, shape=3, scale=100):
    left = scale * ((np.c_[age] / scale) ** shape - np.log1p(-LEVELS)) ** (1 / shape) - np.c_[age]
    return dict(zip(QUANTILES, left.T))


@pytest.fixture
def table(run):
    """Of units whose lives are Weibull, with the scale 100."""

    def table(age, shape=3, failures=10**6, day=0, **columns):
        night(day, unit=[f"U{n}" for n in range(len(age))], age=age, **quantiles(age, shape) | columns)
        rows = pd.read_parquet(
            f"table/date={pd.Timestamp('2025-01-01').date() + pd.Timedelta(days=day)}/rul.parquet"
        )
        curve = {"age": AGES.tolist(), "alive": np.exp(-((AGES / 100) ** shape)).tolist()}
        rows.attrs["run"] = {"lifetimes": curve, "failures": failures}
        return rows

    return table


def simulated(age, due, edges, count=4000):
    """Failures and services [plants, periods]."""
    random, size = np.random.default_rng(0), (count, len(age))
    first = 100 * ((age / 100) ** 3 + random.exponential(size=size)) ** (1 / 3) - age
    times = np.minimum(first, due)[..., None] + np.cumsum(100 * random.weibull(3, (*size, 8)), -1)
    times = np.dstack([np.where(first < due, first, np.inf), times])
    services = np.where(first < due, np.inf, due)[..., None]
    return [np.diff([(own < edge).sum((1, 2)) for edge in edges], axis=0).T for own in (times, services)]


def test_demand_is_that_of_simulated_plants_whose_replacements_fail_too(table):
    age = np.linspace(0, 120, 50)
    rows, due = table(age), np.where(age > 60, 10.0, np.inf)
    plan = pd.DataFrame(
        {"unit": rows.unit, "action": np.where(age > 60, "service", "later"), "service_in": due}
    )
    found = rulray.demand(rows, horizon=250, period=100, plan=plan, failure_cost=7)
    failures, services = simulated(age, due, [0, 100, 200, 250])
    assert found.failures.to_numpy() == pytest.approx(failures.mean(0), rel=0.02)
    assert found.services.to_numpy() == pytest.approx(services.mean(0), rel=0.01)
    assert found.cost.to_numpy() == pytest.approx(7 * found.failures + found.services, abs=0.01)
    assert found.failures_low.to_numpy() == pytest.approx(np.quantile(failures, 0.05, 0), abs=1)
    assert found.stock.to_numpy() == pytest.approx(np.quantile(failures + services, 0.95, 0), abs=1)
    (total,) = found.attrs["run"]["totals"]
    assert total["failures_high"] == pytest.approx(np.quantile(failures.sum(1), 0.95), abs=2)


def test_the_models_error_does_not_average_out_and_no_unit_is_left_out_silently(table):
    rows = table(np.zeros(5001), 1, failures=100, status=["stale"] + ["ok"] * 5000)
    found = rulray.demand(rows, horizon=200)
    assert found.failures.item() == pytest.approx(10_000, rel=0.02) and found.attrs["run"]["left_out"] == [
        "U0"
    ]
    assert found.failures_high.item() - found.failures_low.item() == pytest.approx(3.29 * 1120, rel=0.05)
    with pytest.raises(rulray.RulrayError, match="--service-level"):
        rulray.demand(rows, horizon=200, service_level=95)


def test_a_kept_plan_moves_only_for_a_cause(table):
    age = np.linspace(0, 30, 40)
    first = rulray.plan(table(age), horizon=100, period=1).set_index("unit")
    seeming = age + 1 + np.random.default_rng(0).normal(0, 1.5, 40).clip(-1) + 50 * (age == 0)
    rows = table(age + 1, **quantiles(seeming))
    afresh, kept = (
        (
            rulray.plan(rows, horizon=100, period=1, keep=keep).set_index("unit").service_at_age
            - first.service_at_age
        ).abs()
        > 0.5
        for keep in (None, first.reset_index())
    )
    assert afresh.sum() > 15 and list(kept.index[kept]) == ["U0"]


def test_a_change_in_risk_is_split_into_its_causes(table):
    age = np.full(4, 40.0)
    table(age)
    others = {
        "status": ["ok", "ok", "dead_sensor", "ok"],
        "model": ["m", "m", "m", "new"],
        "top_sensors": "heat",
    }
    table(age + 40, day=40, **others, **quantiles(np.array([80, 150, 150, 150])))
    changes = (
        pd.read_csv("table/date=2025-02-10/_changes.csv")
        .drop_duplicates("unit")
        .set_index("unit")
        .sort_index()
    )
    shares = changes.filter(like="by_")
    assert shares.sum(axis=1).to_numpy() == pytest.approx(changes.risk - changes.previous_risk, abs=1e-3)
    assert shares.idxmax(axis=1).tolist() == ["by_age", "by_sensors", "by_lost_data", "by_new_model"]
    assert shares.by_age.to_numpy() == pytest.approx(
        np.exp(0.4**3 - 0.5**3) - np.exp(0.8**3 - 0.9**3), abs=0.015
    )
    assert re.fullmatch(r"heat \+\d+ points; age \+\d+ points", changes.why["U1"])
