"""Whole jobs, as a user runs them on a laptop."""

import hashlib
from pathlib import Path

import pytest
import torch

import rulray
from pumps import IMPORT, save
from rulray.fleet.simulator import simulate

pytestmark = pytest.mark.slow


def test_finetuning_copes_with_other_sensors_and_never_changes_the_base(run, with_model, model):
    frame = simulate(6, 4, life=60).readings.drop(columns="bearing_temp")
    save(frame.assign(sound=frame.vibration + frame.ambient_temp, flow=frame.flow + 300), "log.parquet")
    run(f"import log.parquet fleet {IMPORT}")
    before = {path: hashlib.sha256(path.read_bytes()).digest() for path in Path("model").iterdir()}
    transfer = run("finetune model fleet tuned --freeze blocks --epochs 20")["transfer"]
    assert (transfer["added"], transfer["missing"]) == (["sound"], ["bearing_temp"])
    assert (
        set(transfer["rmse"]) == {"base", "fine_tuned", "from_scratch"} and transfer["rmse"]["fine_tuned"] < 6
    )
    tuned = rulray.load_model("tuned").predictor.network
    torch.testing.assert_close(
        tuned.blocks.state_dict(), model.predictor.network.blocks.state_dict(), atol=0, rtol=0
    )
    assert torch.equal(tuned.head.weight, model.predictor.network.head.weight) == (transfer["best"] == "base")
    assert "change the base" in run.error("finetune model fleet model")
    assert "no layer tail" in run.error("finetune model fleet tuned --freeze tail")
    assert {path: hashlib.sha256(path.read_bytes()).digest() for path in Path("model").iterdir()} == before


def test_finetuning_that_does_harm_is_not_saved(run, with_model, today):
    save(simulate(3, 4, life=60).readings, "log.parquet")
    run(f"import log.parquet fleet {IMPORT}")
    Path("harm.toml").write_text("steps = 2\n")
    result = run("finetune model fleet tuned --new-head --config harm.toml")
    errors = result["transfer"]["rmse"]
    assert (
        result["transfer"]["best"] == "base"
        and result["validation_rmse"] == errors["base"] < errors["fine_tuned"]
    )
    rows, truth = rulray.load_model("tuned").predict(today.readings), today.truth.rul.clip(upper=40)
    assert ((rows.rul - truth) ** 2).mean() ** 0.5 < 0.6 * truth.std()


def test_fd001_from_nasas_files(run, data):
    run("import", data / "cmapss/train_FD001.txt", "fleet", "--format", "cmapss", "--run-to-failure")
    run("import", data / "cmapss/test_FD001.txt", "today", "--format", "cmapss")
    run("train fleet model --cap 125")
    assert run("score model today table")["status"] == {"ok": 100}
    result = run("evaluate model today --truth", data / "cmapss/RUL_FD001.txt")
    assert result["rmse"] < 11.5 and result["coverage"] > 0.85
