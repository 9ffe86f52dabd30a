"""rulray report and inspect"""

from __future__ import annotations

from typing import Annotated

import typer

import rulray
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
    limit: options.Limit = None,
    plan: Annotated[
        str | None, typer.Option(help="The PLAN.csv to show (default: a plan made with the default costs).")
    ] = None,
    table: Annotated[
        str | None,
        typer.Option(help="The RUL table with whose last night to compare (default: the day before)."),
    ] = None,
    since: Annotated[str | None, typer.Option(help="Compare with this day, such as a week ago.")] = None,
    history: Annotated[
        list[str] | None,
        typer.Option(help="A unit to show in full, however large the fleet. Can be repeated."),
    ] = None,
    address: options.Address = None,
    as_json: options.Json = False,
) -> None:
    """Write a page that shows which units need attention, and why."""
    result = rulray.report(
        model, fleet, page, events=events, date=date, units=units, alarms=alarms, limit=limit, plan=plan, table=table,
        history=history or (), since=since, address=address,
    )  # fmt: skip
    options.answer(result, f"{page}: {result['units']:,} units", as_json)


def inspect(
    fleet: Annotated[str, typer.Argument(help="An imported fleet.")],
    page: Page,
    address: options.Address = None,
    as_json: options.Json = False,
) -> None:
    """Write a page that says what is wrong with a fleet's data, and whether it is enough to train on."""
    result = rulray.inspect(fleet, page, address=address)
    options.answer(result, f"{page}: {result['units']:,} units", as_json)
