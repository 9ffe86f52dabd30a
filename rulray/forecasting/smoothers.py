"""The default method: many simple smoothers run through the history, and those that forecast it best are averaged.

Each has a level, a damped trend, up to two seasons, and a deviation from those that fades. Its errors are those of
forecasts from earlier steps, so the same errors choose the smoothers and size the interval.
"""

from __future__ import annotations

import itertools

import numpy as np

from rulray.features.lanes import compiled
from rulray.forecasting.path import Path, extend, interval, need
from rulray.forecasting.settings import ForecastSettings
from rulray.forecasting.structure import needs_log
from rulray.forecasting.transforms import Transform

LEVELS = (0.0, 0.01, 0.03, 0.08, 0.2, 0.5, 1.0)  # gains; none is ever less than that of a plain mean
TRENDS = ((-1.0, 0.0), (0.0, 1.0), (0.1, 0.95))  # the gain, which is under 0 for no trend, and the damping
SEASONS = ((-1.0, -1.0), (0.04, -1.0), (0.25, -1.0), (0.08, 0.1))  # gains of the shorter and the longer
FADES = (0.0, 0.6, 0.93)
LONGEST_SEASON, FIT_STEPS = 168, 2000  # a longer season is taken out as a smooth curve
ORIGINS, CHECKED, PICKS, STRETCHES = 240, 8, 8, 6
MEMORY = 0.5  # of the history, after which an error counts a third


def smoothers(values: np.ndarray, settings: ForecastSettings) -> Path:
    need(values, 2, "a forecast")
    tried = (_averaged(values, settings, log) for log in {False, needs_log(values)})
    return min(tried, key=lambda own: own[1])[0]


def _averaged(values: np.ndarray, settings: ForecastSettings, log: bool) -> tuple[Path, float]:
    """The smoothers' averaged forecast, with its squared error so far, in the sensor's units."""
    transform = Transform.fit(values, log, settings.season or 1, longest_kept=LONGEST_SEASON)
    y = transform.apply(values)[-FIT_STEPS:]
    seasons = sorted(
        {s for s in (*settings.calendar, settings.season or 1) if 1 < s <= min(LONGEST_SEASON, len(y) / 2)}
    )[:2]
    gains = [own for own in SEASONS if sum(gain >= 0 for gain in own) <= len(seasons)]
    forms = np.array(
        [(a, *b, *c, d) for a, b, c, d in itertools.product(LEVELS, TRENDS, gains, FADES) if a < 1 or not d]
    )
    periods, first = np.array([*seasons, 1, 1][:2]), max(*seasons[:1], len(y) // 6, 1)
    origins = np.unique(np.linspace(first, len(y) - 1, ORIGINS).astype(int))
    reach = max(min(settings.horizon, (len(y) - first) // 2), 1)
    ahead = np.unique(np.linspace(1, reach, CHECKED).round().astype(int))
    truth = np.append(y, np.nan)[np.minimum(origins[:, None] + ahead - 1, len(y))]
    errors = _run(y, forms, periods, origins, ahead) - truth
    recent = np.exp((origins - len(y)) / (MEMORY * len(y)))[:, None] * np.isfinite(truth)
    weights = _weights(np.nan_to_num(errors) * np.sqrt(recent))
    used, every = np.flatnonzero(weights), np.arange(1, settings.horizon + 1)
    forecast = weights[used] @ _run(y, forms[used], periods, np.array([len(y)]), every)[:, 0]
    missed = np.nan_to_num(np.tensordot(weights[used], errors[used], 1))
    spread = np.sqrt((recent * missed**2).sum(0) / recent.sum(0))
    spread = extend(np.interp(every[:reach], ahead, np.maximum.accumulate(spread)), settings.horizon)
    # Errors that overlap are worth only so many separate ones, and the choice has made them look smaller.
    separate = np.maximum((len(y) - first) / np.minimum(every, reach), 1)
    low, high = interval(forecast, spread * np.sqrt(1 + 2 / separate), separate)
    path = Path(forecast, low, high, f"smoothers{transform.words}", settings)
    missed *= transform.scale
    missed = (
        np.expm1(missed) * values[-len(y) :][np.minimum(origins[:, None] + ahead, len(y)) - 1]
        if log
        else missed
    )
    return path.mapped(lambda future: transform.undo(future, len(values))), float((recent * missed**2).sum())


def _weights(errors: np.ndarray) -> np.ndarray:
    """Each form's weight [forms], from its errors [forms, origins, steps].

    A few are picked in turn, each the one that most improves their mean. That is repeated without each stretch of the
    history, since one choice alone would follow luck.
    """
    parts = [own.reshape(len(own), -1) for own in np.array_split(errors, STRETCHES, 1)]
    products = np.array([own @ own.T for own in parts])
    weights = np.zeros(len(errors))
    for product in products.sum(0) - products * (errors.shape[1] > 1):
        picked = np.zeros(len(errors))
        for _ in range(PICKS):
            picked[np.argmin(2 * picked @ product + product.diagonal())] += 1
        weights += picked
    return weights / weights.sum()


@compiled
def _run(
    y: np.ndarray, forms: np.ndarray, periods: np.ndarray, origins: np.ndarray, ahead: np.ndarray
) -> np.ndarray:
    """[forms, origins, ahead] forecasts, each from the values before its origin."""
    out = np.empty((len(forms), len(origins), len(ahead)))
    short, long = periods
    for index, (alpha, beta, damping, gamma, delta, fade) in enumerate(forms):
        day, week, start = np.zeros(short), np.zeros(long), short if gamma >= 0 else 1
        level, trend, left, origin = y[:start].mean(), 0.0, 0.0, 0
        day[:start] = y[:start] - level
        fading, trending = fade**ahead, np.cumsum(damping ** np.arange(1, ahead[-1] + 1))[ahead - 1]
        for t in range(start, len(y) + 1):
            if origin < len(origins) and t == origins[origin]:
                for k, steps in enumerate(ahead):
                    seasons = day[(t + steps - 1) % short] + week[(t + steps - 1) % long]
                    out[index, origin, k] = level + trending[k] * trend + seasons + fading[k] * left
                origin += 1
            if t == len(y):
                break
            level += damping * trend
            error = y[t] - level - day[t % short] - week[t % long]
            gain = max(alpha, (1 + 2 * (beta >= 0)) / (t + 1 + (beta >= 0)))
            level, left = level + gain * error, (1 - gain) * error
            if beta >= 0:
                trend = damping * trend + gain * max(beta, 1.5 / (t + 3)) * error
            if gamma >= 0:
                change = max(gamma, 1 / (t // short + 1)) * left
                day[t % short], left = day[t % short] + change, left - change
            if delta >= 0:
                change = max(delta, 1 / (t // long + 3)) * left
                week[t % long], left = week[t % long] + change, left - change
    return out
