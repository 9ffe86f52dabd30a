"""One sensor of each unit as a series, and its outlook. A unit that cannot be forecast says why."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rulray.core.errors import RulrayError
from rulray.features.limits import DEAD_AFTER
from rulray.fleet.clock import Clock
from rulray.fleet.lives import Lives
from rulray.forecasting.grid import Grid, Series, to_series
from rulray.forecasting.outlook import Projection, Request, look_ahead
from rulray.forecasting.path import UnfitError

CONFLICT = "conflicting_rows"


@dataclass(frozen=True)
class UnitSeries:
    """`series` and `outlook` are None where `status` and `detail` say why."""

    unit: str
    last_seen: float
    last_day: float  # on which that row arrived, or NaN
    series: Series | None
    status: str = "ok"
    detail: str = ""
    outlook: Projection | None = None


@dataclass(frozen=True)
class Extraction:
    """How lives become series."""

    sensor: str
    clock: Clock
    resample: Grid | None = None
    zone: str | None = None
    only: str | None = None  # one unit's name

    def __call__(self, lives: Lives) -> list[UnitSeries]:
        lives = lives.select(lives.current & (lives.unit == self.only) if self.only else lives.current)
        values = lives.values([self.sensor])[0]
        return [self._series(lives, life, values) for life in range(len(lives))]

    def _series(self, lives: Lives, life: int, values: np.ndarray) -> UnitSeries:
        span = slice(lives.offsets[life], lives.offsets[life + 1])
        unit = UnitSeries(str(lives.unit[life]), lives.last_seen[life], lives.last_day[life], None)
        time, conflict = lives.time[span], lives.conflict[span]
        if conflict.any():
            unit = replace(
                unit, status=CONFLICT, detail=f"two different rows for {self.clock.show(time[conflict][-1])}"
            )
        if self.clock.idle_after is not None:  # nothing wears while the unit stands still
            time = time[-1] - (lives.age[span][-1] - lives.age[span]) * self.clock.step
        try:
            series = to_series(time, values[span], self.clock.kind, self.resample, self.zone)
        except UnfitError as error:
            return unit if conflict.any() else replace(unit, status="short_history", detail=str(error))
        if time[-1] >= series.grid.times(np.array([DEAD_AFTER]))[0] and unit.status == "ok":
            unit = replace(
                unit,
                status="dead_sensor",
                detail=f"no {self.sensor} since {self.clock.show(series.grid.last)}",
            )
        return replace(unit, series=series)


def forecast_alone(request: Request, unit: UnitSeries, source: str) -> UnitSeries:
    """With no other unit to go on with, a fault is an error."""
    if unit.status == CONFLICT:
        raise RulrayError(f"{source}: unit {unit.unit} has {unit.detail}. Remove one of them.")
    unit = _forecast(request, unit)
    if unit.outlook is None:
        raise RulrayError(f"{source}: {unit.detail}")
    return unit


def forecast_units(request: Request, units: Sequence[UnitSeries]) -> list[UnitSeries]:
    return [_forecast(request, unit) for unit in units]


def _forecast(request: Request, unit: UnitSeries) -> UnitSeries:
    if unit.series is None:
        return unit
    try:
        return replace(unit, outlook=look_ahead(unit.series, request))
    except UnfitError as error:
        return replace(unit, status="no_forecast", detail=str(error))
