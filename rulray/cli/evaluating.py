"""rulray evaluate"""

from __future__ import annotations

from typing import Annotated, Any

import typer

import rulray
from rulray.cli import options


def evaluate(
    model: options.Model,
    fleet: options.AnyFleet,
    truth: options.Truth = None,
    folds: Annotated[
        int | None, typer.Option(min=2, help="Cross-validate over this many folds of units.")
    ] = None,
    horizon: Annotated[
        float | None,
        typer.Option(help="Judge the risk of failing within this RUL (default: a tenth of a life)."),
    ] = None,
    failure_cost: options.FailureCost = 10.0,
    service_cost: options.ServiceCost = 1.0,
    lead_time: options.LeadTime = 0.0,
    events: options.Events = None,
    units: options.Units = None,
    alarms: options.Alarms = None,
    limit: options.Limit = None,
    address: options.Address = None,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Measure a model. On its own training fleet, this cross-validates."""
    result = rulray.evaluate(
        model, fleet, events, truth=truth, folds=folds, horizon=horizon, failure_cost=failure_cost,
        service_cost=service_cost, lead_time=lead_time, address=address, units=units, alarms=alarms,
        limit=limit, device=device,
    )  # fmt: skip
    options.answer(result, describe(result), as_json)


def figure_table(title: str, rows: dict[str, dict[str, Any]], columns: dict[str, str]) -> list[str]:
    """The lines of a table of figures. `columns` maps a key of the rows to `heading:format`."""
    headings = {key: text.rpartition(":") for key, text in columns.items()}
    lines = ["", f"{title:<26}" + "".join(f"{heading:>13}" for heading, _, _ in headings.values())]
    for name, row in rows.items():
        values = ((row.get(key), spec) for key, (_, _, spec) in headings.items())
        cells = (
            format(value, spec) if value is not None and value == value else "-" for value, spec in values
        )
        lines.append(f"{name:<26}" + "".join(f"{cell:>13}" for cell in cells))
    return lines


def describe(result: dict[str, Any]) -> str:
    lines = [
        "{units:,} units, {failures:,} failures, {censored:,} censored lives; RUL in {rul_unit}.".format(
            **result
        ),
        f"Protocol: {result['protocol']}.",
    ]
    if result["readings_taken_every"] > 1:
        lines.append(f"Of all readings, one in {result['readings_taken_every']} is taken.")
    first, second = (_risk, _accuracy) if result["horizon"]["catches"] else (_accuracy, _risk)
    lines += [*first(result), *second(result), *_maintenance(result["maintenance"]), *_parts(result)]
    return "\n".join([*lines, "", result["verdict"]["text"]])


def _parts(result: dict[str, Any]) -> list[str]:
    rows = {
        name: figures | {"by_age": figures.get("age_alone", {}).get("rmse")}
        for name, figures in result.get("components", {}).items()
    }
    columns = {"failures": "failures:,", "rmse": "RMSE:.2f", "by_age": "age alone:.2f"}
    return (
        figure_table(
            "by part", rows, columns | {"coverage": "coverage:.1%", "concordance": "concordance:.3f"}
        )
        if rows
        else []
    )


def _accuracy(result: dict[str, Any]) -> list[str]:
    kinds = ("capped", "uncapped") if "truth capped" in result["protocol"] else ("uncapped",)
    protocols = {
        f"{name.replace('_', ' ')}, {truth}": figures
        for name in ("last_reading", "all_readings")
        for truth, figures in result.get(name, {}).items()
        if truth in kinds
    }
    points = {
        "rmse": "RMSE:.2f",
        "mae": "MAE:.2f",
        "r2": "R²:.3f",
        "mape": "MAPE %:.1f",
        "phm08": "PHM08:.5g",
    }
    lines = figure_table("lives that failed", protocols, points)
    intervals = {"coverage": "coverage:.1%", "width": "width:.1f"}
    headline = {name: figures for name, figures in protocols.items() if name.endswith(f" {kinds[0]}")}
    more = {"interval_score": "score:.1f", "coverage_near_failure": "near failure:.1%"}
    lines += figure_table("90% interval", headline, intervals | more)
    bands = {
        f"{band['from']:g} to {band['to']:g}".replace("to inf", "or more"): band for band in result["bands"]
    }
    lines += figure_table(
        "true RUL, all readings",
        bands,
        {"count": "readings:,", "rmse": "RMSE:.2f", "bias": "bias:+.2f"} | intervals,
    )
    shares = ", ".join(
        f"{share:.0%} at {point}" for point, share in result["alpha_lambda"].items() if share == share
    )
    lines += ["", f"alpha-lambda accuracy (within 20%, at a share of life): {shares or '-'}"]
    lines.append(
        f"prognostic horizon: {result['prognostic_horizon']:.0f} {result['rul_unit']}".replace("nan", "-")
    )
    return lines


def _risk(result: dict[str, Any]) -> list[str]:
    risk, unit = result["horizon"], result["rul_unit"]
    rows = {"the model": risk | {"concordance": result["concordance"]}, "age alone": result["age_alone"]}
    columns = {"concordance": "concordance:.3f", "auc": "AUC:.3f", "average_precision": "avg. prec.:.3f"}
    columns |= {"brier": "Brier:.4f", "predicted_risk": "predicted:.2%", "observed_risk": "observed:.2%"}
    alarms = {"precision": "precision:.1%", "recall": "recall:.1%", "failures_warned": "warned of:,"}
    alarms |= {"warning_time": "warning:.4g", "false_alarms": "false:,"}
    return [
        "",
        f"All lives, for failure within {risk['length']:g} {unit}",
        *figure_table("risk", rows, columns)[1:],
        *figure_table(
            "alarms",
            {f"at a risk of {risk['alarm_risk']:.0%}": risk},
            alarms | {"false_alarms_per_unit_year": "a unit-year:.3g"},
        ),
    ]


def _maintenance(replayed: dict[str, Any] | None) -> list[str]:
    if not replayed:
        return []
    policies = {name.replace("_", " "): figures for name, figures in replayed["policies"].items()}
    columns = {"failures": "failures:,", "services": "services:,", "unused_life": "unused life:.1f"}
    lines = figure_table("maintenance replayed", policies, columns | {"cost_rate": "cost/time:.4g"})
    if (closed := replayed["gap_closed"]) > 0:
        lines.append(f"The plan closes {closed:.0%} of the gap from the fixed interval to perfect foresight.")
    return lines
