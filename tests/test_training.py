import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import rulray
from pumps import task_for, trained
from rulray import RulrayError
from rulray.core.settings import TrainConfig, read_config
from rulray.engine.cluster import off_ray
from rulray.fleet.clock import Clock
from rulray.fleet.rows import Columns
from rulray.fleet.simulator import simulate
from rulray.models.design import with_defaults
from rulray.models.judge import Outcomes
from rulray.pipelines.opening import open_readings, scratch_folder
from rulray.pipelines.recipe import Recipe
from rulray.readers.layout import Layout
from rulray.training import examples
from rulray.training.checkpoints import Checkpoint
from rulray.training.folds import ensemble_folds
from rulray.training.loop import Training


def history(units=12, life=60):
    return simulate(units, life=life).readings


def stored(checkpoint):
    return Checkpoint.from_bytes(checkpoint.to_bytes())


def error_of(model, life=60):
    """RMSE as a share of the cap, and coverage, on 200 new units."""
    fleet = simulate(200, 5, life=life, running=True)
    table = model.predict(fleet.readings)
    truth = fleet.truth.rul.clip(upper=model.cap)
    return ((table.rul - truth) ** 2).mean() ** 0.5 / model.cap, truth.between(
        table.rul_low, table.rul_high
    ).mean()


def test_a_resumed_run_ends_exactly_as_an_unbroken_one(tmp_path):
    task = task_for(tmp_path, history(), steps=40)
    resumed = Training(task)
    resumed.restore(stored(Training(task).run(0.35)))
    assert resumed.step == 14
    torch.testing.assert_close(resumed.run().network, Training(task).run().network, atol=0, rtol=0)


@pytest.mark.parametrize(("before", "after"), [(1, 3), (3, 1)])
def test_a_run_resumed_on_another_number_of_workers_goes_on_from_the_same_share(tmp_path, before, after):
    task = task_for(tmp_path, history(30), epochs=6, batch_size=32)
    first, resumed = Training(task, workers=before), Training(task, workers=after)
    resumed.restore(stored(first.run(0.5)))
    steps = resumed.steps
    assert steps != first.steps and abs(resumed.step / steps - 0.5) < 0.05
    assert resumed.run().history[-1]["step"] == steps


@pytest.mark.parametrize("workers", [1, 3])
def test_each_member_learns_from_all_examples_but_those_of_its_own_fold(tmp_path, monkeypatch, workers):
    monkeypatch.setattr(examples, "SHARD_VALUES", 3000)
    task = task_for(tmp_path, history(37), cap=1000)
    every, shares = task.examples(), [Training(task, "cpu", worker, workers) for worker in range(workers)]
    assert len(task.shards) > 3 and pd.Series(every.fold).groupby(every.life).nunique().eq(1).all()
    for member in range(4):
        seen = torch.cat([share._examples.to_end[share._rows[member]] for share in shares])
        np.testing.assert_allclose(
            np.sort(seen), np.sort(every.to_end[every.fold != member]) + 0.5, rtol=1e-6
        )


def test_examples_hold_every_failure_and_each_kind_weighs_up_to_the_true_risk():
    """Few of many units fail, at random, so nothing that is done to a copy may change its risk."""
    random = np.random.default_rng(0)
    life, watched = np.ceil(random.exponential(600, 6000)).astype(int), random.integers(20, 100, 6000)
    unit = np.repeat(np.arange(6000), np.minimum(life, watched))
    frame = pd.DataFrame({"unit": unit, "x": random.normal(size=len(unit))})
    frame["time"] = frame.groupby("unit").cumcount() + 1
    events = pd.DataFrame({"unit": range(6000), "time": life, "event": "failure"})[life <= watched]
    with scratch_folder(None) as root, off_ray():
        fleet = open_readings(frame, events, Layout(), root)
        drawn = Recipe(fleet, Columns(("x",)), Clock(), root).prepare("model", TrainConfig())[""].examples()
    logged = drawn[drawn.kind == examples.LOGGED]
    assert len(drawn) < len(frame) / 3 and len(
        np.unique(logged.life[logged.failed & (logged.to_end < 3)])
    ) == len(events)
    for kind in range(4):
        risk = (
            drawn[drawn.kind == kind]
            .outcomes()
            .at_horizon(np.zeros((drawn.kind == kind).sum()), 9.5)["observed_risk"]
        )
        assert risk == pytest.approx(1 - np.exp(-10 / 600), rel=0.2)


def test_trials_of_any_settings_are_judged_on_the_same_readings(tmp_path):
    one, other = (
        task_for(tmp_path / name, history(), model=name, cap=40, sequence_length=n).examples()
        for name, n in (("causal", 62), ("dcnn", 9))
    )
    one, other = (drawn[drawn.kind == examples.LOGGED] for drawn in (one, other))
    for name in ("life", "to_end", "weight"):
        np.testing.assert_array_equal(getattr(one, name), getattr(other, name))


def test_dcnn_ends_with_its_best_weights_even_after_a_resume(tmp_path, monkeypatch):
    errors = iter([5, 0, 2, 0, 3, 0, 4, 0])  # on held-out and on training units
    monkeypatch.setattr(Outcomes, "rmse", lambda *_: next(errors))
    task = task_for(tmp_path, history(), model="dcnn", steps=4, cap=10)
    first, second = Training(task), Training(task)
    best = stored(first.run(0.5)).network
    second.restore(stored(first.run(0.75)))
    assert second.run().history[-1]["validation_rmse"] == 2
    torch.testing.assert_close(second.network.state_dict(), best, atol=0, rtol=0)


class Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, arguments=(), named=None):
        result = function(*arguments, **named or {})
        self.calls.append((function, getattr(result, "shape", None)))
        return result


def test_a_step_has_fixed_shapes_and_reads_nothing_back(tmp_path):
    """What a CUDA graph needs: any batch runs the same kernels, and none waits for a value or makes a tensor."""
    training, recorded = Training(task_for(tmp_path, history(), steps=5)), []
    batches = list(training.batches(3, np.random.default_rng(0)))
    training.learn(batches[0], 1e-3)
    for batch in (batches[1], batches[2]._replace(failed=1 - batches[2].failed)):
        with Recording() as recording:
            training.learn.eager(batch)
        recorded.append(recording.calls)
    assert recorded[0] == recorded[1] and len(recorded[0]) > 100
    waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    called = {function for function, _ in recorded[0]}
    assert not [
        each for each in called if waits & set(each.tags) or each == torch.ops.aten.lift_fresh.default
    ]


def test_held_out_units_do_not_reach_the_scaling():
    frame = history(10)
    folds = ensemble_folds(pd.DataFrame({"unit": frame.unit.unique(), "failed": True}), 1, 0)
    moved = frame.assign(flow=frame.flow + 3 * frame.unit.isin(folds.index[folds == 0]))
    one, other = (trained(each, model="linear", steps=1).scaler for each in (frame, moved))
    np.testing.assert_array_equal(one.mean, other.mean)


def test_the_default_model_is_accurate_and_covers(model):
    error, coverage = error_of(model)
    assert error < 0.13 and 0.84 < coverage < 0.99


@pytest.mark.parametrize("name", ["linear", "mlp", "lstm", "dcnn"])
@pytest.mark.slow
def test_each_reference_network_learns(name):
    assert error_of(trained(history(30), model=name, cap=40, steps=200))[0] < 0.22


@pytest.mark.parametrize("life", [40, 4000])
@pytest.mark.slow
def test_with_no_cap_the_curve_reaches_to_the_longest_life(life):
    frame = history(16, life)
    model = trained(frame, steps=200)
    assert model.settings.cap is None and 1 <= model.cap / (frame.groupby("unit").size().max() - 1) < 1.1
    assert model.predict(frame, every_reading=True).at_least.mean() < 0.02
    assert error_of(model, life)[0] < 0.13


@pytest.mark.slow
def test_the_few_telling_sensors_are_found_among_many(tmp_path):
    def widened(frame):
        noise = np.random.default_rng(len(frame)).normal(size=(len(frame), 60))
        return pd.DataFrame(noise).add_prefix("tag_").join(frame)

    model, fleet = trained(widened(history(30)), cap=40, steps=100), simulate(100, 5, life=60, running=True)
    read = model.predictor.design.layout.sensors
    assert len(read) == 48 and {"vibration", "bearing_temp", "seal_leak", "pressure", "flow"} <= set(read)
    model = rulray.load_model(model.save(tmp_path).location)
    error = model.predict(widened(fleet.readings)).rul - fleet.truth.rul.clip(upper=40)
    assert (error**2).mean() ** 0.5 < 0.2 * 40


@pytest.mark.slow
def test_censored_lives_do_not_shorten_the_answer():
    fleet = simulate(60, 3, life=60, running=True)
    failed = simulate(12, 4, life=60, prefix="F")
    frame = pd.concat([fleet.readings, failed.readings])
    events = failed.truth[["unit"]].assign(time=failed.truth.life, event="failure")
    errors = [error_of(trained(frame, orders, cap=40, steps=200))[0] for orders in (events, None)]
    assert errors[0] < 0.15 < errors[1] - 0.05


def test_divergence_is_an_error(tmp_path):
    with pytest.raises(RulrayError, match="diverged"):
        Training(task_for(tmp_path, history(), steps=60, learning_rate=1e3, weight_decay=10.0)).run()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dropuot = 0.1", "Did you mean dropout"),
        ("dropout = 2", "dropout is 2"),
        ("epochs = 1.5", "whole number"),
        ("cap = nan", "cap is nan"),
        ("model = 'cnn'", "no model 'cnn'"),
        ("epochs = 1\nsteps = 1", "Give one of them"),
        ("dropout: 1", "not valid TOML"),
    ],
)
def test_bad_settings_are_named(tmp_path, text, message):
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(RulrayError, match=message):
        with_defaults(read_config(str(tmp_path / "c.toml"))[0])


def test_units_that_are_left_out_give_no_examples(tmp_path):
    frame = simulate(12, life=60).readings
    task = task_for(tmp_path, frame, left_out=frame.unit.unique()[:5])
    assert len(set(task.examples().life)) == sum(len(shard.lives) for shard in task.shards) == 7
