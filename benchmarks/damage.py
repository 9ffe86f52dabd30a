"""Bad readings at any point of life: do the rows that stay `ok` deserve it?

Each held-out life that failed is scored at several points, half of them in its last tenth, with one fault in the
history before that point. The yardstick is the same history with the damaged values deleted.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import rulray
from benchmarks import accuracy, turbofans, yardsticks

FLEETS = ("FD001", "FD004", *accuracy.WEARING)
CASES = 240  # for each fleet and kind of fault
FACTORS = (14.5038, 1 / 14.5038, 25.4, 1 / 25.4, 1000, 1 / 1000, 3.281, 1 / 3.281)


def blank(values, hit, random):
    values[hit] = np.nan


def zeros(values, hit, random):
    values[hit] = 0


def markers(values, hit, random):
    values[hit] = random.choice([-9999, 9999, -999, 32767])


def units(values, hit, random):
    values[hit] *= random.choice(FACTORS)


def stuck(values, hit, random):
    values[hit] = np.broadcast_to(values[max(hit.any(1).argmax() - 1, 0)], values.shape)[hit]


def swapped(values, hit, random):
    values[hit] = values[hit].reshape(-1, 2)[:, ::-1].ravel()


FAULTS = {fault.__name__: fault for fault in (blank, zeros, markers, units, stuck, swapped)}
KINDS = ("clean", *FAULTS, "outage", "cut")


def histories(test, sensors, kind, random):
    """The damaged histories, the same with the damaged values deleted, and the truth at their ends."""
    lives, damaged, deleted, truth = [life for _, life in test[test.failed].groupby("unit")], [], [], []
    for case in range(CASES):
        life, near = lives[case // 2 % len(lives)], case % 2 == 1
        stop = max(int(len(life) * (random.uniform(0.9, 1) if near else random.uniform(0.2, 0.9))), 12)
        life = life[:stop].assign(unit=f"{case:04d}")
        size = max(int(stop * np.exp(random.uniform(np.log(0.02), np.log(0.3)))), 2)
        # At the start, somewhere, mended three readings ago, or still going on.
        start = random.choice(
            [0, random.integers(stop - size), max(stop - size - 3, 0), stop - size], p=[0.2, 0.4, 0.2, 0.2]
        )
        rows = (np.arange(len(life)) >= start) & (np.arange(len(life)) < start + size)
        truth.append({"left": life.left.iloc[-1], "near": near})
        pair = life, life
        if kind in FAULTS:
            every = kind not in ("units", "swapped") and random.random() < 0.5
            chosen = random.permutation(len(sensors)) < (len(sensors) if every else 1 + (kind == "swapped"))
            values, hit = life[sensors].to_numpy(float, copy=True), rows[:, None] & chosen
            FAULTS[kind](values, hit, random)
            pair = [
                life.assign(**dict(zip(sensors, each.T))) for each in (values, np.where(hit, np.nan, values))
            ]
        elif kind == "outage":
            pair = (life[~rows | (np.arange(len(life)) % (len(life) - 1) == 0)],) * 2
        elif kind == "cut":
            rest = life[int(random.uniform(0.1, 0.8) * len(life)) :]
            pair = (rest.assign(time=rest.time - rest.time.iloc[0] + life.time.iloc[0]),) * 2
        damaged.append(pair[0])
        deleted.append(pair[1])
    return pd.concat(damaged), pd.concat(deleted), pd.DataFrame(truth)


def model_and_test(data, name, split, kept):
    path = Path(kept or "", f"{name}-{split}")
    if name in turbofans.SETS:
        rows = turbofans.frame(data, "train", name)
        rows = rows.assign(left=rows.groupby("unit").time.transform("max") - rows.time, failed=True)
        train, test = yardsticks.split(rows, split)
        learn = lambda: turbofans.trained(train.drop(columns=["left", "failed"]))  # noqa: E731
    else:
        fleet = yardsticks.load(f"{data}/fleets/{name}")
        train, test = yardsticks.split(fleet.rows, split)
        learn = lambda: accuracy.trained(fleet, train)[0]  # noqa: E731
    if kept and not path.exists():
        learn().save(path)
    return (rulray.load_model(path) if kept else learn()), test


def run(data, name, split, kept):
    model, test = model_and_test(data, name, split, kept)
    results, columns = [], ["unit", "time", *model.columns.names]
    for kind in KINDS:
        damaged, deleted, truth = histories(
            test, list(model.columns.sensors), kind, np.random.default_rng(split)
        )
        table = model.predict(damaged[columns])
        plain = model.predict(deleted[columns]) if kind in FAULTS else table
        left = (truth.left * model.clock.units_per_step).clip(upper=model.cap)
        ok, covered = table.status == "ok", left.between(table.rul_low - 1e-6, table.rul_high + 1e-6)
        ours, theirs = (table.rul - left) ** 2, (plain.rul - left) ** 2
        figures = {
            "ok %": 100 * ok.mean(),
            "ok rows covered near failure %": 100 * covered[ok & truth.near].mean(),
            "RMSE ratio, ok rows": (ours[ok].mean() / theirs[ok].mean()) ** 0.5,
            "RMSE ratio, all rows": (ours.mean() / theirs.mean()) ** 0.5,
        }
        results.append({"fault": kind, "fleet": name, **figures})
    return pd.DataFrame(results)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the folder that holds cmapss/ and fleets/")
    parser.add_argument("--split", type=int, default=0, help="choose designs on 100 and up")
    parser.add_argument("--fleets", nargs="+", default=FLEETS)
    parser.add_argument("--keep", help="a folder for the trained models, which later runs reuse")
    given = parser.parse_args()
    jobs = [(given.data, name, given.split, given.keep) for name in given.fleets]
    results = pd.concat(turbofans.in_parallel(run, jobs))
    for figure in results.columns[2:]:
        table = results.pivot_table(figure, "fault", "fleet", sort=False)
        print(
            figure,
            turbofans.markdown(table.assign(mean=table.mean(axis=1)).round(0 if "%" in figure else 2)),
            sep="\n\n",
        )


if __name__ == "__main__":
    main()
