"""Rows whose date cannot be true."""

from __future__ import annotations

import numpy as np
import pandas as pd
import pyarrow as pa

from rulray.fleet.clock import DAY, Clock, Night
from rulray.fleet.rows import sort_order, unit_codes

SLIP, FALL = 300 * DAY, 5 * 365 * DAY
FACTORY_DATES = np.array(
    [pd.Timestamp(year, 1, 1).timestamp() * 1e6 for year in (1900, 1970, 1980, 1990, 2000, 2001, 2010)]
)


def dated_wrongly(rows: pa.Table, clock: Clock, future: bool) -> np.ndarray | None:
    """[rows] of a clock that fell back to its factory date, years before the unit's others; None if there are none.

    With `future`, also those dated after tomorrow and long after the unit's others, which have a wrong year.
    """
    time, tomorrow = rows["time"].to_numpy(), Night.tonight().last_seen.end(clock) if future else np.inf
    if not (clock.has_dates and len(time)) or (
        time.min() > FACTORY_DATES[-1] + FALL and time.max() < tomorrow
    ):
        return None
    code = unit_codes(rows)[1]
    order = sort_order(code, time)
    unit, sorted_time = code[order], time[order]
    gap = np.diff(sorted_time) * (np.diff(unit) == 0)
    first, until, since = (np.full(code.max() + 1, value) for value in (np.inf, -np.inf, np.inf))
    np.minimum.at(first, code, time)
    at_factory = (np.abs(first[:, None] - FACTORY_DATES) < 2 * DAY + clock.step).any(1)
    fell = (
        (gap > max(FALL, 10 * clock.step))
        & at_factory[unit[1:]]
        & (sorted_time[:-1] < first[unit[1:]] + FALL)
    )
    leaps = (gap > max(SLIP, 10 * clock.step)) & (sorted_time[1:] >= tomorrow)
    np.maximum.at(until, unit[1:][fell & ~leaps], sorted_time[:-1][fell & ~leaps])
    np.minimum.at(since, unit[1:][leaps], sorted_time[1:][leaps])
    wrong = (time <= until[code]) | (time >= since[code])
    return wrong if wrong.any() else None
