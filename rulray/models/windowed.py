"""The reference networks, which see one window of smoothed sensors and give one output."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rulray.features.inputs import InputLayout
from rulray.models.layers import OUTPUTS, Network, NetworkSpec, Shape, matched

Body = tuple[nn.Module, int]  # and the number of features that it gives


class WindowedNetwork(Network):
    def __init__(self, body: Callable[[Shape, int, int], Body], shape: Shape, layout: InputLayout) -> None:
        super().__init__(shape, layout)
        bodies = (body(shape, layout.window, len(layout.sensors)) for _ in range(shape.members))
        self.each = nn.ModuleList(
            nn.Sequential(OrderedDict(body=layers, head=nn.Linear(features, OUTPUTS)))
            for layers, features in bodies
        )

    def prepare(self, inputs: np.ndarray) -> Tensor:
        """The windows [histories, readings, sensors], with 0 for a missing value."""
        return torch.from_numpy(np.nan_to_num(self.layout.by_sensor(inputs)))

    def forward(self, prepared: Tensor) -> Tensor:
        batches = prepared.float().expand(self.members, -1, -1, -1)
        return torch.stack([member(batch) for member, batch in zip(self.each, batches)])

    def carried_over(self, base: Network, stretch: float) -> dict[str, Tensor]:
        assert isinstance(base, WindowedNetwork)
        weights = base.state_dict() | {"roots": base.roots * stretch**0.5}
        mapping = torch.zeros(len(base.layout.sensors), len(self.layout.sensors))
        mapping[matched(*([name.casefold() for name in each.layout.sensors] for each in (base, self)))] = 1
        for index, member in enumerate(base.each):
            name, first = next(member.named_parameters(f"each.{index}"))
            if first.dim() == 3:  # a convolution: [outputs, sensors, kernel]
                weights[name] = mapping.T @ first.detach()
            else:  # [outputs, readings x sensors]
                weights[name] = (first.detach().unflatten(1, (-1, len(mapping))) @ mapping).flatten(1)
        return weights


class ChannelsFirst(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.transpose(1, 2)


class LastState(nn.Module):
    def forward(self, result: tuple[Tensor, object]) -> Tensor:
        return result[0][:, -1]


def linear(shape: Shape, window: int, inputs: int) -> Body:
    return nn.Sequential(nn.Flatten(), nn.Dropout(shape.dropout)), inputs * window


def mlp(shape: Shape, window: int, inputs: int) -> Body:
    wide, narrow = 4 * shape.channels, 2 * shape.channels
    first = [nn.Flatten(), nn.Linear(inputs * window, wide), nn.ReLU(), nn.Dropout(shape.dropout)]
    return nn.Sequential(*first, nn.Linear(wide, narrow), nn.ReLU()), narrow


def lstm(shape: Shape, window: int, inputs: int) -> Body:
    size = 2 * shape.channels
    layers = [nn.LSTM(inputs, size, batch_first=True), LastState(), nn.Dropout(shape.dropout)]
    return nn.Sequential(*layers, nn.Linear(size, size), nn.ReLU()), size


def dcnn(shape: Shape, window: int, inputs: int) -> Body:
    layers: list[nn.Module] = [ChannelsFirst()]
    for first, width in ((inputs, shape.channels), (shape.channels, 2 * shape.channels)):
        for size in (first, width):
            layers += [nn.Conv1d(size, width, shape.kernel, padding="same"), nn.BatchNorm1d(width), nn.ReLU()]
        # Rounding up keeps the newest reading of an odd window.
        layers += [nn.MaxPool1d(2, ceil_mode=True), nn.Dropout(shape.dropout)]
    flat = 2 * shape.channels * -(-window // 4)
    layers += [nn.Flatten(), nn.Linear(flat, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU()]
    return nn.Sequential(*layers), 128


BODIES = {"dcnn": dcnn, "lstm": lstm, "mlp": mlp, "linear": linear}


def _spec(
    body: Callable[[Shape, int, int], Body], defaults: dict[str, Any], *unused: str, **traits: Any
) -> NetworkSpec:
    usual = {"members": 1, "sequence_length": 30, "smoothing": 0.4, "kernel_size": 3, "channels": 32}
    usual |= {"learning_rate": 1e-3, "weight_decay": 0.0, "dropout": 0.1, "batch_size": 128, "epochs": 15}
    usual |= dict.fromkeys(("noise", "stretch", "midlife", "damage"), 0.0)
    return NetworkSpec(
        partial(WindowedNetwork, body), usual | defaults, True, unused=("noise", *unused), **traits
    )


SPECS = {
    # Under heavy dropout, a network that trains on grows better with it and worse without.
    "dcnn": _spec(
        dcnn,
        {"dropout": 0.5, "batch_size": 32, "epochs": 30, "sequence_length": 20},
        shortest=4,
        keeps_best=True,
    ),
    "lstm": _spec(lstm, {}, "kernel_size"),
    "mlp": _spec(mlp, {}, "kernel_size"),
    "linear": _spec(
        linear,
        {"dropout": 0.0, "batch_size": 256, "sequence_length": 1, "learning_rate": 2e-2},
        "kernel_size",
        "channels",
    ),
}
