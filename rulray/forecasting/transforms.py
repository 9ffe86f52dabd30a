"""Changes that make a series easier to model. Those of scale are undone exactly."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.ndimage import median_filter

from rulray.forecasting.path import UnfitError

LONG_SEASON = 24  # a model state or an input for each step of a longer season is slow and overfits
HARMONICS = 10
SPIKE = 6  # usual changes between readings


@dataclass(frozen=True)
class Transform:
    """Log, then the removal of a long season, then standardising. Positions count from the first value."""

    log: bool
    cycle: np.ndarray  # [season], or one zero
    center: float
    scale: float

    @classmethod
    def fit(
        cls,
        values: np.ndarray,
        log: bool,
        season: int = 1,
        center: bool = True,
        longest_kept: int = LONG_SEASON,
    ) -> Transform:
        levels = cls(log, np.zeros(1), 0.0, 1.0).apply(values)
        cycle = _smooth_cycle(levels, season) if longest_kept < season <= len(values) / 2 else np.zeros(1)
        levels = levels - np.resize(cycle, len(levels))
        return cls(log, cycle, float(levels.mean()) if center else 0.0, float(levels.std()) or 1.0)

    @property
    def words(self) -> str:
        season = f", less a season of {len(self.cycle)}" if len(self.cycle) > 1 else ""
        return (", log" if self.log else "") + season

    def apply(self, values: np.ndarray, start: int = 0) -> np.ndarray:
        if self.log and values.min() <= 0:
            raise UnfitError(f"a log needs values above zero, and one is {values.min():g}. Give --no-log.")
        levels = np.log(values) if self.log else values
        return np.asarray((levels - self._cycle(start, len(values)) - self.center) / self.scale)

    def undo(self, levels: np.ndarray, start: int = 0) -> np.ndarray:
        values = levels * self.scale + self.center + self._cycle(start, len(levels))
        return np.asarray(np.exp(np.minimum(values, 700)) if self.log else values)

    def _cycle(self, start: int, count: int) -> np.ndarray:
        return self.cycle[np.arange(start, start + count) % len(self.cycle)]


@dataclass(frozen=True)
class Steps:
    """What a network sees: the levels themselves, or their standardised differences."""

    difference: bool
    center: float = 0.0
    scale: float = 1.0

    @classmethod
    def fit(cls, levels: np.ndarray, difference: bool) -> Steps:
        if not difference:
            return cls(False)
        changes = np.diff(levels)
        return cls(True, float(changes.mean()), max(float(changes.std()), 1e-9))

    def apply(self, levels: np.ndarray) -> np.ndarray:
        """[n] to [n], or to [n - 1] differences."""
        return (np.diff(levels) - self.center) / self.scale if self.difference else levels

    def undo(self, steps: np.ndarray, last: np.ndarray) -> np.ndarray:
        """[paths, ahead] steps that follow the levels `last` [paths], as levels."""
        if not self.difference:
            return steps
        return np.asarray(last[:, None] + np.cumsum(steps * self.scale + self.center, axis=1))


def without_spikes(values: np.ndarray, season: int) -> np.ndarray:
    """The series without lone wild values.

    Readings far from their neighbours are brought into line. A jump at the end needs a second reading.
    """
    if len(values) < 5:
        return values
    cycle = np.zeros(len(values))
    if 1 < season <= len(values) / 3:  # a peak that comes every season is no spike
        swings = pd.Series(values - median_filter(values, season, mode="mirror"))
        cycle = swings.groupby(swings.index % season).transform("median").to_numpy()
    changes = np.pad(np.diff(values - cycle), (1, 0), "edge")
    expected = cycle + np.cumsum(median_filter(changes, 21, mode="mirror"))
    rest = values - expected
    middle = median_filter(rest, 5, mode="nearest")
    middle[0] = np.median(rest[:5])
    middle[-1] = min(rest[-2], np.median(rest[-5:]), key=lambda level: abs(level - rest[-1]))
    expected += middle
    usual = median_filter(np.abs(changes), 21, mode="mirror")
    return np.where(np.abs(values - expected) > SPIKE * usual, expected, values)


def without_stairs(values: np.ndarray) -> np.ndarray:
    """The series with its stairs made into ramps.

    Wear that is logged in coarse steps is known exactly only where it reaches the next, so those are joined.
    """
    at = np.flatnonzero(np.diff(values)) + 1
    rises = np.diff(values)[at - 1]
    if not 2 <= len(at) < len(values) / 2 or not np.allclose(rises, rises[0]):
        return values
    steps, pace = np.arange(len(values)), (len(at) - 1) / (at[-1] - at[0])
    outside = (pace * (steps - steps.clip(at[0], at[-1]))).clip(-1, 1)
    return np.asarray(np.interp(steps, at, values[at]) + rises[0] * outside)


def _smooth_cycle(levels: np.ndarray, season: int) -> np.ndarray:
    """[season] the first harmonics, fitted beside a straight trend."""
    position = np.arange(len(levels))
    angles = 2 * np.pi / season * np.outer(position, np.arange(1, HARMONICS + 1))
    waves = np.hstack([np.sin(angles), np.cos(angles)])
    design = np.column_stack([np.ones(len(levels)), position / len(levels), waves])
    return np.asarray(waves[:season] @ np.linalg.lstsq(design, levels)[0][2:])
