"""What the network is told of a history: how it looks through the views, and beside each reference life."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from rulray.models.pretrained.context import MIDDLES, VIEWS, Views, squash
from rulray.models.pretrained.windows import RECENT, START, WINDOWS, Levels

_TRACK = 19  # inputs from one view
HISTORY_INPUTS = _TRACK * (VIEWS + 1) + WINDOWS + 11
PAIR_INPUTS = _TRACK + 4 * 5 + 9


def _spans() -> Tensor:
    """[4, RECENT] weights of the means over the last 2%, the last 7%, the 18% before, and the 25% before that."""
    index = torch.arange(len(RECENT))
    chosen = torch.stack([(index >= a) & (index < b) for a, b in ((9, 11), (7, 11), (4, 7), (2, 4))])
    return RECENT * chosen / (RECENT * chosen).sum(1, keepdim=True)


_SPANS = _spans()


def _baseline_and_moves(views: Views, histories: Levels) -> tuple[Tensor, Tensor]:
    """Each baseline [fleets, histories, sensors], and the moves [..., RECENT, sensors] from there to each recent
    window.

    A sensor that was not read has moved as the others say, as far as they know, and otherwise stays where it was.
    """
    x, read, first = histories.means - views.origin[:, None, None], histories.read, len(START)
    weight = read[:, :, :first] * START.to(x)[:, None]
    baseline = (x[:, :, :first] * weight).sum(2) / weight.sum(2).clamp(min=1e-9)
    seen = read[:, :, first:].sign()
    moved = (x[:, :, first:] - baseline[:, :, None]) * seen
    unit = (views.evidence * views.move / (views.move.square() + 1e-9))[:, None, :, None]
    share = seen @ (unit * views.move[:, None, :, None])
    implied = moved @ unit * views.move[:, None, None]
    source = (seen * torch.arange(len(RECENT)).to(x)[:, None]).cummax(2).values.long()
    return baseline, moved + (1 - seen) * (implied + (1 - share) * moved.gather(2, source))


def _track(moved: Tensor, baseline: Tensor) -> Tensor:
    """The inputs [..., views, _TRACK] that describe `moved` [..., views, RECENT] and `baseline` [..., views]."""
    spans = moved @ _SPANS.to(moved).T
    levels = baseline[..., None] + spans[..., :2] - 1
    return squash(
        torch.cat([moved, spans[..., 1:3], baseline[..., None], -2 * spans.diff(), levels / 2], -1), 8
    )


def _share_left(path: Tensor, level: Tensor) -> Tensor:
    """[..., n] how much of a life was left when its `path` [..., stages] was at each `level` [..., n]."""
    rising = ((path.cummax(-1).values + path.flip(-1).cummin(-1).values.flip(-1)) / 2).contiguous()
    index = torch.searchsorted(rising, level.contiguous()).clamp(1, len(MIDDLES) - 1)
    low, high, left = rising.gather(-1, index - 1), rising.gather(-1, index), 1 - MIDDLES.to(path)
    return torch.lerp(left[index - 1], left[index], ((level - low) / (high - low + 1e-6)).clamp(0, 1))


def _time(x: Tensor) -> Tensor:
    return (x + 0.03).log() + 1


def compare(views: Views, histories: Levels) -> tuple[Tensor, Tensor]:
    """[fleets, histories, HISTORY_INPUTS] and [fleets, histories, references, PAIR_INPUTS]."""
    baseline, moved = _baseline_and_moves(views, histories)
    references, spans = views.span.shape[1], _SPANS.to(moved)
    every = torch.cat([views.shared, views.own], -1)
    seen, begun = (moved @ every[:, None]).mT, baseline @ every
    tracks = _track(seen, begun)

    # The history's own direction shows a fault that no life of the context had.
    white, white_baseline = moved @ views.whiten[:, None], baseline @ views.whiten
    recent = spans @ white
    heading = F.normalize(recent[:, :, 1] + 0.7 * recent[:, :, 2], dim=-1)
    travelled, ahead = (white * heading[:, :, None]).sum(-1), (white_baseline * heading).sum(-1)
    usual = F.normalize(views.move[:, None] @ views.whiten, dim=-1)
    read = histories.read.clamp(max=1)
    gauges = views.shared[..., 2:4].sign().abs()
    alone = [
        tracks[:, :, :VIEWS].flatten(2),
        _track(travelled, ahead),
        (read * views.evidence[:, None, None]).sum(-1),
        read[:, :, -3:].amax(2) @ gauges,
        (recent.norm(dim=-1) + 0.01).log() / 2 + 1,
        (white_baseline.norm(dim=-1, keepdim=True) + 0.01).log() / 2 + 1,
        (recent[:, :, 1:3] * usual[:, :, None]).sum(-1) / (recent[:, :, 1:3].norm(dim=-1) + 1e-6),
        torch.stack([_time(histories.age), 2 * histories.age.clamp(max=3) - 1], -1),
    ]

    # Where each reference was when it read as the history does, in its own view and in three shared ones.
    def by_reference(shared: Tensor, own: Tensor) -> Tensor:
        """[fleets, references, 4, ...] from [fleets, VIEWS, ...] and [fleets, references, ...]."""
        return torch.cat([own[:, :, None], shared[:, None, :3].expand(-1, references, -1, -1, -1)], 2)

    used = by_reference(views.shared.mT[..., None], views.own.mT[..., None])[..., 0]
    path, start = used @ views.paths.mT, (used @ views.starts[..., None])[..., None]
    levels = torch.cat([seen @ spans[:3].T, begun[..., None]], -1).transpose(1, 2)
    away, base = by_reference(levels[:, :VIEWS], levels[:, VIEWS:]).split(3, -1)
    left = _share_left(path, torch.cat([away + base, away[..., 1:] + start], -1).flatten(3))
    left = left.unflatten(3, (-1, 5)).permute(0, 3, 1, 2, 4).flatten(3)

    white_paths, white_starts = views.paths @ views.whiten[:, None], views.starts @ views.whiten
    white_moves = F.normalize(white_paths[:, :, -8:].mean(2) - white_starts, dim=-1)
    nearest = []
    for here, there in (
        (recent[:, :, 1] + white_baseline, white_paths),
        (recent[:, :, 1], white_paths - white_starts[:, :, None]),
    ):
        distance, stage = torch.cdist(here, there.flatten(1, 2)).unflatten(2, (references, -1)).min(-1)
        nearest += [
            (distance + 0.02).log() / 2 + 1,
            _time((1 - MIDDLES.to(moved))[stage] * views.span[:, None]),
        ]
    span = views.span[:, None].expand_as(nearest[0])
    beside = [
        *nearest,
        (torch.cdist(white_baseline, white_starts) + 0.02).log() / 2 + 1,
        (1.02 - heading @ white_moves.mT).log() / 2 + 0.5,
        _time(histories.age[..., None] / span),
        _time((span - histories.age[..., None]).clamp(min=0)),
        2 * span.log(),
    ]
    pairs = [tracks[:, :, VIEWS:], _time(left * span[..., None]), torch.stack(beside, -1)]
    return torch.cat(alone, -1), torch.cat(pairs, -1)
