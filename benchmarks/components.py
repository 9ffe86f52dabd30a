"""One model for three parts against a model for each, and TJU's batteries with and without facts about each cell."""

import argparse
import time

import numpy as np
import pandas as pd

import rulray
from benchmarks import accuracy, yardsticks
from benchmarks.turbofans import in_parallel, markdown

SENSORS = ("vibration", "temperature", "pressure", "flow", "current", "noise")
# A part's typical life, and for each of its failure modes how far it has moved each sensor at failure, in units of
# the sensor's noise. Every sensor is moved by two parts or three.
PARTS = {
    "bearing": (100, {"fatigue": (10, 3, 0, 0, 2, 4), "dry": (3, 10, 0, 0, 2, -3)}),
    "impeller": (180, {"erosion": (3, 0, -4, -10, -5, 0)}),
    "seal": (60, {"leak": (0, 2, -10, -3, 0, 3)}),
}


def machines(count, cycles, seed, scale=1.0):
    """Readings, work orders, and each part's true RUL at each reading. A part is replaced when it fails."""
    random, now = np.random.default_rng(seed), np.arange(1, cycles + 1)
    readings, events, truth = [], [], []
    for unit in (f"M{seed}-{number}" for number in range(count)):
        values = random.normal(0, 0.6, len(SENSORS)) + random.standard_normal((cycles, len(SENSORS)))
        for part, (life, modes) in PARTS.items():
            began = 0
            while began < cycles:
                wearing = scale * life * 0.6 * random.lognormal(0, 0.15)
                end = began + max(int(wearing + scale * life * random.uniform(0.15, 0.65)), 3)
                mode, inside = random.choice(list(modes)), now[began:end]
                progress = np.maximum(1 - (end - inside) / wearing, 0)
                values[began:end] += np.outer(np.expm1(1.5 * progress) / np.expm1(1.5), modes[mode])
                facts = {
                    "unit": unit,
                    "time": inside,
                    "component": part,
                    "left": end - inside,
                    "true_mode": mode,
                }
                truth.append(pd.DataFrame(facts))
                events += [(unit, end, "failure", part, mode)] * (end <= cycles)
                began = end
        readings.append(pd.DataFrame({"unit": unit, "time": now, **dict(zip(SENSORS, values.T))}))
    orders = pd.DataFrame(events, columns=["unit", "time", "event", "component", "mode"])
    return pd.concat(readings, ignore_index=True), orders, pd.concat(truth, ignore_index=True)


def parts_run(seed, part):
    """With no `part`, one model learns all three."""

    def orders(events):
        return events[events.component == part].drop(columns="component") if part else events

    readings, events, _ = machines(24, 500, 2 * seed)
    asked, since, truth = machines(40, 500, 2 * seed + 1)
    began = time.process_time()
    model = rulray.train(readings, orders(events), seed=seed)
    cpu = time.process_time() - began
    table = model.predict(asked, events=orders(since), every_reading=True).query("status != 'no_readings'")
    table = (table.assign(component=part) if part else table).merge(truth.astype({"time": float}))
    late = table.left <= 0.25 * table.component.map({name: life for name, (life, _) in PARTS.items()})
    figures = table.assign(
        squared=(table.rul - table.left) ** 2,
        covers=table.left.between(table.rul_low, table.rul_high),
        mode_right=(table["mode"] == table.true_mode).where(late).astype(float),
    )
    figures = figures.groupby("component")[["squared", "covers", "mode_right"]].mean()
    return figures.assign(rmse=figures.pop("squared") ** 0.5, model="alone" if part else "together", cpu=cpu)


def useless_facts(units, seed):
    random, count = np.random.default_rng(seed), len(units)
    facts = {"site": random.choice(list("ABCDE"), count), "colour": random.choice(["red", "blue"], count)}
    facts |= {"serial": [f"S{n}" for n in random.permutation(count)], "price": random.random(count)}
    return pd.DataFrame({"unit": units, **facts})


def facts_run(data, split, kind):
    folder = f"{data}/fleets/tju_batteries"
    fleet, units = yardsticks.load(folder), pd.read_csv(f"{folder}/units.csv")
    units = {"none": None, "units.csv": units, "useless": useless_facts(units.unit, split)}[kind]
    train, test = yardsticks.split(fleet.rows, split)
    model, cpu = accuracy.trained(fleet, train, units=units)
    table = model.predict(test[["unit", "time", *fleet.sensors]], every_reading=True, units=units)
    rul = table.sort_values(["unit", "time"], ignore_index=True).rul / model.clock.units_per_step
    used = ", ".join(fact.name for fact in model.predictor.covariates.facts)
    rmse = ((rul - test.left)[test.failed] ** 2).mean() ** 0.5
    return {"facts": kind, "split": split, "rmse": rmse, "used": used, "cpu": cpu}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", help="the folder that holds fleets/; without it, only the parts")
    parser.add_argument("--seeds", type=int, nargs="*", default=range(3), help="of the simulation")
    parser.add_argument("--splits", type=int, nargs="*", default=range(3))
    parser.add_argument("--facts", nargs="+", default=("none", "units.csv", "useless"))
    given = parser.parse_args()
    if given.seeds:
        runs = pd.concat(
            in_parallel(parts_run, [(seed, part) for part in (None, *PARTS) for seed in given.seeds])
        )
        table = runs.groupby(["component", "model"]).mean()
        print(markdown(table.round(3)))
        rmse, cpu = table.rmse.unstack(), table.cpu.unstack()
        print(markdown((rmse.together / rmse.alone).round(3).rename("together over alone").to_frame()))
        print(f"CPU seconds: {cpu.together.mean():.1f} together, {cpu.alone.sum():.1f} for the three alone\n")
    if given.data and given.splits:
        jobs = [(given.data, split, kind) for split in given.splits for kind in given.facts]
        table = pd.DataFrame(in_parallel(facts_run, jobs)).set_index(["facts", "split"]).sort_index()
        print(markdown(table.round(2)), markdown(table.groupby("facts")[["rmse"]].mean().round(2)), sep="\n")


if __name__ == "__main__":
    main()
