"""A sensor that drifts towards a limit, at a pace that may be growing.

The history is explained as a fixed level, a line, or a line and an exponential; in the last two, the level and
the slope may also wander. Each may come with swings that return, and with the weather of the year. Each explanation
is weighed by its marginal likelihood, and the forecast and its interval are quantiles of curves drawn from them all.
Time is counted in lengths of the history, and now is 0.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np
from scipy import linalg, special, stats

from rulray.forecasting.path import BOTH_TAILS, LEVEL, Path, need
from rulray.forecasting.settings import ForecastSettings
from rulray.forecasting.transforms import Transform

BLOCKS = 40  # readings are averaged to this many points, the latest from the fewest
CLEAR_DRIFT = 10  # in deviations of the noise; with as much, the later half of the history is enough
# The number of terms (a level, a line, an exponential) and the exponential's rate, and their prior weight.
SHAPES = {(1, 0.0): 0.5, (2, 0.0): 0.2, (3, 1.0): 0.175, (3, 2.5): 0.175, (3, 4.5): 0.175, (3, 7.0): 0.175}
LEVEL_WANDERS, SLOPE_WANDERS = (0, 30, 1e3), (0, 1e3, 1e5)  # variances, in those of a block's noise
SWINGS = ((2, 0.02), (8, 0.05))  # their variances, and the times in which they fade
SOUND = 300.0  # times as likely as its shape's weight says, beforehand, is a sensor that does not wear
WARMEST, SHOWS_WEATHER = 0.56, 0.1  # shares of a year: late July, and the shortest history
CURVES = 512

# What the past cannot show: the pace may change, and damage that feeds on itself outgrows an exponential.
PACE_SPREAD, PACE_DRIFT = 0.2, 0.4
RATE_GAIN, RATE_SPREAD = 1.25, 0.3
MOST_GROWTH = 30  # of the exponential's slope, so that a long horizon stays finite

# Evenly spread, so that few curves give steady quantiles.
_UNIFORM = stats.qmc.Sobol(9, scramble=False).random(CURVES).T + 0.5 / CURVES
_NORMAL = special.ndtri(_UNIFORM)


class _Fit(NamedTuple):
    log_weight: float
    rate: float
    wander: float  # the variance that the level gains in one length of the history
    scatter: float  # the variance of a reading about the curve
    freedom: int
    terms: np.ndarray  # [4] now: the level, the line's slope, the exponential's slope and the weather's share
    root: np.ndarray  # [4, 4] of their covariance


def wear(values: np.ndarray, settings: ForecastSettings) -> Path:
    need(values, 3, "wear")
    transform = Transform.fit(values, False, settings.season or 1, longest_kept=1)
    levels = transform.apply(values)
    phase, step = settings.year or (0.0, 0.0)
    years = step * len(values) * (len(transform.cycle) * step < 0.9)  # a yearly season has been taken out
    weathered = years > SHOWS_WEATHER and np.diff(values).min() < 0 < np.diff(values).max()
    time, means, counts, noise = _blocks(levels, max(len(levels) // 2, 12))
    # Over a few months, weather looks just like wear.
    if np.ptp(means) < CLEAR_DRIFT * noise or (weathered and years < 1):
        time, means, counts, noise = _blocks(levels, len(levels))
    ahead = np.arange(1, settings.horizon + 1) / len(levels)
    now, past, coming = (np.cos(2 * np.pi * (phase - WARMEST + years * at)) for at in (0, time, ahead))
    curves = _curves(
        _fits(time, means, counts, noise, past - now if weathered else None), ahead, coming - now
    )
    forecast, low, high = np.quantile(curves, [0.5, (1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=0)
    path = Path(
        forecast, low, high, f"wear{transform.words}", settings, curves=np.quantile(curves, BOTH_TAILS, 0)
    )
    return path.mapped(lambda future: transform.undo(future, len(values)))


def _blocks(levels: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Times, means and sizes [blocks] of the last `steps`, latest first, and the noise of a recent reading."""
    recent = levels[::-1][:steps]
    edges = np.unique(np.ceil(np.linspace(0, 1, BLOCKS + 1) ** 1.5 * len(recent)).astype(int))
    counts = np.diff(edges)
    means = np.add.reduceat(recent, edges[:-1]) / counts
    middles = edges[:-1] + (counts - 1) / 2
    # Noise that lasts several steps is missed by differences, and shows only around the blocks' means.
    around = recent - np.interp(np.arange(len(recent)), middles, means)
    noise = max(np.diff(recent[:40]).std() / np.sqrt(2), around[: max(40, steps // 4)].std())
    return -middles / len(levels), means, counts, float(noise)


def _fits(
    time: np.ndarray, means: np.ndarray, counts: np.ndarray, noise: float, weather: np.ndarray | None
) -> list[_Fit]:
    """Generalised least squares. What wanders is pinned at now, so the terms are today's level and slopes."""
    sooner, later = np.minimum.outer(-time, -time), np.maximum.outer(-time, -time)
    fits, moved = [], np.ptp(means) + 1e-9
    kinds = [(*own, 0, 1.0) for own in itertools.product(LEVEL_WANDERS, SLOPE_WANDERS)] + [
        (0, 0, *own) for own in SWINGS
    ]
    for level_wander, slope_wander, swing, fading in kinds:
        wandering = level_wander * sooner + slope_wander * sooner**2 * (3 * later - sooner) / 6
        scatters = np.diag(counts.mean() / counts) + swing * np.exp((sooner - later) / fading)
        whiten = linalg.inv(linalg.cholesky(scatters + wandering, lower=True))
        for ((count, rate), prior), yearly in itertools.product(SHAPES.items(), {False, weather is not None}):
            used = [*range(count), *[3] * yearly]
            freedom = len(time) - len(used)
            if (len(used) > 2 and freedom < 3) or freedom < 1 or (count == 1 and wandering.any()):
                continue
            columns = np.array(
                [
                    np.ones(len(time)),
                    time,
                    time * special.exprel(rate * time),
                    time if weather is None else weather,
                ]
            )
            design, seen = whiten @ columns[used].T, whiten @ means
            # The slopes' priors, which make a term earn its place: each explains about what has moved.
            sizes = np.array(
                [1, 4 * moved + CLEAR_DRIFT * noise, moved * (rate / 2 + 2 / max(rate, 1)), moved]
            )[used[1:]]
            root = np.linalg.cholesky(np.linalg.inv(design.T @ design))
            terms = root @ root.T @ design.T @ seen
            variance = np.sum((seen - design @ terms) ** 2) / freedom + 1e-18
            weight = (
                np.log(prior * (SOUND if count == 1 else 1))
                + np.log(whiten.diagonal()).sum()
                + np.log(root.diagonal()).sum()
            )
            weight -= freedom / 2 * np.log(2 * np.pi * np.e * variance)
            weight -= np.sum(np.log(np.sqrt(2 * np.pi) * sizes) + (terms[1:] / sizes) ** 2 / 2)
            if yearly:  # near midsummer or midwinter the history says next to nothing of it
                root = np.linalg.cholesky(
                    np.linalg.inv(
                        design.T @ design + np.diag(np.equal(used, 3) * variance / (moved / 3) ** 2)
                    )
                )
                terms = root @ root.T @ design.T @ seen
            places = np.eye(4)[:, used]
            scatter = noise**2 + variance * (
                1 + swing - 1 / counts.mean()
            )  # slow swings outlast the averaging
            terms, root = places @ terms, places @ root @ places.T * np.sqrt(variance)
            fits.append(_Fit(weight, rate, level_wander * variance, scatter, freedom, terms, root))
    return fits


def _curves(fits: list[_Fit], ahead: np.ndarray, weather: np.ndarray) -> np.ndarray:
    """[CURVES, ahead] readings that may follow."""
    weights, *fields = map(np.array, zip(*fits))
    drawn = np.searchsorted(np.cumsum(special.softmax(weights))[:-1], _UNIFORM[0])
    rate, wander, scatter, freedom, terms, root = (field[drawn] for field in fields)
    errors = stats.t.ppf(_UNIFORM[1:6], freedom)
    level, steady, growing, yearly = (terms + np.einsum("cij,jc->ci", root, errors[:4])).T[..., None]
    pace, drift, gain = _NORMAL[6:, :, None]
    use = ahead * np.exp(PACE_SPREAD * pace) * (1 + ahead) ** (PACE_DRIFT * drift)
    rate = np.maximum(rate, 1e-6)[:, None] * RATE_GAIN * np.exp(RATE_SPREAD * gain)
    speeding = np.minimum(use, np.log(MOST_GROWTH) / rate)
    grown = np.expm1(rate * speeding) / rate + MOST_GROWTH * (use - speeding)
    # Wear that has been slowing, as in running in, goes on at its present pace and does not turn back.
    worn = steady * use + growing * np.where(growing * (steady + growing) > 0, grown, use)
    return np.asarray(
        level
        + worn
        + yearly * weather
        + np.sqrt(wander[:, None] * ahead + scatter[:, None]) * errors[4, :, None]
    )
