"""Accuracy of RUL predictions. Frames have a row per reading: truth, rul, rul_low, rul_high, cap.

`scale` is the model's cap, or where it has none, 0.6 of a typical life.
"""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

NEAR_FAILURE = 0.24  # of the scale: 30 cycles at the usual cap of 125
BANDS = (0, NEAR_FAILURE, 0.48, 0.72, 1)
ALPHA, LAMBDAS = 0.2, (0.5, 0.75, 0.9)
MISS = 0.1  # of a 90% interval
HORIZON_BAND = 0.1  # of the life's length


def point_metrics(truth: np.ndarray, rul: np.ndarray) -> dict[str, float]:
    """The errors of the point estimates.

    MAPE is a percentage, over truths above 0. PHM08 is a sum, and punishes late answers more.
    """
    error, alive = rul - truth, truth > 0
    with np.errstate(over="ignore"):
        phm08 = np.expm1(np.where(error < 0, -error / 13, error / 10)).sum()
    return {
        "count": len(truth),
        "rmse": float(np.sqrt(np.mean(error**2))),
        "mae": float(np.abs(error).mean()),
        "r2": float(1 - np.mean(error**2) / truth.var()) if truth.var() else np.nan,
        "mape": float(100 * np.abs(error[alive] / truth[alive]).mean()) if alive.any() else np.nan,
        "phm08": float(phm08),
    }


def interval_metrics(frame: pd.DataFrame, truth: pd.Series, scale: float) -> dict[str, float]:
    """Coverage, width and score of the intervals.

    An interval that reaches the cap has no upper end: it covers, though its score counts the way beyond.
    """
    below, above = (frame.rul_low - truth).clip(lower=0), (truth - frame.rul_high).clip(lower=0)
    covered = (below <= 1e-9) & ((above <= 1e-9) | (frame.rul_high >= frame.cap))
    near, width = truth < NEAR_FAILURE * scale, frame.rul_high - frame.rul_low
    return {
        "coverage": covered.mean(),
        "width": width.mean(),
        "interval_score": (width + 2 / MISS * (below + above)).mean(),
        "coverage_near_failure": covered[near].mean(),
        "count_near_failure": int(near.sum()),
    }


def protocol_metrics(frame: pd.DataFrame, scale: float) -> dict[str, Any]:
    frame = frame if "cap" in frame else frame.assign(cap=scale)
    return {
        name: point_metrics(truth.to_numpy(), frame.rul.to_numpy()) | interval_metrics(frame, truth, scale)
        for name, truth in (("capped", frame.truth.clip(upper=frame.cap)), ("uncapped", frame.truth))
    }


def by_band(frame: pd.DataFrame, scale: float, cap: float) -> list[dict[str, Any]]:
    """Error by true RUL, counted up to `cap`. A positive bias promises more life than there was."""
    bands = []
    for low, high in pairwise([*(round(edge * scale, 6) for edge in BANDS), np.inf]):
        inside = frame[(frame.truth >= low) & (frame.truth < high)]
        if len(inside):
            truth = inside.truth.clip(upper=cap)
            error, intervals = inside.rul - truth, interval_metrics(inside, truth, scale)
            band = {"from": low, "to": high, "count": len(inside)}
            band |= {"rmse": (error**2).mean() ** 0.5, "bias": error.mean()}
            bands.append(band | {name: intervals[name] for name in ("coverage", "width")})
    return bands


def alpha_lambda(frame: pd.DataFrame, cap: float) -> dict[str, float]:
    """For each lambda, the share of lives whose estimate is within ALPHA of the truth at that share of life.

    Also needs the columns unit, life and age. Lives that were not seen so far do not count.
    """
    progress, shares = frame.age / (frame.age + frame.truth), {}
    for point in LAMBDAS:
        at = frame[progress >= point].drop_duplicates(["unit", "life"])
        truth = at.truth.clip(upper=cap)
        shares[f"{point:g}"] = ((at.rul - truth).abs() <= ALPHA * truth).mean()
    return shares


def prognostic_horizon(frame: pd.DataFrame, cap: float) -> float:
    """The median over lives of the true RUL from which every estimate is within HORIZON_BAND of the life's length.

    At most the cap. Only lives that were seen to within that band of their end count.
    """
    band, lives = HORIZON_BAND * (frame.age + frame.truth), [frame.unit, frame.life]
    outside = (frame.rul - frame.truth.clip(upper=cap)).abs() > band
    last_miss = frame.truth.where(outside, np.inf).groupby(lives).transform("min")
    horizon = frame.truth.where(frame.truth < last_miss, 0).groupby(lives).max().clip(upper=cap)
    return float(horizon[(frame.truth <= band).groupby(lives).any()].median())
