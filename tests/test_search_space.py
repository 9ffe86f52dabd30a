import optuna
import pandas as pd
import pytest

from pumps import task_for
from rulray import RulrayError
from rulray.core.settings import TrainConfig
from rulray.core.stored import to_record
from rulray.fleet.simulator import simulate
from rulray.pipelines.tune import used_settings
from rulray.training.space import Space
from rulray.training.trials import importance, verdict


def test_impossible_combinations_are_never_proposed():
    wanted = {
        "model": ["causal", "dcnn", "lstm"],
        "sequence_length": {"low": 1, "high": 9},
        "kernel_size": [3, 7],
    }
    space, study = (
        Space.of(TrainConfig(), wanted, 200),
        optuna.create_study(sampler=optuna.samplers.RandomSampler(0)),
    )
    assert space(study.ask()) == {"number": 0}
    for _ in range(30):
        params = space(study.ask())
        assert params["sequence_length"] >= {"causal": 1, "dcnn": 4, "lstm": 1}[params["model"]]
        assert ("kernel_size" in params) == (params["model"] != "lstm")


def test_a_fixed_setting_is_not_searched():
    assert set(Space.of(TrainConfig(dropout=0.1), {}, 200).ranges) == {"kernel_size", "sequence_length"}


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        ({"cap": [1, 2]}, "cannot vary cap"),
        ({"dropout": 0.1}, "list of choices"),
        ({"dropout": [0, 5]}, "dropout is 5"),
        ({"lr": [1]}, "no setting"),
    ],
)
def test_a_bad_space_is_refused(wanted, message):
    with pytest.raises(RulrayError, match=message):
        Space.of(TrainConfig(), wanted, 200)


def test_a_gain_within_the_noise_is_no_win():
    assert not verdict([10, 11, 12], [9, 10, 11])["beats_defaults"]
    assert verdict([10, 11, 12], [7, 8, 9])["beats_defaults"]


@pytest.mark.parametrize("settings", [{}, {"kernel_size": 2}, {"model": "lstm"}])
def test_the_values_behind_the_defaults_give_the_same_network(tmp_path, settings):
    task = task_for(tmp_path, simulate(10, life=130).readings, **settings)
    values = used_settings(task, ["sequence_length", "kernel_size", "dropout"])
    assert ("kernel_size" in values) == (task.config.model != "lstm") and values["sequence_length"] > 10
    again = task_for(tmp_path, simulate(10, life=130).readings, **settings | values)
    assert [to_record(part) for part in (again.design, again.tracker)] == [
        to_record(task.design),
        to_record(task.tracker),
    ]


@pytest.mark.parametrize("trials", [6, 40])
def test_the_setting_that_decides_the_error_is_the_most_important(trials):
    table = pd.DataFrame({"dropout": range(trials), "kernel_size": [2, 3] * (trials // 2)})
    shares = importance(table.assign(first_rung_loss=table.dropout**2), ["kernel_size", "dropout"])
    assert shares["dropout"] > 0.8 and sum(shares.values()) == pytest.approx(1)
