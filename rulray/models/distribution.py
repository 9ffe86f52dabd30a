"""The predicted distribution of RUL as a share of the cap: even within each bin, plus a mass at the cap."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rulray.models.layers import BINS

EDGES = np.linspace(0, 1, BINS + 1) ** 1.5  # narrow near failure, where the answer is sharp


@dataclass(frozen=True)
class Belief:
    """What the network says, before calibration."""

    point: np.ndarray  # [readings] from 0 to 1
    below: np.ndarray  # [readings, BINS + 1] chance of failing before each edge

    @classmethod
    def of(cls, outputs: Tensor) -> Belief:
        """The members' mean, from [members, readings, OUTPUTS]."""
        mass = torch.softmax(outputs[..., 1:].double(), -1).mean(0)
        below = torch.nn.functional.pad(mass[:, :-1].cumsum(-1), (1, 0))
        return cls(outputs[..., 0].double().mean(0).clamp(0, 1).cpu().numpy(), below.cpu().numpy())

    @classmethod
    def join(cls, parts: list[Belief]) -> Belief:
        return cls(np.concatenate([p.point for p in parts]), np.concatenate([p.below for p in parts]))

    def chance_before(self, share: np.ndarray | float) -> np.ndarray:
        place = np.broadcast_to(np.interp(share, EDGES, np.arange(BINS + 1)), self.point.shape)
        index, rows = np.minimum(place.astype(int), BINS - 1), np.arange(len(place))
        low, high = self.below[rows, index], self.below[rows, index + 1]
        return low + (place - index) * (high - low)

    def quantile(self, level: np.ndarray) -> np.ndarray:
        """[readings]; 1 where the level lies in the mass at the cap."""
        index, rows = np.clip((self.below < level[:, None]).sum(1) - 1, 0, BINS - 1), np.arange(len(level))
        low, high = self.below[rows, index], self.below[rows, index + 1]
        inside = np.clip((level - low) / np.maximum(high - low, 1e-300), 0, 1)
        return EDGES[index] + inside * (EDGES[index + 1] - EDGES[index])
