"""What a network learns to say: its number of outputs, their loss, and how they become a survival curve."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Annotated, ClassVar, Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from rulray.models.curve import Curve

BINS = 20
EDGES = np.linspace(0, 1, BINS + 1) ** 1.5  # narrow near failure, where the answer is sharp
LIKELIHOOD_WEIGHT = 0.02
COMPONENTS, SURVIVAL_BINS = 2, 40
NEAR, ERROR_SCALE = 0.1, 0.6  # of the median life
IN_CACHE = {"cpu": 128, "cuda": 100_000}  # curves


@cache
def _edges(device: torch.device) -> Tensor:
    return torch.tensor(EDGES, dtype=torch.float32, device=device)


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

    @property
    def error_scale(self) -> float:
        """The share of the cap in which `losses` measures the point's error."""
        return 1.0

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

    def losses(self, outputs: Tensor, remaining: Tensor, failed: Tensor) -> tuple[Tensor, Tensor]:
        """The point's and the distribution's loss [..., positions], for `outputs` [..., positions, outputs].

        `remaining` [..., positions] is a share of the cap. Where `failed` [...] is false, the life lasted at least
        that long. Its last position is then judged on the mass beyond that. Earlier ones learn from hindsight:
        their RUL is the time until the last position plus what is believed to be left there.
        """
        edges, half_step = _edges(outputs.device), 0.5 / self.cap
        log_mass = torch.log_softmax(outputs[..., 1:], -1)

        def log_mass_at(left: Tensor) -> Tensor:
            # A remaining life of n steps stands for anything from n to n + 1 in the distribution.
            middle = torch.where(left < 1, (left.clamp(min=0) + half_step).clamp(max=0.9999), 1)
            return log_mass.gather(-1, torch.bucketize(middle, edges, right=True) - 1)

        seen = remaining[..., -1:]
        start = torch.maximum(seen, edges[:-1])
        open_share = F.pad(((edges[1:] - start) / edges.diff()).clamp(min=0), (0, 1), value=1.0)
        log_beyond = log_mass[..., -1, :] + open_share.log()
        believed = torch.softmax(log_beyond.detach(), -1)[..., None, :]
        ends = F.pad((start + edges[1:]) / 2 - half_step, (0, 1), value=1.0)
        left = ends[..., None, :] + (remaining - seen)[..., None]
        hindsight = -(believed * log_mass_at(left)).sum(-1)
        hindsight = torch.cat([hindsight[..., :-1], -torch.logsumexp(log_beyond, -1, keepdim=True)], -1)

        censored, target = ~failed[..., None] & (seen < 1), remaining.clamp(0, 1)
        surprise = torch.where(censored, hindsight, -log_mass_at(remaining[..., None])[..., 0])
        target = torch.where(censored, torch.maximum((believed * left.clamp(0, 1)).sum(-1), target), target)
        return (self._point(outputs) - target) ** 2, LIKELIHOOD_WEIGHT * surprise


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

    @property
    def error_scale(self) -> float:
        """The share of the cap in which `losses` measures the point's error."""
        return min(ERROR_SCALE * self.life / self.cap, 1.0)

    def _alive(self, outputs: Tensor) -> Tensor:
        """[..., edges] the chance of outliving each edge."""
        _, times, apart = _constants(self, outputs.device)
        weight, centre, sharpness = outputs.unflatten(-1, (3, COMPONENTS, 1)).unbind(-3)
        odds = (centre.clamp(min=-2.5) + apart - times) * (sharpness + 1.7).clamp(max=5).exp()
        alive = torch.sigmoid(odds.clamp(-30, 30) - odds[..., :1].clamp(max=0))
        return (alive * (weight.softmax(-2) / alive[..., :1])).sum(-2)

    def curve(self, outputs: Tensor) -> Curve:
        """The members' mean, from [members, readings, outputs]."""
        alive = [
            self._alive(part).mean(0) for part in outputs.double().split(IN_CACHE[outputs.device.type], 1)
        ]
        below = (1 - torch.cat(alive)).clamp(min=0)
        return Curve.of(below.cpu().numpy(), self.edges, 1 / self.cap)

    def losses(self, outputs: Tensor, remaining: Tensor, failed: Tensor) -> tuple[Tensor, Tensor]:
        """The mean's squared error and the negative log-likelihood; arguments are as for `CappedBins.losses`.

        A censored life's likelihood is its chance of lasting as long as it did. Its mean learns from hindsight:
        the time until the last position, plus what is believed to be left there.
        """
        edges, alive = _constants(self, outputs.device)[0], self._alive(outputs)
        time = (remaining + 0.5 / self.cap).clamp(0, 1)
        index = (torch.bucketize(time, edges) - 1).clamp(0, SURVIVAL_BINS - 1)
        before, after = alive.gather(-1, torch.stack([index, index + 1], -1)).unbind(-1)
        lasted = torch.lerp(before, after, (time - edges[index]) / edges.diff()[index])
        likelihood = torch.where(failed[..., None] & (time < 1), before - after, lasted)
        with torch.no_grad():
            beyond = (alive[..., -1, :] / lasted[..., -1:].clamp(min=1e-9)).clamp(max=1)
            beyond = torch.where(edges <= time[..., -1:], 1, beyond)
            until = (remaining - remaining[..., -1:]).clamp(0, 1)
            widths = torch.minimum(edges, 1 - until[..., None]).diff()
            hindsight = until + (widths * (beyond[..., None, 1:] + beyond[..., None, :-1])).sum(-1) / 2
            target = torch.where(failed[..., None], time, hindsight)
        mean = (alive[..., 1:] + alive[..., :-1]) @ edges.diff() / 2
        return ((mean - target) / self.error_scale) ** 2, -LIKELIHOOD_WEIGHT * (
            likelihood.clamp(min=0) + 1e-6
        ).log()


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
