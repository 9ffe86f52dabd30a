"""A model's answers at some readings."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rulray.models.curve import LEVELS, Curve


@dataclass(frozen=True)
class Estimate:
    """The life left at some readings, in the clock's unit of RUL. Arrays are [readings]."""

    rul: np.ndarray
    low: np.ndarray
    high: np.ndarray
    at_least: np.ndarray  # more likely than not, the life left is the cap or more
    failure_probability: np.ndarray | None  # within the horizon, if one was given
    quantiles: np.ndarray  # [readings, LEVELS] when each chance of failure is reached, or else the cap

    @classmethod
    def unknown(cls, count: int, horizon: float | None) -> Estimate:
        empty, quantiles = np.full(count, np.nan), np.full((count, len(LEVELS)), np.nan)
        return cls(empty, empty, empty, np.zeros(count, bool), empty if horizon else None, quantiles)

    @classmethod
    def from_curve(
        cls, curve: Curve, cap: float, step: float, horizon: float | None, calibrated: bool
    ) -> Estimate:
        """The estimate that a survival curve gives.

        `step` is as for `Curve.times`. Unless the curve is `calibrated`, the interval runs from 0 to the cap.
        """
        interval = (
            curve.interval(step) if calibrated else (np.zeros_like(curve.point), np.ones_like(curve.point))
        )
        chance = curve.chance_before(horizon / cap + step) if horizon else None
        return cls.scaled(curve, interval, chance, curve.times(step), cap)

    @classmethod
    def scaled(
        cls, curve: Curve, interval: tuple[np.ndarray, np.ndarray], chance: np.ndarray | None, times: np.ndarray,
        cap: float,
    ) -> Estimate:  # fmt: skip
        """The estimate from figures that are shares of the cap."""
        low, high = interval
        return cls(curve.point * cap, low * cap, high * cap, curve.below[:, -1] < 0.5, chance, times * cap)

    @classmethod
    def join(cls, estimates: Iterable[Estimate], order: np.ndarray | slice = slice(None)) -> Estimate:
        each = zip(*(vars(estimate).values() for estimate in estimates))
        figures: list[Any] = [None if field[0] is None else np.concatenate(field)[order] for field in each]
        return cls(*figures)

    def ended(self, where: np.ndarray) -> Estimate:
        """A copy with no life left at the readings `where` [readings] is true."""
        left, chance = ~where, self.failure_probability
        times = (self.rul * left, self.low * left, self.high * left, self.at_least & left)
        return Estimate(
            *times, None if chance is None else np.maximum(chance, where), self.quantiles * left[:, None]
        )

    def columns(self) -> dict[str, np.ndarray]:
        columns = {"rul": self.rul, "rul_low": self.low, "rul_high": self.high, "at_least": self.at_least}
        if self.failure_probability is not None:
            columns["failure_probability"] = self.failure_probability
        return columns
