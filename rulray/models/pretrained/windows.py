"""The stretches of a life whose means the pretrained network reads. Simulated and real lives share them."""

from __future__ import annotations

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

# A whole life is cut at these shares of its length, most finely at its end.
STAGES = 1 - torch.linspace(1, 0, 33) ** 1.7
# A history is two windows at its start, and then windows of these widths that end at its latest reading.
START = torch.tensor([0.04, 0.11])
RECENT = torch.tensor([0.3, 0.2, 0.14, 0.11, 0.08, 0.06, 0.04, 0.03, 0.02, 0.012, 0.008])
WINDOWS = len(START) + len(RECENT)
_NEAR = F.pad(RECENT.flip(0).cumsum(0).flip(0)[1:], (0, 1))  # how far back each recent window ends


class Levels(NamedTuple):
    means: Tensor  # [fleets, histories, WINDOWS, sensors], of any finite value where nothing was read
    read: Tensor  # the same shape: 0 where nothing was read, and up to 1
    age: Tensor  # [fleets, histories], counting the first reading as one step


def levels_of(means: Tensor, baseline: Tensor, unread: Tensor, age: Tensor, lags: Tensor) -> Levels:
    """The mean of each window, from a state's means.

    Each recent window gets the exponential mean that reaches as far back as the window's middle. `means` are [fleets,
    histories, filters, sensors], with `lags` [fleets, filters]. The `baseline` and the time for which a sensor has
    gone `unread` are [fleets, histories, sensors], and NaN if it was never read.
    """
    rungs = lags.shape[1] - 1
    place = ((_NEAR + RECENT / 2) / lags[:, :1]).log() / (lags[:, -1:] / lags[:, :1]).log() * rungs
    weights = (1 - (place.clamp(0, rungs)[..., None] - torch.arange(rungs + 1)).abs()).clamp(min=0)
    start = baseline[:, :, None].expand(-1, -1, len(START), -1)
    read = (unread[:, :, None] < (_NEAR + RECENT)[:, None]) & (age[..., None] > _NEAR)[..., None]
    return Levels(
        torch.cat([start, weights[:, None] @ means], 2).nan_to_num(),
        torch.cat([start.isfinite(), read], 2).float(),
        age,
    )
