"""One named method on one series."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rulray.forecasting.arima import arima
from rulray.forecasting.baselines import moving_average, naive, seasonal_naive
from rulray.forecasting.chronos import chronos_paths
from rulray.forecasting.exponential import exponential
from rulray.forecasting.grid import filled
from rulray.forecasting.path import Path, UnfitError, widened
from rulray.forecasting.saved import BaseNetwork
from rulray.forecasting.settings import ForecastSettings
from rulray.forecasting.smoothers import smoothers
from rulray.forecasting.transforms import without_spikes, without_stairs
from rulray.forecasting.wear import wear

STATISTICAL: dict[str, Callable[[np.ndarray, ForecastSettings], Path]] = {
    "smoothers": smoothers,
    "chronos": lambda history, settings: chronos_paths([history], settings)[0],
    "naive": naive,
    "seasonal-naive": seasonal_naive,
    "moving-average": moving_average,
    "exponential": exponential,
    "arima": arima,
    "wear": wear,
}


def cleaned(values: np.ndarray, settings: ForecastSettings) -> np.ndarray:
    spiky = settings.despike or settings.method == "wear"
    history = without_stairs(filled(values)) if settings.method == "wear" else filled(values)
    return without_spikes(history, settings.season or 1) if spiky else history


def run_method(
    values: np.ndarray, settings: ForecastSettings, base: BaseNetwork | None = None, actual: np.ndarray | None = None,
    path: Path | None = None,
) -> Path:  # fmt: skip
    """The steps after `values` [steps], which may have gaps. `actual` is as in `neural`."""
    history = cleaned(values, settings)
    failure = f"{settings.method} could not be fitted to this series. Choose another --method."
    if settings.method not in STATISTICAL:
        from rulray.forecasting.neural import neural  # torch takes seconds to load

        if actual is not None:  # carried forward, because a straight line would give the next reading away
            known = np.concatenate([history[-1:], actual])
            actual = known[np.maximum.accumulate(np.where(np.isfinite(known), np.arange(len(known)), 0))][1:]
        path = neural(history, settings, base, actual)
    elif settings.method in ("smoothers", "exponential", "arima", "wear") and not np.ptp(history):
        path = replace(naive(history, settings), label="constant")  # its likelihood has no maximum
    else:
        try:
            # A search meets many poor fits; their scores and the check below speak for them.
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("ignore")
                path = path or STATISTICAL[settings.method](history, settings)
        except (np.linalg.LinAlgError, ValueError, IndexError) as error:
            raise UnfitError(failure) from error
    if not np.isfinite([path.forecast, path.low, path.high]).all():
        raise UnfitError(failure)
    path = replace(path, low=np.minimum(path.low, path.forecast), high=np.maximum(path.high, path.forecast))
    measured = settings.strategy == "one-step" or settings.method == "chronos"
    return path if measured else widened(path, history)
