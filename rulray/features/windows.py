"""Network inputs: means over runs of readings, with the early-life baseline and the age."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class Series:
    """Scaled readings as running sums, so that the mean of any run costs two look-ups."""

    sums: Tensor  # [readings + 1, sensors] float64
    age: Tensor  # [readings] steps

    @classmethod
    def of(cls, z: np.ndarray, age: np.ndarray, device: torch.device | str = "cpu") -> Series:
        """`z` is [sensors, readings]."""
        sums = torch.zeros(z.shape[0], z.shape[1] + 1, dtype=torch.float64, device=device)
        torch.cumsum(torch.from_numpy(z).to(device), 1, dtype=torch.float64, out=sums[:, 1:])
        return cls(sums.T, torch.from_numpy(age).to(device))

    def packed(self) -> Series:
        """With each reading's sums side by side, which pays off when they are looked up many times."""
        return Series(self.sums.contiguous(), self.age)

    def at(self, index: Tensor) -> Tensor:
        if self.sums.is_contiguous():
            return F.embedding(index, self.sums)
        by_sensor = self.sums.T
        return by_sensor.gather(1, index.reshape(1, -1).expand(len(by_sensor), -1)).T.unflatten(
            0, index.shape
        )


@dataclass(frozen=True)
class Window:
    """What a network sees of a history."""

    positions: int  # inputs that one output depends on
    pool: int = 1  # readings averaged into one position
    baseline: int = 0  # readings that make the baseline; 0 for a network that sees neither it nor age
    age_scale: float = 1.0  # steps
    smoothing: float = 1.0

    @property
    def readings(self) -> int:
        """The receptive field."""
        return self.positions * self.pool

    def channels(self, sensors: int) -> int:
        return 2 * sensors + 2 if self.baseline else sensors

    def inputs(self, series: Series, first: Tensor, count: Tensor, positions: int | None = None) -> Tensor:
        """[..., positions, channels] for histories of `count` [...] readings that start at `first` [...]."""
        return self.stretched(series, first, count, positions or self.positions)[0]

    def stretched(
        self, series: Series, first: Tensor, count: Tensor, positions: int, stretch: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Inputs as if each history took `stretch` [...] times as long; `count` is then of stretched readings.

        Channels are each sensor less its baseline, the baselines, the share of the position that holds
        readings, and age. All are zero before the history starts. Also returns, for each position
        [..., positions], the index of its last reading and whether it holds any.
        """
        first = first[..., None]
        back = torch.arange(positions, -1, -1, device=first.device) * self.pool
        edges = (count[..., None] - back).clamp(min=0)
        share = edges.diff() / self.pool
        present = share > 0

        def index(readings: Tensor) -> Tensor:
            return first + (readings if stretch is None else (readings / stretch[..., None]).ceil().long())

        edges = index(edges)
        stop = edges[..., 1:]
        sums = series.at(edges)
        if stretch is None:
            start, total = edges[..., :-1], sums.diff(dim=-2)
        else:  # a stretched position may fall between two readings
            start = torch.maximum(torch.minimum(edges[..., :-1], stop - 1), first)
            total = sums[..., 1:, :] - series.at(start)
        mean = total.float() / (stop - start).clamp(min=1)[..., None]
        last = torch.maximum(stop - 1, first)
        if not self.baseline:
            return mean, last, present

        settled = torch.minimum(index(torch.full_like(first, self.baseline)), stop[..., -1:])
        origin = series.at(first)
        growing = (sums[..., 1:, :] - origin).float()
        total = torch.where((stop < settled)[..., None], growing, (series.at(settled) - origin).float())
        baseline = total / (torch.minimum(stop, settled) - first).clamp(min=1)[..., None]
        age = (series.age[last] - series.age[first] + 1).float() / self.age_scale
        age = (age if stretch is None else age * stretch.float()[..., None]).clamp(max=20) * present
        return torch.cat([mean - baseline, baseline, share[..., None], age[..., None]], -1), last, present
