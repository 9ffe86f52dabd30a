"""Outputs are what their names say, and a run that is killed leaves none half made."""

import fcntl
import itertools
import shutil
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from nights import night

import rulray
from benchmarks.plant import plant
from pumps import IMPORT, save, trained
from rulray.core.errors import RulrayError
from rulray.core.sheets import read_sheet
from rulray.core.storage import DRAFT, Location
from rulray.engine.cluster import off_ray
from rulray.fleet.simulator import SETTINGS, simulate
from rulray.models import earlier
from rulray.scoring.table import nights


class Killed(BaseException):
    pass


def killed_at(step, work, where=""):
    """Whether `work` got as far as its so manieth change to a path with `where` in it. Nothing changes after that."""
    count, dead = itertools.count(), []

    def dying(change):
        def changed(location, *arguments, **options):
            if dead or (where in str(location) and next(count) == step):
                dead.append(True)
                raise Killed
            return change(location, *arguments, **options)

        return changed

    with pytest.MonkeyPatch.context() as patch:
        for name in ("write_bytes", "move", "remove"):
            patch.setattr(Location, name, dying(getattr(Location, name)))
        try:
            work()
        except Killed:
            return True
    return False


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "json", "parquet"])
def test_a_plan_is_written_as_its_suffix_says_and_names_stay_text(run, with_model, today, suffix):
    names = dict(zip(today.truth.unit, ["=1+1", "{=A1}", "007", "http://a.example", *today.truth.unit[4:]]))
    save(today.readings.replace({"unit": names}), "log.parquet")
    run("score model log.parquet table")
    for _ in range(2):
        run(f"plan table plan.{suffix}")
    assert set(read_sheet(Location(f"plan.{suffix}")).unit) == set(names.values())
    run(f"report model log.parquet page.html --plan plan.{suffix}")
    if suffix == "xlsx":
        cells = openpyxl.load_workbook("plan.xlsx").active["A"]
        assert {(cell.data_type, cell.hyperlink) for cell in cells} == {("s", None)}
    Path(f"mine.{suffix}").write_text("mine")
    assert "not a plan" in run.error(f"plan table mine.{suffix}")


def test_a_night_can_be_one_file(run, with_model, model, today):
    save(today.readings, "log.parquet")
    assert "out.csv: 30 units" in run.text("score model log.parquet out.csv")
    run("score model log.parquet out.xlsx")
    for rows in (pd.read_csv("out.csv"), pd.read_excel("out.xlsx", engine="openpyxl")):
        assert rows.rul.tolist() == pytest.approx(model.predict(today.readings).rul.tolist())
    assert "folder of nights" in run.error("nightly model log.parquet new.csv")
    assert "cannot be written as .xls" in run.error("score model log.parquet out.xls")
    assert "not a night's rows" in run.error(
        "score model log.parquet", save(today.truth, "mine.csv") or "mine.csv"
    )


def test_nothing_is_written_inside_a_fleet_a_model_or_a_table(run, with_model, today):
    save(today.readings, "log.parquet")
    run(f"import log.parquet fleet {IMPORT}")
    run("score model fleet table --date 2026-01-01")
    before = set(Path().rglob("*"))
    for folder in ("fleet", "model", "table", "table/date=2026-01-01"):
        for line in (
            f"inspect fleet {folder}/a.html",
            f"plan table {folder}/a.csv",
            f"score model fleet {folder}/a",
        ):
            assert "lies inside" in run.error(line)
    assert set(Path().rglob("*")) == before


def test_drafts_of_a_dead_writer_go_and_those_of_a_live_one_stay(run):
    night(0, unit=["A"], risk=0.5)
    dead, alive = (Path(f"table/date=2025-01-01/.{name}{DRAFT}") for name in ("dead", "alive"))
    dead.touch()
    with alive.open("wb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        night(1, unit=["A"], risk=0.5)
    assert alive.exists() and not dead.exists()


def test_a_killed_night_leaves_no_changes_without_rows_and_loses_no_notice(run):
    for step in itertools.count():
        shutil.rmtree("table", ignore_errors=True)
        night(0, unit=["A"], risk=0.0)
        if not killed_at(step, lambda: night(1, unit=["A"], risk=0.5)):
            break
        listed = Path("table/date=2025-01-02/_changes.csv").exists()
        assert not listed or Path("table/date=2025-01-02/rul.parquet").exists()
        assert night(2, unit=["A"], risk=0.5)["changes"]["needs_attention"] == (not listed)
    assert step > 3


def test_a_killed_restore_is_finished_by_the_next(run, model):
    newer = trained(simulate(6, life=30).readings, steps=5)
    for step in itertools.count():
        for folder in ("kept", "kept.earlier"):
            shutil.rmtree(folder, ignore_errors=True)
        earlier.keep(Location(model.save("kept").location), model.id)
        newer.save("kept")
        if not killed_at(step, lambda: rulray.restore("kept"), "kept"):
            break
        assert rulray.restore("kept")["id"] == model.id == rulray.load_model("kept").id
    assert step > 3 and rulray.restore("kept")["id"] == newer.id


@pytest.mark.parametrize(("where", "step"), [("rul.parquet", 1), ("_run.json", 7), ("_changes.csv", 7)])
@pytest.mark.slow
def test_a_killed_backtest_leaves_the_earlier_one_or_a_table_that_is_refused(run, where, step):
    readings, events = plant(6, 100, life=25)

    def backtest(start):
        with off_ray():
            options = {"every": 10, "horizon": 5, "retrain_every": 99, "steps": 5, "model": "linear"}
            rulray.backtest(
                readings, "out", events, settings=SETTINGS, start=start, end="2025-04-05", **options
            )

    backtest("2025-03-01")
    before = nights(Location("out/table"))
    assert killed_at(step, lambda: backtest("2025-03-15"), where)
    if where == "rul.parquet":
        assert nights(Location("out/table")) == before and Path("out/backtest.html").exists()
    else:
        with pytest.raises(RulrayError, match="incomplete"):
            rulray.audit("out/table", events)
    backtest("2025-03-15")
    assert sorted(path.name[5:] for path in Path("out/table").iterdir()) == [
        "2025-03-15",
        "2025-03-25",
        "2025-04-04",
    ]


def test_finetune_refuses_another_network_than_its_bases():
    frame = simulate(8, life=30).readings
    with pytest.raises(RulrayError, match="model: the base model's shape cannot change"):
        rulray.finetune(trained(frame, steps=5, model="mlp"), frame, run_to_failure=True, model="causal")
