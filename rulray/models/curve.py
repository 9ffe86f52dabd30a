"""The predicted distribution of RUL as a share of the cap: even within each bin, plus a mass at the cap."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rulray.features.cleaning import count_true

# Chances of failure at which a calibrated curve is handed on and stored. Rare failures live in the low tail.
LEVELS = np.array([0.1, 0.2, 0.5, 1, 2, 3, 5, 7, 10, 15, 20, 30, 40, 50, 60, 70, 80, 90, 95, 99]) / 100


def mean_of(below: np.ndarray, edges: np.ndarray, step: float) -> np.ndarray:
    """The mean life up to the cap, in which a failure between n and n + 1 steps ahead counts as n."""
    return 1 - (below[..., 1:] + below[..., :-1]) @ np.diff(edges) / 2 - below[..., -1] * min(step, 1) / 2


@dataclass(frozen=True)
class Curve:
    point: np.ndarray  # [readings] from 0 to 1
    below: np.ndarray  # [readings, edges] chance of failing before each edge
    edges: np.ndarray  # rising from 0 to 1

    @classmethod
    def of(cls, below: np.ndarray, edges: np.ndarray, step: float) -> Curve:
        return cls(np.clip(mean_of(below, edges, step), 0, 1), below, edges)

    def __getitem__(self, readings: slice) -> Curve:
        return Curve(self.point[readings], self.below[readings], self.edges)

    def chance_before(self, share: np.ndarray | float) -> np.ndarray:
        place = np.broadcast_to(np.interp(share, self.edges, np.arange(len(self.edges))), self.point.shape)
        index, rows = np.minimum(place.astype(int), len(self.edges) - 2), np.arange(len(place))
        low, high = self.below[rows, index], self.below[rows, index + 1]
        return low + (place - index) * (high - low)

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        """[readings, n] for `levels` [n] or [readings, n]; 1 where a level lies in the mass at the cap."""
        reached = count_true(self.below[:, None] < levels[..., None])
        index = np.clip(reached.astype(int) - 1, 0, len(self.edges) - 2)
        at = index + len(self.edges) * np.arange(len(index))[:, None]
        low, high = self.below.take(at), self.below.take(at + 1)
        inside = np.clip((levels - low) / np.maximum(high - low, 1e-300), 0, 1)
        return np.asarray(self.edges[index] + inside * np.diff(self.edges)[index])

    def times(self, step: float, levels: np.ndarray = LEVELS) -> np.ndarray:
        """The quantiles as lives: one of n steps stands for anything from n to n + 1 on the curve."""
        shares = self.quantiles(levels)
        return np.where(shares < 1, np.maximum(shares - step, 0), 1)
