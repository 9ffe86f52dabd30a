"""One small model of two parts, with failure modes, facts and alarms, through the commands."""

import shutil

import numpy as np
import pandas as pd
import pytest

import rulray
from benchmarks.components import machines
from pumps import assert_same, latest, save
from rulray.cli import main
from rulray.core.errors import RulrayError
from rulray.engine.cluster import off_ray

RECORDS = "--events events.csv --units units.csv --alarms alarms.csv"


def plant(count, cycles, seed):
    """Make B lasts twice as long as make A. A `low oil` alarm comes three cycles before a bearing fails."""
    makes = {"A": machines(count, cycles, seed, 0.25), "B": machines(count, cycles, seed + 1, 0.5)}
    readings, events, truth = (pd.concat(each, ignore_index=True) for each in zip(*makes.values()))
    units = pd.concat(
        pd.DataFrame({"unit": each[0].unit.unique(), "make": make}) for make, each in makes.items()
    )
    alarms = truth.query("component == 'bearing' and left == 3")[["unit", "time"]].assign(code="low oil")
    units["colour"] = np.resize(["red", "blue"], len(units))
    return (
        readings,
        {"events": events.query("component != 'impeller'"), "units": units, "alarms": alarms},
        truth,
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path, (readings, records, _) = tmp_path_factory.mktemp("parts"), plant(12, 130, 0)
    for name, frame in {"log": readings, **records}.items():
        save(frame, path / f"{name}.csv")
    (path / "short.toml").write_text("steps = 150\nmembers = 1\n")
    with pytest.MonkeyPatch.context() as patch, off_ray():
        patch.chdir(path)
        assert main.run(f"import log.csv fleet {RECORDS}".split()) == 0
        assert main.run(["train", "fleet", "model", "--config", "short.toml"]) == 0
    return path


@pytest.fixture(scope="module")
def model(folder):
    return rulray.load_model(folder / "model")


@pytest.fixture(scope="module")
def new():
    return plant(4, 200, 10)


@pytest.fixture
def files(run, folder, new):
    shutil.copytree(folder / "model", "model")
    for name, frame in {"log": new[0], **new[1]}.items():
        save(frame, f"{name}.csv")


def test_each_part_has_its_own_answer_and_its_likeliest_mode(model, new):
    readings, records, truth = new
    table = model.predict(readings, every_reading=True, **records).query("status != 'no_readings'")
    table = table.merge(truth.astype({"time": float}))
    assert len(table) == 2 * len(readings)
    for _, part in table.groupby("component"):
        assert ((part.rul - part.left) ** 2).mean() ** 0.5 < 0.5 * part.left.std()
    late = table.query("component == 'bearing' and left < 5")
    assert (late["mode"] == late.true_mode).mean() > 0.9 and late.mode_probability.mean() > 0.8
    assert set(table.query("component == 'seal'")["mode"]) == {"leak"}


def test_facts_that_matter_are_used_and_an_unseen_category_counts_as_unknown(model, new):
    readings, records, _ = new
    assert "colour" in model.training["dropped"]

    def young(make):
        units = records["units"].assign(make=make)
        return model.predict(readings.query("time <= 6"), units=units, alarms=records["alarms"]).rul.mean()

    with pytest.warns(UserWarning, match="make of .* is missing or new"):
        unseen = young("C")
    assert young("A") < unseen < young("b") and young("B") > 1.4 * young("A")


def test_an_alarm_shortens_the_life_of_the_part_that_it_precedes_and_renews_nothing(model, new):
    readings, records, _ = new
    readings, units = readings.query("time <= 18"), records["units"]
    quiet, ringing = (
        model.predict(readings, units=units, alarms=units[["unit"]].assign(time=time, code="Low Oil"))
        for time in (19, 18)
    )
    bearing = quiet.component == "bearing"
    assert ringing.rul[bearing].mean() < 0.9 * quiet.rul[bearing].mean()
    assert set(ringing.status) == set(quiet.status) and (ringing.age == quiet.age).all()
    with pytest.raises(RulrayError, match="trained with alarms"):
        model.predict(readings, units=units)


def test_nights_equal_a_rescore(run, files, model, new):
    readings, records, _ = new
    # One part is last renewed before the log begins, so its life outgrows what a night keeps.
    events = records["events"].query("component == 'seal' or time > 150")
    save(pd.concat([events, events[:1].assign(time=-20, component="bearing")]), "events.csv")
    save(records["units"].assign(age_at_start=30), "units.csv")
    for day, (first, last) in enumerate([(1, 130), (131, 140), (141, 200)], 1):
        save(readings[readings.time.between(first, last)], f"logs/date=2026-01-0{day}/rows.parquet")
        night = run(f"nightly model logs nights {RECORDS} --date 2026-01-0{day}")
        run(f"score model logs scores {RECORDS} --date 2026-01-0{day}")
        assert night["inputs"]["new_files"] == 1 and night["units"] == 8
        assert len(latest("nights")) == 16
        assert_same(latest("nights"), latest("scores"))


def test_the_commands_work_by_part(run, files, new):
    failures = new[1]["events"].component.value_counts().to_dict()
    imported = run(f"import log.csv fleet {RECORDS}")
    assert {name: each["failures"] for name, each in imported["components"].items()} == failures
    evaluated = run("evaluate model fleet")
    assert {name: each["failures"] for name, each in evaluated["components"].items()} == failures
    assert evaluated["failures"] == sum(failures.values())
    run("score model fleet table --explain")
    planned = run("plan table plan.csv --horizon 40")
    plan = pd.read_csv("plan.csv")
    assert len(plan.drop_duplicates(["unit", "component"])) == 16
    assert planned["visits"] < planned["services"] == plan.visit.count()
    assert run("plan table plan.csv --horizon 40 --visit-cost 0")["visits"] > planned["visits"]
    run("report model fleet page.html")


def test_records_that_do_not_fit_are_refused(run, files, new):
    units = new[1]["units"]
    save(units.drop(columns="make"), "thin.csv")
    assert "no column make" in run.error("score model log.csv table --alarms alarms.csv --units thin.csv")
    save(units.assign(unit="X" + units.unit), "other.csv")
    assert "Spell them alike" in run.error("import log.csv fleet --events events.csv --units other.csv")
    save(new[1]["alarms"][:0], "quiet.csv")
    assert run("score model log.csv table --alarms quiet.csv --units units.csv")["units"] == 8


def test_a_part_with_few_failures_or_none_still_gets_its_row(new, tmp_path):
    readings, records, _ = new
    events = records["events"].query("component == 'seal'").drop_duplicates("unit")[:3]
    events = pd.concat([events, events.assign(component="filter", event="maintenance", mode=None)])
    with off_ray():
        rulray.train(readings.query("time <= 50"), events, output=tmp_path / "model")
    table = rulray.load_model(tmp_path / "model").predict(readings.query("time <= 10")).set_index("component")
    assert table.rul["seal"].notna().all() and table.rul["filter"].isna().all()
    assert table.health["filter"].notna().all()
