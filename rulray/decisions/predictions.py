"""Predictions at many readings, beside what is known of the truth."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rulray.core.threads import in_threads
from rulray.decisions.changes import chances_by
from rulray.decisions.costs import Costs, ServiceOptions
from rulray.decisions.survival_curves import SurvivalCurves
from rulray.fleet.lives import Lives
from rulray.models.age import AgeCurve
from rulray.models.curve import EDGES, curve_of
from rulray.models.estimate import Estimate
from rulray.models.judge import STRETCHES, horizons_up_to
from rulray.models.model import TrainedModel
from rulray.scoring.latest import readings_at_once
from rulray.scoring.quantiles import quantile_columns
from rulray.scoring.scales import typical_life
from rulray.training.fingerprints import was_trained_on

MOST_READINGS = 500_000  # of a fleet; beyond that every second, third, ... is taken
# The columns that the judge reads: the chance of failing within each of its horizons.
RISKS, AGE_RISKS = ([f"{name} {index}" for index in range(STRETCHES)] for name in ("risk", "risk by age"))


@dataclass(frozen=True)
class Criteria:
    """What is asked at each reading, beyond the RUL."""

    horizon: float  # of the risk
    costs: Costs  # of the plan


def predict_lives(model: TrainedModel, lives: Lives, criteria: Criteria, share: float = 1.0) -> pd.DataFrame:
    """A row per reading taken: at least one of each life, and a current life's last.

    `share` is this batch's part of the fleet.

    Columns: unit, life (its first time), component, age, entry, to_end (all three in the unit of RUL), last,
    failed, current, trained_on, every (readings between those of the even selection), even (it is one of them),
    rul, rul_low, rul_high, cap, risk, RISKS, and due (the plan orders the work now). If the model knows its fleet's
    survival curve, it adds those of `by_age`.
    """
    if model.parts:
        share /= len(model.parts)
        frames = [
            predict_lives(part, own, criteria, share) for part, own in model.split(lives) if part.gives_rul
        ]
        return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()
    lives, scale = lives.select(~lives.blank), model.clock.units_per_step
    every = int(len(lives.time) // (MOST_READINGS * share)) + 1
    lifetimes, costs = model.training.get("lifetimes"), criteria.costs
    price = costs.price_of_life(lifetimes, typical_life(model))

    def predict(batch: Lives) -> pd.DataFrame:
        before_last = batch.lengths[batch.life] - 1 - batch.position
        # The choice shifts from life to life, or it would favour the end of each, where the error is least.
        even = (before_last + batch.life) % every == 0
        needs_last = batch.current | ~np.logical_or.reduceat(even, batch.offsets[:-1])
        taken = np.flatnonzero(even | ((before_last == 0) & needs_last[batch.life]))
        life = batch.life[taken]
        estimate = model.estimate(batch, taken, horizon=min(criteria.horizon, model.cap))
        curves = pd.DataFrame(quantile_columns(estimate.quantiles)).assign(cap=model.cap)
        columns = {
            "unit": batch.unit[life],
            "life": batch.time[batch.offsets[life]],
            "component": batch.component[life],
            "age": batch.age[taken] * scale,
            "entry": np.nan_to_num(batch.entry[life]) * scale,
            "to_end": batch.remaining[taken] * scale,
            "last": before_last[taken] == 0,
            "failed": batch.failed[life],
            "current": batch.current[life],
            "trained_on": was_trained_on(batch, model.scaler, model.training)[life],
            "every": every,
            "even": even[taken],
            "rul": estimate.rul,
            "rul_low": estimate.low,
            "rul_high": estimate.high,
            "cap": model.cap,
            "risk": estimate.failure_probability,
            "due": is_due(curves, every * scale, costs, price) & even[taken],
            **dict(zip(RISKS, risks_in(estimate, model.cap, horizons_up_to(model.cap)).T)),
        }
        return pd.DataFrame(columns)

    parts = list(in_threads(predict, lives.batches(every * readings_at_once(model))))
    frame = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()
    curve = model.predictor.age_curve
    return by_age(model, curve, frame, criteria.horizon) if curve and parts else frame


def is_due(rows: pd.DataFrame, period: float, costs: Costs, price: float) -> np.ndarray:
    """[rows] of a RUL table: whether a plan with room for all puts the unit in its first period."""
    times = np.tile(costs.lead_time + np.array([0, period]), (len(rows), 1))
    return ServiceOptions.weigh(SurvivalCurves.of(rows), times, costs, price).gain[:, 0] > 0


def risks_in(estimate: Estimate, cap: float, horizons: np.ndarray) -> np.ndarray:
    """[readings, horizons] the chance of failing within each, as the table's curve gives it."""
    curves = pd.DataFrame(quantile_columns(estimate.quantiles)).assign(cap=cap)
    return chances_by(curves, np.tile(horizons, (len(curves), 1)))


def by_age(model: TrainedModel, curve: AgeCurve, frame: pd.DataFrame, horizon: float) -> pd.DataFrame:
    """The rows with what one would say without any sensor: rul_by_age, risk_by_age and AGE_RISKS.

    `curve` is in steps.
    """
    predictor = model.predictor
    ages, which = np.unique((frame.age + frame.entry).round(6), return_inverse=True)
    below = curve.below(ages[:, None] / model.clock.units_per_step, EDGES * predictor.cap)
    curves = curve_of(below.astype(float), EDGES, predictor.step)
    estimate = Estimate.from_curve(curves, model.cap, predictor.step, min(horizon, model.cap), True)
    assert estimate.failure_probability is not None
    risks = risks_in(estimate, model.cap, horizons_up_to(model.cap))[which]
    return frame.assign(
        rul_by_age=estimate.rul[which],
        risk_by_age=estimate.failure_probability[which],
        **dict(zip(AGE_RISKS, risks.T)),
    )
