"""A forecast path and its interval."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from rulray.core.errors import RulrayError
from rulray.forecasting.saved import SavedNetwork
from rulray.forecasting.settings import NETWORKS, ForecastSettings
from rulray.models.curve import LEVELS

LEVEL = 0.9
BOTH_TAILS = np.append(
    1 - LEVELS, LEVELS
)  # the quantiles that reach a limit above, and below, with those chances
FEWEST_ERRORS = 5  # behind the spread at one step ahead or more
RECENT_ERRORS = 12
SHORT_HISTORY = 24  # steps, in which a pattern may be chance


class UnfitError(RulrayError):
    """This series cannot be forecast in this way. In a fleet, that is one unit's status."""


@dataclass(frozen=True)
class Path:
    """Arrays are [horizon], in the sensor's units."""

    forecast: np.ndarray
    low: np.ndarray
    high: np.ndarray
    label: str  # the model, for people
    settings: ForecastSettings  # with every choice made, so that a refit need not search again
    fitted: np.ndarray | None = None  # [history] each value as forecast one step before it, or NaN
    network: SavedNetwork | None = None
    curves: np.ndarray | None = None  # [BOTH_TAILS, horizon] quantiles, from a method that has them

    def mapped(self, undo: Callable[[np.ndarray], np.ndarray]) -> Path:
        """This path put through an increasing function, which keeps a quantile a quantile."""
        curves = None if self.curves is None else np.array([undo(curve) for curve in self.curves])
        return replace(
            self, forecast=undo(self.forecast), low=undo(self.low), high=undo(self.high), curves=curves
        )

    def within_reason(self, history: np.ndarray, turn: float | None) -> Path:
        """The path kept to what the quantity can do.

        A counter does not fall, a count does not go below 0, and a direction stays within one `turn` on.
        """
        read = history[np.isfinite(history)]
        if turn is not None:
            return self.mapped(lambda values: values - 360 * ((self.forecast - turn) // 360))
        if len(read) >= RECENT_ERRORS and (np.diff(read) >= 0).all() and read[-1] > read[0]:
            return self.mapped(lambda values: np.maximum.accumulate(np.maximum(values, read[-1])))
        # One that is only now at its lowest may be on its way down.
        settled = (read == 0).sum() >= 3 or (read.argmin() < 0.8 * len(read) and not (read % 1).any())
        return self.mapped(lambda values: np.maximum(values, 0)) if read.min() >= 0 and settled else self


def interval(
    forecast: np.ndarray, spread: np.ndarray, errors: float | np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Low and high [horizon], from a standard deviation [horizon] that `errors` past errors gave."""
    half = stats.t.ppf((1 + LEVEL) / 2, np.maximum(errors, 1)) * spread
    return forecast - half, forecast + half


def widened(path: Path, history: np.ndarray) -> Path:
    """The path with a wider interval.

    A model's own interval holds only if the model is right and stays so. This allows for what it omits.
    """
    season, ahead = path.settings.season or 1, np.arange(1, len(path.forecast) + 1)
    below, above, factor = path.forecast - path.low, path.high - path.forecast, 1.0
    # The series may have become rougher than it was on average.
    errors = (history - (np.nan if path.fitted is None else path.fitted))[-RECENT_ERRORS:]
    if np.isfinite(errors).any() and above[0] > 0:
        recent = stats.norm.ppf((1 + LEVEL) / 2) * np.sqrt(np.nanmean(errors**2))
        factor = max(1.0, 2 * recent / (above[0] + below[0]))
    # A short history cannot rule out a random walk.
    lag = season if 2 * season <= len(history) else 1
    changes = (history[lag:] - history[:-lag])[-max(SHORT_HISTORY, 2 * lag, len(ahead)) :]
    walk = changes.std() * np.sqrt(ahead / lag).clip(1) * min(1, SHORT_HISTORY / len(history)) ** 2
    least = interval(np.zeros(1), walk, len(changes) - 1)[1]
    # A baseline ignores the trend, which goes on for as long as the value that it repeats is old.
    age = {"naive": ahead, "moving-average": ahead, "seasonal-naive": np.ceil(ahead / season) * season}
    trend = changes.mean() / lag * age.get(path.settings.method, np.zeros(1))
    # These treat their parameters as known, which matters more the further ahead they are used.
    estimated = path.settings.method in ("exponential", "arima", *NETWORKS)
    doubt = estimated * ((RECENT_ERRORS + ahead) / len(history)).clip(max=1)
    growth = factor * np.sqrt(1 + doubt)
    low = path.forecast - np.maximum(least, growth * below) + trend.clip(max=0)
    high = path.forecast + np.maximum(least, growth * above) + trend.clip(min=0)
    return replace(path, low=low.clip(min=0) if path.settings.log else low, high=high)


def spread_of(errors: np.ndarray) -> np.ndarray:
    """Root mean square of [origins, steps ahead] errors, with NaN for unknown, while enough are known."""
    counts = np.isfinite(errors).sum(axis=0)
    steps = max(1, int((counts >= FEWEST_ERRORS).sum()))
    return np.asarray(np.maximum.accumulate(np.sqrt(np.nanmean(errors[:, :steps] ** 2, axis=0))))


def extend(spread: np.ndarray, horizon: int) -> np.ndarray:
    """The spread up to the horizon; beyond what was measured, it grows as a random walk's does."""
    later = np.arange(len(spread) + 1, horizon + 1)
    return np.concatenate([spread[:horizon], spread[-1] * np.sqrt(later / len(spread))])


def need(values: np.ndarray, count: int, what: str) -> None:
    if len(values) < count:
        raise UnfitError(
            f"{what} needs {count} steps of history, and there are {len(values)}. "
            "Give more, or choose another --method."
        )
