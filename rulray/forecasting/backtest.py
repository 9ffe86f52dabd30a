"""Errors of forecasts made from earlier points of the history."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace

import numpy as np

from rulray.forecasting.methods import run_method
from rulray.forecasting.path import Path, UnfitError
from rulray.forecasting.saved import BaseNetwork
from rulray.forecasting.settings import NETWORKS, ForecastSettings

FEWEST_STEPS = 8


@dataclass(frozen=True)
class Errors:
    """How far some forecasts were off; NaN where a measure is not defined."""

    mape: float  # percent, over the readings that are not zero
    rmse: float  # in the sensor's units
    mase: float  # 1 is the error of repeating the last season, within the history
    coverage: float  # the share of readings inside the interval
    seconds: float = 0.0


def measure(history: np.ndarray, actual: np.ndarray, paths: list[Path], season: int) -> Errors:
    """The errors of some forecasts.

    `actual` holds what followed each path, end to end. Gaps in it or in `history` do not count.
    """
    forecast, low, high = np.concatenate([[p.forecast, p.low, p.high] for p in paths], axis=1)
    read = np.isfinite(actual)
    actual, misses = actual[read], np.abs(forecast - actual)[read]
    lag = season if season < len(history) else 1
    scale = _mean(np.abs(history[lag:] - history[:-lag]))
    return Errors(
        mape=100 * _mean(misses[actual != 0] / np.abs(actual[actual != 0])),
        rmse=_mean(misses**2) ** 0.5,
        mase=_mean(misses) / scale if scale else np.nan,
        coverage=_mean((low[read] <= actual) & (actual <= high[read])),
    )


def _mean(values: np.ndarray) -> float:
    known = values[np.isfinite(values)]
    return float(known.mean()) if len(known) else np.nan


def origins(length: int, horizon: int) -> tuple[list[int], int]:
    """Where the history is cut, earliest first, and the steps forecast from each cut.

    The cuts lie in the last 40% of the history. Short horizons get more of them, as each tells less.
    """
    steps = max(1, min(horizon, length // 4))
    room = max(0, int(0.4 * length) - steps)
    folds = min(12 if steps < 4 else 5, room + 1)
    stride = min(steps, room // max(1, folds - 1))
    return [length - steps - fold * stride for fold in reversed(range(folds))], steps


def backtest(values: np.ndarray, settings: ForecastSettings, base: BaseNetwork | None = None) -> Errors:
    """Refit at every cut. Orders and forms are searched for once, before the first."""
    if len(values) < FEWEST_STEPS:
        raise UnfitError(f"a backtest needs {FEWEST_STEPS} steps of history, and there are {len(values)}.")
    cuts, steps = origins(len(values), settings.horizon)
    settings, paths = replace(settings, horizon=steps, year=None), []
    if settings.method in NETWORKS:
        _load_torch()
    start = time.process_time()
    for cut in cuts:
        paths.append(run_method(values[:cut], settings, base, values[cut : cut + steps]))
        settings = paths[-1].settings
    actual = np.concatenate([values[cut : cut + steps] for cut in cuts])
    errors = measure(values[: cuts[0]], actual, paths, settings.season or 1)
    return replace(errors, seconds=time.process_time() - start)


def _load_torch() -> None:
    """Load torch's lazy parts, so that the first network to be timed does not pay for them."""
    import torch

    torch.optim.AdamW([torch.zeros(1, requires_grad=True)])
