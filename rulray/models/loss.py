"""Squared error for the point and log-likelihood for the distribution, both aware of censoring."""

from __future__ import annotations

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from rulray.models.distribution import EDGES

LIKELIHOOD_WEIGHT = 0.02


@cache
def _edges(device: torch.device) -> Tensor:
    return torch.tensor(EDGES, dtype=torch.float32, device=device)


def losses(outputs: Tensor, remaining: Tensor, failed: Tensor, half_step: float) -> tuple[Tensor, Tensor]:
    """The point's and the distribution's loss [..., positions], for `outputs` [..., positions, OUTPUTS].

    `remaining` [..., positions] and `half_step` are shares of the cap. Where `failed` [...] is false, the
    life lasted at least `remaining`. Its last position is then judged on the mass beyond that. Earlier ones
    learn from hindsight: their RUL is the time until the last position plus what is believed to be left there.
    """
    edges = _edges(outputs.device)
    log_mass = torch.log_softmax(outputs[..., 1:], -1)

    def bin_of(left: Tensor) -> Tensor:
        # A remaining life of n steps stands for anything from n to n + 1 in the distribution.
        middle = torch.where(left < 1, (left.clamp(min=0) + half_step).clamp(max=0.9999), 1)
        return torch.bucketize(middle, edges, right=True) - 1

    target = remaining.clamp(0, 1)
    surprise = -log_mass.gather(-1, bin_of(remaining)[..., None])[..., 0]
    censored = ~failed & (remaining[..., -1] < 1)
    if censored.any():
        seen, masses = remaining[censored], log_mass[censored]  # [segments, positions, ...]
        start = torch.maximum(seen[:, -1:], edges[:-1])
        log_beyond = (
            masses[:, -1] + F.pad(((edges[1:] - start) / edges.diff()).clamp(min=0), (0, 1), value=1.0).log()
        )
        belief = torch.softmax(log_beyond.detach(), -1)[:, None]
        left = (
            F.pad((start + edges[1:]) / 2 - half_step, (0, 1), value=1.0)[:, None]
            + (seen - seen[:, -1:])[..., None]
        )
        hindsight = -(belief * masses.gather(-1, bin_of(left))).sum(-1)
        hindsight = torch.cat([hindsight[:, :-1], -torch.logsumexp(log_beyond, -1, keepdim=True)], 1)
        surprise = surprise.index_put((censored,), hindsight)
        target = target.index_put(
            (censored,), torch.maximum((belief * left.clamp(0, 1)).sum(-1), target[censored])
        )
    return (outputs[..., 0] - target) ** 2, LIKELIHOOD_WEIGHT * surprise
