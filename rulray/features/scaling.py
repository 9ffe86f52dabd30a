"""Raw readings to clean z-scores, per operating condition."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace

import numpy as np

from rulray.core.records import Array
from rulray.features import cleaning
from rulray.features.compression import compress, fit_compression
from rulray.features.conditions import Conditions, find_conditions
from rulray.features.context import NO_CONTEXT, Context
from rulray.features.limits import Limits, fit_limits
from rulray.fleet.lives import Lives
from rulray.fleet.rows import Columns

# What is known of a value, as bits. An absent one is missing, or counts as missing. JUMPED says that the level has
# just leapt and stayed there, as no sensor did in training.
ABSENT, STUCK, IMPOSSIBLE, JUMPED = 1, 2, 4, 8
VALUES_IN_CACHE = 200_000


@dataclass(frozen=True)
class Scaled:
    """[sensors, readings]"""

    z: np.ndarray  # what the model sees
    marks: np.ndarray
    read: np.ndarray  # plain z-scores of every value that was logged

    @classmethod
    def empty(cls, sensors: int, readings: int) -> Scaled:
        return cls(*(np.empty((sensors, readings), kind) for kind in (np.float32, np.uint8, np.float32)))

    def at(self, readings: np.ndarray) -> Scaled:
        return Scaled(*(values.take(readings, 1) for values in vars(self).values()))

    def marked(self, mark: int) -> np.ndarray:
        return np.asarray(self.marks & mark > 0)

    @property
    def measured(self) -> np.ndarray:
        """Plain z-scores, NaN where absent."""
        return np.where(self.marked(ABSENT), np.nan, self.read)


@dataclass(frozen=True)
class Scaler:
    columns: Columns
    conditions: Conditions
    mean: Array  # [sensors, conditions]
    scale: Array  # [sensors, conditions]; a sensor that is flat in a condition has 0 and reads 0 there
    slope: Array  # [sensors, numeric settings, conditions], for settings that vary within a condition
    can_stick: Array  # [sensors] 1 unless long runs of one value are normal for it
    precision: Array  # [sensors, sensors] inverse covariance of the z-scores
    low: Array  # [sensors] the z-scores seen in training
    high: Array
    missing: Array  # [sensors] share of training readings without a value
    # [3, sensors] the centre, width and height of an asinh scale. None in format 1, which fills and clips instead.
    compression: Array | None = None
    context: Context = NO_CONTEXT  # the inputs that are not sensors
    limits: Limits | None = None  # None in format 1

    @property
    def lookback(self) -> int:
        """The earlier readings that can change a scaled value or its marks."""
        return self.limits.lookback if self.limits else cleaning.LOOKBACK

    def transform(self, lives: Lives) -> Scaled:
        sensors, done = len(self.columns.sensors), 0
        scaled = Scaled.empty(sensors, len(lives.time))
        for batch in lives.batches(VALUES_IN_CACHE // max(sensors, 1)):
            own, done = slice(done, done + len(batch.time)), done + len(batch.time)
            self._transform(batch, scaled.z[:, own], scaled.marks[:, own], scaled.read[:, own])
        return scaled

    def _transform(self, lives: Lives, z: np.ndarray, marks: np.ndarray, read: np.ndarray) -> None:
        """Fills the three parts of `Scaled`."""
        raw, position = lives.values(self.columns.sensors), lives.position
        read[:] = measured = self.z_scores(raw, lives)
        if self.limits is None or self.compression is None:
            stuck = cleaning.stuck(raw, position) & (self.can_stick[:, None] > 0)
            measured[stuck], margin = np.nan, 0.25 * (self.high - self.low) + 1
            far = (measured < (self.low - margin)[:, None]) | (measured > (self.high + margin)[:, None])
            marks[:] = ABSENT * np.isnan(measured) + STUCK * stuck + IMPOSSIBLE * far
            z[:] = cleaning.clean(measured, position, self.precision)
            return
        impossible, frozen = self.limits.impossible(raw, measured), self.limits.frozen(raw, position)
        measured[impossible] = measured[frozen] = np.nan
        leap, jumped = self.limits.jumps(measured, position)
        measured[leap] = np.nan
        np.isnan(measured, out=marks.view(bool))
        marks[cleaning.stuck_among(raw, position, frozen)] |= STUCK
        marks[impossible] |= IMPOSSIBLE
        marks[jumped] |= JUMPED
        z[:] = compress(measured, self.compression)

    def z_scores(self, raw: np.ndarray, lives: Lives) -> np.ndarray:
        """float32 [sensors, readings]."""
        inverse = np.divide(1, self.scale, out=np.zeros_like(self.scale), where=self.scale > 0)
        if len(self.conditions) == 1 and not self.slope.any():
            raw = raw - self.mean
            raw *= inverse
        else:
            points = self.conditions.points(lives.values(self.columns.settings))
            condition = self.conditions.assign(points)
            raw = raw - self.mean.take(condition, 1)
            for axis in np.flatnonzero(self.slope.any((0, 2))):
                raw -= self.slope[:, axis].take(condition, 1) * points[axis]
            raw *= inverse.take(condition, 1)
            # Without its settings, nobody knows what a reading means.
            raw[:, np.isnan(points).any(0)] = np.nan
        return np.clip(raw, -1e6, 1e6, out=np.empty(raw.shape, np.float32), casting="same_kind")


def fit_scaler(sample: Lives, columns: Columns) -> tuple[Scaler, dict[str, str]]:
    """From runs of consecutive training readings. Also returns the sensors left out, with the reason."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # NumPy warns of sensors with no values at all
        return _fit(sample, columns)


def _fit(sample: Lives, columns: Columns) -> tuple[Scaler, dict[str, str]]:
    raw, settings = sample.values(columns.sensors), sample.values(columns.settings)
    missing = np.isnan(raw).mean(1)
    stuck = cleaning.stuck(raw, sample.position)
    # A coarse sensor rests on one value in most units; a broken one does so in a few.
    sticks_in = np.logical_or.reduceat(stuck, sample.offsets[:-1], axis=1).mean(1)
    repeats = ((raw[:, 1:] == raw[:, :-1]) & ~stuck[:, 1:]).sum(1) / np.maximum(
        (~stuck & ~np.isnan(raw)).sum(1), 1
    )
    can_stick = (sticks_in < 0.4) & (repeats < 0.35)
    for back in range(cleaning.STUCK_AFTER + 1):  # the whole run, from its first value
        raw[:, : raw.shape[1] - back][stuck[:, back:] & can_stick[:, None]] = np.nan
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

    keep = scale.max(1) > 0
    dropped = {
        name: "no values"
        if share == 1
        else "flat" + " within each operating condition" * (len(conditions) > 1)
        for name, share, kept in zip(columns.sensors, missing, keep)
        if not kept
    }
    count = int(keep.sum())
    columns = replace(columns, sensors=tuple(name for name in columns.sensors if name not in dropped))
    scaler = Scaler(
        columns, conditions, mean[keep], scale[keep], slope[keep], can_stick[keep].astype(float),
        np.eye(count), np.zeros(count), np.zeros(count), missing[keep],
    )  # fmt: skip
    return (with_statistics(scaler, sample) if count else scaler), dropped


def with_statistics(scaler: Scaler, sample: Lives) -> Scaler:
    """The scaler with the limits, range and covariance of the z-scores that it gives for `sample`."""
    raw = sample.values(scaler.columns.sensors)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        zero = -scaler.mean.mean(1) / scaler.scale.max(1)
        limits = fit_limits(raw, scaler.z_scores(raw, sample), zero, sample)
    compression = scaler.compression
    scaler = replace(scaler, limits=limits, compression=np.ones((3, len(raw))))
    measured = scaler.transform(sample).measured
    scaler = replace(scaler, compression=fit_compression(measured) if compression is None else compression)
    present = ~np.isnan(measured)
    z = np.where(present, measured, 0).astype(float)
    low, high = np.quantile(z, [0.0005, 0.9995], axis=1)
    z = np.clip(z, low[:, None], high[:, None])
    covariance = z @ z.T / np.maximum(present.astype(float) @ present.T, 1)
    values, vectors = np.linalg.eigh(covariance)
    precision = (vectors / (np.maximum(values, 0) + 0.05)) @ vectors.T
    return replace(scaler, precision=precision, low=low, high=high)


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
