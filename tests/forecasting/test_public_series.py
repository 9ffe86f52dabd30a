import os
from pathlib import Path

import pytest

from benchmarks.forecasting import load
from rulray.forecasting.outlook import ForecastRequest, look_ahead
from rulray.forecasting.settings import ForecastSettings

pytestmark = pytest.mark.skipif("RULRAY_DATA" not in os.environ, reason="RULRAY_DATA names no data folder")


def airline_mape(method, **flags):
    series = load(Path(os.environ["RULRAY_DATA"]), "airline-passengers")
    return look_ahead(
        series, ForecastRequest(ForecastSettings(12, method, **flags), holdout=True)
    ).holdout.mape


def test_auto_is_within_four_percent_on_the_last_year():
    assert airline_mape("auto") <= 4


def test_the_mlp_beats_repeating_the_year_before():
    assert airline_mape("mlp", hidden=32, log=True, difference=True) < airline_mape("seasonal-naive")
