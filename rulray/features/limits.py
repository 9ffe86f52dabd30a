"""What each sensor can really read, learnt from the training fleet. Anything else counts as missing.

`kernel` applies these limits. Arrays are [sensors, readings].
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from rulray.core.stored import Array
from rulray.fleet.lives import Lives

# What loggers write in place of a reading.
MARKERS = np.array([-99999, -32768, -32767, -9999, -999, -99, -1, 999, 9999, 32767, 65535, 99999], float)
# Training values are bad if this many times the others' reach from the middle lies empty before them.
GAP = 1.5
LATE = 0.15  # the last share of a life, where such values are the failure setting in
HEAVY = 5.0  # a tail is heavy if it reaches this many times as far as the usual values spread
JUMP = 2.0  # times the largest step in training
STUCK_AFTER = 10  # repeats of one value
DEAD_AFTER, LUCK = 10, 1e-6  # missing values in a row, and the chance under which so many are no accident
UNFITTED = 3  # training units without a sensor, from which on a unit may well lack it
ROOM = 3.0  # times the range that one failure shows
BURST_FALL = 0.8  # the share of its level that a sensor that soars may lose when a burst ends


@dataclass(frozen=True)
class SensorLimits:
    """What each sensor can plausibly read. Arrays are [sensors]; levels and steps are z-scores."""

    seen: Array  # [2, sensors] the extremes of the training fleet, without its own bad values
    bounds: Array  # [2, sensors] beyond which a value is impossible
    step: Array  # the largest believable change from one reading to the next
    shift: Array  # [2, sensors] the largest believable lasting fall and rise; 0 where the bounds say enough
    zero: Array  # a reading of 0
    fall: Array  # a share of the level that is a believable lasting fall too
    reads_zero: Array  # 1 if an exact 0 is a usual reading
    repeats: Array  # of one value, after which the sensor has frozen; 0 for one that may rest
    silence: Array  # missing values in a row, after which the sensor is dead
    optional: Array  # 1 if some makes never report it
    # [3, sensors] the centre, width and height of a scale that is linear over the usual range and logarithmic
    # beyond. A counter that leaves zero and a vibration that grows twentyfold then both stay visible.
    compression: Array

    def with_room(self, failures: int, enough: int) -> SensorLimits:
        """These limits, widened for a small fleet.

        A few lives show only part of what worn units read, so the limits are wider until there are `enough`.
        """
        share = max(ROOM / max(failures, 1) - ROOM / enough, 0)
        bounds = self.bounds + share * np.diff(self.seen, axis=0) * [[-1], [1]]
        return replace(self, bounds=bounds, step=self.step * (1 + share), shift=self.shift * (1 + share))


def dead_after(missing: np.ndarray | float) -> np.ndarray:
    """How many values in a row a sensor must lack to be dead, if it usually lacks this share of them."""
    return np.asarray(
        np.maximum(np.ceil(np.log(LUCK) / np.log(np.clip(missing, 1e-9, 1 - 1e-9))), DEAD_AFTER)
    )


def silences(raw: np.ndarray, sample: Lives) -> tuple[np.ndarray, np.ndarray]:
    """[sensors] `dead_after` in the lives that report each, and whether several units never do."""
    read = np.add.reduceat(~np.isnan(raw), sample.offsets[:-1], axis=1, dtype=int)
    silence = dead_after(1 - read.sum(1) / np.maximum((read > 0) @ sample.lengths, 1))
    units = [set(sample.unit[(own == 0) & (sample.lengths >= least)]) for own, least in zip(read, silence)]
    never = [len(without.difference(sample.unit[own > 0])) for without, own in zip(units, read)]
    return silence, np.array(never) >= UNFITTED


def freezes(raw: np.ndarray, sample: Lives) -> tuple[np.ndarray, np.ndarray]:
    """[sensors] the repeats after which each has frozen, or 0; and [sensors, readings] where one is stuck.

    A coarse sensor or a counter rests in many of the units that read anything but 0, and never counts as frozen.
    A broken one does so in a few.
    """
    same = (raw[:, 1:] == raw[:, :-1]) & (raw[:, 1:] != 0) & (sample.position[1:] > 0)
    sensor, before = np.nonzero(same)
    index, begins = np.arange(len(sensor)), np.diff(sensor * raw.shape[1] + before, prepend=-2) != 1
    reading, run = before + 1, index - np.maximum.accumulate(index * begins) + 1
    read = (raw != 0) & ~np.isnan(raw)
    lives = np.logical_or.reduceat(read, sample.offsets[:-1], axis=1).sum(1)
    read[sensor[run > STUCK_AFTER], reading[run > STUCK_AFTER]] = False
    chance = np.bincount(sensor[run <= STUCK_AFTER], minlength=len(raw)) / np.maximum(read.sum(1), 1)
    resting = np.unique(np.stack([sensor, sample.life[reading]])[:, run == STUCK_AFTER], axis=1)[0]
    rests = (chance >= 0.35) | (np.bincount(resting, minlength=len(raw)) >= 0.02 * lives + 1)
    stuck, long = np.zeros(raw.shape, bool), (run >= STUCK_AFTER) & ~rests[sensor]
    for back in range(STUCK_AFTER + 1):  # the whole run, from its first value
        stuck[sensor[long], reading[long] - back] = True
    return np.ceil(np.log(1e-4) / np.log(np.clip(chance, 1e-5, 0.35))) * ~rests, stuck


def _dropouts(raw: np.ndarray, reads_zero: np.ndarray) -> np.ndarray:
    """Exact zeros of sensors that never read one; and where most of those read one, every zero in the row."""
    zero = raw == 0
    if reads_zero.any() and zero.any():
        zero[reads_zero] &= 2 * zero[~reads_zero].sum(0) > (~reads_zero).sum()
    return zero


def _shifts(z: np.ndarray, position: np.ndarray) -> np.ndarray:
    """[2, sensors, readings] how far the last four readings all lie below, and above, the four before them."""
    both = np.zeros((2, *z.shape), z.dtype)
    low, high = (
        pick(pick(z[:, :-3], z[:, 1:-2]), pick(z[:, 2:-1], z[:, 3:])) for pick in (np.minimum, np.maximum)
    )
    both[:, :, 7:] = low[:, :-4] - high[:, 4:], low[:, 4:] - high[:, :-4]
    return np.asarray(both * (position >= 7))


def fit_limits(raw: np.ndarray, z: np.ndarray, zero: np.ndarray, sample: Lives) -> SensorLimits:
    """The limits that a sample of the training fleet shows.

    `sample` holds runs of consecutive training readings, whose values are `raw`, or `z` as z-scores. `zero` [sensors]
    is the z-score of a reading of 0.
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
        [[side * _reach(side * row, late, unit, kept) for row, kept in zip(z, varied)] for side in (-1, 1)]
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
    shift = JUMP * np.nan_to_num(_shifts(z, position)).max(2, initial=0)
    shift = np.maximum(shift, np.where(soars > HEAVY, margin, 0) * [[0], [1]] + 0.1 * reach.sum(0))
    shift *= 2 / 3 * np.abs(middle - zero) < reach[0] + margin[0]

    repeats, (silence, optional) = freezes(raw, sample)[0], silences(raw, sample)
    bounds, fall = seen + margin * [[-1], [1]], BURST_FALL * (soars[1] > HEAVY)
    compression = np.reshape(
        [_compression(values[~np.isnan(values)].astype(float)) for values in z], (-1, 3)
    ).T
    return SensorLimits(
        seen, bounds, step, shift, zero, fall, 1.0 * reads_zero, repeats, silence, 1.0 * optional, compression
    )


def _compression(z: np.ndarray) -> tuple[float, float, float]:
    low, centre, high = np.quantile(z, [0.1, 0.5, 0.9]) if len(z) else (0, 0, 0)
    away = np.abs(z - centre)[z != centre]
    if not len(away):
        return 0.0, 2.0, 2.0
    width = 2 * max((high - low) / 2.56 or np.quantile(away, 0.25), 1e-4)
    return centre, width, min(2, 1 / np.arcsinh((z - centre) / width).std())


def _reach(z: np.ndarray, late: np.ndarray, unit: np.ndarray, varied: np.ndarray) -> float:
    """The highest of one sensor's values [readings] that is no fault. `varied` are those that are no marker."""
    distinct = np.unique(z[~np.isnan(z)]).astype(float)  # so that a marker counts once, however common it is
    if len(distinct) < 10:
        return float(distinct[-1]) if len(distinct) else 0.0
    core = int(0.95 * (len(distinct) - 1))
    tail, middle = distinct[core:], distinct[(len(distinct) - 1) // 2]
    for edge in tail[:-1][np.diff(tail) > GAP * (tail[:-1] - middle)]:
        beyond = (z > edge) & varied
        # They are real if they precede several failures, or the only one, or if some unit always reads so.
        failures, all_failures = (len(np.unique(unit[which])) for which in (beyond & late, late))
        wear = failures >= min(all_failures, 2) and late[beyond].sum() > 0.7 * beyond.sum()
        own = 2 * np.bincount(unit[beyond], minlength=unit.max() + 1) > np.bincount(unit)
        if not (wear or own.any()):
            return float(edge)
    return float(tail[-1])
