"""A fleet as it was known at the end of an earlier day, and how its lives went on to end."""

from __future__ import annotations

import datetime as dt
from dataclasses import dataclass, fields, replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rulray.core.errors import RulrayError
from rulray.fleet.clock import DAY, Clock, Night, time_values, usual_step
from rulray.fleet.cutting import Cutter
from rulray.fleet.habits import with_lives, with_times
from rulray.fleet.lives import Lives
from rulray.fleet.rows import RESETS, Columns, sort_order, unit_codes
from rulray.fleet.source import Fleet
from rulray.pipelines.lives import map_lives, map_units, survey_fleet
from rulray.scoring.stale import stale_after


class _PatientCutter(Cutter):
    """Cuts lives as they were known on an earlier day.

    In a fleet that runs to failure, a log has ended only once its unit has been silent for a while.
    """

    def cut(self, rows: pa.Table) -> Lives:
        lives, clock = super().cut(rows), self.clock
        if not (self.run_to_failure and self.night):
            return lives
        silent = (
            (self.night.end(clock) - lives.last_seen) / DAY
            if clock.has_dates
            else self.night.day - lives.last_day
        )
        open_ = lives.current & lives.failed & ~(silent > stale_after(clock))
        return replace(
            lives, failed=lives.failed & ~open_, stopped_by=np.where(open_, np.array(None), lives.stopped_by)
        )


@dataclass(frozen=True)
class PastFleet(Fleet):
    def cutter(self, columns: Columns, clock: Clock) -> Cutter:
        return _PatientCutter(**vars(super().cutter(columns, clock)))


def as_of(fleet: Fleet, date: dt.date) -> Fleet:
    """The fleet as it was known on that day.

    Later events are taken out and not just hidden, since their times affect how the earlier ones are read.
    """
    night, events, clock = Night(date, fleet.layout.timezone), fleet.events, fleet.imported.clock
    if events is not None and clock.has_dates:
        events = events.filter(pc.less(time_values(events["time"]), night.end(clock)))
    past = replace(fleet, night=night, events=events, events_name=fleet.name)
    return PastFleet(**{field.name: getattr(past, field.name) for field in fields(Fleet)})


def settled_then(past: Fleet) -> tuple[Columns, Clock]:
    """Import saw the whole history. These are the columns that had values by then, and the clock until then."""
    columns, clock = past.imported.columns, past.imported.clock
    assert past.night
    look = partial(_gaps_and_columns, past.night, clock)
    parts = list(map_units(past, past.reader(columns, clock).read, look))
    gaps, counts, firsts = (np.concatenate(each) for each in zip(*(part[:3] for part in parts)))
    seen = {name for part in parts for name in part[3]}
    sensors, settings = (
        tuple(name for name in each if name in seen) for each in (columns.sensors, columns.settings)
    )
    if not sensors:
        raise RulrayError("there were no readings yet")
    step = clock.step if clock.resample else usual_step(gaps, counts, clock.kind)
    categories = tuple(name for name in columns.categories if name in seen or name == columns.running)
    columns = replace(columns, sensors=sensors, settings=settings, categories=categories)
    clock = with_times(
        replace(clock, step=step, oldest=None, repeat_within=0.0), columns, gaps, counts, firsts
    )
    return columns, with_lives(clock, survey_fleet(past, columns, clock).lives)


def _gaps_and_columns(
    night: Night, clock: Clock, rows: pa.Table
) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[str]]:
    rows = rows.filter(~night.hides(rows, clock))
    code, time = unit_codes(rows)[1], rows["time"].to_numpy()
    order = sort_order(code, time)
    gaps = np.diff(time[order])[np.diff(code[order]) == 0]
    seen = [name for name in rows.column_names[1:] if not np.isnan(rows[name].to_numpy()).all()]
    return (
        *np.unique(gaps[gaps > 0], return_counts=True),
        time[order][np.diff(code[order], prepend=-1) != 0],
        seen,
    )


def check_dated(fleet: Fleet) -> None:
    """Refuse a fleet that has no calendar.

    Cycles have a calendar only if the fleet says on which day each row arrived.
    """
    columns, clock = fleet.imported.columns, fleet.imported.clock
    if clock.has_dates:
        return
    for names in map_units(fleet, fleet.reader(columns, clock).read, _filled):
        if "_day" not in names:
            raise RulrayError(
                f"{fleet.name} is timed in {clock.unit_name} and has no dates, so there is no calendar to replay. "
                "Import it with a column named date, or use `rulray evaluate`."
            )
        if RESETS in names:
            raise RulrayError(
                f"{fleet.name} has counters that start again, so its failures cannot be dated. "
                "Import it with its dates as --time."
            )


def _filled(rows: pa.Table) -> list[str]:
    return [name for name in ("_day", RESETS) if name in rows.column_names and pc.max(rows[name]).as_py()]


def ends_of_lives(fleet: Fleet) -> tuple[pd.DataFrame, pd.DataFrame]:
    """From the whole history: the endings and the sightings of `follow_up`."""
    columns, clock = fleet.imported.columns, fleet.imported.clock
    lives = pd.concat(map_lives(fleet, columns, clock, partial(_ends, clock)), ignore_index=True)
    ended = lives[lives.end.notna()]
    keys = ["unit", "component"] if columns.components else ["unit"]
    return ended[[*keys, "failed"]].assign(time=ended.end), lives[[*keys, "time", "age"]]


def _ends(clock: Clock, lives: Lives) -> pd.DataFrame:
    time = lives.time[lives.last]
    # A life's end is not kept as a time, but the next life begins with it, unless the unit was down for a while.
    end = np.where(lives.current, np.where(lives.failed, time, np.nan), np.roll(lives.began, -1))
    worked_out = time + lives.after * clock.step
    end = np.where(
        lives.after < 1, np.minimum(end, np.round(worked_out) if clock.has_dates else worked_out), end
    )
    columns = {"time": time, "age": lives.true_age(lives.last) * clock.units_per_step, "end": end}
    columns["component"] = pd.array(lives.component, "str")
    return pd.DataFrame({"unit": pd.array(lives.unit, "str"), "failed": lives.failed, **columns})[
        ~lives.blank
    ]
