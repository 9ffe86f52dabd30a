from dataclasses import replace

import numpy as np
import pytest

from rulray.core.errors import RulrayError
from rulray.core.storage import Location
from rulray.forecasting.methods import run_method
from rulray.forecasting.saved import BaseNetwork, SavedNetwork
from rulray.forecasting.settings import ForecastSettings

STEPS = np.arange(86)
TRUTH = np.exp(0.02 * STEPS + 0.3 * np.sin(2 * np.pi * STEPS / 6))
SMALL = ForecastSettings(6, "lstm", hidden=12, lags=6, log=True, difference=True, epochs=80)


@pytest.fixture(scope="module")
def trained():
    return run_method(TRUTH[:80], SMALL)


@pytest.mark.parametrize("method", ["mlp", "lstm"])
@pytest.mark.parametrize("strategy", ["recursive", "direct"])
def test_networks_continue_growth_with_a_season(method, strategy):
    path = run_method(TRUTH[:80], replace(SMALL, method=method, strategy=strategy))
    assert path.forecast == pytest.approx(TRUTH[80:], rel=0.05)


def test_one_step_sees_each_value_only_after_forecasting_it():
    settings, changed = replace(SMALL, method="mlp", strategy="one-step"), TRUTH[80:] * [1, 1, 2, 1, 1, 1]
    first, second = (run_method(TRUTH[:80], settings, actual=each).forecast for each in (TRUTH[80:], changed))
    assert (first == second).tolist() == [True] * 3 + [False] * 3


def test_a_reloaded_network_gives_the_same_forecast(trained, tmp_path):
    trained.network.save(Location(tmp_path))
    network = SavedNetwork.load(Location(tmp_path))
    settings = network.settings(ForecastSettings(6, epochs=0))
    again = run_method(TRUTH[:80], settings, BaseNetwork(network, new_head=False))
    assert (again.forecast.tolist(), again.high.tolist()) == (
        trained.forecast.tolist(),
        trained.high.tolist(),
    )


@pytest.mark.parametrize("freeze", [True, False])
def test_a_new_head_fits_another_series_and_a_frozen_body_stays(trained, freeze):
    other = 500 * TRUTH[::-1] ** 0.5
    settings = replace(SMALL, strategy="direct", epochs=150)
    path = run_method(other[:80], settings, BaseNetwork(trained.network, freeze))
    assert path.forecast == pytest.approx(other[80:], rel=0.05)
    body = [name for name in trained.network.weights if name.startswith("body")]
    assert all(np.array_equal(path.network.weights[n], trained.network.weights[n]) for n in body) == freeze


def test_damaged_weights_and_foreign_folders_are_refused(trained, tmp_path):
    trained.network.save(Location(tmp_path))
    weights = next(tmp_path.glob("*.safetensors"))
    weights.write_bytes(weights.read_bytes()[:-1] + b"\x7f")
    with pytest.raises(RulrayError, match="damaged"):
        SavedNetwork.load(Location(tmp_path))
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(RulrayError, match=r"notes\.txt"):
        trained.network.save(Location(tmp_path))
