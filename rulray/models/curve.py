"""A survival curve: the life left as a share of the cap, spread evenly within each bin, plus a mass at the cap."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

# Chances of failure at which a calibrated curve is handed on and stored. Rare failures live in the low tail.
LEVELS = np.array([0.1, 0.2, 0.5, 1, 2, 3, 5, 7, 10, 15, 20, 30, 40, 50, 60, 70, 80, 90, 95, 99]) / 100
TAIL = 0.05  # on each side of the interval
BINS = 64
EDGES = np.linspace(0, 1, BINS + 1) ** 2  # close together near failure, where the answer is sharp


def count_true(flags: np.ndarray) -> np.ndarray:
    """uint8, over a last axis of under 256 values, at which `sum` is slow."""
    return np.asarray(np.einsum("...k->...", flags.view(np.uint8)))


def mean_of(below: np.ndarray, edges: np.ndarray, step: float) -> np.ndarray:
    """The mean life up to the cap. `step` is as for `Curve.times`."""
    return 1 - (below[..., 1:] + below[..., :-1]) @ np.diff(edges) / 2 - below[..., -1] * min(step, 1) / 2


def curve_of(below: np.ndarray, edges: np.ndarray, step: float) -> Curve:
    return Curve(np.clip(mean_of(below, edges, step), 0, 1), below, edges)


@dataclass(frozen=True)
class Curve:
    point: np.ndarray  # [readings] from 0 to 1
    below: np.ndarray  # [readings, edges] chance of failing before each edge
    edges: np.ndarray  # rising from 0 to 1

    def __getitem__(self, readings: slice | np.ndarray) -> Curve:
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
        """The quantiles as lives. Where lives are whole steps, n of them stand for n to n + 1 on the curve.

        `step` is then one of them as a share of the cap, and otherwise 0.
        """
        shares = self.quantiles(levels)
        return np.where(shares < 1, np.maximum(shares - step, 0), 1)

    def interval(self, step: float) -> tuple[np.ndarray, np.ndarray]:
        low, high = self.times(step, np.array([TAIL, 1 - TAIL])).T
        return np.minimum(low, self.point), np.maximum(high, self.point)
