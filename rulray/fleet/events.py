"""Failures, maintenance and retirements: the times at which lives end."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rulray.core.errors import RulrayError, some
from rulray.fleet.clock import DAY, TIME_WORDS, Clock, Night, time_kind, time_values
from rulray.readers.events import ACKNOWLEDGED

MOST_COMPONENTS = 32


class OtherClockError(RulrayError):
    """Records are not timed as the readings are."""


@dataclass(frozen=True)
class Events:
    """The work orders that end lives; arrays are [events].

    Readings after `time`, up to and including `resume`, belong to no life.
    """

    unit: np.ndarray
    time: np.ndarray
    resume: np.ndarray
    failed: np.ndarray
    retired: np.ndarray  # the unit left the fleet
    component: np.ndarray  # the part that it renews; empty for all of them
    mode: np.ndarray  # how it failed; empty if that is not known
    repair: np.ndarray  # a failure that was mended, and renewed nothing

    @property
    def kinds(self) -> np.ndarray:
        return np.select([self.retired, self.failed], ["retired", "failure"], "maintenance").astype(object)

    @classmethod
    def from_table(cls, table: pa.Table, clock: Clock, timezone: str | None, where: object) -> Events:
        if ACKNOWLEDGED in table.column_names:
            table = table.filter(pc.invert(table[ACKNOWLEDGED].fill_null(False)))
        time, resume = record_times(table, clock, timezone, where, "events")
        retired, repair = (
            table[name].fill_null(False).to_numpy()
            if name in table.column_names
            else np.zeros(len(time), bool)
            for name in ("retired", "repair")
        )
        return cls(
            table["unit"].to_numpy(),
            resume if clock.step >= DAY else time,
            resume,
            table["failed"].to_numpy(),
            retired,
            _names(table, "component"),
            _names(table, "mode"),
            repair,
        )

    def of_component(self, name: str) -> Events:
        """The events that renew this part: its own, and those that name none."""
        return self.select((self.component == "") | (part_keys(self.component) == part_keys([name])[0]))

    def of_units(self, names: np.ndarray) -> tuple[np.ndarray, Events]:
        """These units' events in order of unit and time, and each one's index into `names`.

        Of events at one time, one is kept: a failure if there is any, and a retirement too.
        """
        if not len(self.unit):
            return np.empty(0, np.intp), self
        code = pd.Index(names).get_indexer(self.unit)
        order = np.flatnonzero(code >= 0)
        order = order[np.lexsort((~self.failed[order], self.time[order], code[order]))]
        first = np.flatnonzero(
            (np.diff(code[order], prepend=-1) != 0) | (np.diff(self.time[order], prepend=0) != 0)
        )
        retired = np.logical_or.reduceat(self.retired[order], first)
        repair = np.logical_and.reduceat(self.repair[order], first)
        return code[order[first]], replace(self.select(order[first]), retired=retired, repair=repair)

    def endings(
        self, names: np.ndarray, last_seen: np.ndarray, clock: Clock, night: Night | None
    ) -> tuple[np.ndarray, Events]:
        """As `of_units`, for the events that have ended a life by `night`.

        `last_seen` [names] is each unit's latest row. A failure that was entered twice counts once, and the unit is
        taken to have been down until the second.
        """
        code, events = self.of_units(names)
        known = events.known(last_seen[code], clock, night)
        code, events = code[known], events.select(known)
        again = events.failed[1:] & events.failed[:-1] & (np.diff(code) == 0)
        again &= events.resume[1:] - events.resume[:-1] <= clock.repeat_within
        if not (clock.repeat_within and again.any()):
            return code, events
        first, last = np.flatnonzero(np.append(True, ~again)), np.flatnonzero(np.append(~again, True))
        repair = np.logical_and.reduceat(events.repair, first)
        return code[first], replace(
            events.select(first), resume=events.resume[last], retired=events.retired[last], repair=repair
        )

    def known(self, last_seen: np.ndarray, clock: Clock, night: Night | None) -> np.ndarray:
        """[events] whether it has happened by `night`, given the time of each one's unit's latest row.

        Work can be booked ahead, and a failure cannot: only an earlier night can be unaware of one.
        """
        tonight = night or Night.tonight()
        if clock.has_dates:
            past = self.time < tonight.end(clock)
            possible = night is None or self.time < tonight.last_seen.end(clock)
        else:
            # Cycles have no date. The one in which a unit stops for good may leave no reading.
            past, possible = (self.failed | self.retired) & (self.time <= last_seen + 1.5 * clock.step), True
        return (self.time <= last_seen) | past | (self.failed & tonight.latest & possible)

    def plus(self, unit: np.ndarray, time: np.ndarray, resume: np.ndarray, failed: bool) -> Events:
        """These events and some more, which the log itself records."""
        unnamed, no = np.full(len(unit), "", object), np.zeros(len(unit), bool)
        more = Events(unit, time, resume, np.full(len(unit), failed), no, unnamed, unnamed, no)
        return Events(*(np.concatenate(both) for both in zip(vars(self).values(), vars(more).values())))

    def select(self, which: np.ndarray) -> Events:
        return Events(*(values[which] for values in vars(self).values()))


NO_EVENTS = Events(*(np.empty(0, kind) for kind in (object, float, float, bool, bool, object, object, bool)))


def record_times(
    table: pa.Table, clock: Clock, timezone: str | None, where: object, what: str
) -> tuple[np.ndarray, np.ndarray]:
    """The earliest and the latest time that each row can mean. They differ for a row with a date alone."""
    kind = time_kind(table["time"].type)
    if kind != clock.kind and table.num_rows:
        zones = "number" not in (kind, clock.kind)
        remedy = "Name their zone with --timezone." if zones else "Give both on the same clock."
        if clock.kind == "number":
            remedy += " If the readings have dates too, give those as --time and the counter as --meter."
        raise OtherClockError(
            f"{where}: {what} are timed in {TIME_WORDS[kind]}, and readings in {TIME_WORDS[clock.kind]}. {remedy}"
        )
    time = time_values(table["time"]).to_numpy()
    if clock.has_dates and table.num_rows:
        stamps = pd.DatetimeIndex(table["time"].to_pandas())
        local = stamps.tz_convert(timezone).tz_localize(None) if kind == "zoned" else stamps
        dated = np.asarray(local == local.normalize())
        # Alarms are stamped by a machine, and some of those do come at midnight.
        return time, time + (DAY - 1) * (dated & (what == "events" or dated.mean() > 0.5))
    return time, time


def _names(table: pa.Table, column: str) -> np.ndarray:
    """The names in a column, empty where there is none. Spellings of one name become the commonest of them."""
    if column not in table.column_names or table[column].null_count == table.num_rows:
        return np.full(table.num_rows, "", object)
    names = table[column].to_pandas().fillna("").str.strip()
    spellings = names.value_counts().index[::-1]
    return np.asarray(part_keys(names).map(dict(zip(part_keys(spellings), spellings))), object)


def part_keys(names: Sequence[str] | np.ndarray | pd.Series | pd.Index) -> pd.Index:
    """Keys that are the same for all spellings of a part: `Oil seal`, `oil_seal` and `oil seals`."""
    return (
        pd.Index(names, dtype="str")
        .str.casefold()
        .str.replace(r"[\s_-]", "", regex=True)
        .str.replace(r"(...)s$", r"\1", regex=True)
    )


def components_in(events: pa.Table | None, where: object) -> tuple[str, ...]:
    """The parts that work orders name."""
    names = () if events is None else tuple(sorted(set(_names(events, "component")) - {""}))
    if len(names) > MOST_COMPONENTS:
        raise RulrayError(
            f"{where} names {len(names):,} components ({some(names)}), and the limit is {MOST_COMPONENTS}. Give each "
            "kind of part one name, or rename the column if it does not say which part was renewed."
        )
    return names
