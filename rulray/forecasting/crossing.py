"""Remaining life as the time until a sensor's forecast crosses a limit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from scipy import special

from rulray.core.errors import RulrayError
from rulray.fleet.clock import Clock, Night
from rulray.fleet.source import Fleet
from rulray.forecasting.outlook import Projection
from rulray.forecasting.units import UnitSeries
from rulray.models.curve import LEVELS
from rulray.scoring.quantiles import quantile_columns

EARLY_STEPS = 5
CONFIRMING = 3  # readings in a row past the limit leave no doubt


@dataclass(frozen=True)
class Threshold:
    value: float
    direction: str | None = None  # the side on which a unit has failed

    def __post_init__(self) -> None:
        if self.direction not in (None, "above", "below"):
            raise RulrayError(f"--direction cannot be {self.direction}. Give above or below.")

    def facing(self, units: Sequence[UnitSeries]) -> Threshold:
        """This limit with a direction.

        Machines start healthy, so the bad side is the one that most of them did not start on.
        """
        starts = [np.nanmedian(unit.series.values[:EARLY_STEPS]) for unit in units if unit.series]
        return Threshold(
            self.value, self.direction or ("above" if np.median(starts) <= self.value else "below")
        )


def steps_until(now: float, path: np.ndarray, limit: float) -> float:
    """Steps until `path` [horizon], starting from `now`, first rises to `limit`; inf if it never does."""
    values = np.concatenate([[now], path])
    if not (values >= limit).any():
        return np.inf
    step = int((values >= limit).argmax())
    return float(step and step - (values[step] - limit) / (values[step] - values[step - 1]))


def time_until(outlook: Projection, limit: Threshold) -> tuple[np.ndarray, float]:
    """From the last step to the limit: the forecast, the soonest, the latest and LEVELS; and to the horizon."""
    sign, path, grid = 1 if limit.direction == "above" else -1, outlook.path, outlook.grid
    bar, read = sign * limit.value, sign * outlook.history[np.isfinite(outlook.history)]
    near, far = (path.high, path.low)[::sign]
    steps = np.zeros(3 + len(LEVELS))
    if (read[-CONFIRMING:] < bar).any():
        # The last reading may be noise, so only the soonest time starts from it whatever the forecast says.
        z = special.ndtri(1 - LEVELS)[:, None] / special.ndtri(0.95)
        curves = path.forecast + np.abs(z) * (np.where(z > 0, near, far) - path.forecast)
        curves = curves if path.curves is None else np.split(path.curves, 2)[sign < 0]
        for place, each in enumerate(sign * np.vstack([path.forecast, near, far, curves])):
            steps[place] = steps_until(
                read[-1] if place == 1 else min(read[-1], 2 * each[0] - each[:2][-1]), each, bar
            )
        steps[1:3] = steps[:3].min(), steps[:3].max()
        steps[3:] = np.maximum.accumulate(steps[3:])
    whole = np.arange(len(near) + 1)
    times = grid.times(whole) - grid.last if grid.shifts else whole * grid.step
    return np.interp(steps, whole, times, right=np.inf), times[-1]


def rul_rows(units: Sequence[UnitSeries], limit: Threshold, clock: Clock, source: Fleet) -> pa.Table:
    """The RUL table's columns. RUL is in an imported fleet's unit of time, or else in the usual step."""
    from rulray.models.basis import TREND
    from rulray.scoring.stale import mark_stale  # it loads torch, which takes seconds

    grids = sorted((unit.series.grid for unit in units if unit.series), key=lambda grid: grid.step)
    usual = grids[len(grids) // 2]
    length, length_name = (
        (clock.unit, clock.unit_name) if source.manifest else (usual.step, replace(usual, shifts=()).name)
    )
    ruls, caps = np.full((len(units), 3 + len(LEVELS)), np.nan), np.full(len(units), np.nan)
    for row, unit in enumerate(units):
        if unit.outlook is None:
            continue
        times, horizon = time_until(unit.outlook, limit)
        elapsed = unit.last_seen - unit.outlook.grid.last  # since the sensor's last step
        ruls[row], caps[row] = np.maximum(0, times - elapsed) / length, max(0, horizon - elapsed) / length
    rul, low, high, *curve = np.minimum(ruls, caps[:, None]).T
    crossed = f"already {limit.direction} {limit.value:g}"
    rows = pa.table(
        {
            "unit": pa.array([unit.unit for unit in units], pa.string()),
            "time": clock.to_arrow(np.array([unit.last_seen for unit in units])),
            "rul": rul,
            "rul_low": low,
            "rul_high": high,
            **quantile_columns(np.transpose(curve)),
            "at_least": np.isinf(ruls[:, 0]),
            "status": [unit.status for unit in units],
            "detail": [unit.detail or (crossed if left == 0 else "") for unit, left in zip(units, high)],
            "cap": caps,
            "rul_unit": [length_name] * len(units),
            "model": [unit.outlook.path.label if unit.outlook else "" for unit in units],
            "rests_on": [TREND] * len(units),
            "_day": np.array([unit.last_day for unit in units]),
        }
    )
    return mark_stale(
        rows, replace(clock, step=usual.step), source.night or Night.tonight(source.layout.timezone)
    )
