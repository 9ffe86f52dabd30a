"""How far each sensor can move a model's answers, so that a fault in one that cannot raises no status."""

from __future__ import annotations

import numpy as np

from rulray.models.ensemble import Ensemble
from rulray.training.examples import NEAR
from rulray.training.task import Task

TRIED = 100  # examples before a failure


def sway_of(ensemble: Ensemble, task: Task) -> np.ndarray:
    """[sensors] the share by which the life left before a failure changes when the sensor reads as in another unit."""
    sway, layout = np.zeros(len(ensemble.scaler.columns.sensors)), task.design.layout
    if ensemble.fallback:
        return sway
    some, random = task.about(40 * TRIED), np.random.default_rng(0)
    near = some.failed & (some.to_end <= max(NEAR * task.design.life, some.to_end[some.failed].min()))
    ours = some.inputs[random.choice(np.flatnonzero(near), TRIED)]
    others = some.inputs[random.choice(len(some), TRIED, p=some.weight / some.weight.sum(dtype=float))]
    swapped = np.repeat(ours[None], len(layout.indices) + 1, 0)
    for column, inputs in enumerate(swapped[1:]):
        layout.by_sensor(inputs)[..., column] = layout.by_sensor(others)[..., column]
    left = np.log(ensemble.curve(np.concatenate(swapped)).point * task.design.cap + 1).reshape(-1, TRIED)
    sway[list(layout.indices)] = np.sqrt(np.square(left[1:] - left[0]).mean(1))
    return sway
