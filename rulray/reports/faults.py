"""What is wrong with each unit's sensors, over its whole log."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from rulray.features.kernel import IMPOSSIBLE, JUMPED, STUCK
from rulray.features.limits import STUCK_AFTER
from rulray.features.state import Tracker
from rulray.fleet.lives import Lives

COLUMNS = ["unit", "sensor", "kind", "count", "start", "stop", "value"]


def _runs(mask: np.ndarray, first: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first and last index of each run of `mask`. `first` is true where a unit begins."""
    joined = np.append(mask[1:] & mask[:-1] & ~first[1:], False)
    return np.flatnonzero(mask & ~np.roll(joined, 1)), np.flatnonzero(mask & ~joined)


def find_faults(lives: Lives, silence: dict[str, float], tracker: Tracker) -> pd.DataFrame:
    """A row of COLUMNS for each unit, sensor and kind of fault. `lives` are whole units, with none blank.

    `silence` gives each column's missing values in a row that make it dead.
    """
    unit = lives.unit[lives.life]
    found: list[pd.DataFrame] = []
    first = np.append(True, unit[1:] != unit[:-1])
    last = np.roll(first, -1)

    def note(sensor: str, kind: Any, start: np.ndarray, stop: np.ndarray, value: Any = np.nan) -> None:
        if found and not len(start):  # one empty frame is enough to give the columns
            return
        columns = (unit[start], sensor, kind, stop + 1 - start, lives.time[start], lives.time[stop], value)
        found.append(pd.DataFrame(dict(zip(COLUMNS, columns))))

    for sensor, least in silence.items():
        start, stop = _runs(np.isnan(lives.values([sensor])[0]), first)
        long = stop + 1 - start >= least
        start, stop = start[long], stop[long]
        note(
            sensor,
            np.select([first[start] & last[stop], last[stop]], ["never", "dead"], "outage"),
            start,
            stop,
        )
    if sensors := tracker.scaler.columns.sensors:
        flags, raw = tracker.measure(lives).flags, lives.values(sensors)
        for index, (sensor, values) in enumerate(zip(sensors, raw)):
            start, stop = _runs(flags[index] & STUCK > 0, first)
            note(sensor, np.where(last[stop], "stuck", "was_stuck"), start - STUCK_AFTER, stop, values[stop])
            note(sensor, "impossible", at := np.flatnonzero(flags[index] & IMPOSSIBLE), at, values[at])
            note(sensor, "jump", at := np.flatnonzero(flags[index] & JUMPED), at)
    sums = {"count": "sum", "start": "min", "stop": "max", "value": "first"}
    return pd.concat(found).groupby(COLUMNS[:3], as_index=False).agg(sums)
