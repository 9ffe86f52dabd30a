"""Readings at any times to a series at even steps, and the real times of its future steps."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from rulray.fleet.clock import DAY, Clock, parse_length, usual_step
from rulray.forecasting.path import UnfitError

MONTH = 365.2425 * DAY / 12
MONTHS = {"month": 1, "quarter": 3, "year": 12}
MAX_HISTORY = 20_000  # steps; earlier readings are not used


@dataclass(frozen=True)
class Grid:
    """Times are numbers, or microseconds since 1970, as `kind` says."""

    kind: str
    step: float  # for months and working days, their usual length
    last: float = 0.0  # the time of the last step of the history
    months: int = 0  # each step is this many calendar months
    month_ends: bool = False
    working_days: bool = False
    zone: str | None = None  # steps of whole days follow this zone's clock changes

    @property
    def name(self) -> str:
        if self.months:
            named = {count: f"{name}s" for name, count in MONTHS.items()}
            return named.get(self.months, f"steps of {self.months} months")
        return "working days" if self.working_days else Clock(self.kind).spell(self.step)

    @property
    def seasons(self) -> tuple[int, ...]:
        """The steps in a day, a week and a year, as far as they are whole and more than one."""
        if self.kind == "number":
            return ()
        if self.working_days:
            return (5,)
        lengths = [12 / self.months] if self.months else [days * DAY / self.step for days in (1, 7, 365, 364)]
        return tuple(int(length) for length in lengths if length > 1 and length % 1 == 0)[:3]

    def times(self, steps: np.ndarray) -> np.ndarray:
        """The times that lie whole `steps` after the last."""
        if self.kind == "number":
            return np.asarray(np.round(self.last + steps * self.step, 10))
        last = self.to_wall(np.array([self.last]))[0]
        day, clock = np.datetime64(int(last // DAY), "D"), last % DAY
        if self.months:
            month = day.astype("M8[M]")
            starts = month + steps * self.months
            ends = (starts + 1).astype("M8[D]") - 1
            days = ends if self.month_ends else np.minimum(starts.astype("M8[D]") + (day - month), ends)
        elif self.working_days:
            days = np.busday_offset(day, steps)
        else:
            return self.from_wall(last + steps * self.step)
        return self.from_wall(days.astype(np.int64) * DAY + clock)

    def to_wall(self, time: np.ndarray) -> np.ndarray:
        if self.zone is None:
            return time
        return _numbers(_stamps(time).tz_localize("UTC").tz_convert(self.zone))

    def from_wall(self, wall: np.ndarray) -> np.ndarray:
        if self.zone is None:
            return wall
        local = _stamps(wall).tz_localize(self.zone, np.ones(len(wall), bool), "shift_forward")
        return _numbers(local.tz_convert("UTC"))


@dataclass(frozen=True)
class Series:
    values: np.ndarray  # [steps], NaN where nothing was read; the first and the last are readings
    grid: Grid


def parse_step(text: str, kind: str) -> Grid:
    """What --resample asks for: `1h`, `days`, `month`, `3months`, or a number."""
    found = re.fullmatch(r"([1-9]\d?)? ?(month|quarter|year)s?", text.lower())
    if found and kind != "number":
        months = int(found[1] or 1) * MONTHS[found[2]]
        return Grid(kind, months * MONTH, months=months)
    return Grid(kind, parse_length(text, kind, "--resample"))


def to_series(
    time: np.ndarray, values: np.ndarray, kind: str, resample: Grid | None = None, zone: str | None = None
) -> Series:
    """From [readings] in time order. Readings that share a step are averaged."""
    time, values = time[np.isfinite(values)], values[np.isfinite(values)]
    if len(time) < 2:
        raise UnfitError(f"a forecast needs 2 readings or more, and there are {len(time)}.")
    grid = resample or _usual_grid(time, kind)
    if kind == "zoned" and (grid.months or grid.step % DAY == 0):
        grid = replace(grid, zone=zone)
    wall = grid.to_wall(time)
    if resample:
        slots, last = _floor(wall, grid)
        grid = replace(grid, last=float(grid.from_wall(np.array([last]))[0]))
    else:
        slots, grid = _nearest(wall, replace(grid, last=float(time[-1])))
    # Across a gap longer than all the readings together, a model would learn only the line that fills it.
    breaks = slots[1:-1][np.diff(slots[:-1]) > max(len(slots), 10)]
    recent = slots >= max([slots[-1] - MAX_HISTORY + 1, *breaks])
    slots = (slots[recent] - slots[recent][0]).astype(np.int64)
    counts = np.bincount(slots)
    return Series(np.bincount(slots, values[recent]) / np.where(counts, counts, np.nan), grid)


def filled(values: np.ndarray) -> np.ndarray:
    """Gaps bridged by straight lines. Cut the series first, so that no later reading fills an earlier gap."""
    known = np.flatnonzero(np.isfinite(values))
    return np.asarray(np.interp(np.arange(len(values)), known, values[known]))


def _usual_grid(time: np.ndarray, kind: str) -> Grid:
    gaps, counts = np.unique(np.diff(time), return_counts=True)
    step = usual_step(gaps, counts, kind)
    months = round(step / MONTH) if kind != "number" else 0
    # Every 28 or 30 days is not every month, unless the day of the month stays the same too.
    if months and abs(step - months * MONTH) < 3.5 * DAY:
        days = _stamps(time)
        even = np.abs(gaps - np.round(gaps / step) * step).max() < DAY / 2
        if not even or days.day.nunique() == 1 or days.is_month_end.all():
            return Grid(kind, months * MONTH, months=months)
    return Grid(kind, step)


def _nearest(wall: np.ndarray, grid: Grid) -> tuple[np.ndarray, Grid]:
    if grid.months:
        grid = replace(grid, month_ends=bool(_stamps(wall).is_month_end.all()))
    elif grid.kind != "number" and grid.step == DAY and wall[-1] - wall[0] >= 14 * DAY:
        days = (wall // DAY).astype(np.int64).astype("M8[D]")
        if np.is_busday(days).all():
            return np.busday_count(days[0], days), replace(grid, working_days=True)
    return np.floor((wall - wall[-1]) / grid.step + 0.5), grid


def _floor(wall: np.ndarray, grid: Grid) -> tuple[np.ndarray, float]:
    """Each reading's step, and the start of the last step."""
    if grid.months:
        slots = wall.astype(np.int64).astype("M8[us]").astype("M8[M]").astype(np.int64) // grid.months
        return slots, float(
            np.datetime64(int(slots[-1]) * grid.months, "M").astype("M8[us]").astype(np.int64)
        )
    monday = (
        4 * DAY if grid.kind != "number" and grid.step % (7 * DAY) == 0 else 0
    )  # 1970 began on a Thursday
    slots = np.floor((wall - monday) / grid.step + 1e-9)
    return slots, float(slots[-1] * grid.step + monday)


def _stamps(time: np.ndarray) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(time.astype(np.int64).astype("M8[us]"))


def _numbers(stamps: pd.DatetimeIndex) -> np.ndarray:
    return np.asarray(stamps.tz_localize(None).as_unit("us").to_numpy().astype(np.int64), float)
