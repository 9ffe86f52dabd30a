"""What age alone says: the fleet's survival curve, with no sensor read. Models, evaluation and the plan share it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from rulray.core.stored import Array
from rulray.features.lifetimes import outlasted, survival

POINTS = 200
BANDWIDTH = 0.35  # of the usual one for smoothing so many values
WEAR_SHAPE, LIKELIER = 2, 1.5  # a Weibull shape typical of wear; by how many times it must fit better


def wears_out(lives: pd.DataFrame) -> bool:
    """Whether the ages at which these lives failed, and those that the rest outlasted, speak of wear and not chance."""
    entry, failed = lives.entry.to_numpy(), lives.failed.to_numpy()
    end = entry + lives.span.to_numpy() + 0.5

    def fit(shape: int) -> float:
        return float(np.log(shape * end[failed] ** shape / (end**shape - entry**shape).sum()).sum())

    return bool(fit(WEAR_SHAPE) - fit(1) > np.log(LIKELIER))


@dataclass(frozen=True)
class AgeCurve:
    age: Array  # rising; the last is that of the longest life seen
    alive: Array  # the chance of lasting beyond each

    @classmethod
    def of_lives(cls, lives: pd.DataFrame) -> AgeCurve:
        return cls.fit(*(lives[name].to_numpy() for name in ("span", "failed", "entry")))

    @classmethod
    def fit(cls, span: np.ndarray, failed: np.ndarray, entry: np.ndarray | float = 0.0) -> AgeCurve:
        """The Kaplan-Meier curve with its steps smoothed, so that no age is called safe for lack of a failure.

        Times are in steps.
        """
        ages = max(float((entry + span).max()), 1.0) * (np.arange(1, POINTS + 1) / POINTS) ** 1.5
        if not failed.any():
            return cls(ages, np.ones(POINTS))
        times, alive = survival(outlasted(span, failed), failed, entry)
        mass, edges = np.histogram(np.log1p(times), 1000, weights=-np.diff(alive, prepend=1))
        logs = np.log1p((entry + span)[failed])
        spread = min(logs.std(), np.subtract(*np.quantile(logs, [0.75, 0.25])) / 1.34)
        width = max(BANDWIDTH * spread * len(logs) ** -0.2, 0.01)
        apart = np.log1p(np.append(0, ages))[:, None] - (edges[1:] + edges[:-1]) / 2
        smoothed = np.maximum(1 - (1 + np.tanh(apart / width / 2)) / 2 @ mass, 1e-9)
        return cls(ages, smoothed[1:] / smoothed[0])

    @classmethod
    def at_random(cls, lives: pd.DataFrame) -> AgeCurve:
        """The curve that these lives would have if their failures had come at the same rate at every age."""
        ages, rate = cls.of_lives(lives).age, lives.failed.sum() / (lives.span + 0.5).sum()
        return cls(ages, np.exp(-rate * ages))

    @classmethod
    def from_record(cls, record: dict[str, list[float]], unit: float = 1.0) -> AgeCurve:
        """The curve that `record` wrote, with ages in multiples of `unit`."""
        return cls(np.array(record["age"]) / unit, np.array(record["alive"]))

    def record(self, unit: float) -> dict[str, list[float]]:
        """The curve as a night's record holds it. `unit` is a step in the unit of RUL."""
        return {"age": (self.age * unit).round(6).tolist(), "alive": self.alive.round(9).tolist()}

    @property
    def lived(self) -> np.ndarray:
        """The mean time run up to each age."""
        return np.cumsum(np.diff(self.age, prepend=0) * np.append(1, self.alive[:-1]))

    @cached_property
    def _hazard(self) -> tuple[np.ndarray, np.ndarray]:
        """Ages, and the cumulative hazard at each. Beyond the longest life it goes on at its late or its mean rate."""
        ages, hazard = np.append(0, self.age), -np.log(np.maximum(np.append(1, self.alive), 1e-9))
        longest = max(ages[-1], 1e-9)
        late = (hazard[-1] - np.interp(0.9 * longest, ages, hazard)) / (0.1 * longest)
        rate = max(late, (1 - self.alive[-1]) / max(self.lived[-1], 1e-9))
        return np.append(ages, (1 + 1e4) * longest), np.append(hazard, hazard[-1] + rate * 1e4 * longest)

    def hazard(self, ages: np.ndarray) -> np.ndarray:
        """The cumulative hazard at each age."""
        return np.asarray(np.interp(ages, *self._hazard))

    def chance_within(self, age: np.ndarray, times: np.ndarray) -> np.ndarray:
        """[units, times] of failing, for units that have reached each `age`."""
        ages, which = np.unique(age, return_inverse=True)
        now, then = (self.hazard(ages[:, None] + ahead) for ahead in (0, times))
        return np.asarray(-np.expm1(now - then))[which]

    def below(self, inputs: np.ndarray, times: np.ndarray) -> np.ndarray:
        """The chance of failing within each time, as any estimator gives it.

        A unit that is read at some age has lasted into the step before it.
        """
        return self.chance_within(np.maximum(inputs[:, 0].astype(float) - 0.5, 0), times).astype(np.float32)
