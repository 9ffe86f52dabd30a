"""What a caller gives as readings and events, a data frame or a location, as a fleet."""

from __future__ import annotations

import contextlib
import datetime as dt
import os
import secrets
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from rulray.core.errors import RulrayError
from rulray.core.settings import check_names
from rulray.core.storage import Location
from rulray.fleet.manifest import Manifest
from rulray.fleet.order_book import OrderBook
from rulray.fleet.records import Source, read_records
from rulray.fleet.source import Fleet, open_fleet
from rulray.readers.config import make_layout
from rulray.readers.events import Orders, read_work_orders
from rulray.readers.layout import OPTIONS, Layout
from rulray.readers.logs import DAY, read_frame

ORDERS_STEP = "step of the work orders' log"  # settled for a fleet that has no sensors
type Place = str | os.PathLike[str]
type Data = pd.DataFrame | Place
type Limits = str | Sequence[str] | None
type Day = dt.date | str | None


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


def layout_from(options: dict[str, Any]) -> Layout:
    """The layout that these keywords give. They must all be flags for reading files."""
    check_names(options, [*OPTIONS, "config"])
    config = options.get("config")
    return make_layout({name: options.get(name) for name in OPTIONS}, config and os.fspath(config))


def open_orders(
    orders: Orders, layout: Layout, scratch: Location, date: dt.date | None, units: Source
) -> tuple[Fleet, list[str]]:
    """A fleet with no sensors, whose log is written to `scratch`; and notes on it."""
    table, name = read_work_orders(orders, layout)
    book = OrderBook.of(table, name, read_records(units, None, layout).get("units"), date, layout.timezone)
    log, facts, step = book.log(float(layout.settled.get(ORDERS_STEP, 0)))
    content = pa.BufferOutputStream()
    pq.write_table(log, content)
    (scratch / "log.parquet").write_bytes(content.getvalue(), durable=False)
    own = [f"{role}={column}" for role in ("unit", "time") if (column := getattr(layout, role))]
    layout = replace(
        layout,
        unit=None,
        time=None,
        event_columns=",".join(filter(None, (*own, layout.event_columns))) or None,
    )
    fleet = open_fleet(
        str(scratch / "log.parquet"), layout.having_seen({ORDERS_STEP: repr(step)}), None, date
    )
    facts = facts if facts.num_columns > 1 else None
    return replace(fleet, name=name, events=table, events_name=name, units=facts), book.notes()


def open_readings(
    readings: Data, events: Orders | None, layout: Layout, scratch: Location, date: dt.date | None = None,
    units: Source = None, alarms: Source = None,
) -> Fleet:  # fmt: skip
    """A frame is written to `scratch`, where tasks read it like any other file.

    For a model with no sensors, the `readings` are work orders, unless they are an imported fleet.
    """
    if ORDERS_STEP in layout.settled and (
        isinstance(readings, pd.DataFrame) or not Manifest.load(Location(readings))
    ):
        return open_orders(readings, layout, scratch, date, units)[0]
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
