"""rulray import"""

from __future__ import annotations

from typing import Annotated, Any

import typer

import rulray
from rulray.cli import options
from rulray.core.errors import some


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
    no_sensors: Annotated[
        bool,
        typer.Option("--no-sensors", help="SOURCE is work orders alone; the model will go by age and facts."),
    ] = False,
    date: options.CompleteTo = None,
    address: options.Address = None,
    as_json: options.Json = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Turn sensor logs into a Parquet fleet."""
    summary = rulray.import_fleet(
        source, fleet, events, units=units, alarms=alarms, no_sensors=no_sensors, date=date, address=address,
        settings=settings, sensors=sensors, ignore=ignore, running=running, run_to_failure=run_to_failure,
        resample=resample, rul_unit=rul_unit, always_running=always_running, limit=limit, meter=meter, **reading,
    )  # fmt: skip
    options.answer({"fleet": fleet, **summary}, describe(fleet, summary), as_json)


def describe(fleet: str, summary: dict[str, Any]) -> str:
    lines = [
        "{fleet}: {units:,} units, {rows:,} rows, from {start} to {end}".format(fleet=fleet, **summary),
        "  time      read in {step}; RUL will be in {rul_unit}".format(**summary),
        "  lives     {failures:,} failures, {censored:,} censored".format(**summary),
        f"  sensors   {len(summary['sensors'])} kept: {some(summary['sensors'], 30)}".removesuffix(": "),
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
