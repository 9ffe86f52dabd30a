"""From what the network, its companions and age each say to one calibrated survival curve.

All of it happens to the curve's log odds of having failed, which can be moved and scaled and still rise.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from rulray.core.stored import Array
from rulray.models.curve import TAIL, Curve, curve_of, mean_of

FEWEST_UNITS = 9  # failed units; with fewer, nothing can be known of a chance of one in ten
STAGES = (0.1, 0.5, 0.95)  # of `PooledCalibration.scale`: near failure, wearing, sound
SUREST = 16.0  # log odds


def log_odds(chance: np.ndarray) -> np.ndarray:
    least = np.exp(-SUREST)
    return np.log((chance + least) / (np.maximum(1 - chance, 0) + least))


def chance_of(odds: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(odds / 2)) / 2


@dataclass(frozen=True)
class Members:
    """What each estimator says of the same readings, with times as shares of the cap."""

    network: Curve
    by_age: Curve
    risk: np.ndarray  # [readings] the risk trees' score
    lives: np.ndarray  # [readings, companions]
    doubt: np.ndarray  # [readings, 2] from 0 to 1: for blanks, and for outages

    def terms(self) -> list[np.ndarray]:
        """What the log odds [readings, edges after the first] are a weighted sum of."""
        curves = [log_odds(curve.below[:, 1:]) for curve in (self.network, self.by_age)]
        return [*curves, self.risk[:, None], np.ones((1, 1))]

    def points(self) -> np.ndarray:
        """Each estimator's life left [readings, 2 + companions].

        Age has the less say the nearer the sensors show failure to be.
        """
        network, by_age = self.network.point, self.by_age.point
        say = np.minimum(network / np.maximum(by_age, 1e-9), 1)
        return np.column_stack([network, network + say * (by_age - network), self.lives])


@dataclass(frozen=True)
class PooledCalibration:
    units: int  # held-out units with a failure
    pooling: Array  # the weight of each of `Members.terms`
    # Where most lives are seen to their end, the curve is also moved to a blend of the points, and its tails set.
    blend: Array | None = None  # [regimes, points]
    tails: Array | None = None  # [regimes, STAGES, low or high] factors on the log odds
    scale: float = 1.0  # share of the cap
    thinning: float = 1.0  # a factor on the log odds below the interval, on which a plan acts
    kind: Literal["pooled"] = "pooled"

    @property
    def is_informed(self) -> bool:
        return self.units >= FEWEST_UNITS

    def pooled(self, members: Members) -> np.ndarray:
        return np.sum(np.broadcast_arrays(*(w * term for w, term in zip(self.pooling, members.terms()))), 0)

    def blended(self, members: Members) -> np.ndarray:
        assert self.blend is not None
        return (members.points() * (regimes(members.doubt) @ self.blend)).sum(1)

    def cells(self, point: np.ndarray, doubt: np.ndarray) -> np.ndarray:
        """[readings, regimes, STAGES] how far each reading belongs to each; in parts, so that no answer jumps."""
        stages = np.stack([np.interp(point / self.scale, STAGES, row) for row in np.eye(len(STAGES))], 1)
        return regimes(doubt)[:, :, None] * stages[:, None]

    def curve(self, members: Members, step: float) -> Curve:
        """The calibrated curve. `step` is a share of the cap."""
        odds, edges = self.pooled(members), members.network.edges
        if self.blend is not None:
            point = self.blended(members)
            odds = _moved(odds, point, edges, step)
            if self.tails is not None:
                low, high = np.einsum("nrs,rst->tn", self.cells(point, members.doubt), self.tails)[..., None]
                odds = _moved(odds * np.where(odds < 0, low, high), point, edges, step)
                odds = thinned(odds, self.thinning)
        return curve_of(np.pad(chance_of(odds), ((0, 0), (1, 0))), edges, step)


def mixed(curve: Curve, other: Curve, weight: float, step: float) -> Curve:
    """With `other`, which has that `weight`: halfway between their mean chances and their mean log odds.

    Mean chances give a wide interval wherever the two disagree. Mean log odds alone would let either silence the
    other's warning of a sudden failure.
    """
    chances, shares = np.stack([curve.below[:, 1:], other.below[:, 1:]], -1), np.array([1 - weight, weight])
    below = (chances @ shares + chance_of(log_odds(chances) @ shares)) / 2
    return curve_of(np.pad(below, ((0, 0), (1, 0))), curve.edges, step)


def thinned(odds: np.ndarray, factor: float) -> np.ndarray:
    return odds + (factor - 1) * np.minimum(odds - np.log(TAIL / (1 - TAIL)), 0)


def regimes(doubt: np.ndarray) -> np.ndarray:
    """[readings, regimes] how far each reading belongs to each."""
    blanks, outages = doubt.T
    return np.stack([(1 - blanks) * (1 - outages), blanks * (1 - outages), outages], 1)


def _moved(odds: np.ndarray, point: np.ndarray, edges: np.ndarray, step: float) -> np.ndarray:
    """Plus what gives each curve the mean `point`: Newton's method, kept within a shrinking bracket."""
    whole = mean_of(np.zeros(len(edges)), edges, step)
    lost = (whole - mean_of(np.eye(len(edges)), edges, step))[1:]  # the mean is linear in the chances
    wanted = np.clip(whole - point, 1e-6, lost.sum() - 1e-6)
    shift, low, high = np.zeros(len(odds)), np.full(len(odds), -SUREST), np.full(len(odds), SUREST)
    against = np.exp(-odds.clip(-600, 600))
    for _ in range(8):
        chance = 1 / (1 + against * np.exp(-shift)[:, None])
        now = np.maximum(chance @ lost, 1e-12)
        low, high = np.where(now < wanted, shift, low), np.where(now < wanted, high, shift)
        guess = shift + np.log(wanted / now) * now / np.maximum((chance * (1 - chance)) @ lost, 1e-12)
        shift, before = np.where((guess >= low) & (guess <= high), guess, (low + high) / 2), shift
        if np.abs(shift - before).max(initial=0) < 1e-6:  # the next step would be about its square
            break
    return odds + shift[:, None]
