"""Repairs to sensor series [sensors, readings]. Each looks back a fixed number of readings, never ahead.

`position` [readings] counts from 0 in each life, so that nothing reaches into the life before.
"""

from __future__ import annotations

import math

import numpy as np

from rulray.features.limits import STUCK_AFTER

CARRY = 5  # readings for which a last value stands in
LOOKBACK = STUCK_AFTER + 2 * CARRY + 2  # earlier readings that can change a cleaned value
SPIKE = 4.0  # z-score away from both of the two readings before
FIRST_SPIKE = 6.0  # z-score, for the two readings that have nothing before them
LIMIT = 10.0  # z-score
Places = tuple[np.ndarray, np.ndarray]  # the sensor and the reading of some values


def stuck(raw: np.ndarray, position: np.ndarray) -> np.ndarray:
    """True where a value equals the STUCK_AFTER before it."""
    return lasting(repeated(raw), STUCK_AFTER) & (position >= STUCK_AFTER)


def stuck_among(raw: np.ndarray, position: np.ndarray, places: Places) -> Places:
    """Those of `places` that are `stuck`."""
    sensor, reading = (axis[position[places[1]] >= STUCK_AFTER] for axis in places)
    for back in range(STUCK_AFTER, 0, -1) if len(sensor) else ():
        same = raw[sensor, reading - back] == raw[sensor, reading]
        sensor, reading = sensor[same], reading[same]
    return sensor, reading


def repeated(raw: np.ndarray) -> np.ndarray:
    """True where a value equals the one before it, even in the life before."""
    same = np.zeros(raw.shape, bool)
    np.equal(raw[:, 1:], raw[:, :-1], out=same[:, 1:])
    return same


def lasting(run: np.ndarray, readings: int) -> np.ndarray:
    """Leaves `run`, whose first reading is false, true only where it has been true for so many readings."""
    covered = 1
    while covered < readings:
        shift = min(covered, readings - covered)
        run[:, shift:] = run[:, shift:] & run[:, :-shift]
        covered += shift
    return run


def where(mask: np.ndarray) -> Places:
    """np.nonzero, which is many times slower in two dimensions than in one."""
    return np.divmod(np.flatnonzero(mask), max(mask.shape[1], 1))


def fill(z: np.ndarray, position: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """Short gaps take the last value; longer ones what the other sensors imply. `z` is left as it is."""
    sensor, reading = where(np.isnan(z))
    if not len(sensor):
        return z
    filled = z.copy()
    for back in range(1, CARRY + 1):
        earlier = np.where(position[reading] >= back, z[sensor, np.maximum(reading - back, 0)], np.nan)
        filled[sensor, reading] = earlier
        sensor, reading = sensor[np.isnan(earlier)], reading[np.isnan(earlier)]
    if len(reading):
        gaps = np.unique(reading)
        filled[:, gaps] = _implied(filled[:, gaps].astype(float), precision)
    return filled


def _implied(z: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """The Gaussian mean of the missing values given the rest, by conjugate gradients on all readings at once."""
    missing = np.isnan(z)
    z = np.where(missing, 0.0, np.clip(z, -LIMIT, LIMIT))
    residual = -(precision @ z) * missing
    direction, size = residual, (residual**2).sum(0)
    for _ in range(8):
        if size.max() < 1e-16:
            break
        pushed = (precision @ direction) * missing
        step = size / ((direction * pushed).sum(0) + 1e-30)
        z, residual = z + step * direction, residual - step * pushed
        size, before = (residual**2).sum(0), size
        direction = residual + size / (before + 1e-30) * direction
    return z


def spikes(z: np.ndarray, position: np.ndarray) -> Places:
    """Sensor and reading of each lone wild value. A lasting jump loses only its first reading."""
    jump = np.abs(z[:, 1:] - z[:, :-1]) > SPIKE
    sensor, reading = where(jump)
    reading += 1
    wild = (position[reading] >= 2) & (np.abs(z[sensor, reading] - z[sensor, reading - 2]) > SPIKE)
    early = np.flatnonzero(position < 2)
    early_sensor, index = np.nonzero(np.abs(z[:, early]) > FIRST_SPIKE)
    return np.concatenate([sensor[wild], early_sensor]), np.concatenate([reading[wild], early[index]])


def clean(z: np.ndarray, position: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """Finite and bounded. `z` is left as it is."""
    filled = fill(z, position, precision)
    wild = spikes(filled, position)
    if len(wild[0]):
        z = z.copy()
        z[wild] = np.nan
        filled = fill(z, position, precision)
    return np.clip(filled, -LIMIT, LIMIT)


def smoothing_span(alpha: float) -> int:
    """A power of two, beyond which the weights are below float32's precision."""
    return 0 if alpha == 1 else 2 ** math.ceil(math.log2(max(math.log(1e-7) / math.log(1 - alpha), 1)))


def smooth(z: np.ndarray, position: np.ndarray, alpha: float) -> np.ndarray:
    """s = alpha * z + (1 - alpha) * the s before, starting at the life's first value."""
    if alpha == 1:
        return z
    total = np.where(position == 0, z, alpha * z).astype(z.dtype)
    reach = 1
    while reach < min(smoothing_span(alpha), z.shape[1]):
        weight = ((1 - alpha) ** reach * (position[reach:] >= reach)).astype(z.dtype)
        total[:, reach:] += total[:, :-reach] * weight
        reach *= 2
    return total
