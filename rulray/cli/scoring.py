"""rulray score and nightly"""

from collections.abc import Callable
from typing import Annotated, Any

import typer

import rulray
from rulray.cli import options
from rulray.core.errors import some


def _command(name: str, text: str) -> Callable[..., None]:
    def command(
        model: options.Model,
        fleet: options.AnyFleet,
        table: Annotated[
            str, typer.Argument(help="The table's folder; each night is added to it. For score, also a file.")
        ],
        date: options.Date = None,
        events: options.Events = None,
        units: options.Units = None,
        alarms: options.Alarms = None,
        limit: options.Limit = None,
        horizon: Annotated[
            float | None, typer.Option(help="Add the chance of failing within this RUL.")
        ] = None,
        explain: Annotated[
            bool, typer.Option("--explain", help="Add top_sensors, which shorten each life most.")
        ] = False,
        stale_after: Annotated[
            float | None, typer.Option(min=1e-6, help="Days of silence that make a unit stale.")
        ] = None,
        threshold: options.Threshold = None,
        address: options.Address = None,
        device: options.Device = "auto",
        as_json: options.Json = False,
    ) -> None:
        rows = getattr(rulray, name)(
            model, fleet, table, events=events, date=date, horizon=horizon, explain=explain,
            stale_after=stale_after, threshold=threshold, address=address, device=device, units=units, alarms=alarms,
            limit=limit, return_rows=False,
        )  # fmt: skip
        record = rows.attrs["run"]
        options.answer({"table": table, **record}, describe(table, record), as_json)

    command.__name__, command.__doc__ = name, text
    return command


score = _command("score", "Write the fleet-wide RUL table.")
nightly = _command("nightly", "Write today's table, reading only files that are new since the last night.")


def describe(table: str, record: dict[str, Any]) -> str:
    inputs, counts = record["inputs"], sorted(record["status"].items(), key=lambda item: -item[1])
    parts = f" of {len(record['components'])} parts" if "components" in record else ""
    place = f"{table}/date={record['date']}" if "changes" in record else table
    lines = [
        f"{place}: {record['units']:,} units{parts}, "
        + (
            "no RUL, since the model has seen no failure"
            if "least_healthy" in record
            else f"RUL in {record['rul_unit']}"
        ),
        "  status    " + ", ".join(f"{count:,} {status}" for status, count in counts),
        *(
            f"  conflict  unit {unit}: {detail}. Remove one of them."
            for unit, detail in record["conflicts"].items()
        ),
    ]
    worn = ", ".join(record.get("least_healthy", ()))
    lines.append(
        f"  alerts    {record['alerts']:,} units have left their normal behaviour{': ' * bool(worn)}{worn}"
    )
    if "new_files" in inputs:
        rebuilt = f" (all, because {inputs['rebuilt']})" if inputs["rebuilt"] else ""
        lines.append(f"  read      {inputs['new_files']:,} of {inputs['files']:,} files{rebuilt}")
    if drifted := record["drift"]["drifted"]:
        shifts = some((f"{name} {record['drift']['shift'][name]:+.1f}" for name in drifted), 8)
        lines.append(
            f"  drift     the fleet has moved from the training data, in standard deviations: {shifts}"
        )
    if changes := record.get("changes"):
        lines.append(
            "  changes   {alert:,} new alerts, {needs_attention:,} newly need attention, {risk_rose:,} rose sharply, "
            "{data_bad:,} have bad data; see {file}".format(**changes)
        )
    if audit := record.get("audit"):
        lines.append(
            "  so far    {caught:,} of {failures:,} failures caught since {from}, with {false_alarms:,} false alarms. "
            "{drift[text]}".format(**audit)
        )
    return "\n".join(lines)
