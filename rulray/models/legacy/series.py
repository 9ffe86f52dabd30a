"""Scaled readings as running sums, and histories cut into runs whose means are a network's positions."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from rulray.fleet.lives import Lives
from rulray.models.legacy.cleaning import where

OPENING = 1.5  # runs
# Runs that a window reaches back from an output; a slope reaches to the next.
SPANS = (0.15, 0.5, 1.5, 4.5, 13.5)


def carried(z: np.ndarray, position: np.ndarray, most: float = np.inf) -> np.ndarray:
    """`z` [sensors, readings], each NaN replaced by its life's last value within `most` readings, or by 0."""
    sensor, reading = where(np.isnan(z))
    if not len(sensor):
        return z
    begins = (np.diff(reading, prepend=-2) != 1) | (np.diff(sensor, prepend=0) != 0)
    source = reading[begins][np.cumsum(begins) - 1] - 1
    filled = z.copy()
    filled[sensor, reading] = np.where(
        reading - source <= np.minimum(position[reading], most), z[sensor, source], 0
    )
    return filled


def _running(values: Tensor, dtype: torch.dtype) -> Tensor:
    """The running sums [readings + 1, rows] of `values` [rows, readings]."""
    sums = values.new_zeros(len(values), values.shape[1] + 1, dtype=dtype)
    torch.cumsum(values, 1, dtype=dtype, out=sums[:, 1:])
    return sums.T


def _rows(table: Tensor, index: Tensor) -> Tensor:
    """`table[index]`, which is several times slower as written."""
    if table.is_contiguous():
        return F.embedding(index, table)
    columns = table.shape[1]
    return table.T.gather(1, index.reshape(1, -1).expand(columns, -1)).T.unflatten(0, index.shape)


@dataclass(frozen=True)
class Sums:
    """Running sums of the readings. The mean of any run of readings costs two look-ups."""

    sums: Tensor  # [readings + 1, sensors] float64, of the values that were read
    age: Tensor  # [readings] steps
    gaps: Tensor  # [readings + 1] running sum of the steps that passed with no reading
    # Most readings are whole, so what is missing is kept only for the holes: readings that lack a value.
    holes: Tensor  # [readings + 1] running count
    missing: Tensor  # [holes + 1, sensors] running count
    filled: Tensor  # [readings, sensors] each value, or what stands in for it
    context: Tensor  # [readings, channels]
    entry: Tensor  # [readings] the age that is known to lie before a history that starts there

    @classmethod
    def of(
        cls, z: np.ndarray, filled: np.ndarray, lives: Lives, gap: np.ndarray, context: np.ndarray
    ) -> Sums:
        """The running sums of these readings.

        `z` is [sensors, readings] with NaN where missing, and `filled` the same without.
        """
        holes = np.zeros(z.shape[1], bool) if filled is z else np.isnan(z).any(0)
        sums = torch.empty(len(z), z.shape[1] + 1, dtype=torch.float64)
        sums[:, 0], sums[:, 1:] = 0, torch.from_numpy(z)
        lacking = np.isnan(z[:, holes])
        sensor, hole = where(lacking)
        sums.numpy()[sensor, np.flatnonzero(holes)[hole] + 1] = 0
        tensor = torch.from_numpy
        return cls(
            sums.cumsum_(1).T,
            tensor(lives.age),
            _running(tensor(gap[None]), torch.float64)[:, 0],
            _running(tensor(holes[None]), torch.int64)[:, 0],
            _running(tensor(lacking), torch.int32).contiguous(),
            tensor(filled).T,
            tensor(context).T.contiguous(),
            tensor(np.nan_to_num(lives.entry[lives.life] + lives.age)),
        )

    def at(self, index: Tensor) -> Tensor:
        return _rows(self.sums, index)

    def mean(self, start: Tensor, stop: Tensor, total: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The mean of readings `start` to `stop` [...], and the share of them that is missing [..., sensors].

        A caller that already has their `total` saves the look-ups.
        """
        total = (self.at(stop) - self.at(start) if total is None else total).float()
        length = (stop - start).clamp(min=1).float()[..., None]
        mean, unseen = total / length, total.new_zeros(total.shape)
        if len(self.missing) > 1:
            before, after, stop = torch.broadcast_tensors(self.holes[start], self.holes[stop], stop)
            hit = (after > before).nonzero(as_tuple=True)
            if not len(hit[0]):
                return mean, unseen
            length, stand_in = length[hit], _rows(self.filled, stop[hit] - 1)
            missing = F.embedding(after[hit], self.missing) - F.embedding(before[hit], self.missing)
            mean[hit] = torch.where(missing < length, total[hit] / (length - missing), stand_in)
            unseen[hit] = missing / length
        return mean, unseen


class Runs:
    """Histories of `count` [...] readings that start at `first` [...], as `positions` runs of `pool` readings.

    Everything is zero before a history starts. The last position gets the answer.
    """

    outputs = slice(-1, None)

    def __init__(
        self, series: Sums, first: Tensor, count: Tensor, positions: int, pool: int, early: int
    ) -> None:
        self.series, self.first, self.pool, self.early = series, first[..., None], pool, early
        self.computed: dict[str, Tensor] = {}  # groups of inputs, which the network and its companions share
        edges = (count[..., None] - torch.arange(positions, -1, -1, device=first.device) * pool).clamp(min=0)
        self.share = edges.diff() / pool  # [..., positions] of each run that holds readings
        self.present = self.share > 0
        self.edges = self.first + edges
        self.stop = self.edges[..., 1:]
        self.last = torch.maximum(self.stop - 1, self.first)  # index of each run's last reading
        self.start = torch.minimum(self.edges[..., :-1], self.last)
        self.end = self.stop[..., self.outputs]

    @cached_property
    def _sums(self) -> Tensor:
        return self.series.at(self.edges)

    @cached_property
    def pooled(self) -> tuple[Tensor, Tensor]:
        """[..., positions, sensors] each run's mean, and the share of it that is missing."""
        return self.series.mean(self.start, self.stop, self._sums[..., 1:, :] - self._sums[..., :-1, :])

    @cached_property
    def baseline(self) -> Tensor:
        """[..., positions, sensors] the mean of the history's `early` first readings, or of those so far."""
        settled = torch.minimum(self.first + self.early, self.stop[..., -1:])
        baseline = self.series.mean(self.first, settled)[0] * self.present[..., None]
        young = (self.present & (self.stop < settled)).nonzero(as_tuple=True)
        if len(young[0]):
            baseline[young] = self.series.mean(self.first.expand_as(self.stop)[young], self.stop[young])[0]
        return baseline

    @cached_property
    def age(self) -> Tensor:
        """[..., positions] steps, counting the history's first reading as one."""
        age = self.series.age[self.last] - self.series.age[self.first] + 1
        return (age + self.series.entry[self.first]).float() * self.present

    @cached_property
    def context(self) -> Tensor:
        """[..., positions, channels] at each run's last reading."""
        return F.embedding(self.last, self.series.context) * self.present[..., None]

    def gap(self, start: Tensor, stop: Tensor) -> Tensor:
        """Steps with no reading, before the readings `start` to `stop` and after the history's first."""
        start = torch.minimum(torch.maximum(start, self.first + 1), stop)
        return (self.series.gaps[stop] - self.series.gaps[start]).float()

    def leading(self, values: tuple[float, ...]) -> Tensor:
        """[values, 1, ...], to broadcast against [..., outputs]."""
        return torch.tensor(values, dtype=torch.float64).view(-1, *[1] * self.end.ndim)

    def back(self, runs: Tensor) -> Tensor:
        """[..., outputs] the reading that lies this many runs before each output's end."""
        return torch.maximum(self.end - (runs * self.pool).ceil().long(), self.first)

    @cached_property
    def _windows(self) -> tuple[Tensor, Tensor]:
        """[windows, ..., outputs, sensors] as `Sums.mean`: the latest of each span but the longest, the stretch
        from each but the shortest to the next, and the opening. One look-up serves them all."""
        backs = self.back(self.leading(SPANS))
        end = self.end[None]
        first = self.first.expand_as(self.end)[None]
        opened = torch.minimum(end, first + math.ceil(OPENING * self.pool))
        sums = self.series.at(torch.cat([end, backs, opened]))
        origin, second = self.series.at(torch.stack([self.first, self.first + 1]))
        since = (sums[0] - sums[1:-1]).float()
        # Where a history has nothing before a span, its first reading stands in.
        alone = (backs[1:-1] == first) & (end > first)
        before = torch.addcmul(since[2:] - since[1:-1], alone[..., None].float(), (second - origin).float())
        return self.series.mean(
            torch.cat([backs[:-1], backs[2:], first]),
            torch.cat([end.expand_as(backs[:-1]), backs[1:-1] + alone, opened]),
            torch.cat([since[:-1], before, (sums[-1:] - origin).float()]),
        )

    def latest(self, runs: float) -> tuple[Tensor, Tensor]:
        """[..., outputs, sensors] the mean and the missing share of the last `runs` runs."""
        return self._windows[0][SPANS.index(runs)], self._windows[1][SPANS.index(runs)]

    @property
    def earliest(self) -> tuple[Tensor, Tensor]:
        """The same of the first OPENING runs."""
        return self._windows[0][-1], self._windows[1][-1]

    def slope(self, runs: float) -> Tensor:
        """[..., outputs, sensors] change per run, from the `2 * runs` runs before the last `runs` to those.

        A history too short for that gives less, since its few readings could show any slope by chance.
        """
        means, index = self._windows[0], SPANS.index(runs)
        return (means[index] - means[index + len(SPANS) - 2]) / (1.5 * runs)

    def roughness(self, runs: float, samples: int = 12) -> Tensor:
        """[..., outputs, sensors] the mean change from one reading to the next, over the last `runs` runs."""
        back = torch.arange(samples, device=self.end.device) * max(int(runs * self.pool / samples), 1)
        first = self.first[..., None]
        here = torch.maximum(self.end[..., None] - 1 - back, first)
        before = torch.maximum(here - 1, first)
        change = torch.sub(*_rows(self.series.filled, torch.stack([here, before])))
        return change.abs().sum(-2) / (here > before).sum(-1, keepdim=True).clamp(min=1)
