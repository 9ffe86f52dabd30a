"""rulray lifetimes and demand"""

from __future__ import annotations

import textwrap
from typing import Annotated, Any

import typer

import rulray
from rulray.cli import options
from rulray.core.errors import some


@options.with_reading_flags
def lifetimes(
    source: Annotated[str, typer.Argument(help="A fleet, work orders, or a table with a row for each life.")],
    units: options.Units = None,
    date: options.CompleteTo = None,
    page: Annotated[str | None, typer.Option(metavar="PAGE.html", help="Also draw it as a page.")] = None,
    failure_cost: options.FailureCost = 10.0,
    service_cost: options.ServiceCost = 1.0,
    address: options.Address = None,
    as_json: options.Json = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Say how long each part lasts, at what age to replace it, and which groups fare worse."""
    found = rulray.lifetimes(
        source, units=units, date=date, page=page, failure_cost=failure_cost, service_cost=service_cost,
        address=address, **reading,
    )  # fmt: skip
    lines = []
    for name, part in found.get("components", {source: found}).items():
        lines.append(f"{name}: {part['lives']:,} lives, {part['failures']:,} failures")
        lines += [
            textwrap.fill(line, 110, initial_indent="  ", subsequent_indent="    ") for line in part["text"]
        ]
    notes = ["ranges in brackets hold with a chance of 90%", *found["notes"]]
    options.answer(found, "\n".join([*lines, *(f"note: {note}" for note in notes)]), as_json)


def demand(
    table: Annotated[str, typer.Argument(help="A RUL table.")],
    output: Annotated[str, typer.Argument(metavar="OUT.csv", help="Or .xlsx, .tsv, .json or .parquet.")],
    horizon: Annotated[float, typer.Option(help="How far ahead, in the unit of RUL.")],
    period: Annotated[float | None, typer.Option(help="A period's length (default: the horizon).")] = None,
    plan: Annotated[
        str | None, typer.Option(help="The PLAN.csv that will be followed (default: none).")
    ] = None,
    service_level: Annotated[float, typer.Option(help="The chance that the stock is enough.")] = 0.95,
    failure_cost: options.FailureCost = 10.0,
    service_cost: options.ServiceCost = 1.0,
    date: options.Night = None,
    as_json: options.Json = False,
) -> None:
    """Forecast failures, services, spares and cost for each period."""
    run = rulray.demand(
        table, output, horizon=horizon, period=period, plan=plan, service_level=service_level,
        failure_cost=failure_cost, service_cost=service_cost, date=date,
    ).attrs["run"]  # fmt: skip
    lines = [f"{output}: the {horizon:g} {run['rul_unit']} from the night of {run['date']}"]
    lines += [
        "  {:<9} {failures:,.1f} failures (90% range {failures_low:,} to {failures_high:,}), {services:,.1f} services, "
        "a cost of {cost:,.1f}; stock {stock:,}".format(total.get("component", "in all"), **total)
        for total in run["totals"]
    ]
    if names := run["left_out"]:
        lines.append(
            f"  left out  {len(names):,} that are silent, not running or have no RUL: {some(names, 10)}"
        )
    options.answer({"demand": output, **run}, "\n".join(lines), as_json)
