"""The calibration of models saved in format 1: which of the network's quantiles make a 90% interval."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from rulray.core.stored import Array
from rulray.models.curve import LEVELS, Curve
from rulray.models.legacy.calibration import FEWEST_UNITS

MISS = 0.10
BANDS = (0.3, 0.92)  # of the point estimate: near failure, wearing, about the cap


@dataclass(frozen=True)
class TailLevels:
    levels: Array  # [old or young, band] the tail on each side; 0 gives the interval from 0 to the cap
    units: int  # held-out units with a failure
    kind: Literal["tail_levels"] = "tail_levels"

    @property
    def is_informed(self) -> bool:
        return self.units >= FEWEST_UNITS

    def level(self, curve: Curve, young: np.ndarray) -> np.ndarray:
        """Blended between bands, so that an interval never jumps as the estimate moves."""
        knots = [BANDS[0] - 0.05, BANDS[0] + 0.05, BANDS[1] - 0.04, BANDS[1] + 0.04]
        old_level, young_level = (
            np.interp(curve.point, knots, levels[[0, 1, 1, 2]]) for levels in self.levels
        )
        return np.where(young, young_level, old_level)

    def interval(self, curve: Curve, young: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
        """Shares of the cap [readings]; `step` is one too."""
        level = self.level(curve, young)
        low = curve.times(step, level[:, None])[:, 0]
        high = np.where(level > 0, curve.quantiles(1 - level[:, None])[:, 0], 1)
        return np.minimum(low, curve.point), np.maximum(high, curve.point)

    def chance_before(self, curve: Curve, young: np.ndarray, share: float) -> np.ndarray:
        """The network's chance, bent so that the ends of the interval read 5% and 95%."""
        raw = curve.chance_before(share)
        return _bend(raw, self._power(curve, young))

    def quantiles(self, curve: Curve, young: np.ndarray, step: float) -> np.ndarray:
        """[readings, LEVELS] shares of the cap: the inverse of `chance_before`."""
        return curve.times(step, _bend(LEVELS, 1 / self._power(curve, young)[:, None]))

    def _power(self, curve: Curve, young: np.ndarray) -> np.ndarray:
        level = (
            np.maximum(self.level(curve, young), 1e-6) if self.is_informed else np.full(len(young), MISS / 2)
        )
        return np.log(MISS / 2 / (1 - MISS / 2)) / np.log(level / (1 - level))


def _bend(chance: np.ndarray, power: np.ndarray) -> np.ndarray:
    """Raises the odds to `power`."""
    return chance**power / (chance**power + np.maximum(1 - chance, 0) ** power)
