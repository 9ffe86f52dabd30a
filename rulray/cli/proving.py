"""rulray backtest, audit, retrain and restore"""

from __future__ import annotations

import datetime as dt
from typing import Annotated, Any

import typer

import rulray
from rulray.cli import options, training
from rulray.cli.evaluating import figure_table
from rulray.core.errors import some

FROM = typer.Option("--from", formats=["%Y-%m-%d"], help="The first date.")
TO = typer.Option("--to", formats=["%Y-%m-%d"], help="The last date.")
HORIZON = "An alarm warns of a failure within this RUL"


def backtest(
    fleet: training.Fleet,
    output: Annotated[str, typer.Argument(metavar="OUT", help="The folder for table/ and backtest.html.")],
    start: Annotated[dt.datetime, FROM],
    end: Annotated[dt.datetime, TO],
    every: Annotated[float, typer.Option(help="From one date to the next, in the unit of RUL.")],
    horizon: Annotated[float, typer.Option(help=f"{HORIZON}.")],
    retrain_every: Annotated[
        float | None, typer.Option(help="From one training to the next (default: three horizons).")
    ] = None,
    threshold: Annotated[
        float | None,
        typer.Option(help="Replay a service at each alarm at this risk, in place of the plan."),
    ] = None,
    failure_cost: options.FailureCost = 10.0,
    service_cost: options.ServiceCost = 1.0,
    lead_time: options.LeadTime = 0.0,
    limit: options.Limit = None,
    units: options.Units = None,
    alarms: options.Alarms = None,
    model: training.Name = None,
    cap: training.Cap = None,
    seed: options.Seed = None,
    epochs: training.Epochs = None,
    false_alarms: training.FalseAlarms = None,
    config: training.Config = None,
    address: options.Address = None,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Replay the calendar: what would a model have said, knowing only the past?"""
    result = rulray.backtest(
        fleet, output, start=start, end=end, every=every, horizon=horizon, retrain_every=retrain_every,
        threshold=threshold, failure_cost=failure_cost, service_cost=service_cost, lead_time=lead_time, model=model,
        cap=cap, seed=seed, epochs=epochs, false_alarms=false_alarms, config=config, address=address, device=device,
        limit=limit, units=units, alarms=alarms,
    )  # fmt: skip
    options.answer(result, f"{describe(result)}\nSee {result['page']} for each failure and alert.", as_json)


def audit(
    table: Annotated[str, typer.Argument(help="A RUL table.")],
    events: options.Events = None,
    start: Annotated[dt.datetime | None, FROM] = None,
    end: Annotated[dt.datetime | None, TO] = None,
    horizon: Annotated[float | None, typer.Option(help=f"{HORIZON} (default: the table's).")] = None,
    threshold: Annotated[
        float | None, typer.Option(help="Replay a service at each alarm at this risk, in place of the plan.")
    ] = None,
    failure_cost: options.FailureCost = 10.0,
    service_cost: options.ServiceCost = 1.0,
    lead_time: options.LeadTime = 0.0,
    page: Annotated[
        str | None, typer.Option(metavar="PAGE.html", help="Also write the figures as a page.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Check the published nights against what happened, and say whether the model has drifted."""
    result = rulray.audit(
        table, events, start=start, end=end, horizon=horizon, threshold=threshold, failure_cost=failure_cost,
        service_cost=service_cost, lead_time=lead_time, page=page,
    )  # fmt: skip
    options.answer(result, describe(result), as_json)


def retrain(
    model: options.Model,
    fleet: options.AnyFleet,
    events: options.Events = None,
    units: options.Units = None,
    alarms: options.Alarms = None,
    limit: options.Limit = None,
    address: options.Address = None,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Train a challenger with the model's settings, and replace the model if the challenger is better."""
    result = rulray.retrain(
        model, fleet, events, address=address, device=device, units=units, alarms=alarms, limit=limit
    )
    kept = f"\nThe earlier model is in {result['earlier']}; `rulray restore {model}` puts it back."
    options.answer(result, result["text"] + kept * result["promoted"], as_json)


def restore(
    model: options.Model,
    name: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="Which one (default: the latest).")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Put back a model that retrain replaced."""
    result = rulray.restore(model, name)
    kept = f" The one that it replaces is in {result['earlier']}." if result["earlier"] else ""
    options.answer(result, f"{model} is model {result['id']} again.{kept}", as_json)


def _shown(value: float | None, spec: str) -> str:
    return "-" if value is None else format(value, spec)


def describe(result: dict[str, Any]) -> str:
    lines = ["{nights:,} nights from {from} to {to}, {units:,} units".format(**result)]
    for key, label in (("skipped", "skipped"), ("not_retrained", "untrained")):
        dates: dict[str, list[str]] = {}
        for date, reason in result.get(key, {}).items():
            dates.setdefault(reason, []).append(date)
        lines += [f"  {label:<9} {some(entries, 3)}: {reason}" for reason, entries in dates.items()]
    return "\n".join([*lines, *(_of_rul(result) if "cost" in result else ()), "", result["verdict"]])


def _of_rul(result: dict[str, Any]) -> list[str]:
    lines = [
        "  failures  {caught:,} caught and {missed:,} missed; {missed_unscored:,} of those had no night within the "
        "horizon before them".format(**result),
        f"  alarms    {result['false_alarms']:,} false, {_shown(result['false_alarms_per_unit_year'], '.3g')} "
        "per unit-year",
        f"  risk      {_shown(result['predicted_risk'], '.2%')} predicted, "
        f"{_shown(result['observed_risk'], '.2%')} observed; AUC {_shown(result['auc'], '.2f')}",
        f"  intervals {_shown(result['coverage'], '.0%')} of the 90% intervals held; "
        f"{result['open_ended']:.0%} had no upper end",
    ]
    bands = {f"{band['from']:.0%} to {band['to']:.0%}": band for band in result["calibration"]}
    risks = {"predictions": "rows:,", "predicted_risk": "predicted:.1%", "observed_risk": "observed:.1%"}
    lines += figure_table("risk", bands | {"the riskiest": result["at_the_top"]}, risks)
    policies = {name.replace("_", " "): entries for name, entries in result["cost"]["policies"].items()}
    columns = {"failures": "failures:,", "services": "services:,", "cost_rate": "cost/time:.4g"}
    lines += figure_table("maintenance replayed", policies, columns)
    for name, saved in result["cost"]["saving"].items():
        share, low, high = (_shown(value, "+.0%") for value in saved.values())
        rival = name.replace("_", " ")
        lines.append(
            f"{result['cost']['policy']} saved against {rival}: {share} (90% interval {low} to {high})"
        )
    return lines
