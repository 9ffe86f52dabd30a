"""Why a unit got its answer: its health, the onset of its wear, and the sensors behind it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from rulray.models.model import TrainedModel
from rulray.models.predictor import Histories, Wear
from rulray.scoring.alerts import rounded_times

SUSPECTS = 6  # the sensors that moved most are tried
TOP = 3
LEAST_BLAME = 0.1  # of the life left, where no wear shows


def effects(model: TrainedModel, histories: Histories, sensors: np.ndarray) -> np.ndarray:
    """[histories, n] the RUL that each would gain if each of its `sensors` [histories, n] read as a sound unit's.

    A model with no RUL gives how far each has moved.
    """
    if not model.gives_rul:
        return np.abs(np.take_along_axis(histories.wear().moved, sensors, 1))
    now = histories.estimate().rul
    return np.stack([histories.healed(sensor).estimate().rul - now for sensor in sensors.T], 1)


@dataclass(frozen=True)
class Explanation:
    """[lives, ...] at each one's last reading."""

    wear: Wear
    silent: np.ndarray  # [lives, sensors] dead or stuck
    sensors: np.ndarray  # [lives, TOP] those that shorten the life most
    gain: np.ndarray  # [lives, TOP] by how much; NaN for one that is not to blame


def explain(model: TrainedModel, histories: Histories) -> Explanation:
    """The wear of lives at their last readings, and the sensors to blame.

    A sensor is blamed if wear shows, or if it sets the unit apart from the fleet; never one that has gone silent.
    """
    wear, silent = histories.wear(), histories.faults().silent
    apart, wears = wear.apart & model.gives_rul, ~np.isnan(wear.onset)[:, None]
    away = np.abs(np.where(apart, wear.level, wear.moved * wear.shows)) * ~silent
    suspects = np.argsort(-away, axis=1)[:, :SUSPECTS]
    gain = np.where(np.take_along_axis(away, suspects, 1) > 0, effects(model, histories, suspects), -np.inf)
    order = np.argsort(-gain, axis=1)[:, :TOP]
    gain = np.take_along_axis(gain, order, 1)
    least = np.where(wears, 0, LEAST_BLAME * histories.estimate().rul[:, None]) if apart.any() else 0
    blamed = (gain > 0.1 * gain[:, :1]) & (gain > least)
    return Explanation(wear, silent, np.take_along_axis(suspects, order, 1), np.where(blamed, gain, np.nan))


def health_columns(model: TrainedModel, histories: Histories) -> dict[str, Any]:
    found, names = explain(model, histories), np.array(model.columns.sensors, object)
    blamed = (", ".join(names[row[gain > 0]]) for row, gain in zip(found.sensors, found.gain))
    return {
        "health": found.wear.health,
        "onset": model.clock.to_arrow(rounded_times(model, found.wear.onset)),
        "top_sensors": pa.array(list(blamed), pa.string()),
    }
