"""The table's columns on normal behaviour: whether a unit has left it, by which sensors, how far and since when."""

from __future__ import annotations

import datetime as dt
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rulray.features.normal import Alerts
from rulray.fleet.clock import DAY
from rulray.fleet.lives import Lives
from rulray.models.model import TrainedModel
from rulray.readers.bearings import fault_lines, geometry, in_hertz, speed_column
from rulray.readers.layout import listed
from rulray.readers.vibration import FAULTS
from rulray.scoring.usage import wall_time

NAMED = 3  # sensors


def alert_columns(
    model: TrainedModel, alerts: Alerts, running: np.ndarray, faults: list[str | None] | None
) -> dict[str, Any]:
    """The table's columns on alerts. Only a unit that is `running` [histories] has an alert."""
    alert = alerts.raised.any(1) & running
    rows, names = np.flatnonzero(alert), pa.array(model.columns.sensors, pa.string())
    order = np.argsort(-(alerts.evidence * alerts.raised)[rows], 1)[:, :NAMED].T
    sensors = [names.take(pa.array(sensor, mask=~alerts.raised[rows, sensor])) for sensor in order]
    deviations = [_to_figures(alerts.deviation[rows, sensor]) for sensor in order]
    totals = alerts.totals[order]
    words = [_in_words(*each) for each in zip(sensors, deviations, totals)]
    since = _days(model, alerts.since[rows, order[0]])
    words[0] = pc.binary_join_element_wise(words[0], since, ", since ")
    place = pa.array(np.cumsum(alert) - 1, mask=~alert)
    fault = pa.array(faults, pa.string()).take(rows) if faults else pa.nulls(len(rows), pa.string())
    if faults:
        words[0] = pc.binary_join_element_wise(fault, words[0], ": ", null_handling="skip")
    return {
        "alert": alert,
        "fault": fault.take(place),
        "alert_sensors": pc.binary_join_element_wise(*sensors, ", ", null_handling="skip").take(place),
        "deviation": pa.array(alerts.deviation[rows, order[0]], pa.float64()).take(place),
        "alert_reason": pc.binary_join_element_wise(*words, "; ", null_handling="skip").take(place),
        "health": alerts.health,
        "onset": model.clock.to_arrow(rounded_times(model, alerts.onset)),
    }


def bearing_faults(
    model: TrainedModel, alerts: Alerts, lives: Lives, readings: np.ndarray
) -> list[str | None] | None:
    """[histories] the fault's name, such as `outer race, 236 Hz`, where its line is among the sensors that are
    raised.
    """
    channels, sensors = listed(model.layout.waveform), model.columns.sensors
    lines = {f"{channel}_{name}": order for channel in channels for order, name in FAULTS.items()}
    if not (indices := [index for index, name in enumerate(sensors) if name in lines]):
        return None
    speed = speed_column(lives.columns)
    shaft = in_hertz(speed, lives.values([speed])[0, readings]) if speed else None
    hertz = fault_lines(
        model.layout, geometry(lives.records.facts), lives.unit[lives.life_of(readings)], shaft
    )
    strength = (alerts.evidence * alerts.raised * (alerts.deviation > 0))[:, indices]
    named: list[str | None] = [None] * len(readings)
    for row in np.flatnonzero(strength.any(1)):
        order = lines[sensors[indices[strength[row].argmax()]]]
        at = hertz[order][row] if order in hertz else np.nan
        named[row] = FAULTS[order].replace("_", " ") + (f", {at:.0f} Hz" if np.isfinite(at) else "")
    return named


def rounded_times(model: TrainedModel, time: np.ndarray) -> np.ndarray:
    return np.round(time / 1e6) * 1e6 if model.clock.has_dates else time.round(6)


def _to_figures(values: np.ndarray) -> np.ndarray:
    """The values rounded to two figures, or to the whole number."""
    scale = 10.0 ** np.maximum(1 - np.floor(np.log10(np.abs(values, dtype=float) + 1e-30)), 0)
    return np.asarray(np.round(values * scale) / scale)


def _in_words(sensor: pa.Array, deviation: np.ndarray, total: np.ndarray) -> pa.Array:
    verb = pa.array(["runs", "gains"]).take(1 * total)
    sides = ["above expected", "below expected", "a step more than expected", "a step less than expected"]
    side, size = (
        pa.array(sides).take(2 * total + (deviation < 0)),
        pa.array(np.abs(deviation)).cast(pa.string()),
    )
    return pc.binary_join_element_wise(sensor, verb, size, side, " ")


def _days(model: TrainedModel, time: np.ndarray) -> pa.Array:
    clock = model.clock
    if not clock.has_dates:
        return pa.array(time.round(3)).cast(pa.string())
    days, which = np.unique(
        wall_time(clock, model.layout.timezone, rounded_times(model, time)) // DAY, return_inverse=True
    )
    dates = (dt.date(1970, 1, 1) + dt.timedelta(int(day)) for day in days)
    return pa.array([f"{date.day} {date:%B %Y}" for date in dates], pa.string()).take(which)
