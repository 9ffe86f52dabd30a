"""The alarm threshold that would have cost least. Frames are the rows of a FollowUp, with their `risk`."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from rulray.decisions.costs import Costs
from rulray.decisions.replay import Replay
from rulray.scoring.history import date_of

THRESHOLDS = (np.inf, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.15, 0.1, 0.07, 0.05, 0.03, 0.02, 0.01, 0.005)
FEWEST_FAILURES = 3  # on each side of the date that divides choosing from judging


def suggest_threshold(frame: pd.DataFrame, costs: Costs) -> dict[str, Any] | None:
    """The threshold that would have cost least.

    Chosen on the earlier half of the nights, like its rival interval, and judged on the later half. None if either
    half has too few failures. The threshold is inf if no alarm would have paid.
    """
    nights = np.unique(frame.night)
    late = frame.night >= nights[len(nights) // 2]
    # What happened after a life's first later night was not known when the choice was made.
    unknown = frame.to_end.where(late).groupby(frame.life).transform("max")
    known = frame.assign(to_end=frame.to_end - unknown.fillna(0), failed=frame.failed & unknown.isna())
    earlier, later = Replay.of(known[~late], costs), Replay.of(frame[late], costs)
    if min(earlier.failed.sum(), later.failed.sum()) < FEWEST_FAILURES:
        return None
    rates = np.array(
        [
            [half.outcome(half.at_alarm(level))["cost_rate"] for level in THRESHOLDS]
            for half in (earlier, later)
        ]
    )
    threshold = THRESHOLDS[int(np.nan_to_num(rates[0], nan=np.inf).argmin())]
    dates = {
        name: [str(date_of(half.frame.night.min())), str(date_of(half.frame.night.max()))]
        for name, half in (("chosen_on", earlier), ("judged_on", later))
    }
    tried = [dict(zip(("threshold", "chosen_on", "judged_on"), row)) for row in zip(THRESHOLDS, *rates)]
    compared = later.compare(later.ages_of(earlier.best_ages()), alarms=later.at_alarm(threshold))
    return {"threshold": threshold, **dates, "cost_rates": tried[1:]} | compared
