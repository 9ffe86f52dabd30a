"""The plan's rule replayed on held-out units, and explanations checked on simulated pumps."""

import argparse

import pandas as pd

import rulray
from benchmarks import accuracy, yardsticks
from benchmarks import turbofans as fans
from rulray.api.scoring import opened
from rulray.decisions.costs import Costs
from rulray.decisions.replay import Replay
from rulray.fleet import simulator
from rulray.pipelines.lives import survey_fleet

FLEETS = (*accuracy.RARELY_FAILING, *accuracy.WEARING, *fans.SETS)


def turbofans(data, name):
    """In the form of a real fleet."""
    rows = fans.frame(data, "train", name)
    events = rows.groupby("unit", as_index=False).time.max().assign(event="failure")
    return yardsticks.RealFleet(rows, events, list(rows.columns.drop(["unit", "time"])))


def replayed(data, name, split):
    """Each policy's figures on the 30% of units that the split holds out."""
    fleet = turbofans(data, name) if name in fans.SETS else yardsticks.load(f"{data}/fleets/{name}")
    train, test = yardsticks.split(fleet.rows, split)
    model = fans.trained(train) if name in fans.SETS else accuracy.trained(fleet, train)[0]
    readings, events = test[["unit", "time", *fleet.sensors]], fleet.events[fleet.events.unit.isin(test.unit)]
    result = rulray.evaluate(model, readings, events)
    assert "not trained on" in result["protocol"]
    return result["maintenance"]["policies"] | {"in_hindsight": in_hindsight(model, readings, events)}


def in_hindsight(model, readings, events):
    """The fixed interval that is chosen on these very lives."""
    with opened(model, readings, events, None, None) as fleet:
        lives = survey_fleet(fleet, model.columns, model.clock).lives
    rows = lives.assign(life=lives.index, age=0.0, entry=0.0, to_end=lives.span * model.clock.units_per_step)
    replay = Replay.of(rows, Costs())
    return replay.outcome(replay.ages_of(replay.best_ages()))


def explanations():
    running = simulator.simulate(1000, 11, running=True)
    model = rulray.train(simulator.simulate(100, 10).readings, None, True, simulator.SETTINGS)
    rows = model.predict(running.readings, explain=True)
    rows = rows.merge(running.truth, on="unit", suffixes=("", "_true"))
    progress = ((rows.time - rows.onset_true) / (rows.life - rows.onset_true)).clip(lower=0)
    rows["miss"] = (rows.onset - rows.onset_true).abs()
    rows["right"] = rows.top_sensors.str.split(", ").str[0] == rows.sensor
    stages = rows.groupby(
        pd.cut(
            progress,
            [-1, 0, 0.25, 0.5, 1],
            labels=["healthy", "first quarter", "second quarter", "second half"],
        ).rename("stage of wear")
    )
    table = {
        "units": stages.size(),
        "onset found %": 100 * stages.onset.count() / stages.size(),
        "median onset error": stages["miss"].median(),
        "faulty sensor first %": 100 * stages.right.mean(),
        "median health": stages.health.median(),
    }
    return pd.DataFrame(table).round(2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the folder that holds fleets/ and cmapss/")
    parser.add_argument(
        "--splits", type=int, nargs="+", default=range(5), help="choose designs on 100 and up"
    )
    parser.add_argument("--fleets", nargs="+", default=FLEETS)
    parser.add_argument("--explain", action="store_true", help="check the explanations instead")
    given = parser.parse_args()
    if given.explain:
        return print(fans.markdown(explanations()))
    jobs = [(given.data, name, split) for name in given.fleets for split in given.splits]
    results = fans.in_parallel(replayed, jobs)
    figures = pd.concat(
        {job[1:]: pd.DataFrame(figures).T for job, figures in zip(jobs, results)},
        names=["fleet", "split", "policy"],
    )
    means = figures.groupby(["fleet", "policy"], sort=False).mean()
    cells = means.apply(
        lambda figures: f"{1000 * figures.cost_rate:.3g} ({figures.failures:.1f}, {figures.services:.1f})",
        axis=1,
    )
    rate = figures.cost_rate.unstack()
    wins = (rate.plan < rate.in_hindsight).groupby("fleet").agg(lambda won: f"{won.sum()} of {len(won)}")
    print("Cost per 1,000 units of RUL (failures, services), as means over the splits\n")
    print(
        fans.markdown(
            cells.unstack(sort=False)
            .assign(plan_cheapest=wins)
            .rename(columns=lambda name: name.replace("_", " "))
        )
    )


if __name__ == "__main__":
    main()
