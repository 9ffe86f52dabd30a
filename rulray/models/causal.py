"""The default network: causal, dilated and fully convolutional."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rulray.models.layers import OUTPUTS, Dense, Network

MOST_BLOCKS = 4


def receptive_positions(kernel: int, blocks: int) -> int:
    return 1 + (kernel - 1) * (2**blocks - 1)


def fit_receptive_field(readings: int, kernel: int) -> tuple[int, int]:
    """The blocks, and the readings per position, that come nearest to seeing `readings`."""
    blocks = max(b for b in range(1, MOST_BLOCKS + 1) if b == 1 or receptive_positions(kernel, b) <= readings)
    return blocks, max(1, round(readings / receptive_positions(kernel, blocks)))


class Block(nn.Module):
    def __init__(self, members: int, channels: int, kernel: int, dropout: float) -> None:
        super().__init__()
        self.kernel, self.dropout = kernel, dropout
        self.convolve = Dense(members, kernel * channels, channels)
        self.mix = Dense(members, channels, channels)

    def forward(self, h: Tensor, dilation: int, stride: int) -> Tensor:
        # The first position lies before the history starts, so it stands for all earlier ones.
        before = h[:, :, :1].expand(-1, -1, (self.kernel - 1) * dilation, -1)
        padded, length = torch.cat([before, h], 2), h.shape[2]
        taps = [
            padded[:, :, k * dilation + stride - 1 : k * dilation + length : stride]
            for k in range(self.kernel)
        ]
        u = F.gelu(self.convolve(torch.cat(taps, -1)))
        if self.training and self.dropout:
            # Whole channels: neighbouring positions would make up for single values.
            u = u * F.dropout(u.new_ones(*u.shape[:2], 1, u.shape[3]), self.dropout)
        return h[:, :, stride - 1 :: stride] + self.mix(u)

    def halve(self, h: Tensor) -> Tensor:
        """Every other output, counted from the last: all that the next block reads."""
        channels = h.shape[3]
        taps = h.flatten(2).unfold(2, self.kernel * channels, 2 * channels)
        return self.mix(F.gelu(self.convolve(taps))).add_(h[:, :, self.kernel - 1 :: 2])


class CausalNetwork(Network):
    """Block i has dilation 2**i. Neighbouring outputs teach the same, so training computes every other."""

    stride = 2

    def __init__(
        self, members: int, inputs: int, channels: int, kernel: int, blocks: int, dropout: float
    ) -> None:
        super().__init__()
        self.members = members
        self.stem = Dense(members, inputs, channels)
        self.blocks = nn.ModuleList(Block(members, channels, kernel, dropout) for _ in range(blocks))
        self.hidden = Dense(members, channels, 2 * channels)
        self.head = Dense(members, 2 * channels, OUTPUTS, gain=0.3)

    def forward(self, x: Tensor) -> Tensor:
        """An even number of positions. An output needs a whole window, or two empty positions at the start."""
        h = self.blocks[0](self.stem(x), 1, self.stride)
        for depth, block in enumerate(list(self.blocks)[1:]):
            h = block(h, 2**depth, 1)
        return self._answer(h)

    def last(self, x: Tensor) -> Tensor:
        h = self.stem(x)
        for block in self.blocks:
            assert isinstance(block, Block)
            h = block.halve(h)
        return self._answer(h)[:, :, 0]

    def with_sensors(self, mapping: Tensor) -> dict[str, Tensor]:
        inputs = torch.block_diag(mapping, mapping, torch.eye(2))
        return self.state_dict() | {"stem.weight": inputs.T @ self.stem.weight.detach()}

    def _answer(self, h: Tensor) -> Tensor:
        out = self.head(F.gelu(self.hidden(h))).float()
        # Slightly wider than 0 to 1, so that both ends are reached without saturating.
        point = 1.04 * torch.sigmoid(3 * out[..., :1] + 1) - 0.02
        return torch.cat([point, out[..., 1:]], -1)
