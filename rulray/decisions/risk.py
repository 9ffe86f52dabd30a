"""Concordance and alarms, which count survivors. Frames have a row per reading, in order within each life.

Their columns are unit, life, age, to_end, failed, and the RUL or the risk to be judged.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from rulray.models.judge import Outcomes

PAIRED = 3000  # readings on each side of the pairs that concordance compares


def concordance(frame: pd.DataFrame, rul: pd.Series, cap: float) -> float:
    """Harrell's concordance: of pairs of units in which one is known to have failed first, within `cap`, the share so
    ranked.
    """
    rows = frame[["to_end", "failed"]].assign(unit=pd.factorize(frame.unit)[0], rul=rul)
    first, second = (
        side.sample(min(len(side), PAIRED), random_state=0)
        for side in (rows[rows.failed & (rows.to_end < cap)], rows)
    )

    def order(column: str) -> np.ndarray:
        return np.sign(
            np.subtract.outer(first[column].to_numpy(np.float32), second[column].to_numpy(np.float32))
        )

    sooner = order("to_end")
    known = ((sooner < 0) | ((sooner == 0) & ~second.failed.to_numpy())) & (order("unit") != 0)
    return float(1 - order("rul")[known].mean()) / 2 if known.any() else np.nan


def alarms(frame: pd.DataFrame, raised: np.ndarray, horizon: float) -> pd.DataFrame:
    """A row per alarm: life, to_end, known, fails. Readings `raised` less than the horizon apart are one alarm."""
    known, fails = Outcomes.from_frame(frame).within(horizon)
    ringing = frame.assign(known=known, fails=fails)[raised]
    begins = (ringing.groupby(["unit", "life"], sort=False).ngroup().diff() != 0) | (
        ringing.age.diff() > horizon
    )
    return ringing.groupby(begins.cumsum()).agg(
        {"life": "first", "to_end": "max", "known": "any", "fails": "any"}
    )


def alarm_metrics(
    frame: pd.DataFrame, raised: np.ndarray, horizon: float, year: float | None
) -> dict[str, float]:
    """Precision, recall, warning time and false alarms, for alarms `raised` [readings].

    `year` is in the unit of RUL.
    """
    (known, fails), rung = Outcomes.from_frame(frame).within(horizon), alarms(frame, raised, horizon)
    false = int((rung.known & ~rung.fails).sum())
    ran = float(frame.groupby(["unit", "life"]).to_end.max().sum())
    return {
        "precision": float(fails[raised & known].mean()) if (raised & known).any() else np.nan,
        "recall": float(raised[fails].mean()) if fails.any() else np.nan,
        "failures_warned": int(rung.fails.sum()),
        "warning_time": float(rung.to_end[rung.fails].median()),
        "false_alarms": false,
        "false_alarms_per_unit_year": false * year / ran if year and ran else np.nan,
    }
