"""Many lives in flat arrays, so that no step needs Python per unit."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from rulray.core.searching import count_up_to
from rulray.fleet.clock import Clock
from rulray.fleet.records import NO_RECORDS, Records

PER_LIFE = (
    "unit",
    "component",
    "failed",
    "mode",
    "entry",
    "after",
    "current",
    "blank",
    "began",
    "last_seen",
    "last_day",
    "ahead",
    "stopped_by",
)
PER_READING = ("time", "age", "conflict", "unsure", "row")


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """start, start + 1, ... for each length, end to end."""
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)


def end_readings(offsets: np.ndarray, head: int, tail: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
    """The indices of each life's first `head` and last `tail` readings, and how many those are [lives]."""
    lengths = np.diff(offsets)
    heads = np.minimum(lengths, head)
    tails = np.minimum(lengths - heads, tail)
    starts = np.stack([offsets[:-1], offsets[1:] - tails], 1).ravel()
    return ranges(starts, np.stack([heads, tails], 1).ravel()), heads + tails


@dataclass(frozen=True)
class Lives:
    """Life i holds readings offsets[i] to offsets[i + 1], in time order. Every life has at least one."""

    offsets: np.ndarray  # [lives + 1]
    # [lives]
    unit: np.ndarray  # names
    component: np.ndarray  # the part whose life it is; empty if the fleet has none
    failed: np.ndarray  # False if censored
    mode: np.ndarray  # how it failed; empty if that is not known
    entry: np.ndarray  # steps of use before the first reading; NaN if nothing says
    after: np.ndarray  # steps from the last reading to the end of the life
    current: np.ndarray  # the latest life of the unit, or of its part
    blank: np.ndarray  # nothing was read in it, and an all-missing reading stands in
    began: np.ndarray  # time of the event before it, or -inf
    last_seen: np.ndarray  # time of the unit's latest row, idle or not
    last_day: np.ndarray  # the day on which that row arrived, or NaN
    ahead: np.ndarray  # time of the unit's latest row that was left out as dated in the future, or NaN
    stopped_by: np.ndarray  # failure, maintenance or retired, if the unit has not run since; else None
    # [readings]
    time: np.ndarray
    age: np.ndarray  # steps of use since the life's first reading
    conflict: np.ndarray  # rows disagreed about this reading
    unsure: np.ndarray  # the running state does not say whether the unit ran
    row: np.ndarray  # where its values lie in `columns`; -1 if they do not
    columns: dict[str, np.ndarray]  # shared between selections, never copied
    records: Records = NO_RECORDS  # shared too

    @classmethod
    def join(cls, parts: Sequence[Lives]) -> Lives:
        """The lives of several parts of the same units, a unit's side by side."""
        columns, rows = parts[0].columns, [part.row for part in parts]
        if any(part.columns is not columns for part in parts):
            starts = offsets_of(
                np.array([max(map(len, piece.columns.values()), default=0) for piece in parts])
            )
            rows = [np.where(row < 0, row, row + start) for row, start in zip(rows, starts)]
            columns = {name: np.concatenate([part.columns[name] for part in parts]) for name in columns}
        arrays = {n: np.concatenate([getattr(part, n) for part in parts]) for n in (*PER_LIFE, *PER_READING)}
        joined = cls(
            offsets=offsets_of(np.concatenate([part.lengths for part in parts])),
            columns=columns,
            records=parts[0].records,
            **arrays | {"row": np.concatenate(rows)},
        )
        return joined.select(np.argsort(pd.factorize(joined.unit)[0], kind="stable"))

    def __len__(self) -> int:
        return len(self.unit)

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    @property
    def last(self) -> np.ndarray:
        """Index of each life's last reading."""
        return self.offsets[1:] - 1

    @cached_property
    def life(self) -> np.ndarray:
        """[readings] index of the life."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def life_of(self, readings: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.offsets, readings, side="right") - 1

    @cached_property
    def position(self) -> np.ndarray:
        """[readings] 0 for a life's first reading, then 1, 2, ..."""
        return ranges(np.zeros(len(self), np.int64), self.lengths)

    @property
    def span(self) -> np.ndarray:
        """[lives] steps from the first reading to the end."""
        return self.age[self.last] + self.after

    @property
    def remaining(self) -> np.ndarray:
        """[readings] steps to the end: the true RUL if the life failed, else a lower bound on it."""
        return np.repeat(self.span, self.lengths) - self.age

    def true_age(self, readings: np.ndarray) -> np.ndarray:
        """Steps of use at `readings` (indices), with those before the log began."""
        return np.asarray(self.age[readings] + np.nan_to_num(self.entry)[self.life_of(readings)])

    def acknowledgements(self, clock: Clock) -> tuple[np.ndarray, np.ndarray]:
        """Each one's life, and its slot of time. One that follows a life's last reading needs a current life."""
        given = self.records.acknowledged
        if given is None:
            return np.empty(0, int), np.empty(0)
        pairs = (
            pd.Series(np.arange(len(self)), self.unit, name="life")
            .to_frame()
            .join(given.rename("time"), how="inner")
        )
        life, time = pairs.life.to_numpy(), pairs.time.to_numpy()
        ahead = np.inf if clock.has_dates else 1.5 * clock.step
        own = (time > self.began[life]) & (
            time <= self.time[self.last[life]] + np.where(self.current[life], ahead, 0)
        )
        return life[own], clock.slot(time[own])

    def acknowledged(self, clock: Clock, settled: np.ndarray | None) -> np.ndarray:
        """[readings] the first from each acknowledgement on, or else the last; but none up to `settled` [lives]."""
        marks, (life, slot) = np.zeros(len(self.time), bool), self.acknowledgements(clock)
        if len(life):
            reading = count_up_to(self.life, clock.slot(self.time), life, slot, inclusive=False)
            marks[
                np.minimum(reading, self.last[life])[slice(None) if settled is None else slot > settled[life]]
            ] = True
        return marks

    def values(self, names: Sequence[str]) -> np.ndarray:
        """[names, readings] raw values, NaN where missing."""
        row = self.row
        values = np.empty((len(names), len(row)))
        in_order = len(row) > 0 and row[0] >= 0 and bool((np.diff(row) == 1).all())
        for out, name in zip(values, names):
            column = self.columns.get(name)
            if column is None or not len(column):
                out[:] = np.nan
            elif in_order:
                out[:] = column[row[0] : row[-1] + 1]
            else:
                column.take(row, out=out, mode="clip")
        if not in_order and row.min(initial=0) < 0:
            values[:, row < 0] = np.nan
        return values

    def select(self, which: np.ndarray) -> Lives:
        """The lives with these indices, or those where a mask is true."""
        lengths = self.lengths[which]
        return self.pieces(which, ranges(self.offsets[:-1][which], lengths), lengths)

    def pieces(self, which: np.ndarray | slice, readings: np.ndarray | slice, lengths: np.ndarray) -> Lives:
        """Lives `which`, holding only `readings`, `lengths` of them each."""
        return replace(
            self,
            offsets=offsets_of(lengths),
            **{name: getattr(self, name)[which] for name in PER_LIFE},
            **{name: getattr(self, name)[readings] for name in PER_READING},
        )

    def ends(self, head: int, tail: int) -> Lives:
        """Only the first `head` and last `tail` readings of each life."""
        if self.lengths.max(initial=0) <= head + tail:
            return self
        return self.pieces(slice(None), *end_readings(self.offsets, head, tail))

    def batches(self, readings: int) -> Iterator[Lives]:
        """Whole lives, about `readings` at a time."""
        if self.offsets[-1] <= readings:
            yield self
            return
        starts = np.unique(self.offsets[:-1] // readings, return_index=True)[1]
        for first, stop in zip(starts, [*starts[1:], len(self)]):
            yield self.consecutive(slice(first, stop))

    def consecutive(self, which: slice) -> Lives:
        """As `select`, with no copy."""
        first, stop, _ = which.indices(len(self))
        return self.pieces(which, slice(self.offsets[first], self.offsets[stop]), self.lengths[which])
