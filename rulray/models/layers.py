"""What every network has in common.

A network is an ensemble. It maps inputs [members, batch, positions, channels], each member with its own
batch, to [members, batch, outputs, OUTPUTS], whose last output belongs to the last position.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn

BINS = 20
OUTPUTS = (
    BINS + 2
)  # the point estimate as a share of the cap, a logit for each bin, one for "the cap or more"


class Network(nn.Module):
    members: int
    stride = 1  # positions between the outputs of `forward`

    def last(self, x: Tensor) -> Tensor:
        """[members, batch, OUTPUTS] for exactly one window. `x` may have 1 in place of `members`."""
        return self(x.expand(self.members, -1, -1, -1))[:, :, -1]

    def with_sensors(self, mapping: Tensor) -> dict[str, Tensor]:
        """The weights for other sensors, where old = `mapping` [old sensors, new sensors] @ new."""
        raise NotImplementedError


class Dense(nn.Module):
    """A linear layer for each member, computed as one batched matrix product."""

    def __init__(self, members: int, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        bound = gain / inputs**0.5
        self.weight = nn.Parameter(torch.empty(members, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(members, 1, outputs))

    def forward(self, x: Tensor) -> Tensor:
        flat = x.flatten(1, 2).expand(len(self.weight), -1, -1)
        return torch.baddbmm(self.bias, flat, self.weight).unflatten(1, x.shape[1:3])
