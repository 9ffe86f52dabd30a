"""The maximum likelihood fit of one ARMA model.

The likelihood is statsmodels', written as a sum of squares. Least squares then needs a fraction of the time of
`SARIMAX.fit`, which a search of the orders would call dozens of times.
"""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.optimize import leastsq
from statsmodels.tools.eval_measures import aicc
from statsmodels.tsa.innovations.api import arma_innovations
from statsmodels.tsa.statespace.tools import constrain_stationary_univariate

Terms = tuple[int, ...]  # p, q, P, Q, and 1 for a constant
MOST_ROUNDS, TOLERANCE = 30, 1e-5
EDGE = 1.001  # roots nearer to the unit circle fit the past well and forecast badly


class ArmaFit(NamedTuple):
    params: np.ndarray  # in the order of SARIMAX, the variance last
    aicc: float


def fit_arma(changes: np.ndarray, terms: Terms, season: int) -> ArmaFit:
    *orders, constant = terms
    count, ends = len(changes), np.cumsum([0, *orders])
    centre, scale = changes.mean() * constant, changes.std() or 1.0
    values = (changes - centre) / scale

    def factors(free: np.ndarray) -> list[np.ndarray]:
        """The coefficients of p, q, P and Q, each with its roots outside the unit circle."""
        parts = (free[start:stop] for start, stop in pairwise(ends))
        return [-constrain_stationary_univariate(part) if len(part) else part for part in parts]

    def innovations(free: np.ndarray) -> tuple[np.ndarray, float]:
        """The one-step errors scaled to equal variance, and the geometric mean of what they were divided by."""
        ar, ma = _polynomials(factors(free), season)
        errors, variances = arma_innovations(values - free[ends[-1] :].sum(), -ar[1:], ma[1:])
        return errors / np.sqrt(variances), float(np.exp(np.log(variances).mean() / 2))

    def squares(free: np.ndarray) -> np.ndarray:
        try:
            return np.multiply(*innovations(free))
        except (ValueError, np.linalg.LinAlgError):  # a step too near to the unit circle
            return np.full(count, 1e6)

    free, errors, divisor = np.zeros(ends[-1] + constant), values, 1.0
    if any(orders):
        free = leastsq(squares, free, ftol=TOLERANCE, maxfev=MOST_ROUNDS * (len(free) + 1), factor=1)[0]
        errors, divisor = innovations(free)
    ar, ma, seasonal_ar, seasonal_ma = found = factors(free)
    polynomials = _polynomials(found, season)
    mean, variance = centre + scale * free[ends[-1] :].sum(), max(np.mean(errors**2) * scale**2, 1e-18)
    params = np.r_[[mean * polynomials[0].sum()] * constant, -ar, ma, -seasonal_ar, seasonal_ma, variance]
    likelihood = -count / 2 * (np.log(2 * np.pi * variance * divisor**2) + 1)
    if max(np.abs(np.roots(polynomial)).max(initial=0) for polynomial in polynomials) > 1 / EDGE:
        likelihood = -np.inf
    return ArmaFit(params, aicc(likelihood, count, len(params)) if count > len(params) + 1 else np.inf)


def _polynomials(factors: list[np.ndarray], season: int) -> list[np.ndarray]:
    """The whole autoregressive and moving-average polynomials, from the lowest power."""
    whole = []
    for plain, seasonal in zip(factors[:2], factors[2:]):
        spread = np.zeros(len(seasonal) * season + 1)
        spread[0], spread[season::season] = 1, seasonal
        whole.append(np.convolve(np.append(1, plain), spread))
    return whole
