"""Lives with no sensors: their fits, intervals and groups, and a fleet that goes by age."""

import lifelines
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize

import rulray
from examples.work_orders import END, plant
from pumps import assert_same, latest
from rulray.engine.cluster import off_ray


def lives(count=1500, shape=2.5, seed=0, late=False):
    """Make B lasts 0.6 times as long, and is mostly at the site Y, which itself does nothing."""
    random = np.random.default_rng(seed)
    worse = random.random(count) < 0.4
    life, seen = np.where(worse, 600, 1000) * random.weibull(shape, count), random.uniform(200, 2000, count)
    site = np.where(random.random(count) < np.where(worse, 0.8, 0.2), "Y", "X")
    rows = {
        "days": np.minimum(life, seen),
        "failed": life < seen,
        "make": np.where(worse, "B", "A"),
        "site": site,
    }
    rows = pd.DataFrame(rows)
    return rows.assign(entry=random.uniform(0, 500, count)).query("entry < days") if late else rows


def fit_in(found):
    return [found["weibull"][name] for name in ("shape", "scale", "shape_low")]


@pytest.mark.parametrize("late", [False, True])
def test_the_fits_are_those_of_another_library(late):
    rows = lives(late=late)
    found, entry = rulray.lifetimes(rows), rows.get("entry")
    theirs = lifelines.WeibullFitter().fit(rows.days, rows.failed, entry=entry)
    assert [found["weibull"]["shape"], found["weibull"]["scale"]] == pytest.approx(
        [theirs.rho_, theirs.lambda_], rel=1e-3
    )
    width = found["weibull"]["shape_high"] - found["weibull"]["shape_low"]
    assert width == pytest.approx(2 * 1.645 * theirs.summary["se(coef)"]["rho_"], rel=0.01)
    curve, theirs = (
        found["kaplan_meier"],
        lifelines.KaplanMeierFitter(0.1).fit(rows.days, rows.failed, entry=entry),
    )
    assert curve["alive"] == pytest.approx(theirs.predict(np.add(curve["age"], 1e-6)).tolist(), abs=1e-6)
    assert curve["low"] == pytest.approx(
        theirs.confidence_interval_.iloc[:, 0].asof(np.add(curve["age"], 1e-6)).tolist(), abs=1e-3
    )
    coded = rows.assign(make=rows.make == "B", site=rows.site == "Y")
    theirs = lifelines.WeibullAFTFitter(0.1).fit(coded, "days", "failed", entry_col="entry" if late else None)
    own, theirs = found["facts"]["make"]["groups"]["B"], theirs.summary.loc["lambda_", "make"]
    assert [own["ratio"], own["ratio_low"]] == pytest.approx(
        [theirs["exp(coef)"], theirs["exp(coef) lower 90%"]], rel=2e-3
    )
    assert found["facts"]["make"]["matters"] and "by site could be chance" in found["facts"]["site"]["text"]


def test_the_interval_and_b10_are_those_of_the_formulas():
    found = rulray.lifetimes(lives().query("make == 'A'"), failure_cost=5)
    shape, scale = found["weibull"]["shape"], found["weibull"]["scale"]

    def alive(age):
        return np.exp(-((age / scale) ** shape))

    best = optimize.minimize_scalar(
        lambda age: (5 - 4 * alive(age)) / integrate.quad(alive, 0, age)[0], bounds=(50, 2000)
    )
    assert [found["interval"], found["cost_rate"]] == pytest.approx([best.x, best.fun], rel=0.01)
    assert found["b10"] == pytest.approx(scale * (-np.log(0.9)) ** (1 / shape), rel=1e-3)
    assert found["interval_low"] < found["interval"] < found["interval_high"] and found["weibull"]["fits"]


@pytest.mark.parametrize(("shape", "pattern"), [(0.6, "early"), (1.0, "random")])
def test_replacing_by_age_does_not_pay_without_wear(shape, pattern):
    found = rulray.lifetimes(lives(400, shape).query("make == 'A'"))
    assert (found["weibull"]["pattern"], found["interval"]) == (pattern, None)
    assert "would not pay" in " ".join(found["text"])


def test_competing_modes_get_a_fit_each_and_one_for_both_is_called_bad():
    random = np.random.default_rng(0)
    early, worn = 8000 * random.weibull(0.6, 2000), 1000 * random.weibull(5, 2000)
    rows = pd.DataFrame(
        {"hours": np.minimum(early, worn), "failed": 1, "mode": np.where(early < worn, "seal", "wear")}
    )
    found, unnamed = rulray.lifetimes(rows), rulray.lifetimes(rows.drop(columns="mode"))
    assert {name: own["shape"] for name, own in found["modes"].items()} == pytest.approx(
        {"seal": 0.6, "wear": 5}, rel=0.08
    )
    assert (found["weibull"]["fits"], found["rests_on"], unnamed["rests_on"]) == (
        False,
        "weibull",
        "kaplan_meier",
    )
    for each in (found, unnamed):
        assert (
            each["b10"] == pytest.approx(rows.hours.quantile(0.1), rel=0.1) and 500 < each["interval"] < 750
        )


def test_work_orders_give_the_lives_between_them(run):
    orders = [
        ("A", "01-01", "failure"),
        ("A", "01-11", "repair"),
        ("A", "01-31", "failure"),
        ("A", "02-20", "retired"),
    ]
    orders += [("B", "02-10", "failure"), ("B", "02-11", "failure"), ("B", "03-02", "maintenance")]
    pd.DataFrame([(u, f"2025-{day}", e) for u, day, e in orders], columns=["unit", "time", "event"]).assign(
        hours=2
    ).to_csv("orders.csv", index=False)
    pd.DataFrame({"unit": ["B", "C"], "installed": ["2025-01-06", "2024-12-02"]}).to_csv(
        "units.csv", index=False
    )
    by_hand = [(0, 10, 1), (10, 30, 1), (0, 20, 0), (0, 35, 1), (0, 20, 0), (0, 10, 0), (30, 100, 0)]
    found = run("lifetimes orders.csv --units units.csv --date 2025-03-12")
    expected = rulray.lifetimes(pd.DataFrame(by_hand, columns=["entry", "days", "failed"]))
    assert found["lives"] == 7 and fit_in(found) == pytest.approx(fit_in(expected), rel=1e-3)
    assert "of which 1 failed, are left out" in run.text("lifetimes orders.csv")


def test_a_group_that_never_failed_is_told_so():
    rows = lives().assign(failed=lambda own: own.failed & (own.make == "A"))
    fact = rulray.lifetimes(rows)["facts"]["make"]
    assert "B never failed" in fact["text"] and fact["groups"]["B"]["ratio_low"] > 2


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("unit,days\nA,3\nB,4", "which lives ended in a failure"),
        ("days,failed\n3,1\n-4,1", "row 3"),
        ("days,failed\n3,1\n4,maybe", "does not say whether it failed"),
        ("days,failed\n3,0\n4,0", "no failure"),
        ("unit,time,event\nA,3,failure\nA,9,failure", "have no dates"),
    ],
)
def test_a_table_that_cannot_be_right_is_refused(run, tmp_path, content, cause):
    (tmp_path / "lives.csv").write_text(content)
    assert cause in run.error("lifetimes lives.csv")


def test_a_fleet_with_no_sensors_goes_by_age_and_facts(run):
    for frame, file in zip(plant(200), ("orders.csv", "units.csv")):
        frame.to_csv(file, index=False)
    given = f"--units units.csv --date {END.date()}"
    assert run(f"import orders.csv fleet --no-sensors {given}")["sensors"] == []
    run("train fleet model"), run(f"score model fleet table {given} --horizon 200")
    run(f"nightly model orders.csv raw {given} --horizon 200"), run("inspect fleet data.html")
    rows = latest("table")
    assert_same(latest("raw"), rows[["unit", "rul", "age", "status"]])
    rows = rows[rows.stopped_by.isna()].merge(pd.read_csv("units.csv"))
    assert set(rows.status) == {"ok"} and set(rows.rests_on) == {"age_and_facts"}
    last = pd.read_csv("orders.csv", parse_dates=["time"]).groupby("unit").time.max()
    age, scale = (END - rows.unit.map(last)).dt.days, rows.make.map({"A": 900, "B": 630})
    true = 1 - np.exp((age / scale) ** 3 - ((age + 200) / scale) ** 3)
    assert (rows.age - age).abs().max() <= 1 and (rows.failure_probability - true).abs().mean() < 0.03
    from_fleet, from_orders = (run(f"lifetimes {source} {given}") for source in ("fleet", "orders.csv"))
    assert fit_in(from_fleet) == pytest.approx(fit_in(from_orders), rel=1e-3)


def test_in_a_mixed_fleet_the_facts_count_for_a_unit_with_no_readings():
    end = pd.Timestamp("2019-12-31")
    orders, units = plant(40, scales=(200, 80), end=end)
    rows = pd.MultiIndex.from_product(
        [units.unit[2:], pd.date_range("2018-07-01", end)], names=["unit", "time"]
    ).to_frame(index=False)
    rows["heat"] = np.random.default_rng(0).normal(size=len(rows))
    with off_ray():
        model = rulray.train(rows, orders, units=units, steps=30)
    renewed = pd.DataFrame({"unit": ["F0", "F1"], "time": end - pd.Timedelta(days=1), "event": "maintenance"})
    said = rulray.score(model, rows, events=pd.concat([orders, renewed]), units=units, date=end).head(2)
    assert set(said.rests_on) == {"age_and_facts"} and said.rul.tolist() == pytest.approx([179, 71], rel=0.2)


def test_a_unit_with_orders_and_no_readings_gets_an_answer_from_its_age():
    orders, _ = plant(30, scales=(150, 150), end=pd.Timestamp("2019-12-31"))
    days = pd.date_range("2018-07-01", "2019-12-31")
    rows = pd.MultiIndex.from_product([orders.unit.unique()[2:], days], names=["unit", "time"]).to_frame(
        index=False
    )
    rows["heat"] = np.random.default_rng(0).normal(size=len(rows))
    with off_ray():
        model = rulray.train(rows, orders, steps=30)
    said = rulray.score(
        model, rows, events=orders.replace({"unit": {"F2": "f-02"}}), date="2019-12-31"
    ).set_index("unit")
    assert len(said) == 30 and said.loc["F0", ["status", "rests_on"]].tolist() == ["ok", "age"]
    age = (days[-1] - orders.query("unit == 'F0'").time.max()).days
    assert said.age["F0"] == age - 1 and 0 < said.rul["F0"] < 150
