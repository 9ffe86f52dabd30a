"""What a unit's row says that does not come from its sensors: its events, its dates and its running state."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from rulray.fleet.lives import Lives
from rulray.models.model import Model

UNKNOWN_SHARE, UNKNOWN_RUN = 0.05, 3  # of the readings that an answer uses, and of the very last


def add_status(status: list[str], detail: list[str], row: int | np.integer, name: str, text: str) -> None:
    status[row] = name if status[row] == "ok" else f"{status[row]},{name}"
    detail[row] = f"{detail[row]}; {text}" if detail[row] else text


def standing(
    model: Model, lives: Lives, readings: np.ndarray, status: list[str], detail: list[str]
) -> dict[str, Any]:
    """The columns status, detail and stopped_by at `readings` (indices), given what the sensors showed."""
    life, status, detail = lives.life_of(readings), list(status), list(detail)
    if running := model.columns.running:
        unknown = np.append(0, np.cumsum(lives.unsure))

        def share(count: int) -> np.ndarray:
            first = np.maximum(readings + 1 - count, lives.offsets[life])
            return (unknown[readings + 1] - unknown[first]) / (readings + 1 - first)

        for row in np.flatnonzero((share(model.window[1]) > UNKNOWN_SHARE) | (share(UNKNOWN_RUN) == 1)):
            add_status(status, detail, row, "unknown_state", f"{running} does not say whether it was running")
    for row in np.flatnonzero(~np.isnan(lives.ahead[life])):
        text = f"rows dated in the future are left out (up to {model.clock.show(lives.ahead[life[row]])})"
        add_status(status, detail, row, "future_rows", text)
    stopped_by = np.where(lives.current[life], lives.stopped_by[life], None)
    for row in np.flatnonzero(stopped_by == "retired"):
        status[row], detail[row] = "retired", f"since {model.clock.show(lives.began[life[row]])}"
    return {"status": status, "detail": detail, "stopped_by": pa.array(stopped_by, pa.string())}
