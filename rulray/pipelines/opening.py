"""What a caller gives as readings and events, a data frame or a location, as a fleet."""

from __future__ import annotations

import contextlib
import datetime as dt
import os
import secrets
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from typing import TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from rulray.core.errors import RulrayError
from rulray.core.storage import Location
from rulray.fleet.records import Source, read_records
from rulray.fleet.source import Fleet, open_fleet
from rulray.readers.events import Orders
from rulray.readers.layout import Layout
from rulray.readers.logs import DAY, read_frame

Place: TypeAlias = "str | os.PathLike[str]"
Data: TypeAlias = "pd.DataFrame | Place"
Day: TypeAlias = "dt.date | str | None"


def as_date(date: Day) -> dt.date | None:
    try:
        return None if date is None else dt.date.fromisoformat(str(date)[:10])
    except ValueError:
        raise RulrayError(f"{date} is not a date. Write it as 2026-03-04.") from None


@contextlib.contextmanager
def scratch_folder(work: Place | None) -> Iterator[Location]:
    """A new folder in `work`, or else on this machine, that goes with the block."""
    folder = Location(work or tempfile.gettempdir()) / f"rulray-{secrets.token_hex(6)}"
    try:
        yield folder
    finally:
        folder.remove()


def open_readings(
    readings: Data, events: Orders | None, layout: Layout, scratch: Location, date: dt.date | None = None,
    units: Source = None, alarms: Source = None,
) -> Fleet:  # fmt: skip
    """A frame is written to `scratch`, where tasks read it like any other file."""
    if isinstance(readings, pd.DataFrame):
        facts = read_records(units, None, layout).get("units") if layout.waveform else None
        read, content = read_frame(readings, replace(layout, facts=facts)), pa.BufferOutputStream()
        log, layout = read.table, layout.having_seen(read.shown)
        pq.write_table(
            log.rename_columns(["date" if name == DAY else name for name in log.column_names]), content
        )
        (scratch / "frame.parquet").write_bytes(content.getvalue(), durable=False)
        fleet = replace(open_fleet(str(scratch / "frame.parquet"), layout, events, date), name="The frame")
    else:
        fleet = open_fleet(os.fspath(readings), layout, events, date)
    fleet = replace(fleet, **read_records(units, alarms, fleet.layout))
    return fleet.with_named_parts() if fleet.manifest and events is not None else fleet
