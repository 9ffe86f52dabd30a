"""Flags that several commands share, and how a command answers."""

from __future__ import annotations

import datetime as dt
import functools
import inspect
import json
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

from rulray.core.plain import plain


def _reading(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="Reading files", show_default=False)


Json = Annotated[bool, typer.Option("--json", help="Print one JSON object on stdout.")]
Address = Annotated[
    str | None, typer.Option(envvar="RAY_ADDRESS", help="A Ray cluster; without it, this machine.")
]
Device = Annotated[str, typer.Option(help="auto, cpu or gpu. auto takes the GPUs that are up.")]
Seed = Annotated[int | None, typer.Option(help="Random seed (default 0).")]
Model = Annotated[str, typer.Argument(help="A trained model.")]
AnyFleet = Annotated[str, typer.Argument(help="An imported fleet, or files of readings.")]
Truth = Annotated[str | None, typer.Option(help="Each unit's RUL at its last reading.")]
FailureCost = Annotated[float, typer.Option(help="The cost of a failure.")]
ServiceCost = Annotated[float, typer.Option(help="The cost of planned work.")]
LeadTime = Annotated[float, typer.Option(help="From the decision to the work, in the unit of RUL.")]
Threshold = Annotated[
    float | None,
    typer.Option(help="The risk within the horizon at which a unit needs attention (default 0.1)."),
]
Date = Annotated[
    dt.datetime | None,
    typer.Option(formats=["%Y-%m-%d"], help="Take the fleet as it was at the end of this day."),
]
Night = Annotated[
    dt.datetime | None, typer.Option(formats=["%Y-%m-%d"], help="The night (default: the latest).")
]
CompleteTo = Annotated[
    dt.datetime | None,
    typer.Option(
        formats=["%Y-%m-%d"],
        help="The day up to which the work orders are complete (default: the last one's).",
    ),
]
Events = Annotated[
    list[str] | None,
    typer.Option(
        help="Work orders: columns unit, time, event; optionally component and mode. Can be repeated."
    ),
]
Units = Annotated[str | None, typer.Option(help="Facts about each unit, such as its make or age_at_start.")]
Alarms = Annotated[str | None, typer.Option(help="Error codes: columns unit, time, code.")]
Limit = Annotated[
    list[str] | None, typer.Option(help="A unit fails when a sensor reaches a value: SENSOR=VALUE.")
]
READING_FLAGS = {
    "unit": "The column that names the unit.",
    "unit_pattern": "Where the unit is in a file's path, e.g. 'Data_{unit}_*.csv'.",
    "time": "The time column, DATE,TIME for two columns, or row if each row is one step.",
    "time_format": "A pattern such as '%d%m%y %H%M', or number, unix or excel.",
    "date_order": "dmy, mdy or ymd, where dates read two ways.",
    "timezone": "The zone of timestamps that carry none, e.g. Europe/Berlin.",
    "tag": "Long files: the column that names the sensor.",
    "value": "Long files: the column that holds the reading.",
    "decimal": "The decimal mark, where numbers read two ways.",
    "missing": "Further markers for no reading, e.g. -1,LOST; none keeps every number.",
    "quality": "The column that flags bad readings, and its good codes, e.g. Q=0,1; or none.",
    "sheet": "The Excel sheet.",
    "encoding": "Of text that is not UTF-8, UTF-16 or Windows-1252, e.g. cp1251.",
    "format": "cmapss, for NASA's text files.",
    "failure_column": "A column of the log that is 1 where a unit failed.",
    "event_columns": "The work orders' own column names, e.g. unit=ASSET,time=FINISHED,event=TYPE.",
    "event_codes": "The work orders' own codes, e.g. 'CM=failure,PM=maintenance,*=ignore'.",
    "reduce": "How the rows of one cycle make one reading: mean, min, max, first or last.",
    "waveform": "Channels whose readings are snapshots of acceleration: A,B.",
    "sample_rate": "Of the waveforms, in Hz.",
    "waveform_scale": "What a value of 1 in a waveform is, in g.",
    "curve": "Columns whose readings are curves: A,B.",
    "columns": "The names of all columns of a snapshot's file, if it has no header: A,B.",
    "config": "A TOML file that holds these flags under [files].",
}


def with_reading_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Gives `command` the flags for reading files, which reach it as its keyword `reading`."""

    def wrapped(**arguments: Any) -> None:
        reading = {name: arguments.pop(name) for name in READING_FLAGS}
        command(**arguments, reading=reading)

    hints = {name: Annotated[str | None, _reading(text)] for name, text in READING_FLAGS.items()}
    own = [p for p in inspect.signature(command, eval_str=True).parameters.values() if p.name != "reading"]
    flags = [
        inspect.Parameter(n, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=hints[n]) for n in hints
    ]
    functools.update_wrapper(wrapped, command, ("__module__", "__name__", "__doc__"))
    wrapped.__signature__ = inspect.Signature([*own, *flags])  # type: ignore[attr-defined]
    wrapped.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *flags)}
    return wrapped


def names(text: str | None) -> tuple[str, ...]:
    """The names in a flag's `A,B`."""
    return tuple(name.strip() for name in (text or "").split(",") if name.strip())


def answer(result: dict[str, Any], text: str, as_json: bool) -> None:
    """The command's result on stdout: `result` for programs, or `text` for people."""
    print(json.dumps(plain(result), default=str) if as_json else text)


def say(text: str) -> None:
    """Progress and remarks go to stderr."""
    print(text, file=sys.stderr, flush=True)
