"""Which readings a model of format 2 sets aside.

A reading is judged by itself and the few before it, never by a later one. Arrays are [sensors, readings].
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rulray.core.stored import Array
from rulray.models.legacy.cleaning import STUCK_AFTER, Places, lasting, repeated, where

# What loggers write in place of a reading.
MARKERS = np.array([-99999, -32768, -32767, -9999, -999, -99, -1, 999, 9999, 32767, 65535, 99999], float)


@dataclass(frozen=True)
class StoredLimits:
    """What each sensor can plausibly read. Arrays are [sensors]; levels and steps are z-scores."""

    seen: Array  # [2, sensors] the extremes of the training fleet, without its own bad values
    bounds: Array  # [2, sensors] beyond which a value is impossible
    step: Array  # the largest believable change from one reading to the next
    shift: Array  # [2, sensors] the largest believable lasting fall and rise; 0 where the bounds say enough
    zero: Array  # a reading of 0
    fall: Array  # a share of the level that is a believable lasting fall too
    reads_zero: Array  # 1 if an exact 0 is a usual reading
    repeats: Array  # of one value, after which the sensor has frozen; 0 for one that may rest

    def impossible(self, raw: np.ndarray, z: np.ndarray) -> Places:
        low, high = self.seen.astype(z.dtype)[..., None]
        sensor, reading = where((z < low) | (z > high))
        value = z[sensor, reading]
        far = (value < self.bounds[0, sensor]) | (value > self.bounds[1, sensor])
        far |= (raw[sensor, reading, None] == MARKERS).any(1)
        return _both((sensor[far], reading[far]), where(_dropouts(raw, self.reads_zero > 0)))

    def frozen(self, raw: np.ndarray, position: np.ndarray) -> Places:
        """Values repeated too often for chance. If every lively sensor has frozen, the whole row has."""
        lively, same = self.repeats > 0, repeated(raw)
        same[~lively] = same[:, position == 0] = False
        sensor, reading = where(lasting(same, shortest := int(self.repeats[lively].min(initial=STUCK_AFTER))))
        # Each of these ends a run that is long enough for some sensor; in a row of them, the run goes on.
        run = _in_a_row(sensor * raw.shape[1] + reading) + shortest - 1
        kept = (run >= self.repeats[sensor]) & (raw[sensor, reading] != 0)
        sensor, reading = sensor[kept], reading[kept]
        if lively.sum() < 2 or lively.all():
            return sensor, reading
        rows, resting = np.flatnonzero(np.bincount(reading) == lively.sum()), np.flatnonzero(~lively)
        return _both((sensor, reading), (resting.repeat(len(rows)), np.tile(rows, len(resting))))

    def jumps(self, z: np.ndarray, position: np.ndarray) -> tuple[Places, Places]:
        """Readings that leap from the two before them, and those that show such a leap to have lasted."""
        change = z[:, 1:] - z[:, :-1]
        sensor, reading = where(np.abs(change, out=change) > self.step[:, None].astype(z.dtype))
        sensor, reading = sensor[position[reading + 1] >= 2], reading[position[reading + 1] >= 2] + 1
        away = np.abs(z[sensor, reading] - z[sensor, reading - 2]) > self.step[sensor]
        sensor, reading = sensor[away], reading[away]
        after = np.minimum(reading + 1, z.shape[1] - 1)
        then = z[sensor, after]
        stays = np.abs(then - z[sensor, reading]) < np.abs(then - z[sensor, reading - 1])
        stays &= position[after] > position[reading]
        lasts = sensor[stays], after[stays]
        if len(watched := np.flatnonzero(self.shift[0] > 0)):
            shifts, level = _shifts(z[watched], position)
            falls, rises = shifts > self.shift[:, watched, None]
            falls &= shifts[0] > self.fall[watched, None] * (level - self.zero[watched, None])
            shifted, at = where(falls | rises)
            lasts = _both(lasts, (watched[shifted], at))
        return (sensor, reading), lasts


def _both(places: Places, more: Places) -> Places:
    return np.concatenate([places[0], more[0]]), np.concatenate([places[1], more[1]])


def _dropouts(raw: np.ndarray, reads_zero: np.ndarray) -> np.ndarray:
    """Exact zeros of sensors that never read one; and where most of those read one, every zero in the row."""
    zero = raw == 0
    if reads_zero.any() and zero.any():
        zero[reads_zero] &= 2 * zero[~reads_zero].sum(0) > (~reads_zero).sum()
    return zero


def _in_a_row(numbers: np.ndarray) -> np.ndarray:
    """For each of these rising numbers, how many consecutive ones end with it."""
    index = np.arange(len(numbers))
    return np.asarray(index - np.maximum.accumulate(index * (np.diff(numbers, prepend=-2) != 1)) + 1)


def _shifts(z: np.ndarray, position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[2, sensors, readings] how far the last four readings all lie below, and above, the four before them.

    Also gives the lowest of those earlier four.
    """
    both = np.zeros((3, *z.shape), z.dtype)
    low, high = (
        extreme(extreme(z[:, :-3], z[:, 1:-2]), extreme(z[:, 2:-1], z[:, 3:]))
        for extreme in (np.minimum, np.maximum)
    )
    both[:, :, 7:] = low[:, :-4] - high[:, 4:], low[:, 4:] - high[:, :-4], low[:, :-4]
    return both[:2] * (position >= 7), both[2]
