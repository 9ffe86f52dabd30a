"""Units that have not been heard from, and how much life they may have used since."""

from __future__ import annotations

import datetime as dt

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rulray.fleet.clock import DAY, Clock, Night, missed_readings, time_values

STALE_DAYS, STALE_STEPS = 3.5, 5.0  # a weekend is not stale
ZONES = 14 * DAY / 24  # how far a clock that names no zone can be from UTC


def stale_after(clock: Clock) -> float:
    """The days of silence after which a unit is stale."""
    return max(STALE_DAYS, STALE_STEPS * clock.step / DAY) if clock.has_dates else STALE_DAYS


def newest_day(days: np.ndarray, clock: Clock) -> float:
    """The day on which a log ends, from its times in days.

    One that lies in the future, or far from all others, is a slip.
    """
    days = np.unique(days[days < Night.tonight().last_seen.day + 1])
    joined = days[1:][np.diff(days) <= stale_after(clock)]
    return float(joined[-1] if len(joined) else days[-1] if len(days) else np.nan)


def mark_stale(
    rows: pa.Table, clock: Clock, night: Night | None, days: float | None = None, newest: float | None = None
) -> pa.Table:
    """Flag units not heard from for `days` before the night's end, and add `silent_for`.

    With no night, the present is the day `newest`, or else where the units' last readings end. Cycles have no
    date, so there it goes by the day on which the row arrived (`_day`), if that is known.
    """
    seen = time_values(rows["time"]).to_numpy() / DAY if clock.has_dates else rows["_day"].to_numpy()
    if night:
        end = night.end(clock) / DAY if clock.has_dates else night.day
    else:
        last = (
            np.max(seen[seen < Night.tonight().last_seen.day + 1], initial=-np.inf)
            if newest is None
            else newest
        )
        end = last + clock.has_dates * min(clock.step / DAY, 1)
    stale, status = end - seen > (days or stale_after(clock)), rows["status"]
    if stale.any():
        both = pc.binary_join_element_wise("stale", status, ",")
        flagged = pc.if_else(pc.equal(status, "ok"), "stale", both)
        status = pc.if_else(pc.and_(pa.array(stale), pc.not_equal(status, "retired")), flagged, status)
        rows = rows.set_column(rows.column_names.index("status"), "status", status)
    if clock.has_dates:
        now = _present(seen * DAY, clock) if night and night.latest else end * DAY
        # A unit that works one shift has not run all through a short silence. Of a long one nothing is known.
        duty = np.where(stale, 1, rows["_duty"].to_numpy()) if "_duty" in rows.column_names else 1
        silent = duty * missed_readings(now - seen * DAY, clock.step) * clock.units_per_step
        rows = rows.append_column("silent_for", pa.array(silent))
    return rows.drop_columns([name for name in ("_day", "_duty") if name in rows.column_names])


def _present(seen: np.ndarray, clock: Clock) -> float:
    """Now. Where timestamps name no zone, a fleet that is being heard from tells its own time."""
    now = dt.datetime.now(dt.UTC).timestamp() * 1e6
    recent = seen[np.abs(seen - now) < ZONES]
    return float(recent.max()) + 1e6 if clock.kind == "local" and len(recent) else now
