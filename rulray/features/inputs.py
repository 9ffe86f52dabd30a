"""A model's inputs: named groups of channels. A new input is one more entry in GROUPS."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rulray.core.records import Array
from rulray.features.cleaning import smooth
from rulray.features.series import Runs, Series, carried

CONTEXT = "context"  # the group of features/context.py, which every model has that has any such channels
GAIN_SHARE = 0.2  # of the noise
LONGEST_LOOK = 14  # runs that a group can look back from an output


@dataclass(frozen=True)
class Group:
    compute: Callable[[Runs, FeatureSet], Tensor]  # [..., positions or outputs], and sensors if per sensor
    per_sensor: bool = False  # a channel for each sensor, or else one
    # How training disturbs it: by a sensor's gain and offset, and by this multiple of a run's jitter.
    gain: bool = False
    offset: bool = False
    jitter: float = 0
    rescaled: bool = False  # its size depends on the sensor, so the network gets it on a fitted asinh scale
    reads_start: bool = False  # of the life; a night must keep those readings as well as the latest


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


def _slope(runs: float, jitter: float) -> Group:
    return Group(lambda of, _: of.slope(runs), True, gain=True, jitter=jitter, rescaled=True)


GROUPS = {
    # At every position of a history.
    "level": Group(lambda runs, _: runs.pooled[0], True, gain=True, offset=True, jitter=1),
    "moved": Group(
        lambda runs, _: runs.pooled[0] - runs.baseline, True, gain=True, jitter=1, rescaled=True, reads_start=True
    ),
    "baseline": Group(lambda runs, _: runs.baseline, True, offset=True, reads_start=True),
    "unseen": Group(lambda runs, _: runs.pooled[1], True),
    "share": Group(lambda runs, _: runs.share),
    "gap": Group(lambda runs, _: torch.log1p(runs.gap(runs.start, runs.stop) / runs.pool)),
    "age": Group(lambda runs, of: (runs.age / of.age_scale).clamp(max=20), reads_start=True),
    "log_age": Group(lambda runs, of: torch.log(runs.age / of.age_scale + 0.05) * runs.present / 2, reads_start=True),
    # At each output only.
    "now": Group(lambda runs, _: runs.latest(0.15)[0], True, offset=True, jitter=2),
    "recent": Group(lambda runs, _: runs.latest(0.5)[0], True, offset=True, jitter=1.5),
    "start": Group(lambda runs, _: runs.earliest[0], True, offset=True, reads_start=True),
    "change": Group(
        lambda runs, _: runs.latest(0.5)[0] - runs.earliest[0],
        True, gain=True, jitter=1.5, rescaled=True, reads_start=True,
    ),
    "short_slope": _slope(0.5, 2),
    "slope": _slope(1.5, 0.4),
    "long_slope": _slope(4.5, 0.1),
    "roughness": Group(lambda runs, _: runs.roughness(3), True, rescaled=True),
    "age_now": Group(lambda runs, of: runs.age[..., runs.outputs] / of.age_scale, reads_start=True),
    "blanks": Group(_blanks, reads_start=True),
    "outages": Group(_outages),
}  # fmt: skip


class Inputs(NamedTuple):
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
    scales: dict[str, Array] = field(
        default_factory=dict
    )  # [sensors] of each rescaled group, and of the `noise`
    context: int = 0  # channels that follow those of the groups
    facts: int = 0  # the first so many of them; the very first is the share of facts that are unknown

    def __post_init__(self) -> None:
        if unknown := {*self.groups, *self.latest} - GROUPS.keys():
            raise ValueError(f"unknown inputs {sorted(unknown)}")

    @property
    def reads_start(self) -> bool:
        return any(GROUPS[name].reads_start for name in self.groups)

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

    def series(
        self, z: np.ndarray, position: np.ndarray, age: np.ndarray, gap: np.ndarray, device: torch.device | str = "cpu"
    ) -> Series:  # fmt: skip
        """`z` is [sensors, readings], with NaN where missing."""
        filled = carried(z, position, self.carry)
        if self.smoothing < 1:
            filled = smooth(filled, position, self.smoothing)
            z = np.where(np.isnan(z), z, filled)
        return Series.of(z, filled, age, gap, device)

    def runs(
        self, series: Series, first: Tensor, count: Tensor, positions: int = 0, stretch: Tensor | None = None,
        outputs: slice = slice(-1, None),
    ) -> Runs:  # fmt: skip
        return Runs(
            series, first, count, positions or self.positions, self.pool, self.early, stretch, outputs
        )

    def values(self, runs: Runs, name: str) -> Tensor:
        """[..., positions or outputs, channels] of one group, as it is before any rescaling."""
        if name == CONTEXT:
            return runs.context
        if name not in runs.computed:
            values = GROUPS[name].compute(runs, self)
            runs.computed[name] = values if GROUPS[name].per_sensor else values[..., None]
        return runs.computed[name]

    def inputs(self, runs: Runs, noise: float = 0) -> Inputs:
        """No two units' sensors read quite alike. With `noise`, each history gets a gain, and in proportion to
        each sensor's own noise an offset and jitter, so that a precise sensor stays precise."""
        device, sensors = runs.end.device, runs.series.sums.shape[1]
        scales = {name: torch.from_numpy(scale).float().to(device) for name, scale in self.scales.items()}
        if noise:
            size = noise * scales.get("noise", 0.4)
            offset, gain = torch.randn(2, *runs.first.shape, sensors, device=device)
            offset, gain = offset * size, 1 + gain * (GAIN_SHARE * noise)

        def channels(name: str, present: Tensor) -> Tensor:
            group, x = GROUPS[name], self.values(runs, name)
            if noise and group.gain:
                x = x * gain
            if noise and group.offset:
                x = torch.addcmul(x, offset, present)
            if noise and group.jitter:
                x = torch.addcmul(x, torch.randn_like(x), present * (size * group.jitter / self.pool**0.5))
            return _squash(x / scales[name]) if name in scales else x

        present = runs.present[..., None].float()
        answered = present[..., runs.outputs, :]
        history = [channels(name, present) for name in self.groups]
        latest = [answered[..., :0], *(channels(name, answered) for name in self.latest)]
        if self.context:
            history.append(runs.context)
            latest += [runs.context[..., runs.outputs, :]] * bool(self.latest)
        return Inputs(torch.cat(history, -1), torch.cat(latest, -1))

    def fitted(self, runs: Runs) -> FeatureSet:
        """With scales that suit these histories."""
        names = [name for name in (*self.groups, *self.latest) if GROUPS[name].rescaled]
        sizes = {name: 1.25 * self.values(runs, name)[:, -1].abs().mean(0) for name in names}
        scales = {name: size.clamp(min=0.01).double().numpy() for name, size in sizes.items()}
        noise = runs.roughness(3)[:, -1].median(0).values.clamp(max=1)
        return replace(self, scales=scales | {"noise": noise.double().numpy()})

    def channel_maps(self, sensors: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        """[old channels, new channels] of the history and of each output, from the like for each argument."""

        def block(name: str) -> Tensor:
            if not GROUPS[name].per_sensor:
                return torch.eye(1)
            return (sensors == 1).float() if name == "unseen" else sensors

        history, latest = (
            torch.block_diag(*map(block, names), context if names else torch.eye(0))
            for names in (self.groups, self.latest)
        )
        return history, latest


def _squash(x: Tensor) -> Tensor:
    """4 asinh(x / 4), which torch computes many times slower."""
    size = x.abs().mul_(0.25)
    return size.square().add_(1).sqrt_().add_(size).log_().mul_(4).copysign_(x)
