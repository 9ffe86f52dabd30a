"""Readings at any times to a series at even steps, and the real times of its future steps."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.stats import binom

from rulray.fleet.clock import DAY, Clock, parse_length, usual_step
from rulray.forecasting.path import UnfitError

MONTH = 365.2425 * DAY / 12
MONTHS = {"month": 1, "quarter": 3, "year": 12}
WEEK, MONDAY = 7 * DAY, 4 * DAY  # 1970 began on a Thursday
# One zone for each common rule of summer time.
ZONES = (
    *("Europe/Berlin", "Europe/London", "Europe/Helsinki", "Pacific/Auckland"),
    *(f"America/{city}" for city in ("New_York", "Chicago", "Denver", "Los_Angeles", "Halifax", "Santiago")),
    *("Australia/Sydney", "Australia/Adelaide", "Asia/Jerusalem"),
)
UNFINISHED = 0.85  # of a step's usual number of readings; a last one with fewer is left out
MAX_HISTORY = 20_000  # steps; earlier readings are not used


@dataclass(frozen=True)
class Grid:
    """The even steps of a series. Times are numbers, or microseconds since 1970, as `kind` says."""

    kind: str
    step: float  # for months, their usual length
    last: float = 0.0  # the time of the last step of the history
    months: int = 0  # each step is this many calendar months
    month_ends: bool = False
    shifts: tuple[bool, ...] = ()  # for each step of a week from Monday, or of a day, whether it is worked
    zone: str | None = None  # steps follow this zone's clock changes

    @property
    def name(self) -> str:
        if self.months:
            named = {count: f"{name}s" for name, count in MONTHS.items()}
            return named.get(self.months, f"steps of {self.months} months")
        name = Clock(self.kind).spell(self.step)
        return f"working {name}" if self.shifts else name

    @property
    def seasons(self) -> tuple[int, ...]:
        """The steps in a day, a week and a year, as far as they are whole and more than one."""
        if self.kind == "number":
            return ()
        if self.shifts:
            days = np.reshape(self.shifts, (-1, round(DAY / self.step))).sum(axis=1)
            return tuple(sorted({int(days.max()), int(days.sum())} - {1}))
        lengths = [12 / self.months] if self.months else [days * DAY / self.step for days in (1, 7, 365, 364)]
        return tuple(int(length) for length in lengths if length > 1 and length % 1 == 0)[:3]

    @property
    def year(self) -> tuple[float, float] | None:
        """The share of its year at which the last step lies, and that of a step."""
        step = self.step * (len(self.shifts) / sum(self.shifts) if self.shifts else 1)
        return None if self.kind == "number" else (self.last / MONTH / 12 % 1, step / MONTH / 12)

    def times(self, steps: np.ndarray) -> np.ndarray:
        """The times that lie whole `steps` after the last."""
        if self.kind == "number":
            return np.asarray(np.round(self.last + steps * self.step, 10))
        last = self.to_wall(np.array([self.last]))[0]
        if self.months:
            day = np.datetime64(int(last // DAY), "D")
            month = day.astype("M8[M]")
            starts = month + (steps * self.months).astype("m8[M]")
            ends = (starts + np.timedelta64(1, "M")).astype("M8[D]") - np.timedelta64(1, "D")
            days = ends if self.month_ends else np.minimum(starts.astype("M8[D]") + (day - month), ends)
            return self.from_wall(days.astype(np.int64) * DAY + last % DAY)
        if self.shifts:
            now, worked = _step_number(last, self.step), np.flatnonzero(self.shifts)
            rounds, places = np.divmod(_worked_number(now, self.shifts) + steps, len(worked))
            steps = rounds * len(self.shifts) + worked[places] - now
        return self.from_wall(last + steps * self.step)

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
    turn: float | None = None  # for a direction, where its scale begins: 0 or -180
    weatherproof: bool = False  # the seasons of the year cannot move it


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
    """The series of [readings] in time order. Readings that share a step are averaged."""
    time, values = time[np.isfinite(values)], values[np.isfinite(values)]
    if len(time) < 2:
        raise UnfitError(f"a forecast needs 2 readings or more, and there are {len(time)}.")
    zone = zone or _likely_zone(time) if kind == "zoned" else None
    slots, grid = _place(time, kind, resample, zone)
    if zone and not (grid.months or grid.shifts or grid.step % DAY == 0 or _likely_zone(time)):
        slots, grid = _place(time, kind, resample, None)  # round the clock, the repeated hour is a step too
    if (
        resample
        and slots[-1] - slots[0] > 1
        and (slots == slots[-1]).sum() < UNFINISHED * np.median(np.unique(slots, return_counts=True)[1])
    ):
        whole = slots < slots[-1]
        grid = replace(grid, last=float(grid.times(np.array([slots[whole][-1] - slots[-1]]))[0]))
        slots, values = slots[whole], values[whole]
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


def _place(time: np.ndarray, kind: str, resample: Grid | None, zone: str | None) -> tuple[np.ndarray, Grid]:
    """Each reading's step, and the grid that ends at the last."""
    wall = Grid(kind, 1.0, zone=zone).to_wall(time)
    grid = replace(resample or _usual_grid(wall, kind), zone=zone, last=float(time[-1]))
    if resample:
        slots, last = _floor(wall, grid)
        grid = replace(grid, last=float(grid.from_wall(np.array([last]))[0]))
    else:
        slots, last = np.floor((wall - wall[-1]) / grid.step + 0.5), wall[-1]
    step = grid.step
    if not resample and step % DAY == 0 and step < WEEK:  # such as a round on Mondays and Thursdays
        step = DAY
    if kind != "number" and step >= 60e6 and DAY % step == 0:
        back = slots - slots[-1] if resample else np.floor((wall - last) / step + 0.5)
        numbers = _step_number(last, step) + back.astype(np.int64)
        if shifts := _shifts(np.unique(numbers), round(DAY / step)):
            return _worked_number(numbers, shifts), replace(grid, step=step, shifts=shifts)
    return slots, grid


def _usual_grid(wall: np.ndarray, kind: str) -> Grid:
    gaps, counts = np.unique(np.diff(np.unique(wall)), return_counts=True)
    step = usual_step(gaps, counts, kind)
    months = round(step / MONTH) if kind != "number" else 0
    # Every 28 or 30 days is not every month, unless the day of the month stays the same too.
    if months and abs(step - months * MONTH) < 3.5 * DAY:
        days = _stamps(wall)
        even = np.abs(gaps - np.round(gaps / step) * step).max() < DAY / 2
        if not even or days.day.nunique() == 1 or days.is_month_end.all():
            return Grid(kind, months * MONTH, months=months, month_ends=bool(days.is_month_end.all()))
    return Grid(kind, step)


def _likely_zone(time: np.ndarray) -> str | None:
    """The zone, if any, on whose clocks readings stamped with offsets keep to fewer times than in UTC."""
    gaps = np.diff(time)
    if not np.ptp(gaps):
        return None
    period = DAY if np.median(gaps) > DAY / 2 else WEEK

    def disorder(zone: str | None) -> tuple[int, bool]:
        wall = Grid("zoned", 1.0, zone=zone).to_wall(time)
        return len(np.unique(wall % period)), bool(wall[-1] % DAY)

    zone = min(ZONES, key=disorder)
    return zone if disorder(zone)[0] < min(disorder(None)[0], 0.6 * len(time)) else None


def _shifts(numbers: np.ndarray, steps_a_day: int) -> tuple[bool, ...]:
    """The steps of a week, or else of a day, that are worked; nothing if chance could explain the gaps."""
    for period in (7 * steps_a_day, steps_a_day):
        rounds, rest = divmod(numbers[-1] - numbers[0] + 1, period)
        if rounds + rest / period < 1.5:
            continue
        passes = rounds + ((np.arange(period) - numbers[0]) % period < rest)
        share = np.bincount(numbers % period, minlength=period) / passes
        worked = share > share.max() / 4  # overtime now and then does not make a shift
        # What was missed only once or twice may be an outage, unless it is the whole weekend.
        weekend = np.arange(period) >= 5 * steps_a_day
        idle = passes[~worked & ~weekend] if not worked[weekend].any() else passes[~worked]
        repeated = not len(idle) or (idle.min() > 1 and idle.sum() > 2)
        by_chance = binom.cdf(passes.max() * share.max() / 4, passes.max(), share[worked].mean())
        if worked.mean() < 0.96 and repeated and by_chance < 0.01:
            return tuple(worked.tolist())
    return ()


def _step_number(wall: float, step: float) -> int:
    """Each time's step, counted from the start of a Monday."""
    return int((wall - MONDAY) // step)


def _worked_number(numbers: np.ndarray | int, shifts: tuple[bool, ...]) -> np.ndarray:
    """Step numbers with the steps that are not worked left out. Such a step counts as the one before it."""
    rounds, places = np.divmod(numbers, len(shifts))
    return np.asarray(rounds * sum(shifts) + np.cumsum(shifts)[places] - 1)


def _floor(wall: np.ndarray, grid: Grid) -> tuple[np.ndarray, float]:
    """Each reading's step, and the start of the last step."""
    if grid.months:
        slots = wall.astype(np.int64).astype("M8[us]").astype("M8[M]").astype(np.int64) // grid.months
        return slots, float(
            np.datetime64(int(slots[-1]) * grid.months, "M").astype("M8[us]").astype(np.int64)
        )
    monday = MONDAY if grid.kind != "number" and grid.step % WEEK == 0 else 0
    slots = np.floor((wall - monday) / grid.step + 1e-9)
    return slots, float(slots[-1] * grid.step + monday)


def _stamps(time: np.ndarray) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(time.astype(np.int64).astype("M8[us]"))


def _numbers(stamps: pd.DatetimeIndex) -> np.ndarray:
    return np.asarray(stamps.tz_localize(None).as_unit("us").to_numpy().astype(np.int64), float)
