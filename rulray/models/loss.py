"""Squared error for the point and log-likelihood for the distribution, both aware of censoring."""

from __future__ import annotations

from functools import cache

import torch
from torch import Tensor

from rulray.models.distribution import EDGES

LIKELIHOOD_WEIGHT = 0.02


@cache
def _edges(device: torch.device) -> Tensor:
    return torch.tensor(EDGES, dtype=torch.float32, device=device)


def losses(outputs: Tensor, remaining: Tensor, failed: Tensor, half_step: float) -> tuple[Tensor, Tensor]:
    """The point's and the distribution's loss [...], for `outputs` [..., OUTPUTS].

    `remaining` [...] and `half_step` are shares of the cap. Where `failed` [...] is false the life lasted
    at least `remaining`: the distribution is judged on the mass beyond that, and the point is drawn to
    the mean of that mass (the Buckley-James estimate).
    """
    edges = _edges(outputs.device)
    log_mass = torch.log_softmax(outputs[..., 1:], -1)
    target = remaining.clamp(0, 1)
    # A remaining life of n steps stands for anything from n to n + 1 in the distribution.
    middle = torch.where(target < 1, (target + half_step).clamp(max=0.9999), target)
    surprise = -log_mass.gather(-1, torch.bucketize(middle, edges, right=True)[..., None] - 1)[..., 0]
    censored = ~failed & (target < 1)
    if censored.any():
        start = torch.maximum(target[censored][:, None], edges[:-1])
        beyond = ((edges[1:] - start) / edges.diff()).clamp(min=0)
        log_beyond = log_mass[censored] + torch.nn.functional.pad(beyond, (0, 1), value=1.0).log()
        centres = torch.nn.functional.pad((start + edges[1:]) / 2 - half_step, (0, 1), value=1.0)
        expected = (torch.softmax(log_beyond.detach(), -1) * centres).sum(-1)
        surprise = surprise.masked_scatter(censored, -torch.logsumexp(log_beyond, -1))
        target = target.masked_scatter(censored, torch.maximum(expected, target[censored]))
    return (outputs[..., 0] - target) ** 2, LIKELIHOOD_WEIGHT * surprise
