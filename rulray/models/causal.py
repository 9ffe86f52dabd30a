"""The default network. It convolves each history's trends along their axis of time scales, from fast to slow."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rulray.features.encoding import CHANNELS, FIELDS, encode, fit_encoding, rescaled
from rulray.features.inputs import AGES, TRENDS, InputLayout
from rulray.models import quick
from rulray.models.layers import OUTPUTS, Dense, Network, NetworkSpec, Shape, matched

GATE_PACE = 5.0  # times that of the weights, at which gates are learnt


class CausalNetwork(Network):
    """The default network.

    In training, each input passes a gate that adds noise, and a clearer signal has its price. So the network keeps a
    precise sensor precise, and cannot afford to tell a few units apart by the rest.
    """

    def __init__(self, shape: Shape, layout: InputLayout) -> None:
        super().__init__(shape, layout)
        members, channels, width = shape.members, shape.channels, 8 * shape.channels // 3
        self.kernel, self.dropout, self.sensors = shape.kernel, shape.dropout, len(layout.sensors)
        self.present = len(layout.names) - len(TRENDS) * self.sensors  # inputs that are not trends
        self.encoding = nn.Buffer(torch.zeros(len(layout.names), FIELDS))
        self.gates = nn.Parameter(torch.zeros(members, len(layout.names)))
        self.stem = Dense(members, CHANNELS * self.sensors, channels)
        self.blocks = nn.ModuleList(
            Dense(members, shape.kernel * channels, channels) for _ in range(shape.blocks)
        )
        self.gather = Dense(members, len(TRENDS) * channels, width)
        self.latest = Dense(members, CHANNELS * self.present, width)
        # A row for each level of each category, after one that all units share.
        self.levels = [
            "",
            *(f"{layout.names[at]} {level}" for at, levels in layout.categories.items() for level in levels),
        ]
        self.categories = nn.Parameter(torch.zeros(members, len(self.levels), width))
        self.hidden = Dense(members, width, width)
        self.head = Dense(members, width, OUTPUTS, gain=0.1)

    def fit_scales(self, inputs: np.ndarray, to_end: np.ndarray) -> None:
        super().fit_scales(inputs, to_end)
        self.encoding[:] = torch.from_numpy(fit_encoding(inputs))
        self.encoding[list(self.layout.categories)] = 0

    def prepare(self, inputs: np.ndarray) -> Tensor:
        """The encoded inputs [histories, inputs, CHANNELS].

        A category has only the index of its level, counted from 1.
        """
        prepared, columns = encode(inputs, self.encoding.cpu().numpy()), list(self.layout.categories)
        prepared[:, columns, 0] = np.nan_to_num(inputs[:, columns] + 1)
        return torch.from_numpy(prepared)

    def _signal(self) -> Tensor:
        """[members, inputs] the log of each gate's ratio of signal to noise."""
        return 2 + 2 * GATE_PACE * self.gates

    def penalty(self) -> Tensor:
        return F.softplus(self._signal()).sum(1).mean() / 2

    def _gated(self, layer: Dense, x: Tensor, signal: Tensor, used: Tensor) -> Tensor:
        """The layer's answer [members, rows, batch, outputs] to `x` [members or 1, rows, batch, inputs, CHANNELS].

        `signal` [members, rows, inputs] is the share of each gate's output that is not noise. Gates act on the
        weights, which are far fewer than the values.
        """
        x = x.to(torch.float32, memory_format=torch.contiguous_format).flatten(3)
        out = x @ _scaled(layer, signal.sqrt() * used).flatten(2, 3) + layer.bias[:, None]
        if self.training:
            # The members have different examples, so they can share the noise.
            noise = torch.empty(*out.shape[1:3], used.shape[1], device=x.device).uniform_(-(3**0.5), 3**0.5)
            out = out + noise @ _scaled(layer, (1.0001 - signal).sqrt() * used).sum(3)
        return out

    def forward(self, prepared: Tensor) -> Tensor:
        signal = torch.sigmoid(self._signal())
        used = self.encoding[:, -1] > 0
        cut = self.present
        rows = (len(TRENDS), -1)
        present = self._gated(
            self.latest, prepared[:, None, :, :cut], signal[:, None, :cut], used[None, :cut]
        )[:, 0]
        trends = prepared[:, :, cut:].unflatten(2, rows).transpose(1, 2)
        h = self._gated(self.stem, trends, signal[:, cut:].unflatten(1, rows), used[cut:].unflatten(0, rows))
        h = h.transpose(1, 2)  # [members, batch, time scales, channels]
        for block in self.blocks:
            taps = F.pad(h, (0, 0, self.kernel // 2, (self.kernel - 1) // 2))
            h = h + F.gelu(
                block(torch.cat([taps[:, :, k : k + len(TRENDS)] for k in range(self.kernel)], -1))
            )
        h, first = present + self.gather(h.flatten(2)) + self.categories[:, :1], 0
        for column, levels in self.layout.categories.items():
            level = prepared[:, :, column, :1].long().expand_as(h)
            h, first = h + self.categories.gather(1, level + first) * (level > 0), first + len(levels)
        h = F.gelu(h)
        h = h + F.gelu(self.hidden(h * F.dropout(torch.ones_like(h[:1]), self.dropout, self.training)))
        with torch.autocast(h.device.type, enabled=False):  # bfloat16 would round a life to a few percent
            outputs: Tensor = self.head(h.float())
        return outputs

    @torch.no_grad()
    def answering(self, members: Sequence[int]) -> Callable[[np.ndarray], Tensor]:
        if self.roots.is_cuda:
            return super().answering(members)
        passed = torch.sigmoid(self._signal()).sqrt() * (self.encoding[:, -1] > 0)
        latest = _scaled(self.latest, passed[:, None, : self.present]).flatten(1, 3)
        stem = _scaled(self.stem, passed[:, self.present :].unflatten(1, (len(TRENDS), -1))).flatten(2, 3)
        blocks = (
            torch.stack([getattr(block, name) for block in self.blocks], 1) for name in ("weight", "bias")
        )
        layers = [
            quick.layer(weight.detach().numpy(), bias.detach().numpy())
            for weight, bias in (
                (latest, self.latest.bias + self.categories[:, :1]),
                (stem, self.stem.bias[:, None]),
                blocks,
                *((layer.weight, layer.bias) for layer in (self.gather, self.hidden, self.head)),
            )
        ]
        layers.append(self.categories.detach().numpy())
        return partial(
            self._quickly, quick.Weights._make([*(own[list(members)] for own in layers), stem.shape[-1]])
        )

    def _quickly(self, weights: quick.Weights, inputs: np.ndarray) -> Tensor:
        prepared, categories = self.prepare(inputs).numpy(), self.layout.categories
        levels = prepared[:, list(categories), 0].astype(int)
        levels += (levels > 0) * np.cumsum([0, *map(len, categories.values())])[:-1]
        outputs = np.empty((len(weights.head), len(inputs), OUTPUTS), np.float32)
        flat = prepared.reshape(len(inputs), CHANNELS * inputs.shape[1])
        quick.forward(weights, flat, np.ascontiguousarray(levels), outputs)
        return torch.from_numpy(outputs)

    def carried_over(self, base: Network, stretch: float) -> dict[str, Tensor]:
        assert isinstance(base, CausalNetwork)
        weights = {name: value.clone() for name, value in (self.state_dict() | base.state_dict()).items()}
        weights["roots"] *= stretch**0.5
        weights["encoding"][: len(AGES)] = torch.from_numpy(
            rescaled(base.encoding[: len(AGES)].numpy(), stretch)
        )
        old, new = matched(base.layout.names, self.layout.names)
        encoding = self.encoding.clone()
        encoding[new] = weights["encoding"][old]

        def rows(network: CausalNetwork) -> dict[str, list[str]]:
            """What the second axis of each weight that depends on the inputs runs over."""
            names = network.layout.names
            present, sensors = names[: network.present], names[-network.sensors :]
            return {
                "gates": names,
                "categories": network.levels,
                "stem.weight": [f"{channel} {name}" for name in sensors for channel in range(CHANNELS)],
                "latest.weight": [f"{channel} {name}" for name in present for channel in range(CHANNELS)],
            }

        for (name, before), after in zip(rows(base).items(), rows(self).values()):
            (old, new), moved = matched(before, after), torch.zeros_like(self.state_dict()[name])
            moved[:, new] = weights[name][:, old]
            weights[name] = moved
        return weights | {"encoding": encoding}


def _scaled(layer: Dense, factors: Tensor) -> Tensor:
    """Its weights [members, rows, inputs, CHANNELS, outputs], times `factors` [members, rows, inputs]."""
    return layer.weight.unflatten(1, (-1, CHANNELS))[:, None] * factors[..., None, None]


_DEFAULTS = {"members": 4, "kernel_size": 3, "dropout": 0.1, "learning_rate": 4e-3, "weight_decay": 0.1}
_DEFAULTS |= {"noise": 0.5, "midlife": 0.25, "damage": 0.15}
SPEC = NetworkSpec(CausalNetwork, _DEFAULTS, unused=("smoothing",))
