"""Failures that the log itself records: in a failure column, or as a sensor that reaches a limit."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace

import numpy as np

from rulray.core.errors import RulrayError
from rulray.fleet.events import Events
from rulray.fleet.lives import Lives, ranges

LEAP = 0.25  # of the way from a life's first readings to the limit


def with_failures(
    events: Events, names: np.ndarray, code: np.ndarray, time: np.ndarray, down: np.ndarray
) -> Events:
    """A failure at the first 1 in each run of rows that are `down`. The rest of the run belongs to no life.

    `code` indexes `names`, and the rows are in order of unit and time. A value under 1 only prolongs a run.
    """
    if not (down == 1).any():
        return events
    # Of rows that share a time, one is enough to say that the unit was down.
    moments = np.flatnonzero(np.append(True, (np.diff(code) != 0) | (np.diff(time) != 0)))
    code, time, down = code[moments], time[moments], np.fmax.reduceat(down, moments)
    joined = (down[1:] > 0) & (down[:-1] > 0) & (code[1:] == code[:-1])
    run, ends = np.cumsum(np.append(0, ~joined)), np.flatnonzero(np.append(~joined, True))
    runs, first = np.unique(run[down == 1], return_index=True)
    first = np.flatnonzero(down == 1)[first]
    return events.plus(names[code[first]], time[first], time[ends[runs]], True)


def around_changes(values: np.ndarray, code: np.ndarray) -> np.ndarray:
    """[rows] whether each is next to a change in `values` within one `code`."""
    changes = (values[1:] != values[:-1]) & (code[1:] == code[:-1])
    return np.asarray(np.append(changes, False) | np.append(False, changes))[: len(values)]


@dataclass(frozen=True)
class Limit:
    """A unit fails when `sensor` reaches `value`."""

    sensor: str
    value: float
    rising: bool | None = None  # None: from the side on which most units start
    ongoing: bool = False  # a unit that is still beyond it stays in its life, with none left

    @classmethod
    def parse(cls, text: str) -> Limit:
        """The limit that `SENSOR=VALUE` gives; `>=` or `<=` gives the direction too."""
        found = re.fullmatch(r"(.*?\S)\s*([<>]=?|=)\s*([^<>=]+)", text.strip())
        try:
            if found and math.isfinite(float(found[3])):
                return cls(found[1], float(found[3]), None if found[2] == "=" else found[2][0] == ">")
        except ValueError:
            pass
        raise RulrayError(f"--limit cannot be {text!r}. Give a sensor and a number, as in vibration=7.1.")

    def __str__(self) -> str:
        return f"when {self.sensor} {'rises' if self.rising else 'falls'} to {self.value:g}"

    def facing(self, life: np.ndarray, values: np.ndarray) -> Limit:
        """This limit with a direction, from readings [readings] in order of life and time."""
        starts = first_readings(life, values)
        sides = np.sign(self.value - starts[np.isfinite(starts)])
        return replace(self, rising=bool(sides.sum() >= 0)) if self.rising is None else self

    def beyond(self, values: np.ndarray) -> np.ndarray:
        return (1 if self.rising else -1) * (values - self.value)

    def reached(self, lives: Lives, readings: np.ndarray) -> np.ndarray:
        """[readings] whether two of the three readings up to each are at or beyond the limit."""
        over = self.beyond(lives.values([self.sensor])[0]) >= 0
        recent = np.maximum(readings[:, None] - np.arange(3), lives.offsets[lives.life_of(readings), None])
        return np.asarray(over[recent].sum(1) >= 2)

    def passed(self, life: np.ndarray, values: np.ndarray) -> np.ndarray:
        """[readings] whether the unit has failed: from a crossing to the life's end, or to a repair.

        A repair shows as a return at least half the way to the life's first readings, which noise around the
        limit never makes. A leap beyond the limit and back to the same level is a glitch or a test, and no wear.
        """
        limit, read = self.facing(life, values), np.flatnonzero(np.isfinite(values))
        beyond = limit.beyond(values)
        start = limit.beyond(first_readings(life, values))[life]
        sound, over = (beyond < start / 2) & (start < 0), beyond >= 0
        # Each run beyond the limit, with the readings on either side of it.
        own, level, under = life[read], beyond[read], np.flatnonzero(~over[read])
        before, after = (side[np.diff(under) > 1] for side in (under[:-1], under[1:]))
        leap, lone = (
            -LEAP * start[read][before],
            (after - before == 2) & sound[read][before] & sound[read][after],
        )
        leapt = np.minimum(level[before + 1] - level[before], level[after - 1] - level[after]) > leap
        passing = (own[before] == own[after]) & (
            lone | (leapt & (np.abs(level[after] - level[before]) < leap))
        )
        over[read[ranges(before[passing] + 1, (after - before - 1)[passing])]] = False
        decisive = over | sound | (np.diff(life, prepend=-1) != 0)
        return np.asarray(over[np.maximum.accumulate(np.where(decisive, np.arange(len(life)), 0))])


def first_readings(life: np.ndarray, values: np.ndarray) -> np.ndarray:
    """[lives] the median of each life's first three readings."""
    seen = np.flatnonzero(np.isfinite(values))
    starts = np.full(life.max(initial=-1) + 1, np.nan)
    lives, first, counts = np.unique(life[seen], return_index=True, return_counts=True)
    starts[lives] = np.median(values[seen[first[:, None] + np.arange(3) * (counts[:, None] >= 3)]], axis=1)
    return starts
