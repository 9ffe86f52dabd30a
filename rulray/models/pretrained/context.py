"""A fleet's few lives, and the views through which its sensors are read.

A view is a weighted sum of sensors that goes from about 0 in a new unit to about 1 near failure. The network
sees only views, so it does not depend on which sensors exist, or on how many.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from rulray.models.pretrained.windows import STAGES

VIEWS = 5
REFERENCES = 6  # failed lives with which a history is compared one by one
SHARES, MIDDLES = STAGES.diff(), (STAGES[1:] + STAGES[:-1]) / 2
AGES = torch.tensor([0.0, 0.4, 0.7, 0.9, 1.1, 1.4, 2.0, 3.0])  # at which the fleet's survivors are counted


def _mean_of(chosen: Tensor, weights: Tensor = SHARES) -> Tensor:
    return weights * chosen / (weights * chosen).sum()


def _roughness() -> Tensor:
    """[stages, stages] takes from a life what is left once a smooth path is fitted to it."""
    weights = SHARES.double().sqrt()
    paths = MIDDLES.double()[:, None] ** torch.tensor([0, 1, 3, 9, 30]) * weights[:, None]
    left = torch.eye(len(weights)) - paths @ torch.linalg.pinv(paths)
    return (left * weights / (len(weights) - paths.shape[1]) ** 0.5).float()


# The start of a life, its last tenth, and its very end.
_PHASES = torch.stack(
    [_mean_of(MIDDLES < 0.2), _mean_of(MIDDLES > 0.9, SHARES**0.5), _mean_of(MIDDLES > 0.985)]
)
_ROUGHNESS = _roughness()


@dataclass(frozen=True)
class ReferenceLives:
    """The lives that the network compares with. The failed lives come first."""

    means: Tensor  # [fleets, lives, stages, sensors]
    span: Tensor  # [fleets, lives]; 0 for a place that no life fills
    failures: int
    typical: Tensor  # [fleets] steps
    survivors: Tensor  # [fleets, AGES] censored and running lives, shown or not, that outlived each age


def typical_life(span: Tensor, failed: Tensor) -> Tensor:
    """A typical length [...] of the lives [..., lives].

    The first lives to fail are short ones, so those that outlived them count too.
    """
    logs = span.clamp(min=1).log()
    counted = failed | (logs > (logs * failed).sum(-1, keepdim=True) / failed.sum(-1, keepdim=True))
    return ((logs * counted).sum(-1) / counted.sum(-1)).exp()


def count_survivors(span: Tensor) -> Tensor:
    """[..., AGES] how many outlasted each age, from the spans [..., lives] of those that did not fail."""
    return (span[..., None] > AGES.to(span)).sum(-2).float()


def squash(x: Tensor, gain: float) -> Tensor:
    """Linear for values below 1 / gain, and logarithmic beyond."""
    return torch.copysign(torch.log1p((gain * x).abs().clamp(max=1e3)), x)


@dataclass(frozen=True)
class Views:
    """All that answering needs of a context. Whitened sensors have noise of one size, and share none of it."""

    origin: Tensor  # [fleets, sensors] of a new unit
    move: Tensor  # [fleets, sensors] from there to failure
    evidence: Tensor  # [fleets, sensors] each one's share in what the sensors show of wear; it sums to 1
    whiten: Tensor  # [fleets, sensors, sensors], scaled so that a usual move has length 1
    shared: Tensor  # [fleets, sensors, VIEWS]
    own: Tensor  # [fleets, sensors, references] the view that suits each reference
    starts: Tensor  # [fleets, references, sensors] less the origin
    paths: Tensor  # [fleets, references, stages, sensors] less the origin
    span: Tensor  # [fleets, references]
    lives: Tensor  # [fleets, lives, LIFE_INPUTS]
    shown: Tensor  # [fleets, lives]
    facts: Tensor  # [fleets, FLEET_INPUTS]
    failures: int

    def to(self, device: torch.device) -> Views:
        moved: dict[str, Any] = {
            name: x.to(device) for name, x in vars(self).items() if isinstance(x, Tensor)
        }
        return replace(self, **moved)


LIFE_INPUTS, FLEET_INPUTS = 19 * (VIEWS + 1) + 5, 4 * VIEWS + 6 + len(AGES)


def _covariance(x: Tensor, weight: Tensor) -> Tensor:
    """[fleets, sensors, sensors] of the rows of `x` [fleets, lives, sensors] with `weight` 1."""
    count = weight.sum(1)[:, None, None]
    x = (x - (x * weight[..., None]).sum(1, keepdim=True) / count) * weight[..., None]
    return x.mT @ x / (count - 1).clamp(min=1)


def _diagonal(matrix: Tensor) -> Tensor:
    return matrix.diagonal(dim1=-2, dim2=-1)


def _to_one(views: Tensor, moves: Tensor) -> Tensor:
    """Views [fleets, sensors, n], scaled so that each sees its move as 1."""
    return views / (views * moves).sum(1, keepdim=True).clamp(min=1e-9)


def views_of(context: ReferenceLives) -> Views:
    failures, span, sensors = context.failures, context.span, context.means.shape[-1]
    shown = (span > 0).float()
    phases = _PHASES.to(span) @ context.means
    origin = phases[:, :failures, 0].mean(1)
    paths = context.means - origin[:, None, None]
    start, late, end = (phases - origin[:, None, None]).unbind(2)
    moves = late - start
    move, size = moves[:, :failures].mean(1), moves[:, :failures].square().mean(1)

    # The noise of a mean over one typical life. With few lives, what the sensors share of it is partly chance.
    rough = (_ROUGHNESS.to(span) @ paths * span.sqrt()[..., None, None]).flatten(1, 2)
    lives = shown.sum(1)[:, None]
    noise = rough.mT @ rough / lives[..., None]
    variance = _diagonal(noise) + 1e-5 * size + 1e-8
    trust = 0.9 * 12 * lives / (12 * lives + sensors)
    noise = trust[..., None] * noise + torch.diag_embed(variance - trust * _diagonal(noise))
    whiten = torch.linalg.inv(torch.linalg.cholesky(noise)).mT
    length = (moves[:, :failures] @ whiten).square().sum(-1).mean(1).sqrt().clamp(min=1e-3)
    own = _to_one(whiten @ (moves @ whiten).mT, moves.mT)

    failed = shown[:, :failures]
    at_start, at_end = _covariance(start, shown), _covariance((late + end)[:, :failures] / 2, failed)
    apart = at_end + 0.2 * at_start
    spread = torch.diag_embed(0.3 * _diagonal(apart) + 0.01 * size / failures)
    steady = torch.linalg.solve(20 * noise + apart + spread, move[..., None])[..., 0]
    # A sensor that ends every life at one level is the nearest thing to a gauge of the life left.
    gauge = move.square() / (_diagonal(_covariance(end[:, :failures], failed)) + 10 * variance + 3e-4 * size)
    best = gauge.topk(min(2, sensors)).indices[:, [0, -1]]
    single = F.one_hot(best, sensors) * move[:, None]
    even = move / (size + _diagonal(at_start) + 50 * variance)
    quietest = (whiten @ (whiten.mT @ move[..., None]))[..., 0]
    shared = _to_one(torch.stack([quietest, steady, *single.unbind(1), even], -1), move[..., None])

    def spreads(covariance: Tensor, views: Tensor) -> Tensor:
        return (((covariance @ views) * views).sum(1) + 1e-5).log() / 4 + 1

    seen = torch.cat([paths @ shared[:, None], paths @ own.mT[..., None]], -1)
    begun = _PHASES[0].to(span) @ seen
    moved = seen - begun[:, :, None]
    white = moves @ whiten / length[:, None, None]
    coarse = [F.avg_pool2d(moved, (2, 1)), moved[:, :, -1:], begun[:, :, None]]
    each = [
        squash(torch.cat(coarse, 2), 5).flatten(2),
        squash(_PHASES[2].to(span) @ seen - 1, 5),
        torch.stack(
            [
                (white.norm(dim=-1) + 0.01).log(),
                F.cosine_similarity(white, white[:, :failures].mean(1, keepdim=True), -1),
                spreads(noise, own),
                2 * span.clamp(min=0.01).log(),
                (torch.arange(span.shape[1]).to(span) < failures).expand_as(span),
            ],
            -1,
        ),
    ]
    logs = span[:, :failures].log()
    counts = torch.tensor([1 / failures, failures**0.5 / 2, sensors**0.5 / 3]).to(span).expand(len(span), -1)
    facts = [
        *(
            spreads(each, shared)
            for each in (noise, at_start, at_end, _covariance(moves[:, :failures], failed))
        ),
        counts,
        torch.stack([(logs.std(1, correction=0) + 0.03).log() + 2, length.log() / 2 - 2], -1),
        context.typical.clamp(10, 2000).log()[:, None] - 5,
        context.survivors.clamp(max=100).log1p(),
    ]
    evidence, few = size / variance + 1e-9, slice(min(failures, REFERENCES))
    return Views(
        origin, move, evidence / evidence.sum(1, keepdim=True), whiten / length[:, None, None], shared,
        own[..., few], start[:, few], paths[:, few], span[:, few], torch.cat(each, -1), shown,
        torch.cat(facts, -1), failures,
    )  # fmt: skip
