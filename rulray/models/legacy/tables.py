"""What a night of format 1 did not store. It has only the name of its unit of RUL to go by."""

from __future__ import annotations

import datetime as dt
import math
from typing import Any

import pyarrow as pa

from rulray.fleet.clock import DAY, DURATIONS, Clock, Night, missed_readings, time_kind, time_values


def _length_named(name: str) -> float:
    """The inverse of `Clock.spell` for timestamps; NaN for calendar steps such as months."""
    *count, word = name.removeprefix("steps of ").split()
    known = word.removesuffix("s") in DURATIONS and all(part[0].isdigit() for part in count)
    return float(count[0] if count else 1) * DURATIONS[word.removesuffix("s")] if known else math.nan


def silence_in_stored(rows: pa.Table, record: dict[str, Any]) -> pa.Array:
    """The column `silent_for`."""
    clock = Clock(time_kind(rows["time"].type))
    if not clock.has_dates or not rows.num_rows:
        return pa.nulls(rows.num_rows, pa.float64())
    published = dt.datetime.fromisoformat(record["published"]).timestamp() * 1e6
    now = min(Night(dt.date.fromisoformat(record["date"])).end(clock), published)
    unit = _length_named(rows["rul_unit"][0].as_py())
    return pa.array(missed_readings(now - time_values(rows["time"]).to_numpy(), unit), from_pandas=True)


def clock_named(record: dict[str, Any], kind: str) -> Clock:
    """The unit of RUL was also the step, unless users chose another."""
    name = record["rul_unit"]
    if kind == "number":
        unit = float(name.removeprefix("steps of ")) if name.startswith("steps of ") else 1.0
    else:
        unit = _length_named(name)
    unit = DAY if math.isnan(unit) else unit
    return Clock(kind, unit, unit)
