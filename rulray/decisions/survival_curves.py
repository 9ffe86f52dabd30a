"""Each unit's survival curve, read from its quantiles."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rulray.models.curve import LEVELS, count_true
from rulray.scoring.quantiles import QUANTILES

UNITS_AT_ONCE = 512  # their curves then stay in the CPU's cache


@dataclass(frozen=True)
class SurvivalCurves:
    """Straight lines between knots [units, knots]. The last knot is the cap, beyond which no failure is known of."""

    times: np.ndarray
    chances: np.ndarray  # of having failed by then

    @classmethod
    def of(cls, rows: pd.DataFrame) -> SurvivalCurves:
        """The curves of some rows of a RUL table."""
        cap, levels = rows.cap.to_numpy(float)[:, None], np.array([0, *LEVELS, 1])
        times = np.hstack([np.zeros_like(cap), np.minimum(rows[list(QUANTILES)].to_numpy(float), cap), cap])
        # From the last level that is reached before the cap, the line goes on as it came, to the next at most.
        last = np.maximum((times < cap).sum(1, keepdims=True) - 1, 0)
        earlier = np.maximum(last - 1, 0)
        since, until = (np.take_along_axis(times, at, 1) for at in (earlier, last))
        pace = (until - since) / np.maximum(levels[last] - levels[earlier], 1e-12)
        reached = levels[last] + (last > 0) * (cap - until) / np.maximum(pace, 1e-12 * cap + 1e-300)
        times[:, -1:] = np.where(last == len(LEVELS), np.minimum(until + pace * (1 - LEVELS[-1]), cap), cap)
        chances = np.minimum(levels, np.minimum(reached, levels[last + 1]))
        return cls(np.hstack([times, cap]), np.hstack([chances, chances[:, -1:]]))

    def at(self, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For `time` [units, n]: the chance of having failed by then, and the mean life left over, up to the cap."""
        parts = (slice(first, first + UNITS_AT_ONCE) for first in range(0, max(len(time), 1), UNITS_AT_ONCE))
        chance, left = zip(*(_at(self.times[part], self.chances[part], time[part]) for part in parts))
        return np.concatenate(chance), np.concatenate(left)


def _at(times: np.ndarray, chances: np.ndarray, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    time = np.minimum(time, times[:, -1:])
    passed = count_true(time[..., None] >= times[:, None, 1:-1])
    knot = passed + times.shape[1] * np.arange(len(times))[:, None]
    start, stop, first, last = (array.take(knot + i) for array in (times, chances) for i in (0, 1))
    chance = first + (last - first) * (time - start) / np.maximum(stop - start, 1e-300)
    lived = (np.diff(times) * (1 - (chances[:, 1:] + chances[:, :-1]) / 2)).cumsum(1)
    beyond = lived[:, -1:] - lived.take(knot - np.arange(len(times))[:, None])
    return chance, beyond + (stop - time) * (1 - (chance + last) / 2)
