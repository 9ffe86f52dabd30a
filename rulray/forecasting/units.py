"""One sensor of each unit as a series, and its outlook. A unit that cannot be forecast says why."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rulray.core.errors import RulrayError
from rulray.features.limits import DEAD_AFTER
from rulray.fleet.angles import is_angle, unwrapped
from rulray.fleet.clock import Clock
from rulray.fleet.lives import Lives
from rulray.forecasting.chronos import chronos_paths
from rulray.forecasting.grid import Grid, Series, to_series
from rulray.forecasting.methods import cleaned
from rulray.forecasting.outlook import ForecastRequest, Projection, known_part, look_ahead
from rulray.forecasting.path import Path, UnfitError

CONFLICT = "conflicting_rows"
# Over a few months, only its name tells a measure of damage from one that follows the weather.
DAMAGE = re.compile("vib|accel|rms|kurtosis|wear|crack|thickness|leak|error|debris|particle", re.I)


@dataclass(frozen=True)
class UnitSeries:
    """One unit's series and forecast. `series` and `outlook` are None where `status` and `detail` say why."""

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
    at_usual: Callable[[Lives], np.ndarray] | None = None  # the sensor's values at the usual settings

    def __call__(self, lives: Lives) -> list[UnitSeries]:
        lives = lives.select(lives.current & (lives.unit == self.only) if self.only else lives.current)
        values = self.at_usual(lives) if self.at_usual else lives.values([self.sensor])[0]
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
        own = unwrapped(values[span], np.zeros(len(time), int)) if is_angle(self.sensor) else values[span]
        turn = -180.0 * (values[span] < 0).any() if (np.abs(own - values[span]) > 1).any() else None
        try:
            series = replace(
                to_series(time, own, self.clock.kind, self.resample, self.zone),
                turn=turn,
                weatherproof=bool(DAMAGE.search(self.sensor)),
            )
        except UnfitError as error:
            return unit if conflict.any() else replace(unit, status="short_history", detail=str(error))
        if time[-1] >= series.grid.times(np.array([DEAD_AFTER]))[0] and unit.status == "ok":
            unit = replace(
                unit,
                status="dead_sensor",
                detail=f"no {self.sensor} since {self.clock.show(series.grid.last)}",
            )
        return replace(unit, series=series)


def forecast_alone(request: ForecastRequest, unit: UnitSeries, source: str) -> UnitSeries:
    """The forecast of the only unit. With no other unit to go on with, a fault is an error."""
    if unit.status == CONFLICT:
        raise RulrayError(f"{source}: unit {unit.unit} has {unit.detail}. Remove one of them.")
    unit = _forecast(request, unit)
    if unit.outlook is None:
        raise RulrayError(f"{source}: {unit.detail}")
    return unit


def forecast_units(request: ForecastRequest, units: Sequence[UnitSeries]) -> list[UnitSeries]:
    ready: dict[int, Path] = {}
    if request.settings.method == "chronos":
        known = {n: known_part(unit.series, request) for n, unit in enumerate(units) if unit.series}
        histories = {n: cleaned(own, request.settings) for n, own in known.items() if len(own) > 1}
        ready = dict(zip(histories, chronos_paths(list(histories.values()), request.settings)))
    return [_forecast(request, unit, ready.get(n)) for n, unit in enumerate(units)]


def _forecast(request: ForecastRequest, unit: UnitSeries, path: Path | None = None) -> UnitSeries:
    if unit.series is None:
        return unit
    try:
        return replace(unit, outlook=look_ahead(unit.series, request, path))
    except UnfitError as error:
        return replace(unit, status="no_forecast", detail=str(error))
