"""Weibull lives whose scale may depend on facts, fitted with censoring and late entry."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rulray.core.stored import Array
from rulray.features.covariates import Covariates
from rulray.features.facts import Fact
from rulray.models.age import AgeCurve

SHAPES = (0.02, 100.0)
RIDGE = 1.0  # on the log of a ratio of hazards: a group is as the rest until its failures say otherwise


@dataclass(frozen=True)
class Weibull:
    """The cumulative hazard at the age t is exp(numbers @ [log(t / typical), 1, *facts])."""

    numbers: np.ndarray
    covariance: np.ndarray
    typical: float
    log_likelihood: float

    @classmethod
    def fit(cls, lives: pd.DataFrame, facts: np.ndarray | None = None, ridge: float = 1e-4) -> Weibull:
        """The fit of greatest likelihood.

        `lives` have entry, span and failed, with a failure among them. `facts` are [lives, columns].
        """
        entry, failed = lives.entry.to_numpy(float), lives.failed.to_numpy(bool)
        end, late = entry + lives.span.to_numpy(float), entry > 0
        typical = float(end.max())
        ends = np.column_stack(
            [np.log(end / typical), np.ones(len(end)), *(() if facts is None else facts.T)]
        )
        entries = np.column_stack([np.log(entry[late] / typical), ends[late, 1:]])
        seen, count = ends[failed].sum(0), failed.sum()
        firm = np.append([1e-9, 1e-9], np.full(ends.shape[1] - 2, ridge))

        def likelihood(x: np.ndarray) -> float:
            if not SHAPES[0] < x[0] < SHAPES[1]:
                return -np.inf
            with np.errstate(all="ignore"):
                exposure = np.exp(ends @ x).sum() - np.exp(entries @ x).sum()
            return float(count * np.log(x[0]) + seen @ x - exposure - firm @ x**2 / 2)

        x = np.zeros(ends.shape[1])
        x[:2] = 1, np.log(count * typical / (end - entry).sum())
        best = likelihood(x)
        for _ in range(100):  # Newton's steps, halved until they gain
            until, since = (rows.T * np.exp(rows @ x) for rows in (ends, entries))
            slope, curve = seen - until.sum(1) + since.sum(1) - firm * x, until @ ends - since @ entries
            slope[0], curve[0, 0] = slope[0] + count / x[0], curve[0, 0] + count / x[0] ** 2
            # With late entry the likelihood need not be concave far from its top.
            values, vectors = np.linalg.eigh(curve + np.diag(firm))
            covariance = vectors / np.maximum(np.abs(values), 1e-12) @ vectors.T
            steps = (x + covariance @ slope / 2**n for n in range(30))
            better = next((step for step in steps if likelihood(step) > best + 1e-9), None)
            if better is None:
                break
            x, best = better, likelihood(better)
        return cls(x, covariance, typical, best)

    @property
    def shape(self) -> float:
        return float(self.numbers[0])

    def hazard(self, ages: np.ndarray, numbers: np.ndarray | None = None) -> np.ndarray:
        """The cumulative hazard, where all facts are 0."""
        shape, level = (self.numbers if numbers is None else numbers)[:2]
        with np.errstate(over="ignore", divide="ignore"):
            return np.asarray(np.exp(level + shape * np.log(ages / self.typical)))

    def log_stretch(self, index: int) -> tuple[float, float]:
        """What the number at `index` adds to the log of a life, and its standard error."""
        value, slopes = -self.numbers[index] / self.shape, np.zeros(len(self.numbers))
        slopes[[0, index]] = -value / self.shape, -1 / self.shape
        return float(value), float(np.sqrt(slopes @ self.covariance @ slopes))

    def draws(self, count: int, random: np.random.Generator) -> np.ndarray:
        """[count, 2] shapes and levels that the lives would allow as well."""
        drawn = random.multivariate_normal(
            self.numbers[:2], self.covariance[:2, :2], count, check_valid="ignore"
        )
        return np.column_stack([drawn[:, 0].clip(*SHAPES), drawn[:, 1]])


@dataclass(frozen=True)
class AgeAndFacts:
    """An estimator: the age curve, on which a unit's facts make time pass faster or slower."""

    curve: AgeCurve
    facts: tuple[Fact, ...]
    places: tuple[int, ...]  # of those among the inputs
    ranges: Array  # [3, columns] the lowest, the mean and the highest in training
    stretches: Array  # [columns] of the log of a life

    @classmethod
    def fit(
        cls, lives: pd.DataFrame, known: pd.DataFrame | None, covariates: Covariates, inputs: list[str]
    ) -> AgeAndFacts:
        """The estimator for a survey's `lives`, and the facts that are `known` by unit."""
        facts, units = covariates.facts, lives.unit.to_numpy()
        columns = _columns(facts, [fact.values(known, units) for fact in facts])
        ranges = np.array([figure(columns, 0) for figure in (np.nanmin, np.nanmean, np.nanmax)])
        columns, width = np.nan_to_num(columns - ranges[1]), np.maximum(ranges[2] - ranges[0], 1e-12)
        weibull = Weibull.fit(lives.assign(span=lives.span + 0.5), columns / width, RIDGE)
        stretches = -weibull.numbers[2:] / weibull.shape / width
        pace = np.exp(-columns @ stretches)
        curve = AgeCurve.of_lives(lives.assign(span=lives.span * pace, entry=lives.entry * pace))
        return cls(curve, facts, tuple(map(inputs.index, covariates.names[: len(facts)])), ranges, stretches)

    def below(self, inputs: np.ndarray, times: np.ndarray) -> np.ndarray:
        low, mean, high = self.ranges
        columns = _columns(self.facts, list(inputs[:, list(self.places)].T)).clip(low, high)
        pace = np.exp(-np.nan_to_num(columns - mean) @ self.stretches)[:, None]
        age = np.maximum(inputs[:, :1] - 0.5, 0) * pace
        return np.asarray(
            -np.expm1(self.curve.hazard(age) - self.curve.hazard(age + times * pace)), np.float32
        )


def _columns(facts: tuple[Fact, ...], values: list[np.ndarray]) -> np.ndarray:
    """[units, columns] a number as it is, and one for each level of a category; NaN where unknown."""
    return np.hstack(
        [
            (own[:, None] == np.arange(len(fact.levels))) + 0 * own[:, None] if fact.levels else own[:, None]
            for fact, own in zip(facts, values)
        ]
    )
