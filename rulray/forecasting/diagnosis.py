"""ACF, PACF and the Dickey-Fuller test of a series, and what they suggest."""

from __future__ import annotations

import warnings
from dataclasses import dataclass

import numpy as np
from statsmodels.tsa.stattools import acf, adfuller, pacf

from rulray.forecasting.path import UnfitError
from rulray.forecasting.structure import needs_difference, needs_log
from rulray.forecasting.transforms import LONG_SEASON

FEWEST_STEPS = 12
SHORT_LAGS = 5


@dataclass(frozen=True)
class Diagnosis:
    acf: np.ndarray  # [lags + 1], from lag 0
    pacf: np.ndarray
    band: float  # white noise stays within this at 95% of the lags
    adf_statistic: float
    adf_p: float  # below 0.05, the series has a steady level
    differences: int  # needed to reach one, after any seasonal difference
    suggestions: list[str]


def diagnose(values: np.ndarray, season: int) -> Diagnosis:
    """The correlations and the Dickey-Fuller test of `values` [steps], which has no gaps."""
    if len(values) < FEWEST_STEPS or not np.ptp(values):
        raise UnfitError(f"a diagnosis needs {FEWEST_STEPS} steps of history or more, and values that vary.")
    statistic, p = _dickey_fuller(values)
    verdict = "keeps to a level" if p < 0.05 else "wanders, so it needs differencing"
    suggestions = [f"Dickey-Fuller p = {p:.2g}: the series {verdict}."]
    steady, flags = values, ""
    if needs_log(values):
        suggestions.append("Its swings grow with its level, so it needs a log.")
        steady, flags = np.log(values), " --log"
    if season > 1:
        suggestions.append(f"It repeats every {season} steps, so it needs a seasonal method.")
    if 1 < season <= min(LONG_SEASON, len(values) - FEWEST_STEPS):
        steady = steady[season:] - steady[:-season]
        flags += f" --season {season} --seasonal-order 0,1,1"
    differences = int(_varies(steady) and _dickey_fuller(steady)[1] >= 0.05)
    steady = np.diff(steady, differences)
    # The test has little power, so a second difference takes the opposite test's agreement too.
    if differences and needs_difference(steady) and _dickey_fuller(steady)[1] >= 0.05:
        steady, differences = np.diff(steady), 2
    reason, (ar, ma) = _orders(steady)
    after = "After that, " if len(steady) < len(values) else "As it is, "
    suggestions.append(f"{after}{reason}. Try --method arima --order {ar},{differences},{ma}{flags}")
    lags = min(max(24, min(2 * season, 60)), len(values) // 2 - 1)
    return Diagnosis(*_correlations(values, lags), _band(values), statistic, p, differences, suggestions)


def _varies(values: np.ndarray) -> bool:
    return bool(np.ptp(values) > 1e-9 * np.abs(values).max())


def _band(values: np.ndarray) -> float:
    return float(1.96 / np.sqrt(len(values)))


def _correlations(values: np.ndarray, lags: int) -> tuple[np.ndarray, np.ndarray]:
    return acf(values, nlags=lags), pacf(values, nlags=lags, method="ywm")


def _dickey_fuller(values: np.ndarray) -> tuple[float, float]:
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")  # a perfect fit to a noiseless series
        result = adfuller(values)
    return float(result[0]), float(np.nan_to_num(result[1], nan=1.0))


def _orders(steady: np.ndarray) -> tuple[str, tuple[int, int]]:
    """Box and Jenkins: the PACF of AR(p) stops after lag p, and the ACF of MA(q) after lag q."""
    p = q = 0
    if _varies(steady):
        both = _correlations(steady, min(SHORT_LAGS, len(steady) // 2 - 1))
        q, p = (int(np.cumprod(np.abs(each[1:]) > _band(steady)).sum()) for each in both)
    if p == q == 0:
        return "neighbouring values are not correlated", (0, 0)
    if p < q:
        return f"the PACF stops after lag {p}", (p, 0)
    if q < p:
        return f"the ACF stops after lag {q}", (0, q)
    return "the ACF and the PACF fade alike", (1, 1)
