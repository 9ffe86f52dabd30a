"""Forecasts of demand against what then happened, how steady a night's risks and plan are, and two commands' speed."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import rulray
from benchmarks import turbofans as fans
from benchmarks.workloads import command
from examples.work_orders import plant
from rulray.engine.cluster import off_ray

NOW = pd.Timestamp("2020-12-31")
RANGE = ["failures", "failures_low", "failures_high"]


def _plant(seed):
    random = np.random.default_rng(seed)
    count, shape, scale = random.choice([40, 100, 250]), random.uniform(1, 4), random.uniform(250, 900)
    orders, units = plant(count, seed, shape, (scale, 0.7 * scale))
    with tempfile.TemporaryDirectory() as folder, off_ray():
        rulray.import_fleet(orders, f"{folder}/fleet", units=units, no_sensors=True, date=NOW)
        rows = rulray.score(rulray.train(f"{folder}/fleet"), f"{folder}/fleet", date=NOW)
    later = orders[orders.unit.isin(rows.unit[rows.stopped_by.isna()])].time - NOW
    return *rulray.demand(rows, horizon=365)[RANGE].iloc[0], later.dt.days.between(1, 365).sum()


def plants(data):
    said, low, high, true = np.array(fans.in_parallel(_plant, [(seed,) for seed in range(100)])).T
    print(
        f"forecast over true {said.sum() / true.sum():.3f}; within the range {((low <= true) & (true <= high)).sum()}"
    )


def _quarter(data, night):
    """A drive's date is that of its first reading, plus the hours that it has run since."""
    folder = data / "fleets/backblaze"
    first = pd.read_csv(folder / "first_seen.csv", parse_dates=["first_date"]).set_index("unit")

    def dated(rows):
        own = first.reindex(rows.unit).set_index(rows.index)
        return own.first_date + pd.to_timedelta(rows.time - own.first_hours, "h")

    rows, events = pd.read_parquet(folder / "readings.parquet"), pd.read_csv(folder / "events.csv")
    rows, events = (own[own.unit.isin(first.index[::4])] for own in (rows, events))
    rows, ahead, units = rows[dated(rows) <= night], (dated(events) - night).dt.days, folder / "units.csv"
    past = events[ahead < 0]
    recent = rows.unit[dated(rows) > night - pd.Timedelta(days=8)]
    running = rows[rows.unit.isin(recent) & ~rows.unit.isin(past.unit)]
    with off_ray():
        said = rulray.score(rulray.train(rows, past, units=units), running, units=units)
    true = (ahead.between(0, 90) & events.unit.isin(said.unit)).sum()
    return night.date(), len(said), *rulray.demand(said, horizon=91 * 24)[RANGE].iloc[0].round(), true


def backblaze(data):
    quarters = fans.in_parallel(
        _quarter, [(data, day) for day in pd.date_range("2014-03-31", "2015-09-30", freq="QE")]
    )
    print(pd.DataFrame(quarters, columns=["night", "drives", *RANGE, "happened"]).to_string(index=False))


def _steady(data, name):
    rows, events = (
        pd.read_parquet(data / f"fleets/{name}/readings.parquet"),
        pd.read_csv(data / f"fleets/{name}/events.csv"),
    )
    past = rows.unit.isin(rows.unit.unique()[::2])
    with off_ray():
        model = rulray.train(rows[past], events[events.unit.isin(rows.unit[past])])
    rows = rows[~past].sort_values(["unit", "time"])
    left, life = rows.groupby("unit").cumcount(ascending=False), rows.groupby("unit").time.transform("size")
    nights = [rulray.score(model, rows[left >= life // 6 + 10 - night]) for night in range(10)]
    moved = []
    for keep in (False, True):
        plans = []
        for night in nights:
            plans.append(
                rulray.plan(night.assign(silent_for=0.0), keep=plans[-1] if keep and plans else None)
            )
        ages = pd.concat([plan.set_index("unit").service_at_age for plan in plans], axis=1, ignore_index=True)
        ages = ages.diff(axis=1).stack().dropna()
        period = max((plan.service_in / (plan.period - 1)).astype(float).max() for plan in plans)
        moved.append((ages.abs() > period).mean())
    said = model.predict(rows, every_reading=True, horizon=life.median() / 10 * model.clock.units_per_step)
    sound = said.groupby("unit").cumcount() < said.groupby("unit").unit.transform("size") / 2
    change = 100 * said.groupby("unit").failure_probability.diff().abs()[sound]
    return name, change.mean(), change.quantile(0.99), *moved


def steady(data):
    found = fans.in_parallel(
        _steady, [(data, name) for name in ("mit_batteries", "tju_batteries", "filters", "drives")]
    )
    columns = ["fleet", "points a reading", "99% within", "services moved", "with --keep"]
    print(pd.DataFrame(found, columns=columns).round(3).to_string(index=False))


def speed(data):
    with tempfile.TemporaryDirectory() as folder:
        rulray.import_fleet(plant()[0], f"{folder}/fleet", no_sensors=True)
        many = plant(100_000, 1, end=pd.Timestamp("2018-12-31"))[0]
        rulray.score(rulray.train(f"{folder}/fleet"), many, f"{folder}/table", date="2018-12-31")
        titan = (data / "records/titan/lifetimes.csv", "--units", data / "records/titan/units.csv")
        table = (f"{folder}/table", f"{folder}/demand.csv", "--horizon", 360, "--period", 30)
        for name, arguments in (("lifetimes", titan), ("demand", table)):
            began = time.monotonic()
            command(name, *arguments)
            print(f"{name}: {time.monotonic() - began:.1f} s")


def main():
    parts, parser = {job.__name__: job for job in (plants, backblaze, steady, speed)}, fans.parser(__doc__)
    parser.add_argument("--parts", nargs="+", default=parts, choices=parts)
    given = parser.parse_args()
    for name in given.parts:
        parts[name](Path(given.data))


if __name__ == "__main__":
    main()
