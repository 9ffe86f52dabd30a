"""What became of the unit of each published row: how much more it ran, and whether it then failed.

Endings have a row per end of a life: the key columns, time (as the clock counts) and failed.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rulray.fleet.clock import DAY, Clock
from rulray.scoring.history import History
from rulray.scoring.table import key_columns

APART = 2.0**32  # on a counter that starts again, between the counts of one run and the next


@dataclass(frozen=True)
class FollowUp:
    # The running rows, in order within each life, with life, age, to_end and failed. Lengths are in the unit of RUL.
    rows: pd.DataFrame
    failures: pd.DataFrame  # the key columns, time, life (-1 if it has no rows)
    clock: Clock
    pace: float  # life used in a day; NaN if unknown
    gap: float  # the usual life used from one night to the next
    doubt: str = ""  # why its failures may be wrongly counted


def follow_up(
    history: History, endings: pd.DataFrame, horizon: float, sightings: pd.DataFrame | None = None
) -> FollowUp:
    """Each row of the `history` with what became of its unit.

    `sightings` (the key columns, time, age) say until when units were seen. Without them, units that ran on the last
    night are taken to have run on until the latest of the endings.
    """
    clock, keys, last_night = history.clock, key_columns(history.rows), history.rows.night.max()
    rows = history.rows[[*keys, "night", "time", "running"]].reset_index(names="row")
    rows["age"] = history.rows.age.where(history.rows.running)
    rows, endings = _unwound(rows.sort_values([*keys, "night"], ignore_index=True), endings, keys, clock)
    if sightings is not None:
        rows = pd.concat([rows, sightings.assign(running=False)], ignore_index=True)
    by = key_columns(endings)
    # Of endings at one time, the first counts.
    endings = endings.sort_values(["time", "failed"], ascending=[True, False], ignore_index=True)
    endings = endings.drop_duplicates([*by, "time"]).rename_axis("ending").reset_index()
    ahead = endings.assign(end=endings.time)[[*by, "time", "end", "ending", "failed"]]
    rows = pd.merge_asof(
        rows.sort_values("time", kind="stable"), ahead, on="time", by=by, direction="forward"
    )
    rows["life"] = rows.groupby([*keys, "ending"], dropna=False).ngroup()
    rows = rows.sort_values(["life", "time", "night"], ignore_index=True)
    rows["failed"] = rows.failed.eq(True)

    running_last = rows.running & (rows.night == last_night)
    if sightings is None:
        more = (rows.end - rows.time)[running_last].max() if not clock.has_dates else np.nan
        until = rows.time + more if not clock.has_dates else np.maximum(rows.time, endings.time.max())
        rows["end"] = rows.end.fillna(pd.Series(until).where(running_last))
    rows = _with_use(rows, clock)

    # A warning that came out after the failure is none.
    if clock.has_dates:
        ends = {day: history.night_end(day) for day in history.rows.night.unique()}
        over = rows.ending.notna() & (rows.end < rows.night.map(ends))
        first, last = min(ends.values()), max(ends.values()) + horizon * clock.unit
        counted = endings.time.between(first, last, "left")
    else:
        over = rows.ending.notna() & (rows.end <= rows.time)
        seen = rows[rows.night.notna()].groupby(by).time.agg(["min", "max"])
        seen = endings.join(seen, on=by)
        counted = (seen.time > seen["min"]) & (seen.time <= seen["max"] + horizon * clock.unit)
    rows = rows[rows.running & ~over].reset_index(drop=True)
    rows = rows.join(
        history.rows[history.rows.columns.difference(rows.columns)].take(rows.row).reset_index(drop=True)
    )

    watched = history.rows if sightings is None else sightings
    is_watched = pd.Index(watched.unit.unique()).get_indexer(endings.unit) >= 0  # `isin` is slow with text
    failures = endings[endings.failed & counted & is_watched]
    failures = failures.merge(rows[[*by, "ending", "life"]].dropna().drop_duplicates(), "left")
    failures = failures.assign(life=failures.life.fillna(-1).astype(int), time=failures.pop("logged"))
    steps = rows.groupby("life")[["age", "night"]].diff().dropna()
    by_calendar = DAY / clock.unit if clock.has_dates else np.nan
    pace = steps.age.sum() / steps.night.sum() if steps.age.sum() > 0 else by_calendar
    gap = pace * np.median(np.diff(np.unique(history.rows.night))) if len(steps) else horizon
    return FollowUp(rows, failures[[*by, "time", "life"]], clock, float(pace), float(gap))


def _with_use(rows: pd.DataFrame, clock: Clock) -> pd.DataFrame:
    """The rows with the columns age and to_end.

    Life is counted in use, so where no ages tell, time passes at the unit's usual pace.
    """
    life, first = rows.life, rows.life.diff() != 0
    passed, used = (rows.time.diff() / clock.unit).mask(first, 0), rows.age.diff()
    # A work order that was entered late sets the age back in the middle of a life.
    told = ~first & used.between(0, passed + clock.units_per_step)
    known_use, known_time = (column.where(told, 0) for column in (used, passed))
    duty = known_use.groupby(life).transform("sum") / known_time.groupby(life).transform("sum")
    duty = duty.fillna(known_use.sum() / known_time.sum() if known_time.any() else 1.0).clip(upper=1)
    use = used.where(told, duty * passed).groupby(life).cumsum()

    tail = (rows.end.groupby(life).transform("max") - rows.time).fillna(0).clip(lower=0)
    # An event with only a date ends its day, and must not round up to the next.
    tail -= 1e6 * (clock.has_dates & (rows.end % 1e6 == 1e6 - 1))
    left = (use + duty * tail / clock.unit).groupby(life).transform("last") - use
    # As in training, a failure between n and n + 1 steps ahead counts as n.
    to_end = np.floor(left.clip(lower=0) / clock.units_per_step + 1e-7) * clock.units_per_step
    return rows.assign(age=use + (rows.age - use).groupby(life).transform("last").fillna(0), to_end=to_end)


def _unwound(
    rows: pd.DataFrame, endings: pd.DataFrame, keys: list[str], clock: Clock
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows and endings on a counter that only rises.

    Where a counter started again, its earlier runs move back, each with the first ending past its last count.
    """
    endings = endings.assign(logged=endings.time).reset_index(drop=True)
    falls = rows.groupby(keys).time.diff(-1) > 0
    if clock.has_dates or not falls.any():
        return rows, endings
    shift = APART * falls[::-1].groupby([rows[key] for key in keys]).cumsum().sort_index()
    time, of_unit, unexplained = endings.time.to_numpy(copy=True), endings.groupby("unit").indices, []
    for row in np.flatnonzero(falls):
        own = of_unit.get(rows.unit[row], np.empty(0, int))
        own = own[(time[own] >= rows.time[row]) & (endings.loc[own, keys] == rows.loc[row, keys]).all(axis=1)]
        if len(own):
            time[own[time[own].argmin()]] -= shift[row]
        else:
            unexplained.append(row)
    rows = rows.assign(time=rows.time - shift)
    resets = rows.loc[unexplained, [*key_columns(endings), "time"]].assign(failed=False)
    return rows, pd.concat([endings.assign(time=time), resets], ignore_index=True)
