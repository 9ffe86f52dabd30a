"""What age alone says: the training fleet's survival curve, with no sensor read."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rulray.core.stored import Array
from rulray.models.curve import Curve, curve_of

POINTS = 200


@dataclass(frozen=True)
class SmoothedAges:
    longest: float  # steps: the longest life seen
    hazard: Array  # [POINTS + 1] cumulative, at even ages from 0 to `longest`
    rate: float  # the hazard per step beyond that

    def outlived(self, age: np.ndarray) -> np.ndarray:
        """A weight that goes from 0 to 1 as a unit outlives every life of the training fleet."""
        return np.clip(5 * (age / self.longest - 1), 0, 1)

    def curve(self, age: np.ndarray, edges: np.ndarray, cap: float) -> Curve:
        """The curves of units that have reached each `age`. It and the `cap` are in steps."""

        def hazard(at: np.ndarray) -> np.ndarray:
            place = np.minimum(at / self.longest, 1) * POINTS
            index = np.minimum(place.astype(int), POINTS - 1)
            seen = self.hazard[index] + (place - index) * np.diff(self.hazard)[index]
            return seen + self.rate * np.maximum(at - self.longest, 0)

        age = np.maximum(age - 0.5, 0)[:, None]
        return curve_of(-np.expm1(hazard(age) - hazard(age + edges * cap)), edges, 1 / cap)
