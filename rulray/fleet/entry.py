"""How old each life was at its first reading, by the work orders, the counter and `age_at_start`."""

from __future__ import annotations

import numpy as np

from rulray.fleet.clock import Clock


def counted_ages(clock: Clock, counts: np.ndarray) -> np.ndarray:
    """[units] steps, from what the counter or the meter reads; NaN where that is no age."""
    if clock.origin is None:
        return np.full(len(counts), np.nan)
    ages = (counts - clock.origin) / (clock.meter.pace if clock.meter else clock.step)
    return np.where((ages >= 1) & (ages <= (clock.oldest or np.inf)), ages, np.nan)


def entries(
    clock: Clock,
    began: np.ndarray,
    repaired: np.ndarray,
    first_seen: np.ndarray,
    at_first: np.ndarray,
    has_ages: bool,
) -> np.ndarray:
    """[lives] steps of use before each one's first reading. A life that follows a repair goes on from the last.

    All arrays are [lives], in order of unit and time. `at_first` is the unit's age at its first row, or NaN.
    """
    renewed = began[np.maximum.accumulate(np.where(repaired, 0, np.arange(len(began))))]
    start, step, busy = np.maximum(began, first_seen), clock.step, clock.busy
    # The first reading after an event comes up to a step later, and has the age 0 if that renewed the unit.
    due = np.ceil((start - renewed) / step * (1 - 1e-14)) - ~repaired
    since = np.where(np.isinf(renewed), np.nan, busy * np.maximum(due, 0))
    logged = busy * (np.floor((start - first_seen) / step) + (began >= first_seen))
    # Where nothing says how old a unit was at its first row, it is at least as old as its log.
    by_first_row = np.where(np.isinf(renewed) & repaired, np.nan_to_num(at_first), at_first) + logged
    entry = np.where(renewed < first_seen, np.fmin(by_first_row, since), since)
    # A log that begins with its life is like any other whose age nobody gave, unless the user gives ages.
    return np.where((entry == 0) & (renewed >= first_seen) & (not has_ages), np.nan, entry)
