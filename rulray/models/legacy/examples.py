"""How format 2 showed a history to the pretrained network: as the means of windows that never overlap."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from rulray.models.legacy.series import Sums
from rulray.models.pretrained.network import PretrainedNetwork
from rulray.models.pretrained.references import References
from rulray.models.pretrained.windows import RECENT, START, Levels

TICKS = (
    64  # to a step; ages are compared as whole numbers, so that no answer depends on the rest of its batch
)


@dataclass(frozen=True)
class StoredReferences(References):
    @cached_property
    def _widths(self) -> Tensor:
        """[WINDOWS] whole steps."""
        return (torch.cat([START, RECENT]).double() * self.typical).round().clamp(min=1)

    @property
    def memory(self) -> tuple[int, int]:
        """The first and the last readings of a life that an answer can depend on."""
        return int(self._widths[: len(START)].sum()), int(self._widths[len(START) :].sum())

    def _bounds(self, age: Tensor) -> Tensor:
        """[2, histories, WINDOWS] the ages at which each window starts and stops."""
        start, recent = self._widths.split([len(START), len(RECENT)])
        early = torch.minimum(F.pad(start.cumsum(0), (1, 0)), (age / 2).ceil()[:, None])
        late = torch.maximum(age[:, None] - F.pad(recent.flip(0).cumsum(0).flip(0), (0, 1)), early[:, -1:])
        return torch.stack(
            [torch.cat([early[:, :-1], late[:, :-1]], 1), torch.cat([early[:, 1:], late[:, 1:]], 1)]
        )

    def chance_failed(
        self, network: PretrainedNetwork, sums: Sums, offsets: np.ndarray, firsts: np.ndarray, lasts: np.ndarray,
        ahead: np.ndarray,
    ) -> np.ndarray:  # fmt: skip
        """[histories, ahead] within each number of steps. Histories run from reading `firsts` to `lasts`."""
        life = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
        ticks = torch.from_numpy((life << 40) + np.rint(sums.age.numpy() * TICKS).astype(np.int64))
        first, last, (head, tail) = torch.from_numpy(firsts), torch.from_numpy(lasts), self.memory
        age = (ticks[last] - ticks[first]).double() / TICKS + 1
        edges = (self._bounds(age) * TICKS).long()
        index = torch.searchsorted(ticks, ticks[first, None] + edges).minimum(last[:, None] + 1)
        early, late = index.tensor_split([len(START)], -1)
        index = torch.cat([early.minimum(first[:, None] + head), late.maximum(last[:, None] + 1 - tail)], -1)
        means, unseen = (x[None, ..., self.sensors.astype(int)] for x in sums.mean(*index))
        read = ((index[1] - index[0]) / self._widths).float()[..., None] * (1 - unseen)
        return self.answer(network, Levels(means, read, (age / self.typical).float()[None]), ahead)
