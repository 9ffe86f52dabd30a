"""How long lives last, with censored lives counted for as long as they were seen."""

from __future__ import annotations

import numpy as np

FEWEST_AT_RISK = 5


def survival(
    span: np.ndarray, ended: np.ndarray, entry: np.ndarray | float = 0.0, weight: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The Kaplan-Meier curve: the distinct ages at the end, and the chance of lasting beyond each.

    A life that was first seen at the age `entry` says nothing of the ages before that. Only lives that were all
    seen from the start can have a `weight`.
    """
    times, which = np.unique(entry + span, return_inverse=True)
    to_come = np.size(entry) - np.searchsorted(np.sort(entry, None), times, "right")
    at_risk = np.cumsum(np.bincount(which, weight)[::-1])[::-1] - to_come
    # One early failure among the few that were in view by then must not end the curve for all.
    at_risk = np.maximum(at_risk, np.minimum(at_risk + to_come, FEWEST_AT_RISK))
    return times, np.cumprod(1 - np.bincount(which, ended if weight is None else ended * weight) / at_risk)


def outlasted(span: np.ndarray, failed: np.ndarray) -> np.ndarray:
    """Spans in steps, with a survivor counted through the step of its last reading, as a failure in it would be.

    Otherwise one failure on the last evening outlives a fleet of one age, and the curve ends at 0.
    """
    return np.asarray(span + ~failed)


def median_life(span: np.ndarray, failed: np.ndarray) -> float:
    """The Kaplan-Meier median in the unit of `span`; the longest span if most lives outlast it."""
    times, alive = survival(span, failed)
    return float(times[min(int(np.searchsorted(-alive, -0.5)), len(times) - 1)])
