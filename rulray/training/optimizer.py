"""AdamW on one flat buffer.

torch.optim would import torch's compiler, which takes longer than a tenth of a usual training run.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn

BETAS, EPSILON = (0.9, 0.99), 1e-8


class AdamW:
    def __init__(self, parameters: list[nn.Parameter], weight_decay: float) -> None:
        self.parameters, self.weight_decay = parameters, weight_decay
        self.sizes = [parameter.numel() for parameter in parameters]
        self.moments = parameters[0].new_zeros(2, sum(self.sizes))

    @torch.no_grad()
    def step(self, number: int, rate: float) -> None:
        """Step `number`, counted from 1. The gradients are used up."""
        gradients: list[Tensor] = [p.grad.reshape(-1) for p in self.parameters]  # type: ignore[union-attr]
        gradient, (mean, square) = torch.cat(gradients), self.moments
        mean.lerp_(gradient, 1 - BETAS[0])
        square.lerp_(gradient.square_(), 1 - BETAS[1])
        change = mean / (square / (1 - BETAS[1] ** number)).sqrt_().add_(EPSILON)
        for parameter, part in zip(self.parameters, change.split(self.sizes)):
            parameter.mul_(1 - rate * self.weight_decay).add_(
                part.view_as(parameter), alpha=-rate / (1 - BETAS[0] ** number)
            )
            parameter.grad = None
