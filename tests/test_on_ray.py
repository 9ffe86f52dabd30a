"""The commands on a real Ray, which these tests share."""

import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

import rulray
from pumps import IMPORT, assert_same, latest, save, task_for
from rulray.core.settings import read_config
from rulray.core.storage import Location
from rulray.engine.cluster import off_ray, own_signals
from rulray.fleet import source
from rulray.fleet.simulator import simulate
from rulray.training.loop import Training

pytestmark = pytest.mark.usefixtures("cluster")


@pytest.fixture
def fleet(run):
    save(simulate(25, life=60).readings, "log.parquet")
    run(f"import log.parquet fleet {IMPORT}")


def test_scattered_files_are_shuffled_into_whole_units(run, with_model, model, today, monkeypatch):
    monkeypatch.setattr(source, "BATCH_BYTES", 1)
    for name, part in today.readings.groupby(today.readings.time % 3):
        save(part, f"logs/{name}.parquet")
    run("import logs fleet")
    for command in ("score model logs", "score model fleet", "nightly model logs"):
        run(command, "table")
        assert_same(latest("table"), model.predict(today.readings))
    Path("logs/bad.csv").write_bytes(b"\0\1")
    assert "bad.csv" in run.error("score model logs table")


def test_two_workers_with_uneven_shards_train_on_s3(run, bucket, monkeypatch):
    monkeypatch.setattr(source, "BATCH_BYTES", 1)
    frame = simulate(31, life=60).readings
    for name, part in frame.groupby(np.minimum(pd.factorize(frame.unit)[0], 8)):
        (bucket / f"logs/{name}.parquet").write_bytes(part.to_parquet())
    run(f"import {bucket}/logs {bucket}/fleet {IMPORT}")
    result = run(f"train {bucket}/fleet {bucket}/model --workers 2 --epochs 25 --cap 40")
    assert result["units"] == result["calibration_units"] == 31 and result["validation_rmse"] < 8
    assert rulray.load_model(f"{bucket}/model").training["workers"] == 2
    assert not (bucket / "model.work").files()


def test_a_path_that_other_machines_cannot_reach_is_refused_before_any_work(run, fleet, monkeypatch):
    import ray

    from rulray.engine import resources

    elsewhere = SimpleNamespace(get_node_id=lambda: "a machine that is not the cluster's one node")
    monkeypatch.setattr(ray, "get_runtime_context", lambda: elsewhere)
    resources.require_shared(reads=[Location("fleet")], writes=[Location("deep/model")])
    monkeypatch.setattr(resources, "_sees", lambda path: False)
    assert "other machines cannot reach it" in run.error("train fleet model")
    assert sorted(path.name for path in Path().iterdir()) == ["fleet", "log.parquet"]


def test_more_workers_than_the_cluster_has_is_an_error(run, fleet):
    assert "this machine has 2" in run.error("train fleet model --workers 3")


def test_two_workers_learn_from_their_own_examples_and_end_with_equal_weights(tmp_path):
    import ray.train.torch

    from rulray.engine.train import LoopbackConfig

    task = task_for(tmp_path, simulate(12, life=60).readings, steps=5)
    halves = [Training(task, "cpu", rank, 2) for rank in range(2)]
    assert sum(len(half._examples.to_end) for half in halves) == task.shards[0].count

    def work():
        rank = ray.train.get_context().get_world_rank()
        torch.save(
            Training(task, "cpu", rank, 2, ray.train.torch.prepare_model).run().network,
            tmp_path / f"{rank}.pt",
        )

    with own_signals():
        ray.train.torch.TorchTrainer(
            work,
            torch_config=LoopbackConfig(),
            scaling_config=ray.train.ScalingConfig(num_workers=2),
            run_config=ray.train.RunConfig(storage_path=str(tmp_path)),
        ).fit()
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    assert not torch.equal(first["stem.weight"], halves[0].run().network["stem.weight"])
    assert not torch.equal(first["stem.weight"], task.network().stem.weight)


def test_a_run_that_diverges_is_not_restarted(run, fleet):
    Path("c.toml").write_text("steps = 60\nweight_decay = 10.0\nlearning_rate = 1000.0\n")
    error = run.error("train fleet model --config c.toml")
    assert "diverged" in error and "Restarting" not in error


def test_a_search_retries_a_lost_trial_and_records_one_that_diverges(
    run, fleet, bucket, tmp_path, monkeypatch
):
    from rulray.pipelines import tune

    once = tmp_path / "died"

    class DyingOnce(tune.Trials):
        def __call__(self, number, params):
            if not number and not once.exists():
                once.touch()
                os._exit(1)
            return super().__call__(number, params)

    monkeypatch.setattr(tune, "Trials", DyingOnce)
    Path("c.toml").write_text("steps = 160\nweight_decay = 10.0\n[search]\nlearning_rate = [0.003, 1000.0]\n")
    result = run(f"tune fleet {bucket}/model --config c.toml --trials 9")
    trials = pd.read_parquet(f"{bucket}/model/trials.parquet")
    assert once.exists() and trials.trial.tolist() == list(range(9)) and trials.state[0] != "failed"
    assert (trials.failure.str.contains("diverged") == (trials.learning_rate == 1000)).all()
    assert (trials.state == "failed").any() and "defaults" in result["verdict"]["text"]
    model = rulray.load_model(f"{bucket}/model")
    assert (
        model.training["log_loss"] == trials.loss[trials.state == "finished"].min()
    )  # the very model that won
    assert read_config(f"{bucket}/model/best.toml")[0] == model.settings
    assert None not in (model.settings.sequence_length, model.settings.dropout, model.settings.learning_rate)
    assert trials.loc[0, ["kernel_size", "sequence_length", "learning_rate"]].notna().all()


def test_nights_on_ray_equal_a_rescore(run, with_model, model, monkeypatch):
    monkeypatch.setattr(source, "BATCH_BYTES", 1)
    frame = simulate(9, life=400).readings.query("time <= 203")
    late = (frame.unit == "P-002") & (frame.time == 40)
    save(frame[(frame.time <= 100) & ~late], "logs/2026-03-01/a.parquet")
    save(frame[frame.time.between(101, 201)], "logs/2026-03-01/b.parquet")
    save(
        frame[(frame.time == 202) & (frame.unit == "P-001")].drop(columns="current"),
        "logs/2026-03-02/a.parquet",
    )
    save(frame[(frame.time == 203) | late], "logs/2026-03-03/a.parquet")
    for day, reread in ((1, 0), (2, 0), (3, 1)):
        inputs = run(f"nightly model logs nights --date 2026-03-0{day}")["inputs"]
        assert inputs["units_reread"] == reread and (inputs["rebuilt"] is None) == (day > 1)
        with off_ray():
            assert_same(latest("nights"), rulray.score(model, "logs", date=f"2026-03-0{day}"))


def test_a_column_that_no_file_has_is_missed_after_a_shuffle(run, with_model, today, monkeypatch):
    monkeypatch.setattr(source, "BATCH_BYTES", 1)
    for name, part in today.readings.drop(columns="flow").groupby(today.readings.time % 2):
        save(part, f"logs/{name}.csv")
    assert "no column flow" in run.error("score model logs table")


def test_a_trial_can_take_every_core_as_ray_train_workers(run, fleet):
    result = run("tune fleet model --trials 1 --workers 2 --model linear --epochs 3")
    assert result["states"] == {"finished": 1}
