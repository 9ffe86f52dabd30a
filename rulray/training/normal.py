"""Fitting the model of normal behaviour, on whole lives that may hide faults of which nothing was recorded."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from rulray.features import watch
from rulray.features.lanes import compiled
from rulray.features.normal import Normal, terms_of
from rulray.features.peers import Panel
from rulray.features.scaling import fit_scaler
from rulray.features.state import Tracker
from rulray.fleet.clock import DAY, Clock
from rulray.fleet.lives import Lives
from rulray.fleet.rows import Columns, stable_hash

FALSE_ALARMS = 0.5  # a unit-year
MOST_VALUES, MOST_READINGS, FEWEST_UNITS = 6_000_000, 200_000, 4  # of the sample
FITTED = 20_000  # readings, for the regression
FOLDS = 4  # of the units, or where there are fewer, of each life
RIDGES = (1e-7, 1e-3, 3e-2)
FAST, SLOW, SLOTS = 1 / 100, 1 / 16, 200  # of a typical life, or of a year if that is shorter
EXPLAINS, SHARES = (
    0.95,
    0.6,
)  # of the variance, at most, that the settings and the fleet must leave in order to count
RESTING = 0.6  # of the readings
OFTEN = 0.02  # of the lives
FALLS = 0.01  # for each rise, at most, of a total that is sometimes set back
STRAYS, FAR, GROSS = 2.0, 6.0, 12.0  # times the scale
SPARE = 50  # times fewer false alarms than the budget, which is what plain noise may give
PEAK = 3.0  # times the scale, which plain noise reaches once in a life
LONG = 4.0  # times the slow mean's lag: a false alarm counts anew after each such time


def sampled_units(lives: pd.DataFrame, sensors: int) -> pd.Index:
    """The names of as many of a survey's units as are worth their time."""
    readings = lives.groupby("unit").readings.sum()
    readings = readings.iloc[np.argsort([stable_hash(name) for name in readings.index])]
    fitting = (readings.cumsum() <= min(MOST_READINGS, MOST_VALUES / sensors)).sum()
    return readings.index[: max(fitting, FEWEST_UNITS)]


def year_in_steps(clock: Clock) -> float:
    return 365.25 * DAY / clock.step * clock.busy if clock.has_dates else 365.0


def fit_normal(tracker: Tracker, lives: Lives, false_alarms: float, rising: Collection[str] = ()) -> Normal:
    """The model of normal behaviour.

    Each fold is judged by what was learnt from the others, which gives the threshold. A fall in one of the `rising`
    sensors is no fault.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # NumPy warns of sensors with no values at all
        normal = _fit(tracker, lives, false_alarms)
    return replace(
        normal, falls=np.array([1.0 * (name not in rising) for name in tracker.scaler.columns.sensors])
    )


def _fit(tracker: Tracker, lives: Lives, false_alarms: float) -> Normal:
    scaler, clock, year = tracker.scaler, tracker.clock, year_in_steps(tracker.clock)
    span = np.median((lives.age[lives.last] + 1)[lives.life])
    span = min(span, year) if clock.has_dates else span
    values = lives.values(scaler.columns.sensors)
    values[np.isnan(tracker.measure(lives).z)] = np.nan
    gains = np.diff(values, prepend=np.nan) / np.where(
        lives.position > 0, np.diff(lives.age, prepend=0), np.nan
    )
    totals = ((gains < 0).sum(1) < FALLS * (gains > 0).sum(1)) & ~_resting(values.T - np.nanmedian(values, 1))
    values[totals] = np.where(np.isfinite(gains) & (gains >= 0), gains, np.nan)[totals]
    centre, unit = np.nan_to_num(np.nanmedian(values, 1)), pd.factorize(lives.unit)[0]
    fold = unit[lives.life] % FOLDS if unit.max() + 1 >= FOLDS else _stretch(lives)
    values = (values - centre[:, None]).T
    weights, expected = _regress(
        terms_of(scaler.conditions, lives.values(scaler.columns.settings)).T, values, lives.life, fold
    )
    away = values - expected
    middle = np.nan_to_num(np.nanmedian(away, 0))
    away -= middle
    lags = max(FAST * span, 2.0), max(SLOW * span, 8.0)
    slot = max(min(span / SLOTS * clock.step, DAY), clock.step)
    rests, ones = _resting(away), np.ones((2, 3, len(centre)))
    starts_high = (np.abs(away[lives.offsets[:-1]]) > 0).mean(0) > OFTEN
    normal = Normal(
        centre + middle,
        weights,
        0 * centre,
        rests * np.where(starts_high, watch.MAY_START_HIGH, 1.0),
        1.0 * totals,
        1 + 0 * centre,
        ones,
        lags,
        slot,
        np.inf,
    )

    # Taking off the fleet's level would make a sensor that moves in rare whole steps seem to have fine ones.
    coarse = _noise(away, lives) * _resting(np.diff(away, axis=0)[lives.position[1:] > 0])

    def scatter(shared: np.ndarray | float) -> _Scatter:
        noise = np.maximum(_noise(away - shared, lives), coarse)
        rough = replace(tracker, normal=replace(normal, scales=normal.scales * noise))
        return _Scatter(
            rough.measure(lives, normal.in_lanes(expected + shared)).trace[1:], noise, lives, fold, lags
        )

    alone = together = scatter(0.0)
    if clock.has_dates:
        reach = 3 * np.nan_to_num(np.nanquantile(np.abs(away), 0.99, 0))
        rows, units = Panel.members(lives.time // slot, lives.unit, lives.life)
        levels = Panel.of(lives.time[rows] // slot, units, away[rows].clip(-reach, reach)).levels()
        shared = levels.at(lives.time // slot, lags[1] * clock.step / slot)[0]
        if np.isin(lives.time // slot, levels.slots).mean() > 0.5:
            follows = (
                (scatter(shared).rough[0] ** 2 < SHARES * alone.rough[0] ** 2)
                & ~rests
                & ~totals
                & ~np.isin(scaler.columns.sensors, scaler.columns.derived)
            )
            normal, together = replace(normal, follows=reach * follows), scatter(np.where(follows, shared, 0))

    evidence = together.held_out()
    steps = (lives.age[lives.last] + 1).sum()
    allowed, long = false_alarms * steps / year, LONG * lags[1] * len(fold) / steps
    # Where the sample is too short to show so rare an event, plain noise says the least that it can be.
    threshold = np.sqrt(
        2 * np.log(max(len(centre) * year * (1 / lags[0] + 1 / lags[1]) * SPARE / false_alarms, np.e))
    )
    while _false_alarms(evidence, lives.offsets, threshold, long) > allowed:
        threshold *= 1.03
    scales = np.array([[each.noise, *each.scales()] for each in (together, alone)])
    return replace(normal, scales=scales, threshold=float(threshold))


def at_usual_settings(sample: Lives, columns: Columns) -> Callable[[Lives], np.ndarray]:
    """A function that gives the first sensor's values as they would be at the `sample`'s mean settings."""
    conditions, values = fit_scaler(sample, columns)[0].conditions, sample.values(columns.sensors).T
    terms = terms_of(conditions, sample.values(columns.settings)).T
    weights = _regress(terms, values, sample.life, np.arange(len(values)) * FOLDS // len(values))[0][:, 0]
    usual = np.nanmean(terms, 0)

    def adjusted(lives: Lives) -> np.ndarray:
        away = terms_of(conditions, lives.values(columns.settings)).T - usual
        return np.asarray(lives.values(columns.sensors)[0] - away[:, : len(weights)] @ weights)

    return adjusted


def _stretch(lives: Lives) -> np.ndarray:
    """[readings] which part of its life each is in."""
    return np.asarray(FOLDS * lives.position // lives.lengths[lives.life])


def _resting(away: np.ndarray) -> np.ndarray:
    return np.asarray((away == 0).sum(0) > RESTING * (~np.isnan(away)).sum(0))


def _regress(
    terms: np.ndarray, values: np.ndarray, life: np.ndarray, fold: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The weights [terms, sensors], and what each reading is expected to be by the other folds [readings, sensors]."""
    weights = np.zeros((FOLDS + 1, terms.shape[1], values.shape[1]))
    usable = np.flatnonzero(~np.isnan(terms).any(1))[:: len(terms) // FITTED + 1]
    for sensor in range(values.shape[1] if terms.shape[1] else 0):
        rows = usable[~np.isnan(values[usable, sensor])]
        if len(rows) > 5 * terms.shape[1]:
            weights[..., sensor] = _robust_ridge(
                terms[rows].astype(float), values[rows, sensor], life[rows], fold[rows]
            )
    expected = np.zeros_like(values)
    for index in range(FOLDS) if weights.any() else ():
        # All folds' regressions must agree at the mean settings, or the residuals would step from one to the next.
        level = terms[usable].mean(0, dtype=float) @ (weights[-1] - weights[index])
        expected[fold == index] = terms[fold == index] @ weights[index] + level
    return weights[-1] if weights.any() else weights[-1, :0], expected


def _robust_ridge(x: np.ndarray, y: np.ndarray, life: np.ndarray, fold: np.ndarray) -> np.ndarray:
    """[FOLDS + 1, terms] without each fold, and with all. Each life has its own offset, and outliers count less."""
    trust, first = np.ones(len(y)), np.flatnonzero(np.diff(life, prepend=-1))
    both, sizes = np.column_stack([x, y]), np.diff(first, append=len(y))
    for _ in range(3):
        means = np.add.reduceat(both * trust[:, None], first) / np.add.reduceat(trust, first)[:, None]
        within = both - means.repeat(sizes, 0)
        each = [(within[fold == k].T * trust[fold == k]) @ within[fold == k] for k in range(FOLDS)]
        sums = np.array([*(sum(each) - own for own in each), sum(each)])
        ridges = np.array(RIDGES)[:, None, None, None] * trust.sum() * np.eye(x.shape[1])
        fits = np.linalg.solve(sums[:, :-1, :-1] + ridges, sums[:, :-1, -1:])[..., 0]
        full = np.concatenate([fits[:, :FOLDS], -np.ones((len(RIDGES), FOLDS, 1))], 2)
        errors = np.einsum("rki,kij,rkj->r", full, each, full)
        best = fits[errors.argmin()]
        left = np.abs(within[:, -1] - within[:, :-1] @ best[-1])
        trust = 1 / (1 + np.square(left / (4 * np.median(left) + 1e-30 + 1e-6 * left.mean())))
    return np.asarray(best * (errors.min() < EXPLAINS * sums[-1, -1, -1]))


def _noise(away: np.ndarray, lives: Lives) -> np.ndarray:
    """[sensors] the usual change from one reading to the next.

    For a sensor that mostly rests, it goes by its small changes.
    """
    changes = np.abs(np.diff(away, axis=0))[lives.position[1:] > 0]
    if not len(changes):
        return np.ones(away.shape[1])
    usual, small = (
        np.nanquantile(changes, 0.75, 0) / 1.63,
        np.nanquantile(np.where(changes > 0, changes, np.nan), 0.1, 0),
    )
    return np.where(small > 0, np.fmax(usual, small / 2), 1.0)


@dataclass(frozen=True)
class _Scatter:
    """How far sound units stray. It goes by stretches of lives, since a fault spoils only those that it is in."""

    deviations: np.ndarray  # [2, readings, sensors] of the fast and the slow mean
    noise: np.ndarray
    lives: Lives
    fold: np.ndarray
    lags: tuple[float, float]

    @cached_property
    def _first(self) -> np.ndarray:
        return np.flatnonzero(np.diff(self.lives.life * FOLDS + _stretch(self.lives), prepend=-1))

    def _typical(self, counted: np.ndarray, quantile: float) -> np.ndarray:
        """[2, sensors] the root mean square where `counted`, and none less than plain noise would give."""
        readings = np.add.reduceat(counted, self._first, dtype=float)
        squares = np.add.reduceat(np.square(self.deviations, dtype=float) * counted, self._first, 1)
        fast, slow = (
            np.quantile(spread, quantile, 0, method="inverted_cdf", weights=readings + 1e-9)
            for spread in np.sqrt(squares / np.maximum(readings, 1))
        )
        quick, steady = (1 / np.sqrt(2 * lag + 1) for lag in self.lags)
        fast = np.maximum(fast, quick * self.noise)
        return np.stack([fast, np.maximum(slow, fast * steady / quick)])

    @cached_property
    def rough(self) -> np.ndarray:
        return self._typical(np.ones(self.deviations.shape[1:], bool), 0.25)

    @cached_property
    def _sound(self) -> np.ndarray:
        evidence = np.abs(self.deviations / self.rough[:, None].astype("f4")).max(0)
        return np.asarray(~_faults(evidence, self.lives.offsets, 2 * self.lags[0]))

    def scales(self, without: int = -1) -> np.ndarray:
        """[2, sensors] the usual scatter of the fast and the slow mean.

        Brief excursions that many units have are usual too.
        """
        counted = self._sound & (self.fold != without)[:, None]
        peaks = np.maximum.reduceat(np.abs(self.deviations) * counted, self.lives.offsets[:-1], 1)
        peaks = peaks[:, np.unique(self.lives.life[self.fold != without])]
        return np.maximum(self._typical(counted, 0.75), np.quantile(peaks, 0.75, 1) / PEAK)

    def held_out(self) -> np.ndarray:
        """[readings, sensors] the deviations outside faults, in scales that the other folds give."""
        scales = np.array([self.scales(index) for index in range(FOLDS)], np.float32).swapaxes(0, 1)
        return np.ascontiguousarray((np.abs(self.deviations) / scales[:, self.fold]).max(0) * self._sound)


@compiled
def _faults(evidence: np.ndarray, offsets: np.ndarray, brief: float) -> np.ndarray:
    """[readings, sensors] while one strays, if it is gross for more than a `brief` time before it is back; or if it
    is never back, and the life ends with some sensor far out."""
    faulty = np.zeros(evidence.shape, np.bool_)
    for life in range(len(offsets) - 1):
        for sensor in range(evidence.shape[1]):
            since, gross = offsets[life], 0
            for i in range(offsets[life], offsets[life + 1]):
                if evidence[i, sensor] < STRAYS:
                    faulty[since:i, sensor], since, gross = gross > brief, i + 1, 0
                gross += evidence[i, sensor] > GROSS
            faulty[since : offsets[life + 1], sensor] = evidence[offsets[life + 1] - 1].max() > FAR
    return faulty


@compiled
def _false_alarms(evidence: np.ndarray, offsets: np.ndarray, threshold: float, long: float) -> int:
    """The number of alerts that `watch` would raise. One that stands counts again after each `long` readings."""
    count, standing = 0, np.zeros(evidence.shape[1], np.bool_)
    for life in range(len(offsets) - 1):
        standing[:], counted = False, -np.inf
        for i in range(offsets[life], offsets[life + 1]):
            for sensor in range(len(standing)):
                standing[sensor] = evidence[i, sensor] > threshold * (
                    watch.CLEARS_AT if standing[sensor] else 1
                )
            if not standing.any():
                counted = -np.inf
            elif i - counted > long:
                count, counted = count + 1, i
    return count
