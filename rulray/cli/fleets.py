"""rulray import"""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated, Any

import typer

from rulray.cli import options
from rulray.core.errors import some
from rulray.readers.layout import Layout


@options.with_reading_flags
def import_(
    source: Annotated[
        str, typer.Argument(help="A file, a folder or a glob: CSV, TSV, Excel, Parquet or JSON lines.")
    ],
    fleet: Annotated[str, typer.Argument(help="The folder to write.")],
    settings: Annotated[
        str | None, typer.Option(help="Columns that set the operating condition: A,B.")
    ] = None,
    run_to_failure: Annotated[
        bool, typer.Option("--run-to-failure", help="Every log ends in a failure.")
    ] = False,
    events: options.Events = None,
    units: options.Units = None,
    alarms: options.Alarms = None,
    limit: options.Limit = None,
    sensors: Annotated[
        str | None, typer.Option(help="Use only these sensors, whatever they look like: A,B.")
    ] = None,
    ignore: Annotated[str | None, typer.Option(help="Columns to leave out: A,B.")] = None,
    running: Annotated[
        str | None, typer.Option(help="A column that is 0 or off while a unit is idle.")
    ] = None,
    meter: Annotated[
        str | None, typer.Option(help="An hour meter or odometer beside the dates, which gives age and RUL.")
    ] = None,
    always_running: Annotated[
        bool, typer.Option("--always-running", help="Gaps in timestamps use up life.")
    ] = False,
    resample: Annotated[str | None, typer.Option(help="Average readings to this step, e.g. 1h.")] = None,
    rul_unit: Annotated[
        str | None, typer.Option(help="Give RUL in this unit, e.g. days (default: the step).")
    ] = None,
    address: options.Address = None,
    as_json: options.Json = False,
    *,
    layout: Layout,
) -> None:
    """Turn sensor logs into a Parquet fleet."""
    from rulray.core.storage import Location
    from rulray.engine.cluster import ON_RAY_FROM, connect
    from rulray.fleet.records import read_records
    from rulray.fleet.source import open_fleet
    from rulray.pipelines.importing import Choices, import_fleet

    logs = open_fleet(source, layout, events)
    logs = replace(logs, **read_records(units, alarms, logs.layout))
    columns = (options.names(settings), options.names(sensors), options.names(ignore), running)
    choices = Choices(*columns, run_to_failure, resample, rul_unit, always_running, tuple(limit or ()), meter)
    with connect(address, logs.work >= ON_RAY_FROM):
        summary = import_fleet(logs, Location(fleet), choices)
    options.answer({"fleet": fleet, **summary}, describe(fleet, summary), as_json)


def describe(fleet: str, summary: dict[str, Any]) -> str:
    lines = [
        "{fleet}: {units:,} units, {rows:,} rows, from {start} to {end}".format(fleet=fleet, **summary),
        "  time      read in {step}; RUL will be in {rul_unit}".format(**summary),
        "  lives     {failures:,} failures, {censored:,} censored".format(**summary),
        f"  sensors   {len(summary['sensors'])} kept: {some(summary['sensors'], 30)}",
    ]
    for name, counts in summary.get("components", {}).items():
        lines.append(
            "  part      {name}: {failures:,} failures, {censored:,} censored".format(name=name, **counts)
        )
    if "facts" in summary:
        lines.append(f"  facts     {some(summary['facts'], 30)}")
    if "alarms" in summary:
        lines.append("  alarms    {count:,}, with {codes:,} codes".format(**summary["alarms"]))
    if summary["settings"]:
        lines.append(
            f"  settings  {some(summary['settings'], 30)}; operating conditions: {summary['conditions']}"
        )
    return "\n".join(
        [*lines, *dropped_lines(summary["dropped"]), *(f"  note      {note}" for note in summary["notes"])]
    )


def dropped_lines(dropped: dict[str, str]) -> list[str]:
    return [
        f"  dropped   {some((name for name, why in dropped.items() if why == reason), 30)} ({reason})"
        for reason in dict.fromkeys(dropped.values())
    ]
