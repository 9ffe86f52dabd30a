"""A unit's age and its lives, from records as plants keep them."""

import numpy as np
import pandas as pd
import pytest

import rulray
from benchmarks.plant import date, plant
from pumps import assert_same, changed, latest, save
from rulray.fleet.clock import DAY, Clock
from rulray.fleet.failures import Limit
from rulray.fleet.simulator import SETTINGS, simulate

TODAY = 299


@pytest.fixture(scope="module")
def daily():
    return rulray.train(*plant(30, 300), settings=SETTINGS, steps=600)


@pytest.fixture(scope="module")
def now():
    """Another plant's readings and orders up to TODAY, and each unit's true life left."""
    readings, orders = plant(120, 420, seed=1)
    later = orders[orders.time > date(TODAY)]
    left = (later.groupby("unit").time.min() - date(TODAY)).dt.days
    left = left.drop(orders.unit[orders.time == date(TODAY)])
    readings = readings[(readings.time <= date(TODAY)) & readings.unit.isin(left.index)]
    return readings, orders[(orders.time <= date(TODAY)) & orders.unit.isin(left.index)], left.to_numpy()


def covered(table, left):
    return ((table.rul_low <= left) & (left <= table.rul_high)).mean()


def test_work_orders_give_the_age_of_a_unit_whose_old_readings_are_gone(daily, now):
    readings, orders, left = now
    whole, short = (
        daily.predict(rows, events=orders, horizon=10)
        for rows in (readings, readings[readings.time > date(TODAY - 14)])
    )
    assert short.age.tolist() == whole.age.tolist()
    assert (short.failure_probability[left <= 10] > 0.1).mean() > 0.9
    assert covered(short, left) > 0.85


def test_a_loggers_outage_raises_no_false_alarms(daily, now):
    readings, orders, left = now
    gap = readings[~readings.time.between(date(TODAY - 24), date(TODAY - 5))]
    whole, broken = (daily.predict(rows, events=orders, horizon=10) for rows in (readings, gap))
    false = [((table.failure_probability > 0.1) & (left > 20)).sum() for table in (whole, broken)]
    assert false[1] <= false[0] + 3
    older = whole.age > 24
    assert broken.age[older].tolist() == whole.age[older].tolist()


def test_a_unit_that_may_have_been_renewed_is_not_trusted_without_work_orders(daily, now):
    readings, orders, _ = now
    for table in (daily.predict(readings), rulray.score(daily, readings, date=date(TODAY))):
        assert table.status.str.contains("no_work_orders").all()
    for table in (
        daily.predict(readings, events=orders[:0]),
        daily.predict(readings[readings.time > date(TODAY - 14)]),
    ):
        assert not table.status.str.contains("no_work_orders").any()


def test_an_hour_meter_gives_the_age():
    """Lives are Weibull with shape 4 and scale 300, and each is watched for 60 hours of its middle."""
    random = np.random.default_rng(0)
    life, start = (300 * random.weibull(4, 600)).astype(int), random.integers(0, 330, 600)
    spans = [(f"U{n}", a, b) for n, (a, b) in enumerate(zip(start, life)) if b > a + 8]

    def log(spans):
        frame = pd.concat(
            pd.DataFrame({"unit": u, "hours": range(a, min(b, a + 60) + 1)}) for u, a, b in spans
        )
        return frame.assign(temp=random.normal(size=len(frame)))

    orders = pd.DataFrame(
        [(u, b, "failure") for u, a, b in spans if b <= a + 60], columns=["unit", "time", "event"]
    )
    model = rulray.train(log(spans), orders, steps=100)
    table = model.predict(log([("a", 20, 40), ("b", 280, 300)]), horizon=30)
    assert table.age.tolist() == [40, 300]
    assert table.failure_probability.tolist() == pytest.approx([0.003, 0.37], abs=0.1)
    assert table.failure_probability[0] < 0.02


def test_a_counter_that_has_run_through_unrecorded_lives_is_no_age():
    readings, orders = plant(12, 300)
    start = {unit: 5000 * n for n, unit in enumerate(readings.unit.unique())}
    readings, orders = (
        f.assign(time=(f.time - date(0)).dt.days + f.unit.map(start)) for f in (readings, orders)
    )
    model = rulray.train(readings, orders, settings=SETTINGS, steps=20)
    assert model.predict(readings, events=orders, every_reading=True).age.max() < 150


def diggers(units, days, seed):
    """Each works 4 to 12 hours on a weekday, and wears out after about 400."""
    random, log, orders = np.random.default_rng(seed), [], []
    for unit in range(units):
        day = date(np.arange(days))
        hours = (random.uniform(4, 12, days) * (day.day_of_week < 5)).round(1).cumsum()
        ends = np.append(0, random.normal(400, 40, 20).cumsum())
        life = np.searchsorted(ends, hours, "right") - 1
        wear = (hours - ends[life]) / np.diff(ends)[life]
        log.append(
            pd.DataFrame(
                {
                    "unit": f"D{unit}",
                    "date": day,
                    "smr": hours + 1000 * unit,
                    "oil": wear + random.normal(0, 0.02, days),
                }
            )
        )
        orders += [(f"D{unit}", day[at], "failure") for at in np.flatnonzero(np.diff(life))]
    return pd.concat(log, ignore_index=True), pd.DataFrame(orders, columns=["unit", "date", "event"])


@pytest.fixture(scope="module")
def metered():
    return rulray.train(*diggers(12, 300, 0), meter="smr", steps=200)


def test_a_meter_gives_age_and_rul_and_its_recent_pace_gives_the_date(metered):
    day = date(np.arange(45))
    hours = np.where(np.arange(45) < 10, 12, 4).cumsum()
    log = pd.DataFrame({"unit": "a", "date": day, "smr": hours, "oil": hours / 400})
    row = metered.predict(log, events=pd.DataFrame(columns=["unit", "time", "event"])).iloc[0]
    assert (row.rul_unit, row.age) == ("smr", pytest.approx(260))
    assert row.rul == pytest.approx(140, abs=30)
    assert (row.failure_date - day[-1].date()).days == pytest.approx(row.rul_b50 / 4, abs=1.5)


@pytest.mark.parametrize(
    "slip",
    [
        lambda meter, at: meter.mask(at, 100 * meter + 90_000),
        lambda meter, at: meter.mask(at),
        lambda meter, at: meter.mask(at.cummax(), meter - meter[at].iloc[0]),
        lambda meter, at: meter.mask(at.cummax(), meter + 50_000),
    ],
    ids=["mistyped", "missing", "wrapped", "replaced"],
)
def test_a_meter_that_slips_costs_only_a_day_or_two_of_accuracy(metered, slip):
    log, orders = diggers(1, 120, 1)
    slipped = log.assign(smr=slip(log.smr, log.date == log.date.iloc[-10]))
    clean, table = (metered.predict(rows, events=orders) for rows in (log, slipped))
    assert table.age[0] == pytest.approx(clean.age[0], abs=15) and clean.age[0] > 100


def test_a_counter_given_as_the_time_is_the_meter_where_work_orders_have_dates(run):
    log, orders = diggers(3, 100, 2)
    save(log, "log.csv")
    save(orders, "orders.csv")
    summary = run("import log.csv fleet --time smr --events orders.csv")
    assert (summary["rul_unit"], summary["failures"], summary["censored"]) == ("smr", len(orders), 3)
    assert run("import log.csv parked --time smr")["rul_unit"] == "smr"  # it stands still at weekends


def test_nights_with_a_meter_equal_a_rescore(run, metered):
    log, orders = diggers(4, 130, 3)
    log.loc[log.date == date(112), "smr"] = 99_999
    for before, day in zip([-1, 100, 101, 115, 128], [100, 101, 115, 128, 129]):
        save(log[log.date.between(date(before + 1), date(day))], f"logs/{day}.parquet")
        options = {"events": orders, "date": date(day)}
        assert_same(
            rulray.nightly(metered, "logs", "table", **options), rulray.score(metered, "logs", **options)
        )


def test_a_mistyped_odometer_is_skipped_and_named(run):
    km = np.where(np.arange(70) == 20, 310_000, 120_000 + 500 * np.arange(70))
    save(pd.DataFrame({"date": date(5 * np.arange(70)), "km": km, "pad": np.linspace(11, 4, 70)}), "V1.csv")
    summary = run("import V1.csv fleet --time km")
    assert summary["end"] == "154500" and "row 22: km is 310000" in " ".join(summary["notes"])


def test_a_failure_that_was_entered_twice_counts_once(run):
    readings, orders = plant(10, 300)
    twice = orders[orders.time < date(290)][::3]
    save(readings, "log.csv")
    save(orders, "once.csv")
    save(pd.concat([orders, twice.assign(time=twice.time + pd.Timedelta(days=2))]), "twice.csv")
    assert [run(f"import log.csv fleet --events {name}.csv")["failures"] for name in ("once", "twice")] == [
        len(orders)
    ] * 2


def test_rows_of_a_clock_that_fell_back_to_its_factory_date_do_not_come_first(daily):
    frame = simulate(1, 5, life=60).readings
    fallen = frame.assign(
        time=np.where(
            frame.time > 40,
            pd.Timestamp("2000-01-01") + pd.to_timedelta(frame.time - 41, "D"),
            date(frame.time),
        )
    )
    none = pd.DataFrame(columns=["unit", "time", "event"])
    assert_same(daily.predict(fallen, events=none), daily.predict(fallen[:40], events=none))


def test_one_order_with_a_time_of_day_changes_no_other_unit(daily, now):
    readings, orders, _ = now
    readings = readings.assign(time=readings.time + pd.Timedelta(hours=6))
    timed = orders.assign(
        time=orders.time.mask(orders.index == orders.index[0], orders.time + pd.Timedelta(hours=14))
    )
    assert_same(daily.predict(readings, events=timed), daily.predict(readings, events=orders))


def test_a_repair_is_a_failure_through_which_age_runs_on(run, daily):
    frame = simulate(1, 5, life=90).readings[:60]
    frame = frame.assign(time=date(frame.time))
    orders = pd.DataFrame(
        {"unit": "P-001", "time": date([10, 30, 45]), "event": ["maintenance", "repair", "repair"]}
    )
    assert daily.predict(frame, events=orders).age[0] == daily.predict(frame, events=orders[:1]).age[0] == 49
    assert daily.predict(frame, events=orders[1:]).age[0] == 59
    save(frame, "log.csv")
    save(orders, "orders.csv")
    assert run("import log.csv fleet --events orders.csv")["failures"] == 2


@pytest.mark.parametrize(
    ("values", "down"),
    [
        ([1, 1, 1, 6, 12, 12, 12, 12, 6, 7, 8], []),  # a test at another load
        ([1, 1, 1, 6, 9.9, 10.1, 9.9, 10.2, 1, 1], [5, 6, 7]),
        ([1, 1, 1, 6, 15, 15, 15, 1, 1], [4, 5, 6]),  # a sudden failure, and its repair
        ([1, 1, 1, 2, np.nan, 15, 15, 15, 2], []),
    ],
)
def test_a_leap_beyond_a_limit_and_back_to_the_same_level_is_no_failure(values, down):
    assert (
        np.flatnonzero(
            Limit("x", 10, True).passed(np.zeros(len(values), int), np.array(values, float))
        ).tolist()
        == down
    )


def sawing(units, days):
    """`x` rises to a limit of 10 in about 40 days, stays beyond it for a few, and is mended with no work order."""
    day, unit = np.meshgrid(np.arange(days), np.arange(units))
    x = 1 + 9 * (day % (44 + unit)) / (39.5 + unit) + np.random.default_rng(0).normal(0, 0.02, day.shape)
    return pd.DataFrame({"unit": unit.ravel().astype(str), "time": date(day.ravel()), "x": x.ravel()})


def test_a_limit_cuts_lives_alike_in_a_fleet_in_its_source_and_night_by_night(run):
    log = sawing(6, 200)
    save(log, "log.csv")
    run("import log.csv fleet --limit x=10")
    model = rulray.train("fleet", steps=20)
    for before, day in zip([-1, 100, 129, 130, 131, 133, 160], [100, 129, 130, 131, 133, 160, 199]):
        save(log[log.time.between(date(before + 1), date(day))], f"logs/{day}.parquet")
        night = rulray.nightly(model, "logs", "table", date=date(day))
        assert not night.attrs["run"]["inputs"]["units_reread"]
        assert night.age.tolist() == [day % (44 + unit) for unit in range(6)]
        assert (night.rul[0] == 0) == (day in (129, 130, 131))
        for source in ("fleet", "log.csv"):
            assert_same(night, rulray.score(model, source, date=date(day)))
    assert model.predict(log).age.tolist() == night.age.tolist()


def test_flagged_failures_with_a_service_between_them_cost_no_search_of_the_history(run):
    log = sawing(6, 200)
    log = log.assign(state=np.select([log.x > 10.3, log.x > 10], ["RECOVERING", "BROKEN"], "NORMAL"))
    orders = pd.DataFrame({"unit": ["0"], "time": date([60]), "event": "maintenance"})
    model = rulray.train(log, orders, failure_column="state", steps=20)
    assert model.training["failures"] == 6 * 4
    for before, day in zip([-1, 110, 111, 112, 130], [110, 111, 112, 130, 150]):
        save(log[log.time.between(date(before + 1), date(day))], f"logs/{day}.parquet")
        options = {"events": orders, "date": date(day)}
        night = rulray.nightly(model, "logs", "table", **options)
        assert not night.attrs["run"]["inputs"]["units_reread"]
        assert_same(night, rulray.score(model, "logs", **options))
    assert night.age[0] == 150 - 3 * 44


def test_hour_meters_that_start_again_with_no_work_order(run, model):
    random, model = np.random.default_rng(0), changed(model, Clock(step=12.0, origin=0.0))
    log = simulate(40, 3, life=200).readings.query("time <= 60")
    restart = log.unit.map(dict(zip(log.unit.unique(), random.integers(35, 57, 40))))
    gain = pd.Series(random.uniform(2, 22, len(log)).round(1), log.index)
    log = log.assign(day=log.time, time=gain.groupby([log.unit, log.time > restart]).cumsum().round(1))
    for before, day in zip([0, *range(34, 60, 2)], range(34, 61, 2)):
        save(log[log.day.between(before + 1, day)].drop(columns="day"), f"logs/{date(day).date()}/a.parquet")
        night = rulray.nightly(model, "logs", "table", date=date(day))
        assert_same(night, rulray.score(model, "logs", date=date(day)))
    assert night.time.tolist() == log.groupby("unit").time.last().tolist()


def test_files_count_in_the_order_of_their_numbers(run, with_model):
    frame = simulate(1, 4, life=200).readings
    save(frame[frame.time <= 90], "logs/export_9.csv")
    run("nightly model logs table --date 2026-03-01")
    save(simulate(1, 5, life=200).readings[:20], "logs/export_10.csv")
    for command in ("nightly", "score"):
        run(f"{command} model logs table --date 2026-03-02")
        assert latest("table").age.tolist() == [19]


def test_an_age_at_start_that_is_added_later_reaches_the_night(run, model):
    model, frame = changed(model, Clock("local", DAY, DAY)), simulate(2, 4, life=200).readings[:80]
    save(frame.assign(time=date(frame.time)), "logs/a.csv")
    units = pd.DataFrame({"unit": ["P-001"], "site": "north"})
    rulray.nightly(model, "logs", "table", date=date(80), units=units)
    assert (
        rulray.nightly(model, "logs", "table", date=date(81), units=units.assign(age_at_start=7)).age[0] == 86
    )
