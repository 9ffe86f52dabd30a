"""Exponential smoothing, from simple to Holt-Winters, with the form chosen by AICc."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.tsa.exponential_smoothing.ets import ETSModel

from rulray.forecasting.path import LEVEL, Path, UnfitError, need
from rulray.forecasting.settings import ForecastSettings
from rulray.forecasting.transforms import LONG_SEASON, Transform

FIT_STEPS = 1000  # the weight of anything older has long decayed


def exponential(values: np.ndarray, settings: ForecastSettings) -> Path:
    season = settings.season or 1
    best: tuple[float, Any, Transform, ForecastSettings] | None = None
    start = max(0, len(values) - max(FIT_STEPS, 3 * season))
    for form in _forms(values, settings):
        # Every form gets the same scale, so their likelihoods compare.
        own_season = form.seasonal != "none"
        transform = Transform.fit(
            values,
            bool(form.log),
            1 if own_season or _only_alpha(settings) else season,
            form.seasonal != "multiplicative",
        )
        fit = _fit(transform.apply(values)[start:], form)
        score = np.nan_to_num(fit.aicc, nan=np.inf, posinf=np.inf)
        if best is None or score < best[0]:
            best = (score, fit, transform, form)
    assert best is not None
    _, fit, transform, form = best
    count = len(values) - start
    prediction = fit.get_prediction(
        count, count + settings.horizon - 1, rng=np.random.default_rng(settings.seed)
    )
    low, high = np.asarray(prediction.pred_int(1 - LEVEL)).T
    fitted = np.concatenate([np.full(start, np.nan), transform.undo(np.asarray(fit.fittedvalues), start)])
    fitted[0] = np.nan
    label = f"exponential(trend {form.trend}, season {form.seasonal}){transform.words}"
    path = Path(np.asarray(prediction.predicted_mean), low, high, label, form, fitted)
    return path.mapped(lambda levels: transform.undo(levels, len(values)))


def _only_alpha(settings: ForecastSettings) -> bool:
    """Whether --alpha is given alone, which asks for simple smoothing as in the textbooks."""
    others = (settings.beta, settings.gamma, settings.trend, settings.seasonal)
    return settings.alpha is not None and all(value in (None, "none") for value in others)


def _forms(values: np.ndarray, settings: ForecastSettings) -> list[ForecastSettings]:
    season = settings.season or 1
    positive = values.min() > 0 and not settings.log
    trends = ["none"] if settings.beta is None else []
    if settings.beta is not None or (settings.alpha is None and len(values) >= 10):
        trends += ["additive", "damped"]
    seasonals = ["none"] if settings.gamma is None else []
    modelled = settings.alpha is None and 1 < season <= LONG_SEASON and len(values) >= 2 * season + 4
    if settings.gamma is not None or modelled:
        seasonals += ["additive", "multiplicative"] if positive else ["additive"]
    trends = [settings.trend] if settings.trend else trends
    seasonals = [settings.seasonal] if settings.seasonal else seasonals
    need(values, 2 if trends == ["none"] else 4, "exponential smoothing")
    if "none" not in seasonals:
        if not 1 < season <= 200:
            raise UnfitError("Holt-Winters needs a season of 2 to 200 steps. Give its length with --season.")
        need(values, 2 * season, "Holt-Winters")
    if seasonals == ["multiplicative"] and not positive:
        raise UnfitError(
            "a multiplicative season needs values above zero, and no log. Give --seasonal additive."
        )
    return [replace(settings, trend=t, seasonal=s) for t, s in itertools.product(trends, seasonals)]


def _fit(levels: np.ndarray, form: ForecastSettings) -> Any:
    simple = _only_alpha(form)
    model = ETSModel(
        pd.Series(levels),
        error="mul" if form.seasonal == "multiplicative" else "add",
        trend=None if form.trend == "none" else "add",
        damped_trend=form.trend == "damped",
        seasonal=None if form.seasonal == "none" else form.seasonal,
        seasonal_periods=None if form.seasonal == "none" else form.season,
        **({"initialization_method": "known", "initial_level": levels[0]} if simple else {}),
    )
    if simple:
        return model.smooth([form.alpha])
    if form.alpha is None and form.beta is None and form.gamma is None:
        return model.fit(disp=False, maxiter=200)
    # Flags are the textbook's weights; the state-space form scales the last two by alpha.
    alpha = form.alpha or float(model.fit(disp=False, maxiter=200).smoothing_level)
    fixed = {"smoothing_level": alpha}
    if form.beta is not None:
        fixed["smoothing_trend"] = alpha * form.beta
    if form.gamma is not None:
        fixed["smoothing_seasonal"] = (1 - alpha) * form.gamma
    return model.fit_constrained(fixed, disp=False, maxiter=200)
