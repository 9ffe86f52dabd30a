"""import_fleet, inspect, report and forecast."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import pandas as pd

from rulray.core.errors import RulrayError
from rulray.core.plain import plain
from rulray.core.storage import Location
from rulray.engine.cluster import ON_RAY_FROM, connect
from rulray.fleet.failures import Limit
from rulray.fleet.source import open_fleet
from rulray.pipelines import importing
from rulray.pipelines.opening import (
    Data,
    Day,
    Limits,
    Place,
    as_date,
    layout_from,
    open_orders,
    open_readings,
    scratch_folder,
)
from rulray.readers.events import Orders
from rulray.readers.layout import Layout

if TYPE_CHECKING:  # torch is slow to load, and only the report needs it
    from rulray.api.model import Model


def import_fleet(
    source: Data, fleet: Place, events: Orders | None = None, *, units: Data | None = None,
    alarms: Data | None = None, no_sensors: bool = False, date: Day = None, address: str | None = None,
    **options: Any,
) -> dict[str, Any]:  # fmt: skip
    """Write readings as a fleet, and return what was understood. With `no_sensors`, `source` is the work orders.

    >>> rulray.import_fleet(history, "pumps", run_to_failure=True, settings=["speed", "load"])["failures"]
    20
    """
    choices, folder = importing.ImportOptions.taken_from(options), Location(fleet)
    layout = layout_from(options)
    if no_sensors and (choices != importing.ImportOptions() or events is not None or alarms is not None):
        raise RulrayError(
            "With --no-sensors, the source is the work orders. Give only --units and --date with it."
        )
    if date and not no_sensors:
        raise RulrayError(
            "--date says up to when the work orders of --no-sensors are complete. Leave it out."
        )
    with scratch_folder(folder.parent.url) as scratch:
        if no_sensors:
            logs, notes = open_orders(source, layout, scratch, as_date(date), units)
            choices = importing.BY_ORDERS
        else:
            logs, notes = open_readings(source, events, layout, scratch, None, units, alarms), []
        with connect(address, logs.work >= ON_RAY_FROM):
            summary = importing.import_fleet(logs, folder, choices)
    return summary | {"notes": notes + summary["notes"]}


def inspect(fleet: Place, page: Place, *, address: str | None = None) -> dict[str, Any]:
    """Write the page about an imported fleet's data, and return the summary of its import.

    >>> rulray.inspect(fleet, "data.html")["units"]
    20
    """
    from rulray.pipelines.inspect import inspect
    from rulray.reports.page import claim

    source = open_fleet(os.fspath(fleet), Layout())
    summary = source.imported.summary
    claim(Location(page))
    with connect(address, source.work >= ON_RAY_FROM):
        Location(page).write_bytes(inspect(source))
    return {"page": os.fspath(page), **summary}


def report(
    model: Model | Place, readings: Data, page: Place, *, events: Orders | None = None, date: Day = None,
    units: Data | None = None, alarms: Data | None = None, limit: Limits = None,
    plan: Data | None = None, table: Place | None = None, history: Sequence[str] = (), since: Day = None,
    address: str | None = None,
) -> dict[str, Any]:  # fmt: skip
    """Write the page that shows which units need attention, and why.

    >>> rulray.report(model, today, "report.html")["units"]
    10
    """
    from rulray.api.model import load_model
    from rulray.api.scoring import opened
    from rulray.decisions.saved_plan import read_plan
    from rulray.pipelines.report import ReportRequest, report
    from rulray.reports.page import claim

    loaded = load_model(model)
    claim(Location(page))
    request = ReportRequest(
        Location(table) if table else None,
        None if plan is None else read_plan(plan),
        tuple(history),
        as_date(since),
    )
    with opened(loaded, readings, events, as_date(date), address, None, units, alarms, limit) as fleet:
        content, count = report(loaded, fleet, request)
    Location(page).write_bytes(content)
    return {"page": os.fspath(page), "units": count, "bytes": len(content)}


def forecast(series: Data, output: Place | None = None, *, horizon: int, **options: Any) -> pd.DataFrame:
    """A row for each unit and step ahead. `attrs["run"]` is the summary, and `attrs["text"]` that in words.

    >>> rising = pd.DataFrame({"time": range(30), "wear": range(30)})
    >>> rulray.forecast(rising, horizon=2, method="naive").forecast.tolist()
    [29.0, 29.0]
    """
    from rulray.forecasting.settings import ForecastSettings
    from rulray.pipelines import forecast as pipeline

    def taken(kind: Any) -> dict[str, Any]:
        given = {field.name: options.pop(field.name, None) for field in fields(kind)}
        return {
            name: os.fspath(own) if isinstance(own, os.PathLike) else own
            for name, own in given.items()
            if own is not None
        }

    options |= _limit_as_options(options.pop("limit", None), options)
    units, alarms = options.pop("units", None), options.pop("alarms", None)
    events, date = options.pop("events", None), as_date(options.pop("date", None))
    options["at_usual"], device = (
        importing.names_in(options.pop("settings", None) or ()),
        options.pop("device", "auto"),
    )
    settings = ForecastSettings(horizon=horizon, **taken(ForecastSettings))
    job = pipeline.ForecastJob(
        os.fspath(output) if output else None, settings, date, device=device, **taken(pipeline.ForecastJob)
    )
    with scratch_folder(None) as scratch:
        fleet = open_readings(series, events, layout_from(options), scratch, date, units, alarms)
        frame, (summary, lines) = pipeline.forecast(fleet, job, logging.getLogger(__name__).warning)
    frame.attrs = {"run": plain(summary), "text": "\n".join(lines)}
    return frame


def _limit_as_options(given: Limits, options: dict[str, Any]) -> dict[str, Any]:
    """The sensor, threshold and direction that a forecast's `--limit` stands for."""
    limits, names = (
        [Limit.parse(text) for text in importing.names_in(given or ())],
        ("sensor", "threshold", "direction"),
    )
    if not limits:
        return {}
    if len(limits) > 1 or any(options.get(name) is not None for name in names):
        raise RulrayError("One --limit stands for --sensor, --threshold and --direction. Give it alone.")
    sides = {True: "above", False: "below", None: None}
    return dict(zip(names, (limits[0].sensor, limits[0].value, sides[limits[0].rising])))
