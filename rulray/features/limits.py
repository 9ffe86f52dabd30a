"""What each sensor can really read, learnt from the training fleet. Anything else counts as missing.

A reading is judged by itself and the few before it, never by a later one. Arrays are [sensors, readings].
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rulray.core.records import Array
from rulray.features.cleaning import STUCK_AFTER, Places, lasting, repeated, where
from rulray.fleet.lives import Lives

# What loggers write in place of a reading.
MARKERS = np.array([-99999, -32768, -32767, -9999, -999, -99, -1, 999, 9999, 32767, 65535, 99999], float)
# Training values are bad if this many times the others' reach from the middle lies empty before them.
GAP = 1.5
LATE = 0.15  # the last share of a life, where such values are the failure setting in
HEAVY = 5.0  # a tail is heavy if it reaches this many times as far as the usual values spread
JUMP = 2.0  # times the largest step in training
BURST_FALL = 0.8  # the share of its level that a sensor that soars may lose when a burst ends


@dataclass(frozen=True)
class Limits:
    """[sensors]; levels and steps are z-scores."""

    seen: Array  # [2, sensors] the extremes of the training fleet, without its own bad values
    bounds: Array  # [2, sensors] beyond which a value is impossible
    step: Array  # the largest believable change from one reading to the next
    shift: Array  # [2, sensors] the largest believable lasting fall and rise; 0 where the bounds say enough
    zero: Array  # a reading of 0
    fall: Array  # a share of the level that is a believable lasting fall too
    reads_zero: Array  # 1 if an exact 0 is a usual reading
    repeats: Array  # of one value, after which the sensor has frozen; 0 for one that may rest

    @property
    def lookback(self) -> int:
        """The earlier readings that can change how a value is judged. A jump is judged by values that may be frozen."""
        return max(STUCK_AFTER, int(self.repeats.max()) + (7 if (self.shift[0] > 0).any() else 3))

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


def _repeats(raw: np.ndarray, position: np.ndarray) -> tuple[np.ndarray, ...]:
    """Sensor and reading of each value other than 0 that equals the one before, and which repeat it is."""
    sensor, reading = where(repeated(raw))
    real = (position[reading] > 0) & (raw[sensor, reading] != 0)
    sensor, reading = sensor[real], reading[real]
    return sensor, reading, _in_a_row(sensor * raw.shape[1] + reading)


def _in_a_row(numbers: np.ndarray) -> np.ndarray:
    """For each of these rising numbers, how many consecutive ones end with it."""
    index = np.arange(len(numbers))
    return np.asarray(index - np.maximum.accumulate(index * (np.diff(numbers, prepend=-2) != 1)) + 1)


def _shifts(z: np.ndarray, position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[2, sensors, readings] how far the last four readings all lie below, and above, the four before them.

    Also gives the lowest of those earlier four.
    """
    both = np.zeros((3, *z.shape), z.dtype)
    low, high = (of(of(z[:, :-3], z[:, 1:-2]), of(z[:, 2:-1], z[:, 3:])) for of in (np.minimum, np.maximum))
    both[:, :, 7:] = low[:, :-4] - high[:, 4:], low[:, 4:] - high[:, :-4], low[:, :-4]
    return both[:2] * (position >= 7), both[2]


def fit_limits(raw: np.ndarray, z: np.ndarray, zero: np.ndarray, sample: Lives) -> Limits:
    """`sample` holds runs of consecutive training readings, whose values are `raw`, or `z` as z-scores.

    `zero` [sensors] is the z-score of a reading of 0.
    """
    position, count = sample.position, np.maximum((~np.isnan(raw)).sum(1), 1)
    ordinary = ~np.isin(raw, MARKERS)
    spans_zero = ((raw < 0) & ordinary).any(1) & ((raw > 0) & ordinary).any(1)
    reads_zero = spans_zero | ((raw == 0).sum(1) > 0.002 * count)
    z = np.where(_dropouts(raw, reads_zero), np.nan, z)
    late = sample.failed[sample.life] & (sample.remaining <= LATE * sample.span[sample.life])
    unit = np.unique(sample.unit, return_inverse=True)[1][sample.life]
    varied = ordinary & (raw != 0)
    seen = np.array(
        [[side * _reach(side * of, late, unit, kept) for of, kept in zip(z, varied)] for side in (-1, 1)]
    )
    z = np.where((z < seen[0, :, None]) | (z > seen[1, :, None]), np.nan, z)

    step = np.nan_to_num(np.abs(np.diff(z)) * (position[1:] > 0)).max(1, initial=0)
    low, middle, high = np.nan_to_num(np.nanquantile(z, [0.1, 0.5, 0.9], axis=1))
    reach = np.abs(seen - middle)
    # A smooth sensor stays near its range. One that has been seen to soar may go much further, and where most
    # sensors soar, so may the rest.
    spread = np.maximum(high - low, 1e-9)
    soars = np.maximum(reach / spread, np.median(np.minimum(reach / spread, 100), 1, keepdims=True))
    margin = np.maximum(0.5 * reach.sum(0) + 1, 8 * soars * spread * (soars > HEAVY))
    margin[1] = np.where(high == low, np.maximum(margin[1], 100 * reach[1]), margin[1])  # a counter of errors
    step = JUMP * np.maximum(step, np.where(margin.max(0) > reach.sum(0) + 1, margin.max(0) / JUMP, 0.05))

    # Where a third of the usual value is still possible, a change of units shows only as a shift of the level.
    shift = JUMP * np.nan_to_num(_shifts(z, position)[0]).max(2, initial=0)
    shift = np.maximum(shift, np.where(soars > HEAVY, margin, 0) * [[0], [1]] + 0.1 * reach.sum(0))
    shift *= 2 / 3 * np.abs(middle - zero) < reach[0] + margin[0]

    # A coarse sensor rests on one value in most units; a broken one does so in a few.
    sensor, reading, run = _repeats(raw, position)
    chance = np.bincount(sensor[run <= STUCK_AFTER], minlength=len(raw)) / np.maximum((raw != 0).sum(1), 1)
    rests = np.unique(np.stack([sensor, sample.life[reading]])[:, run == STUCK_AFTER], axis=1)[0]
    lively = (chance < 0.35) & (np.bincount(rests, minlength=len(raw)) < 0.02 * len(sample) + 1)
    repeats = np.ceil(np.log(1e-4) / np.log(np.clip(chance, 1e-5, 0.35))) * lively
    bounds, fall = seen + margin * [[-1], [1]], BURST_FALL * (soars[1] > HEAVY)
    return Limits(seen, bounds, step, shift, zero, fall, reads_zero.astype(float), repeats)


def _reach(z: np.ndarray, late: np.ndarray, unit: np.ndarray, varied: np.ndarray) -> float:
    """The highest of one sensor's values [readings] that is no fault. `varied` are those that are no marker."""
    distinct = np.unique(z[~np.isnan(z)]).astype(float)  # so that a marker counts once, however common it is
    if len(distinct) < 10:
        return float(distinct[-1]) if len(distinct) else 0.0
    core = int(0.95 * (len(distinct) - 1))
    tail, middle = distinct[core:], distinct[(len(distinct) - 1) // 2]
    for edge in tail[:-1][np.diff(tail) > GAP * (tail[:-1] - middle)]:
        beyond = (z > edge) & varied
        # They are real if they precede several failures, or if they are how some unit always reads.
        wear = len(np.unique(unit[beyond & late])) >= 2 and late[beyond].mean() > 0.7
        own = 2 * np.bincount(unit[beyond], minlength=unit.max() + 1) > np.bincount(unit)
        if not (wear or own.any()):
            return float(edge)
    return float(tail[-1])
