"""The methods that every other must beat."""

from __future__ import annotations

import numpy as np
import pandas as pd

from rulray.forecasting.path import Path, UnfitError, extend, interval, need, spread_of
from rulray.forecasting.settings import ForecastSettings


def naive(values: np.ndarray, settings: ForecastSettings) -> Path:
    return _repeat(values, 1, "naive", settings)


def seasonal_naive(values: np.ndarray, settings: ForecastSettings) -> Path:
    if not settings.season or settings.season == 1:
        raise UnfitError("seasonal-naive needs a season, and none was found. Give its length with --season.")
    return _repeat(values, settings.season, f"seasonal-naive({settings.season})", settings)


def _repeat(values: np.ndarray, season: int, label: str, settings: ForecastSettings) -> Path:
    """A random walk from one season to the next."""
    need(values, max(season, 2), label)
    forecast = np.resize(values[-season:], settings.horizon)
    errors = values[season:] - values[:-season] if len(values) > season else np.diff(values)
    spread = np.sqrt(np.mean(errors**2) * (np.arange(settings.horizon) // season + 1))
    fitted = np.concatenate([np.full(season, np.nan), values[:-season]])
    return Path(forecast, *interval(forecast, spread, len(errors)), label, settings, fitted)


def moving_average(values: np.ndarray, settings: ForecastSettings) -> Path:
    window = settings.window or 3
    label = f"moving-average({window})"
    need(values, max(window, 2), label)
    means = pd.Series(values).rolling(window, min_periods=1).mean().to_numpy()
    origins = np.arange(len(values) - 1)[-500:]
    ahead = origins[:, None] + np.arange(1, min(settings.horizon, len(origins)) + 1)
    errors = np.append(values, np.nan)[np.minimum(ahead, len(values))] - means[origins, None]
    forecast = np.full(settings.horizon, means[-1])
    bounds = interval(forecast, extend(spread_of(errors), settings.horizon), len(origins))
    return Path(
        forecast, *bounds, label, settings, np.concatenate([np.full(window, np.nan), means[window - 1 : -1]])
    )
