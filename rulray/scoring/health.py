"""Why a unit got its answer: its health, the onset of its wear, and the sensors behind it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from rulray.features.scaling import ABSENT, STUCK, Scaled
from rulray.features.wear import Wear, measure_wear
from rulray.fleet.lives import Lives, end_readings
from rulray.models.model import RECENT, Model

SUSPECTS = 6  # the sensors that moved most are tried
TOP = 3


def wear_of(model: Model, lives: Lives, z: np.ndarray) -> Wear:
    return measure_wear(z, lives.age, lives.offsets, model.design.features.early)


def health(model: Model, distance: np.ndarray) -> np.ndarray:
    """1 at the unit's own baseline, 0 as far from it as training units were when they failed.

    With no failure to go by, it halves with each such distance as the most worn training units had covered.
    """
    share = distance / model.training["wear_at_failure"]
    return np.clip(1 - share, 0, 1) if model.gives_rul else 0.5**share


def effects(model: Model, lives: Lives, z: np.ndarray, wear: Wear, sensors: np.ndarray) -> np.ndarray:
    """[lives, n] the RUL that each life would gain if each of its `sensors` [lives, n] were at its baseline.

    A model with no RUL gives how far each has moved.
    """
    if not model.gives_rul:
        return np.abs(np.take_along_axis(wear.moved, sensors, 1))
    now, gains = model.estimate(lives, lives.last, z).rul, []
    for sensor in sensors.T:
        healthy, of_reading = z.copy(), sensor[lives.life]
        healthy[of_reading, np.arange(z.shape[1])] = wear.baseline[lives.life, of_reading]
        gains.append(model.estimate(lives, lives.last, healthy).rul - now)
    return np.stack(gains, 1)


def onset_times(lives: Lives, wear: Wear) -> np.ndarray:
    """[lives] on the fleet's clock, or NaN."""
    apart = np.cumsum(np.append(0, lives.age[lives.last[:-1]] + 1))  # makes ages rise through all lives
    time = np.interp(np.nan_to_num(wear.onset) + apart, lives.age + apart[lives.life], lives.time)
    return np.where(np.isnan(wear.onset), np.nan, time)


@dataclass(frozen=True)
class Explanation:
    """[lives, ...] at each one's last reading."""

    wear: Wear
    onset: np.ndarray  # a time, or NaN
    silent: np.ndarray  # [lives, sensors] dead or stuck
    sensors: np.ndarray  # [lives, TOP] those that shorten the life most
    gain: np.ndarray  # [lives, TOP] by how much; NaN for one that is not to blame


def explain(model: Model, lives: Lives, scaled: Scaled) -> Explanation:
    """No sensor is blamed unless wear shows, nor one that has stopped giving readings."""
    used = end_readings(lives.offsets, *model.window)
    lives, scaled = lives.pieces(slice(None), *used), scaled.at(used[0])
    absent = scaled.marked(ABSENT)
    wear = wear_of(model, lives, np.where(absent, np.nan, scaled.z))  # a model of format 1 fills gaps in
    recent = np.maximum(lives.last[:, None] - np.arange(RECENT), lives.offsets[:-1, None])
    usually_read = model.scaler.missing[:, None] ** RECENT < 1e-3
    silent = ((absent[:, recent].all(2) & usually_read) | scaled.at(lives.last).marked(STUCK)).T
    suspects = np.argsort(np.where(silent, 1, -np.abs(wear.moved)), axis=1)[:, :SUSPECTS]
    gain = np.where(
        np.take_along_axis(silent, suspects, 1), -np.inf, effects(model, lives, scaled.z, wear, suspects)
    )
    order = np.argsort(-gain, axis=1)[:, :TOP]
    gain, onset = np.take_along_axis(gain, order, 1), onset_times(lives, wear)
    blamed = (gain > 0.1 * gain[:, :1]) & (gain > 0) & ~np.isnan(onset)[:, None]
    onset = np.round(onset / 1e6) * 1e6 if model.clock.has_dates else onset
    return Explanation(
        wear, onset, silent, np.take_along_axis(suspects, order, 1), np.where(blamed, gain, np.nan)
    )


def health_columns(model: Model, lives: Lives, scaled: Scaled) -> dict[str, Any]:
    found, names = explain(model, lives, scaled), np.array(model.columns.sensors, object)
    blamed = (", ".join(names[row[gain > 0]]) for row, gain in zip(found.sensors, found.gain))
    return {
        "health": health(model, found.wear.distance),
        "onset": model.clock.to_arrow(found.onset),
        "top_sensors": pa.array(list(blamed), pa.string()),
    }
