"""The default network of formats 1 and 2: causal, dilated and fully convolutional."""

from __future__ import annotations

import torch.nn.functional as F
from torch import Tensor, nn

from rulray.models.layers import Dense, Shape


class CausalBlock(nn.Module):
    def __init__(self, members: int, channels: int, kernel: int) -> None:
        super().__init__()
        self.kernel = kernel
        self.convolve = Dense(members, kernel * channels, channels)
        self.mix = Dense(members, channels, channels)

    def halve(self, h: Tensor) -> Tensor:
        """Every other output, counted from the last: all that the next block reads."""
        channels = h.shape[3]
        taps = h.flatten(2).unfold(2, self.kernel * channels, 2 * channels)
        return self.mix(F.gelu(self.convolve(taps))).add_(h[:, :, self.kernel - 1 :: 2])


class CausalNetwork(nn.Module):
    """Block i has dilation 2**i."""

    def __init__(self, shape: Shape, inputs: tuple[int, int], outputs: int) -> None:
        super().__init__()
        self.members, channels = shape.members, shape.channels
        self.stem = Dense(self.members, inputs[0], channels)
        self.blocks = nn.ModuleList(
            CausalBlock(self.members, channels, shape.kernel) for _ in range(shape.blocks)
        )
        self.latest = Dense(self.members, inputs[1], channels) if inputs[1] else None
        self.hidden = Dense(self.members, channels, 2 * channels)
        self.head = Dense(self.members, 2 * channels, outputs)

    def forward(self, x: Tensor, latest: Tensor) -> Tensor:
        """[members, histories, outputs] from [1, histories, positions, channels] and [1, histories, 1, channels]."""
        h = self.stem(x)
        for block in self.blocks:
            assert isinstance(block, CausalBlock)
            h = block.halve(h)
        h = h if self.latest is None else h + self.latest(latest)
        out: Tensor = self.head(F.gelu(self.hidden(h)))[:, :, 0]
        return out
