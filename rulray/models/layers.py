"""What every network has in common: members that train side by side, and a head that gives a survival curve."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rulray.features.inputs import InputLayout
from rulray.features.lanes import compiled, exp, expm1, in_blocks, load, single, store

VALUES_AT_ONCE = {
    "cpu": 50_000,
    "cuda": 20_000_000,
}  # of inputs; on a CPU, what is made of them stays in its cache
COMPONENTS = 3
OUTPUTS = 3 * COMPONENTS + 1


@dataclass(frozen=True)
class Shape:
    members: int
    channels: int
    kernel: int
    blocks: int
    dropout: float


@dataclass(frozen=True)
class NetworkSpec:
    """All that the rest of rulray knows of a network. `design.NETWORKS` registers it under its name."""

    build: Callable[[Shape, InputLayout], Network]
    defaults: dict[str, Any]
    windowed: bool = False  # it reads the latest readings one by one, and gets no other estimator but age
    shortest: int = 1  # sequence_length
    keeps_best: bool = False  # training ends with the weights that did best on the held-out units
    unused: tuple[str, ...] = ()  # settings


class Network(nn.Module):
    """An ensemble's members as one module, from prepared inputs [members or 1, batch, ...] to [members, batch,
    OUTPUTS].

    The outputs describe two competing risks. Wear is a mixture of logistic distributions over the root of the life
    left, cut off at zero. Chance is a constant hazard, whose shape the tails of those could not follow.
    """

    def __init__(self, shape: Shape, layout: InputLayout) -> None:
        super().__init__()
        self.members, self.layout = shape.members, layout
        self.roots = nn.Buffer(torch.tensor([0.0, 1.0]))  # their mean and spread in training

    def fit_scales(self, inputs: np.ndarray, to_end: np.ndarray) -> None:
        """Set the scales of inputs and outputs from some examples, before training."""
        roots = np.sqrt(to_end)
        self.roots[:] = torch.tensor([roots.mean(), max(roots.std(), 0.2 * roots.mean())])

    def prepare(self, inputs: np.ndarray) -> Tensor:
        """[histories, ...] on the CPU, from rows of the layout."""
        raise NotImplementedError

    def carried_over(self, base: Network, stretch: float) -> dict[str, Tensor]:
        """Its weights, with those of `base` for all inputs that both have. Lives are `stretch` times as long here."""
        raise NotImplementedError

    def penalty(self) -> Tensor:
        """What its members know of their inputs, in nats."""
        return self.roots.new_zeros(())

    def _mixture(self, outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[..., COMPONENTS] the log of each one's share, its centre and its width."""
        share, centre, width = outputs[..., :-1].float().split(COMPONENTS, -1)
        return (
            share.log_softmax(-1),
            self.roots[0] + self.roots[1] * centre,
            self.roots[1] * (F.softplus(width - 1) + 0.01),
        )

    def _log_hazard(self, outputs: Tensor) -> Tensor:
        """[..., 1] of failing by chance, in each step."""
        return (3 * outputs[..., -1:].float() - 4).clamp(max=8) - 2 * self.roots[0].log()

    def answering(self, members: Sequence[int]) -> Callable[[np.ndarray], Tensor]:
        """A function from rows of the layout to those members' outputs, for as long as the weights stay."""
        return partial(self._outputs, list(members))

    def _outputs(self, members: list[int], inputs: np.ndarray) -> Tensor:
        device = self.roots.device
        batches = self.prepare(inputs).split(VALUES_AT_ONCE[device.type] // inputs.shape[1] + 1)
        return torch.cat([self(batch[None].to(device))[members] for batch in batches], 1)

    def below(self, outputs: Tensor, times: np.ndarray) -> np.ndarray:
        """[histories, times] the members' mean chance of failing before each, from [members, histories, OUTPUTS]."""
        share, centre, width = self._mixture(outputs)
        mixtures = torch.cat([share.exp(), centre, width, self._log_hazard(outputs).exp()], -1).cpu().numpy()
        ahead = in_blocks(times.astype(np.float32))
        below = np.zeros((outputs.shape[1], ahead.size), np.float32)
        _add_curves(np.ascontiguousarray(mixtures), ahead, below)
        return np.ascontiguousarray(below[:, : len(times)])

    def surprise(self, outputs: Tensor, to_end: Tensor, failed: Tensor) -> tuple[Tensor, Tensor]:
        """[...] minus the log-likelihood of failing at, or else of outliving, `to_end`; and the mixture's width."""
        share, centre, width = self._mixture(outputs)
        root, by_chance = to_end.sqrt()[..., None], self._log_hazard(outputs)
        z = (root - centre) / width
        lasts = F.logsigmoid(-z) - F.logsigmoid(centre / width) - by_chance.exp() * to_end[..., None]
        # For each unit of the root of time.
        hazard = torch.logaddexp(F.logsigmoid(z) - width.log(), by_chance + (2 * root + 1e-3).log())
        likelihood = (share + lasts + failed[..., None] * (hazard + self.roots[1].log())).logsumexp(-1)
        return -likelihood, (share.exp() * width).sum(-1).detach()


@compiled
def _add_curves(mixtures: np.ndarray, times: np.ndarray, below: np.ndarray) -> None:
    for history in range(len(below)):
        for block in range(len(times)):
            time, root, total = load(times, block), np.sqrt(load(times, block)), single(0)
            for member in range(len(mixtures)):
                worn = single(0)
                for k in range(COMPONENTS):
                    share, centre = mixtures[member, history, k], mixtures[member, history, COMPONENTS + k]
                    steep = -1 / mixtures[member, history, 2 * COMPONENTS + k]
                    # The logistic's mass between 0 and the root, as a share of all its mass above 0.
                    worn -= share * expm1(root * steep) / (1 + exp((root - centre) * steep))
                total += worn - expm1(time * -mixtures[member, history, 3 * COMPONENTS]) * (1 - worn)
            store(below, history * len(times) + block, total / len(mixtures))


class Dense(nn.Module):
    """A linear layer for each member, computed as one batched matrix product."""

    def __init__(self, members: int, inputs: int, outputs: int, gain: float = 0.5) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(members, inputs, outputs) * (gain / max(inputs, 1) ** 0.5))
        self.bias = nn.Parameter(torch.zeros(members, 1, outputs))

    def forward(self, x: Tensor) -> Tensor:
        """[members, ..., outputs] from [members or 1, ..., inputs]."""
        flat = x.flatten(1, -2).expand(len(self.weight), -1, -1)
        return torch.baddbmm(self.bias, flat, self.weight).unflatten(1, x.shape[1:-1])


def matched(old: list[str], new: list[str]) -> tuple[list[int], list[int]]:
    """The indices into each of the names that both have."""
    places = {name: index for index, name in enumerate(old)}
    shared = [index for index, name in enumerate(new) if name in places]
    return [places[new[index]] for index in shared], shared
