"""ARMA, ARIMA and seasonal ARIMA, with orders given or found by a stepwise search on AICc."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

import numpy as np
from statsmodels.tsa.statespace.sarimax import SARIMAX
from statsmodels.tsa.statespace.tools import diff

from rulray.forecasting.arma import Terms, fit_arma
from rulray.forecasting.path import LEVEL, Path, UnfitError, need
from rulray.forecasting.settings import ForecastSettings
from rulray.forecasting.structure import needs_difference, needs_log
from rulray.forecasting.transforms import LONG_SEASON, Transform

FIT_STEPS = 2000
SEARCH_STEPS = 500
MOST_LAGS = 100  # the cost of a fit grows with the cube of this


def arima(values: np.ndarray, settings: ForecastSettings) -> Path:
    season = settings.season or 1
    if settings.order and not settings.seasonal_order:
        settings = replace(settings, seasonal_order=(0, 0, 0))
    if settings.seasonal_order and any(settings.seasonal_order):
        if not 1 < season * max(settings.seasonal_order) <= MOST_LAGS or season == 1:
            raise UnfitError(
                f"--seasonal-order needs a --season, and can reach back {MOST_LAGS} steps at most."
            )
        season = 1  # the model has its own
    if settings.log is None:  # an order that was given is for the series as it is
        settings = replace(settings, log=not settings.order and needs_log(values))
    transform = Transform.fit(values, bool(settings.log), season)
    start = max(0, len(values) - FIT_STEPS)
    levels = transform.apply(values)[start:]
    if not settings.order:
        settings = _search(levels, settings)
    assert settings.order and settings.seasonal_order
    (p, d, q), (sp, sd, sq), m = settings.order, settings.seasonal_order, settings.season or 1
    seasonal = any(settings.seasonal_order)
    label = f"arima({p},{d},{q})" + (f"({sp},{sd},{sq})[{m}]" if seasonal else "")
    constant = d + sd == 0 if settings.constant is None else settings.constant
    lost = d + sd * m
    need(levels, lost + max(p + sp * m, q + sq) + constant + 2, label)
    terms = (p, q, sp, sq, int(constant))
    # Fitting the differences is much faster; the full model then only has to filter.
    params = fit_arma(diff(levels, d, sd, m), terms, m).params
    fit = SARIMAX(
        levels,
        order=(p, d, q),
        seasonal_order=(sp, sd, sq, m if seasonal else 0),
        trend="c" if constant else "n",
    ).filter(params, cov_type="none")
    prediction = fit.get_forecast(settings.horizon)
    low, high = prediction.conf_int(alpha=1 - LEVEL).T
    fitted = np.full(len(values), np.nan)
    fitted[start + max(lost, 1) :] = transform.undo(fit.fittedvalues, start)[max(lost, 1) :]
    label += (" with drift" if constant and lost else "") + transform.words
    path = Path(prediction.predicted_mean, low, high, label, settings, fitted)
    return path.mapped(lambda future: transform.undo(future, len(values)))


def _search(levels: np.ndarray, settings: ForecastSettings) -> ForecastSettings:
    """The settings with the best orders, after Hyndman and Khandakar: differences by tests, then a walk among
    neighbours.
    """
    need(levels, 5, "arima")
    season, given = settings.season or 1, settings.seasonal_order
    seasonal = given is None and 1 < season <= LONG_SEASON and len(levels) >= 2 * season + 4
    sp, sd, sq = given or (0, int(seasonal), 0)
    need(levels, (sp + sd) * season + 5, "a seasonal arima")
    d = 0
    while d + sd < 2 and needs_difference(diff(levels, d, sd, season)):
        d += 1
    changes = diff(levels, d, sd, season)[-SEARCH_STEPS:]
    most = (3, 3, 1 if seasonal else sp, 1 if seasonal else sq, int(d + sd < 2))
    least = (0, 0, sp, sq, int(d + sd == 0))

    @cache
    def score(terms: Terms) -> float:
        if 3 * sum(terms) > len(changes) or terms[2] * season + terms[0] + 3 > len(changes):
            return np.inf
        try:
            return float(np.nan_to_num(fit_arma(changes, terms, season).aicc, nan=np.inf, posinf=np.inf))
        except (np.linalg.LinAlgError, ValueError, IndexError):
            return np.inf

    def allowed(terms: Terms) -> Terms:
        return tuple(np.clip(terms, least, most).tolist())

    best = min(
        map(allowed, [(0, 0, 0, 0, 0), (0, 0, 0, 0, 1), (1, 0, 1, 0, 1), (0, 1, 0, 1, 1), (2, 1, 0, 1, 1)]),
        key=score,
    )
    moves = np.vstack([np.eye(5, dtype=int), [1, 1, 0, 0, 0]])
    while True:
        nearby = min((allowed(tuple(best + move)) for move in (*moves, *-moves)), key=score)
        if score(nearby) >= score(best):
            break
        best = nearby
    p, q, sp, sq, constant = best
    return replace(settings, order=(p, d, q), seasonal_order=(sp, sd, sq), constant=bool(constant))
