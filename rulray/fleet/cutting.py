"""From rows in any order, with repeats, idle periods and events, to tidy lives."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from rulray.core.errors import RulrayError
from rulray.core.searching import count_up_to
from rulray.fleet.clock import DAY, Clock, Night
from rulray.fleet.events import NO_EVENTS, Events
from rulray.fleet.failures import Limit, with_failures
from rulray.fleet.lives import Lives, offsets_of
from rulray.fleet.records import NO_RECORDS, Records
from rulray.fleet.resets import count_resets, unwind
from rulray.fleet.rows import Columns, unit_codes
from rulray.readers.logs import FAILED

MAX_ROWS_PER_UNIT = 20_000_000
SLIP = 300 * DAY


@dataclass(frozen=True)
class Cutter:
    """Everything that decides which readings make up which life."""

    columns: Columns
    clock: Clock
    events: Events = NO_EVENTS
    run_to_failure: bool = False  # each unit fails at its last reading
    night: Night | None = None
    limits: tuple[Limit, ...] = ()  # a unit fails when it reaches one
    records: Records = NO_RECORDS
    component: str = ""  # the one part whose lives it cuts

    @property
    def each_part(self) -> list[Cutter]:
        if self.component or not self.columns.components:
            return [self]
        return [
            replace(self, component=name, events=self.events.of_component(name))
            for name in self.columns.components
        ]

    @property
    def dates_entry(self) -> bool:
        """Whether something may tell how old a unit or a part was at its first row."""
        return self.records.has_ages or bool(self.columns.components)

    def cut(self, rows: pa.Table) -> Lives:
        """`rows` must hold whole units. Each unit, or each part of it, has a current life, even if that is blank."""
        parts = [cutter._cut(rows) for cutter in self.each_part]
        return parts[0] if len(parts) == 1 else Lives.join(parts)

    def _cut(self, rows: pa.Table) -> Lives:
        rows, hidden_until, unused = self._visible(rows if self.night else self._without_slips(rows))
        names, code = unit_codes(rows)
        time = rows["time"].to_numpy()
        row = sort_order(code, time)
        events = self.events
        if (resets := self.resets(rows, names, code, row)) is not None:
            time, events = unwind(names, code, time, resets, events, self.clock.step, self.run_to_failure)
            row = sort_order(code, time)
        code, time = code[row], time[row]
        events = self._with_logged_failures(events, rows, row, names, code, time)
        ends = np.searchsorted(code, np.arange(len(names)), side="right")
        check_lengths(names, np.diff(ends, prepend=0))
        first_seen, last_seen = time[ends - np.diff(ends, prepend=0)], time[ends - 1]
        last_day = _first_arrival(rows, row, code, time == last_seen[code], len(names))

        # Unit u's lives are numbered on from u + the number of events of earlier units.
        event_code, events = events.of_units(names)
        known = events.known(last_seen[event_code], self.clock, self.night)
        event_code, events = event_code[known], events.select(known)
        life_unit = np.repeat(np.arange(len(names)), np.bincount(event_code, minlength=len(names)) + 1)
        ended = event_code + np.arange(len(event_code))
        began, end = np.full(len(life_unit), -np.inf), np.full(len(life_unit), np.nan)
        began[ended + 1], end[ended] = events.resume, events.time
        current = np.isnan(end)
        hidden = np.array([hidden_until.get(name, np.nan) for name in names], float)[life_unit]
        failed = current & self.run_to_failure & np.isnan(hidden)
        stopped_by = np.where(failed, "failure", np.array(None))
        failed[ended] = events.failed
        mode = np.full(len(life_unit), "", object)
        mode[ended] = events.mode

        life, last_row = code, np.full(len(life_unit), -np.inf)
        unused = None if unused is None else unused[row]
        if len(ended):
            life = code + count_up_to(event_code, events.time, code, time, inclusive=False)
            last_row[life] = time
            unused = (time <= began[life]) | (False if unused is None else unused)
            if self.component:  # a machine runs on without a part that was taken off
                unused |= np.isin(life, ended[events.retired & (events.component != "")] + 1)
        if unused is not None:
            life, time, row = life[~unused], time[~unused], row[~unused]

        given = set(rows.column_names)
        values = {name: rows[name].to_numpy() for name in self.columns.names if name in given}
        readings = _Readings(life, time, row, np.zeros(len(row), bool), values)
        readings.merge_repeats()
        if self.clock.resample:
            readings.resample(self.clock.slot(readings.time), self.columns.categories)

        lengths = np.bincount(readings.life, minlength=len(life_unit))
        blank = current & (lengths == 0)
        readings.insert_blanks(np.flatnonzero(blank), last_seen[life_unit[blank]])
        stopped_by[ended + 1] = np.where(blank[ended + 1], events.kinds, stopped_by[ended + 1])
        kept = (lengths > 0) | blank
        offsets = offsets_of((lengths + blank)[kept])
        age, last = self._ages(readings.time, offsets), offsets[1:] - 1
        gap = np.nan_to_num(end[kept] - readings.time[last])
        if (
            self.clock.has_dates
        ):  # an event with only a date ends its day, and that day's reading stands for it
            gap = np.maximum(gap - (DAY - 1) * (end[kept] % 1e6 == 1e6 - 1), 0)
        # A unit that was running when its log stopped went on, at its usual pace, until it failed.
        ran_on = failed[kept] & (last_row[kept] <= readings.time[last])
        duty = self.clock.duty(age[last], readings.time[last] - readings.time[offsets[:-1]])
        return Lives(
            offsets=offsets,
            unit=names[life_unit[kept]],
            component=np.full(kept.sum(), self.component, object),
            failed=(failed & ~blank)[kept],
            mode=mode[kept],
            entry=self._entry(names[life_unit], first_seen[life_unit] - began)[kept],
            after=np.maximum(self.clock.use(gap), ran_on * duty * gap / self.clock.step),
            current=current[kept],
            blank=blank[kept],
            began=began[kept],
            last_seen=last_seen[life_unit[kept]],
            last_day=last_day[life_unit[kept]],
            ahead=np.where(bool(self.night and self.night.latest), hidden, np.nan)[kept],
            stopped_by=stopped_by[kept],
            time=readings.time,
            age=age,
            conflict=readings.conflict,
            unsure=readings.lack(self.columns.running),
            row=readings.row,
            columns=readings.columns,
            records=self.records,
        )

    def _entry(self, unit: np.ndarray, unlogged: np.ndarray) -> np.ndarray:
        """[lives] `unlogged` is the time from the event before each life to its unit's first row."""
        if not self.dates_entry:
            return np.full(len(unit), np.nan)
        given = self.records.ages_at_start(unit) / self.clock.units_per_step
        since = np.where(np.isinf(unlogged), np.nan, np.maximum(unlogged / self.clock.step - 1, 0))
        return np.where(unlogged > 0, np.fmin(given, since), 0 if self.records.has_ages else np.nan)

    def resets(
        self, rows: pa.Table, names: np.ndarray, code: np.ndarray, order: np.ndarray
    ) -> np.ndarray | None:
        """[rows] how often the unit's counter had started again; None if none ever did."""
        if self.clock.has_dates:
            return None
        return count_resets(rows, names, code, order, self.columns.sensors, self.events)

    def _with_logged_failures(
        self,
        events: Events,
        rows: pa.Table,
        row: np.ndarray,
        names: np.ndarray,
        code: np.ndarray,
        time: np.ndarray,
    ) -> Events:
        """`code` and `time` are in the order `row`."""
        if FAILED in rows.column_names:
            events = with_failures(events, names, code, time, rows[FAILED].to_numpy()[row] == 1)
        limits = [limit for limit in self.limits if limit.sensor in rows.column_names]
        if not limits:
            return events
        event_code, known = events.of_units(names)
        life = code + count_up_to(event_code, known.time, code, time, inclusive=False)
        life_unit = np.repeat(names, np.bincount(event_code, minlength=len(names)) + 1)
        idle, down = self.columns.idle(rows), np.zeros(len(row), bool)
        for limit in limits:
            values = rows[limit.sensor].to_numpy()
            down |= limit.passed(life, (values if idle is None else np.where(idle, np.nan, values))[row])
        return with_failures(events, life_unit, life, time, down)

    def _without_slips(self, rows: pa.Table) -> pa.Table:
        """Rows dated in the future, and long after the unit's others, have a wrong year. A night hides them itself."""
        time = rows["time"].to_numpy()
        tomorrow = Night.tonight().last_seen.end(self.clock)
        if time.max(initial=-np.inf) < tomorrow:
            return rows
        code = unit_codes(rows)[1]
        order = sort_order(code, time)
        code, time = code[order], time[order]
        leaps = (
            (np.diff(time) > max(SLIP, 10 * self.clock.step)) & (np.diff(code) == 0) & (time[1:] >= tomorrow)
        )
        since = np.full(code.max() + 1, np.inf)
        np.minimum.at(since, code[1:][leaps], time[1:][leaps])
        return rows.take(np.sort(order[time < since[code]]))

    def _visible(self, rows: pa.Table) -> tuple[pa.Table, dict[str, float], np.ndarray | None]:
        """The rows up to the night, each unit's latest time beyond it, and which of the rows give no reading."""
        hidden = self.night.hides(rows, self.clock) if self.night else np.zeros(0, bool)
        if not self.night or not hidden.any():
            return rows, {}, self.columns.idle(rows)
        (names, code), until = unit_codes(rows), rows["time"].to_numpy()[hidden]
        # Tonight, a unit whose every row is dated in the future still gets its row in the table.
        only_hidden = (np.bincount(code, ~hidden)[code] == 0) & self.night.latest
        kept = ~hidden | only_hidden
        rows = rows.filter(kept)
        idle, unused = self.columns.idle(rows), hidden[kept]
        return (
            rows,
            pd.Series(until).groupby(code[hidden]).max().rename(names.__getitem__).to_dict(),
            unused if idle is None else unused | idle,
        )

    def _ages(self, time: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        slot, first, lengths = self.clock.slot(time), offsets[:-1], np.diff(offsets)
        if self.clock.idle_after is None:
            return (slot - np.repeat(slot[first], lengths)) / self.clock.step
        use = self.clock.use(np.diff(slot, prepend=slot[:1]))
        use[first] = 0
        total = np.cumsum(use)
        return total - np.repeat(total[first], lengths)


def sort_order(code: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Indices that sort by unit, then time. Files mostly come sorted, or a day at a time."""
    next_unit = np.diff(code)
    if (next_unit >= 0).all():
        if ((next_unit > 0) | (time[1:] >= time[:-1])).all():
            return np.arange(len(code))
    else:
        order = np.argsort(code.astype(np.min_scalar_type(code.max())), kind="stable")
        if ((np.diff(code[order]) > 0) | (np.diff(time[order]) >= 0)).all():
            return order
    return np.lexsort((time, code))


def differ(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The same value can come once as float32 and once as float64."""
    return np.asarray(high - low > 2.4e-7 * np.abs(high))


def check_lengths(names: np.ndarray, lengths: np.ndarray) -> None:
    if lengths.max(initial=0) > MAX_ROWS_PER_UNIT:
        raise RulrayError(
            f"Unit {names[lengths.argmax()]} has {lengths.max():,} rows, and the limit is {MAX_ROWS_PER_UNIT:,}. "
            "Export it at a longer step."
        )


def _first_arrival(
    rows: pa.Table, row: np.ndarray, code: np.ndarray, latest: np.ndarray, units: int
) -> np.ndarray:
    """A row that is sent again does not make its unit any fresher."""
    day = np.full(units, np.nan)
    if "_day" in rows.column_names:
        np.fmin.at(day, code[latest], rows["_day"].to_numpy()[row[latest]])
    return day


@dataclass
class _Readings:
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
        """Rows of one time fill each other's gaps. A value on which they disagree counts as missing."""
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

    def resample(self, slot: np.ndarray, categories: tuple[str, ...]) -> None:
        """One reading a step: the mean, or a category's last value, at the time of the step's last row."""
        new = self._groups(slot)
        if new.all():
            return
        starts = np.flatnonzero(new)
        for name, column in self.columns.items():
            values = column[self.row]
            present = ~np.isnan(values)
            if name in categories:
                latest = np.maximum.reduceat(np.where(present, np.arange(len(values)), -1), starts)
                self.columns[name] = np.where(latest < 0, np.nan, values[latest])
            else:
                count = np.add.reduceat(present, starts, dtype=float)
                total = np.add.reduceat(np.where(present, values, 0), starts)
                self.columns[name] = total / np.where(count > 0, count, np.nan)
        self.conflict = np.logical_or.reduceat(self.conflict, starts)
        self._collapse(starts)

    def lack(self, name: str | None) -> np.ndarray:
        """[readings] whether each has no value in that column, if one is named."""
        if name is None:
            return np.zeros(len(self.row), bool)
        return (self.row >= 0) & np.isnan(
            np.append(self.columns.get(name, ()), np.nan).take(self.row, mode="clip")
        )

    def insert_blanks(self, lives: np.ndarray, time: np.ndarray) -> None:
        if len(lives):
            at = np.searchsorted(self.life, lives)
            self.life, self.time = np.insert(self.life, at, lives), np.insert(self.time, at, time)
            self.row, self.conflict = np.insert(self.row, at, -1), np.insert(self.conflict, at, False)
