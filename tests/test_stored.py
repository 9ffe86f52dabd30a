"""What a release stored opens, whole, in every later one. Never rewrite the samples: add new ones."""

from pathlib import Path

import pandas as pd
import pytest

from pumps import assert_same, latest

SAMPLES = sorted((Path(__file__).parent / "stored").iterdir())


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_a_stored_model_and_fleet_still_give_the_stored_table(run, sample):
    run("score", sample / "model", sample / "fleet", "table", "--horizon", "5", "--explain")
    stored = latest(sample / "table")
    assert len(stored) == 12
    assert_same(latest("table"), stored)
    assert run("inspect", sample / "fleet", "page.html")["failures"] == 12
    run("report", sample / "model", sample / "fleet", "page.html")
    run("plan", sample / "table", "plan.csv")
    assert len(pd.read_csv("plan.csv")) == 12
