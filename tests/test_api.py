import random

import numpy as np
import pandas as pd
import pytest
import torch

import rulray
from pumps import assert_same, latest, save
from rulray.core.storage import Location
from rulray.fleet.simulator import SETTINGS, simulate

QUICK = {"steps": 20, "cap": 40}


@pytest.fixture
def history():
    return simulate(12, life=60)


def test_a_frame_files_and_the_commands_give_one_model(run, history, today):
    save(history.readings, "log.parquet")
    run("import log.parquet fleet --settings speed,load --run-to-failure")
    run("train fleet model --cap 40 --epochs 2")
    for readings in (history.readings, "log.parquet"):
        model = rulray.train(readings, run_to_failure=True, settings=list(SETTINGS), cap=40, epochs=2)
        assert model.id == rulray.load_model("model").id
    model.save("saved")
    assert_same(rulray.load_model("saved").predict(today.readings), model.predict(today.readings))


def test_events_can_be_a_frame(history):
    events = history.truth[["unit"]][:7].assign(time=history.truth.life[:7], event="failure")
    facts = rulray.train(history.readings, events, settings=SETTINGS, **QUICK).training
    assert (facts["failures"], facts["censored"]) == (7, 5)


@pytest.mark.slow
def test_the_callers_random_numbers_and_threads_are_left_alone(history, model):
    def draws(between):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        between()
        return random.random(), np.random.random(), torch.rand(1).item(), torch.get_num_threads()

    def everything():
        trained = rulray.train(history.readings, run_to_failure=True, **QUICK)
        rulray.finetune(model, history.readings, run_to_failure=True, settings=SETTINGS, steps=5)
        rulray.evaluate(trained, history.readings, run_to_failure=True, folds=2)

    assert draws(everything) == draws(lambda: None)


def test_score_returns_the_table_that_it_writes(run, model, today):
    rows = rulray.score(model, today.readings, "table", horizon=10, date="2026-03-04")
    assert_same(latest("table"), rows)
    assert_same(model.predict(today.readings, horizon=10), rows)
    assert rows.attrs["run"]["date"] == "2026-03-04"


def test_evaluate_takes_the_truth_as_a_frame(model, today):
    result = rulray.evaluate(model, today.readings, truth=today.truth[["unit", "rul"]])
    error = model.predict(today.readings).rul - today.truth.rul.clip(upper=40)
    assert result["rmse"] == pytest.approx(np.sqrt((error**2).mean()), abs=1e-3)


@pytest.mark.parametrize("storage", ["memory", "azure"])
@pytest.mark.slow
def test_any_fsspec_location_holds_fleets_models_and_tables(run, history, tmp_path, request, storage):
    root = request.getfixturevalue("container") if storage == "azure" else f"memory://{tmp_path.name}"
    history.readings.to_parquet(f"{root}/log.parquet")
    run(f"import {root}/log.parquet {root}/fleet --run-to-failure")
    model = rulray.train(f"{root}/fleet", output=f"{root}/model", **QUICK)
    for new_files in (1, 0):
        record = run(f"nightly {root}/model {root}/fleet {root}/table")
        assert record["inputs"]["new_files"] == new_files
    night = pd.read_parquet(f"{root}/table/date={record['date']}/rul.parquet")
    stopped = model.predict(history.readings).assign(stopped_by="failure", alert=False)
    assert_same(night, stopped.drop(columns=["alert_sensors", "deviation", "alert_reason"]))
    run(f"plan {root}/table {root}/plan.csv")
    assert "no such" in run.error(f"score {root}/model {root}/other.parquet {root}/table").lower()
    if storage == "azure":
        assert "Check the" in run.error(f"score {root}/model {root}/fleet az://NO_SUCH/table")
        assert Location("az://data@works.blob.core.windows.net/fleet").filesystem.account_name == "works"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"run_to_failure": True, "dropuot": 0.1}, "Did you mean dropout"),
        ({"run_to_failure": True, "settings": ["sped"]}, "no column sped"),
        ({"run_to_failure": True, "device": "tpu"}, "auto, cpu, gpu"),
    ],
)
def test_a_wrong_call_is_a_clear_error(history, options, message):
    with pytest.raises(rulray.RulrayError, match=message):
        rulray.train(history.readings, **options)
