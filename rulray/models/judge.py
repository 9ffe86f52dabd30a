"""The one judge of survival curves, for train, tune, evaluate, backtest, audit and retrain.

Its measure is the log loss: the surprise at which of a few stretches of time a unit failed in, or at how long it
was seen to last. That needs no guess at why lives were cut short, so a plant that services by age is judged as
fairly as one that runs to failure.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from rulray.features.lifetimes import survival

STRETCHES = 8
LEAST_CHANCE = 1e-4  # no stored curve resolves less
LEAST_GAIN = 0.02  # of the log loss; a smaller difference counts as none
CONFIDENCE = 0.95
LEAST_SEEN = 0.1  # the share of units still in view, below which outcomes say too little
TOP_SHARES = (0.01, 0.05, 0.2)  # of a fleet, the riskiest


def are_rare(failures: int, lives: int) -> bool:
    """Whether few of the lives end in a failure.

    Where most lives are censored, the error in RUL on those that failed misleads, and the risk is what counts.
    """
    return lives > 2 * failures


def replacements(units: float) -> list[int]:
    """Round numbers of the riskiest units that one might replace."""
    return sorted({max(int(float(f"{share * units:.1g}")), 1) for share in TOP_SHARES})


def usual_horizon_of(life: float, step: float, cap: float) -> float:
    """A tenth of a typical life, as a round number."""
    return min(max(float(f"{life / 10:.1g}"), step), cap)


def horizons_up_to(limit: float) -> np.ndarray:
    """The ends of the stretches, which are short near failure."""
    return limit * (np.arange(1, STRETCHES + 1) / STRETCHES) ** 2


class Gain(NamedTuple):
    """The share by which one log loss lies below another, with its 90% interval."""

    share: float
    low: float
    high: float

    @property
    def is_clear(self) -> bool:
        return bool(self.share > LEAST_GAIN and self.low > 0)


@dataclass(frozen=True)
class Outcomes:
    """What became of units after some of their readings [readings]. Times are in any one unit."""

    life: np.ndarray  # a number for each
    to_end: np.ndarray  # until the failure, or for a survivor until it was last seen
    failed: np.ndarray
    weight: np.ndarray  # the readings that each stands for

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> Outcomes:
        """The outcomes in the columns unit, life, to_end and failed, and weight if there is one."""
        life = frame.groupby(["unit", "life"], sort=False).ngroup().to_numpy()
        weight = frame["weight"].to_numpy(float) if "weight" in frame else np.ones(len(frame))
        return cls(life, frame.to_end.to_numpy(float), frame.failed.to_numpy(bool), weight)

    def __getitem__(self, readings: np.ndarray) -> Outcomes:
        return replace(self, **{name: values[readings] for name, values in vars(self).items()})

    @property
    def failures(self) -> int:
        return len(np.unique(self.life[self.failed]))

    def within(self, horizon: float) -> tuple[np.ndarray, np.ndarray]:
        """[readings] whether it is known how the unit fared within the horizon, and whether it failed in it."""
        beyond = self.to_end > horizon * (1 + 1e-9)
        return beyond | self.failed, ~beyond & self.failed

    def surprise(self, risks: np.ndarray, horizons: np.ndarray) -> np.ndarray:
        """[readings] minus the log of each outcome's chance. `risks` [readings, horizons] are of failing by each.

        Within a stretch, a survivor is charged the hazard of the part of it that it was seen to last.
        """
        alive = np.maximum(1 - np.pad(risks, ((0, 0), (1, 0))), 0)
        stretch = np.searchsorted(horizons * (1 + 1e-9), self.to_end)
        rows, last = np.arange(len(stretch)), np.minimum(stretch, len(horizons) - 1)
        before, after, starts = alive[rows, last], alive[rows, last + 1], np.append(0, horizons[:-1])
        seen = np.minimum((self.to_end - starts[last]) / (horizons - starts)[last], 1)
        failed = self.failed & (stretch < len(horizons))
        chance = np.where(
            failed, before - after, before ** (1 - seen) * (after + LEAST_CHANCE * before) ** seen
        )
        return np.asarray(-np.log(np.clip(chance, LEAST_CHANCE, 1)))

    def gain(self, risks: np.ndarray, rival: np.ndarray, horizons: np.ndarray) -> Gain:
        """How much lower the log loss of `risks` is than that of the `rival` ones.

        Readings of one life err together, so the lives are the evidence.
        """
        from scipy.special import stdtrit  # slow to load

        life = np.unique(self.life, return_inverse=True)[1]
        ours, theirs = (
            np.bincount(life, self.weight * self.surprise(each, horizons)) for each in (risks, rival)
        )
        total = max(theirs.sum(), 1e-12)
        ratio = ours.sum() / total
        error = np.sqrt(np.square(ours - ratio * theirs).sum() * len(ours) / max(len(ours) - 1, 1)) / total
        doubt = error * stdtrit(max(self.failures - 1, 1), CONFIDENCE) if len(ours) > 1 else np.inf
        return Gain(float(1 - ratio), float(1 - ratio - doubt), float(1 - ratio + doubt))

    def log_loss(self, risks: np.ndarray, horizons: np.ndarray) -> float:
        return float(np.average(self.surprise(risks, horizons), weights=self.weight))

    def in_view(self) -> tuple[np.ndarray, np.ndarray]:
        """Times, and the Kaplan-Meier chance of not being lost from view by each. A failure at a time comes first."""
        return survival(
            np.where(self.failed, np.nextafter(self.to_end, -np.inf), self.to_end),
            ~self.failed,
            weight=self.weight,
        )

    def known_weights(self, horizon: float) -> np.ndarray:
        """[readings] each outcome's weight.

        An outcome that is known also stands for those like it that were lost from view first.
        """
        (known, fails), (times, seen) = self.within(horizon), self.in_view()
        needed = np.searchsorted(times, np.where(fails, self.to_end, horizon * (1 + 1e-9)))
        return np.asarray(self.weight * known / np.maximum(np.append(1, seen)[needed], 1e-9))

    def reach(self, limit: float) -> float:
        """How far ahead enough units stayed in view to judge by, up to `limit`."""
        times, seen = self.in_view()
        return float(times[seen < LEAST_SEEN].min(initial=limit)) * (1 - 1e-6)

    def rmse(self, rul: np.ndarray, reach: float) -> float:
        """Of the mean life left, which like the truth is counted up to `reach`."""
        weight = self.known_weights(reach)
        return float(np.sqrt((rul - np.minimum(self.to_end, reach)) ** 2 @ weight / max(weight.sum(), 1e-9)))

    def caught_by_top(self, risk: np.ndarray, horizon: float, units: float) -> list[dict[str, float]]:
        """What replacing the riskiest of so many `units` at any one time catches of the failures within the horizon."""
        weight, level = self.known_weights(horizon), np.unique(-risk, return_inverse=True)[1] + 1
        every, fails = (np.bincount(level, weight * which).cumsum() for which in (1, self.within(horizon)[1]))
        if not fails[-1]:
            return []
        every, fails = units * every / every[-1], units * fails / every[-1]

        return [
            {
                "replacements": count,
                "caught": float(np.interp(count, every, fails)),
                "failures": float(fails[-1]),
            }
            for count in replacements(units)
        ]

    def at_horizon(self, risk: np.ndarray, horizon: float) -> dict[str, float]:
        """The figures for each reading's `risk` of failing within one horizon; NaN where outcomes cannot tell."""
        (known, fails), weight = self.within(horizon), self.known_weights(horizon)
        weight = weight / weight.sum() if known.any() else np.full(len(weight), np.nan)
        return ranking(risk[known], fails[known]) | {
            "brier": float((risk - fails) ** 2 @ weight),
            "predicted_risk": float(np.average(risk, weights=self.weight)),
            "observed_risk": float(fails @ weight),
        }


def catches_in_words(top: list[dict[str, float]], horizon: float, unit: str) -> str:
    """A sentence on the result of `Outcomes.caught_by_top`."""
    digits = 0 if top[0]["failures"] >= 10 else 1
    (count, caught), *more = (
        (f"{each['replacements']:,.0f}", f"{each['caught']:,.{digits}f}") for each in top
    )
    return (
        f"replacing the {'one' if count == '1' else count} riskiest at any one time would catch {caught} of the "
        f"{top[0]['failures']:,.{digits}f} failures of the next {horizon:,g} {unit}"
        + "".join(f"; {count} would catch {caught}" for count, caught in more)
        + "."
    )


def ranking(risk: np.ndarray, fails: np.ndarray) -> dict[str, float]:
    """AUC and average precision; NaN unless there are readings of both kinds."""
    if fails.all() or not fails.any():
        return {"auc": np.nan, "average_precision": np.nan}
    level = np.unique(-risk, return_inverse=True)[1]
    hits, others = np.bincount(level, fails), np.bincount(level, ~fails)
    return {
        "auc": float((others * (hits.cumsum() - hits / 2)).sum() / hits.sum() / others.sum()),
        "average_precision": float((hits * hits.cumsum() / (hits + others).cumsum()).sum() / hits.sum()),
    }
