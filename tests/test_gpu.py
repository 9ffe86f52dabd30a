"""The paths of a GPU, under its rules."""

import numpy as np
import pytest
import torch

import rulray
from card import plugged_in
from pumps import assert_same, save, task_for, trained
from rulray.engine.cluster import off_ray
from rulray.fleet.simulator import SETTINGS, simulate
from rulray.training.checkpoints import Checkpoint
from rulray.training.loop import Training

HISTORY = simulate(12, life=40).readings


@pytest.fixture
def card():
    with off_ray(), plugged_in() as card:
        yield card


@pytest.mark.parametrize("slip", [lambda x: x + torch.ones(3), np.asarray, lambda x: torch.ones(3)[x.long()]])
def test_the_card_refuses_what_cuda_does(card, slip):
    with pytest.raises((RuntimeError, TypeError), match="card"):
        slip(torch.ones(3, device="cuda") * 2)


@pytest.mark.slow
def test_a_night_on_the_card_equals_the_cpus_and_leaves_the_model_fit_to_finetune(
    card, model, today, tmp_path
):
    save(today.readings, tmp_path / "logs/rows.parquet")
    expected = rulray.score(model, today.readings, device="cpu", explain=True)
    assert not card.operations
    assert_same(rulray.score(model, today.readings, device="gpu", explain=True), expected)
    assert_same(
        rulray.nightly(model, tmp_path / "logs", tmp_path / "table", device="gpu", explain=True), expected
    )
    assert card.operations and not any(map(card.holds, model.predictor.network.parameters()))
    assert rulray.finetune(model, HISTORY, None, True, SETTINGS, steps=5, device="gpu").gives_rul
    assert card.replays


@pytest.mark.parametrize("name", ["causal", "dcnn", "lstm"])
def test_a_network_trained_on_the_card_comes_back_to_the_cpu(card, name, today):
    model = trained(HISTORY, model=name, steps=5, batch_size=8, device="gpu")
    assert card.operations and not any(map(card.holds, model.predictor.network.parameters()))
    assert model.predict(today.readings).rul.notna().all()


def test_replayed_steps_end_as_eager_ones_do_also_after_a_restart_and_with_the_examples_on_the_host(
    card, tmp_path
):
    task, ends, used = task_for(tmp_path, HISTORY, steps=20, members=2, batch_size=8), [], []
    for capture, share in ((False, 1), (True, 1), (True, 1e-6)):
        checkpoint = None
        for part in (0.5, 1):
            training = Training(task, "cuda", gpu_share=share)
            used.append(card.holds(training._examples.prepared))
            training.learn.capture = capture
            if checkpoint:
                training.restore(Checkpoint.from_bytes(checkpoint.to_bytes()))
            checkpoint = training.run(part)
        ends.append(torch.cat([weights.cpu().flatten() for weights in checkpoint.network.values()]))
    assert card.replays == 4 * 7 and used == [True] * 4 + [False] * 2
    torch.testing.assert_close(ends[1:], [ends[0]] * 2)
