"""What a forecast run tells people and programs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, fields
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rulray.core.errors import some
from rulray.forecasting.backtest import Errors
from rulray.forecasting.crossing import Threshold
from rulray.forecasting.diagnosis import Diagnosis
from rulray.forecasting.outlook import AFRESH, AS_SAVED, TUNED, Projection
from rulray.forecasting.units import UnitSeries

Summary = tuple[dict[str, Any], list[str]]  # a JSON object, and lines of text
SHOWN_STEPS = 12


def units_summary(units: Sequence[UnitSeries], sensor: str, frame: pd.DataFrame) -> Summary:
    unit, outlook = units[0], units[0].outlook
    if len(units) > 1 or not outlook:
        return _fleet_summary(units, sensor)
    path, gaps = outlook.path, int(np.isnan(outlook.history).sum())
    result: dict[str, Any] = {
        "method": path.settings.method,
        "model": path.label,
        "step": outlook.grid.name,
        "season": outlook.season,
        "history": len(outlook.history),
        "gaps": gaps,
        "time": frame["time"].tolist() if outlook.grid.kind != "number" else outlook.times,
        "forecast": path.forecast,
        "forecast_low": path.low,
        "forecast_high": path.high,
        "fitted": path.fitted,
    }
    about = f"{sensor}: {len(outlook.history):,} {outlook.grid.name} of history"
    about += f", {gaps:,} of them filled in" if gaps else ""
    about += f", season {outlook.season}" if outlook.season > 1 else ""
    shown = frame.drop(columns=["unit", "method", "status"]).head(SHOWN_STEPS)
    lines = [about, f"Method: {path.label}", "", shown.to_string(index=False, float_format="{:.6g}".format)]
    if len(frame) > SHOWN_STEPS:
        lines.append(f"... and {len(frame) - SHOWN_STEPS:,} more steps")
    if unit.detail:
        return {**result, "status": unit.status}, [*lines, f"Warning: {unit.detail}."]
    return result, lines


def _fleet_summary(units: Sequence[UnitSeries], sensor: str) -> Summary:
    methods = Counter(unit.outlook.path.settings.method for unit in units if unit.outlook)
    statuses = Counter(unit.status for unit in units)
    used = ", ".join(f"{method} {count:,}" for method, count in methods.most_common())
    lines = [f"{sensor}: forecast {methods.total():,} of {len(units):,} units ({used})"]
    for status in sorted(set(statuses) - {"ok"}):
        flagged = [unit for unit in units if unit.status == status]
        lines.append(
            f"{status}: {some(unit.unit for unit in flagged)}. {flagged[0].unit}: {flagged[0].detail}"
        )
    return {"methods": dict(methods), "status": dict(statuses)}, lines


def error_summary(outlooks: Sequence[Projection]) -> Summary:
    """The errors of a backtest or a holdout. For a fleet, the mean over the units where each measure is defined."""
    result: dict[str, Any] = {}
    lines = []
    names = dict.fromkeys(name for outlook in outlooks for name in outlook.backtests)
    means = {name: _mean([o.backtests[name] for o in outlooks if name in o.backtests]) for name in names}
    if means:
        result["backtest"] = {name: asdict(errors) for name, errors in means.items()}
        lines += ["", "Rolling-origin backtest:", _table(means)]
    if TUNED in means and AFRESH in means:
        result["transfer_helps"] = means[TUNED].rmse < means[AFRESH].rmse
        verdict = "helps" if result["transfer_helps"] else "does not help"
        lines.append(
            f"Transfer {verdict}: RMSE {means[TUNED].rmse:.4g} against {means[AFRESH].rmse:.4g} from "
            f"training afresh, in {means[TUNED].seconds:.1f} s against {means[AFRESH].seconds:.1f} s."
        )
        if AS_SAVED in means and means[AS_SAVED].rmse < means[TUNED].rmse:
            lines.append("The base does better as it is. Give --epochs 0 to use it so.")
    if held := [outlook.holdout for outlook in outlooks if outlook.holdout]:
        errors = _mean(held)
        result["holdout"] = {name: value for name, value in asdict(errors).items() if name != "seconds"}
        lines += ["", _table({"held out": errors}, timed=False)]
    return result, lines


def limit_summary(rows: pa.Table, limit: Threshold) -> Summary:
    crossing = rows.filter(pc.and_not(pc.is_finite(rows["rul"]), rows["at_least"])).sort_by("rul")
    side = f"{limit.direction} {limit.value:g}".capitalize()
    lines = ["", f"{side} within the horizon: {len(crossing):,} of {len(rows):,} units"]
    for row in crossing.slice(0, 5).to_pylist():
        lines.append("{unit}: in {rul:.4g} {rul_unit} ({rul_low:.4g} to {rul_high:.4g})".format(**row))
    return {"crossing": len(crossing)}, lines


def diagnosis_summary(diagnosis: Diagnosis) -> Summary:
    lags = np.arange(1, len(diagnosis.acf))
    table = pd.DataFrame({"lag": lags, "ACF": diagnosis.acf[1:], "PACF": diagnosis.pacf[1:]})
    lines = [
        "",
        table.to_string(index=False, float_format="{:.2f}".format),
        f"Noise stays within +-{diagnosis.band:.2f}.",
        f"The Dickey-Fuller statistic is {diagnosis.adf_statistic:.2f}.",
        *diagnosis.suggestions,
    ]
    return {"diagnosis": asdict(diagnosis)}, lines


def _mean(errors: Sequence[Errors]) -> Errors:
    means = pd.DataFrame([asdict(each) for each in errors]).mean()
    return Errors(*(float(means[field.name]) for field in fields(Errors)))


def _table(errors: dict[str, Errors], timed: bool = True) -> str:
    rows = {
        name: {"MAPE %": e.mape, "RMSE": e.rmse, "MASE": e.mase, "in interval": e.coverage}
        | ({"CPU s": round(e.seconds, 1)} if timed else {})
        for name, e in errors.items()
    }
    return str(pd.DataFrame(rows).T.to_string(float_format="{:.4g}".format, na_rep="-"))
