"""The one compiled pass over readings: it scales them, sets aside those that cannot be true, and filters the rest.

A reading is judged by itself and those before it, never by a later one. So a history can be advanced in pieces,
and gives the same state as in one go.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numba
import numpy as np

from rulray.features.limits import MARKERS, STUCK_AFTER

# No fastmath: it rounds the last few values of a loop in another way, which would tell a model that a life is ending.
compiled = numba.njit(cache=True, nogil=True, error_model="numpy")

FILTERS = 8  # exponential means of each sensor, from fast to slow
RECENT = 10  # readings whose flags are remembered
# What is known of a value, as bits. An absent one is missing, or counts as missing. JUMPED says that the level has
# just leapt and stayed there, as no sensor did in training.
ABSENT, STUCK, IMPOSSIBLE, JUMPED, UNLOGGED = 1, 2, 4, 8, 16
FLAG_BITS = 5

# A sensor's state. Levels are on the compressed scale and times in steps, unless they say otherwise.
LAST, SEEN, BASELINE = 0, 1, 2  # the latest value, the number of values, and the mean of the early ones
ROUGHNESS, UNSEEN = 3, 4  # the recent mean change from one value to the next, and share of missing ones
SINCE_CHANGE, SINCE_READ, SINCE_JUMP, REPEATS = 5, 6, 7, 8
FIRST_CHANGE = 9  # the age at which it left its first value; 0 until then
LOGGED_LEVEL = 10  # the recent z-score of what was logged, true or not
EARLIER, LOOKBACK = 11, 7  # so many plain z-scores, the newest first
MEANS = EARLIER + LOOKBACK
SENSOR_FIELDS = MEANS + FILTERS

# A life's state. Times are on the fleet's clock.
AGE, READINGS, FIRST_TIME, LAST_SLOT, CONFLICT_TIME, CONFLICT_AGE = range(6)
UNSURE_SHARE, UNSURE_RUN = 6, 7  # of readings at which nothing says whether the unit ran
OUTAGES, OUTAGE_FILTERS = 8, (2, 4, 6)  # the recent share of time that passed unread, at these filters' pace
LIFE_FIELDS = OUTAGES + len(OUTAGE_FILTERS)


class Rules(NamedTuple):
    """A scaler, its limits and the filters, as plain arrays."""

    mean: np.ndarray  # [sensors, conditions]
    inverse_scale: np.ndarray
    slope: np.ndarray  # [sensors, settings, conditions]
    seen: np.ndarray  # [2, sensors]; this and the next seven are those of `SensorLimits`
    bounds: np.ndarray
    step: np.ndarray
    shift: np.ndarray
    zero: np.ndarray
    fall: np.ndarray
    reads_zero: np.ndarray
    repeats: np.ndarray
    compression: np.ndarray  # [3, sensors]
    lags: np.ndarray  # [FILTERS] steps: how far back each mean reaches on average
    early: float  # steps that make the baseline
    smoothing: float  # of the window
    clock_step: float


class Readings(NamedTuple):
    offsets: np.ndarray  # [lives + 1]
    raw: np.ndarray  # [sensors, readings]
    condition: np.ndarray  # [readings], or -1 where the settings are missing
    settings: np.ndarray  # [settings, readings] z-scores of those that have a slope
    age: np.ndarray  # [readings]
    time: np.ndarray
    slot: np.ndarray
    conflict: np.ndarray
    unsure: np.ndarray


class Arrays(NamedTuple):
    """The state of some histories."""

    life: np.ndarray  # [histories, LIFE_FIELDS] float64
    sensors: np.ndarray  # [histories, sensors, SENSOR_FIELDS] float32
    raw: np.ndarray  # [histories, sensors] the last reading as it was logged
    flags: np.ndarray  # [histories, sensors] FLAG_BITS for each RECENT reading, the newest lowest
    window: np.ndarray  # [histories, sensors, readings] smoothed values, oldest first; for reference networks


@compiled
def soft_log(x: Any) -> Any:
    """Linear near 0 and all but logarithmic beyond: 8 sinh(asinh(x) / 8), which needs only square roots."""
    root = np.sqrt(np.sqrt(np.sqrt(np.abs(x) + np.sqrt(x * x + np.float32(1)))))
    return np.copysign(np.float32(4) * (root - np.float32(1) / root), x)


@compiled
def advance(
    rules: Rules, readings: Readings, start: Arrays, asked: np.ndarray, out: Arrays, measured: np.ndarray,
    flagged: np.ndarray,
) -> None:  # fmt: skip
    """From each life's `start`, through its readings. `out` gets the state just after each `asked` one.

    `asked` are rising indices. Unless they are empty, `measured` and `flagged` [sensors, readings] get each plain
    z-score, NaN where absent, and its flags.
    """
    longest = np.diff(readings.offsets).max()
    z = np.empty(longest, np.float32)
    flags = np.empty(longest, np.uint8)
    elapsed = np.empty(longest, np.float32)
    zeros, frozen = np.empty(longest, np.int32), np.empty(longest, np.int32)
    first_asked = np.searchsorted(asked, readings.offsets)
    for life in range(len(readings.offsets) - 1):
        first, count = readings.offsets[life], readings.offsets[life + 1] - readings.offsets[life]
        row, at = first_asked[life], asked[first_asked[life] : first_asked[life + 1]] - first
        if not measured.size:
            count = at[-1] + 1 if len(at) else 0
        span, fresh = slice(first, first + count), start.life[life, READINGS] == 0
        _advance_life(rules, readings, first, start.life[life], at, out.life[row:], elapsed[:count])
        _count_faults(
            rules, readings.raw, span, start.raw[life], start.sensors[life], zeros[:count], frozen[:count]
        )
        for sensor in range(len(readings.raw)):
            state, raw = start.sensors[life, sensor], readings.raw[sensor][span]
            _scale(rules, readings, sensor, first, raw, z[:count])
            _judge(
                rules, sensor, raw, z, flags, zeros, frozen, elapsed, state, start.raw[life, sensor],
                start.flags[life, sensor], fresh, at, out, row,
            )  # fmt: skip
            if measured.size:
                measured[sensor, span], flagged[sensor, span] = z[:count], flags[:count]
            centre, width, height = rules.compression[:, sensor]
            for i in range(count):
                z[i] = height * soft_log((z[i] - centre) / width)
            _filter(rules, z[:count], elapsed, readings.age[span], state, at, out.sensors[row:, sensor])
            if start.window.shape[2]:
                _slide(rules.smoothing, z[:count], start.window[life, sensor], at, out.window[row:, sensor])


@compiled
def _advance_life(
    rules: Rules, readings: Readings, first: int, start: np.ndarray, at: np.ndarray, out: np.ndarray,
    elapsed: np.ndarray,
) -> None:  # fmt: skip
    """Also fills `elapsed` with the steps of use before each reading."""
    state, taken = start.copy(), 0
    for i in range(len(elapsed)):
        reading = first + i
        if state[READINGS] == 0:
            state[FIRST_TIME], used, unread = readings.time[reading], 1.0, 0.0
        else:
            used, steps = readings.age[reading] - state[AGE], (readings.slot[reading] - state[LAST_SLOT])
            unread = np.rint(steps / rules.clock_step) - 1 if steps > 1.5 * rules.clock_step else 0.0
        elapsed[i], state[AGE], state[LAST_SLOT] = used, readings.age[reading], readings.slot[reading]
        state[READINGS] += 1
        if readings.conflict[reading]:
            state[CONFLICT_TIME], state[CONFLICT_AGE] = readings.time[reading], state[AGE]
        unsure, rate = readings.unsure[reading], used / (used + rules.lags[FILTERS - 1])
        state[UNSURE_SHARE] += max(rate, 1 / state[READINGS]) * (unsure - state[UNSURE_SHARE])
        state[UNSURE_RUN] = (state[UNSURE_RUN] + 1) * unsure
        for k, which in enumerate(OUTAGE_FILTERS):
            lag = rules.lags[which]
            state[OUTAGES + k] = (lag * state[OUTAGES + k] + unread) / (lag + unread + 1)
        if taken < len(at) and at[taken] == i:
            out[taken] = state
            taken += 1


@compiled
def _count_faults(
    rules: Rules,
    raw: np.ndarray,
    span: slice,
    last: np.ndarray,
    state: np.ndarray,
    zeros: np.ndarray,
    frozen: np.ndarray,
) -> None:
    """For each reading, whether it is a logger's row of zeros, and whether the whole row has frozen.

    That is where most sensors that never read 0 do, and where all that never rest have stopped.
    """
    zeros[:] = frozen[:] = 0
    never_zero = lively = 0
    for sensor in range(len(raw)):
        values = raw[sensor][span]
        if not rules.reads_zero[sensor]:
            never_zero += 1
            for i in range(len(values)):
                zeros[i] += values[i] == 0
        limit = rules.repeats[sensor]
        if limit > 0:
            lively += 1
            before, run = last[sensor], int(state[sensor, REPEATS])
            for i in range(len(values)):
                run = run + 1 if values[i] == before else 0
                before = values[i]
                frozen[i] += (run >= limit) & (before != 0)
    for i in range(len(zeros)):
        zeros[i], frozen[i] = 2 * zeros[i] > never_zero, (lively >= 2) & (frozen[i] == lively)


@compiled
def _scale(rules: Rules, readings: Readings, sensor: int, first: int, raw: np.ndarray, z: np.ndarray) -> None:
    mean, inverse_scale = rules.mean[sensor], rules.inverse_scale[sensor]
    for i in range(len(z)):
        condition = readings.condition[first + i]
        away = raw[i] - mean[condition] if condition >= 0 else np.nan
        for setting in range(len(readings.settings)):
            away -= rules.slope[sensor, setting, condition] * readings.settings[setting, first + i]
        score = away * inverse_scale[condition]
        z[i] = 1e6 if score > 1e6 else -1e6 if score < -1e6 else score


@compiled
def _judge(
    rules: Rules, sensor: int, raw: np.ndarray, z: np.ndarray, flags: np.ndarray, zeros: np.ndarray,
    frozen: np.ndarray, elapsed: np.ndarray, start: np.ndarray, before: float, recent: int, fresh: bool,
    at: np.ndarray, out: Arrays, row: int,
) -> None:  # fmt: skip
    """Sets `flags`, and makes `z` NaN where a value is impossible, frozen or a lone leap."""
    lowest, highest = np.float32(rules.seen[0, sensor]), np.float32(rules.seen[1, sensor])
    step, limit, never_zero = rules.step[sensor], rules.repeats[sensor], not rules.reads_zero[sensor]
    watched, taken = rules.shift[0, sensor] > 0, 0
    run, since_jump, level = int(start[REPEATS]), start[SINCE_JUMP], start[LOGGED_LEVEL]
    z1, z2, z3, z4, z5, z6, z7 = start[EARLIER:MEANS]
    for i in range(len(raw)):
        value, x, flag = raw[i], z[i], 0
        run = run + 1 if value == before else 0
        before = value
        if np.isnan(x):
            flag |= UNLOGGED
        else:
            bounded = min(max(x, np.float32(-10)), np.float32(10))
            level = bounded if np.isnan(level) else level + np.float32(0.2) * (bounded - level)
        if value == 0 and (never_zero or zeros[i]):
            flag |= IMPOSSIBLE
        if (x < lowest or x > highest) and (
            x < rules.bounds[0, sensor] or x > rules.bounds[1, sensor] or (value == MARKERS).any()
        ):
            flag |= IMPOSSIBLE
        has_frozen = (run >= limit and value != 0) if limit else frozen[i] > 0
        if has_frozen and run >= STUCK_AFTER:
            flag |= STUCK
        if has_frozen or flag & IMPOSSIBLE:
            x = np.float32(np.nan)
        # A leap is left out. If the next reading is nearer to it than to the one before, the level has jumped.
        leaps = abs(x - z1) > step and abs(x - z2) > step
        if abs(z1 - z2) > step and abs(z1 - z3) > step and abs(x - z1) < abs(x - z2):
            flag |= JUMPED
        # So it has if the last four readings all lie far below, or above, the four before them.
        if watched and abs(x - z4) > min(rules.shift[0, sensor], rules.shift[1, sensor]):
            floor, fall = min(z4, z5, z6, z7), min(z4, z5, z6, z7) - max(x, z1, z2, z3)
            falls = fall > max(rules.shift[0, sensor], rules.fall[sensor] * (floor - rules.zero[sensor]))
            rises = min(x, z1, z2, z3) - max(z4, z5, z6, z7) > rules.shift[1, sensor]
            if (falls or rises) and not np.isnan(z1 + z2 + z3 + z5 + z6 + z7):
                flag |= JUMPED
        z1, z2, z3, z4, z5, z6, z7 = x, z1, z2, z3, z4, z5, z6
        if leaps or np.isnan(x):
            flag, x = flag | ABSENT, np.float32(np.nan)
        z[i], flags[i] = x, flag
        since_jump = np.float32(0) if flag & JUMPED else since_jump + elapsed[i]
        for _ in range(RECENT if fresh and i == 0 else 1):  # a life's first reading stands for earlier ones
            recent = (recent << FLAG_BITS | flag) & (1 << FLAG_BITS * RECENT) - 1
        if taken < len(at) and at[taken] == i:
            state = out.sensors[row + taken, sensor]
            state[REPEATS], state[SINCE_JUMP], state[LOGGED_LEVEL] = run, since_jump, level
            for k, earlier in enumerate((z1, z2, z3, z4, z5, z6, z7)):
                state[EARLIER + k] = earlier
            out.raw[row + taken, sensor], out.flags[row + taken, sensor] = value, recent
            taken += 1


@compiled
def _filter(
    rules: Rules, z: np.ndarray, elapsed: np.ndarray, age: np.ndarray, start: np.ndarray, at: np.ndarray,
    out: np.ndarray,
) -> None:  # fmt: skip
    """A value counts for the time since the one before it. Until a mean's memory is full, all count alike."""
    one, zero, lags, taken = np.float32(1), np.float32(0), rules.lags, 0
    last, seen, baseline, roughness, unseen, since_change, since_read = start[: SINCE_READ + 1]
    means, first_change = start[MEANS:].copy(), start[FIRST_CHANGE]
    for i in range(len(z)):
        x, missing = z[i], np.isnan(z[i])
        since_change, since_read = since_change + elapsed[i], since_read + elapsed[i]
        unseen += elapsed[i] / (elapsed[i] + lags[4]) * (np.float32(missing) - unseen)
        if not missing:
            if seen:
                roughness += max(since_read / (since_read + lags[2]), one / seen) * (
                    abs(x - last) - roughness
                )
                if x != last:
                    since_change, first_change = zero, first_change or np.float32(age[i])
            seen += one
            even = one / seen
            for k in range(FILTERS):
                means[k] += max(since_read / (since_read + lags[k]), even) * (x - means[k])
            if age[i] < rules.early or seen <= 2:
                baseline += even * (x - baseline)
            last, since_read = x, zero
        if taken < len(at) and at[taken] == i:
            for k, value in enumerate((last, seen, baseline, roughness, unseen, since_change, since_read)):
                out[taken, k] = value
            out[taken, FIRST_CHANGE] = first_change
            for k in range(FILTERS):
                out[taken, MEANS + k] = means[k]
            taken += 1


@compiled
def _slide(smoothing: float, z: np.ndarray, start: np.ndarray, at: np.ndarray, out: np.ndarray) -> None:
    """A missing value leaves the smoothed one as it was. Before a sensor's first value there is NaN."""
    path = np.concatenate((start, z))
    for i in range(len(start), len(path)):
        if np.isnan(path[i]):
            path[i] = path[i - 1]
        elif not np.isnan(path[i - 1]):
            path[i] = path[i - 1] + smoothing * (path[i] - path[i - 1])
    for taken, i in enumerate(at):
        out[taken] = path[i + 1 : i + 1 + len(start)]
