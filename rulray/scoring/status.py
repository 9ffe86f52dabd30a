"""When not to trust a row."""

from __future__ import annotations

import numpy as np

from rulray.features.cleaning import LOOKBACK, count_true, smoothing_span, where
from rulray.features.scaling import ABSENT, IMPOSSIBLE, JUMPED, STUCK, Scaled
from rulray.fleet.lives import Lives
from rulray.models.model import RECENT, Model

MOSTLY = 0.6  # of the recent readings, beyond the share that was missing in training
OTHER_STEP = 3.0  # times the model's step, or that fraction of it


def lasting_mark(model: Model) -> int:
    """The mark that sets a status wherever it lies. Format 1 marks no jumps, and takes wild values for real."""
    return IMPOSSIBLE if model.scaler.limits is None else JUMPED


def diagnose(
    model: Model, lives: Lives, scaled: Scaled, readings: np.ndarray
) -> tuple[list[str], list[str], np.ndarray]:
    """Status and detail at `readings` (indices), and the recent z-scores [sensors, readings] (NaN if none)."""
    scaler, back, owner = model.scaler, np.arange(RECENT), lives.life_of(readings)
    lengths = readings - lives.offsets[owner] + 1
    real = back < lengths[:, None]
    # [readings, RECENT], newest first; a short life repeats its first reading.
    recent = readings[:, None] - np.minimum(back, lengths[:, None] - 1)
    read, marks = scaled.read.take(recent, 1), scaled.marks.take(recent, 1)
    stuck = marks[..., 0] & STUCK > 0
    conflicts = np.append(-1, np.flatnonzero(lives.conflict))
    conflict = conflicts[np.searchsorted(conflicts, readings, side="right") - 1]
    # A sensor that is logged rarely is not dead for being absent.
    count = RECENT - count_true(np.isnan(read))
    dead = (count == 0) & (scaler.missing[:, None] ** RECENT < 1e-3)
    out_of_range = count_true(marks[..., :3] & IMPOSSIBLE > 0) >= 2
    missing = count_true(marks & ABSENT > 0) / RECENT > MOSTLY + scaler.missing[:, None]
    missing &= ~(dead | stuck | out_of_range)
    lasting = _count_in_use(model, lives, scaled.marked(lasting_mark(model)), readings)
    if scaler.limits is None:
        out_of_range |= lasting >= 2
    else:
        missing &= 2 * missing.sum(0) > len(missing)
    newest = lives.pieces(owner, recent.ravel(), np.full(len(readings), RECENT))
    settings = newest.values(scaler.columns.settings)
    unseen = scaler.conditions.unseen(settings).reshape(recent.shape)
    gaps = -np.diff(model.clock.slot(lives.time[recent]), axis=1) / model.clock.step
    # Half of the gaps may be idle periods, so it takes all of them to call the step too long.
    other_step = real[:, -1] & ((gaps.min(1) > OTHER_STEP) | (np.median(gaps, axis=1) < 1 / OTHER_STEP))

    flags = {
        "conflicting_rows": conflict >= lives.offsets[owner],
        "dead_sensor": dead,
        "stuck_sensor": stuck,
        "unseen_condition": unseen[:, 0] | (unseen.sum(1) >= 3),
        "out_of_range": out_of_range,
        "sensor_jump": (lasting > 0) & (scaler.limits is not None),
        "missing_readings": missing,
        "different_step": other_step,
        "short_history": lengths < np.clip(model.design.features.age_scale / 10, 3, RECENT),
    }
    status, detail = ["ok"] * len(readings), [""] * len(readings)
    table = np.stack([flag.reshape(-1, len(readings)).any(0) for flag in flags.values()], 1)
    sensors = np.array(scaler.columns.sensors)
    for life in np.flatnonzero(table.any(1)):
        found = [name for name, raised in zip(flags, table[life]) if raised]
        details = [
            f"{name}: {', '.join(sensors[flags[name][:, life]][:8])}"
            for name in found
            if flags[name].ndim == 2
        ]
        if table[life, 0]:
            details.append(f"two different rows for {model.clock.show(lives.time[conflict[life]])}")
        status[life], detail[life] = ",".join(found), "; ".join(details)
    for life in np.flatnonzero(lives.blank[owner]):
        status[life], detail[life] = "no_readings", "not seen running in its current life"
    total = np.einsum("srb->sr", np.where(np.isnan(read), 0, read.clip(-10, 10)))
    return status, detail, total / np.where(count, count, np.nan)


def _count_in_use(model: Model, lives: Lives, marked: np.ndarray, readings: np.ndarray) -> np.ndarray:
    """[sensors, readings] how many `marked` values lie among those that each answer rests on."""
    (head, tail), (sensor, reading) = model.memory, where(marked)
    if not len(sensor):
        return np.zeros((len(marked), len(readings)), int)
    first, stop = lives.offsets[lives.life_of(readings)], readings + 1
    start = np.maximum(stop - tail + LOOKBACK + smoothing_span(model.design.features.smoothing), first)
    edges = np.stack([first, np.minimum(first + head, start), start, stop])[:, None]
    rows = marked.shape[1] * np.arange(len(marked))[:, None]
    before = np.searchsorted(rows[sensor, 0] + reading, rows + edges)
    return np.asarray(before[1] - before[0] + before[3] - before[2])
