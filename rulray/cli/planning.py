"""rulray plan"""

from __future__ import annotations

import datetime as dt
from typing import Annotated, Any

import typer

import rulray
from rulray.cli import options
from rulray.core.errors import some
from rulray.models.basis import BASES

REMARKS = {
    "urgent": "urgent",
    "check": "check",
    "no_room": "no room",
    "too_late": "too late",
    "no_estimate": "no RUL",
}
REMARKS |= {"not_running": "stopped", "retired": "retired"}
OLD_NIGHT = 3  # days


def plan(
    table: Annotated[str, typer.Argument(help="A RUL table.")],
    output: Annotated[str, typer.Argument(metavar="PLAN.csv", help="Or .xlsx, .tsv, .json or .parquet.")],
    failure_cost: options.FailureCost = 10.0,
    service_cost: options.ServiceCost = 1.0,
    visit_cost: Annotated[
        float | None,
        typer.Option(
            help="What of a service's cost is paid once for all parts of a machine (default: half)."
        ),
    ] = None,
    lead_time: options.LeadTime = 0.0,
    capacity: Annotated[
        int | None, typer.Option(min=0, help="Services a period (default: no limit).")
    ] = None,
    period: Annotated[float | None, typer.Option(help="A period's length, in the unit of RUL.")] = None,
    horizon: Annotated[
        float | None,
        typer.Option(help="How far to plan (default: half the cap, or with none, 0.3 of a life)."),
    ] = None,
    life: Annotated[
        float | None, typer.Option(min=1e-9, help="Unused life of this length costs one service.")
    ] = None,
    keep: Annotated[
        str | None, typer.Option(help="An earlier PLAN.csv, whose times stand unless a change pays.")
    ] = None,
    date: options.Night = None,
    as_json: options.Json = False,
) -> None:
    """Schedule services for the lowest expected cost."""
    planned = rulray.plan(
        table, output, failure_cost=failure_cost, service_cost=service_cost, visit_cost=visit_cost,
        lead_time=lead_time, capacity=capacity, period=period, horizon=horizon, life=life, date=date, keep=keep,
    )  # fmt: skip
    run, planned.attrs = planned.attrs["run"], {}
    unit, bases = planned.rul_unit.iloc[0], run["rests_on"]
    on_visits = f" on {run['visits']:,} visits" if "visits" in run else ""
    lines = [
        f"{output}: {run['services']:,} services{on_visits} in the next {run['reach']:g} {unit}, "
        f"from the night of {run['date']}; {len(run['check']):,} to check, {run['later']:,} can wait",
        f"  expected  saving of {run['saving']:,.1f} over doing nothing in that time"
        + _against_interval(run["saving_over_interval"], run["intervals"], unit),
        *(f"  rests on  {BASES[basis]}{_whose(planned, basis) if len(bases) > 1 else ''}" for basis in bases),
        *(
            f"  {label:<9} {len(run[key]):,}: {some(run[key], 10)}"
            for key, label in REMARKS.items()
            if run[key]
        ),
    ]
    if run["only_health"]:
        lines.append(
            "  The model has seen no failure, so nothing is scheduled. Units are listed least healthy first."
        )
    age = (dt.datetime.now(dt.UTC).date() - dt.date.fromisoformat(run["date"])).days
    if not date and age > OLD_NIGHT:
        lines.append(
            f"  The latest night is {age:,} days old, and times count from it. Score the fleet again."
        )
    options.answer({"plan": output, **run}, "\n".join(lines), as_json)


def _against_interval(saving: float | None, intervals: dict[str, float], unit: str) -> str:
    if saving is None:
        return ""
    if not (ages := [f"{age:,.4g} {unit}{part and f' for {part}'}" for part, age in intervals.items()]):
        return "; no fixed interval beats doing nothing"
    return f", and of {saving:,.1f} over the best fixed interval ({some(ages)})"


def _whose(planned: Any, basis: str) -> str:
    return f": {some(planned.component[planned.rests_on == basis].unique())}"
