"""From each estimator's survival curve to one: a weighted sum of their log odds, blurred along time."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from rulray.models.curve import BINS

FEWEST_UNITS = 9  # failed units; with fewer, nothing can be known of a chance of one in ten
LEAST = 1e-6  # chance
IN_CACHE = 2048  # curves
_PLACES = torch.linspace(0, 1, BINS + 1)  # of the curve's edges, on the scale of the root of time
_MIDDLES = (_PLACES[1:] + _PLACES[:-1]) / 2


def log_odds(below: np.ndarray) -> Tensor:
    chance = torch.from_numpy(below).float()
    return ((chance + LEAST) / ((1 - chance).clamp(min=0) + LEAST)).log()


def along_time(ends: Tensor) -> Tensor:
    """A value for each bin [..., BINS], from values [..., 2] for the present and for the cap.

    Most of the change comes early.
    """
    return torch.lerp(ends[..., :1], ends[..., 1:], _PLACES[1:].sqrt())


def blur_matrix(far: Tensor, least: Tensor) -> Tensor:
    """The matrix [BINS, BINS] that takes the chances of failing before the end of each bin to those of the blurred
    curve.
    """
    width = ((far * _MIDDLES) ** 2 + least**2 + 1e-8).sqrt()
    beyond = torch.sigmoid((_MIDDLES[:, None] - _PLACES) / width[:, None])
    moved = 1 - beyond[:, 1:] / beyond[:, :1]  # a failure in each bin, to before the end of each
    return -moved.diff(dim=0, append=moved.new_zeros(1, BINS))


def pooled(odds: list[Tensor], weights: Tensor, bias: Tensor, blur: Tensor) -> Tensor:
    """[readings, BINS] the chance of failing before the end of each bin, from each estimator's `odds` of that.

    `weights` are [estimators, BINS], `bias` is [BINS], and `blur` is from `blur_matrix`.
    """
    total = bias.expand_as(odds[0])
    for weight, own in zip(weights, odds):
        total = torch.addcmul(total, weight, own)
    return torch.sigmoid(total).cummax(1).values @ blur


@dataclass(frozen=True)
class Calibration:
    """The weights and the blur that make one curve of the estimators'.

    A pair of numbers is for the present and for the cap.
    """

    weights: dict[str, tuple[float, float]]  # by estimator
    bias: tuple[float, float] = (0.0, 0.0)
    far: float = 0.0  # the blur, as a share of the root of the time ahead
    least: float = 0.0  # and of the root of the cap
    units: int = 0  # held-out units with a failure

    @property
    def is_informed(self) -> bool:
        return self.units >= FEWEST_UNITS

    def share(self, name: str) -> float:
        """One estimator's part of all the weight."""
        return sum(self.weights.get(name, ())) / sum(map(sum, self.weights.values()))

    @cached_property
    def _numbers(self) -> tuple[Tensor, Tensor, Tensor]:
        weights, bias, far, least = map(
            torch.tensor, (list(self.weights.values()), self.bias, self.far, self.least)
        )
        return along_time(weights), along_time(bias), blur_matrix(far, least)

    def below(self, curves: dict[str, np.ndarray]) -> np.ndarray:
        """The calibrated chances [readings, edges], from each estimator's chances of failing before the end of each
        bin.
        """
        below = np.zeros((len(next(iter(curves.values()))), BINS + 1))
        for some in (slice(first, first + IN_CACHE) for first in range(0, len(below), IN_CACHE)):
            odds = [log_odds(curves[name][some]) for name in self.weights]
            below[some, 1:] = pooled(odds, *self._numbers).clamp(0, 1)
        return np.maximum.accumulate(below, 1, out=below)
