"""When not to trust a row."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from rulray.features.kernel import RECENT
from rulray.fleet.lives import Lives
from rulray.models.model import TrainedModel
from rulray.models.predictor import Faults
from rulray.readers.events import ACKNOWLEDGED

OTHER_STEP = 3.0  # times the model's step, or that fraction of it
SHORT = 0.05  # of the median life
ORDER = (
    "conflicting_rows", "dead_sensor", "stuck_sensor", "unseen_condition", "out_of_range", "sensor_jump",
    "missing_readings", "different_step", "short_history", "unknown_state", "future_rows",
)  # fmt: skip


def add_status(status: list[str], detail: list[str], row: int | np.integer, name: str, text: str) -> None:
    status[row] = name if status[row] == "ok" else f"{status[row]},{name}"
    detail[row] = "; ".join(filter(None, (detail[row], text)))


def status_columns(model: TrainedModel, lives: Lives, readings: np.ndarray, faults: Faults) -> dict[str, Any]:
    """status, detail and stopped_by at `readings` (indices)."""
    life, clock, sensors = lives.life_of(readings), model.clock, np.array(model.columns.sensors)
    raised: dict[str, Any] = {
        name: concerned.any(1) for name, concerned in faults.sensors.items()
    } | _of_recent(model, lives, readings)
    raised["conflicting_rows"], raised["unknown_state"] = ~np.isnan(faults.conflict), faults.unsure
    raised["short_history"] = faults.readings < np.clip(SHORT * model.predictor.life, 3, RECENT)
    if model.predictor.basis.fallback:  # it does not go by the readings
        raised |= dict.fromkeys(
            ("unseen_condition", "short_history", "conflicting_rows"), np.zeros(len(life), bool)
        )
    raised["future_rows"] = ~np.isnan(lives.ahead[life])
    # Rows are worded once for each combination of faults, and a large fleet has few.
    pattern = np.packbits(np.column_stack([*(raised[name] for name in ORDER), *faults.sensors.values()]), 1)
    _, example, which = np.unique(
        pattern.view(f"V{pattern.shape[1]}")[:, 0], return_index=True, return_inverse=True
    )
    found = [[name for name in ORDER if raised[name][row]] for row in example]
    named = [
        "; ".join(
            f"{name}: {', '.join(sensors[faults.sensors[name][row]][:8])}"
            for name in (*own, ACKNOWLEDGED)
            if name in faults.sensors and raised[name][row]
        )
        for row, own in zip(example, found)
    ]
    status = np.array([",".join(own) or "ok" for own in found], object)[which]
    detail = np.array(named, object)[which]

    def add(name: str, words: Any) -> None:
        for row in np.flatnonzero(raised[name]):
            detail[row] = "; ".join(filter(None, (detail[row], words(row))))

    add("conflicting_rows", lambda row: f"two different rows for {clock.show(faults.conflict[row])}")
    blank = lives.blank[life]
    status[blank] = np.where(raised["future_rows"][blank], "no_readings,future_rows", "no_readings")
    detail[blank], raised["unknown_state"] = "not seen running in its current life", faults.unsure & ~blank
    add("unknown_state", lambda _: f"{model.columns.running} does not say whether it was running")
    add(
        "future_rows",
        lambda row: f"rows dated in the future are left out (up to {clock.show(lives.ahead[life[row]])})",
    )
    stopped_by = np.where(lives.current[life], lives.stopped_by[life], None)
    for row in np.flatnonzero(stopped_by == "retired"):
        status[row], detail[row] = "retired", f"since {clock.show(lives.began[life[row]])}"
    texts = {"status": status, "detail": detail, "stopped_by": stopped_by}
    return {name: pa.array(values, pa.string()) for name, values in texts.items()}


def _of_recent(model: TrainedModel, lives: Lives, readings: np.ndarray) -> dict[str, np.ndarray]:
    """The statuses that the last RECENT readings' times and settings show."""
    life, clock, settings = lives.life_of(readings), model.clock, model.columns.settings
    # Newest first; a short life repeats its first reading.
    recent = np.maximum(readings[:, None] - np.arange(RECENT), lives.offsets[life, None])
    unseen = np.zeros(recent.shape, bool)
    if settings:
        newest = lives.pieces(life, recent.ravel(), np.full(len(readings), RECENT))
        unseen = model.scaler.conditions.unseen(newest.values(settings)).reshape(recent.shape)
    gaps = np.sort(-np.diff(clock.slot(lives.time[recent]), axis=1) / clock.step, 1)
    # Half of the gaps may be idle periods, so it takes all of them to call the step too long.
    other_step = (gaps[:, 0] > OTHER_STEP) | (gaps[:, (RECENT - 1) // 2] < 1 / OTHER_STEP)
    return {
        "unseen_condition": unseen[:, 0] | (unseen.sum(1) >= 3),
        "different_step": other_step & (recent[:, -1] < recent[:, -2]),
    }
