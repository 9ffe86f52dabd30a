"""How many failures and services each period will bring, with replacements that fail in their turn."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from rulray.core.errors import RulrayError
from rulray.decisions.changes import chances_by
from rulray.decisions.costs import Costs
from rulray.decisions.plan import MOST_PERIODS
from rulray.models.age import AgeCurve

STEPS, FINE = 48, 2000  # within the horizon: for each unit, and for a replacement
DRIFT = 0.05  # of the hazard, by which any fleet's future differs from its past
FAILURES = 30  # taken to lie behind a night that does not say
UNITS_AT_ONCE = 2048


@dataclass(frozen=True)
class Periods:
    horizon: float
    period: float

    def __post_init__(self) -> None:
        if not (0 < self.period <= self.horizon <= MOST_PERIODS * self.period < math.inf):
            raise RulrayError(f"--horizon must hold 1 to {MOST_PERIODS} times --period, and both be above 0.")

    @property
    def edges(self) -> np.ndarray:
        """The times at which the periods begin and end. The last period may be shorter."""
        return np.append(self.period * np.arange(math.ceil(self.horizon / self.period - 1e-9)), self.horizon)


def counted(rows: pd.DataFrame) -> pd.Series:
    """The rows of a night that are running, and have an estimate. A silent unit may have been taken out."""
    return rows.rul.notna() & rows.stopped_by.isna() & ~rows.status.str.contains("stale")


def demand(
    rows: pd.DataFrame, record: dict[str, Any], periods: Periods, costs: Costs, level: float
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row for each part and period, and one for each part over the horizon. `rows` have the plan's `service_in`."""
    if not 0.5 <= level < 1:
        raise RulrayError(f"--service-level is {level:g}. Give a share from 0.5 to under 1, such as 0.95.")
    rows, edges, parts = rows[counted(rows)], periods.edges, []
    if rows.empty:
        raise RulrayError(
            "No unit of this night is running, heard from and has a RUL. If its readings are old, score it with --date."
        )
    for part, own in rows.groupby(rows.get("component", pd.Series("", rows.index))):
        fleet = record.get("components", {"": record})[part]
        if not fleet.get("lifetimes"):
            raise RulrayError(
                "This night does not say how long a new part lasts. Give one from `rulray score`."
            )
        curve = AgeCurve.from_record(fleet["lifetimes"])
        # An error in the model's hazard is the same for all units, so it does not average out.
        error = math.sqrt(1 / max(fleet.get("failures", FAILURES), 1) + DRIFT**2)
        means, variances = _moments(own, curve, edges, np.exp([0, -error, error]))
        shifts = (means[2] - means[1]) / 2
        failures, services, spares = means[0]
        # Whole numbers cannot leave exactly 5% on each side, so they are those that come nearest.
        spread = variances[0] + shifts[0] ** 2
        low, high = _quantile(failures, spread, 0.05, -0.5), _quantile(failures, spread, 0.95, 0.5)
        columns = {
            **({"component": part} if part else {}),
            "period": np.arange(len(edges)) + 1,
            "start": np.append(edges[:-1], 0),
            "end": np.append(edges[1:], edges[-1]),
            "failures": failures,
            "failures_low": low,
            "failures_high": high,
            "services": services,
            "cost": costs.failure * failures + costs.service * services,
            "stock": _quantile(spares, variances[2] + shifts[2] ** 2, level),
        }
        parts.append(pd.DataFrame(columns))
    both = pd.concat(parts, ignore_index=True)
    whole = both.period == len(edges)
    return both[~whole].reset_index(drop=True), both[whole].drop(columns="period")


def _moments(
    rows: pd.DataFrame, curve: AgeCurve, edges: np.ndarray, hazards: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Of failures, services and both, in each period and then in all: their means [hazards, 3, periods + 1] at
    so many times the model's hazard, and their variances [3, periods + 1] at the first of those.

    Each failure or service in a window is followed by as many failures as a new part has in the rest of it. So the
    mean square of a unit's count is its mean, plus twice the sum of those over its failures and services.
    """
    parts = math.ceil(STEPS / (len(edges) - 1))
    times = np.interp(np.arange((len(edges) - 1) * parts + 1) / parts, np.arange(len(edges)), edges)
    middle, starts, ends = (
        (times[1:] + times[:-1]) / 2,
        np.append(edges[:-1], 0),
        np.append(edges[1:], edges[-1]),
    )
    inside = 1.0 * ((middle[:, None] > starts) & (middle[:, None] < ends))  # [steps, windows]
    renewals = [_renewals(curve, edges[-1], factor) for factor in hazards]
    later = [np.diff(np.interp(times - middle[:, None], *own)) for own in renewals]  # [steps, steps]
    within = [own @ inside for own in later]
    means, squares, firsts = (
        np.zeros((len(hazards), 3, len(edges))),
        np.zeros((3, len(edges))),
        np.zeros((2, len(middle))),
    )
    for first in range(0, len(rows), UNITS_AT_ONCE):
        some = rows[first : first + UNITS_AT_ONCE]
        due = some.service_in.fillna(np.inf).to_numpy()[:, None]
        hazard, serviced = _hazard(some, curve, np.minimum(times, due)), np.diff(1.0 * (times > due))
        for index, factor in enumerate(hazards):
            alive = np.exp(-factor * hazard)
            fails, services = -np.diff(alive), serviced * alive[:, 1:]
            counts = np.stack([fails @ inside + (fails + services) @ within[index], services @ inside])
            counts = np.concatenate([counts, counts.sum(0, keepdims=True)])
            means[index] += counts.sum(1)
            if not index:
                squares += np.square(counts).sum(1)
                firsts += [fails.sum(0), services.sum(0)]
    failing, followed = firsts[0] + firsts.sum(0) @ later[0], inside * within[0]
    pairs = np.stack([failing, 0 * failing, failing + firsts[1]]) @ followed
    return means, means[0] + 2 * pairs - squares


def _hazard(rows: pd.DataFrame, curve: AgeCurve, ahead: np.ndarray) -> np.ndarray:
    """The cumulative hazard [rows, times].

    Beyond the cap it goes by age. What was due in a silence falls into the first step.
    """
    ahead, cap = ahead + rows.silent_for.fillna(0).to_numpy()[:, None], rows.cap.to_numpy()[:, None]
    hazard = -np.log1p(-np.minimum(chances_by(rows, ahead), 1 - 1e-9))
    if (ahead > cap).any():
        age = rows.age.fillna(0).to_numpy()[:, None]
        hazard += curve.hazard(age + np.maximum(ahead, cap)) - curve.hazard(age + cap)
    hazard[:, 0] = 0
    return np.asarray(hazard)


def _renewals(curve: AgeCurve, horizon: float, factor: float) -> tuple[np.ndarray, np.ndarray]:
    """Times, and the mean number of failures by then of a new part and those that replace it."""
    times = np.linspace(0, horizon, FINE + 1)
    first = np.diff(-np.exp(-factor * curve.hazard(np.append(0, times + times[1] / 2))))
    each = np.zeros(FINE + 1)
    for step in range(FINE + 1):
        each[step] = (first[step] + each[:step] @ first[step:0:-1]) / max(1 - first[0], 1e-6)
    return np.append(0, times + times[1] / 2), np.append(0, each.cumsum())


def _quantile(mean: np.ndarray, variance: np.ndarray, level: float, beyond: float = 0) -> np.ndarray:
    """A quantile of a count: negative binomial, or binomial where it varies less than chance events would.

    The `level` must be reached this far `beyond` it.
    """
    mean = np.maximum(mean, 1e-9)
    ratio = np.maximum(variance / mean, 1e-3)
    wide, narrow = np.maximum(ratio, 1 + 1e-6), np.minimum(ratio, 1 - 1e-6)
    low, high = np.full(len(mean), -1.0), np.ceil(mean + 20 * np.sqrt(mean * ratio) + 20)
    while (high - low > 1).any():
        count = np.maximum((low + high) // 2, 0)
        trials = np.maximum(mean / (1 - narrow) - count - beyond, 1e-12)
        below = special.betainc(mean / (wide - 1), count + 1 + beyond, 1 / wide)
        enough = np.where(ratio > 1, below, special.betainc(trials, count + 1 + beyond, narrow)) >= level
        low, high = np.where(enough, low, count), np.where(enough, count, high)
    return high.astype(int)
