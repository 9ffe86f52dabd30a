"""Alerts from models that were told of no failure: on wind turbines, turbofans and disk drives."""

from pathlib import Path

import numpy as np
import pandas as pd

import rulray
from benchmarks import turbofans as fans
from rulray.models.judge import ranking

WEATHER = ("Amb_Temp_Avg", "Amb_WindSpeed_Avg", "Grd_Prod_Pwr_Avg", "Gen_RPM_Avg")
GEARBOX = ("Gear_Bear_Temp_Avg", "Gear_Oil_Temp_Avg")
DRIFTS, DAYS, DEGREES = 50, 60, 5


def with_starts(rows):
    return rows.assign(new=rows.alert & ~rows.groupby("unit").alert.shift(fill_value=False))


def drifts_found(model, readings):
    """The day on which each drift was named, or NaN."""
    random = np.random.default_rng(1)
    for _ in range(DRIFTS):
        unit, sensor = random.choice(readings.unit.unique()), random.choice(GEARBOX)
        days = (readings.time - pd.Timestamp("2017")).dt.days - random.integers(365 - DAYS)
        added = DEGREES * (days / DAYS).clip(0, 1) * (readings.unit == unit)
        rows = model.predict(readings.assign(**{sensor: readings[sensor] + added}), every_reading=True)
        named = rows.alert_sensors.str.contains(sensor) & (rows.unit == unit) & days.between(0, DAYS)
        yield days[named].min()


def turbines(data, settings):
    readings = pd.read_parquet(data / "fleets/turbines/readings.parquet")
    failures = pd.read_csv(data / "fleets/turbines/events.csv", parse_dates=["time"]).query("time >= '2017'")
    model = rulray.train(readings[readings.time < "2017"], settings=settings)
    rows = with_starts(model.predict(readings, every_reading=True)).query("time >= '2017'")
    found = pd.Series(drifts_found(model, readings))

    def before(column):
        near = (
            rows[(rows.unit == f.unit) & (f.time - rows.time).dt.days.between(0, DAYS)]
            for f in failures.itertuples()
        )
        return f"{sum(own[column].any() for own in near)} of {len(failures)}"

    print(rows.loc[rows.new, ["unit", "time", "alert_reason"]].to_string(index=False))
    return {
        "alerts a turbine-year": f"{rows.new.sum() / rows.unit.nunique():.2f}",
        "nights with an alert": f"{rows.alert.mean():.0%}",
        "nights on which health moved by over 0.2": f"{(rows.groupby('unit').health.diff().abs() > 0.2).mean():.2%}",
        "drifts named in time": f"{found.notna().mean():.0%}",
        "the median day of that": f"{found.median():.0f}",
        "real failures with an alert in the 60 days before": before("alert"),
        "with a new alert in them": before("new"),
    }


def halves(readings):
    first = pd.factorize(readings.unit)[0] % 2 == 0
    return readings[first], readings[~first]


def engines(data, name):
    past, new = halves(fans.frame(data, "train", name))
    rows = rulray.train(past, settings=fans.COLUMNS.settings).predict(new, every_reading=True)
    life = rows.groupby("unit").time.max()
    first = rows[rows.alert].groupby("unit").time.min().reindex(life.index)
    return {
        "raised 20 cycles ahead": f"{(life - first >= 20).mean():.0%}",
        "median warning": f"{(life - first).median():.0f}",
        "raised in the first third of life": f"{(first < life / 3).mean():.0%}",
    }


def drives(data):
    past, new = halves(pd.read_parquet(data / "fleets/backblaze/readings.parquet"))
    model, weeks = rulray.train(past), 4 * 168
    rows = pd.concat(
        model.predict(part, every_reading=True)[["unit", "time", "health", "alert"]]
        for _, part in new.groupby(pd.factorize(new.unit)[0] % 8)
    )
    left = rows.unit.map(pd.read_csv(data / "fleets/backblaze/events.csv").set_index("unit").time) - rows.time
    known = left.notna() | (rows.groupby("unit").time.transform("max") - rows.time > weeks)
    fails, rows = (left <= weeks)[known].to_numpy(), rows[known]
    auc = ranking(1 - rows.health.to_numpy(), fails)["auc"]
    shares = (
        f"alerts at {rows.alert.mean():.1%} of readings, and {rows.alert[fails].mean():.0%} before a failure"
    )
    return f"drives: AUC {auc:.3f}; {shares}"


def main():
    data = Path(fans.parser(__doc__).parse_args().data)
    print(
        fans.markdown(pd.DataFrame({"With settings": turbines(data, WEATHER), "Without": turbines(data, ())}))
    )
    print(fans.markdown(pd.DataFrame({f"FD00{n}": engines(data, f"FD00{n}") for n in range(1, 5)})))
    print(drives(data))


if __name__ == "__main__":
    main()
