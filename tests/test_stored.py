"""What a release stored opens, whole, in every later one. Never rewrite the samples: add new ones."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import rulray
from pumps import assert_same, latest

SAMPLES = sorted((Path(__file__).parent / "stored").iterdir())


def answers_in(file):
    rows = pd.read_csv(file)
    times = float if rows.time.dtype.kind in "if" else "datetime64[us]"
    texts = [name for name in ("detail", "top_sensors") if name in rows]
    rows[texts] = rows[texts].astype("str").fillna("")
    return rows.astype({name: times for name in ("time", "onset") if name in rows})


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_a_stored_model_and_fleet_still_give_the_stored_table(run, sample):
    night = next((sample / "table").iterdir()).name
    run(f"score --horizon 5 --explain --{night}", sample / "model", sample / "fleet", "table")
    stored = latest(sample / "table")[pd.read_parquet(sample / "table").columns.drop("date")]
    stored = stored.drop(columns="failure_date", errors="ignore")  # now the median's, and then the mean's
    assert len(stored) == 12
    assert_same(latest("table"), stored)
    assert run("inspect", sample / "fleet", "page.html")["failures"] == 12
    run("report", sample / "model", sample / "fleet", "page.html")
    run("plan", sample / "table", "plan.csv")
    assert len(pd.read_csv("plan.csv")) == 12


@pytest.mark.parametrize(
    "recorded",
    sorted(SAMPLES[0].parent.glob("*/*-predictions.csv")),
    ids=lambda path: "/".join(path.parts[-2:]),
)
def test_a_stored_model_says_at_every_reading_what_its_release_said(recorded, tmp_path):
    model = rulray.load_model(str(recorded).removesuffix("-predictions.csv"))
    readings, expected = pd.read_parquet(recorded.parent / "fleet"), answers_in(recorded)
    model.save(tmp_path / "again")
    for opened in (model, rulray.load_model(tmp_path / "again")):
        assert_same(opened.predict(readings, every_reading=True, horizon=5), expected)


@pytest.mark.parametrize("sample", SAMPLES[1:], ids=lambda path: path.name)
def test_a_stored_model_of_parts_gives_their_answers_modes_and_health(sample):
    model, plant = rulray.load_model(sample / "parts-model"), sample / "parts-plant"
    readings = pd.read_csv(plant / "readings.csv")
    records = {name: pd.read_csv(plant / f"{name}.csv") for name in ("events", "units", "alarms")}
    for option, file in (("explain", "latest.csv"), ("every_reading", "every-reading.csv")):
        assert_same(model.predict(readings, horizon=5, **records, **{option: True}), answers_in(plant / file))


@pytest.mark.parametrize("sample", SAMPLES[1:], ids=lambda path: path.name)
def test_a_stored_model_that_saw_no_failure_gives_its_ranking(sample):
    rows = rulray.load_model(sample / "health-model").predict(pd.read_parquet(sample / "fleet"))
    assert_same(rows, answers_in(sample / "health-model-latest.csv"))


@pytest.mark.parametrize("sample", SAMPLES[:1], ids=lambda path: path.name)
def test_a_stored_forecast_network_gives_its_forecast(run, sample):
    run(
        "forecast",
        sample / "series.csv",
        "out.csv",
        "--horizon=4",
        "--epochs=0",
        "--base",
        sample / "forecast-network",
    )
    assert_same(pd.read_csv("out.csv"), pd.read_csv(sample / "forecast.csv")[["time", "forecast"]])


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_a_stored_night_and_a_new_one_read_together(run, sample):
    shutil.copytree(sample / "table", "table")
    run("score", sample / "model", sample / "fleet", "table", "--date", "2027-06-01")
    assert pd.read_parquet("table").groupby("date").rul.count().tolist() == [12, 12]
