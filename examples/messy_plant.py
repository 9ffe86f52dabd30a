"""Writes a simulated plant's files as a historian and a maintenance system would: `messy_plant.py DIR`."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from rulray.fleet.simulator import SENSORS, simulate

PUMPS = ["007", "7", "NA", *(f"P-{number}" for number in range(101, 138))]
LIVES = 4  # of each pump; the last is still running
NOW = pd.Timestamp("2026-06-30 06:00")


def pump(name, seed):
    """Its readings, its work orders, and the truth about it today. It runs on working days only."""
    random, fleet = np.random.default_rng(seed), simulate(LIVES, seed, life=120)
    serviced = np.append(random.random(LIVES - 1) < 0.35, True)
    kept = np.where(serviced, fleet.truth.life * random.uniform(0.3, 0.95, LIVES), fleet.truth.life).astype(
        int
    )
    log = fleet.readings[fleet.readings.time <= np.repeat(kept, fleet.truth.life)].drop(
        columns=["unit", "time"]
    )
    days = pd.bdate_range(end=NOW, periods=len(log), normalize=False)
    log.insert(0, "Timestamp", days + pd.to_timedelta(random.integers(-20, 20, len(log)), "min"))
    log.insert(0, "Pump", name)
    ended = days[np.cumsum(kept)[:-1] - 1] + pd.Timedelta(hours=3)
    orders = pd.DataFrame(
        {"Unit": name, "Time": ended, "Event": np.where(serviced[:-1], "Maintenance", "FAILURE")}
    )
    return log, orders, {"unit": name, "rul": fleet.truth.life.iloc[-1] - kept[-1], "age": kept[-1]}


def main(folder):
    logs, orders, truth = zip(*(pump(name, seed) for seed, name in enumerate(PUMPS)))
    log, random = pd.concat(logs, ignore_index=True), np.random.default_rng(0)
    log["Duty"] = pd.cut(log.pop("speed"), 3, labels=["low", "normal", "high"])
    draw = random.random((len(log), len(SENSORS)))
    log[list(SENSORS)] = log[list(SENSORS)].mask(draw < 0.04).mask(draw > 0.999, 9999.0)
    log.loc[(log.Pump == "P-101") & (log.Timestamp > NOW - pd.Timedelta(days=40)), "pressure"] = np.nan
    log = (
        pd.concat([log, log.sample(200, random_state=0)]).drop(columns="load").sample(frac=1, random_state=0)
    )

    (folder / "historian").mkdir(parents=True)
    for year, rows in log.groupby(log.Timestamp.dt.year):
        text = rows.to_csv(
            sep=";", decimal=",", na_rep="N/A", float_format="%.2f", date_format="%d.%m.%Y %H:%M", index=False
        )
        (folder / f"historian/export {year}.csv").write_text(
            f"Historian export {year}\n\n{text}\n", "utf-8-sig"
        )
    pd.concat(orders).to_csv(folder / "work orders.csv", index=False)
    pd.DataFrame(truth).to_csv(folder / "truth.csv", index=False)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
