"""The reference networks, which see one window of smoothed sensors and give one output."""

from __future__ import annotations

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rulray.models.layers import OUTPUTS, Network


class Member(nn.Module):
    def __init__(self, body: nn.Module, features: int, non_negative: bool = True) -> None:
        super().__init__()
        self.body, self.head, self.non_negative = body, nn.Linear(features, OUTPUTS), non_negative

    def forward(self, x: Tensor) -> Tensor:
        out = self.head(self.body(x)).float()
        point = out[:, :1] + 0.5
        return torch.cat([F.softplus(point, beta=20) if self.non_negative else point, out[:, 1:]], 1)


class WindowedNetwork(Network):
    def __init__(self, members: int, make: Callable[[], Member]) -> None:
        super().__init__()
        self.members = members
        self.each = nn.ModuleList(make() for _ in range(members))

    def forward(self, x: Tensor) -> Tensor:
        return torch.stack([member(batch) for member, batch in zip(self.each, x)])[:, :, None]

    def with_sensors(self, mapping: Tensor) -> dict[str, Tensor]:
        weights = self.state_dict()
        for index, member in enumerate(self.each):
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


def linear(sensors: int, window: int, channels: int, kernel: int, dropout: float) -> Member:
    return Member(nn.Sequential(nn.Flatten(), nn.Dropout(dropout)), sensors * window, non_negative=False)


def mlp(sensors: int, window: int, channels: int, kernel: int, dropout: float) -> Member:
    wide, narrow = 4 * channels, 2 * channels
    layers = [
        nn.Linear(sensors * window, wide),
        nn.ReLU(),
        nn.Dropout(dropout),
        nn.Linear(wide, narrow),
        nn.ReLU(),
    ]
    return Member(nn.Sequential(nn.Flatten(), *layers), narrow)


def lstm(sensors: int, window: int, channels: int, kernel: int, dropout: float) -> Member:
    size = 2 * channels
    layers = [nn.LSTM(sensors, size, batch_first=True), LastState(), nn.Dropout(dropout)]
    return Member(nn.Sequential(*layers, nn.Linear(size, size), nn.ReLU()), size)


def dcnn(sensors: int, window: int, channels: int, kernel: int, dropout: float) -> Member:
    layers: list[nn.Module] = [ChannelsFirst()]
    for inputs, width in ((sensors, channels), (channels, 2 * channels)):
        for size in (inputs, width):
            layers += [nn.Conv1d(size, width, kernel, padding="same"), nn.BatchNorm1d(width), nn.ReLU()]
        # Rounding up keeps the newest reading of an odd window.
        layers += [nn.MaxPool1d(2, ceil_mode=True), nn.Dropout(dropout)]
    flat = 2 * channels * -(-window // 4)
    layers += [nn.Flatten(), nn.Linear(flat, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU()]
    return Member(nn.Sequential(*layers), 128)


WINDOWED = {"linear": linear, "mlp": mlp, "lstm": lstm, "dcnn": dcnn}
