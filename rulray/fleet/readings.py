"""From sorted rows to one reading for each time, or for each step."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rulray.fleet.angles import is_angle, unwrapped
from rulray.fleet.curves import change_names, changes
from rulray.readers.arrays import point_names


def differ(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Where two values really differ. The same value can come once as float32 and once as float64."""
    return np.asarray(high - low > 2.4e-7 * np.abs(high))


@dataclass
class MergedReadings:
    """Readings on their way to one for each time: arrays of [readings], and the `columns` that `row` indexes."""

    life: np.ndarray
    time: np.ndarray
    row: np.ndarray
    conflict: np.ndarray
    columns: dict[str, np.ndarray]

    def _groups(self, slot: np.ndarray) -> np.ndarray:
        new = np.ones(len(slot), bool)
        new[1:] = (self.life[1:] != self.life[:-1]) | (slot[1:] != slot[:-1])
        return new

    def _collapse(self, starts: np.ndarray) -> None:
        last = np.append(starts[1:], len(self.time)) - 1
        self.life, self.time, self.row = self.life[starts], self.time[last], np.arange(len(starts))

    def merge_repeats(self) -> None:
        """One reading for each time.

        Rows of one time fill each other's gaps. A value on which they disagree counts as missing.
        """
        new = self._groups(self.time)
        if new.all():
            return
        starts = np.flatnonzero(new)
        repeats = np.flatnonzero(~new)
        group = (np.cumsum(new) - 1)[repeats]
        self.conflict = np.zeros(len(starts), bool)
        for name, column in self.columns.items():
            low, again = column[self.row[starts]], column[self.row[repeats]]
            high = low.copy()
            np.fmin.at(low, group, again)
            np.fmax.at(high, group, again)
            disputed = differ(low, high)
            self.conflict |= disputed
            self.columns[name] = np.where(disputed, np.nan, low)
        self._collapse(starts)

    def resample(self, slot: np.ndarray, step: float, categories: tuple[str, ...]) -> None:
        """One reading a step: the mean, or a category's last value, at the time of the step's last row.

        A life's last step may be unfinished, so its mean is that of the whole step's time up to its last row.
        """
        new = self._groups(slot)
        if new.all():
            return
        starts, group = np.flatnonzero(new), np.cumsum(new) - 1
        end = np.searchsorted(self.life, self.life, "right") - 1
        lent = np.flatnonzero((group < group[end]) & (self.time > self.time[end] - step * (1 - 1e-9)))
        rows, groups = np.append(self.row, self.row[lent]), np.append(group, group[end[lent]])
        for name, column in self.columns.items():
            values = column[self.row if name in categories else rows]
            present = ~np.isnan(values)
            if name in categories:
                latest = np.maximum.reduceat(np.where(present, np.arange(len(values)), -1), starts)
                self.columns[name] = np.where(latest < 0, np.nan, values[latest])
            else:
                values = unwrapped(values, groups) if is_angle(name) else values
                count, total = np.bincount(groups, present), np.bincount(groups, np.where(present, values, 0))
                self.columns[name] = total / np.where(count > 0, count, np.nan)
        self.conflict = np.logical_or.reduceat(self.conflict, starts)
        self._collapse(starts)

    def add_changes(self, curve: str) -> None:
        points = np.stack([self.values(name) for name in point_names(curve)], 1)
        found = np.full((len(change_names(curve)), self.row.max(initial=-1) + 1), np.nan)
        found[:, self.row] = changes(points, self.life)
        size = max(map(len, self.columns.values()), default=0)
        self.columns |= dict(
            zip(change_names(curve), np.pad(found, ((0, 0), (0, max(size - found.shape[1], 0)))))
        )

    def lack(self, name: str | None) -> np.ndarray:
        """[readings] whether each has no value in that column, if one is named."""
        return (
            np.zeros(len(self.row), bool) if name is None else (self.row >= 0) & np.isnan(self.values(name))
        )

    def values(self, name: str) -> np.ndarray:
        return np.append(self.columns.get(name, ()), np.nan).take(
            self.row if name in self.columns else 0 * self.row
        )

    def insert_blanks(self, lives: np.ndarray, time: np.ndarray) -> None:
        if len(lives):
            at = np.searchsorted(self.life, lives)
            self.life, self.time = np.insert(self.life, at, lives), np.insert(self.time, at, time)
            self.row, self.conflict = np.insert(self.row, at, -1), np.insert(self.conflict, at, False)
