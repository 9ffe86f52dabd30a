"""The examples in the public functions' docstrings, and the manual's recipes for other tools."""

import doctest
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import duckdb
import pandas as pd
import pytest

import rulray
from examples.work_orders import END, plant
from rulray.fleet.simulator import simulate

RECIPES = re.findall(
    r"```(\w+)\n(.*?)```", (Path(__file__).parents[1] / "docs/other-tools.md").read_text(), re.S
)


@pytest.fixture(scope="module")
def names(model, tmp_path_factory):
    folder, history, orders = tmp_path_factory.mktemp("examples"), simulate(20, 5).readings, plant(20)[0]
    rulray.import_fleet(history, folder / "fleet", run_to_failure=True, settings=["speed", "load"])
    rulray.import_fleet(orders, folder / "assets", no_sensors=True, date=END)
    frames = {"history": history, "orders": orders, "today": simulate(10, 6, running=True).readings}
    return frames | {
        "rulray": rulray,
        "pd": pd,
        "model": model,
        "fleet": folder / "fleet",
        "assets": folder / "assets",
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in rulray.__all__ if name.islower() and name != "tune"])
def test_a_functions_example_runs(name, names, run):
    check_example(name, names)


def test_the_example_of_a_search_runs(names, run, cluster):
    check_example("tune", names)


def check_example(name, names):
    example = doctest.DocTestParser().get_doctest(getattr(rulray, name).__doc__, dict(names), name, None, 0)
    said = []
    result = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example, out=said.append)
    assert result.attempted and not result.failed, "".join(said)


@pytest.fixture
def postgres():
    """The arguments that reach a server which has only a socket file."""
    if not (programs := sorted(Path("/usr/lib/postgresql").glob("*/bin"))):
        pytest.skip("install PostgreSQL")
    user = None if os.getuid() else "nobody"  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        shutil.chown(folder, user or os.getuid())

        def call(program, *arguments):
            subprocess.run(
                [programs[-1] / program, "-D", f"{folder}/data", *arguments],
                user=user,
                cwd=folder,
                check=True,
            )

        call("initdb", "-U", "postgres", "--no-sync", "-A", "trust")
        call("pg_ctl", "-o", f"-k {folder} -h ''", "-l", "log", "start")
        yield ["psql", "-h", folder, "-U", "postgres", "-At", "-v", "ON_ERROR_STOP=1"]
        call("pg_ctl", "-m", "immediate", "stop")


@pytest.mark.slow
def test_the_recipes_for_duckdb_postgresql_and_a_spreadsheet(run, with_model, today, postgres):
    (_, view), (_, copy), (_, load), (_, sheet) = RECIPES
    today.readings.to_csv("readings.csv", index=False)
    run(sheet.removeprefix("rulray"))
    rows = pd.read_excel("rul.xlsx", engine="openpyxl").sort_values("rul_low")
    run("score model readings.csv table --date 2026-01-01"), run("score model readings.csv table")
    database = duckdb.connect()
    assert [row[0] for row in database.execute(view).fetchall()] == list(rows.unit[:5])
    database.execute(copy)
    Path("load.sql").write_text(load)
    said = subprocess.check_output(
        [*postgres, "-f", "load.sql", "-f", "load.sql", "-c", "SELECT sum(rul) FROM rul"]
    )
    assert float(said.split()[-1]) == pytest.approx(2 * rows.rul.sum(), rel=1e-4)
