"""The figures of `evaluate`, from held-out predictions."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from rulray.decisions import metrics, risk
from rulray.decisions.lifetimes import Lifetimes
from rulray.decisions.predictions import Questions, by_age
from rulray.decisions.replay import lives_in, replay
from rulray.decisions.verdict import verdict
from rulray.features.lifetimes import survival
from rulray.fleet.clock import DAY
from rulray.models.model import Model
from rulray.scoring.scales import is_capped, time_scale, typical_life

WILDLY_OFF = 5.0  # times


def summarise(
    frame: pd.DataFrame, model: Model, questions: Questions, protocol: str, has_truth: bool
) -> dict[str, Any]:
    """`frame` is from `predict_lives`. The headline figures stand at the top level too."""
    if not model.parts:
        return _summarise(frame, model, questions, protocol, has_truth)
    parts = {
        str(name): _summarise(own, model.of_part(str(name)), questions, protocol, has_truth)
        if own.failed.any()
        else {"failures": 0, "censored": len(lives_in(own))}
        for name, own in frame.groupby("component")
    }
    frame = frame.assign(life=frame.groupby(["component", "life"]).ngroup())
    return _summarise(frame, model, questions, protocol, has_truth) | {"components": parts}


def _summarise(
    frame: pd.DataFrame, model: Model, questions: Questions, protocol: str, has_truth: bool
) -> dict[str, Any]:
    lives, scale, cap = lives_in(frame), time_scale(model), model.cap if is_capped(model) else np.inf
    if "rul_by_age" not in frame:  # a model of format 1; age alone then learns from the very lives judged
        fleet = Lifetimes(*survival(lives.length.to_numpy(), lives.failed.to_numpy()))
        frame = by_age(frame, fleet, questions.horizon)
    failed = frame[frame.failed].assign(truth=lambda rows: rows.to_end)
    # Means go over the even selection, unless it holds nothing of a failed life.
    even, even_failed = (frame[frame.even], failed[failed.even]) if failed.even.any() else (frame, failed)
    # Without a truth file, a failed life's last reading has a RUL of about 0, which tells nothing.
    taken = {"all_readings": even_failed} | ({"last_reading": failed[failed["last"]]} if has_truth else {})
    figures = {name: metrics.protocol_metrics(rows, scale) for name, rows in taken.items()}
    headline = list(taken)[-1]
    judged = taken[headline]
    at_horizon = risk.risk_metrics(even, even.risk.to_numpy(), questions.horizon)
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
        "brier": at_horizon["brier"],
        "horizon": {"length": questions.horizon} | at_horizon | _alarms(even, model, questions),
        "age_alone": {
            "rmse": float(((judged.rul_by_age - judged.truth.clip(upper=cap)) ** 2).mean() ** 0.5),
            "concordance": risk.concordance(even, even.rul_by_age, cap),
            **risk.risk_metrics(even, even.risk_by_age.to_numpy(), questions.horizon),
        },
        "maintenance": None if has_truth else replay(frame, questions.costs),
        "notes": _scale_of_truth(judged, model) if has_truth else [],
    }
    return result | {"verdict": verdict(result)}


def _alarms(frame: pd.DataFrame, model: Model, questions: Questions) -> dict[str, float]:
    """An alarm is a risk whose expected cost is that of a service, or more."""
    level, clock = questions.costs.service / questions.costs.failure, model.clock
    year = 365.25 * DAY / clock.unit if clock.has_dates else None
    return {"alarm_risk": level} | risk.alarm_metrics(
        frame, frame.risk.to_numpy() >= level, questions.horizon, year
    )


def _scale_of_truth(last: pd.DataFrame, model: Model) -> list[str]:
    truth, rul, clock = last.truth.mean(), last.rul.mean(), model.clock
    if rul / WILDLY_OFF <= truth + clock.units_per_step and truth <= WILDLY_OFF * max(
        rul, typical_life(model)
    ):
        return []
    return [
        f"The truth may be in another unit of time: it averages {truth:.4g}, and the model's answers {rul:.4g}. "
        f"Give it in {clock.unit_name}."
    ]
