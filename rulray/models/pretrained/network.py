"""The pretrained network, and the distribution of the life left that it gives."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rulray.models.pretrained.comparison import HISTORY_INPUTS, PAIR_INPUTS
from rulray.models.pretrained.context import FLEET_INPUTS, LIFE_INPUTS, Views

WIDE, NARROW = 160, 64  # channels for a history, and for its comparison with one reference
COMPONENTS = 4
NEAR = 0.04  # below this, the scale of time is even; beyond, logarithmic


class GatedBlock(nn.Module):
    """A residual layer. Gated, since much of the job is to multiply: a distance by a pace, an opinion by its trust."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.widen, self.narrow = nn.Linear(channels, 2 * channels), nn.Linear(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        value, gate = self.widen(F.layer_norm(x, x.shape[-1:])).chunk(2, -1)
        out: Tensor = x + self.narrow(value * F.silu(gate))
        return out


class Round(nn.Module):
    """One exchange between a history and the reference lives.

    Each reference learns what is believed of the history, and the history hears those that fit it.
    """

    heads = 4

    def __init__(self) -> None:
        super().__init__()
        self.tell, self.hear = nn.Linear(WIDE, NARROW), nn.Linear(NARROW, WIDE)
        self.pair, self.history, self.fit = (
            GatedBlock(NARROW),
            GatedBlock(WIDE),
            nn.Linear(NARROW, self.heads),
        )

    def forward(self, history: Tensor, pairs: Tensor) -> tuple[Tensor, Tensor]:
        pairs = self.pair(pairs + self.tell(history)[:, :, None])
        say = self.fit(pairs).softmax(2).to(pairs.dtype)
        heard = (pairs.unflatten(-1, (self.heads, -1)) * say[..., None]).sum(2).flatten(2)
        return self.history(history + self.hear(heard)), pairs


class PretrainedNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.facts, self.life = nn.Linear(FLEET_INPUTS, WIDE), nn.Linear(LIFE_INPUTS, WIDE)
        self.each_life, self.pool, self.fleet = GatedBlock(WIDE), nn.Linear(3 * WIDE, WIDE), GatedBlock(WIDE)
        self.reference, self.pair = nn.Linear(WIDE, NARROW), nn.Linear(PAIR_INPUTS, NARROW)
        self.history, self.first = nn.Linear(HISTORY_INPUTS, WIDE), GatedBlock(WIDE)
        self.rounds, self.last = nn.ModuleList([Round(), Round()]), GatedBlock(WIDE)
        self.head = nn.Linear(WIDE, 3 * COMPONENTS)

    def read_context(self, views: Views) -> tuple[Tensor, Tensor]:
        """[fleets, 1, WIDE] and [fleets, 1, references, NARROW], which serve any number of histories."""
        facts = self.facts(views.facts)
        lives = self.each_life(self.life(views.lives) + facts[:, None])
        failed, shown = lives[:, : views.failures], views.shown[:, views.failures :, None].to(lives.dtype)
        others = (lives[:, views.failures :] * shown).sum(1) / (shown.sum(1) + 1)
        spread = (failed - failed.mean(1, keepdim=True)).abs().mean(1)
        fleet = self.fleet(facts + self.pool(torch.cat([failed.mean(1), spread, others], -1)))
        return fleet[:, None], self.reference(lives[:, None, : views.span.shape[1]])

    def forward(self, context: tuple[Tensor, Tensor], history: Tensor, pairs: Tensor) -> Tensor:
        """[fleets, histories, 3 * COMPONENTS] the mixture that `chance_alive` reads."""
        history, pairs = self.first(self.history(history) + context[0]), self.pair(pairs) + context[1]
        for round_ in self.rounds:
            history, pairs = round_(history, pairs)
        features = F.layer_norm(self.last(history), (WIDE,))
        with torch.autocast(features.device.type, enabled=False):
            return 0.5 * self.head(features.float())


def chance_alive(outputs: Tensor, ahead: Tensor) -> Tensor:
    """[..., n] the chance of outliving each time `ahead` [..., n]: a mixture of logistic distributions."""
    weight, centre, sharpness = outputs.unflatten(-1, (3, COMPONENTS, 1)).unbind(-3)
    times = torch.log(F.pad(ahead, (1, 0)) + NEAR)[..., None, :]
    alive = F.logsigmoid((2 * centre - 0.7 - times) * (sharpness + 1.5).clamp(max=4.5).exp())
    return (weight.softmax(-2) * (alive[..., 1:] - alive[..., :1]).clamp(min=-30).exp()).sum(-2)
