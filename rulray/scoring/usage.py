"""From life left, which counts only running, to dates: each unit is taken to run on as it has lately."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from rulray.core.searching import count_up_to
from rulray.fleet.clock import DAY, Clock
from rulray.fleet.lives import Lives

if TYPE_CHECKING:  # the table's columns are also written by `forecast`, which loads no torch
    from rulray.models.model import TrainedModel

WEEKS = 4  # of recent usage
DAYS = 7 * WEEKS + 2  # with today, and the day at whose end those weeks begin
FURTHEST = 36_500  # days
DATES = ("failure_date", "failure_date_low", "failure_date_high")
USE = ("use_mon", "use_tue", "use_wed", "use_thu", "use_fri", "use_sat", "use_sun")


def weekday(day: np.ndarray) -> np.ndarray:
    """0 for Monday, from days since 1970."""
    return (day.astype(int) + 3) % 7


def wall_time(clock: Clock, timezone: str | None, time: np.ndarray) -> np.ndarray:
    """Timestamps as the plant's own clocks show them."""
    if clock.kind != "zoned" or not timezone:
        return time
    local = clock.to_arrow(time).to_pandas().dt.tz_convert(timezone).dt.tz_localize(None)
    return np.asarray((local - pd.Timestamp(0)) / pd.Timedelta(microseconds=1), float)


def _by_weekday(clock: Clock) -> bool:
    return clock.has_dates and bool(clock.idle_after or clock.meter) and clock.step <= DAY


class DailyAges(NamedTuple):
    """Each history's age at the end of its latest days, the newest first; NaN before its life began."""

    day: np.ndarray  # [histories] the newest, since 1970
    age: np.ndarray  # [histories, DAYS], or no days at all where usage does not go by the weekday

    @classmethod
    def empty(cls, clock: Clock, count: int) -> DailyAges:
        return cls(np.zeros(count), np.full((count, DAYS if _by_weekday(clock) else 0), np.nan))

    @classmethod
    def up_to(
        cls,
        model: TrainedModel,
        lives: Lives,
        readings: np.ndarray,
        now: np.ndarray,
        earlier: DailyAges | None,
    ) -> DailyAges:
        """The diary up to the times `now`, at or after `readings` (indices).

        Each life may go on from an `earlier` diary.
        """
        clock, life = model.clock, lives.life_of(readings)
        if not _by_weekday(clock):
            return cls.empty(clock, len(readings))
        day, days = (
            np.floor(wall_time(clock, model.layout.timezone, time) / DAY) for time in (now, lives.time)
        )
        wanted = day[:, None] - np.arange(DAYS)
        last = np.minimum(count_up_to(lives.life, days, life[:, None], wanted) - 1, readings[:, None])
        known = earlier or cls.empty(clock, len(lives))
        before = known.age[life[:, None], np.clip(known.day[life, None] - wanted, 0, DAYS - 1).astype(int)]
        return cls(day, np.where(last >= lives.offsets[life, None], lives.age[last], before))


@dataclass(frozen=True)
class Usage:
    """How each unit is expected to run on each day. Arrays are [rows, ...] in the unit of RUL."""

    day: np.ndarray  # from which life is counted, since 1970
    rest: np.ndarray  # the use that is still to come on that day
    week: np.ndarray  # [rows, 7] the use on each day of the week, from Monday

    @classmethod
    def recent(
        cls, model: TrainedModel, age: np.ndarray, duty: np.ndarray, now: np.ndarray, diary: DailyAges
    ) -> Usage:
        """The usage of units that have this `age` at the times `now`, and have run for the share `duty` of their
        lives.
        """
        clock, wall = model.clock, wall_time(model.clock, model.layout.timezone, now)
        day, pace = np.floor(wall / DAY), duty * DAY / clock.step
        rest, week = pace * (day + 1 - wall / DAY), np.repeat(pace[:, None], 7, 1)
        if _by_weekday(clock):
            weeks = np.isfinite(diary.age[:, 8::7]).sum(1)
            ages = np.take_along_axis(
                diary.age, 1 + np.minimum(np.arange(7 * WEEKS + 1), 7 * weeks[:, None]), 1
            )
            # Whole steps, since a logger's jitter is no change in usage.
            digits = 4 if clock.meter else 0
            used = (
                np.nan_to_num(np.round(ages[:, :-1] - ages[:, 1:] + 1e-6, digits))
                .reshape(-1, WEEKS, 7)
                .sum(1)
            )
            used /= np.maximum(weeks, 1)[:, None]
            days_back = (weekday(day)[:, None] - 1 - np.arange(7)) % 7
            known, so_far = used.any(1), np.round(age - ages[:, 0] + 1e-6, digits)
            week[known] = np.take_along_axis(used, days_back, 1)[known]
            rest[known] = np.maximum(used[:, 6] - so_far, 0)[known] + 0.5  # to the nearest reading
        return cls(day, rest * clock.units_per_step, week * clock.units_per_step)

    def day_of(self, use: np.ndarray) -> np.ndarray:
        """For `use` [rows, n], the day on which it is passed; NaN if it never is."""
        ahead = np.take_along_axis(self.week, weekday(self.day[:, None] + np.arange(1, 8)), 1).cumsum(1)
        left = use - self.rest[:, None] + 1e-9
        with np.errstate(divide="ignore", invalid="ignore"):
            weeks, within = np.divmod(left, ahead[:, -1:])
        days = np.where(left < 0, 0, 7 * weeks + 1 + (ahead[:, None] <= within[..., None]).sum(2))
        return np.where(days < FURTHEST, self.day[:, None] + days, np.nan)


def _as_dates(day: np.ndarray) -> pa.Array:
    return pa.array(day, from_pandas=True).cast(pa.int32()).cast(pa.date32())


def date_columns(
    usage: Usage, cap: float, figures: dict[str, np.ndarray], stopped: np.ndarray
) -> dict[str, pa.Array]:
    """DATES and USE, for rows with these `figures`. No date is given beyond what the model can see."""
    left = np.stack([figures[name] for name in ("rul_b50", "rul_low", "rul_high")], 1)
    left[np.stack([figures[name] for name in ("rul_b50", "rul_b5", "rul_high")], 1) >= cap * (1 - 1e-6)] = (
        np.nan
    )
    left[stopped] = np.nan
    dates = dict(zip(DATES, map(_as_dates, usage.day_of(left).T)))
    return dates | {name: pa.array(use, mask=stopped) for name, use in zip(USE, usage.week.T)}
