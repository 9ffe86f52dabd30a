"""The default model against LightGBM, CatBoost and age alone, with a row for each fleet, split and model.

A split holds out 30% of a real fleet's units. On C-MAPSS, which has its own test sets, it is the seed.
"""

import argparse
import contextlib
import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import rulray
from benchmarks import peers, tables, yardsticks
from benchmarks import turbofans as fans
from rulray.decisions.metrics import point_metrics
from rulray.features.screening import screen
from rulray.models.judge import ranking
from rulray.pipelines import recipe
from rulray.training import finishing

WEARING = ("mit_batteries", "tju_batteries", "filters", "femto_bearings")
CAPS = {**dict.fromkeys((*WEARING, "paderborn_bearings"), np.inf), "coatings": 42}
RARELY_FAILING = ("drives",)
BACKBLAZE = {"backblaze/16": 16, "backblaze/4": 4, "backblaze": 1}  # one in so many training drives is used
FLEETS = (*CAPS, *RARELY_FAILING, *fans.SETS, *BACKBLAZE)
PEERS, REFERENCES = ("LightGBM", "CatBoost"), ("dcnn", "lstm", "mlp", "linear")


def trained(fleet, train, **options):
    began = time.process_time()
    events = fleet.events[fleet.events.unit.isin(train.unit)]
    model = rulray.train(train[["unit", "time", *fleet.sensors]], events, **options)
    return model, time.process_time() - began


def predicted(model, fleet, test, horizon=None, units=None):
    """In steps, a row for each row of `test`."""
    step, readings = model.clock.units_per_step, test[["unit", "time", *fleet.sensors]]
    table = model.predict(readings, every_reading=True, horizon=horizon and horizon * step, units=units)
    table = table[["unit", "time", "rul", "rul_low", "rul_high", "failure_probability"]]
    table = table.sort_values(["unit", "time"], ignore_index=True)
    assert len(table) == len(test)
    table[["rul", "rul_low", "rul_high"]] /= step
    return table


def variants(learn, ablate):
    """The model that `learn` trains, and the same with each optional estimator left out; each with its CPU seconds."""
    with mock.patch.object(recipe, "finish", wraps=finishing.finish) as finish:
        model, seconds = learn()
    yield "rulray", model, seconds
    task, checkpoint, trees = finish.call_args.args
    for name in (name for name in ("trees", "pretrained") if ablate and getattr(task, f"uses_{name}")):
        with mock.patch.object(type(task), "uses_pretrained", task.uses_pretrained and name == "trees"):
            ensemble, _ = finishing.finish(task, checkpoint, None if name == "trees" else trees)
        yield f"without {name}", replace(model, predictor=ensemble), np.nan


@contextlib.contextmanager
def keeping_examples():
    """An estimator is left out after training, which needs the examples again."""
    read, kept = finishing.Examples.read, {}
    with mock.patch.object(
        finishing.Examples, "read", lambda url: kept.get(url) or kept.setdefault(url, read(url))
    ):
        yield


def timed(work, *arguments):
    began = time.process_time()
    return work(*arguments), time.process_time() - began


def life_figures(test, cap, rul, low=np.nan, high=np.nan):
    """At every reading whose outcome is known."""
    known, truth = yardsticks.is_known(test, cap), test.left.clip(upper=cap)
    miss = np.maximum(low - truth, 0) + np.maximum(truth - high, 0)
    late = test.failed & (test.left <= (test.age + test.left) / 10)
    figures = {
        "coverage": (miss < 1e-6).where(miss.notna()).astype(float),
        "interval_score": high - low + 20 * miss,
    }
    return {"rmse": ((rul - truth)[known] ** 2).mean() ** 0.5} | {
        f"{when}{name}": values[rows].mean()
        for name, values in figures.items()
        for when, rows in (("", known), ("late_", late))
    }


def on_lives(data, name, split, wanted):
    fleet, cap = yardsticks.load(f"{data}/fleets/{name}"), CAPS[name]
    train, test = yardsticks.split(fleet.rows, split)
    options = {"cap": cap} if cap < np.inf else {}
    for label, model, seconds in variants(lambda: trained(fleet, train, **options), "ablation" in wanted):
        table = predicted(model, fleet, test)
        yield label, life_figures(test, cap, table.rul, table.rul_low, table.rul_high), seconds
    for peer in wanted & set(PEERS):
        answer, seconds = timed(yardsticks.boosted_life, train, test, fleet.sensors, cap, peer)
        yield peer, life_figures(test, cap, *answer), seconds
    yield "age alone", life_figures(test, cap, yardsticks.life_by_age(train, test.age, cap)), np.nan


def risk_figures(test, risks):
    """`risks` are by horizon. A `full_` figure leaves out readings that are known only because the unit failed."""
    figures = {}
    for horizon, risk in risks.items():
        known, failed = yardsticks.outcome(test, horizon)
        judged = {"": known} | ({"full_": known & (test.watched > horizon)} if "watched" in test else {})
        for prefix, rows in judged.items():
            own = ranking(risk[rows], failed[rows]) | {"skill": yardsticks.skill(failed[rows], risk[rows])}
            own["over_observed"] = risk[rows].mean() / failed[rows].mean()
            figures |= {f"{prefix}{figure}_{horizon}": value for figure, value in own.items()}
    return figures


def backblaze(data):
    """With each drive's make, and the weeks from each reading to the end of all logs; and the facts for rulray."""
    fleet = yardsticks.load(f"{data}/fleets/backblaze")
    units, seen = (
        pd.read_csv(f"{data}/fleets/backblaze/{name}.csv", dtype={"unit": str})
        for name in ("units", "first_seen")
    )
    rows = fleet.rows
    first_day = (pd.to_datetime(seen.first_date) - pd.Timestamp(0)).dt.days.set_axis(seen.unit)
    week = rows.unit.map(first_day) / 7 + rows.age
    makes = pd.Series(pd.factorize(units.model)[0], units.unit)
    rows = rows.assign(make=rows.unit.map(makes), watched=week.quantile(0.999) - week)
    return fleet._replace(rows=rows), units


def on_risks(data, name, split, wanted):
    if name in BACKBLAZE:
        (fleet, units), horizons, boosted = backblaze(data), (4, 26), yardsticks.boosted_risk_of_counters
    else:
        fleet = yardsticks.load(f"{data}/fleets/{name}")
        units = None
        horizons = (7, 30)
        boosted = yardsticks.boosted_risk
    train, test = yardsticks.split(fleet.rows, split)
    names = np.random.default_rng(split).permutation(sorted(set(train.unit)))
    train = train[train.unit.isin(names[: len(names) // BACKBLAZE.get(name, 1)])].reset_index(drop=True)
    size = {"units": train.unit.nunique(), "failures": train.unit[train.failed].nunique()}
    for label, model, seconds in variants(
        lambda: trained(fleet, train, units=units, workers=1), "ablation" in wanted
    ):
        risks = {h: predicted(model, fleet, test, h, units).failure_probability.to_numpy() for h in horizons}
        yield label, size | risk_figures(test, risks), seconds
    for peer in wanted & set(PEERS):
        risks, seconds = timed(
            lambda peer: {h: boosted(train, test, fleet.sensors, h, peer) for h in horizons}, peer
        )
        yield peer, size | risk_figures(test, risks), seconds / len(horizons)


def on_turbofans(data, name, seed, wanted):
    """At each test engine's last reading. The mid-life figures have only the second half of each history."""
    readings, history = fans.frame(data, "test", name), fans.frame(data, "train", name)
    test, removed = fans.lives_of(readings), readings.groupby("unit").time.transform("size") // 2
    halves = fans.lives_of(readings.assign(time=readings.time - removed).query("time > 0"))
    truth = fans.truth_of(data, name, test)
    models = list(variants(lambda: timed(lambda: fans.trained(history, seed=seed)), "ablation" in wanted))
    if "references" in wanted and (name, seed) == (fans.SETS[0], 0):
        models += [
            (kind, *timed(lambda kind: fans.trained(history, model=kind), kind)) for kind in REFERENCES
        ]
    for label, model, seconds in models:
        midlife = fans.at_last_reading(model, halves, truth)
        figures = fans.at_last_reading(model, test, truth)
        yield label, figures | {f"midlife_{key}": midlife[key] for key in ("rmse", "coverage")}, seconds
    if "LightGBM" in wanted:
        train = fans.lives_of(history, True)
        scaler = screen(train, fans.COLUMNS)[0]
        z, asked = (scaler.z_scores(lives.values(scaler.columns.sensors), lives) for lives in (train, test))
        trees, seconds = timed(peers.train_lightgbm, z, train, fans.CAP, seed)
        rul = trees.predict(peers.rolling_features(asked, test, test.last)).clip(0, fans.CAP)
        yield "LightGBM", point_metrics(np.minimum(truth, fans.CAP), rul), seconds


def run(data, name, split, wanted):
    protocol = on_lives if name in CAPS else on_turbofans if name in fans.SETS else on_risks
    with keeping_examples():
        rows = list(protocol(data, name, split, wanted))
    return [
        {"fleet": name, "split": split, "model": label, "cpu": cpu, **figures} for label, figures, cpu in rows
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the folder that holds fleets/ and cmapss/")
    parser.add_argument("--rows", type=Path, default=tables.ROWS, help="the CSV file whose rows are replaced")
    parser.add_argument(
        "--splits", type=int, nargs="+", default=range(5), help="choose designs on 100 and up"
    )
    parser.add_argument("--fleets", nargs="*", default=FLEETS)
    parser.add_argument("--with", dest="wanted", nargs="*", default=(*PEERS, "ablation", "references"))
    given = parser.parse_args()
    splits = {name: given.splits[:1] if name in BACKBLAZE else given.splits for name in given.fleets}
    jobs = [(given.data, name, split, set(given.wanted)) for name in given.fleets for split in splits[name]]
    rows = pd.read_csv(given.rows) if given.rows.exists() else pd.DataFrame()
    for found in fans.each_in_parallel(run, jobs) if jobs else ():
        rows = pd.concat([rows, pd.DataFrame(found)]).drop_duplicates(
            ["fleet", "split", "model"], keep="last"
        )
        rows.sort_values(["fleet", "split", "model"]).to_csv(given.rows, index=False, float_format="%.5g")
    for title, table in tables.tables_of(pd.read_csv(given.rows)).items():
        print(title, table, sep="\n\n")
    if given.rows == tables.ROWS:
        tables.update_docs()


if __name__ == "__main__":
    main()
