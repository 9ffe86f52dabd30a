"""How a fleet's time column turns into use. Inside rulray a timestamp is microseconds since 1970."""

from __future__ import annotations

import datetime as dt
import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from rulray.core.errors import RulrayError

DAY = 86_400e6
DURATIONS = {"week": 7 * DAY, "day": DAY, "hour": 3600e6, "minute": 60e6, "second": 1e6}
TIME_TYPES = {"number": pa.float64(), "local": pa.timestamp("us"), "zoned": pa.timestamp("us", "UTC")}
TIME_WORDS = {"number": "numbers", "local": "timestamps without a zone", "zoned": "timestamps with a zone"}


@dataclass(frozen=True)
class Meter:
    """An hour meter or an odometer beside the dates. A step of life is what it gains in a step at the fleet's pace."""

    name: str
    pace: float  # its mean gain in a step of time
    fastest: float  # times that; a greater gain is a slip of the pen, or another meter

    def use(self, gain: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Steps of life over so many `steps` of time. Where its `gain` cannot be true, the fleet's pace holds."""
        used = gain / self.pace
        return np.where((used >= 0) & (used <= self.fastest * np.maximum(steps, 1)), used, steps)


@dataclass(frozen=True)
class Clock:
    """How a fleet's time column turns into use.

    Lengths are in the time column's own measure: its numbers, or microseconds.
    """

    kind: str = "number"  # a key of TIME_TYPES
    step: float = 1.0  # the usual time between readings; ages and lives are counted in steps
    unit: float = 1.0  # the unit of time in which users give and get RUL
    resample: bool = False  # readings are averaged within each step
    idle_after: float | None = None  # a gap of more steps than this is idle, and counts as one step
    outage_after: float | None = None  # but one of more steps than this is the logger's, and the unit ran on
    meter: Meter | None = (
        None  # `unit` is then the time in which it gains one unit of RUL at the fleet's pace
    )
    busy: float = 1.0  # the share of the time that the fleet's units are in use
    origin: float | None = None  # what a new unit's counter or meter reads; None if that says nothing of age
    oldest: float | None = None  # steps; a counter that reads more has run on through an earlier life
    repeat_within: float = 0.0  # a failure so soon after another is the same one

    @property
    def has_dates(self) -> bool:
        return self.kind != "number"

    @property
    def units_per_step(self) -> float:
        return self.step / self.unit

    @property
    def unit_name(self) -> str:
        if self.meter:
            size = round(self.meter.pace / self.units_per_step, 6)
            return self.meter.name if size == 1 else f"steps of {size:g} {self.meter.name}"
        if not self.has_dates and self.unit == 1 != self.step:
            return "time units"  # the column's own, whatever they are
        return self.spell(self.unit)

    def spell(self, length: float) -> str:
        """The name of a length of time as a unit: `days`, `steps of 15 minutes`, `cycles`."""
        if not self.has_dates:
            return "cycles" if length == 1 else f"steps of {length:g}"
        name, size = next((item for item in DURATIONS.items() if length % item[1] == 0), ("second", 1e6))
        return f"{name}s" if length == size else f"steps of {length / size:g} {name}s"

    def slot(self, time: np.ndarray) -> np.ndarray:
        """The time that a reading counts at: its own, or the start of its step when resampling."""
        return np.floor(time / self.step + 1e-9) * self.step if self.resample else time

    def use(self, gap: np.ndarray) -> np.ndarray:
        """Steps of life used over each gap of time."""
        steps = gap / self.step
        if self.idle_after is None:
            return steps
        unusual = steps > (self.outage_after or np.inf)
        return np.where(unusual, self.busy * steps, np.where(steps > self.idle_after, 1.0, steps))

    def duty(self, age: np.ndarray, elapsed: np.ndarray) -> np.ndarray:
        """The share of the time `elapsed` that a unit was in use, if it aged so many steps in it.

        With a meter, that is its pace over the fleet's.
        """
        return np.minimum((age + 1) / (elapsed / self.step + 1), np.inf if self.meter else 1)

    def to_arrow(self, time: np.ndarray) -> pa.Array:
        """Times as users see them; NaN becomes null."""
        array = pa.array(np.round(time) if self.has_dates else time, from_pandas=True)
        return array.cast(pa.int64()).cast(TIME_TYPES[self.kind]) if self.has_dates else array

    def show(self, time: float) -> str:
        if not self.has_dates:
            return f"{time:.12g}"
        return str(self.to_arrow(np.array([time]))[0].as_py()).removesuffix(" 00:00:00")


def time_kind(column: pa.DataType) -> str:
    if not pa.types.is_timestamp(column):
        return "number"
    return "zoned" if column.tz else "local"


def time_values(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """float64 holds every microsecond exactly until the year 2255."""
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.int64())
    return column.cast(pa.float64(), safe=False)


def parse_length(text: str, kind: str, flag: str) -> float:
    """The length of time that a flag gives: `1h`, `15min` or `days` for timestamps, and a number otherwise."""
    try:
        if kind == "number":
            length = float(text)
        elif text.replace(".", "").isdigit():
            length = math.nan  # pandas would take it for nanoseconds
        else:
            named = DURATIONS.get(text.lower().removesuffix("s"))
            spelled = text.lower().replace("d", "D") if text[-1:] == "d" and "second" not in text else text
            length = named or pd.Timedelta(spelled).total_seconds() * 1e6
    except ValueError:
        length = math.nan
    if not 0 < length < math.inf:
        example = "a number such as 10" if kind == "number" else "a length such as 15min, 1h or days"
        raise RulrayError(f"{flag} {text}: the time column holds {TIME_WORDS[kind]}, so give {example}.")
    return length


def missed_readings(silence: np.ndarray, step: float) -> np.ndarray:
    """The readings that were due, and did not come."""
    return np.maximum(np.ceil(silence / step - 1e-6) - 1, 0)


def usual_step(gaps: np.ndarray, counts: np.ndarray, kind: str) -> float:
    """The median gap. A logger's jitter is rounded away: 59.7 minutes is an hour."""
    if not len(gaps):
        return 1.0 if kind == "number" else DAY
    order = np.argsort(gaps)
    step = float(gaps[order][np.searchsorted(np.cumsum(counts[order]), counts.sum() / 2)])
    for size in DURATIONS.values() if kind != "number" else (1.0,):
        if abs(round(step / size) * size - step) <= 0.03 * min(step, size):
            return round(step / size) * size
    return step


@dataclass(frozen=True)
class Night:
    """The end of a day: what came later is hidden."""

    date: dt.date
    timezone: str | None = None
    latest: bool = False  # no date was chosen, so only what cannot have happened yet is hidden

    @classmethod
    def tonight(cls, timezone: str | None = None) -> Night:
        return cls(dt.datetime.now(dt.UTC).date(), timezone, True)

    @property
    def last_seen(self) -> Night:
        """The last night whose rows show. East of Greenwich it can be tomorrow already."""
        return Night(self.date + dt.timedelta(days=self.latest), self.timezone)

    @property
    def day(self) -> int:
        return (self.date - dt.date(1970, 1, 1)).days

    def end(self, clock: Clock) -> float:
        """The first time that is hidden."""
        if not clock.has_dates:
            return math.inf
        midnight = pd.Timestamp(self.date + dt.timedelta(days=1))
        if clock.kind == "zoned":
            midnight = midnight.tz_localize(
                self.timezone or "UTC", ambiguous=True, nonexistent="shift_forward"
            )
        return midnight.timestamp() * 1e6

    def hides(self, rows: pa.Table, clock: Clock) -> np.ndarray:
        last = self.last_seen
        hidden = rows["time"].to_numpy() >= last.end(clock)
        return hidden | (rows["_day"].to_numpy() > last.day) if "_day" in rows.column_names else hidden
