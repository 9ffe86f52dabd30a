"""A model's inputs: named groups of channels."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rulray.core.stored import Array
from rulray.fleet.lives import Lives
from rulray.models.legacy.cleaning import smooth
from rulray.models.legacy.series import Runs, Sums, carried

CONTEXT = "context"  # the group of features/covariates.py, which every model has that has any such channels
LONGEST_LOOK = 14  # runs that a group can look back from an output


@dataclass(frozen=True)
class Group:
    compute: Callable[[Runs, FeatureSet], Tensor]  # [..., positions or outputs], and sensors if per sensor
    per_sensor: bool = False  # a channel for each sensor, or else one


def _blanks(runs: Runs, features: FeatureSet) -> Tensor:
    """0 for a whole history, rising to 1 where much of a sensor is missing, lately or at the start."""
    unseen = runs.latest(0.5)[1].maximum(runs.latest(4.5)[1]).maximum(runs.earliest[1]).amax(-1)
    if features.facts:  # a unit whose facts are unknown is as doubtful
        unseen = torch.maximum(unseen, runs.context[..., runs.outputs, 0])
    return (3 * unseen - 0.6).clamp(0, 1)


def _outages(runs: Runs, _: FeatureSet) -> Tensor:
    """0 for a whole history, rising to 1 where time passed unread, and the sooner the more lately."""
    spans = runs.leading((1.5, 4.5, LONGEST_LOOK))
    unread = runs.gap(runs.back(spans), runs.end) / (runs.pool * (2 + spans / 2)).float()
    return (1.5 * unread.amax(0) - 0.4).clamp(0, 1)


def _slope(runs: float) -> Group:
    return Group(lambda history, _: history.slope(runs), True)


GROUPS = {
    # At every position of a history.
    "level": Group(lambda runs, _: runs.pooled[0], True),
    "moved": Group(
        lambda runs, _: runs.pooled[0] - runs.baseline, True
    ),
    "baseline": Group(lambda runs, _: runs.baseline, True),
    "unseen": Group(lambda runs, _: runs.pooled[1], True),
    "share": Group(lambda runs, _: runs.share),
    "gap": Group(lambda runs, _: torch.log1p(runs.gap(runs.start, runs.stop) / runs.pool)),
    "age": Group(lambda runs, features: (runs.age / features.age_scale).clamp(max=20)),
    "log_age": Group(lambda runs, features: torch.log(runs.age / features.age_scale + 0.05) * runs.present / 2),
    # At each output only.
    "now": Group(lambda runs, _: runs.latest(0.15)[0], True),
    "recent": Group(lambda runs, _: runs.latest(0.5)[0], True),
    "start": Group(lambda runs, _: runs.earliest[0], True),
    "change": Group(
        lambda runs, _: runs.latest(0.5)[0] - runs.earliest[0],
        True,
    ),
    "short_slope": _slope(0.5),
    "slope": _slope(1.5),
    "long_slope": _slope(4.5),
    "roughness": Group(lambda runs, _: runs.roughness(3), True),
    "age_now": Group(lambda runs, features: runs.age[..., runs.outputs] / features.age_scale),
    "blanks": Group(_blanks),
    "outages": Group(_outages),
}  # fmt: skip


class Channels(NamedTuple):
    history: Tensor  # [..., positions, channels]
    latest: Tensor  # [..., outputs, channels]


@dataclass(frozen=True)
class FeatureSet:
    """What a network sees of a history."""

    groups: tuple[str, ...]
    positions: int  # inputs that one output depends on
    pool: int = 1  # readings averaged into one position
    early: int = 3  # readings that make the baseline
    age_scale: float = 1.0  # steps
    smoothing: float = 1.0
    latest: tuple[str, ...] = ()  # groups that join at each output
    # [sensors] of each rescaled group, and of the `noise`.
    scales: dict[str, Array] = field(default_factory=dict)
    context: int = 0  # channels that follow those of the groups
    facts: int = 0  # the first so many of them; the very first is the share of facts that are unknown

    def __post_init__(self) -> None:
        if unknown := {*self.groups, *self.latest} - GROUPS.keys():
            raise ValueError(f"unknown inputs {sorted(unknown)}")

    @property
    def readings(self) -> int:
        """The receptive field."""
        return self.positions * self.pool

    @property
    def carry(self) -> int:
        """Readings for which a sensor's last value stands in."""
        return max(self.readings // 2, 5)

    @property
    def window(self) -> tuple[int, int]:
        """The first and the last readings of a life that any group depends on, if no value is missing.

        One more than the runs hold, since a gap is counted from the reading before it.
        """
        return max(self.early, 2 * self.pool), max(self.positions, LONGEST_LOOK) * self.pool + 1

    def widths(self, sensors: int) -> tuple[int, int]:
        """Channels of the history, and of each output."""
        history, latest = (
            sum(sensors if GROUPS[name].per_sensor else 1 for name in names) + self.context * bool(names)
            for names in (self.groups, self.latest)
        )
        return history, latest

    def histories_in(self, values: int, sensors: int) -> int:
        """How many have about so many values between them."""
        return max(values // (self.positions * self.widths(sensors)[0]), 1)

    def series(self, z: np.ndarray, lives: Lives, gap: np.ndarray, context: np.ndarray) -> Sums:
        """The running sums of these readings.

        `z` is [sensors, readings], with NaN where missing, and `context` [channels, readings].
        """
        filled = carried(z, lives.position, self.carry)
        if self.smoothing < 1:
            filled = smooth(filled, lives.position, self.smoothing)
            z = np.where(np.isnan(z), z, filled)
        return Sums.of(z, filled, lives, gap, context)

    def inputs(self, runs: Runs) -> Channels:
        def channels(name: str) -> Tensor:
            x, scale = self.values(runs, name), self.scales.get(name)
            return x if scale is None else _squash(x / torch.from_numpy(scale).float())

        history = [channels(name) for name in self.groups]
        latest = [history[0][..., runs.outputs, :0], *map(channels, self.latest)]
        if self.context:
            history.append(runs.context)
            latest += [runs.context[..., runs.outputs, :]] * bool(self.latest)
        return Channels(torch.cat(history, -1), torch.cat(latest, -1))

    def values(self, runs: Runs, name: str) -> Tensor:
        """[..., positions or outputs, channels] of one group, as it is before any rescaling."""
        if name == CONTEXT:
            return runs.context
        if name not in runs.computed:
            values = GROUPS[name].compute(runs, self)
            runs.computed[name] = values if GROUPS[name].per_sensor else values[..., None]
        return runs.computed[name]


def _squash(x: Tensor) -> Tensor:
    """4 asinh(x / 4), which torch computes many times slower."""
    size = x.abs().mul_(0.25)
    return size.square().add_(1).sqrt_().add_(size).log_().mul_(4).copysign_(x)
