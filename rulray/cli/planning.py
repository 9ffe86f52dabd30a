"""rulray plan"""

from __future__ import annotations

import datetime as dt
import math
from typing import Annotated, Any

import typer

from rulray.cli import options
from rulray.core.errors import RulrayError, some

COLUMNS = ("unit", "action", "period", "service_in")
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
    date: Annotated[
        dt.datetime | None, typer.Option(formats=["%Y-%m-%d"], help="The night (default: the latest).")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Schedule services for the lowest expected cost."""
    from rulray.core.sheets import claim_sheet, write_sheet
    from rulray.core.storage import Location
    from rulray.decisions.costs import Costs
    from rulray.decisions.dates import with_dates
    from rulray.decisions.plan import ACTIONS, Workshop, fixed_intervals, plan_night
    from rulray.models.basis import BASES
    from rulray.scoring.table import read_night, today

    costs = Costs(failure_cost, service_cost, lead_time)
    if not 0 <= (visit_cost or 0) <= service_cost:
        raise RulrayError(f"--visit-cost is a part of a service's cost. Give 0 to {service_cost:g}.")
    claim_sheet(Location(output), "a plan", COLUMNS)
    rows, record = read_night(Location(table), date.date() if date else None)
    cap, unit = float(rows.cap.max()), rows.rul_unit.iloc[0]
    if lead_time >= cap:
        raise RulrayError(
            f"The table sees only {cap:g} {unit} ahead, less than the lead time. Train with a larger --cap."
        )
    workshop, parts = Workshop.for_night(rows, record, capacity, period, horizon), "components" in record
    planned = plan_night(rows, record, costs, workshop, life, visit_cost)
    night = dt.date.fromisoformat(record["date"])
    write_sheet(Location(output), with_dates(planned.round(4), rows, night))

    named = planned.unit + " " + planned.component if parts else planned.unit
    visits = {"visits": planned.visit.nunique()} if parts else {}
    units = {action: named[planned.action == action].tolist() for action in ACTIONS}
    late = named[(planned.action == "service") & (planned.failure_risk > 0.5)].tolist()
    saving, urgent = float(planned.saving.sum()), named[planned.urgent].tolist()
    intervals, bases = fixed_intervals(record, costs), planned.rests_on.dropna().unique().tolist()
    over_interval = float(planned.saving_over_interval.sum()) if intervals else None
    on_visits = f" on {visits['visits']:,} visits" if parts else ""
    lines = [
        f"{output}: {len(units['service']):,} services{on_visits} in the next {lead_time + workshop.horizon:g} {unit}, "
        f"from the night of {record['date']}; {len(units['check']):,} to check, "
        f"{len(units['later']):,} can wait",
        f"  expected  saving of {saving:,.1f} over doing nothing in that time"
        + _against_interval(over_interval, intervals, unit),
        *(f"  rests on  {BASES[basis]}{_whose(planned, basis) if len(bases) > 1 else ''}" for basis in bases),
    ]
    remarks = {
        "urgent": urgent,
        "check": units["check"],
        "no room": units["no_room"],
        "too late": late,
        "no RUL": units["no_estimate"],
    }
    remarks |= {"stopped": units["not_running"], "retired": units["retired"]}
    lines += [f"  {label:<9} {len(names):,}: {some(names, 10)}" for label, names in remarks.items() if names]
    if rows["rank"].notna().any() and rows.rul.isna().all():
        lines.append(
            "  The model has seen no failure, so nothing is scheduled. Units are listed least healthy first."
        )
    if not date and (age := (today() - dt.date.fromisoformat(record["date"])).days) > OLD_NIGHT:
        lines.append(
            f"  The latest night is {age:,} days old, and times count from it. Score the fleet again."
        )
    counts = {"services": len(units.pop("service")), "later": len(units.pop("later"))}
    result = {
        "plan": output,
        "date": record["date"],
        **counts,
        **visits,
        **units,
        "too_late": late,
        "urgent": urgent,
        "saving": saving,
        "saving_over_interval": over_interval,
        "rests_on": bases,
    }
    options.answer(result, "\n".join(lines), as_json)


def _against_interval(saving: float | None, intervals: dict[str, float], unit: str) -> str:
    if saving is None:
        return ""
    ages = [
        f"{age:,.4g} {unit}" + f" for {part}" * bool(part)
        for part, age in intervals.items()
        if age < math.inf
    ]
    if not ages:
        return "; no fixed interval beats doing nothing"
    return f", and of {saving:,.1f} over the best fixed interval ({some(ages)})"


def _whose(planned: Any, basis: str) -> str:
    return f": {some(planned.component[planned.rests_on == basis].unique())}"
