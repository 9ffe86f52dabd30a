"""Whether published risks and intervals came true, and whether they have stopped doing so.

Frames are the rows of a FollowUp, with their `risk`.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from rulray.decisions.changes import chances_by
from rulray.features.lifetimes import survival
from rulray.models.judge import Outcomes
from rulray.scoring.history import date_of

RISK_BANDS = (0, 0.01, 0.03, 0.1, 0.3, 0.6, 0.9, 1)
TOP = 0.25  # of all the risk that was given out
WINDOWS = (0.25, 0.5, 1.0)  # the latest shares of the time covered
BEYOND_CHANCE = 3.0  # standard errors, since nine tests are made on every night
# No model is exact, so on a large fleet an error that is beyond chance may still be too small to matter.
RISK_TOLERANCE = 1.3  # times
FAIR_COVERAGE, POOR_COVERAGE = 0.85, 0.8
FEWEST_LIVES = 10


def calibration(frame: pd.DataFrame, horizon: float) -> dict[str, float]:
    """The predicted and the observed risk within the horizon; NaN where no outcome is known yet."""
    return Outcomes.from_frame(frame).at_horizon(frame.risk.to_numpy(), horizon)


def _top(frame: pd.DataFrame) -> pd.DataFrame:
    """The riskiest rows, on which work is ordered."""
    risks = np.sort(frame.risk.to_numpy())[::-1]
    return frame[frame.risk >= risks[np.searchsorted(risks.cumsum(), TOP * risks.sum())]]


def at_the_top(frame: pd.DataFrame, horizon: float) -> dict[str, float]:
    rows = _top(frame)
    figures = calibration(rows, horizon)
    risks = {name: figures[name] for name in ("predicted_risk", "observed_risk")}
    return {"from": float(rows.risk.min()), "predictions": len(rows)} | risks


def calibration_by_band(frame: pd.DataFrame, horizon: float) -> list[dict[str, Any]]:
    bands = []
    for index, rows in frame.groupby(np.searchsorted(RISK_BANDS[1:-1], frame.risk, "right")):
        figures = calibration(rows, horizon)
        bands.append(
            {"from": RISK_BANDS[index], "to": RISK_BANDS[index + 1], "predictions": len(rows)}
            | {name: figures[name] for name in ("predicted_risk", "observed_risk")}
        )
    return bands


def with_progress(frame: pd.DataFrame) -> pd.DataFrame:
    """The rows with to_low and to_high: how far the unit was seen to get towards each end of its interval, which is
    1.

    The measure is the row's own chance of failure, on which all rows are alike if the model is right.
    """
    times = frame[["to_end", "rul_low", "rul_high"]].to_numpy(float)
    way = chances_by(frame, times) + 1e-6 * times / frame.cap.to_numpy()[:, None]
    with np.errstate(divide="ignore", invalid="ignore"):
        low, high = (way[:, :1] / way[:, 1:]).T
    return frame.assign(
        to_low=np.where(frame.rul_low > 0, low, np.nan),
        to_high=np.where(frame.rul_high < frame.cap, np.nan_to_num(high, posinf=2), np.nan),
    )


def coverage(frame: pd.DataFrame) -> dict[str, float]:
    """Kaplan-Meier shares of lives that ended before and after their intervals. `frame` is `with_progress`."""
    failed, low, high = (frame[name].to_numpy() for name in ("failed", "to_low", "to_high"))
    early = np.mean(~np.isnan(low)) - _share_reaching(low, failed, 1 - 1e-9) if len(frame) else np.nan
    late = _share_reaching(high, failed, 1 + 1e-9) if (high > 1 + 1e-9).any() else 0.0
    lives = frame.life[failed | (high > 1) | (np.isnan(high) & ~(low < 1))].nunique()
    if not lives:
        early = late = np.nan
    return {"coverage": 1 - early - late, "failed_early": early, "outlived": late, "lives_judged": lives}


def _share_reaching(progress: np.ndarray, failed: np.ndarray, point: float) -> float:
    """The Kaplan-Meier share of all rows that get as far as `point`; those whose progress is NaN have no such point."""
    bounded = ~np.isnan(progress)
    points, alive = survival(progress[bounded], failed[bounded])
    return float(np.append(1, alive)[np.searchsorted(points, point)] * bounded.mean())


def drift(frame: pd.DataFrame, horizon: float, gap: float, doubt: str = "") -> dict[str, Any]:
    """Whether the latest nights came true less well than the earlier ones.

    `frame` is `with_progress`, and `gap` the life used between nights. A `doubt` says why the outcomes cannot be
    relied on. Nights repeat each other, so the evidence is counted in lives and failures, never in rows.
    """
    first, last = frame.night.min(), frame.night.max()
    found: dict[str, tuple[float, str]] = {}
    for share in WINDOWS if len(frame) and not doubt else ():
        rows = frame[frame.night >= last - share * (last - first)]
        since = f"Since {date_of(rows.night.min())}"
        for name, (strength, text) in (
            ("coverage", _coverage_drift(rows)),
            ("calibration", _risk_drift(rows, horizon, gap, "on average")),
            ("calibration", _risk_drift(_top(rows), horizon, gap, "for the riskiest units")),
        ):
            if strength > found.get(name, (BEYOND_CHANCE,))[0]:
                found[name] = strength, f"{since}, {text}."
    if found:
        text = " ".join(["The model has drifted.", *(text for _, text in found.values())])
    elif doubt:
        text = f"Drift cannot be judged: {doubt}"
    elif frame.life[frame.failed].nunique() < FEWEST_LIVES:
        text = "No drift shows, but there are few failures to judge by."
    else:
        text = "Coverage and calibration show no drift beyond chance."
    return {
        "drifted": bool(found),
        **{name: name in found for name in ("coverage", "calibration")},
        "text": text,
    }


def _coverage_drift(rows: pd.DataFrame) -> tuple[float, str]:
    figures = coverage(rows)
    share, lives = figures["coverage"], figures["lives_judged"]
    if lives < FEWEST_LIVES or not share < POOR_COVERAGE:
        return 0.0, ""
    side = "fail sooner" if figures["failed_early"] > figures["outlived"] else "last longer"
    strength = (FAIR_COVERAGE - share) / np.sqrt(FAIR_COVERAGE * (1 - FAIR_COVERAGE) / lives)
    return strength, f"its 90% intervals held {share:.0%} of the time: units {side} than it says"


def _risk_drift(rows: pd.DataFrame, horizon: float, gap: float, whose: str) -> tuple[float, str]:
    # A failure is known at once and a survival only after the horizon, so later nights would mislead.
    known = pd.Series(Outcomes.from_frame(rows).within(horizon)[0] & (rows.to_end > horizon), rows.index)
    rows = rows[rows.night <= rows.night[known].max()] if known.any() else rows
    figures = calibration(rows, horizon)
    predicted, observed = figures["predicted_risk"], figures["observed_risk"]
    if not (observed > RISK_TOLERANCE * predicted or observed < predicted / RISK_TOLERANCE):
        return 0.0, ""
    horizons = Outcomes.from_frame(rows).within(horizon)[0].sum() * min(gap / horizon, 1)
    # Anscombe's root gives a count of failures a standard error of one half.
    expected, seen = (np.sqrt(risk * horizons + 3 / 8) for risk in (predicted, observed))
    text = f"it put the risk at {predicted:.1%} {whose}, and {observed:.1%} failed"
    return 2 * abs(seen - expected), text
