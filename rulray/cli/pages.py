"""rulray report and inspect"""

from __future__ import annotations

from typing import Annotated

import typer

from rulray.cli import options

Page = Annotated[str, typer.Argument(metavar="PAGE.html")]


def report(
    model: options.Model,
    fleet: options.AnyFleet,
    page: Page,
    date: options.Date = None,
    events: options.Events = None,
    units: options.Units = None,
    alarms: options.Alarms = None,
    plan: Annotated[
        str | None, typer.Option(help="The PLAN.csv to show (default: a plan made with the default costs).")
    ] = None,
    table: Annotated[
        str | None,
        typer.Option(help="The RUL table with whose last night to compare (default: the day before)."),
    ] = None,
    history: Annotated[
        list[str] | None,
        typer.Option(help="A unit to show in full, however large the fleet. Can be repeated."),
    ] = None,
    address: options.Address = None,
    as_json: options.Json = False,
) -> None:
    """Write a page that shows which units need attention, and why."""
    from rulray.api.model import load_model
    from rulray.api.scoring import opened
    from rulray.core.storage import Location
    from rulray.pipelines.opening import as_date
    from rulray.pipelines.report import ReportRequest, report
    from rulray.reports.page import claim

    loaded = load_model(model)
    claim(Location(page))
    request = ReportRequest(
        Location(table) if table else None, Location(plan) if plan else None, tuple(history or ())
    )
    with opened(loaded, fleet, events, as_date(date), address, None, units, alarms) as source:
        content, count = report(loaded, source, request)
    Location(page).write_bytes(content)
    options.answer({"page": page, "units": count, "bytes": len(content)}, f"{page}: {count:,} units", as_json)


def inspect(
    fleet: Annotated[str, typer.Argument(help="An imported fleet.")],
    page: Page,
    address: options.Address = None,
    as_json: options.Json = False,
) -> None:
    """Write a page that says what is wrong with a fleet's data, and whether it is enough to train on."""
    from rulray.core.storage import Location
    from rulray.engine.cluster import ON_RAY_FROM, connect
    from rulray.fleet.source import open_fleet
    from rulray.pipelines.inspect import inspect
    from rulray.readers.layout import Layout
    from rulray.reports.page import claim

    source = open_fleet(fleet, Layout())
    manifest = source.imported
    claim(Location(page))
    with connect(address, source.work >= ON_RAY_FROM):
        Location(page).write_bytes(inspect(source))
    options.answer(
        {"page": page, **manifest.summary}, f"{page}: {manifest.summary['units']:,} units", as_json
    )
