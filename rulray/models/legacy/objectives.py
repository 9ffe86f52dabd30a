"""How a network's outputs become a survival curve."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Annotated, ClassVar, Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from rulray.models.curve import Curve, curve_of

BINS = 20
EDGES = np.linspace(0, 1, BINS + 1) ** 1.5  # narrow near failure, where the answer is sharp
COMPONENTS, SURVIVAL_BINS = 2, 40
NEAR = 0.1  # of the median life
IN_CACHE = 128  # curves


@dataclass(frozen=True)
class CappedBins:
    """A point estimate as a share of the cap, a logit for each bin, and one for "the cap or more"."""

    outputs: ClassVar[int] = BINS + 2
    cap: float  # steps
    bounded: bool = False  # the point goes through a sigmoid
    kind: Literal["capped_bins"] = "capped_bins"

    @property
    def edges(self) -> np.ndarray:
        return EDGES

    def _point(self, outputs: Tensor) -> Tensor:
        # Slightly wider than 0 to 1, so that both ends are reached without saturating.
        return 1.04 * torch.sigmoid(3 * outputs[..., 0] + 1) - 0.02 if self.bounded else outputs[..., 0]

    def curve(self, outputs: Tensor) -> Curve:
        """The members' mean, from [members, readings, outputs]."""
        mass = torch.softmax(outputs[..., 1:].double(), -1).mean(0)
        below = F.pad(mass[:, :-1].cumsum(-1), (1, 0))
        return Curve(
            self._point(outputs).double().mean(0).clamp(0, 1).cpu().numpy(), below.cpu().numpy(), EDGES
        )


@dataclass(frozen=True)
class Survival:
    """A mixture of logistic distributions on a logarithmic scale of time. Its mean is the point estimate.

    Its few parameters give a smooth curve with sound tails, however few failures there are to learn from.
    """

    outputs: ClassVar[int] = 3 * COMPONENTS  # weights, centres and sharpness
    cap: float  # steps
    life: float  # steps; the scale of time, so that weights carry over to another cap or fleet
    kind: Literal["survival"] = "survival"

    @cached_property
    def edges(self) -> np.ndarray:
        """Shares of the cap: even near failure, where the answer is sharp, and then further and further apart."""
        near = NEAR * self.life / self.cap
        edges = near * np.expm1(np.linspace(0, np.log1p(1 / near), SURVIVAL_BINS + 1))
        return edges / edges[-1]

    def _alive(self, outputs: Tensor) -> Tensor:
        """[..., edges] the chance of outliving each edge."""
        _, times, apart = _constants(self, outputs.device)
        weight, centre, sharpness = outputs.unflatten(-1, (3, COMPONENTS, 1)).unbind(-3)
        odds = (centre.clamp(min=-2.5) + apart - times) * (sharpness + 1.7).clamp(max=5).exp()
        alive = torch.sigmoid(odds.clamp(-30, 30) - odds[..., :1].clamp(max=0))
        return (alive * (weight.softmax(-2) / alive[..., :1])).sum(-2)

    def curve(self, outputs: Tensor) -> Curve:
        """The members' mean, from [members, readings, outputs]."""
        alive = [self._alive(part).mean(0) for part in outputs.double().split(IN_CACHE, 1)]
        below = (1 - torch.cat(alive)).clamp(min=0)
        return curve_of(below.cpu().numpy(), self.edges, 1 / self.cap)


@cache
def _constants(objective: Survival, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The edges, their places on the scale of time, and how far apart the components start."""
    times = np.log((objective.edges * objective.cap / objective.life + NEAR) / (0.5 + NEAR))
    with torch.inference_mode(False):
        edges, places, apart = (
            torch.tensor(values, dtype=torch.float32, device=device)
            for values in (objective.edges, times, np.linspace(0, 0.3, COMPONENTS)[:, None])
        )
    return edges, places, apart


Objective = Annotated[Survival | CappedBins, Field(discriminator="kind")]
