"""Error against the number of failures. A draw trains on that many failed units, and sees no other unit."""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmarks import accuracy, turbofans, yardsticks
from benchmarks.turbofans import in_parallel, markdown

CAP_SHARE = 0.6  # of a real fleet's median life


def drawn(units, failures, draw):
    return np.random.default_rng(draw).permutation(sorted(set(units)))[:failures]


def figures(model, rul, low, high, truth):
    return {
        "RMSE": np.sqrt(np.mean((rul - truth) ** 2)),
        "covers %": 100 * np.mean((low <= truth + 1e-6) & (truth <= high + 1e-6)),
        "width": np.mean(high - low),
        "pretrained %": 100 * model.pretrained_weight,
    }


def on_turbofans(data, name, failures, draw):
    """At the last reading of each test engine."""
    train = turbofans.frame(data, "train", name)
    lives = turbofans.lives_of(turbofans.frame(data, "test", name))
    model = turbofans.trained(train[train.unit.isin(drawn(train.unit, failures, draw))])
    found, truth = model.estimate(lives, lives.last), turbofans.truth_of(data, name, lives)
    return figures(model, found.rul, found.low, found.high, np.minimum(truth, turbofans.CAP))


def on_real_fleet(data, name, failures, draw):
    """At the readings of the held-out units that failed. Each draw has its own split."""
    fleet = yardsticks.load(f"{data}/fleets/{name}")
    rows = fleet.rows
    cap = CAP_SHARE * rows[rows.failed].groupby("unit").left.max().median()
    train, test = (part[part.failed].reset_index(drop=True) for part in yardsticks.split(rows, draw))
    train = train[train.unit.isin(drawn(train.unit, failures, draw))].reset_index(drop=True)
    model, _ = accuracy.trained(fleet, train, cap=cap * rows.groupby("unit").time.diff().median())
    table, truth = accuracy.predicted(model, fleet, test), test.left.clip(upper=cap)
    guesses = {
        "LightGBM": yardsticks.boosted_life(
            train.assign(left=train.left.clip(upper=cap)), test, fleet.sensors
        )[0],
        "age alone": yardsticks.life_by_age(train, test.age, cap),
    }
    errors = {name: np.sqrt(np.mean((guess.clip(0, cap) - truth) ** 2)) for name, guess in guesses.items()}
    return figures(model, table.rul, table.rul_low, table.rul_high, truth) | errors


def run(data, kept, name, failures, draw):
    file = kept / f"{name}-{failures}-{draw}.json"
    if not file.exists():
        found = (on_turbofans if name in turbofans.SETS else on_real_fleet)(data, name, failures, draw)
        file.write_text(json.dumps(found))
    return json.loads(file.read_text())


def plot(means, file):
    figure = Figure((6.4, 3.4), layout="constrained")
    axes, errors = figure.subplots(), means.RMSE.unstack(0).filter(turbofans.SETS).dropna(how="all")
    axes.plot(errors, marker="o", label=errors.columns)
    axes.set(xscale="log", xlabel="failures in training", ylabel="test RMSE (cycles)", ylim=0)
    axes.set_xticks(errors.index, errors.index)
    axes.minorticks_off()
    axes.legend()
    figure.savefig(file, metadata={"Date": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the folder that holds cmapss/ and fleets/")
    parser.add_argument(
        "results", type=Path, help="a folder for each draw's figures; those in it are not run again"
    )
    parser.add_argument("--fleets", nargs="+", default=(*turbofans.SETS, *accuracy.WEARING))
    parser.add_argument("--failures", type=int, nargs="+", default=(1, 2, 3, 5, 15))
    parser.add_argument(
        "--draws", type=int, nargs="+", default=range(10), help="choose designs on 100 and up"
    )
    parser.add_argument("--plot", help="where to draw the C-MAPSS figures, as SVG")
    given = parser.parse_args()
    given.results.mkdir(parents=True, exist_ok=True)
    jobs = [(name, n, draw) for draw in given.draws for name in given.fleets for n in given.failures]
    found = in_parallel(run, [(given.data, given.results, *job) for job in jobs])
    results = pd.DataFrame(found, pd.MultiIndex.from_tuples(jobs, names=["fleet", "failures", "draw"]))
    means = results.groupby(["fleet", "failures"], sort=False).mean()
    if given.plot:
        plot(means, given.plot)
    if "LightGBM" in means:
        means["over the better"] = means.RMSE / means[["LightGBM", "age alone"]].min(axis=1)
    print(markdown(means.round(2)))
    if "LightGBM" in means:
        for failures, ratios in means["over the better"].dropna().groupby(level=1):
            print(f"{failures} failures, geometric mean over the better: {np.exp(np.log(ratios).mean()):.3f}")


if __name__ == "__main__":
    main()
