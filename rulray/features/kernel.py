"""The one compiled pass over readings: it scales them, sets aside those that cannot be true, and filters the rest.

A reading is judged by itself and those before it, never by a later one. So a history can be advanced in pieces,
and gives the same state as in one go.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from rulray.features import watch
from rulray.features.lanes import (
    LANES,
    compiled,
    least,
    load,
    most,
    single,
    soft_log,
    some,
    store,
    where,
    within,
)
from rulray.features.limits import MARKERS, STUCK_AFTER

FILTERS = 8  # exponential means of each sensor, from fast to slow
TILE = 128  # readings of LANES sensors that are worked on together
RECENT = 10  # readings whose flags are remembered
# What is known of a value, as bits. An absent one is missing, or counts as missing. JUMPED says that the level has
# just leapt and stayed there, as no sensor did in training.
ABSENT, STUCK, IMPOSSIBLE, JUMPED, UNLOGGED = 1, 2, 4, 8, 16
FLAG_BITS = 5
# Within a tile only: the level jumped not long ago; and it is no measurement at all, unlike one that is far out.
SETTLING, VOID = 1 << FLAG_BITS, 2 << FLAG_BITS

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


# What is fixed about a sensor: its `SensorLimits`.
LOWEST, HIGHEST, LOWER_BOUND, UPPER_BOUND, STEP, SHIFT_DOWN, SHIFT_UP, ZERO, FALL = range(9)
READS_ZERO, FREEZES_AFTER, CENTRE, WIDTH, HEIGHT = range(9, 14)
_MARKERS = tuple(MARKERS.astype("f4"))


class KernelRules(NamedTuple):
    """A scaler, its limits and the filters, as plain arrays. Sensors lie in blocks of LANES."""

    mean: np.ndarray  # [blocks, conditions, LANES]
    inverse_scale: np.ndarray
    slope: np.ndarray  # [blocks, conditions, settings, LANES]
    limits: np.ndarray  # [blocks, fields, LANES]
    lags: tuple[np.float32, ...]  # [FILTERS] steps: how far back each mean reaches on average
    early: float  # steps that make the baseline
    smoothing: float  # of the window
    clock_step: float
    normal: watch.AlertRules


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
    context: watch.ReadingContext


class StateArrays(NamedTuple):
    """The state of some histories."""

    life: np.ndarray  # [histories, LIFE_FIELDS] float64
    sensors: np.ndarray  # [histories, sensors, SENSOR_FIELDS] float32
    raw: np.ndarray  # [histories, sensors] the last reading as it was logged
    flags: np.ndarray  # [histories, sensors] FLAG_BITS for each RECENT reading, the newest lowest
    window: np.ndarray  # [histories, sensors, readings] smoothed values, oldest first; for reference networks
    watch: np.ndarray  # [histories, sensors, watch.FIELDS], or no fields if normal behaviour is not known


@compiled
def advance(
    rules: KernelRules, readings: Readings, start: StateArrays, asked: np.ndarray, out: StateArrays,
    measured: np.ndarray, flagged: np.ndarray, traced: np.ndarray,
) -> None:  # fmt: skip
    """Take each life from its `start` through its readings. `out` gets the state just after each `asked` one.

    `asked` are rising indices. Unless they are empty, `measured` and `flagged` [sensors, readings] get each plain
    z-score, NaN where absent, and its flags, and `traced` [3, readings, sensors] the trace of `watch.watch`.
    """
    longest, sensors = (readings.offsets[1:] - readings.offsets[:-1]).max(), len(readings.raw)
    elapsed, zeros, frozen = (
        np.empty(longest, np.float32),
        np.empty(longest, np.int32),
        np.empty(longest, np.bool_),
    )
    state, recent = np.zeros((SENSOR_FIELDS, LANES), np.float32), np.zeros(LANES, np.int64)
    raw = np.zeros((1 + TILE, LANES))  # the first row holds the reading before the tile
    z, flags = np.empty((TILE, LANES), np.float32), np.empty((TILE, LANES), np.float32)
    rates = np.empty((FILTERS, LANES), np.float32)
    watched, since = np.zeros((watch.FIELDS, LANES), np.float32), np.empty(TILE, np.float32)
    trace = np.empty((TILE if traced.size else 0, 3, LANES), np.float32)
    first_asked = np.searchsorted(asked, readings.offsets)
    for life in range(len(readings.offsets) - 1):
        first, count = readings.offsets[life], readings.offsets[life + 1] - readings.offsets[life]
        row, at = first_asked[life], asked[first_asked[life] : first_asked[life + 1]] - first
        if not measured.size:
            count = at[-1] + 1 if len(at) else 0
        _advance_life(rules, readings, first, start.life[life], at, out.life[row:], elapsed[:count])
        fresh = start.life[life, READINGS] == 0
        began = readings.time[first] if fresh else start.life[life, FIRST_TIME]
        _find_zeros(rules.limits, readings.raw, first, zeros[:count])
        _find_frozen(rules.limits, readings.raw, first, start.raw[life], start.sensors[life], frozen[:count])
        for block in range(len(rules.limits) if count else 0):
            lowest, done, taken = block * LANES, 0, 0
            lanes, limits = min(sensors - lowest, LANES), rules.limits[block]
            window = start.window[life, lowest : lowest + lanes].copy()
            for j in range(lanes):
                raw[0, j], recent[j] = start.raw[life, lowest + j], start.flags[life, lowest + j]
                for field in range(SENSOR_FIELDS):
                    state[field, j] = start.sensors[life, lowest + j, field]
                for field in range(start.watch.shape[2]):
                    watched[field, j] = start.watch[life, lowest + j, field]
            while done < count:
                stop = min(done + TILE, at[taken] + 1 if taken < len(at) else count)
                size, span = stop - done, slice(first + done, first + stop)
                for j in range(lanes):
                    values = readings.raw[lowest + j][span]
                    for i in range(size):
                        raw[1 + i, j] = values[i]
                _scale(rules, block, readings.condition[span], readings.settings, first + done, raw, z)
                _judge(
                    limits,
                    rules.early,
                    raw,
                    z,
                    flags,
                    zeros[done:stop],
                    frozen[done:stop],
                    elapsed[done:stop],
                    state,
                )
                _remember(flags[:size], recent, done == 0 and fresh)
                if start.watch.shape[2]:
                    for i in range(size):
                        since[i] = (readings.time[first + done + i] - began) / rules.clock_step
                    watch.watch(
                        rules.normal, block, readings.context, first + done, raw, flags, VOID, elapsed[done:stop],
                        since, watched, trace,
                    )  # fmt: skip
                for j in range(lanes if measured.size else 0):
                    for i in range(size):
                        reading, sensor = first + done + i, lowest + j
                        measured[sensor, reading], flagged[sensor, reading] = z[i, j], flags[i, j] % SETTLING
                        for k in range(len(traced)):
                            traced[k, reading, sensor] = trace[i, k, j]
                _filter(
                    limits, rules.lags, rules.early, z, elapsed[done:stop], readings.age[span], state, rates
                )
                for j in range(lanes if window.size else 0):
                    _slide(rules.smoothing, z[:size, j], window[j])
                for j in range(lanes):
                    raw[0, j] = raw[size, j]
                if taken < len(at) and at[taken] == stop - 1:
                    for j in range(lanes):
                        history, sensor = row + taken, lowest + j
                        out.raw[history, sensor], out.flags[history, sensor] = raw[0, j], recent[j]
                        for field in range(SENSOR_FIELDS):
                            out.sensors[history, sensor, field] = state[field, j]
                        for field in range(out.watch.shape[2]):
                            out.watch[history, sensor, field] = watched[field, j]
                        for k in range(window.shape[1]):
                            out.window[history, sensor, k] = window[j, k]
                    taken += 1
                done = stop


@compiled
def _advance_life(
    rules: KernelRules, readings: Readings, first: int, start: np.ndarray, at: np.ndarray, out: np.ndarray,
    elapsed: np.ndarray,
) -> None:  # fmt: skip
    """Advance the state of one life as a whole, apart from its sensors'.

    Also fills `elapsed` with the steps of use before each reading.
    """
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
            for field in range(LIFE_FIELDS):
                out[taken, field] = state[field]
            taken += 1


@compiled
def _find_zeros(limits: np.ndarray, raw: np.ndarray, first: int, zeros: np.ndarray) -> None:
    """Above 0 for a logger's row of zeros, in which most sensors that never read 0 do."""
    zeros[:] = 0
    for sensor in range(len(raw)):
        if not limits[sensor // LANES, READS_ZERO, sensor % LANES]:
            values = raw[sensor, first : first + len(zeros)]
            for i in range(len(zeros)):
                zeros[i] += 1 if values[i] == 0 else -1


@compiled
def _find_frozen(
    limits: np.ndarray, raw: np.ndarray, first: int, last: np.ndarray, state: np.ndarray, frozen: np.ndarray
) -> None:
    """For each reading, whether all sensors that never rest have stopped, if there are several."""
    frozen[:], lively = True, 0
    for sensor in range(len(raw)):
        limit = limits[sensor // LANES, FREEZES_AFTER, sensor % LANES]
        if limit > 0:
            before, run = last[sensor], int(state[sensor, REPEATS])
            for i, value in enumerate(raw[sensor, first : first + len(frozen)]):
                before, run = value, (run + 1) * (value == before)
                frozen[i] &= (run >= limit) & (before != 0)
            if not frozen.any():
                return
            lively += 1
    if lively < 2:
        frozen[:] = False


@compiled
def _scale(
    rules: KernelRules, block: int, conditions: np.ndarray, settings: np.ndarray, first: int, raw: np.ndarray,
    z: np.ndarray,
) -> None:  # fmt: skip
    mean, inverse_scale, slope = rules.mean[block], rules.inverse_scale[block], rules.slope[block]
    for i, found in enumerate(conditions):
        condition = max(found, 0)
        away = load(raw, 1 + i) - load(mean, condition)
        for setting in range(len(settings)):
            away -= load(slope, condition * len(settings) + setting) * settings[setting, first + i]
        store(z, i, where(found >= 0, within(single(away * load(inverse_scale, condition)), 1e6), np.nan))


@compiled
def _judge(
    limits: np.ndarray, early: float, raw: np.ndarray, z: np.ndarray, flags: np.ndarray, zeros: np.ndarray,
    frozen: np.ndarray, elapsed: np.ndarray, state: np.ndarray,
) -> None:  # fmt: skip
    """Sets `flags`, and makes `z` NaN where a value is impossible, frozen or a lone leap."""
    step, down, up, limit = (
        load(limits, STEP),
        load(limits, SHIFT_DOWN),
        load(limits, SHIFT_UP),
        load(limits, FREEZES_AFTER),
    )
    run, since_jump, level = load(state, REPEATS), load(state, SINCE_JUMP), load(state, LOGGED_LEVEL)
    z1, z2, z3, z4 = (
        load(state, EARLIER),
        load(state, EARLIER + 1),
        load(state, EARLIER + 2),
        load(state, EARLIER + 3),
    )
    z5, z6, z7 = load(state, EARLIER + 4), load(state, EARLIER + 5), load(state, EARLIER + 6)
    for i in range(len(elapsed)):
        value, x = single(load(raw, 1 + i)), load(z, i)
        run, unlogged = where(load(raw, 1 + i) == load(raw, i), run + 1, 0), x != x
        level = where(
            unlogged, level, where(level != level, within(x, 10), level + 0.2 * (within(x, 10) - level))
        )

        void = (value == 0) & ((load(limits, READS_ZERO) == 0) | (zeros[i] > 0))
        impossible, unusual = void, (x < load(limits, LOWEST)) | (x > load(limits, HIGHEST))
        if some(unusual):
            for marker in _MARKERS:
                void |= unusual & (value == marker)
            impossible = void | (
                unusual & ((x < load(limits, LOWER_BOUND)) | (x > load(limits, UPPER_BOUND)))
            )
        has_frozen = where(limit > 0, (run >= limit) & (value != 0), frozen[i])
        x = where(has_frozen | impossible, np.nan, x)

        # A leap is left out. If the next reading is nearer to it than to the one before, the level has jumped.
        absent = ((abs(x - z1) > step) & (abs(x - z2) > step)) | (x != x)
        jumped = (abs(z1 - z2) > step) & (abs(z1 - z3) > step) & (abs(x - z1) < abs(x - z2))
        # So it has if the last four readings all lie far below, or above, the four before them.
        if some((down > 0) & (abs(x - z4) > least(down, up))):
            floor, ceiling = least(least(z4, z5), least(z6, z7)), most(most(z4, z5), most(z6, z7))
            believable = most(down, load(limits, FALL) * (floor - load(limits, ZERO)))
            falls = floor - most(most(x, z1), most(z2, z3)) > believable
            rises, every = least(least(x, z1), least(z2, z3)) - ceiling > up, z1 + z2 + z3 + z5 + z6 + z7
            jumped |= (down > 0) & (falls | rises) & (every == every)
        z1, z2, z3, z4, z5, z6, z7 = x, z1, z2, z3, z4, z5, z6

        since_jump, stuck = where(jumped, 0, since_jump + elapsed[i]), has_frozen & (run >= STUCK_AFTER)
        bits = where(absent, ABSENT, 0) + where(stuck, STUCK, 0) + where(impossible, IMPOSSIBLE, 0)
        bits += (
            where(jumped, JUMPED, 0) + where(unlogged, UNLOGGED, 0) + where(since_jump < early, SETTLING, 0)
        )
        store(flags, i, bits + where(void | has_frozen, VOID, 0))
        store(z, i, where(absent, np.nan, x))
    for field, kept in ((REPEATS, run), (SINCE_JUMP, since_jump), (LOGGED_LEVEL, level)):
        store(state, field, kept)
    for k, kept in enumerate((z1, z2, z3, z4, z5, z6, z7)):
        store(state, EARLIER + k, kept)


@compiled
def _remember(flags: np.ndarray, recent: np.ndarray, fresh: bool) -> None:
    """Keep the latest readings for the next tile. The first reading of a `fresh` life stands for earlier ones."""
    for i in range(len(flags) - RECENT if fresh else max(len(flags) - RECENT, 0), len(flags)):
        for j in range(LANES):
            recent[j] = (recent[j] << FLAG_BITS | np.int64(flags[max(i, 0), j]) & SETTLING - 1) & (
                1 << FLAG_BITS * RECENT
            ) - 1


@compiled
def _filter(
    limits: np.ndarray, lags: Any, early: float, z: np.ndarray, elapsed: np.ndarray, ages: np.ndarray,
    state: np.ndarray, rates: np.ndarray,
) -> None:  # fmt: skip
    """Compresses `z`. A value counts for the time since the one before it. Until a mean's memory is full, all
    count alike."""
    centre, narrowing, height = load(limits, CENTRE), 1 / load(limits, WIDTH), load(limits, HEIGHT)
    for i in range(len(elapsed)):
        store(z, i, height * soft_log((load(z, i) - centre) * narrowing))
    last, seen, baseline, roughness = (
        load(state, LAST),
        load(state, SEEN),
        load(state, BASELINE),
        load(state, ROUGHNESS),
    )
    unseen, since_change, since_read = load(state, UNSEEN), load(state, SINCE_CHANGE), load(state, SINCE_READ)
    first_change, paced = load(state, FIRST_CHANGE), single(np.nan)
    for i, used in enumerate(elapsed):
        read = load(z, i) == load(z, i)
        x, since_read = where(read, load(z, i), last), since_read + used
        unseen += used / (used + lags[4]) * (single(~read) - unseen)
        even, counted = where(read, 1 / (seen + 1), 0), where(read, since_read, 0)
        if some(counted != paced):  # mostly a reading comes as long after the last as that one did
            paced = counted
            for k in range(FILTERS):
                store(rates, k, counted / (counted + lags[k]))
        rate = most(load(rates, 2), 1 / seen)
        roughness = where(read & (seen > 0), roughness + rate * (abs(x - last) - roughness), roughness)
        changed = (seen > 0) & (x != last)
        since_change = where(changed, 0, since_change + used)
        first_change = where(changed & (first_change == 0), ages[i], first_change)
        for k in range(FILTERS):
            mean = load(state, MEANS + k)
            store(state, MEANS + k, mean + most(load(rates, k), even) * (x - mean))
        baseline = where((seen <= 1) | (ages[i] < early), baseline + even * (x - baseline), baseline)
        last, seen, since_read = x, seen + single(read), where(read, 0, since_read)
    for field, kept in enumerate((last, seen, baseline, roughness, unseen, since_change, since_read)):
        store(state, field, kept)
    store(state, FIRST_CHANGE, first_change)


@compiled
def _slide(smoothing: float, z: np.ndarray, window: np.ndarray) -> None:
    """Move the window of smoothed values on.

    A missing value leaves the smoothed one as it was. Before a sensor's first value there is NaN.
    """
    path = np.concatenate((window, z))
    for i in range(len(window), len(path)):
        if np.isnan(path[i]):
            path[i] = path[i - 1]
        elif not np.isnan(path[i - 1]):
            path[i] = path[i - 1] + smoothing * (path[i] - path[i - 1])
    for k in range(len(window)):
        window[k] = path[len(z) + k]
