"""From rows in any order, with repeats, idle periods and events, to tidy lives."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from rulray.core.errors import RulrayError
from rulray.core.searching import count_up_to
from rulray.fleet.clock import DAY, Clock, Night
from rulray.fleet.entry import counted_ages, entries
from rulray.fleet.events import NO_EVENTS, Events
from rulray.fleet.failures import Limit, around_changes, with_failures
from rulray.fleet.lives import Lives, offsets_of
from rulray.fleet.readings import MergedReadings
from rulray.fleet.records import NO_RECORDS, Records
from rulray.fleet.resets import count_resets, unwind
from rulray.fleet.rows import Columns, sort_order, unit_codes
from rulray.fleet.slips import dated_wrongly
from rulray.readers.logs import DOWN, FAILED

MAX_ROWS_PER_UNIT = 20_000_000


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

    def cut(self, rows: pa.Table) -> Lives:
        """The lives in these rows.

        `rows` must hold whole units. Each unit, or each part of it, has a current life, even if that is blank.
        """
        parts = [cutter._cut(rows) for cutter in self.each_part]
        return parts[0] if len(parts) == 1 else Lives.join(parts)

    def _cut(self, rows: pa.Table) -> Lives:
        wrong = dated_wrongly(rows, self.clock, future=not self.night)  # a night hides the future itself
        rows, hidden_until, unused = self._visible(rows if wrong is None else rows.filter(~wrong))
        names, code = unit_codes(rows)
        time = rows["time"].to_numpy()
        row = sort_order(code, time)
        events = self.events
        if (resets := self.resets(rows, names, code, row)) is not None:
            time, events = unwind(names, code, time, resets, events, self.clock.step, self.run_to_failure)
            row = sort_order(code, time)
        code, time = code[row], time[row]
        ends = np.searchsorted(code, np.arange(len(names)), side="right")
        if FAILED in rows.column_names:
            flags = rows[FAILED].to_numpy()
            events = with_failures(events, names, code, time, flags[row])
            unused = (flags == DOWN) | (False if unused is None else unused)
        if self.limits:
            life_unit, life, down, _ = self._at_limits(events, rows, row, names, code, time)
            if self.limits[0].ongoing:  # since the unit's last sound reading, or its last work order
                run = np.cumsum(np.append(0, (np.diff(life) != 0) | (down[1:] != down[:-1])))
                down &= (run != run[ends - 1][code]) | (life != np.searchsorted(life_unit, code, "right") - 1)
            events = with_failures(events, names[life_unit], life, time, down)
        check_lengths(names, np.diff(ends, prepend=0))
        first_seen, last_seen = time[ends - np.diff(ends, prepend=0)], time[ends - 1]
        last_day = _first_arrival(rows, row, code, time == last_seen[code], len(names))

        # Unit u's lives are numbered on from u + the number of events of earlier units.
        event_code, events = events.endings(names, last_seen, self.clock, self.night)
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

        repaired = np.zeros(len(life_unit), bool)
        repaired[ended + 1] = events.repair
        at_first = self._ages_at_first_row(rows, names, row[ends - np.diff(ends, prepend=0)])
        entry = entries(
            self.clock, began, repaired, first_seen[life_unit], at_first[life_unit], self.records.has_ages
        )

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
        # Arrow's allocator uses its memory again, where NumPy's would ask the system for it anew.
        whole = rows.select([name for name in self.columns.names if name in given]).combine_chunks()
        values = {name: column.to_numpy() for name, column in zip(whole.column_names, whole.columns)}
        readings = MergedReadings(life, time, row, np.zeros(len(row), bool), values)
        readings.merge_repeats()
        if self.clock.resample:
            readings.resample(self.clock.slot(readings.time), self.clock.step, self.columns.categories)

        for curve in self.columns.curves:
            readings.add_changes(curve)

        lengths = np.bincount(readings.life, minlength=len(life_unit))
        blank = current & (lengths == 0)
        readings.insert_blanks(np.flatnonzero(blank), last_seen[life_unit[blank]])
        stopped_by[ended + 1] = np.where(blank[ended + 1], events.kinds, stopped_by[ended + 1])
        kept = (lengths > 0) | blank
        offsets = offsets_of((lengths + blank)[kept])
        age, last = self._ages(readings, offsets), offsets[1:] - 1
        gap = np.nan_to_num(end[kept] - readings.time[last])
        # An event with only a date ends its day, and that day's reading stands for it.
        if self.clock.has_dates:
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
            entry=entry[kept],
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

    def _ages_at_first_row(self, rows: pa.Table, names: np.ndarray, first: np.ndarray) -> np.ndarray:
        """[units] steps, by `age_at_start` or else by the counter; NaN if neither says. `first` indexes the rows."""
        counter = self.clock.meter.name if self.clock.meter else "time"
        given = self.records.ages_at_start(names) / self.clock.units_per_step
        if counter not in rows.column_names:
            return given
        return np.where(np.isnan(given), counted_ages(self.clock, rows[counter].to_numpy()[first]), given)

    def resets(
        self, rows: pa.Table, names: np.ndarray, code: np.ndarray, order: np.ndarray
    ) -> np.ndarray | None:
        """[rows] how often the unit's counter had started again; None if none ever did."""
        if self.clock.has_dates:
            return None
        return count_resets(rows, names, code, order, self.columns.sensors, self.events)

    def _at_limits(
        self,
        events: Events,
        rows: pa.Table,
        row: np.ndarray,
        names: np.ndarray,
        code: np.ndarray,
        time: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Of the lives between `events`, each one's unit; and for each row in the order `row`, its life, whether a
        limit has the unit down, and whether the row takes part in deciding that."""
        event_code, known = events.of_units(names)
        life = code + count_up_to(event_code, known.time, code, time, inclusive=False)
        life_unit = np.repeat(np.arange(len(names)), np.bincount(event_code, minlength=len(names)) + 1)
        idle, (down, deciding) = self.columns.idle(rows), np.zeros((2, len(row)), bool)
        for limit in (limit for limit in self.limits if limit.sensor in rows.column_names):
            values = rows[limit.sensor].to_numpy()
            values = (values if idle is None else np.where(idle, np.nan, values))[row]
            down |= limit.passed(life, values)
            read = np.flatnonzero(np.isfinite(values))
            early = np.arange(len(read)) - np.searchsorted(life[read], life[read]) < 3
            deciding[read] |= early | around_changes(limit.beyond(values[read]) >= 0, life[read])
        return life_unit, life, down, deciding | around_changes(down, code)

    def deciding(self, rows: pa.Table) -> np.ndarray:
        """[rows] the few that say how old each unit was at first, and where the log itself ends its lives."""
        (names, code), time = unit_codes(rows), rows["time"].to_numpy()
        row, wrong = sort_order(code, time), dated_wrongly(rows, self.clock, future=False)
        row = row if wrong is None else row[~wrong[row]]
        code, time, events = code[row], time[row], self.events
        needed = np.diff(code, prepend=-1) != 0
        if FAILED in rows.column_names:
            flags = np.nan_to_num(rows[FAILED].to_numpy()[row])
            events, needed = (
                with_failures(events, names, code, time, flags),
                needed | around_changes(flags, code),
            )
        if self.limits:
            needed |= self._at_limits(events, rows, row, names, code, time)[3]
        mask = np.zeros(len(rows), bool)
        mask[row[needed]] = True
        return mask

    def _ages(self, readings: MergedReadings, offsets: np.ndarray) -> np.ndarray:
        clock, first, lengths = self.clock, offsets[:-1], np.diff(offsets)
        slot = clock.slot(readings.time)
        if clock.idle_after is None and not clock.meter:
            return (slot - np.repeat(slot[first], lengths)) / clock.step
        use = clock.use(np.diff(slot, prepend=slot[:1]))
        if clock.meter:
            use = clock.meter.use(np.diff(readings.values(clock.meter.name), prepend=0), use)
        use[first] = 0
        total = np.cumsum(use)
        return total - np.repeat(total[first], lengths)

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


def check_lengths(names: np.ndarray, lengths: np.ndarray) -> None:
    if lengths.max(initial=0) > MAX_ROWS_PER_UNIT:
        raise RulrayError(
            f"Unit {names[lengths.argmax()]} has {lengths.max():,} rows, and the limit is {MAX_ROWS_PER_UNIT:,}. "
            "Export it at a longer step."
        )


def _first_arrival(
    rows: pa.Table, row: np.ndarray, code: np.ndarray, latest: np.ndarray, units: int
) -> np.ndarray:
    """[units] the day on which each one's latest row first came. Sending it again makes the unit no fresher."""
    day = np.full(units, np.nan)
    if "_day" in rows.column_names:
        np.fmin.at(day, code[latest], rows["_day"].to_numpy()[row[latest]])
    return day
