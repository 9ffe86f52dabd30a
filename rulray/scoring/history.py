"""Many nights of a RUL table as one frame."""

from __future__ import annotations

import datetime as dt
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rulray.core.stored import from_record
from rulray.fleet.clock import Clock, Night, time_kind, time_values
from rulray.readers.layout import NONE
from rulray.scoring.quantiles import QUANTILES
from rulray.scoring.table import key_columns

FIGURES = (
    "age",
    "silent_for",
    "rul",
    "rul_low",
    "rul_high",
    "cap",
    "failure_probability",
    "horizon",
    *QUANTILES,
)


def is_running(rows: pd.DataFrame) -> pd.Series:
    """Rows of a RUL table whose unit is being heard from, and has not stopped."""
    return rows.stopped_by.isna() & ~rows.status.str.contains("stale|no_readings")


@dataclass(frozen=True)
class History:
    # The key columns, night (days since 1970), time (as the clock counts), running, failed_now, FIGURES, alerts;
    # and the plan's service_in, if it is to be replayed.
    rows: pd.DataFrame
    clock: Clock
    timezone: str | None
    logs_failures: bool = False  # its model took failures from the readings, by a limit or a failure column

    @classmethod
    def of(cls, nights: list[pd.DataFrame], record: dict[str, Any], kind: str) -> History:
        """The history of some nights. `nights` are from `figures_of`, and `record` is that of the latest."""
        if "clock" in record:
            clock = from_record(Clock, record["clock"])
        else:
            from rulray.models.legacy.tables import clock_named

            clock = clock_named(record, kind)
        rows, layout = pd.concat(nights, ignore_index=True), record.get("layout", {})
        # Earlier records do not name the limits, but only a limit leaves a unit with no life for certain.
        limited = record.get("limits") or (
            "clock" in record and "lifetimes" in record and (rows.rul_high == 0).any()
        )
        logged = bool(limited) or layout.get("failure_column") not in (None, NONE)
        return cls(rows, clock, layout.get("timezone"), logged)

    @property
    def with_rul(self) -> History | None:
        """The nights that have any, in which only such rows count as running."""
        rows = self.rows.assign(running=self.rows.running & self.rows.rul.notna())
        rows = rows[rows.night.isin(rows.night[rows.rul.notna()])].reset_index(drop=True)
        return replace(self, rows=rows) if len(rows) else None

    def night_end(self, day: int) -> float:
        return Night(date_of(day), self.timezone).end(self.clock)


def date_of(day: float) -> dt.date:
    return dt.date(1970, 1, 1) + dt.timedelta(days=int(day))


def figures_of(rows: pd.DataFrame, date: dt.date) -> pd.DataFrame:
    """What a History keeps of one night."""
    time = time_values(pa.chunked_array([pa.array(rows.time)])).to_numpy()
    return rows[[*key_columns(rows), *FIGURES, "alert", "alert_sensors"]].assign(
        night=Night(date).day, time=time, running=is_running(rows), failed_now=rows.stopped_by == "failure"
    )


def kind_of_time(rows: pd.DataFrame) -> str:
    return time_kind(pa.array(rows.time).type)


def thinned(dates: list[dt.date], most: int) -> list[dt.date]:
    """At most about `most` of the dates, evenly spread, with the last.

    From night to night the choice hardly changes.
    """
    if len(dates) <= most:
        return dates
    days = np.array([date.toordinal() for date in dates])
    first = np.unique(days // math.ceil((days[-1] - days[0] + 1) / most), return_index=True)[1]
    return [dates[index] for index in np.union1d(first, [len(dates) - 1])]
