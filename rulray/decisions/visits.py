"""Joining work on several parts of one machine, so that it is stopped and opened once."""

from __future__ import annotations

from itertools import combinations

import numpy as np
import pandas as pd


def join_visits(
    unit: np.ndarray, period: np.ndarray, gain: np.ndarray, visit_cost: float, capacity: int | None
) -> np.ndarray:
    """Each part's period, or -1, after moving work together wherever that saves more than it loses.

    `period` [parts] is the best plan for parts taken singly, and `gain` [parts, periods] what work then saves over
    leaving the part, or -inf where it must be left. Each part beyond the first of a visit saves `visit_cost` more.
    """
    period, planned = period.copy(), period >= 0
    room = (np.inf if capacity is None else capacity) - np.bincount(period[planned], minlength=gain.shape[1])
    of_unit = pd.Series(unit).groupby(unit).indices
    for name in pd.unique(unit[planned]):
        while move := _best_move(of_unit[name], period, gain, visit_cost, room):
            parts, to = move
            np.add.at(room, period[parts][period[parts] >= 0], 1)
            period[parts], room[to] = to, room[to] - len(parts)
    return period


def _best_move(
    parts: np.ndarray, period: np.ndarray, gain: np.ndarray, visit_cost: float, room: np.ndarray
) -> tuple[np.ndarray, int] | None:
    """Two visits to one machine as one, or a part that could wait added to a visit, and the period for it."""
    own = period[parts]
    visits = [parts[own == at] for at in np.unique(own[own >= 0])]
    waiting = [np.array([part]) for part in parts[own < 0]]
    best, move = 1e-12, None
    for pair in [*combinations(visits, 2), *((visit, part) for visit in visits for part in waiting)]:
        both = np.concatenate(pair)
        planned = both[period[both] >= 0]
        fits = room + np.bincount(period[planned], minlength=len(room)) >= len(both)
        saving = np.where(fits, gain[both].sum(0) - gain[planned, period[planned]].sum() + visit_cost, 0)
        if saving.max() > best:
            best, move = saving.max(), (both, int(saving.argmax()))
    return move


def with_visits(plan: pd.DataFrame) -> pd.DataFrame:
    """The plan with the column `visit`, which numbers the visits from 1. The parts of a visit come together."""
    visit = plan.groupby(["unit", "period"], sort=False).ngroup() + 1
    plan.insert(list(plan.columns).index("period") + 1, "visit", visit.astype("Int64"))
    return plan.sort_values("visit", kind="stable", ignore_index=True)
