"""The fast paths of training, each against the plain one."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from pumps import task_for
from rulray.core.storage import Location
from rulray.fleet.simulator import simulate
from rulray.training import rungs, sampler, shards
from rulray.training.loop import BETAS, Training
from rulray.training.optimizer import AdamW
from rulray.training.pack import run_packed, shared_step

HISTORY = simulate(12, life=60).readings
QUIET = {"steps": 20, "members": 1, "noise": 0.0, "dropout": 0.0, "cap": 40.0}


@pytest.fixture
def task_of(tmp_path):
    base = task_for(tmp_path, HISTORY, ["P-001", "P-002"], **QUIET)
    return lambda params: base.data.task(base.given.changed(**params))


def test_packed_trials_end_as_they_would_alone_and_go_on_alone(task_of):
    trials = [{}, {"learning_rate": 0.02, "sequence_length": 100}, {"weight_decay": 3.0, "seed": 4}]
    trials += [{"kernel_size": 2}, {"model": "mlp"}, {"learning_rate": 1e3, "weight_decay": 10.0}]
    pack = [Training(task_of(params)) for params in trials]
    run_packed(pack, 0.7)
    assert [bool(training.diverged) for training in pack] == [False] * 5 + [True]
    assert pack[0].history[0]["seconds"] == pack[1].history[0]["seconds"] != pack[3].history[0]["seconds"]
    for params, packed in zip(trials[:5], pack):
        ours, alone = packed.run(), Training(task_of(params)).run()
        torch.testing.assert_close(ours.network, alone.network, atol=1e-4, rtol=0)
        assert ours.history[-1]["validation_rmse"] == pytest.approx(
            alone.history[-1]["validation_rmse"], 1e-3
        )


def test_each_packed_trial_has_its_own_dropout(task_of):
    pack = [Training(task_of({"dropout": rate})) for rate in (0.0, 0.5)]
    network, batch = shared_step(pack).network, next(pack[0].begin_round(1))
    inputs = [torch.cat([part, part]) for part in batch[:2]]
    assert (network(*inputs) != network(*inputs)).flatten(1).any(1).tolist() == [False, True]


def test_a_trial_finds_what_its_family_trained_for_it(task_of, tmp_path, monkeypatch):
    family = {3: {"learning_rate": 1e-6}, 4: {"learning_rate": 2e-6}, 5: {"learning_rate": 0.01}}
    ladder = rungs.Rungs(task_of, "cpu", Location(tmp_path / "rungs"), 4)
    first = ladder.reach(0, family, [])
    assert set(first) == {3, 4, 5} and set(ladder.reach(1, family, [])) == {3, 5}
    monkeypatch.setattr(rungs, "run_packed", None)
    assert ladder.reach(0, {4: family[4]}, [])[4].history == first[4].history
    assert ladder.reach(1, {5: family[5]}, [])[5].history[-1]["step"] == 4


class Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, arguments=(), named=None):
        result = function(*arguments, **named or {})
        self.calls.append((function, getattr(result, "shape", None)))
        return result


@pytest.mark.parametrize("trials", [1, 2])
def test_a_step_has_fixed_shapes_and_reads_nothing_back(tmp_path, trials):
    """What a CUDA graph needs: any batch runs the same kernels, and none waits for a value or makes a tensor."""
    task = task_for(tmp_path, HISTORY, steps=5)
    pack = [Training(task) for _ in range(trials)]
    step, recorded = shared_step(pack), []
    batches = [
        type(batch)(*(torch.cat([part] * trials) for part in batch)) for batch in pack[0].begin_round(3)
    ]
    step(batches[0], [1e-3] * trials)
    for batch in (batches[1], batches[2]._replace(failed=~batches[2].failed)):
        with Recording() as recording:
            step.eager(batch)
        recorded.append(recording.calls)
    assert recorded[0] == recorded[1] and len(recorded[0]) > 100
    waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    # Indexing is of a fixed shape unless it is by a mask, which would show as `nonzero` or as another shape.
    called = {function for function, _ in recorded[0]} - {torch.ops.aten.index.Tensor}
    assert not [of for of in called if waits & set(of.tags) or of == torch.ops.aten.lift_fresh.default]


def test_the_optimizer_steps_as_torchs_class_does():
    ours, theirs = (torch.linspace(-1, 1, 12).reshape(3, 4) for _ in range(2))
    fast, plain = AdamW([ours], BETAS, 0.3), torch.optim.AdamW([theirs], 0.05, BETAS, weight_decay=0.3)
    fast.rate.fill_(0.05)
    for gradient in torch.randn(5, 3, 4, generator=torch.Generator().manual_seed(0)):
        theirs.grad = gradient
        fast.step([gradient])
        plain.step()
    torch.testing.assert_close(ours, theirs)


def test_reading_shards_ahead_changes_no_batch(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_VALUES", 1500)
    task, drawn = task_for(tmp_path, HISTORY, epochs=3, batch_size=2), []
    assert len(task.data.shards) >= 3
    for ahead in (1, 4):
        monkeypatch.setitem(sampler.AHEAD, "cpu", ahead)
        training = Training(task)
        drawn.append(list(training.begin_round(training.schedule.steps)))
    assert len(drawn[0]) == training.schedule.steps
    torch.testing.assert_close(*drawn, atol=0, rtol=0)
