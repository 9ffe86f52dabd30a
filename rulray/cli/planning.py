"""rulray plan"""

from __future__ import annotations

import datetime as dt
from typing import Annotated, Any

import typer

from rulray.cli import options
from rulray.core.errors import RulrayError, some

HEADER = (b"unit,action,period,service_in,", b"unit,component,action,period,")
OLD_NIGHT = 3  # days


def plan(
    table: Annotated[str, typer.Argument(help="A RUL table.")],
    output: Annotated[str, typer.Argument(metavar="PLAN.csv")],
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
    from rulray.core.outputs import claim_file, spreadsheet_csv
    from rulray.core.storage import Location
    from rulray.decisions.costs import Costs
    from rulray.decisions.dates import with_dates
    from rulray.decisions.plan import ACTIONS, Workshop, make_plan
    from rulray.scoring.table import read_night, today

    costs = Costs(failure_cost, service_cost, lead_time)
    visit_cost = service_cost / 2 if visit_cost is None else visit_cost
    if not 0 <= visit_cost <= service_cost:
        raise RulrayError(f"--visit-cost is a part of a service's cost. Give 0 to {service_cost:g}.")
    claim_file(Location(output), "a plan", lambda content: content.startswith(HEADER))
    rows, record = read_night(Location(table), date.date() if date else None)
    cap, unit = float(rows.cap.max()), rows.rul_unit.iloc[0]
    if lead_time >= cap:
        raise RulrayError(
            f"The table sees only {cap:g} {unit} ahead, less than the lead time. Train with a larger --cap."
        )
    workshop = Workshop.for_scale(record.get("time_scale", cap), capacity, period, horizon)

    def price(entry: dict[str, Any]) -> float:
        return costs.price_of_life(
            None if life else entry.get("lifetimes"), life or entry.get("typical_life", 2 * cap)
        )

    parts = {name: price(entry) for name, entry in record.get("components", {}).items()}
    planned = make_plan(
        rows, costs, workshop, rows.component.map(parts) if parts else price(record), visit_cost
    )
    night = dt.date.fromisoformat(record["date"])
    Location(output).write_bytes(spreadsheet_csv(with_dates(planned.round(4), rows, night)))

    named = planned.unit + " " + planned.component if parts else planned.unit
    visits = {"visits": planned.visit.nunique()} if parts else {}
    units = {action: named[planned.action == action].tolist() for action in ACTIONS}
    late = named[(planned.action == "service") & (planned.failure_risk > 0.5)].tolist()
    saving = float(planned.saving.sum())
    on_visits = f" on {visits['visits']:,} visits" if parts else ""
    lines = [
        f"{output}: {len(units['service']):,} services{on_visits} in the next {lead_time + workshop.horizon:g} {unit}, "
        f"from the night of {record['date']}; {len(units['check']):,} to check, "
        f"{len(units['later']):,} can wait",
        f"  expected  saving of {saving:,.1f} over doing nothing in that time",
    ]
    remarks = {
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
        "saving": saving,
    }
    options.answer(result, "\n".join(lines), as_json)
