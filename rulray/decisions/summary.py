"""The figures of `evaluate`, from held-out predictions."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from rulray.decisions import metrics, risk
from rulray.decisions.predictions import AGE_RISKS, RISKS, Criteria, by_age
from rulray.decisions.replay import replay_readings
from rulray.decisions.verdict import verdict
from rulray.fleet.clock import DAY
from rulray.models.age import AgeCurve
from rulray.models.judge import Outcomes, are_rare, horizons_up_to
from rulray.models.model import TrainedModel
from rulray.scoring.scales import is_capped, time_scale, typical_life

WILDLY_OFF = 5.0  # times


def summarise(
    frame: pd.DataFrame, model: TrainedModel, criteria: Criteria, protocol: str, has_truth: bool
) -> dict[str, Any]:
    """The figures of `evaluate` for a `frame` from `predict_lives`. The headline figures stand at the top level too."""
    if not model.parts:
        return _summarise(frame, model, criteria, protocol, has_truth)
    parts = {
        str(name): _summarise(own, model.of_part(str(name)), criteria, protocol, has_truth)
        if own.failed.any()
        else {"failures": 0, "censored": len(_lives(own))}
        for name, own in frame.groupby("component")
    }
    frame = frame.assign(life=frame.groupby(["component", "life"]).ngroup())
    return _summarise(frame, model, criteria, protocol, has_truth) | {"components": parts}


def _lives(frame: pd.DataFrame) -> pd.DataFrame:
    lives = frame.drop_duplicates(["unit", "life"])
    return lives.assign(length=lives.age + lives.to_end)


def _summarise(
    frame: pd.DataFrame, model: TrainedModel, criteria: Criteria, protocol: str, has_truth: bool
) -> dict[str, Any]:
    lives, scale, cap = _lives(frame), time_scale(model), model.cap if is_capped(model) else np.inf
    if "rul_by_age" not in frame:  # a model of format 1; age alone then learns from the very lives judged
        fleet = AgeCurve.fit(lives.length.to_numpy() / model.clock.units_per_step, lives.failed.to_numpy())
        frame = by_age(model, fleet, frame, criteria.horizon)
    failed = frame[frame.failed].assign(truth=lambda rows: rows.to_end)
    # Means go over the even selection, unless it holds nothing of a failed life.
    even, even_failed = (frame[frame.even], failed[failed.even]) if failed.even.any() else (frame, failed)
    # Without a truth file, a failed life's last reading has a RUL of about 0, which tells nothing.
    taken = {"all_readings": even_failed} | ({"last_reading": failed[failed["last"]]} if has_truth else {})
    figures = {name: metrics.protocol_metrics(rows, scale) for name, rows in taken.items()}
    headline = list(taken)[-1]
    judged = taken[headline]
    outcomes, horizons = Outcomes.from_frame(even), horizons_up_to(model.cap)
    at_horizon = outcomes.at_horizon(even.risk.to_numpy(), criteria.horizon)
    rare = are_rare(int(lives.failed.sum()), len(lives))
    running = len(lives.drop_duplicates(["unit", "component"]))
    catches = outcomes.caught_by_top(even.risk.to_numpy(), criteria.horizon, running) if rare else []
    risks, age_risks = even[RISKS].to_numpy(), even[AGE_RISKS].to_numpy()
    gain = outcomes.gain(risks, age_risks, horizons)
    counted = f"truth capped at {cap:g}" if is_capped(model) else "truth uncapped"
    result = {
        "protocol": f"{headline.replace('_', ' ')}, {counted}; {protocol}",
        "model": model.id,
        "cap": model.cap,
        "rul_unit": model.clock.unit_name,
        "units": frame.unit.nunique(),
        "failures": int(lives.failed.sum()),
        "censored": int((~lives.failed).sum()),
        "readings_taken_every": int(frame.every.max()),
        **figures[headline]["capped" if is_capped(model) else "uncapped"],
        **figures,
        "bands": metrics.by_band(even_failed, scale, cap),
        "alpha_lambda": metrics.alpha_lambda(failed, cap),
        "prognostic_horizon": metrics.prognostic_horizon(failed, cap),
        "concordance": risk.concordance(even, even.rul, cap),
        "log_loss": outcomes.log_loss(risks, horizons),
        "brier": at_horizon["brier"],
        "horizon": {"length": criteria.horizon, "catches": catches}
        | at_horizon
        | _alarms(even, model, criteria),
        "age_alone": {
            "rmse": float(((judged.rul_by_age - judged.truth.clip(upper=cap)) ** 2).mean() ** 0.5),
            "concordance": risk.concordance(even, even.rul_by_age, cap),
            **outcomes.at_horizon(even.risk_by_age.to_numpy(), criteria.horizon),
            "log_loss": outcomes.log_loss(age_risks, horizons),
        },
        "maintenance": None if has_truth else replay_readings(frame, criteria.costs),
        "notes": _scale_of_truth(judged, model) if has_truth else [],
    }
    return result | {"verdict": verdict(result, gain)}


def _alarms(frame: pd.DataFrame, model: TrainedModel, criteria: Criteria) -> dict[str, float]:
    """The figures on alarms. An alarm is a risk whose expected cost is that of a service, or more."""
    level, clock = criteria.costs.service / criteria.costs.failure, model.clock
    year = 365.25 * DAY / clock.unit if clock.has_dates else None
    return {"alarm_risk": level} | risk.alarm_metrics(
        frame, frame.risk.to_numpy() >= level, criteria.horizon, year
    )


def _scale_of_truth(last: pd.DataFrame, model: TrainedModel) -> list[str]:
    truth, rul, clock = last.truth.mean(), last.rul.mean(), model.clock
    if rul / WILDLY_OFF <= truth + clock.units_per_step and truth <= WILDLY_OFF * max(
        rul, typical_life(model)
    ):
        return []
    return [
        f"The truth may be in another unit of time: it averages {truth:.4g}, and the model's answers {rul:.4g}. "
        f"Give it in {clock.unit_name}."
    ]
