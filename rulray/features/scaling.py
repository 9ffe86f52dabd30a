"""Raw readings to z-scores, per operating condition."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rulray.core.stored import Array
from rulray.features.conditions import Conditions, find_conditions
from rulray.features.limits import SensorLimits, fit_limits, freezes
from rulray.fleet.lives import Lives
from rulray.fleet.rows import Columns


@dataclass(frozen=True)
class Scaler:
    columns: Columns
    conditions: Conditions
    mean: Array  # [sensors, conditions]
    scale: Array  # [sensors, conditions]; a sensor that is flat in a condition has 0 and reads 0 there
    slope: Array  # [sensors, numeric settings, conditions], for settings that vary within a condition
    missing: Array  # [sensors] share of training readings without a value

    @cached_property
    def inverse_scale(self) -> np.ndarray:
        return np.divide(1, self.scale, out=np.zeros_like(self.scale), where=self.scale > 0)

    @cached_property
    def sloped(self) -> np.ndarray:
        """Indices of the numeric settings that some sensor follows."""
        return np.flatnonzero(self.slope.any((0, 2)))

    @property
    def uses_settings(self) -> bool:
        return len(self.conditions) > 1 or bool(len(self.sloped))

    def conditions_at(self, lives: Lives) -> tuple[np.ndarray, np.ndarray]:
        """Each reading's condition, or -1 if a setting is missing; and the `sloped` settings [settings, readings]."""
        if not self.uses_settings:
            return np.zeros(len(lives.time), int), np.empty((0, len(lives.time)))
        points = self.conditions.points(lives.values(self.columns.settings))
        return np.where(np.isnan(points).any(0), -1, self.conditions.assign(points)), points[self.sloped]

    def z_scores(self, raw: np.ndarray, lives: Lives) -> np.ndarray:
        """float32 [sensors, readings]. Without its settings, nobody knows what a reading means, so it is NaN."""
        condition, settings = self.conditions_at(lives)
        away = raw - self.mean.take(condition, 1)
        for axis, values in zip(self.sloped, settings):
            away -= self.slope[:, axis].take(condition, 1) * values
        away[:, condition < 0] = np.nan
        return np.clip(away * self.inverse_scale.take(condition, 1), -1e6, 1e6).astype(np.float32)

    def fit_limits(self, sample: Lives) -> SensorLimits:
        raw = sample.values(self.columns.sensors)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)
            return fit_limits(raw, self.z_scores(raw, sample), -self.mean.mean(1) / self.scale.max(1), sample)


def fit_scaler(sample: Lives, columns: Columns) -> tuple[Scaler, dict[str, str]]:
    """A scaler for runs of consecutive training readings. Also returns the sensors left out, with the reason."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # NumPy warns of sensors with no values at all
        return _fit(sample, columns)


def _fit(sample: Lives, columns: Columns) -> tuple[Scaler, dict[str, str]]:
    raw, settings = sample.values(columns.sensors), sample.values(columns.settings)
    missing = np.isnan(raw).mean(1)
    raw[freezes(raw, sample)[1]] = np.nan
    raw[_wild(raw, 30)] = np.nan

    is_category = np.array([name in columns.categories for name in columns.settings], bool)
    conditions = find_conditions(settings, is_category, raw)
    points = conditions.points(settings)
    condition = np.where(np.isnan(points).any(0) & (len(conditions) > 1), -1, conditions.assign(points))
    numbers = points[: len(conditions.numeric)]
    fitted = [
        _fit_condition(raw[:, condition == i], numbers[:, condition == i]) for i in range(len(conditions))
    ]
    mean, scale, slope = (np.stack(part, -1) for part in zip(*fitted))

    keep, flat = (
        (scale.max(1) > 0) | columns.no_sensors,
        "flat within each operating condition" if len(conditions) > 1 else "flat",
    )
    dropped = {
        name: "no values" if share == 1 else flat
        for name, share, kept in zip(columns.sensors, missing, keep)
        if not kept
    }
    columns = replace(columns, sensors=tuple(name for name in columns.sensors if name not in dropped))
    return Scaler(columns, conditions, mean[keep], scale[keep], slope[keep], missing[keep]), dropped


def _wild(values: np.ndarray, widths: float) -> np.ndarray:
    low, high = np.nanquantile(values, [0.02, 0.98], axis=1, keepdims=True).reshape(2, -1, 1)
    margin = np.where(high > low, widths * (high - low), np.inf)
    return (values < low - margin) | (values > high + margin)


def _fit_condition(raw: np.ndarray, settings: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Mean [sensors], scale [sensors] and slope [sensors, settings], unmoved by wild values."""
    raw = np.where(_wild(raw, 3), np.nan, raw)
    mean, scale, slope = np.zeros(len(raw)), np.zeros(len(raw)), np.zeros((len(raw), len(settings)))
    for index, values in enumerate(raw):
        present = ~np.isnan(values)
        if present.sum() < 2:
            continue
        values, at = values[present], np.nan_to_num(settings[:, present])
        mean[index] = values.mean()
        left = values - mean[index]
        if len(at) and len(values) > 10 * len(at):
            centred = (at - at.mean(1, keepdims=True)).T
            # The ridge keeps a setting that barely moves within the condition from getting a huge slope.
            fit = np.linalg.solve(
                centred.T @ centred + 1e-4 * len(values) * np.eye(len(at)), centred.T @ left
            )
            if (left - centred @ fit).var() < 0.9 * left.var():
                slope[index], left = fit, left - centred @ fit
                mean[index] -= at.mean(1) @ fit
        low, high = np.quantile(left, [0.001, 0.999])
        if high - low > 1e-9 * abs(mean[index]) + 1e-30:
            # A sensor that rarely leaves one value has a tiny deviation, which would blow up its rare values.
            scale[index] = max(np.clip(left, low, high).std(), (high - low) / 8)
    return mean, scale, slope
