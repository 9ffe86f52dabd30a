"""What a series' history says about its season, its trend and its spread."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

import numpy as np
from scipy import signal, stats
from statsmodels.tsa.seasonal import seasonal_decompose
from statsmodels.tsa.stattools import acf, kpss

LEAST_STRENGTH = 0.3  # the share of the variation around the trend that a season must explain


def find_season(values: np.ndarray, calendar: Sequence[int]) -> int:
    """The steps in a season, or 1. It is one of `calendar`, or without one a peak of the autocorrelation."""
    if len(values) < 8 or not np.ptp(signal.detrend(values)) > 1e-9 * np.ptp(values) > 0:
        return 1
    if not calendar:
        correlations = acf(signal.detrend(values), nlags=min(len(values) // 4 + 1, 1000))
        peaks = signal.find_peaks(correlations, prominence=0.1)[0]
        calendar = sorted(peaks[np.argsort(-correlations[peaks])[:3]].tolist())
    best, best_strength = 1, LEAST_STRENGTH
    for season in calendar:
        # A multiple of a season fits at least as well, so it has to fit clearly better.
        if len(values) >= 2 * season + 4 and (strength := _strength(values, season)) > best_strength:
            best, best_strength = season, strength + 0.05
    return best


def _strength(values: np.ndarray, season: int) -> float:
    """Adjusted R² of the seasonal means around the trend; 0 if chance could explain them."""
    parts = seasonal_decompose(values, period=season)
    known = np.isfinite(parts.resid)
    total, left = np.var((values - parts.trend)[known]), np.var(parts.resid[known]) + 1e-300
    freedom = known.sum() - season
    if not total or stats.f.sf((total - left) / (season - 1) / (left / freedom), season - 1, freedom) > 0.001:
        return 0.0
    return float(1 - left / total * (known.sum() - 1) / freedom)


def needs_difference(values: np.ndarray) -> bool:
    """Whether the KPSS test, at 5%, rejects a steady level."""
    if len(values) < 5 or not np.ptp(values) > 1e-9 * np.abs(values).max():
        return False
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a p-value beyond the test's table
        return bool(kpss(values, nlags=int(3 * np.sqrt(len(values)) / 13))[1] < 0.05)


def needs_log(values: np.ndarray) -> bool:
    """Whether the steps are likelier as ratios than as differences: their size follows the level."""
    if values.min() <= 0 or len(values) < 12 or values.max() < 1.5 * values.min():
        return False
    plain, logged = np.std(np.diff(values)), np.std(np.diff(np.log(values)))
    return bool(logged * np.exp(np.log(values[1:]).mean()) < 0.95 * plain)
