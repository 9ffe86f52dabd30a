"""How far a life's sensors have moved from its own normal, and when they began to."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Wear:
    """[histories, sensors], unless they say otherwise."""

    health: np.ndarray  # [histories] from 1 to 0
    onset: np.ndarray  # [histories] a time, or NaN where no wear shows
    moved: np.ndarray  # how far, on a scale that all sensors share
    shows: np.ndarray  # that is no mere scatter
    apart: np.ndarray  # far from the fleet's usual level, and not through the wear that shows
    level: np.ndarray  # from that usual level, on the compressed scale of z-scores
