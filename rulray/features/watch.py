"""The compiled part of normal behaviour: from each reading less what was expected, to lasting deviations and alerts."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from rulray.features.lanes import compiled, least, load, most, single, some, store, where, within

# A sensor's state. Levels are in its own unit, less what was expected.
OFFSET, COUNT, PREVIOUS = (
    0,
    1,
    2,
)  # the mean of the life's values outside alerts, their number, and the last less FAST
FAST, SLOW = 3, 4  # exponential means
CALM = 5  # when it last read as usual, in steps of the clock from the life's first reading
ALERT = 6  # 0 for none, RAISED, or once acknowledged the deviation at which it is raised again
MUTED = (
    7  # sound readings that must still pass for a fault of its data to be over; below 0 until acknowledged
)
ALONE = 8  # 1 while nothing is known of the rest of the fleet
FIELDS = ALONE + 1
RAISED = -1

# What is fixed about a sensor. The last three are for a unit in its fleet, and come again for one that is alone.
FOLLOWS, RESTS, TOTALS, FALLS, NOISE, FAST_SCALE, SLOW_SCALE = range(7)
SPIKE = (
    3.0  # times the noise: a value counts as no further from the fast mean than this beyond the one before
)
CLEARS_AT = 0.5  # of the threshold
WORSE = 1.5  # times the deviation that was acknowledged
MAY_START_HIGH = 2  # as RESTS, for a counter that many units have above its rest from their first reading
SOUND_AFTER = 10  # readings


class AlertRules(NamedTuple):
    centre: np.ndarray  # [blocks, LANES] float64
    fixed: np.ndarray  # [blocks, fields, LANES]
    fast: float  # the means' lags, in steps
    slow: float
    threshold: float


class ReadingContext(NamedTuple):
    """What is known of each reading beside its values. Arrays are [readings]."""

    expected: np.ndarray  # [readings, blocks, LANES] beyond the centre; empty if that is all
    alone: np.ndarray
    acknowledged: np.ndarray


@compiled
def watch(
    rules: AlertRules, block: int, context: ReadingContext, first: int, raw: np.ndarray, flags: np.ndarray, void: int,
    elapsed: np.ndarray, since: np.ndarray, state: np.ndarray, trace: np.ndarray,
) -> None:  # fmt: skip
    """Advance the deviations and alerts through a tile, whose values are `raw` from its second row on.

    Those with `flags` of `void` or more are none. Unless it is empty, `trace` [readings, 3, LANES] gets the offset
    and both means' deviations from it.
    """
    fixed, centre, blocks = rules.fixed[block], load(rules.centre, block), len(rules.centre)
    offset, count, previous = load(state, OFFSET), load(state, COUNT), load(state, PREVIOUS)
    fast, slow, calm, alert = load(state, FAST), load(state, SLOW), load(state, CALM), load(state, ALERT)
    muted, was_alone = load(state, MUTED), state[ALONE, 0] > 0
    totals, falls = load(fixed, TOTALS) > 0, load(fixed, FALLS)
    for i, used in enumerate(elapsed):
        value, alone, before = load(raw, 1 + i), context.alone[first + i], fast - offset
        if some(totals):
            gain = value - load(raw, i)
            value = where(totals, where((gain >= 0) & (used > 0), gain / used, np.nan), value)
        x = single(value - centre)
        if context.expected.size:
            x -= load(context.expected, (first + i) * blocks + block)
        if alone != was_alone:  # what is expected of it has changed
            count, was_alone = where(load(fixed, FOLLOWS) > 0, 0, count), alone
        read, new = (x == x) & (load(flags, i) < void), count == 0
        slack = SPIKE * load(fixed, NOISE + 3 * alone)
        step = least(most(x - fast, least(previous, 0) - slack), most(previous, 0) + slack)
        kept = where(new, x, fast + step)
        even, learns = 1 / (count + 1), read & ((alert == 0) | new)
        fast = where(read, fast + most(even, _rate(used, rules.fast)) * (kept - fast), fast)
        slow = where(read, slow + most(even, _rate(used, rules.slow)) * (kept - slow), slow)
        offset = where(learns & (load(fixed, RESTS) == 0), offset + even * (kept - offset), offset)
        count += single(learns)
        previous = where(read & ~new, step, previous)

        near, far = load(fixed, FAST_SCALE + 3 * alone), load(fixed, SLOW_SCALE + 3 * alone)
        away, drift = (
            most(fast - offset, falls * (offset - fast)),
            most(slow - offset, falls * (offset - slow)),
        )
        calm = where((away <= near / 2) | (before * (fast - offset) <= 0), since[i], calm)
        stands = _exceeds(away, near, drift, far, CLEARS_AT * rules.threshold)
        rises = where(alert > 0, away > alert, _exceeds(away, near, drift, far, rules.threshold))
        alert, faulty = where(stands, where(rises, RAISED, alert), 0), load(flags, i) > 0
        # A counter that was high from the start lowers the health, and is news only when it moves on.
        alert = where(
            new & stands & (load(fixed, RESTS) == MAY_START_HIGH), away + rules.threshold * far, alert
        )
        muted = where(faulty, where(muted > 0, SOUND_AFTER, -SOUND_AFTER), muted - within(muted, 1))
        if context.acknowledged[first + i]:
            seen = most(most(away, drift), where(read, abs(x - offset), 0))
            alert = where(stands, most(WORSE * seen, seen + rules.threshold * near), 0)
            muted = abs(muted)
        if trace.size:
            for k, level in enumerate((offset, fast - offset, slow - offset)):
                store(trace, 3 * i + k, level)
    for field, level in enumerate(
        (offset, count, previous, fast, slow, calm, alert, muted, single(was_alone))
    ):
        store(state, field, level)


@compiled
def _rate(used: float, lag: float) -> float:
    """The weight of a new reading in a mean. A reading after a long gap is still only one reading."""
    return min(used, 2.0) / (min(used, 2.0) + lag)


@compiled
def _exceeds(away: Any, near: Any, drift: Any, far: Any, level: float) -> Any:
    return (away > level * near) | (drift > level * far)
