"""Components, facts and alarms, up to a model's inputs and from its table."""

import numpy as np
import pandas as pd
import pytest
from nights import night, orders
from test_plan import PRICE, table

import rulray
from pumps import rows_of
from rulray.core.errors import RulrayError
from rulray.decisions.costs import Costs
from rulray.decisions.plan import Workshop, make_plan
from rulray.decisions.visits import join_visits
from rulray.features.covariates import Covariates
from rulray.features.facts import useful_facts
from rulray.features.lifetimes import survival
from rulray.fleet.clock import DAY, Clock
from rulray.fleet.cutting import Cutter
from rulray.fleet.events import Events, components_in
from rulray.fleet.records import Records, read_records
from rulray.fleet.rows import Columns
from rulray.readers.events import events_from_frame
from rulray.readers.layout import Layout
from rulray.training.folds import assign_folds


def cut(time, work=(), units=None, alarms=None, clock=Clock()):  # noqa: B008
    frame = pd.DataFrame({"unit": "a", "time": time, "x": np.arange(len(time), dtype=float)})
    work = pd.DataFrame(list(work), columns=["time", "event", "component", "mode"]).assign(unit="a")
    events = events_from_frame(work, Layout()) if len(work) else None
    given = read_records(units, alarms, Layout())
    cutter = Cutter(
        Columns(("x",), components=components_in(events, "events")),
        clock,
        *([Events.from_table(events, clock, None, "events")] if events else []),
        records=Records.of(given.get("units"), given.get("alarms"), clock, None),
    )
    return cutter.cut(rows_of(frame, cutter.columns, clock.kind))


@pytest.mark.parametrize("time", [range(1, 11), [*range(1, 11), 4]], ids=["plain", "with a repeated row"])
def test_an_event_renews_its_own_part_and_one_with_no_part_renews_all(time):
    work = [
        (3, "failure", "seal", "leak"),
        (5, "maintenance", "Bearing", None),
        (8, "maintenance", None, None),
    ]
    lives = cut(
        list(time), [*work, (1, "maintenance", " bearing", None), (2, "maintenance", "bearing", None)]
    )
    assert list(zip(lives.component, lives.time[lives.last], lives.failed, lives.mode, lives.current)) == [
        *[("bearing", end, False, "", end == 10) for end in (1, 2, 5, 8, 10)],
        ("seal", 3, True, "leak", False),
        *[("seal", end, False, "", end == 10) for end in (8, 10)],
    ]
    sound = lives.time != 4
    np.testing.assert_array_equal(lives.values(["x"])[0][sound], lives.time[sound] - 1)


def test_age_at_start_counts_until_the_first_renewal_and_a_part_is_no_older_than_its_work_order():
    units = pd.DataFrame({"unit": ["a"], "age_at_start": [500]})
    lives = cut(
        [101, 102, 103, 104], [(70, "maintenance", "seal", None), (102, "failure", "shaft", None)], units
    )
    assert dict(zip(zip(lives.component, lives.current), lives.true_age(lives.last))) == {
        ("seal", True): 33,
        ("shaft", False): 501,
        ("shaft", True): 1,
    }


def test_lives_that_are_met_in_mid_life_say_nothing_of_earlier_ages():
    random = np.random.default_rng(0)
    life, entry = 100 * random.weibull(2, 4000), random.uniform(-20, 120, 4000).clip(0)
    seen = life > entry
    times, alive = survival((life - entry)[seen], np.ones(seen.sum(), bool), entry[seen])
    np.testing.assert_allclose(alive, np.exp(-((times / 100) ** 2)), atol=0.04)


def test_a_reading_knows_only_the_earlier_alarms_of_its_own_life():
    alarms = pd.DataFrame(
        {"unit": [*"aaab", "a"], "time": [2, 3, 6, 1, 1], "code": ["E1", "e1", "E1", "E1", "E9"]}
    )
    lives = cut(list(range(1, 9)), [(4, "maintenance", None, None)], alarms=alarms)
    counts = np.expm1(
        Covariates(alarms=(("e1",),), windows=(1.0, 100.0)).values(lives, np.arange(len(lives.time)))
    )
    np.testing.assert_allclose(counts, [[0, 1, 1, 0, 0, 1, 0, 0], [0, 1, 2, 2, 0, 1, 1, 1]], atol=1e-6)


def test_an_alarm_with_only_a_date_counts_from_the_end_of_that_day():
    alarms = pd.DataFrame({"unit": "a", "time": [pd.Timestamp("2026-03-01")], "code": "E1"})
    time = pd.date_range("2026-03-01", periods=3, freq="12h")
    lives = cut(time, alarms=alarms, clock=Clock("local", DAY / 2, DAY))
    assert (
        Covariates(alarms=(("e1",),), windows=(9 * DAY,)).values(lives, np.arange(len(lives.time)))[0] > 0
    ).tolist() == [
        False,
        False,
        True,
    ]


def test_only_facts_that_go_with_longer_lives_are_used():
    random, unit = np.random.default_rng(0), [f"u{i}" for i in range(80)]
    make, load = random.choice(["A", "b"], 80), random.random(80)
    span = np.where(make == "A", 100, 160) * (1.5 - load) * random.lognormal(0, 0.1, 80)
    facts = {"make": make, "load": load, "site": random.choice([*"xyz"], 80), "price": random.random(80)}
    facts = pd.DataFrame(facts | {"serial": unit, "hours": 24 * span}, unit)
    lives = pd.DataFrame({"unit": unit, "component": "", "span": span, "failed": True, "entry": 0.0})
    used, dropped = useful_facts(facts, lives)
    assert [fact.name for fact in used] == ["make", "load"]
    assert dropped.keys() == {"site", "price", "serial", "hours"} and "answer" in dropped["hours"]
    new = pd.DataFrame({"MAKE": [" a", "C", None]}, ["n1", "n2", "n3"])
    np.testing.assert_equal(used[0].values(new, np.array(["n1", "n2", "n3", "n4"])), [0, *[np.nan] * 3])


def test_every_fold_gets_its_share_of_the_part_that_fails_rarely():
    unit = [f"u{i}" for i in range(40)]
    lives = pd.DataFrame(
        {"unit": unit + unit[:4], "component": ["seal"] * 40 + ["shaft"] * 4, "failed": True}
    )
    for seed in range(5):
        assert sorted(assign_folds(lives, 4, seed)[unit[:4]]) == [0, 1, 2, 3]


def test_work_on_one_machine_is_joined_only_where_that_is_cheaper():
    rows = table([20, 30, 99, 40], half=3).assign(unit=[*"aaab"], component=["seal", "shaft", "fan", "seal"])
    workshop = Workshop(None, 1, 50)
    apart, joined = (make_plan(rows, Costs(), workshop, 2 * PRICE, visit) for visit in (0, 0.5))
    assert apart.visit.tolist()[:3] == [1, 2, 3]
    assert joined[["unit", "component", "action"]].agg(" ".join, axis=1).tolist() == [
        "a seal service",
        "a shaft service",
        "b seal service",
        "a fan later",
    ]
    assert joined.visit.tolist()[:3] == [1, 1, 2]
    lost = 2 * PRICE * 10  # the shaft's life that is thrown away
    assert apart.expected_cost.sum() - joined.expected_cost.sum() == pytest.approx(0.5 - lost, abs=0.03)


@pytest.mark.parametrize("seed", range(5))
def test_joining_visits_never_loses_and_keeps_to_the_capacity(seed):
    random, unit = np.random.default_rng(seed), np.repeat([*"abc"], 3)
    gain, period = random.normal(0.3, 0.4, (9, 4)), random.permutation([0, 0, 1, 1, 2, 3, 3, -1, -1])
    gain[period.argmin()] = -np.inf

    def total(period):
        planned = np.flatnonzero(period >= 0)
        return gain[planned, period[planned]].sum() + 0.5 * (
            len(planned) - len({*zip(unit[planned], period[planned])})
        )

    joined = join_visits(unit, period, gain, 0.5, 3)
    assert total(joined) > total(period)
    assert np.bincount(joined[joined >= 0]).max() <= 3 and joined[period.argmin()] == -1


def test_changes_and_the_audit_go_by_part(run):
    for day, risks in enumerate([[0.0, 0.0], [0.9, 0.0], [0.9, 0.0]]):
        night(5 * day, unit="A", component=["seal", "shaft"], risk=risks)
    assert pd.read_csv("table/date=2025-01-06/_changes.csv").component.tolist() == ["seal"]
    events = orders(("A", 12, "failure"), ("A", 14, "failure")).assign(component=["Seal", "shaft"])
    failures = rulray.audit("table", events)["each_failure"]
    assert [(each["component"], each["caught"], each["said"][-1]["life_left"]) for each in failures] == [
        ("seal", True, 2),
        ("shaft", False, 4),
    ]
    with pytest.raises(RulrayError, match="Choose another table"):
        night(20, unit=["A"])


def test_a_machine_runs_on_without_a_retired_part():
    lives = cut([1, 2, 3, 4], [(2, "retired", "fan", None), (1, "maintenance", "seal", None)])
    current = lives.select(lives.current)
    assert dict(zip(current.component, current.stopped_by)) == {"fan": "retired", "seal": None}


def test_age_at_start_helps_a_log_that_begins_in_mid_life(model, today):
    readings = today.readings[
        today.readings.time >= 0.8 * today.readings.groupby("unit").time.transform("max")
    ]
    units = (readings.groupby("unit").time.min() - 1).rename("age_at_start").reset_index()
    counted = model.predict(readings)
    readings = readings.assign(time=readings.time - readings.unit.map(units.set_index("unit").age_at_start))
    unknown, known = (model.predict(readings, units=given) for given in (None, units))
    truth = today.truth.rul.clip(upper=model.cap)
    assert (known.rul - truth).abs().mean() < 0.9 * (unknown.rul - truth).abs().mean()
    assert known.age.tolist() == counted.age.tolist() == (counted.time - 1).tolist()
