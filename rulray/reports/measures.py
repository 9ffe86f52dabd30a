"""Lengths of life, times and readings in the terms that the plant itself uses."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from rulray.features.scaling import Scaler
from rulray.fleet.clock import DAY, DURATIONS, Clock
from rulray.fleet.lives import Lives
from rulray.readers.layout import ROW, Layout
from rulray.scoring.usage import wall_time


@dataclass(frozen=True)
class Measures:
    clock: Clock
    timezone: str | None
    factor: float  # from the unit of RUL to `name`
    name: str
    tick: float  # a page counts time in these

    @classmethod
    def of(cls, clock: Clock, layout: Layout, life: float) -> Measures:
        """The measures that suit this fleet.

        `life` is a typical one, in the unit of RUL. Nobody counts in steps of 15 minutes, or of 2000.
        """
        if not clock.has_dates:
            counter = f"units of {layout.time}" if layout.time not in (None, ROW, "time") else "time units"
            tick = 1 if clock.step % 1 == 0 else 10.0 ** (math.floor(math.log10(clock.step)) - 2)
            return cls(clock, None, clock.unit, "cycles" if clock.unit_name == "cycles" else counter, tick)
        sizes = {name: size for name, size in DURATIONS.items() if name != "week" or size == clock.unit}
        exact = [name for name, size in sizes.items() if size == clock.unit]
        name = next(
            iter(exact + [name for name, size in sizes.items() if life * clock.unit >= 30 * size]), "second"
        )
        tick = next((size for size in DURATIONS.values() if size <= min(clock.step, DAY)), 1e3)
        if clock.meter:
            return cls(clock, layout.timezone, 1.0, clock.unit_name, tick)
        return cls(clock, layout.timezone, clock.unit / sizes[name], f"{name}s", tick)

    def ticks(self, time: np.ndarray) -> np.ndarray:
        time = wall_time(self.clock, self.timezone, time)
        # Timestamps are exact, and an event that has only a date lies in the last microsecond of its day.
        return time // self.tick if self.clock.has_dates else np.floor(time / self.tick + 1e-9)

    @property
    def shown(self) -> dict[str, object]:
        """The measures for time.js, which counts timestamps in milliseconds."""
        dated = self.clock.has_dates
        return {
            "unit": self.name,
            "dated": dated,
            "tick": self.tick / 1000 if dated else self.tick,
            "idles": dated and self.clock.idle_after is not None,
        }


def conditions_of(scaler: Scaler, lives: Lives) -> np.ndarray:
    """[readings] the operating condition of each."""
    return scaler.conditions.assign(scaler.conditions.points(lives.values(scaler.columns.settings)))


def in_own_units(scaler: Scaler, sensor: int, z: np.ndarray, condition: int) -> np.ndarray:
    """What a sensor with these z-scores would have read in one operating condition."""
    slope = scaler.slope[sensor, :, condition]
    level = scaler.mean[sensor, condition] + slope @ scaler.conditions.centres[condition, : len(slope)]
    return np.asarray(level + z.astype(float) * scaler.scale[sensor, condition])
